"""Lists a pad's items, whatever limit a store puts on a search.

Pages by offset lose items: a store need not keep one order, and others write between two pages.
So a read is always one search that reaches the end, and is asked again, larger, until it does.
"""

import uuid
from typing import Any, NamedTuple

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._steps import Steps, ask
from langchain_scratchpad._store.backends import PAGE, search, values_in
from langchain_scratchpad._store.items import merge_items
from langchain_scratchpad._store.namespaces import Labels, stored_namespace


class Page(NamedTuple):
    """The items, by their keys, that one search found."""

    items: dict[str, Any]
    is_whole: bool


def all_items(labels: Labels) -> Steps[dict[str, Any]]:
    """Return every item as of one moment. If the store will not list so many, make them fewer."""
    while not (page := (yield from largest_page(labels))).is_whole:
        yield from _merge(labels, page.items)
    return page.items


def largest_page(labels: Labels) -> Steps[Page]:
    """Return as many items as the store gives in one search."""
    namespace, limit = stored_namespace(labels), PAGE
    found = yield search(namespace, limit)
    is_whole = len(found) < limit
    try:
        while len(found) == limit:
            limit *= 10
            found = yield search(namespace, limit)
        if not is_whole:  # A store may lower a limit and not say so.
            is_whole = not (yield search(namespace, 1, offset=len(found)))
    except NotImplementedError:  # MongoDB takes no offset, and lowers no limit.
        is_whole = True
    except Exception:  # Each store refuses a limit with its own kind. Any other fault comes again.
        is_whole = False
    return Page(values_in(namespace, found), is_whole)


def put_item(labels: Labels, key: str, item: dict[str, Any]) -> Any:
    """Name the call that stores an item."""
    # Items that expired one by one would leave part of a pad, so none has a lifetime.
    return ask("put", stored_namespace(labels), key, item, index=False, ttl=None)


def _merge(labels: Labels, items: dict[str, Any]) -> Steps[None]:
    """Replace some of a pad's items with one."""
    namespace = stored_namespace(labels)
    if len(items) < 2:
        raise ScratchpadError(
            f"The store did not list all of the pad under {namespace}. Try again, and keep other "
            "items out of that namespace."
        )
    part, key = merge_items(items), uuid.uuid4().hex
    yield put_item(labels, key, part.as_one_item(labels))
    for name in items:
        # Someone else has merged it, or has erased the pad, which our item would bring back.
        if (yield ask("get", namespace, name, refresh_ttl=False)) is None:
            yield ask("delete", namespace, key)
            return
    for name in items:
        yield ask("delete", namespace, name)
