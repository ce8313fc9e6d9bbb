"""`ScratchpadStore`."""

from typing import Any

from langgraph.store.base import BaseStore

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


class ScratchpadStore:
    """Reads and changes the pads that `namespace=` keeps in a LangGraph store.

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

    def erase(self, namespace: tuple[Any, ...]) -> None:
        """Delete all that the store holds of one pad. Longer namespaces are other pads, and stay.

        Example:
            >>> pads.erase(("users", "u1"))
            >>> len(pads.get_pad(("users", "u1")))
            0
        """
        run_on(self._store, erase_stored(labels_of(namespace)))

    async def aerase(self, namespace: tuple[Any, ...]) -> None:
        """The async form of `erase`."""
        await arun_on(self._store, erase_stored(labels_of(namespace)))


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
