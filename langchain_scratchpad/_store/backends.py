"""Reads and writes many items within the limits of every LangGraph store.

Redis refuses a search past 10,000 items, applies `filter` after `limit`, and answers only ten of a
batch's gets. MongoDB refuses `offset`. Other stores list 100 items at most, and may not say so.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from langgraph.store.base import GetOp, Item, PutOp

from langchain_scratchpad._steps import Steps, ask

PAGE = 100  # Every store lists so many.
_MAX_LISTED = 10_000
_MAX_GETS = 5000  # A database takes only so many parameters in one query.
_MAX_PUTS = 2000
_REDIS_GETS = 10


def list_items(namespace: tuple[str, ...]) -> Steps[dict[str, Any]]:
    """Return the value of every item in exactly this namespace, as a rule from one search.

    If the store cannot list them all, as Redis cannot from 10,000 on, its error is raised.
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


def search(namespace: tuple[str, ...], limit: int, offset: int = 0) -> Any:
    """Name a search that renews no item's lifetime."""
    return ask("search", namespace, limit=limit, offset=offset, refresh_ttl=False)


def values_in(namespace: tuple[str, ...], found: Iterable[Item]) -> dict[str, Any]:
    """Return a search's values by their keys, without those of longer namespaces."""
    return {item.key: item.value for item in found if tuple(item.namespace) == namespace}


def _largest_search(namespace: tuple[str, ...]) -> Steps[tuple[list[Item], bool]]:
    """Return as many items as one search gives, and whether a higher limit was refused."""
    found, limit = None, _MAX_LISTED
    with suppress(Exception):  # Each store refuses with its own kind. Any other fault comes again.
        while len(found := (yield search(namespace, limit))) == limit:
            limit *= 10
        return found, False
    return found or (yield search(namespace, PAGE)), True
