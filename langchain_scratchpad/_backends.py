"""Namespaces, and reading and writing many items within the limits of every LangGraph store.

Redis refuses a search past 10,000 items, applies `filter` after `limit`, and answers only ten of a
batch's gets. MongoDB refuses `offset`. Other stores list 100 items at most, and may not say so.
"""

import copy
import enum
import hashlib
import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from langchain_core.runnables.config import run_in_executor
from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._steps import Steps, ask

Labels = tuple[str, ...]
NamespaceOption = tuple[Any, ...] | Callable[[Any], tuple[Any, ...]]
"""`namespace=`: a tuple of ids, or a function from the runtime to one."""

Incognito = bool | Callable[[Any], bool]

ROOT = "scratchpad"
_EXAMPLE = 'such as `("users", user_id)`'

PAGE = 100  # Every store can list this many items in one search.
_MAX_LISTED = 10_000
_MAX_GETS = 5000  # A database takes only so many parameters in one query.
_MAX_PUTS = 2000
_REDIS_GETS = 10
_NEVER = datetime(9999, 1, 1, tzinfo=UTC)


def labels_of(namespace: object) -> Labels:
    """Return a namespace's ids as text, or refuse one that different users might share."""
    if not isinstance(namespace, tuple | list) or not namespace:
        raise ScratchpadError(f"A namespace is a tuple of ids, {_EXAMPLE}, not {quote(namespace)}.")
    labels = []
    for label in namespace:
        if isinstance(label, enum.Enum):
            label = label.value
        is_an_id = isinstance(label, str | int | uuid.UUID) and not isinstance(label, bool)
        if not is_an_id or not str(label).strip():
            raise ScratchpadError(
                f"The namespace {quote(namespace)} has {quote(label)} for an id. Each must be an "
                "integer, a UUID or a string that is not blank."
            )
        labels.append(str(label))
    return tuple(labels)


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
    return ROOT, hashlib.sha256(json.dumps(labels).encode()).hexdigest()


def list_items(namespace: tuple[str, ...], *, partly: bool = False) -> Steps[dict[str, Any]]:
    """Return the value of every item in exactly this namespace, as a rule from one search.

    Args:
        partly: If the store cannot list them all, as Redis cannot from 10,000 on, return those
            that it does list, and do not raise its error.
    """
    found, was_refused = yield from _largest_search(namespace)
    page = found
    while page and len(page) % PAGE == 0:  # A store may lower a limit and not say so.
        try:
            page = yield search(namespace, PAGE, offset=len(found))
        except NotImplementedError:  # MongoDB, which lowers no limit.
            if was_refused:
                raise
            break
        except Exception:
            if not partly:
                raise
            break
        found = [*found, *page]
    return values_in(namespace, found)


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


def delete_all(namespace: tuple[str, ...]) -> Steps[None]:
    """Delete every item in exactly this namespace, also any that is put meanwhile."""
    while True:
        found, _ = yield from _largest_search(namespace)
        keys = values_in(namespace, found)
        if not keys and len(found) >= PAGE:  # Longer namespaces may have filled the page.
            keys = yield from list_items(namespace)
        if not keys:
            return
        yield from write_items([PutOp(namespace, key, None) for key in keys])


def adapted(store: BaseStore | None) -> BaseStore | None:
    """Return the store, wrapped if it does not honour `index=False` and `ttl=None` by itself."""
    return _MongoDB(store) if _is_mongodb(store) else store


def lifetime_of(store: BaseStore | None) -> tuple[float | None, float]:
    """Return a store's `default_ttl`, and the same in seconds. Only MongoDB's is not in minutes."""
    config = store.ttl_config if store and store.supports_ttl else None
    ttl = (config or {}).get("default_ttl") or None
    return ttl, (ttl or 0) * (1 if _is_mongodb(store) else 60)


def search(namespace: tuple[str, ...], limit: int, offset: int = 0) -> Any:
    """Return a search request, for a step to yield. It renews no item's lifetime."""
    return ask("search", namespace, limit=limit, offset=offset, refresh_ttl=False)


def values_in(namespace: tuple[str, ...], found: Iterable[Item]) -> dict[str, Any]:
    """Return a search's values by their keys, without those of longer namespaces."""
    return {item.key: item.value for item in found if tuple(item.namespace) == namespace}


def _is_mongodb(store: object) -> bool:
    return any(kind.__name__ == "MongoDBStore" for kind in type(store).__mro__)


def _largest_search(namespace: tuple[str, ...]) -> Steps[tuple[list[Item], bool]]:
    """Return as many items as one search gives, and whether a higher limit was refused."""
    found: list[Item] = []
    limit = _MAX_LISTED
    with suppress(Exception):  # Stores refuse with different errors. A real fault will recur.
        while len(found := (yield search(namespace, limit))) == limit:
            limit *= 10
        return found, False
    return found or (yield search(namespace, PAGE)), True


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
        dated += [
            item.namespace
            for item in found
            if isinstance(item, Item) and item.updated_at.year < _NEVER.year
        ]
        for pad in {each for each in dated if each[0] == ROOT}:
            where = {"namespace_str": self._store.sep.join(pad)}
            self._store.collection.update_many(where, {"$set": {"updated_at": _NEVER}})
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await run_in_executor(None, self.batch, ops)
