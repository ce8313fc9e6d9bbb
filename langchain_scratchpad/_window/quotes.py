"""A quote: a stretch of an event, with the reason for showing it, and how it is written out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from langchain_scratchpad._text.escape import escape
from langchain_scratchpad._text.layout import indent
from langchain_scratchpad._transcript.events import Event

Stretch = tuple[int, int]


class Quote(NamedTuple):
    """What a section offers, and a plan may pack."""

    event: Event
    start: int
    end: int

    reason: str
    """One word, which a record keeps and `explain.py` spells out."""

    score: float = 0


def by_event(quotes: Iterable[Quote]) -> dict[Event, list[Stretch]]:
    """Return the stretches of each quoted event, the oldest event first."""
    grouped: dict[Event, list[Stretch]] = {}
    for quote in sorted(quotes):
        grouped.setdefault(quote.event, []).append((quote.start, quote.end))
    return grouped


def quote_line(event: Event, number: int | None, stretches: Sequence[Stretch]) -> str:
    """Return an excerpt under its label. Further lines are indented, so none can forge a label."""
    label = f"[{number or '-'}] {event.speaker}"
    shown = excerpt(event.text, stretches)
    return escape(f"{label}: {indent(shown)}" if shown else label)


def excerpt(text: str, stretches: Sequence[Stretch]) -> str:
    """Return stretches of a text, with a mark wherever something is left out."""
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and start <= joined[-1][1] + 3:  # No longer than the mark for a gap.
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    pieces = [text[start:end].strip() for start, end in joined]
    (first, _), (_, last) = joined[0], joined[-1]
    if text[:first].strip():
        pieces.insert(0, "")
    if text[last : last + 100].strip():
        pieces.append("")
    return " … ".join(pieces).strip()
