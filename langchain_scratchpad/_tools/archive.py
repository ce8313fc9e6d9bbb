"""The messages that a window has cut, as the search tool finds and fetches them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException

from langchain_scratchpad._messages.content import Event
from langchain_scratchpad._messages.reading import Search
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._metadata import PAD_FIELD
from langchain_scratchpad._search.passages import break_before
from langchain_scratchpad._search.ranking import Hit
from langchain_scratchpad._text import both, escape
from langchain_scratchpad._tools.base import Call, PadTool
from langchain_scratchpad._window.quotes import quote_line
from langchain_scratchpad._window.record import Record, read_record


@dataclass(frozen=True)
class Archive:
    """What the window hid from the model call that made this tool call."""

    call: Call
    record: Record

    @classmethod
    def of(cls, call: Call, state_key: str) -> "Archive | None":
        """Read the latest reply's record. There is no archive until something has been cut."""
        replies = (each for each in reversed(call.turn.messages) if isinstance(each, AIMessage))
        record = next((read_record(each, PAD_FIELD + state_key) for each in replies), None)
        return cls(call, record) if record and record.searchable and record.part_bytes else None

    def events(self, asked: Search) -> list[Event]:
        """Return all that may be searched, of the period that is asked for."""
        transcript = self._transcript
        hidden = (event for event in transcript.events if self._has(event.position))
        return [e for e in hidden if asked.covers(transcript.time(e.position), self.record.at)]

    @cached_property
    def _transcript(self) -> Transcript:
        messages, rules = self.call.turn.messages, self.call.rules
        pad_tools = {tool.name for tool in self.call.tools if isinstance(tool, PadTool)}
        redact = both(rules.redact, rules.redact_cut)
        me = next(each.name for each in reversed(messages) if isinstance(each, AIMessage)) or ""
        return Transcript(
            messages, redact=redact, pad_tools=pad_tools, me=me, user_tools=rules.user_tools
        )

    def quote(self, events: Sequence[Event], best: Sequence[Hit], total: int) -> list[str]:
        """Return the lines of a reply for the best matches, in the order that they were said."""
        lines = [f"The best {len(best)} of {total} matches in earlier messages, oldest first:"]
        for _, index, start, end in sorted(best, key=lambda hit: hit.source):
            lines.append(self._line(events[index], start, end))
        return lines

    def fetch(self, number: int, part: int) -> str:
        """Return one part of a message."""
        if not self._has(number - 1):
            raise ToolException(f"Message {number} is not one of those that were dropped.")
        parts = _parts_of(self._text_of(number), self.record.part_bytes)
        if not 1 <= part <= len(parts):
            raise ToolException(f"Message {number} has {len(parts)} part(s).")
        heading = f"Message {number}, part {part} of {len(parts)}."
        if part < len(parts):
            heading += f' For the next, ask for "message {number} part {part + 1}".'
        return f"{heading}\n{escape(parts[part - 1])}"

    def _line(self, event: Event, start: int, end: int) -> str:
        return quote_line(self._transcript, event, [(start, end)], self.record.at)

    def _has(self, position: int) -> bool:
        return any(start <= position < end for start, end in self.record.searchable)

    def _text_of(self, number: int) -> str:
        events = [event for event in self.events(Search("")) if event.position + 1 == number]
        if not events:
            raise ToolException(f"Message {number} has nothing that can be shown again.")
        if events[0].kind == "result":
            return events[0].text
        return "\n".join(self._line(each, 0, len(each.text)) for each in events)


def _parts_of(text: str, part_bytes: int) -> list[str]:
    parts, start = [], 0
    while start < len(text):
        fitting = text[start : start + part_bytes].encode(errors="replace")[:part_bytes]
        end = break_before(text, start, start + max(len(fitting.decode(errors="ignore")), 1))
        parts.append(text[start:end])
        start = end
    return parts or [""]
