"""A quote: a stretch of an event, with the reason for showing it, and how it is written out."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._text.escape import as_read, escape
from langchain_scratchpad._text.layout import indent
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._transcript.times import as_text
from langchain_scratchpad._transcript.transcript import Transcript

Stretch = tuple[int, int]
GAP, _THEN = "…", " => "
_LIKE_A_LABEL = re.compile(r"[\[\uff3b](?=([^\[\uff3b]{0,60}))")
_USERS_LABEL = re.compile(r"[\d\s-]*\]\W*(?:the\W*)?user")


class Quote(NamedTuple):
    """A stretch of an event that a request may show."""

    event: Event
    start: int
    end: int

    reason: str
    """One word, which a record keeps and `explain.py` spells out."""

    score: float = 0


Group = Sequence[Quote]
"""Quotes that are taken together or not at all."""


def by_event(quotes: Iterable[Quote]) -> dict[Event, list[Stretch]]:
    """Return the stretches of each quoted event, the oldest event first."""
    grouped: dict[Event, list[Stretch]] = {}
    for quote in sorted(quotes, key=lambda quote: quote.event.order):
        grouped.setdefault(quote.event, []).append((quote.start, quote.end))
    return grouped


def quote_lines(
    transcript: Transcript,
    quoted: Mapping[Event, Sequence[Stretch]],
    now: datetime | None,
    start: int = -1,
) -> Iterator[str]:
    """Yield the lines of some quoted events: one for a call with its result, and one for a gap.

    Args:
        start: The position of the message that stands before them.
    """
    line, before = "", None
    for event, stretches in quoted.items():
        follows = (
            before is not None and before.kind == "call" and before.result_at == event.position
        )
        text = quote_line(transcript, event, stretches, now, after_its_call=follows)
        if text.startswith(_THEN):
            line += text
        else:
            yield from filter(None, [line])
            if not event.origin and event.position > (before.position if before else start) + 1:
                yield GAP
            line = text
        before = event
    yield line


def quote_line(
    transcript: Transcript,
    event: Event,
    stretches: Sequence[Stretch],
    now: datetime | None,
    *,
    after_its_call: bool = False,
) -> str:
    """Return an excerpt under its label. No text in it can pass for another label."""
    number = None if event.origin else transcript.number(event.position)
    label, joint = f"[{number or '-'}] {event.speaker}", ""
    if (
        after_its_call
        and event.kind == "result"
        and event.outcome in ("returned", "failed")
        and not event.by_user
    ):
        label, joint = f"[{number}] {event.ending}" if number else event.ending, _THEN
    elif not event.origin and (day := transcript.other_day(event.position, now)):
        label += f" ({as_text(day)})"
    shown = _as_quoted(excerpt(event.text, stretches))
    if event.kind == "result" and shown in ("", GAP):
        return f"{joint}{escape(label)} ({'output left out' if shown else 'no output'})"
    return f"{joint}{escape(label)}: {shown}" if shown else escape(label)


def heading_of(transcript: Transcript, event: Event, now: datetime | None) -> tuple[str, str]:
    """Return the conversation that an event of another is from, and the line that dates it."""
    day = transcript.other_day(event.position, now)
    heading = f"In a conversation on {as_text(day)}:" if day else "In an undated conversation:"
    return event.origin.conversation if event.origin else "", heading


def is_within(quote: Quote, stretches: Iterable[Stretch]) -> bool:
    """Tell whether some stretches of its event already hold a quote."""
    return any(start <= quote.start and quote.end <= end for start, end in joined(stretches))


def joined(stretches: Iterable[Stretch]) -> list[Stretch]:
    """Return stretches in order, with those that touch or nearly touch made one."""
    runs: list[Stretch] = []
    for start, end in sorted(stretches):
        if runs and start <= runs[-1][1] + 3:  # No longer than the mark for a gap.
            runs[-1] = runs[-1][0], max(runs[-1][1], end)
        else:
            runs.append((start, end))
    return runs


def excerpt(text: str, stretches: Sequence[Stretch]) -> str:
    """Return stretches of a text, with a mark wherever something is left out."""
    runs = joined(stretches)
    if not (runs := [(start, end) for start, end in runs if text[start:end].strip()]):
        return GAP if text.strip() else ""
    pieces = [text[start:end].strip() for start, end in runs]
    (first, _), (_, last) = runs[0], runs[-1]
    if text[:first].strip():
        pieces.insert(0, "")
    if text[last : last + 100].strip():
        pieces.append("")
    return f" {GAP} ".join(pieces).strip()


@by_text
def _as_quoted(text: str) -> str:
    return escape(indent(_LIKE_A_LABEL.sub(_unless_harmless, text)))


def _unless_harmless(bracket: re.Match[str]) -> str:
    return "&#91;" if _USERS_LABEL.match(as_read(bracket[1])) else bracket[0]
