"""Removes one conversation, or all of a namespace's."""

import uuid
from contextlib import suppress
from typing import Any

from langgraph.store.base import PutOp

from langchain_scratchpad._conversations.items import (
    TOMBSTONE,
    Shelf,
    Tombstone,
    conversation_key,
    read_head,
)
from langchain_scratchpad._conversations.saving import get_head
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._steps import Steps, ask
from langchain_scratchpad._store.pages import PAGE


def forget(shelf: Shelf, conversation: str) -> Steps[None]:
    """Put the tombstone, from which moment nothing is recalled, and then delete the text."""
    key, tombstone = conversation_key(conversation), Tombstone(era=uuid.uuid4().hex[:8])
    items = yield from get_head(shelf, key)
    with suppress(ScratchpadError):  # A damaged head must not keep its text in the store.
        head, old = read_head(key, items)
        turns = head.turns if head else []
        tombstone.keys = [*old.keys, *(each.key for each in turns)]
        tombstone.words = [*old.words, *(each.words for each in turns)]
    yield ask("batch", [shelf.put_head(key + TOMBSTONE, tombstone)])
    yield ask("delete", shelf.heads, key)
    # Not by the head's list: a save that failed half way may have left turns that it lacks.
    yield from _delete_all(shelf.turns, {"conversation": key})


def erase_conversations(shelf: Shelf) -> Steps[None]:
    """Delete every item. The heads go first, as without them nothing is recalled."""
    for namespace in shelf.heads, shelf.turns, shelf.heads:
        yield from _delete_all(namespace, None)


def _delete_all(namespace: tuple[str, ...], having: dict[str, Any] | None) -> Steps[None]:
    while True:
        found = yield ask("search", namespace, filter=having, limit=PAGE, refresh_ttl=False)
        keys = [item.key for item in found if tuple(item.namespace) == namespace]
        if not keys:
            return
        yield ask("batch", [PutOp(namespace, key, None) for key in keys])
