"""Reads a namespace's conversations into events. A turn is fetched once, and then kept."""

import logging
import operator
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, takewhile
from typing import Any, NamedTuple

from cachetools import LRUCache

from langchain_scratchpad._conversations.items import (
    Entry,
    Line,
    Place,
    Shelf,
    Stored,
    read_stored,
    read_turn,
    turn_key,
)
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._store.backends import get_items, list_items
from langchain_scratchpad._text.redaction import Redact, redacted
from langchain_scratchpad._transcript.events import PAST, Event, Origin
from langchain_scratchpad._transcript.reading import mark_outdated
from langchain_scratchpad._transcript.times import as_time

_MAX_CHARS = 16_000_000  # Of one namespace. Turns before that stay in the store, and are not read.
_CACHED_CHARS = 32_000_000
_CHARS_AROUND_A_TURN = 500


_Turns = dict[tuple[str, Entry], list[Line]]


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

    def fetch(self, conversations: Iterable[Stored], hidden: Collection[Entry]) -> Steps[None]:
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

    def _redacted(self, line: Line) -> Line:
        if self.redact is None:
            return line
        kind, *texts, tool, outcome = line
        return Line._make([kind, *(redacted(text, self.redact) for text in texts), tool, outcome])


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
