"""How conversations are stored.

A turn is one item. A conversation's *head* lists its turns and holds none of their text, so one
search of the heads tells a process all that has changed. A *tombstone* says that a conversation
was forgotten. Only `forget` writes one, so no save that is under way can undo it.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from langgraph.store.base import PutOp
from pydantic import BaseModel, TypeAdapter, ValidationError

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._store.namespaces import Labels, stored_namespace
from langchain_scratchpad._transcript.events import Kind, Outcome
from langchain_scratchpad._transcript.times import as_time

ROOT = "scratchpad_conversations"
TOMBSTONE = "-forgotten"
_VERSION = 1
_T = TypeVar("_T")


class Line(NamedTuple):
    """What is stored of an event."""

    kind: Kind
    text: str
    name: str = ""
    files: str = ""
    tool: str = ""
    outcome: Outcome = "returned"


class Entry(NamedTuple):
    """A head's row for one turn."""

    key: str

    words: str
    """The digests of what the user said and of the last reply, joined by a hyphen."""

    body: str
    """The digest of its lines."""

    chars: int
    at: str

    opens: bool = False
    """Whether its history had none of the turns before it. An edit of those leaves it alone."""


class Place(NamedTuple):
    """A turn, after what sorts it by time."""

    seconds: float
    since: float
    conversation: str
    number: int
    entry: Entry


class Head(BaseModel):
    """A conversation."""

    id: str
    turns: list[Entry]

    era: str = ""
    """That of the tombstone under which it was written. Under another, the head is void."""

    checkpoint: str = ""
    """Where its thread stood when it was first stored. A fork from before that replaces it."""

    since: float
    """When it was first stored, which orders conversations that have no dates."""

    @cached_property
    def places(self) -> list[Place]:
        """A turn with no time follows the one before it. A conversation with none comes first."""
        key, seconds, places = conversation_key(self.id), float("-inf"), []
        for number, entry in enumerate(self.turns):
            if time := as_time(entry.at):
                seconds = max(seconds, time.replace(tzinfo=time.tzinfo or UTC).timestamp())
            places.append(Place(seconds, self.since, key, number, entry))
        return places


class Tombstone(BaseModel):
    """What tells a forgotten conversation's turns, should they be offered again."""

    era: str = ""
    keys: list[str] = []
    words: list[str] = []


class Shelf(NamedTuple):
    """Where one namespace's conversations are."""

    heads: tuple[str, ...]
    turns: tuple[str, ...]

    @classmethod
    def of(cls, labels: Labels) -> "Shelf":
        _, owner = stored_namespace(labels)
        return cls((ROOT, owner, "heads"), (ROOT, owner, "turns"))

    def put_head(self, key: str, head: Head | Tombstone) -> PutOp:
        return _put(self.heads, key, head.model_dump(exclude_defaults=True))

    def put_turn(self, conversation: str, entry: Entry, lines: Sequence[Line]) -> PutOp:
        rows = [each if any(each[2:5]) else each[:2] for each in lines]
        key = turn_key(conversation, entry.key)
        return _put(self.turns, key, rows, conversation=conversation, body=entry.body)


def conversation_key(conversation: str) -> str:
    """Return a head's key, which any store takes whatever the id."""
    return hashlib.sha256(conversation.encode(errors="surrogatepass")).hexdigest()[:24]


def turn_key(conversation: str, turn: str) -> str:
    """Return a turn's key in the store."""
    return f"{conversation}-{turn}"


def read_head(key: str, items: Mapping[str, Any]) -> tuple[Head | None, Tombstone]:
    """Return a conversation's head, unless that is absent or void, and its tombstone."""
    tombstone = _NEVER_FORGOTTEN
    if (value := items.get(key + TOMBSTONE)) is not None:
        tombstone = _read(key + TOMBSTONE, value, _tombstone_in)
    head = _read(key, items[key], _head_in) if key in items else None
    return head if head and head.era == tombstone.era else None, tombstone


def read_turn(key: str, value: Any) -> list[Line]:
    """Return a turn's lines."""
    return _read(key, value, _LINES.validate_json)


_NEVER_FORGOTTEN = Tombstone()
_LINES = TypeAdapter(list[Line])
_head_in = by_text(Head.model_validate_json)
_tombstone_in = by_text(Tombstone.model_validate_json)


def _put(namespace: tuple[str, ...], key: str, content: object, **fields: str) -> PutOp:
    """Content is one string, which no store alters. ASCII would triple the size of Russian."""
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    value = {"v": _VERSION, **fields, "json": text.encode(errors="replace").decode()}
    return PutOp(namespace, key, value, index=False, ttl=None)


def _read(key: str, value: Any, parse: Callable[[str], _T]) -> _T:
    version, text = value.get("v"), value.get("json")
    if isinstance(version, int) and version > _VERSION:
        raise ScratchpadError(
            f"The store's item {quote(key)} has format version {version}, which this release "
            "cannot read. Upgrade langchain-scratchpad."
        )
    with suppress(ValidationError):
        if version == _VERSION and isinstance(text, str):
            return parse(text)
    raise ScratchpadError(
        f"The store's item {quote(key)} is damaged, or is not part of a conversation. Delete that "
        "item, or erase the namespace."
    )
