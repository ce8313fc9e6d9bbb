"""Namespaces, and reading and writing items in a way that works on every LangGraph store.

Redis refuses a search past 10,000 items, applies `filter` after `limit`, and answers only ten of a
batch's gets. MongoDB refuses `offset`. Other stores list 100 items at most, and may not say so.
"""

import copy
import enum
import hashlib
import json
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from langchain_core.runnables.config import run_in_executor
from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._steps import Steps, arun, ask, either, run

_T = TypeVar("_T")
Labels = tuple[str, ...]
NamespaceOption = tuple[Any, ...] | Callable[[Any], tuple[Any, ...]]
"""`namespace=`: a tuple of ids, or a function from the runtime to one."""

Incognito = bool | Callable[[Any], bool]

PADS_ROOT = "scratchpad"
_EXAMPLE = 'such as `("users", user_id)`'

_PAGE = 100  # Every store can list this many items in one search.
_MAX_LISTED = 10_000
_MAX_GETS = 5000  # A database takes only so many parameters in one query.
_MAX_PUTS = 2000
_REDIS_GETS = 10
_NEVER = datetime(9999, 1, 1, tzinfo=UTC)
_memory_lock = threading.RLock()


def is_an_id(value: object) -> bool:
    """Tell whether a value is an integer, a UUID or a string that is not blank."""
    has_the_type = isinstance(value, str | int | uuid.UUID) and not isinstance(value, bool)
    return has_the_type and bool(str(value).strip())


def labels_of(namespace: object) -> Labels:
    """Return a namespace's ids as text, or refuse one that different users might share."""
    if not isinstance(namespace, tuple | list) or not namespace:
        raise ScratchpadError(f"A namespace is a tuple of ids, {_EXAMPLE}, not {quote(namespace)}.")
    labels = [each.value if isinstance(each, enum.Enum) else each for each in namespace]
    for label in labels:
        if not is_an_id(label):
            raise ScratchpadError(
                f"The namespace {quote(namespace)} has {quote(label)} for an id. Each must be an "
                "integer, a UUID or a string that is not blank."
            )
    return tuple(map(str, labels))


def check_option(option: Any) -> Any:
    """Check `namespace=`. Return `None` or a function as it is, and a tuple as its labels."""
    return option if option is None or callable(option) else labels_of(option)


def resolve(option: NamespaceOption, runtime: Any) -> Labels:
    """Return the namespace for one run."""
    return labels_of(ask_the_runtime("namespace", option, runtime) if callable(option) else option)


def ask_the_runtime(name: str, option: Callable[[Any], Any], runtime: Any) -> Any:
    """Call an option that is a function of the runtime."""
    try:
        return option(runtime)
    except (AttributeError, LookupError, TypeError) as error:
        raise ScratchpadError(
            f"The {name} function failed ({type(error).__name__}: {error}). If it reads "
            "`runtime.context`, pass `context=` with each run."
        ) from error


def conversation_key(conversation: str) -> str:
    """Return a digest of a conversation's id, which every store accepts as a key."""
    return hashlib.sha256(conversation.encode(errors="surrogatepass")).hexdigest()[:24]


def stored_namespace(labels: Labels) -> tuple[str, str]:
    """Return where a pad's items are kept.

    Stores match namespaces by prefix or by pattern, and refuse some characters and lengths. A
    digest has one length and no such characters, so no namespace can reach another's items.
    """
    return PADS_ROOT, hashlib.sha256(json.dumps(labels).encode()).hexdigest()


def search_once(namespace: tuple[str, ...]) -> Steps[tuple[dict[str, Any], bool]]:
    """Return the values, by key, that one search finds in a namespace, and whether that is all."""
    found, is_whole = yield from _largest_search(namespace, _PAGE)
    return _values_in(namespace, found), is_whole


def list_items(namespace: tuple[str, ...], *, partly: bool = False) -> Steps[dict[str, Any]]:
    """Return the value of every item in exactly this namespace, in pages if one search cannot.

    Args:
        partly: If the store lists only some of them, as Redis does from 10,000 on, return those
            and do not raise its error.
    """
    found, is_whole = yield from _largest_search(namespace, _MAX_LISTED)
    try:
        while not is_whole:
            page = yield _search(namespace, _PAGE, offset=len(found))
            found, is_whole = [*found, *page], len(page) < _PAGE
    except NotImplementedError:  # MongoDB has no limit, so its first search met a real fault.
        raise
    except Exception:
        if not (partly and _values_in(namespace, found)):
            raise
    return _values_in(namespace, found)


def get_items(namespace: tuple[str, ...], keys: Iterable[str]) -> Steps[dict[str, Any]]:
    """Return the value of each of these keys that exists. No item's lifetime is renewed."""
    gets = [GetOp(namespace, key, refresh_ttl=False) for key in dict.fromkeys(keys)]
    values: dict[str, Any] = {}
    for start in range(0, len(gets), _MAX_GETS):
        batch = gets[start : start + _MAX_GETS]
        while batch:
            found = {item.key: item.value for item in (yield ask("batch", batch)) if item}
            values |= found
            may_be_cut = len(found) == _REDIS_GETS
            batch = [get for get in batch if get.key not in found] if may_be_cut else []
    return values


def write_items(puts: Sequence[PutOp]) -> Steps[None]:
    """Send puts and deletes in order. A batch is not atomic, and a store may reorder within one.

    No batch also reads: on a SQLite file that a saver shares, that fails as "database is locked".
    """
    for start in range(0, len(puts), _MAX_PUTS):
        yield ask("batch", list(puts[start : start + _MAX_PUTS]))


def delete_items(namespace: tuple[str, ...], keys: Iterable[str]) -> Steps[None]:
    """Delete the items with these keys."""
    return write_items([PutOp(namespace, key, None) for key in keys])


def delete_all(namespace: tuple[str, ...]) -> Steps[None]:
    """Delete every item in exactly this namespace, also any that is put meanwhile."""
    while keys := (yield from list_items(namespace, partly=True)):
        yield from delete_items(namespace, keys)


def ttl_of(store: BaseStore | None) -> tuple[float | None, float]:
    """Return a store's `default_ttl`, and the same in seconds. Only MongoDB's is not in minutes."""
    config = store.ttl_config if store and store.supports_ttl else None
    ttl = (config or {}).get("default_ttl") or None
    return ttl, (ttl or 0) * (1 if _is_mongodb(store) else 60)


def run_on(store: BaseStore | None, steps: Steps[_T]) -> _T:
    """Run `steps`, answering each request with the store's sync methods."""
    if isinstance(store, InMemoryStore):
        return run(_OneAtATime(store), steps)
    return run(_MongoDB(store) if _is_mongodb(store) else store, steps)


async def arun_on(store: BaseStore | None, steps: Steps[_T]) -> _T:
    """Run `steps`, answering each request with the store's async methods."""
    if isinstance(store, InMemoryStore):  # It never waits, as our items are not embedded.
        return run_on(store, steps)
    if isinstance(store, AsyncBatchedBaseStore):
        return await arun(_Unmerged(store), steps)
    return await arun(_MongoDB(store) if _is_mongodb(store) else store, steps)


def on_store(runtime: Any, steps: Steps[_T]) -> Steps[_T]:
    """Run steps that call the graph's store, as one step of a model call or a tool call."""
    return either(run_on, arun_on, getattr(runtime, "store", None), steps)


def _largest_search(namespace: tuple[str, ...], first_limit: int) -> Steps[tuple[list[Item], bool]]:
    """Search with ever higher limits. Return the most items found, and whether that is all."""
    found: list[Item] = []
    limit = first_limit
    try:
        while len(found := (yield _search(namespace, limit))) == limit:
            limit *= 10
    except Exception:  # Stores refuse a limit with different errors. A real fault will recur.
        if limit == _PAGE:
            raise
        found = found or (yield _search(namespace, _PAGE))
        return found, len(found) < _PAGE

    # A store may lower a limit and not say so. If the count hints at that, ask for one more item.
    if not found or (limit == first_limit and len(found) % _PAGE):
        return found, True
    try:
        return found, not (yield _search(namespace, 1, offset=len(found)))
    except Exception as error:  # MongoDB takes no offset, and lowers no limit.
        return found, isinstance(error, NotImplementedError)


def _search(namespace: tuple[str, ...], limit: int, offset: int = 0) -> Any:
    """Return a search request, for a step to yield. It renews no item's lifetime."""
    return ask("search", namespace, limit=limit, offset=offset, refresh_ttl=False)


def _values_in(namespace: tuple[str, ...], found: Iterable[Item]) -> dict[str, Any]:
    """Return a search's values by their keys, without those of longer namespaces."""
    return {item.key: item.value for item in found if tuple(item.namespace) == namespace}


def _is_mongodb(store: object) -> bool:
    return any(kind.__name__ == "MongoDBStore" for kind in type(store).__mro__)


class _OneAtATime:
    """Puts a lock around `InMemoryStore`, whose search fails if another thread writes."""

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


class _MongoDB(BaseStore):
    """MongoDB's store, made to embed none of our items and to expire no part of a pad.

    With a vector index it fails on `index=False`, so calls go to a copy that has no index.

    Its TTL deletes any item of the collection whose `updated_at` is old. So a pad's items get a
    date that never comes: after each put, and when a read finds one whose writer did not set it.
    """

    supports_ttl = True

    def __init__(self, store: Any) -> None:
        self._store = copy.copy(store)
        self._store.index_config = {}
        self.ttl_config = store.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        results: list[Result] = self._store.batch(ops)
        dated = [op.namespace for op in ops if isinstance(op, PutOp) and op.value is not None]
        found = (item for result in results if isinstance(result, list) for item in result)
        items = (each for each in found if isinstance(each, Item))
        dated += [item.namespace for item in items if item.updated_at.year < _NEVER.year]
        for pad in {each for each in dated if each[0] == PADS_ROOT}:
            where = {"namespace_str": self._store.sep.join(pad)}
            self._store.collection.update_many(where, {"$set": {"updated_at": _NEVER}})
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await run_in_executor(None, self.batch, ops)
