"""`ScratchpadStore`."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import MessageLikeRepresentation
from langgraph.store.base import BaseStore

from langchain_scratchpad._conversations.forgetting import erase_conversations, forget
from langchain_scratchpad._conversations.items import Shelf
from langchain_scratchpad._conversations.past import conversations_in, list_heads
from langchain_scratchpad._conversations.saving import save_whole
from langchain_scratchpad._conversations.turns import turns_of
from langchain_scratchpad._crdt.merge import difference
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._pad.scratchpad import Scratchpad, origin_of, with_origin
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._store.access import (
    arun_on,
    commit_stored,
    erase_stored,
    read_stored,
    run_on,
)
from langchain_scratchpad._store.namespaces import Labels, labels_of
from langchain_scratchpad._text.redaction import Redact, check_redact
from langchain_scratchpad._transcript.formats import as_messages
from langchain_scratchpad._transcript.transcript import Transcript


class ScratchpadStore:
    """Reads and changes the pads and the conversations that are kept in a LangGraph store.

    Any number of processes may use one pad at once. The methods' examples carry on from this one.

    Example:
        >>> pads = ScratchpadStore(InMemoryStore())
        >>> pads.commit(("users", "u1"), Scratchpad().set("language", "German"))
    """

    def __init__(self, store: BaseStore) -> None:
        """Wrap the store that the graph was given."""
        if not isinstance(store, BaseStore):
            raise ScratchpadError(
                f"ScratchpadStore wraps a LangGraph store, not {quote(store)}. If that came from "
                "from_conn_string(), enter it first: `with ... as store:`."
            )
        self._store = store

    def get_pad(self, namespace: tuple[Any, ...]) -> Scratchpad:
        """Return a namespace's pad, which is empty if nothing is stored. Change it, then `commit`.

        Example:
            >>> pads.get_pad(("users", "u1")).get("language")
            'German'
        """
        return run_on(self._store, _get(self._store, labels_of(namespace)))

    async def aget_pad(self, namespace: tuple[Any, ...]) -> Scratchpad:
        """The async form of `get_pad`."""
        return await arun_on(self._store, _get(self._store, labels_of(namespace)))

    def commit(self, namespace: tuple[Any, ...], pad: Scratchpad) -> None:
        """Merge in a pad's changes since `get_pad`, or all of a pad from elsewhere.

        It undoes nobody else's change, and committing twice adds nothing twice.

        Raises:
            ScratchpadError: After `delete` or `clear` on a pad that was not read from anywhere.

        Example:
            >>> pads.commit(("users", "u1"), pads.get_pad(("users", "u1")).delete("language"))
            >>> len(pads.get_pad(("users", "u1")))
            0
        """
        run_on(self._store, _commit(self._store, labels_of(namespace), pad))

    async def acommit(self, namespace: tuple[Any, ...], pad: Scratchpad) -> None:
        """The async form of `commit`."""
        await arun_on(self._store, _commit(self._store, labels_of(namespace), pad))

    def remember(
        self,
        namespace: tuple[Any, ...],
        conversation: str,
        messages: Sequence[MessageLikeRepresentation],
        *,
        redact: Callable[[str], str] | None = None,
    ) -> None:
        """Store a chat for `remember=True` to recall, in place of any that has the same id.

        Args:
            conversation: Its id. For a chat that is to go on in a thread, give the thread's.
            messages: The whole chat. A message's time is its `created_at`.
            redact: Changes the text before it is stored.

        Example:
            >>> told = {"role": "user", "content": "I am a vegan.", "created_at": "2026-05-26"}
            >>> pads.remember(("users", "u1"), "chat-7", [told, ("assistant", "Noted.")])
        """
        run_on(self._store, _remember(namespace, conversation, messages, redact))

    async def aremember(
        self,
        namespace: tuple[Any, ...],
        conversation: str,
        messages: Sequence[MessageLikeRepresentation],
        *,
        redact: Callable[[str], str] | None = None,
    ) -> None:
        """The async form of `remember`."""
        await arun_on(self._store, _remember(namespace, conversation, messages, redact))

    def conversations(self, namespace: tuple[Any, ...]) -> list[str]:
        """Return the ids of a namespace's conversations, the latest last.

        Example:
            >>> pads.remember(("users", "u1"), "chat-7", ["I am a vegan."])
            >>> pads.conversations(("users", "u1"))
            ['chat-7']
        """
        return run_on(self._store, _conversations(namespace))

    async def aconversations(self, namespace: tuple[Any, ...]) -> list[str]:
        """The async form of `conversations`."""
        return await arun_on(self._store, _conversations(namespace))

    def forget(self, namespace: tuple[Any, ...], conversation: str) -> None:
        """Delete a conversation's text. No other is shown it again, and its thread keeps its own.

        Example:
            >>> pads.remember(("users", "u1"), "chat-7", ["I am a vegan."])
            >>> pads.forget(("users", "u1"), "chat-7")
            >>> pads.conversations(("users", "u1"))
            []
        """
        run_on(self._store, forget(Shelf.of(labels_of(namespace)), _id_of(conversation)))

    async def aforget(self, namespace: tuple[Any, ...], conversation: str) -> None:
        """The async form of `forget`."""
        await arun_on(self._store, forget(Shelf.of(labels_of(namespace)), _id_of(conversation)))

    def erase(self, namespace: tuple[Any, ...]) -> None:
        """Delete a namespace's pad and conversations. Longer namespaces are others, and stay.

        Example:
            >>> pads.erase(("users", "u1"))
            >>> len(pads.get_pad(("users", "u1")))
            0
        """
        run_on(self._store, _erase(labels_of(namespace)))

    async def aerase(self, namespace: tuple[Any, ...]) -> None:
        """The async form of `erase`."""
        await arun_on(self._store, _erase(labels_of(namespace)))


def _get(store: BaseStore, labels: Labels) -> Steps[Scratchpad]:
    stored = yield from read_stored(labels)
    return with_origin(Scratchpad.from_state({DEFAULT_KEY: stored.op_set}), (id(store), labels))


def _commit(store: BaseStore, labels: Labels, pad: Scratchpad) -> Steps[None]:
    if not isinstance(pad, Scratchpad):
        raise ScratchpadError(f"commit() takes a Scratchpad, not {quote(pad)}.")
    update = pad.to_update(state_key=DEFAULT_KEY)  # Also refuses a delete that would do nothing.
    # A pad from here gives only its changes, or what it had read would outlast an erasure.
    if origin_of(pad) != (id(store), labels):
        update = pad.to_input(state_key=DEFAULT_KEY)
    stored = yield from read_stored(labels)
    yield from commit_stored(labels, difference(update[DEFAULT_KEY], stored.op_set), stored)


def _remember(
    namespace: object, conversation: object, given: Any, redact: Redact | None
) -> Steps[None]:
    shelf, name = Shelf.of(labels_of(namespace)), _id_of(conversation)
    check_redact(redact)
    turns = turns_of(Transcript(as_messages(given), redact=redact))
    if not any(turn.lines for turn in turns):
        raise ScratchpadError(
            f"The conversation {quote(name)} has nothing to remember. To remove it, use forget()."
        )
    yield from save_whole(shelf, name, turns)


def _conversations(namespace: object) -> Steps[list[str]]:
    found = conversations_in((yield from list_heads(Shelf.of(labels_of(namespace)))))
    heads = (head for head, _ in found.values() if head and head.turns)
    return [head.id for head in sorted(heads, key=lambda head: head.places[-1])]


def _erase(labels: Labels) -> Steps[None]:
    yield from erase_conversations(Shelf.of(labels))
    yield from erase_stored(labels)


def _id_of(conversation: object) -> str:
    is_an_id = isinstance(conversation, str | int | uuid.UUID) and not isinstance(
        conversation, bool
    )
    if not is_an_id or not str(conversation).strip():
        raise ScratchpadError(
            f"A conversation's id is an integer, a UUID or a string that is not blank, not "
            f"{quote(conversation)}."
        )
    return str(conversation)
