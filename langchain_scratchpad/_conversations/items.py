"""How conversations are stored, and reading them back into events.

A turn is one item. A conversation's *head* lists its turns and holds none of their text, so one
search of the heads tells a process all that has changed. A *due item* stands for a run that has
begun and is not stored yet. A *tombstone* says that it was forgotten. Only `forget` writes one,
so no save that is under way can undo it.
"""

import json
import logging
import operator
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from functools import cached_property, lru_cache
from itertools import chain, takewhile
from typing import Any, Literal, NamedTuple, TypeVar

from cachetools import LRUCache
from langgraph.store.base import BaseStore, PutOp
from pydantic import BaseModel, TypeAdapter, ValidationError

from langchain_scratchpad._backends import (
    Labels,
    conversation_key,
    get_items,
    lifetime_of,
    list_items,
    stored_namespace,
)
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._messages.content import PAST, Event, Kind, Origin, Outcome
from langchain_scratchpad._messages.reading import mark_outdated
from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._search.query import as_time
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._text import Redact, redacted

ROOT = "scratchpad_conversations"
TOMBSTONE, DUE = "-forgotten", "-due-"
_VERSION = 2
_T = TypeVar("_T")


class StoredEvent(NamedTuple):
    """What is stored of an event."""

    kind: Kind
    text: str
    name: str = ""
    files: str = ""
    tool: str = ""
    outcome: Outcome = "returned"


class TurnRow(NamedTuple):
    """A head's row for one turn."""

    key: str

    words: str
    """The digests of the user's message and of the answer, joined by a hyphen."""

    body: str
    """The digest of its lines."""

    chars: int
    at: str

    branch: str = ""
    """Tells apart the unrelated histories that share a conversation's id."""

    number: int = 0
    """Its run's place in that history. An edit replaces the entries from its number on."""

    failed: bool = False
    """Whether its run gave no answer. The same message, sent again, replaces it."""

    expires: int = 0
    """When the store's TTL ends it, in epoch seconds, or 0 for never."""

    @property
    def asked(self) -> str:
        return self.words.partition("-")[0]


class Run(BaseModel):
    """The record of one run, in state, on its replies and in its due item. It holds no text."""

    v: Literal[1, 2]

    owner: str
    """The digest of its namespace, or `""` if it is incognito."""

    id: str = ""
    """The conversation's."""

    keys: list[str] = []
    """Those of its turns: one for each of the user's messages in its input."""

    asked: str = ""
    """The digest of the last of those messages."""

    branch: str = ""
    number: int = 0
    stage: Literal["begun", "unsaved", "ended"] = "begun"

    altered: bool = False
    """Whether earlier middleware changed its messages on their way to the model."""

    unlisted: str | None = None
    """If its due item could not be put: the conversation's `generation`, or `""` for any."""

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    @classmethod
    def read(cls, fields: object) -> "Run | None":
        """Return a record from state or metadata. A damaged one counts as absent."""
        with suppress(ValidationError):
            return None if fields is None else cls.model_validate(fields)
        return None


class Place(NamedTuple):
    """A turn, after the fields that sort it by time."""

    seconds: float
    since: float
    conversation: str
    number: int
    entry: TurnRow


class Head(BaseModel):
    """A conversation's list of turns."""

    id: str
    turns: list[TurnRow]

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
            if at := as_time(entry.at):
                seconds = max(seconds, at.replace(tzinfo=at.tzinfo or UTC).timestamp())
            places.append(Place(seconds, self.since, key, number, entry))
        return places


class Tombstone(BaseModel):
    """What is left of a forgotten conversation."""

    era: str = ""

    keys: list[str] = []
    """Those of its turns. An edit of one replaces all that was stored since."""


@dataclass
class Stored:
    """One conversation, as a read of the store found it."""

    key: str
    head: Head | None = None
    tombstone: Tombstone | None = None
    due: list[Run] = field(default_factory=list)

    @property
    def places(self) -> list[Place]:
        """The turns that have not expired. A store may keep the others until its next sweep."""
        places, now = self.head.places if self.head else [], time.time()
        return [each for each in places if not 0 < each.entry.expires <= now]

    @property
    def entries(self) -> list[TurnRow]:
        return [place.entry for place in self.places]

    @property
    def keys(self) -> list[str]:
        """Those of the turns that it has, and that it had when it was forgotten."""
        return [*(self.tombstone.keys if self.tombstone else ()), *(e.key for e in self.entries)]

    @property
    def era(self) -> str:
        return next((each.era for each in (self.tombstone, self.head) if each), "")

    @property
    def generation(self) -> str:
        """A value that changes when the conversation is forgotten or erased."""
        return f"{self.era}:{self.head.since if self.head else ''}"

    def expects(self, run: Run) -> bool:
        """Tell whether a run may be stored: it began here, and nothing has removed it since."""
        listed = {key for each in self.due for key in each.keys}
        listed.update(entry.key for entry in self.entries)
        return run.unlisted in ("", self.generation) or not listed.isdisjoint(run.keys)


class Shelf(NamedTuple):
    """Where one namespace's conversations are, and how long the store keeps them."""

    heads: tuple[str, ...]
    turns: tuple[str, ...]
    ttl: float | None = None
    seconds: float = 0

    @classmethod
    def of(cls, labels: Labels, store: BaseStore | None = None) -> "Shelf":
        _, owner = stored_namespace(labels)
        return cls((ROOT, owner, "heads"), (ROOT, owner, "turns"), *lifetime_of(store))

    def read(self, key: str, turns: Sequence[str] = ()) -> Steps[Stored]:
        """Return one conversation with the due items of some turns, or raise if it is damaged."""
        due = [key + DUE + turn for turn in dict.fromkeys(turns)]
        items = yield from get_items(self.heads, (key, key + TOMBSTONE, *due))
        stored = read_stored(key, items)
        stored.due = [_read(at, items[at], Run.model_validate_json) for at in due if at in items]
        return stored

    def put_head(self, key: str, head: Head) -> PutOp:
        """Return the put of a head, which must outlast its turns, or the delete of an empty one."""
        ttl = self.ttl if all(entry.expires for entry in head.turns) else None
        content = head.model_dump(exclude_defaults=True) if head.turns else None
        return _put(self.heads, key, content, ttl)

    def put_tombstone(self, key: str, tombstone: Tombstone) -> PutOp:
        return _put(self.heads, key + TOMBSTONE, tombstone.model_dump(), self.ttl)

    def put_due(self, key: str, run: Run) -> PutOp:
        record = run.model_copy(update={"unlisted": None}).to_json()
        return _put(self.heads, key + DUE + run.keys[0], record, self.ttl)

    def put_turn(self, conversation: str, entry: TurnRow, lines: Sequence[StoredEvent]) -> PutOp:
        rows = [each if any(each[2:5]) else each[:2] for each in lines]
        return _put(self.turns, turn_key(conversation, entry.key), rows, self.ttl, body=entry.body)


def turn_key(conversation: str, turn: str) -> str:
    """Return a turn's key in the store."""
    return f"{conversation}-{turn}"


def read_stored(key: str, items: Mapping[str, Any]) -> Stored:
    """Return one conversation from the items of the heads' namespace."""
    stored = Stored(key)
    if key + TOMBSTONE in items:
        stored.tombstone = _read(key + TOMBSTONE, items[key + TOMBSTONE], _tombstone_in)
    if key in items:
        head = _read(key, items[key], _head_in if items[key].get("v") != 1 else _version_1_head_in)
        stored.head = head if not stored.tombstone or head.era == stored.tombstone.era else None
    return stored


def read_turn(key: str, value: Any) -> list[StoredEvent]:
    """Return a turn's lines."""
    return _read(key, value, _LINES.validate_json)


_LINES = TypeAdapter(list[StoredEvent])
_head_in = by_text(Head.model_validate_json)
_tombstone_in = by_text(Tombstone.model_validate_json)


@by_text
def _version_1_head_in(text: str) -> Head:
    """In version 1, an entry's sixth and last field told whether it started a branch."""
    fields, branch, turns = json.loads(text), "", []
    for number, (key, *rest, opens) in enumerate(fields["turns"]):
        branch = key if opens or not branch else branch
        turns.append([key, *rest, branch, number])
    return Head.model_validate({**fields, "turns": turns})


def _put(
    namespace: tuple[str, ...], key: str, content: object, ttl: float | None, **fields: str
) -> PutOp:
    """Content is one string, which no store alters. ASCII would triple the size of Russian."""
    if content is None:
        return PutOp(namespace, key, None)
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    value = {"v": _VERSION, **fields, "json": text.encode(errors="replace").decode()}
    return PutOp(namespace, key, value, index=False, ttl=ttl)


def _read(key: str, value: Any, parse: Callable[[str], _T]) -> _T:
    version, text = value.get("v"), value.get("json")
    if isinstance(version, int) and version > _VERSION:
        raise ScratchpadError(
            f"The store's item {quote(key)} has format version {version}, which this release "
            "cannot read. Upgrade langchain-scratchpad."
        )
    with suppress(LookupError, TypeError, ValueError):
        if version in (1, _VERSION) and isinstance(text, str):
            return parse(text)
    raise ScratchpadError(
        f"The store's item {quote(key)} is damaged, or is not part of a conversation. Delete that "
        "item, or erase the namespace."
    )


_MAX_CHARS = 16_000_000  # Of one namespace. Turns before that stay in the store, and are not read.
_CACHED_CHARS = 32_000_000
_CHARS_AROUND_A_TURN = 500


_Turns = dict[tuple[str, TurnRow], list[StoredEvent]]


class _Known(NamedTuple):
    """What a process holds of one namespace. It is replaced, and never changed."""

    redact: Redact | None
    turns: _Turns

    places: Sequence[Place] = ()
    """Those of the last call, whose events the next can mostly take over."""

    ends: Sequence[int] = ()
    events: Sequence[Event] = ()


_known: LRUCache[tuple[Shelf, int], _Known] = LRUCache(
    _CACHED_CHARS, lambda known: sum([each.chars + _CHARS_AROUND_A_TURN for _, each in known.turns])
)
_lock = threading.Lock()


def list_conversations(shelf: Shelf) -> Steps[list[Stored]]:
    """Return a namespace's conversations. One that cannot be read is left out, with a warning."""
    items, found = (yield from list_items(shelf.heads)), []
    for key in {name.partition("-")[0] for name in items}:
        try:
            found.append(read_stored(key, items))
        except ScratchpadError as error:
            _warn_once(str(error))
    return found


@dataclass
class Past:
    """The turns that one model call may recall."""

    shelf: Shelf
    redact: Redact | None

    _places: list[Place] = field(default_factory=list)
    _turns: _Turns = field(default_factory=dict)
    _fetched: list[tuple[Place, Any]] = field(default_factory=list)

    def fetch(self, conversations: Iterable[Stored], hidden: Collection[TurnRow]) -> Steps[None]:
        """Get the latest turns that this process has not read yet, except the `hidden` ones."""
        known, chars, missing = _known_of(self.shelf, self.redact).turns, 0, {}
        places = chain.from_iterable(each.places for each in conversations)
        for place in sorted(places, reverse=True):
            _, _, conversation, _, entry = place
            if lines := known.get(turn := (conversation, entry)):
                self._turns[turn] = lines
            if entry not in hidden:
                self._places.append(place)
                if not lines:
                    missing[turn_key(conversation, entry.key)] = place
            if (chars := chars + entry.chars + _CHARS_AROUND_A_TURN) > _MAX_CHARS:
                break
        self._places.reverse()
        values = yield from get_items(self.shelf.turns, missing)
        self._fetched = [(missing[key], value) for key, value in values.items()]

    def events(self) -> list[Event]:
        """Return them, oldest first."""
        self._read_what_was_fetched()
        places = [each for each in self._places if (each.conversation, each.entry) in self._turns]
        last = _known_of(self.shelf, self.redact)
        same = sum(takewhile(bool, map(operator.eq, places, last.places)))
        ends = list(last.ends[:same])
        events = list(last.events[: ends[-1]] if ends else ())
        for _, _, conversation, _, entry in places[same:]:
            origin = Origin(conversation, conversation[:8] + entry.key, as_time(entry.at))
            turn = []
            for part, line in enumerate(self._turns[conversation, entry]):
                position = PAST + len(events) + part
                result_at = position + 1 if line.kind == "call" else 0
                turn.append(Event(position, part, *line, result_at=result_at, origin=origin))
            mark_outdated(turn)
            events += turn
            ends.append(len(events))
        _keep(self.shelf, _Known(self.redact, self._turns, places, ends, events))
        return events

    def _read_what_was_fetched(self) -> None:
        for place, value in self._fetched:
            # It may have been replaced or forgotten since its head was listed.
            if value.get("body") == place.entry.body:
                try:
                    lines = read_turn(turn_key(place.conversation, place.entry.key), value)
                except ScratchpadError as error:
                    _warn_once(str(error))
                else:
                    self._turns[place.conversation, place.entry] = list(map(self._redacted, lines))

    def _redacted(self, line: StoredEvent) -> StoredEvent:
        if self.redact is None:
            return line
        kind, *texts, tool, outcome = line
        return StoredEvent._make(
            [kind, *(redacted(text, self.redact) for text in texts), tool, outcome]
        )


def _known_of(shelf: Shelf, redact: Redact | None) -> _Known:
    with _lock:
        return _known.get((shelf, id(redact))) or _Known(redact, {})


def _keep(shelf: Shelf, known: _Known) -> None:
    with _lock, suppress(ValueError):  # It is too large to keep.
        _known.pop((shelf, id(known.redact)), None)
        if known.turns:
            _known[shelf, id(known.redact)] = known


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    logging.getLogger("langchain_scratchpad").warning("%s Until then it is not recalled.", message)
