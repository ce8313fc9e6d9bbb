"""The messages that a window has cut, as the search tool finds and fetches them."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException

from langchain_scratchpad._prompt.clipping import parts_of_text
from langchain_scratchpad._prompt.escape import escape
from langchain_scratchpad._prompt.quotes import excerpt, quote_line
from langchain_scratchpad._prompt.records import Record, from_runs, read
from langchain_scratchpad._prompt.transcript import Saying, read_sayings
from langchain_scratchpad._search.values import Span
from langchain_scratchpad._tools.base import Call, PadTool


@dataclass(frozen=True)
class Archive:
    """What the window hid from the model call that made this tool call."""

    call: Call
    numbers: set[int]
    part_bytes: int

    @classmethod
    def of(cls, call: Call, state_key: str) -> "Archive | None":
        """Read the latest reply's record. There is no archive until something has been cut."""
        messages = call.turn.messages
        for message in reversed(messages):
            if isinstance(message, AIMessage):
                record = read(Record, message, state_key)
                if record is None or not record.searchable or not record.part_bytes:
                    return None
                return cls(call, from_runs(record.searchable, len(messages)), record.part_bytes)
        return None

    def sayings(self) -> list[Saying]:
        """Return all that may be searched."""
        pad_tools = {tool.name for tool in self.call.tools if isinstance(tool, PadTool)}
        everything = read_sayings(self.call.turn.messages, pad_tools, self.call.rules.redact)
        return [saying for saying in everything if saying.position + 1 in self.numbers]

    def quote(self, sayings: Sequence[Saying], best: Sequence[Span], total: int) -> list[str]:
        """Return the lines of a reply for the best matches, in the order that they were said."""
        lines = [f"The best {len(best)} of {total} matches in earlier messages, oldest first:"]
        for index, start, end in sorted(best):
            saying = sayings[index]
            shown = excerpt(saying.text, [(start, end)])
            lines.append(escape(quote_line(saying, saying.position + 1, shown)))
        return lines

    def fetch(self, number: int, part: int) -> str:
        """Return one part of a message."""
        if number not in self.numbers:
            raise ToolException(f"Message {number} is not one of those that were dropped.")
        parts = parts_of_text(self._text_of(number), self.part_bytes)
        if not 1 <= part <= len(parts):
            raise ToolException(f"Message {number} has {len(parts)} part(s).")
        heading = f"Message {number}, part {part} of {len(parts)}."
        if part < len(parts):
            heading += f' For the next, ask for "message {number} part {part + 1}".'
        return f"{heading}\n{escape(parts[part - 1])}"

    def _text_of(self, number: int) -> str:
        said = [saying for saying in self.sayings() if saying.position + 1 == number]
        if not said:
            raise ToolException(f"Message {number} has nothing that can be shown again.")
        if said[0].kind == "result":
            return said[0].text
        return "\n".join(quote_line(saying, number, saying.text) for saying in said)
