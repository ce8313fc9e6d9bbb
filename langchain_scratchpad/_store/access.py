"""Reads, commits, compacts and erases one pad, with no lock and no transaction.

Each commit is a new item, and a read merges them all. Compacting puts the merged item first, and
then deletes only what it read, so every operation is in some item at every moment.
"""

import threading
import uuid
from collections.abc import Iterable
from itertools import chain
from typing import Any, TypeVar

from langgraph.store.base import BaseStore, Op, Result
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from langchain_scratchpad._crdt.folding import forget_folds
from langchain_scratchpad._crdt.merge import union
from langchain_scratchpad._crdt.operations import OpSet, has_seen, id_of, make_op_set, read_ops
from langchain_scratchpad._steps import Steps, arun, ask, run
from langchain_scratchpad._store.backends import adapted, delete_all
from langchain_scratchpad._store.items import StoredPad, merge_items, to_item
from langchain_scratchpad._store.namespaces import Labels, stored_namespace
from langchain_scratchpad._store.pages import all_items, put_item

_T = TypeVar("_T")
_MAX_ITEMS = 16
_MAX_ROUNDS = 3
_memory_lock = threading.RLock()


def run_on(store: BaseStore | None, steps: Steps[_T]) -> _T:
    """Take steps through a store's sync methods."""
    return run(_OneAtATime(store) if isinstance(store, InMemoryStore) else adapted(store), steps)


async def arun_on(store: BaseStore | None, steps: Steps[_T]) -> _T:
    """Take steps through a store's async methods."""
    if isinstance(store, InMemoryStore):  # It never waits, as our items are not embedded.
        return run_on(store, steps)
    if isinstance(store, AsyncBatchedBaseStore):
        return await arun(_Unmerged(store), steps)
    return await arun(adapted(store), steps)


def read_stored(labels: Labels) -> Steps[StoredPad]:
    """Return the pad, as a rule in one call of the store."""
    return merge_items((yield from all_items(labels)))


def commit_stored(
    labels: Labels, update: OpSet, seen: StoredPad, call: str = "", author: str = ""
) -> Steps[None]:
    """Store an update, and then compact if there are many items or something was deleted.

    Args:
        seen: The latest read.
        call: The digest of the tool call that made the update, by which a repeat is known.
        author: The key of the conversation that the call was made in.
    """
    if update["ops"] or update["retired"]:
        outranked = _outranked(union(seen.op_set, [update]))
        update = make_op_set(update["ops"], sorted({*update["retired"], *outranked}))
        # A revised note still holds the words of those who wrote its earlier versions.
        revised = [op.id for op in read_ops(update["ops"]) if op.is_note and op.target]
        earlier = (each for each, ids in seen.authors.items() if set(ids) & set(update["retired"]))
        authors = dict.fromkeys(earlier if revised else (), revised)
        authors |= {author: list(map(id_of, update["ops"]))} if author else {}
        yield put_item(labels, call or uuid.uuid4().hex, to_item(labels, update, call, authors))
    if update["retired"] or seen.has_dead_text or len(seen.keys) >= _MAX_ITEMS:
        yield from _compact(labels)


def erase_stored(labels: Labels) -> Steps[None]:
    """Delete every item, also any that a compaction puts meanwhile."""
    yield from delete_all(stored_namespace(labels))
    forget_folds()


def _compact(labels: Labels) -> Steps[None]:
    pad = yield from read_stored(labels)
    for _ in range(_MAX_ROUNDS):
        if len(pad.keys) < 2:
            return
        key, item = uuid.uuid4().hex, pad.as_one_item(labels)
        yield put_item(labels, key, item)

        items = yield from all_items(labels)
        others = {name: value for name, value in items.items() if name != key}
        if not others.keys() >= set(pad.keys) and _was_erased(pad, merge_items(others)):
            yield ask("delete", stored_namespace(labels), key)
            return
        for name in pad.keys:
            if items.pop(name, None) is not None:
                yield ask("delete", stored_namespace(labels), name)

        # Someone may have deleted text between our read and our put, which brought it back.
        if len(items) < 2 or not (pad := merge_items(items)).has_dead_text:
            return


def _outranked(op_set: OpSet) -> list[str]:
    """Return the `set` operations that lost to a later one which had not seen them."""
    latest: dict[str, str] = {}
    outranked = []
    for op_id, kind, target, _ in op_set["ops"]:
        if kind == "set":
            if target in latest:
                outranked.append(latest[target])
            latest[target] = op_id
    return outranked


def _was_erased(read: StoredPad, now: StoredPad) -> bool:
    """Another compaction leaves every id in some item. Only erasing takes one away."""
    ids = chain(map(id_of, read.op_set["ops"]), read.op_set["retired"])
    return not all(has_seen(now.op_set, op_id) for op_id in ids)


class _OneAtATime:
    """The memory store, whose search fails if another thread writes during it."""

    def __init__(self, store: BaseStore) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        def locked(*args: Any, **kwargs: Any) -> Any:
            with _memory_lock:
                return getattr(self._store, name)(*args, **kwargs)

        return locked


class _Unmerged(BaseStore):
    """An async store, without the queue that merges concurrent calls into one batch.

    SQLite fails a batch that reads and then writes, if a saver is writing to the same file.
    """

    def __init__(self, store: BaseStore) -> None:
        self._store = store

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._store.batch(ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._store.abatch(ops)
