"""The messages that a window has cut, as the search tool finds and fetches them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.tools import ToolException

from langchain_scratchpad._messages.content import Event
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._search.passages import break_before
from langchain_scratchpad._search.ranking import Hit, Search
from langchain_scratchpad._text import Redact, both, escape
from langchain_scratchpad._window.quotes import quote_line
from langchain_scratchpad._window.record import Record, read_record

_MAX_QUOTES = 5


@dataclass(frozen=True)
class Archive:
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
) -> Archive | None:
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
    return Archive(transcript, record)


def _parts_of(text: str, part_bytes: int) -> list[str]:
    parts, start = [], 0
    while start < len(text):
        fitting = text[start : start + part_bytes].encode(errors="replace")[:part_bytes]
        end = break_before(text, start, start + max(len(fitting.decode(errors="ignore")), 1))
        parts.append(text[start:end])
        start = end
    return parts or [""]
