"""`ScratchpadStore`: reads, changes and deletes stored pads and conversations, with no graph."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, MessageLikeRepresentation
from langgraph.store.base import BaseStore

from langchain_scratchpad._backends import (
    Labels,
    arun_on,
    conversation_key,
    get_items,
    is_an_id,
    labels_of,
    run_on,
)
from langchain_scratchpad._conversations.items import Shelf, list_conversations, read_turn, turn_key
from langchain_scratchpad._conversations.turns import (
    Turn,
    erase_conversations,
    forget_conversation,
    forget_turns,
    messages_of,
    save_whole,
    turns_of,
)
from langchain_scratchpad._crdt.merge import difference, union
from langchain_scratchpad._crdt.operations import make_op_set, read_ops
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._graph.homes import commit_stored, erase_stored, read_stored
from langchain_scratchpad._messages.formats import as_messages
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._pad.scratchpad import Scratchpad, op_set_of
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._text import Redact, check_redact, normalised

_ESCAPES = re.compile(r'\\(?:u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*|["/\\bfnrt])')
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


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
        run_on(self._store, _remember(self._shelf(namespace), conversation, messages, redact))

    async def aremember(
        self,
        namespace: tuple[Any, ...],
        conversation: str,
        messages: Sequence[MessageLikeRepresentation],
        *,
        redact: Callable[[str], str] | None = None,
    ) -> None:
        """The async form of `remember`."""
        steps = _remember(self._shelf(namespace), conversation, messages, redact)
        await arun_on(self._store, steps)

    def conversations(self, namespace: tuple[Any, ...]) -> list[str]:
        """Return the ids of a namespace's conversations, the latest last.

        Example:
            >>> pads.remember(("users", "u1"), "chat-7", ["I am a vegan."])
            >>> pads.conversations(("users", "u1"))
            ['chat-7']
        """
        return run_on(self._store, _conversations(self._shelf(namespace)))

    async def aconversations(self, namespace: tuple[Any, ...]) -> list[str]:
        """The async form of `conversations`."""
        return await arun_on(self._store, _conversations(self._shelf(namespace)))

    def get_conversation(self, namespace: tuple[Any, ...], conversation: str) -> list[AnyMessage]:
        """Return what is stored of a conversation, as messages that `remember` takes back.

        Each has its turn's time as `created_at`. A call's arguments are one text. The list is
        empty if there is no such conversation.

        Example:
            >>> pads.remember(("users", "u1"), "chat-7", ["I am a vegan.", ("assistant", "Noted.")])
            >>> [message.text for message in pads.get_conversation(("users", "u1"), "chat-7")]
            ['I am a vegan.', 'Noted.']
        """
        return run_on(self._store, _get_conversation(self._shelf(namespace), conversation))

    async def aget_conversation(
        self, namespace: tuple[Any, ...], conversation: str
    ) -> list[AnyMessage]:
        """The async form of `get_conversation`."""
        return await arun_on(self._store, _get_conversation(self._shelf(namespace), conversation))

    def forget(
        self,
        namespace: tuple[Any, ...],
        conversation: str | None = None,
        *,
        text: str | None = None,
    ) -> int:
        """Delete a conversation and what it wrote on the pad, or one fact everywhere.

        It is not recalled again. Threads keep their own messages, and any that quoted it.

        Args:
            conversation: Its id.
            text: In place of an id: delete each turn, note, value or item of a list that holds
                this text, in any letter case.

        Returns:
            How many turns and pad entries were removed or changed.

        Example:
            >>> pads.remember(("users", "u1"), "chat-7", ["I am a vegan.", "I like Seville."])
            >>> pads.forget(("users", "u1"), text="VEGAN"), pads.forget(("users", "u1"), "chat-7")
            (1, 1)
        """
        return run_on(self._store, _forget(self._store, labels_of(namespace), conversation, text))

    async def aforget(
        self,
        namespace: tuple[Any, ...],
        conversation: str | None = None,
        *,
        text: str | None = None,
    ) -> int:
        """The async form of `forget`."""
        steps = _forget(self._store, labels_of(namespace), conversation, text)
        return await arun_on(self._store, steps)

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

    def _shelf(self, namespace: object) -> Shelf:
        return Shelf.of(labels_of(namespace), self._store)


def _get(store: BaseStore, labels: Labels) -> Steps[Scratchpad]:
    stored = yield from read_stored(labels)
    pad = Scratchpad.from_state({DEFAULT_KEY: stored.op_set})
    pad._origin = id(store), labels  # noqa: SLF001
    return pad


def _commit(store: BaseStore, labels: Labels, pad: Scratchpad) -> Steps[None]:
    if not isinstance(pad, Scratchpad):
        raise ScratchpadError(f"commit() takes a Scratchpad, not {quote(pad)}.")
    # This also refuses a delete that would do nothing.
    update = pad.to_update(state_key=DEFAULT_KEY)[DEFAULT_KEY]
    # A pad from here gives only its changes, or what it had read would outlast an erasure.
    if pad._origin != (id(store), labels):  # noqa: SLF001
        update = op_set_of(pad, replacing=True)
    stored = yield from read_stored(labels)
    yield from commit_stored(labels, difference(update, stored.op_set), stored)


def _remember(shelf: Shelf, conversation: str, given: Any, redact: Redact | None) -> Steps[None]:
    return save_whole(shelf, str(conversation), turns_to_remember(conversation, given, redact))


def turns_to_remember(conversation: object, given: Any, redact: Redact | None) -> list[Turn]:
    """Return a chat's turns, or refuse a chat that cannot be stored."""
    name = _id_of(conversation)
    check_redact(redact)
    turns = turns_of(Transcript(as_messages(given), redact=redact))
    if not any(turn.events for turn in turns):
        raise ScratchpadError(
            f"The conversation {quote(name)} has nothing to remember. To remove it, use forget()."
        )
    return turns


def _conversations(shelf: Shelf) -> Steps[list[str]]:
    stored = yield from list_conversations(shelf)
    ends = ((place, each.head.id) for each in stored for place in each.places[-1:] if each.head)
    return [name for _, name in sorted(ends)]


def _get_conversation(shelf: Shelf, conversation: object) -> Steps[list[AnyMessage]]:
    stored = yield from shelf.read(conversation_key(_id_of(conversation)))
    entries = {turn_key(stored.key, entry.key): entry for entry in stored.rows}
    values = yield from get_items(shelf.turns, entries)
    turns = (
        (entry, read_turn(key, values[key])) for key, entry in entries.items() if key in values
    )
    return [message for turn in turns for message in messages_of(*turn)]


def _forget(store: BaseStore, labels: Labels, conversation: object, text: object) -> Steps[int]:
    if (conversation is None) == (text is None):
        raise ScratchpadError("forget() takes a conversation's id or text=, and not both.")
    shelf = Shelf.of(labels, store)
    if text is None:
        turns = yield from forget_conversation(shelf, name := _id_of(conversation))
        return turns + (yield from _forget_writes(labels, conversation_key(name)))
    if not isinstance(text, str) or not text.strip():
        raise ScratchpadError(f"text= takes the words to forget, not {quote(text)}.")

    wanted = list(filter(None, _forms_of(text)))

    def holds_it(value: object) -> bool:
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list):
            return any(map(holds_it, value))
        forms = () if value in (None, "") else _forms_of(str(value))
        return any(each in form for each in wanted for form in forms)

    turns = yield from forget_turns(shelf, holds_it)
    return turns + (yield from _forget_entries(labels, holds_it))


def _forget_writes(labels: Labels, author: str) -> Steps[int]:
    """Retire what a conversation wrote. An item that it took off a list stays off."""
    stored = yield from read_stored(labels)
    ids = set(stored.authors.get(author, ()))
    ops = [op for op in read_ops(stored.op_set["ops"]) if op.id in ids and op.kind != "remove"]
    yield from commit_stored(labels, make_op_set([], [op.id for op in ops]), stored)
    return len({op.place if op.is_note else op.target for op in ops})


def _forget_entries(labels: Labels, holds_it: Callable[[object], bool]) -> Steps[int]:
    """Remove each note, value or list item that holds some text, and return how many changed.

    The operations are searched, as they also hold removed items and overwritten values.
    """
    stored = yield from read_stored(labels)
    single = ("note", "append", "prepend")  # Each can be retired without rewriting its key.
    ops = [op for op in read_ops(stored.op_set["ops"]) if op.kind != "remove"]
    found = [op for op in ops if holds_it([None if op.is_note else op.target, op.payload])]
    gone = make_op_set([], [op.id for op in found if op.kind in single])
    pad = Scratchpad.from_state({DEFAULT_KEY: union(stored.op_set, [gone])})
    keys = {op.target for op in found if op.kind not in single}
    keys.update(key for key, value in pad.snapshot().items() if holds_it(value))
    for key in keys:
        value = pad.get(key)
        if holds_it(key) or (holds_it(value) and not isinstance(value, list)):
            pad.delete(key)
        elif isinstance(value, list):
            pad.set(key, [item for item in value if not holds_it(item)])
        else:
            pad.set(key, value)  # This retires the earlier values, one of which holds the text.
    yield from commit_stored(labels, union(gone, [pad.to_update()[DEFAULT_KEY]]), stored)
    return len(keys | {op.place if op.is_note else op.target for op in found})


def _forms_of(text: str) -> set[str]:
    """Return a text without case or spacing, both as it stands and with JSON's escapes undone."""
    decoded = _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
    plain = (normalised("NFKC", each).translate(_STRAIGHT_QUOTES) for each in {text, decoded})
    return {" ".join(each.casefold().split()) for each in plain}


def _erase(labels: Labels) -> Steps[None]:
    yield from erase_conversations(Shelf.of(labels))
    yield from erase_stored(labels)


def _id_of(conversation: object) -> str:
    if not is_an_id(conversation):
        raise ScratchpadError(
            f"A conversation's id is an integer, a UUID or a string that is not blank, not "
            f"{quote(conversation)}."
        )
    return str(conversation)
