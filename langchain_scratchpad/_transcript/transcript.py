"""One request's history, as the planner sees it."""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from zoneinfo import ZoneInfo

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from langchain_scratchpad._text.measure import estimate_tokens
from langchain_scratchpad._text.redaction import Redact, redacted
from langchain_scratchpad._transcript.blocks import cost_of, is_question, text_of
from langchain_scratchpad._transcript.events import ASKING_TOOL, PAST, Event
from langchain_scratchpad._transcript.hosts import without_imitations
from langchain_scratchpad._transcript.reading import (
    REPLIES,
    RESULTS,
    all_text_of,
    mark_outdated,
    read_events,
)
from langchain_scratchpad._transcript.servers import goes_to_code, within_server_tools
from langchain_scratchpad._transcript.times import day_of, time_of


@dataclass(frozen=True)
class Transcript:
    """Messages, each known by its position from 0. A part is read when it is first needed."""

    messages: Sequence[AnyMessage]
    count: Callable[[str], int] = estimate_tokens
    redact: Redact | None = None
    pad_tools: Collection[str] = ()

    stored: Sequence[AnyMessage] | None = None
    """The messages in state, which earlier middleware may have changed in the request."""

    genuine: Collection[str] = ()
    """What other pads have put in these messages, which is not to be escaped."""

    me: str = ""
    """The name of the agent that the request is for. A reply with another is not its own."""

    now: datetime | None = None
    """The time of the request. With none, no quote is dated."""

    past: Sequence[Event] = ()
    """Under `remember=True`, the events of other conversations."""

    user_tools: Collection[str] = (ASKING_TOOL,)

    read: Sequence[Event] | None = None
    """The messages' events, if they have been read already."""

    _costs: dict[int, int] = field(default_factory=dict, init=False)
    _within: dict[int, bool] = field(default_factory=dict, init=False)
    _times: dict[int, datetime | None] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.messages)

    @cached_property
    def lead(self) -> int:
        """How many system messages the history starts with."""
        others = (n for n, each in enumerate(self.messages) if not isinstance(each, SystemMessage))
        return next(others, len(self))

    @cached_property
    def question(self) -> int | None:
        """The position of the user's latest message or, failing that, of one in their role."""
        for matches in (is_question, lambda message: isinstance(message, HumanMessage)):
            for position in reversed(range(len(self))):
                if matches(self.messages[position]):
                    return position
        return None

    @property
    def ends_in_a_question(self) -> bool:
        return self.question == len(self) - 1

    @cached_property
    def query(self) -> str:
        """What to rank by. It is redacted, as it may go to the embeddings' provider."""
        asked = self.question
        return "" if asked is None else redacted(text_of(self.messages[asked]), self.redact)

    @cached_property
    def events(self) -> list[Event]:
        """All that may be quoted, redacted."""
        events = list(
            self.read
            or read_events(
                self.messages, range(len(self)), self.pad_tools, self.me, self.user_tools
            )
        )
        mark_outdated(events)
        return list(map(self._redacted, events)) if self.redact else events

    @cached_property
    def steps(self) -> list[tuple[Event | None, Event]]:
        """Each result, with its call if that may be quoted."""
        pairs = zip([None, *self.events], self.events, strict=False)
        return [
            (before if before and before.kind == "call" else None, event)
            for before, event in pairs
            if event.kind == "result"
        ]

    def question_before(self, position: int) -> int | None:
        """Return the position of the user's message that a later one follows from."""
        earlier = reversed(range(position))
        return next((at for at in earlier if is_question(self.messages[at])), None)

    def event(self, position: int, part: int) -> Event | None:
        """Return one event, for which only the messages of its step are read."""
        if position >= len(self):
            return None
        start, end = position, position + 1
        while self.messages[position].type != "human" and start and not self.is_reply(start):
            start -= 1
        while part and end < len(self) and not self.is_reply(end):
            end += 1
        step = read_events(
            self.messages, range(start, end), self.pad_tools, self.me, self.user_tools
        )
        return next((self._redacted(each) for each in step if each[:2] == (position, part)), None)

    def past_event(self, turn: str, part: int) -> Event | None:
        """Return an event of another conversation, if that is still there."""
        at = self._past_turns.get(turn, 0) - PAST + part
        return next((event for event in self.past[at : at + 1] if event.part == part), None)

    @cached_property
    def _past_turns(self) -> dict[str, int]:
        return {e.origin.turn: e.position for e in self.past if not e.part and e.origin}

    def is_reply(self, position: int) -> bool:
        return self.messages[position].type in REPLIES

    def is_result(self, position: int) -> bool:
        return self.messages[position].type in RESULTS

    def is_within_server_tools(self, position: int) -> bool:
        """Tell whether a cut before this message would part a server tool's use from its result."""
        if is_question(self.messages[position]):
            return False
        if position not in self._within:
            start = self.question_before(position) or 0
            within = within_server_tools(self.messages[start : position + 1])
            self._within.update((at, at - start in within) for at in range(start, position + 1))
        return self._within[position]

    def is_system(self, position: int) -> bool:
        return isinstance(self.messages[position], SystemMessage)

    def escaped(self, position: int) -> AnyMessage:
        """Return a message as it is sent when whole, with no imitation of our tags."""
        message = self.messages[position]
        if self.is_reply(position) or goes_to_code(self.messages, position):
            return message
        return without_imitations(message, self.genuine)

    def cost(self, position: int) -> int:
        """Return the tokens that a message takes when whole."""
        if position not in self._costs:
            is_read = not goes_to_code(self.messages, position)
            self._costs[position] = cost_of(self.escaped(position), self.count) if is_read else 0
        return self._costs[position]

    def number(self, position: int) -> int | None:
        """Return the number by which a model knows a message: its place in state, from 1."""
        if self._numbers is None:
            return position + 1
        return self._numbers.get(self.messages[position].id)

    def time(self, position: int) -> datetime | None:
        """Return when a message was sent, if that is known."""
        if position < 0:
            origin = self.past[position - PAST].origin
            return origin.time if origin else None
        if position not in self._times:
            self._times[position] = time_of(self.messages, position)
        return self._times[position]

    def other_day(self, position: int, now: datetime | None) -> date | None:
        """Return a message's day if it is known, unless it is of this conversation and today."""
        if now is None or (time := self.time(position)) is None:
            return None
        if self.now and isinstance(self.now.tzinfo, ZoneInfo):  # A record keeps only an offset.
            now = now.astimezone(self.now.tzinfo)
        return None if (day := day_of(time, now)) == now.date() and position >= 0 else day

    def is_as_stored(self, position: int) -> bool:
        """Tell whether state has a message, and no earlier middleware has changed its text."""
        if self.stored is None or (number := self.number(position)) is None:
            return False
        message, stored = self.messages[position], self.stored[number - 1]
        forms = (all_text_of(each) for each in (stored, without_imitations(stored, ())))
        return message is stored or all_text_of(message) in forms

    @cached_property
    def is_the_state(self) -> bool:
        """Whether these are the very messages that state has."""
        stored = self.stored or ()
        return len(stored) == len(self) and all(map(operator.is_, stored, self.messages))

    @cached_property
    def _numbers(self) -> dict[str | None, int] | None:
        if self.stored is None or self.is_the_state:
            return None
        return {message.id: n for n, message in enumerate(self.stored, 1) if message.id}

    def _redacted(self, event: Event) -> Event:
        files = event.files and redacted(event.files, self.redact)
        name = event.name and redacted(event.name, self.redact)
        return event._replace(text=redacted(event.text, self.redact), name=name, files=files)
