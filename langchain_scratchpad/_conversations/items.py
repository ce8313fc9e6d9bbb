"""How conversations are stored, and reading them back into events.

A turn is one item. A conversation's *head* lists its turns and holds none of their text, so one
search of the heads tells a process all that has changed. A *due item* stands for a run that has
begun and is not stored yet. A *tombstone* marks a forgotten conversation. Only `forget` writes
one, so no save that is under way can undo it.
"""

import json
import logging
import math
import operator
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from functools import cached_property, lru_cache
from itertools import accumulate, chain, takewhile
from typing import Any, Literal, NamedTuple, TypeVar

from cachetools import LRUCache
from langgraph.store.base import BaseStore, PutOp
from pydantic import BaseModel, TypeAdapter, ValidationError

from langchain_scratchpad._backends import (
    Labels,
    conversation_key,
    get_items,
    list_items,
    stored_namespace,
    ttl_of,
)
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._messages.content import PAST, Event, Kind, Origin, Outcome
from langchain_scratchpad._messages.reading import mark_outdated
from langchain_scratchpad._metadata import as_time
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._text import Redact, by_text, redacted

CHATS_ROOT = "scratchpad_conversations"
DUE = "-due-"
_TOMBSTONE = "-forgotten"
_VERSION = 2
_MAX_CHARS = 16_000_000  # Of one namespace. Turns before that stay in the store, and are not read.
_CACHED_CHARS = 32_000_000
_CHARS_AROUND_A_TURN = 500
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
    """The digest of the turn's events."""

    chars: int
    at: str

    branch: str = ""
    """Tells apart the unrelated histories that share a conversation's id."""

    number: int = 0
    """The run's position in its branch. An edited message replaces the rows from its number on."""

    failed: bool = False
    """Whether the run gave no answer. If the same message is sent again, it replaces this row."""

    expires: int = 0
    """When the store's TTL ends the turn, in epoch seconds, or 0 for never."""

    @property
    def asked(self) -> str:
        return self.words.partition("-")[0]


class Run(BaseModel):
    """The record of one run, in state, on its replies and in its due item. It holds no text."""

    v: Literal[1, 2]

    owner: str
    """The digest of the run's namespace, or `""` if the run is incognito."""

    id: str = ""
    """The conversation's id."""

    keys: list[str] = []
    """The keys of the run's turns: one for each of the user's messages in its input."""

    asked: str = ""
    """The digest of the last of those messages."""

    branch: str = ""
    number: int = 0
    stage: Literal["begun", "unsaved", "ended"] = "begun"

    altered: bool = False
    """Whether earlier middleware changed the run's messages on their way to the model."""

    unlisted: str | None = None
    """If the run has no due item: the `Stored.generation` it may be saved in, or `""` for any."""

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    @classmethod
    def read(cls, fields: object) -> "Run | None":
        """Return a record from state or metadata. A damaged one counts as absent."""
        with suppress(ValidationError):
            return None if fields is None else cls.model_validate(fields)
        return None


class _Place(NamedTuple):
    """A turn's row, with leading fields that sort it by time among all conversations."""

    seconds: float
    since: float
    conversation: str
    number: int
    row: TurnRow


class Head(BaseModel):
    """A conversation's list of turns."""

    id: str
    turns: list[TurnRow]

    era: str = ""
    """The tombstone's era when this head was written. A head of an earlier era is ignored."""

    checkpoint: str = ""
    """The thread's checkpoint at the first save. A fork from an earlier one replaces all turns."""

    since: float
    """The time of the first save, which orders conversations that have no dates."""

    @cached_property
    def places(self) -> list[_Place]:
        """The rows with their sort keys. An undated turn takes the previous turn's time."""
        key, seconds, places = conversation_key(self.id), -math.inf, []
        for number, row in enumerate(self.turns):
            if at := as_time(row.at):
                seconds = max(seconds, at.replace(tzinfo=at.tzinfo or UTC).timestamp())
            places.append(_Place(seconds, self.since, key, number, row))
        return places

    @cached_property
    def expires(self) -> float:
        """When the first of its turns expires."""
        return min((row.expires for row in self.turns if row.expires), default=math.inf)


class Tombstone(BaseModel):
    """What is left of a forgotten conversation."""

    era: str = ""
    """A random id for the time since then. Only a head of the same era counts."""

    keys: list[str] = []
    """The forgotten turns' keys. Editing one of them replaces all that was stored since."""


@dataclass
class Stored:
    """One conversation, as a read of the store found it."""

    key: str
    head: Head | None = None
    tombstone: Tombstone | None = None
    due: list[Run] = field(default_factory=list)

    @property
    def places(self) -> list[_Place]:
        """The turns that have not expired. A store may keep the others until its next sweep."""
        if self.head is None:
            return []
        places, now = self.head.places, time.time()
        if now < self.head.expires:
            return places
        return [each for each in places if not 0 < each.row.expires <= now]

    @cached_property
    def rows(self) -> list[TurnRow]:
        return [place.row for place in self.places]

    @property
    def keys(self) -> list[str]:
        """The keys of the conversation's turns, with those of any forgotten ones."""
        return [*(self.tombstone.keys if self.tombstone else ()), *(e.key for e in self.rows)]

    @property
    def era(self) -> str:
        return next((each.era for each in (self.tombstone, self.head) if each), "")

    @property
    def generation(self) -> str:
        """A value that changes when the conversation is forgotten or erased."""
        return f"{self.era}:{self.head.since if self.head else ''}"

    def expects(self, run: Run) -> bool:
        """Tell whether a run may be stored: nothing was forgotten or erased since it began."""
        listed = {key for each in self.due for key in each.keys}
        listed.update(row.key for row in self.rows)
        return run.unlisted in ("", self.generation) or not listed.isdisjoint(run.keys)


class Shelf(NamedTuple):
    """The store namespaces of one user's heads and turns, and how long the store keeps them."""

    heads: tuple[str, ...]
    turns: tuple[str, ...]
    ttl: float | None = None  # In the store's own unit.
    seconds: float = 0  # The same TTL, in seconds.

    @classmethod
    def of(cls, labels: Labels, store: BaseStore | None = None) -> "Shelf":
        _, owner = stored_namespace(labels)
        return cls((CHATS_ROOT, owner, "heads"), (CHATS_ROOT, owner, "turns"), *ttl_of(store))

    def read(self, key: str, turns: Sequence[str] = ()) -> Steps[Stored]:
        """Return one conversation with the due items of some turns, or raise if it is damaged."""
        due = [key + DUE + turn for turn in dict.fromkeys(turns)]
        items = yield from get_items(self.heads, (key, key + _TOMBSTONE, *due))
        stored = _conversation_in(key, items)
        stored.due = [_read(at, items[at], Run.model_validate_json) for at in due if at in items]
        return stored

    def put_head(self, key: str, head: Head) -> PutOp:
        """Return the put of a head, which must outlast its turns, or the delete of an empty one."""
        ttl = self.ttl if all(row.expires for row in head.turns) else None
        content = head.model_dump(exclude_defaults=True) if head.turns else None
        return _put(self.heads, key, content, ttl)

    def put_tombstone(self, key: str, tombstone: Tombstone) -> PutOp:
        return _put(self.heads, key + _TOMBSTONE, tombstone.model_dump(), self.ttl)

    def put_due(self, key: str, run: Run) -> PutOp:
        record = run.model_copy(update={"unlisted": None}).to_json()
        return _put(self.heads, key + DUE + run.keys[0], record, self.ttl)

    def put_turn(
        self, conversation: str, row: TurnRow, stored_events: Sequence[StoredEvent]
    ) -> PutOp:
        content = [each if any(each[2:5]) else each[:2] for each in stored_events]
        return _put(self.turns, turn_key(conversation, row.key), content, self.ttl, body=row.body)


def turn_key(conversation: str, turn: str) -> str:
    """Return a turn's key in the store."""
    return f"{conversation}-{turn}"


def _conversation_in(key: str, items: Mapping[str, Any]) -> Stored:
    """Return one conversation from the items of the heads' namespace."""
    stored = Stored(key)
    if key + _TOMBSTONE in items:
        stored.tombstone = _read(key + _TOMBSTONE, items[key + _TOMBSTONE], _tombstone_in)
    if key in items:
        head = _read(key, items[key], _head_in if items[key].get("v") != 1 else _version_1_head_in)
        stored.head = head if not stored.tombstone or head.era == stored.tombstone.era else None
    return stored


def read_turn(key: str, value: Any) -> list[StoredEvent]:
    """Return the events in a turn's item, or raise if it is damaged."""
    return _read(key, value, _EVENTS.validate_json)


_EVENTS = TypeAdapter(list[StoredEvent])
_head_in = by_text(Head.model_validate_json, weight=10)
_tombstone_in = by_text(Tombstone.model_validate_json)


def _from_version_1(text: str) -> Head:
    """In version 1, a row's sixth and last field told whether it started a branch."""
    fields, branch, turns = json.loads(text), "", []
    for number, (key, *rest, opens) in enumerate(fields["turns"]):
        branch = key if opens or not branch else branch
        turns.append([key, *rest, branch, number])
    return Head.model_validate({**fields, "turns": turns})


_version_1_head_in = by_text(_from_version_1, weight=10)


def _put(
    namespace: tuple[str, ...], key: str, content: object, ttl: float | None, **fields: str
) -> PutOp:
    """Return the put of an item, or its delete if `content` is `None`.

    The content is one JSON string, which no store alters. Escaping to ASCII would triple Russian.
    """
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


_Turns = dict[tuple[str, TurnRow], list[StoredEvent]]


class _Known(NamedTuple):
    """The cache of one namespace, as the last model call read it. It is never changed."""

    redact: Redact | None
    places: Sequence[_Place] = ()
    turns: Sequence[list[StoredEvent]] = ()

    ends: Sequence[int] = ()
    """For each turn, where it ends in `events`."""

    events: Sequence[Event] = ()

    hidden: _Turns = {}  # noqa: RUF012
    """Turns that were read earlier, and that this call could not recall."""

    chars: int = 0


_known: LRUCache[tuple[Shelf, int], _Known] = LRUCache(_CACHED_CHARS, lambda known: known.chars)
_lock = threading.Lock()


def list_conversations(shelf: Shelf) -> Steps[list[Stored]]:
    """Return a namespace's conversations. One that cannot be read is left out, with a warning."""
    items, found = (yield from list_items(shelf.heads)), []
    for key in {name.partition("-")[0] for name in items}:
        try:
            found.append(_conversation_in(key, items))
        except ScratchpadError as error:
            _warn_once(str(error))
    return found


class Past:
    """The turns that one model call may recall. It reuses the last call's events where it can."""

    def __init__(self, shelf: Shelf, redact: Redact | None, hidden: Collection[TurnRow]) -> None:
        self._shelf, self._redact, self._hidden = shelf, redact, hidden
        with _lock:
            self._last = _known.get((shelf, id(redact))) or _Known(redact)

    def fetch(self, conversations: Iterable[Stored]) -> Steps[None]:
        """Get those of the latest turns that this process has not read, except the hidden ones."""
        places = sorted(chain.from_iterable(sorted(each.places for each in conversations)))
        totals = list(accumulate(each.row.chars + _CHARS_AROUND_A_TURN for each in places[::-1]))
        count = min(bisect_right(totals, _MAX_CHARS) + 1, len(places))
        places, self._chars = places[len(places) - count :], totals[count - 1] if count else 0
        if self._hidden:
            places = [each for each in places if each.row not in self._hidden]

        last = self._last
        self._same = sum(takewhile(bool, map(operator.eq, places, last.places)))
        self._later = places[self._same :]
        moved = zip(last.places[self._same :], last.turns[self._same :], strict=True)
        self._turns = last.hidden | {(at.conversation, at.row): turn for at, turn in moved}
        unread = (at for at in self._later if (at.conversation, at.row) not in self._turns)
        self._unread = {turn_key(at.conversation, at.row.key): at for at in unread}
        self._values = yield from get_items(self._shelf.turns, self._unread)

    def events(self) -> list[Event]:
        """Return the events of the fetched turns, oldest first."""
        self._read_what_was_fetched()
        last, same = self._last, self._same
        places, turns, ends = [*last.places[:same]], [*last.turns[:same]], [*last.ends[:same]]
        events = list(last.events[: ends[-1]] if ends else ())
        for place in self._later:
            if turn := self._turns.get((place.conversation, place.row)):
                events += _events_of(place, turn, PAST + len(events))
                places.append(place)
                turns.append(turn)
                ends.append(len(events))
        hidden = {key: turn for key, turn in self._turns.items() if key[1] in self._hidden}
        key = self._shelf, id(self._redact)
        with _lock, suppress(ValueError):  # It is too large to keep.
            _known.pop(key, None)
            if places or hidden:
                _known[key] = _Known(self._redact, places, turns, ends, events, hidden, self._chars)
        return events

    def _read_what_was_fetched(self) -> None:
        for key, value in self._values.items():
            place = self._unread[key]
            # It may have been replaced or forgotten since its head was listed.
            if value.get("body") == place.row.body:
                try:
                    turn = read_turn(key, value)
                except ScratchpadError as error:
                    _warn_once(str(error))
                else:
                    self._turns[place.conversation, place.row] = list(map(self._redacted, turn))

    def _redacted(self, event: StoredEvent) -> StoredEvent:
        if self._redact is None:
            return event
        kind, *texts, tool, outcome = event
        return StoredEvent._make(
            [kind, *(redacted(text, self._redact) for text in texts), tool, outcome]
        )


def _events_of(place: _Place, turn: list[StoredEvent], start: int) -> list[Event]:
    """Return a stored turn's events, at the positions from `start` on."""
    conversation, row, events = place.conversation, place.row, []
    origin = Origin(conversation, conversation[:8] + row.key, as_time(row.at))
    for part, event in enumerate(turn):
        result_at = start + part + 1 if event.kind == "call" else 0
        events.append(Event(start + part, part, *event, result_at=result_at, origin=origin))
    mark_outdated(events)
    return events


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    logging.getLogger("langchain_scratchpad").warning("%s Until then it is not recalled.", message)
