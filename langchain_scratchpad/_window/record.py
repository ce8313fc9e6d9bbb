"""A reply's `Record`, by which later requests repeat its reminder and a search finds cut text.

A client may have written a record. So it holds references to what it quotes, which are looked up
and escaped anew, and one that is damaged counts as absent. That costs a fresh start, and no more.

A record also has its request's size, from which `Rates` corrects the token estimate. A quarter of
the bytes suits prose, and is far too low for JSON and ids. So a text is measured two ways, and the
two weights are fitted to how the reported usage changed from one request to the next.
"""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Annotated, Any, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.tools import ToolException
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from langchain_scratchpad._messages.content import Event, is_question
from langchain_scratchpad._messages.transcript import Transcript, is_host
from langchain_scratchpad._search.passages import break_before
from langchain_scratchpad._search.ranking import Hit, Search
from langchain_scratchpad._text import (
    Redact,
    both,
    by_text,
    digest,
    digest_of,
    escape,
    estimate_tokens,
)
from langchain_scratchpad._window.cut import UNCUT, Cut
from langchain_scratchpad._window.quotes import Quote, by_event, quote_line

# Roughly where a tokenizer splits. A space joins the word after it, but not a number.
_PIECE = re.compile(
    r"[A-Z]?[a-z]{1,9}|[A-Z]{1,3}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,2}|\s(?=\d)|\s{2,}|\n"
)
_WIDE = re.compile("[\u2e80-\U0010ffff]")
_TRUST_IN_PIECES = 30.0**2  # As much as one change of so many tokens.
_PLAUSIBLE = 0.4, 4  # Beyond these, usage has counted something else, such as a server's search.
_MAX_CHANGE = 1000  # A larger one counts as this, or a cut would outweigh the steps since.
_LEAST = 0.9  # A corrected estimate is at least this share of the lower of the two measures.
_Weight = Annotated[float, Field(ge=0, le=_PLAUSIBLE[1])]
_Amount = Annotated[int, Field(ge=0, le=10**9)]

_VERSION = 3
_RUNS = TypeAdapter(list[int])  # Version 1 kept `searchable` as run lengths.
_OF_THE_THREAD = ("agent", "at", "sent", "ceilings", "searchable")
LOST = 2**31  # A count that matches no history, so that the next request starts afresh.
_Reference = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]
"""An event's position and part, and the start and the end of a stretch of its text."""
_PastReference = tuple[str, NonNegativeInt, NonNegativeInt, NonNegativeInt]
"""The same, with a stored turn in place of a position."""

_MAX_QUOTES = 5  # In one reply of the search tool.


class Measured(NamedTuple):
    """A request's size in the estimate's two measures: quarters of its bytes, and `pieces_in`."""

    quarters: _Amount
    pieces: _Amount

    fixed: _Amount
    """The tokens for files and around messages, which are taken as they are."""


class Rates(NamedTuple):
    """The tokens for each quarter of a text's bytes, and for each of its pieces."""

    quarter: _Weight = 1
    piece: _Weight = 0

    def tokens(self, text: str) -> int:
        quarters = estimate_tokens(text)
        if self == UNCORRECTED:
            return quarters
        pieces = pieces_in(text)
        fitted = self.quarter * quarters + self.piece * pieces
        # A fit to a few like texts may be far too low for another kind.
        return math.ceil(max(fitted, _LEAST * min(quarters, pieces)))


UNCORRECTED = Rates()


class Quoted(BaseModel):
    """References to a reminder's quotes, as a record stores them. They hold no text."""

    model_config = ConfigDict(frozen=True)

    quotes: dict[str, list[_Reference]] = {}
    """By their reason."""

    past: dict[str, list[_PastReference]] = {}
    """Those from other conversations."""

    outdated: list[NonNegativeInt] = []
    """The positions of the results among them that were outdated then."""

    sources: str = ""
    """The digest of the events that they are from."""

    @staticmethod
    def fields_for(quotes: Sequence[Quote], transcript: Transcript) -> dict[str, Any]:
        """Return the record's fields that refer to these quotes."""
        own: dict[str, list[Any]] = {}
        past: dict[str, list[Any]] = {}
        for event, start, end, reason, _ in quotes:
            references, place = (past, event.origin.turn) if event.origin else (own, event.position)
            references.setdefault(reason, []).append((place, event.part, start, end))
        outdated = sorted(
            {
                quote.event.position
                for quote in quotes
                if quote.event.outdated and not quote.event.origin
            }
        )
        return {
            "quotes": own,
            "past": past,
            "outdated": outdated,
            "sources": _sources(quotes, transcript),
        }

    def find_quotes(self, transcript: Transcript) -> list[Quote] | None:
        """Return the quotes, unless a source has been edited, removed, moved or redacted anew."""
        positions = {position for each in self.quotes.values() for position, *_ in each}
        events = transcript.events_at(positions) if positions else {}
        quotes = []
        for reason, references in self.quotes.items():
            for position, part, start, end in references:
                # A replay's events may lack the oldest messages.
                event = events.get((position, part)) or transcript.event(position, part)
                if event is None:
                    return None
                if event.outdated != (position in self.outdated):  # Show it as it was then.
                    event = event._replace(outdated=not event.outdated)
                quotes.append(Quote(event, start, end, reason))
        for reason, from_the_past in self.past.items():
            for turn, part, start, end in from_the_past:
                if (event := transcript.past_event(turn, part)) is None:
                    return None
                quotes.append(Quote(event, start, end, reason))
        return quotes if _sources(quotes, transcript) == self.sources else None


class Record(Quoted):
    """What a request showed, and the reminder that it added, if any."""

    count: NonNegativeInt
    """How many reminders the request held. It shows when one is lost, and where they start anew."""

    agent: str = ""
    """What tells one agent from another on a shared history."""

    at: AwareDatetime | None = None
    """The time of the request, under a window."""

    new_day: bool = False
    """Whether the new reminder tells the day, as an earlier one told another."""

    warns: bool = False
    """Whether the new reminder says that a cut is near."""

    search_tool: str = ""
    """The tool that the recap names."""

    pad: dict[str, Any] = {}
    """The pad's part of the new reminder, which the pad's section reads and checks."""

    recap: Quoted | None = None
    """A second reminder, which went on the user's message at `recap_at`."""

    recap_at: NonNegativeInt = 0

    mid_task: bool = False
    cut: Cut = UNCUT

    size: NonNegativeInt = 0
    """The window that the cut was made for. A larger one does not take it over."""

    clip_rates: Rates = UNCORRECTED
    """How tokens were counted when the cut was made, so that its clips stay as they are."""

    sent: Measured | None = None
    """The size of the request, to set beside the usage that the reply reports."""

    ceilings: dict[str, PositiveInt] = {}
    """By the digest of each model that refused a request as too long, the size to stay under."""

    searchable: list[tuple[NonNegativeInt, NonNegativeInt]] = []
    """The messages in state that were cut or clipped, as ranges of positions."""

    part_bytes: NonNegativeInt = 0
    """How much of such a message fits in one reply of the search tool."""

    @property
    def has_reminder(self) -> bool:
        return bool(self.pad or self.quotes or self.past or self.new_day or self.warns)

    def to_json(self) -> dict[str, Any]:
        return {"v": _VERSION, **self.model_dump(mode="json", exclude_defaults=True)}


class _Link(NamedTuple):
    """A reminder's record, with the positions of its host and of the reply that keeps it."""

    host: int
    reply: int
    record: Record
    is_recap: bool = False


class Chain(NamedTuple):
    """The reminders since the last fresh start."""

    links: list[_Link]

    since: int
    """The position of the first reply that was shown these reminders and no others."""


def read_record(reply: BaseMessage, field: str) -> Record | None:
    """Return the record that a reply holds in a field of its metadata."""
    fields = reply.response_metadata.get(field)
    if not isinstance(fields, dict) or fields.get("v") not in (1, 2, _VERSION):
        return None
    try:
        return Record.model_validate(fields if fields["v"] == _VERSION else _from_earlier(fields))
    except ValidationError:
        return None


def read_chain(transcript: Transcript, positions: Iterable[int], field: str) -> Chain | None:
    """Return the reminders that go with these messages, or `None` if some have been lost."""
    chain, is_broken, host, asked = Chain([], 0), False, None, set()
    for at in positions:
        message = transcript.messages[at]
        if not transcript.is_reply(at):
            host = at if is_host(transcript.messages, at) else host
            asked.update([at] * is_question(message))
        elif record := read_record(message, field):
            earlier = record.count - record.has_reminder - (record.recap is not None)
            if earlier != len(chain.links) or is_broken:
                chain, is_broken = Chain([], at), earlier != 0
            if record.recap and record.recap_at in asked and not chain.links:
                recap = Record(
                    count=0,
                    agent=record.agent,
                    at=record.at,
                    search_tool=record.search_tool,
                    mid_task=record.mid_task,
                    **dict(record.recap),
                )
                chain.links.append(_Link(record.recap_at, at, recap, is_recap=True))
            elif record.recap:
                is_broken = True
            if record.has_reminder and host is not None:
                chain.links.append(_Link(host, at, record))
            is_broken |= record.has_reminder and host is None
    return None if is_broken else chain


def _sources(quotes: Sequence[Quote], transcript: Transcript) -> str:
    """Return the digest of all that these quotes' lines are made from."""
    labelled = [
        f"{e.origin.time if e.origin else transcript.number(e.position)} {e.speaker} "
        f"{digest_of(e.text)} {sorted(stretches)}"
        for e, stretches in sorted(by_event(quotes).items())
    ]
    return digest("\n".join(labelled)) if quotes else ""


def _from_earlier(old: dict[str, Any]) -> dict[str, Any]:
    """Keep what an older record says of the thread. Its quotes cannot be repeated as they were."""
    if old["v"] == 2 and old.keys().isdisjoint(("cut", "quotes", "past", "recap")):
        return old
    kept = {name: old[name] for name in _OF_THE_THREAD if name in old}
    if old["v"] == 1:
        bounds = list(accumulate(_RUNS.validate_python(old.get("searchable", []))))
        kept = {"searchable": list(zip(bounds[::2], bounds[1::2], strict=False))}
    return {**kept, "count": LOST, "part_bytes": old.get("part_bytes", 0)}


def fit_rates(usages: Sequence[tuple[Measured, int]]) -> Rates:
    """Return the rates that best explain some requests' input tokens, by least squares."""
    if not usages:
        return UNCORRECTED
    changes = []
    for (old, old_tokens), (new, new_tokens) in pairwise(usages):
        quarters, pieces = new.quarters - old.quarters, new.pieces - old.pieces
        tokens = new_tokens - old_tokens - (new.fixed - old.fixed)
        low, high = sorted((abs(quarters), abs(pieces)))
        if _PLAUSIBLE[0] * low <= abs(tokens) <= _PLAUSIBLE[1] * high:
            scale = min(_MAX_CHANGE / max(high, 1), 1)
            changes.append((scale * quarters, scale * pieces, scale * tokens))
    qq = _TRUST_IN_PIECES + sum(q * q for q, _, _ in changes)
    pp = _TRUST_IN_PIECES + sum(p * p for _, p, _ in changes)
    qp = sum(q * p for q, p, _ in changes)
    qt = sum(q * t for q, _, t in changes)
    pt = _TRUST_IN_PIECES + sum(p * t for _, p, t in changes)
    quarter, piece = (
        (qt * pp - pt * qp) / (qq * pp - qp**2),
        (pt * qq - qt * qp) / (qq * pp - qp**2),
    )
    if quarter < 0 or piece < 0:
        quarter, piece = (0, pt / pp) if quarter < 0 else (qt / qq, 0)
    return Rates(*(round(min(max(each, 0), _PLAUSIBLE[1]), 2) for each in (quarter, piece)))


@by_text
def pieces_in(text: str) -> int:
    """Return how many words, short runs of digits or marks, and other characters a text has."""
    rest, pieces = _PIECE.subn("", text)
    if rest.isascii():
        return pieces
    wide = len(_WIDE.findall(rest))
    return pieces + wide + (len(rest) - rest.count(" ") - wide) // 3


@dataclass(frozen=True)
class _Archive:
    """The messages that were cut or clipped in the request that led to a tool call."""

    transcript: Transcript
    record: Record

    def texts(self, asked: Search) -> list[str]:
        """Return the texts to search: one for each hidden event of the period asked for."""
        return [event.text for event in self._events(asked)]

    def quote(self, asked: Search, hits: Sequence[Hit]) -> list[str]:
        """Return a reply's lines for the best of some `hits` in `texts(asked)`, oldest first."""
        events, best = self._events(asked), hits[:_MAX_QUOTES]
        lines = [f"The best {len(best)} of {len(hits)} matches in earlier messages, oldest first:"]
        for _, index, start, end in sorted(best, key=lambda hit: hit.source):
            lines.append(self._line(events[index], start, end))
        return lines

    def fetch(self, number: int, part: int) -> str:
        """Return one part of a hidden message, or raise `ToolException`. Both count from 1."""
        if not self._has(number - 1):
            raise ToolException(f"Message {number} is not one of those that were dropped.")
        parts = _parts_of(self._text_of(number), self.record.part_bytes)
        if not 1 <= part <= len(parts):
            raise ToolException(f"Message {number} has {len(parts)} part(s).")
        heading = f"Message {number}, part {part} of {len(parts)}."
        if part < len(parts):
            heading += f' For the next, ask for "message {number} part {part + 1}".'
        return f"{heading}\n{escape(parts[part - 1])}"

    def _events(self, asked: Search) -> list[Event]:
        hidden = (event for event in self.transcript.events if self._has(event.position))
        return [e for e in hidden if asked.covers(self.transcript.time(e.position), self.record.at)]

    def _line(self, event: Event, start: int, end: int) -> str:
        return quote_line(self.transcript, event, [(start, end)], self.record.at)

    def _has(self, position: int) -> bool:
        return any(start <= position < end for start, end in self.record.searchable)

    def _text_of(self, number: int) -> str:
        events = [event for event in self._events(Search("")) if event.position + 1 == number]
        if not events:
            raise ToolException(f"Message {number} has nothing that can be shown again.")
        if events[0].kind == "result":
            return events[0].text
        return "\n".join(self._line(each, 0, len(each.text)) for each in events)


def open_archive(
    field: str,
    window_redact: Redact | None,
    user_tools: Collection[str],
    messages: Sequence[AnyMessage],
    pad_tools: Collection[str],
    redact: Redact | None,
) -> _Archive | None:
    """Return what the latest reply's record says was hidden, or `None` if nothing was.

    The middleware binds the first three arguments, and the search tool passes the rest.

    Args:
        field: The field of a reply's metadata that holds its record.
        pad_tools: The names of the tools whose calls and results are never searched.
    """
    replies = [each for each in reversed(messages) if isinstance(each, AIMessage)]
    record = read_record(replies[0], field) if replies else None
    if not (record and record.searchable and record.part_bytes):
        return None
    transcript = Transcript(
        messages,
        redact=both(redact, window_redact),
        pad_tools=pad_tools,
        me=replies[0].name or "",
        user_tools=user_tools,
    )
    return _Archive(transcript, record)


def _parts_of(text: str, part_bytes: int) -> list[str]:
    parts, start = [], 0
    while start < len(text):
        fitting = text[start : start + part_bytes].encode(errors="replace")[:part_bytes]
        end = break_before(text, start, start + max(len(fitting.decode(errors="ignore")), 1))
        parts.append(text[start:end])
        start = end
    return parts or [""]
