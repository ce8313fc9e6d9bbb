"""Turns: from a history's messages to the lines that are stored, and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    ToolMessage,
    add_notification_metadata,
)

from langchain_scratchpad._conversations.items import Entry, Line, Run
from langchain_scratchpad._text.layout import lines
from langchain_scratchpad._text.measure import digest
from langchain_scratchpad._transcript.blocks import is_question
from langchain_scratchpad._transcript.events import TO_DO_TOOL, Event
from langchain_scratchpad._transcript.reading import REVIEWER, UNPARSED
from langchain_scratchpad._transcript.transcript import Transcript

_MAX_STEP_CHARS = 8000


@dataclass
class Turn:
    """A user's message and all that followed it, up to their next. It is read on demand."""

    history: Transcript
    start: int
    end: int

    @cached_property
    def key(self) -> str:
        return digest(self.opening.id or [self.start, self.words])

    @property
    def messages(self) -> Sequence[AnyMessage]:
        return self.history.messages[self.start : self.end]

    @property
    def opening(self) -> AnyMessage:
        return self.history.messages[self.start]

    @cached_property
    def lines(self) -> list[Line]:
        return list(_lines_of(replace(self.history, messages=self.messages).events))

    @cached_property
    def asked(self) -> str:
        """The digest of the user's text, which identifies a turn whose ids have changed."""
        event = self.history.event(self.start, 0)
        return digest(event.text.strip() if event and event.kind == "user" else "")[:8]

    @property
    def words(self) -> str:
        replies = (line.text for line in reversed(self.lines) if line.kind == "assistant")
        return f"{self.asked}-{digest(next(replies, '').strip())[:8]}"

    def run(self, field: str) -> Run | None:
        """Return the record on its latest reply that has one."""
        records = (Run.read(each.response_metadata.get(field)) for each in reversed(self.messages))
        return next(filter(None, records), None)

    def entry(self, branch: str, number: int) -> Entry:
        """Return its row for a head. A message that got no reply takes the next one's time."""
        end = min(self.end + (self.end - self.start == 1), len(self.history))
        time = next(filter(None, map(self.history.time, range(self.start, end))), self.history.now)
        chars, at = sum(len(line.text) for line in self.lines), time.isoformat() if time else ""
        return Entry(self.key, self.words, digest(self.lines), chars, at, branch, number)


def turns_of(history: Transcript) -> list[Turn]:
    """Return a history's turns. What stands before the user's first message is one too."""
    starts = [at for at, each in enumerate(history.messages) if not at or is_question(each)]
    return [Turn(history, *each) for each in pairwise([*starts, len(history)])]


def best_match(earlier: Sequence[Turn], entries: Sequence[Entry]) -> tuple[int, bool, int]:
    """Find the entry for the last of some turns, by its key or else by the user's words.

    Returns:
        How many turns match, counting back from it, whether its reply matches too, and its index.
        The count is 0 if there is none. Of equal matches, the latest wins.
    """
    best = 0, False, -1
    for index, entry in enumerate(entries if earlier else ()):
        if entry.key == earlier[-1].key:
            return len(earlier), True, index
        count, most = 0, min(len(earlier), index + 1)
        while count < most and earlier[-1 - count].asked == entries[index - count].asked:
            count += 1
        if count:
            best = max(best, (count, entry.words == earlier[-1].words, index))
    return best


def messages_of(entry: Entry, stored: Sequence[Line]) -> Iterator[AnyMessage]:
    """Yield a stored turn as messages, from which `turns_of` reads the same lines."""
    dated: dict[str, Any] = {"additional_kwargs": {"created_at": entry.at}} if entry.at else {}
    for number, (before, line) in enumerate(pairwise([Line("user", ""), *stored])):
        if line.kind == "user":
            text = lines(line.text, line.files and f"(sent {line.files})")
            yield HumanMessage(text, name=line.name or None, **dated)
        elif line.kind == "assistant":
            yield AIMessage(line.text, name=line.name or None, **dated)
        elif line.kind == "result":
            asked = before if before.kind == "call" else Line("call", "")
            args = {UNPARSED: asked.text} if asked.text else {}
            call = {"name": line.tool, "args": args, "id": f"{entry.key}_{number}"}
            yield AIMessage("", tool_calls=[call], name=asked.name or None, **dated)
            result = ToolMessage(line.text, name=line.tool, tool_call_id=call["id"], **dated)
            result.status = "error" if line.outcome in ("failed", "rejected") else "success"
            is_reviewed = line.outcome in ("answered", "rejected")
            yield add_notification_metadata(result, source=REVIEWER) if is_reviewed else result


def _lines_of(events: list[Event]) -> Iterator[Line]:
    """Leave out notices, to-do lists and skills, which were meant for that conversation alone."""
    for event, following in zip(events, [*events[1:], None], strict=False):
        result = following if event.kind == "call" and following else event
        if event.kind == "notice" or event.tool == TO_DO_TOOL or result.lasts:
            continue
        text = event.text
        if event.tool and len(text) > _MAX_STEP_CHARS:
            start = f"{text[: _MAX_STEP_CHARS * 3 // 4]}\n…\n"
            text = start + text[len(start) - _MAX_STEP_CHARS :]
        yield Line(event.kind, text, event.name, event.files, event.tool, event.outcome)
