"""`Transcript`, a request's history; the user's token counter; and attaching a reminder."""

import json
import math
import operator
import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from typing import Any, Literal, TypeVar
from zoneinfo import ZoneInfo

from cachetools import LRUCache, cached
from langchain_core.messages import (
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._messages.content import (
    ASKING_TOOL,
    PAST,
    Event,
    cost_of,
    is_question,
    takes_text,
    text_of,
)
from langchain_scratchpad._messages.reading import (
    REPLIES,
    RESULTS,
    all_text_of,
    day_of,
    events_of,
    goes_to_code,
    read_events,
    time_of,
    within_server_tools,
)
from langchain_scratchpad._text import (
    ANY_REMINDER,
    TAG,
    Redact,
    digest,
    escape_imitations,
    estimate_tokens,
    paragraphs,
    redacted,
)

_FIX = "Write `token_counter=model.get_num_tokens`, or leave it out."
_TEXTS_KEPT = 100_000

_Message = TypeVar("_Message", bound=BaseMessage)
_NESTING_BLOCKS = ("custom_tool_call_output", "search_result", "tool_result")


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

    read: list[Event] | None = None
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
        """The text to rank passages by. It is redacted, as an embedding model may see it."""
        asked = self.question
        return "" if asked is None else redacted(text_of(self.messages[asked]), self.redact)

    @cached_property
    def events(self) -> list[Event]:
        """The events that may be quoted, redacted."""
        return list(map(self._redacted, self._unredacted)) if self.redact else self._unredacted

    @cached_property
    def _unredacted(self) -> list[Event]:
        return self.read or events_of(self.messages, self.pad_tools, self.me, self.user_tools)

    def events_at(self, positions: Collection[int]) -> dict[tuple[int, int], Event]:
        """Return the events of some messages, by position and part. Only these are redacted."""
        found = [each for each in self._unredacted if each.position in positions]
        return {each[:2]: self._redacted(each) for each in found}

    @cached_property
    def steps(self) -> list[tuple[Event | None, Event]]:
        """Each result, with its call if that may be quoted."""
        events = self.events
        return [
            (events[at - 1] if at and events[at - 1].kind == "call" else None, event)
            for at, event in enumerate(events)
            if event.kind == "result"
        ]

    def latest_replies(self) -> Iterator[int]:
        """Yield the positions of the model's replies, the latest first."""
        return filter(self.is_reply, reversed(range(len(self))))

    def question_before(self, position: int) -> int | None:
        """Return the position of the user's last message before `position`, if there is one."""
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
        """Whether the messages are those in state, unchanged by earlier middleware."""
        stored = self.stored or ()
        return len(stored) == len(self) and all(map(operator.is_, stored, self.messages))

    @cached_property
    def _numbers(self) -> dict[str | None, int] | None:
        if self.stored is None or self.is_the_state:
            return None
        return {message.id: n for n, message in enumerate(self.stored, 1) if message.id}

    def _redacted(self, event: Event) -> Event:
        if self.redact is None:
            return event
        files = event.files and redacted(event.files, self.redact)
        name = event.name and redacted(event.name, self.redact)
        return event._replace(text=redacted(event.text, self.redact), name=name, files=files)


class _TokenCounter:
    """Counts each text once, with a function of text or with one of LangChain's, of messages."""

    def __init__(self, given: Callable[[Any], int]) -> None:
        if not callable(given):
            raise ScratchpadError(
                f"token_counter takes a function from text to a number, not {quote(given)}. {_FIX}"
            )
        self._given, self._takes_messages = given, False
        self._count = cached(LRUCache(_TEXTS_KEPT), key=digest, lock=threading.Lock())(self._ask)

    def __call__(self, text: str) -> int:
        return self._count(text) if text else 0

    def _ask(self, text: str) -> int:
        if self._takes_messages:
            return max(math.ceil(self._given([HumanMessage(text)]) - self._least) + 1, 1)
        try:
            tokens = math.ceil(self._given(text))
            if tokens <= 4 * len(text) or not self._reads_messages:
                return tokens
        except (AttributeError, TypeError, ValueError):
            if not self._reads_messages:
                raise
        self._takes_messages = True  # It failed on a string, or took each character for a message.
        return self._ask(text)

    @cached_property
    def _reads_messages(self) -> bool:
        with suppress(Exception):
            return self._given([HumanMessage("word " * 100)]) > 50
        return False

    @cached_property
    def _least(self) -> int:
        """The count for a one-token message, as some providers refuse to count an empty one."""
        return self._given([HumanMessage(".")])


def counter_of(given: Callable[[Any], int] | None) -> _TokenCounter | None:
    """Return the `token_counter=` option as a cached function of text, or `None` if it is unset."""
    return given if given is None or isinstance(given, _TokenCounter) else _TokenCounter(given)


def last_host(messages: Sequence[AnyMessage], positions: Sequence[int]) -> int | None:
    """Return the last of these positions whose message can take a reminder."""
    return next((at for at in reversed(positions) if is_host(messages, at)), None)


def is_host(messages: Sequence[AnyMessage], position: int) -> bool:
    """Tell whether a message can take a reminder."""
    return takes_text(messages[position]) and not goes_to_code(messages, position)


def attach(host: AnyMessage, reminder: str, *, keep_json: bool) -> AnyMessage:
    """Put a reminder before a user's words, or after a tool's result.

    A small model answers whatever it read last, so that has to be the user's own question.

    Args:
        keep_json: Add the reminder to a JSON result as a field, for a client that parses results.
    """
    content: Any = host.content
    block = {"type": "text", "text": reminder}
    if isinstance(host, HumanMessage):
        content = paragraphs(reminder, content) if isinstance(content, str) else [block, *content]
    elif isinstance(content, str):
        as_json = _with_field(content, reminder) if keep_json else None
        content = as_json or paragraphs(content, reminder)
    else:
        content = [*content, block]
    return host.model_copy(update={"content": content})


def find_reminders(messages: Sequence[AnyMessage], mark: re.Pattern[str]) -> list[str]:
    """Return each text with this mark that a user's or a tool's message holds, in order."""
    return [
        found
        for message in messages
        if isinstance(message, HumanMessage | ToolMessage)
        for block in ([message.content] if isinstance(message.content, str) else message.content)
        for found in mark.findall(_text_of(block))
    ]


def detach(message: AnyMessage, mark: re.Pattern[str]) -> AnyMessage:
    """Return a message without the reminders that have this mark."""
    if not isinstance(message, HumanMessage | ToolMessage):
        return message
    attached = as_attached(mark, "human" if isinstance(message, HumanMessage) else "tool")
    return map_text(message, lambda text: attached.sub("", text))


def as_attached(mark: re.Pattern[str], role: Literal["human", "tool"]) -> re.Pattern[str]:
    """Return the pattern of a reminder with what `attach` puts around it."""
    if role == "human":
        return re.compile(f"{mark.pattern}(?:\n\n)?", mark.flags)
    # Atomic, or a field with no quote after its closing tag would be looked for to the text's end.
    as_field = f'(?:, )?"{TAG}_*": "(?>{mark.pattern})"'
    return re.compile(f"{as_field}|(?:\n\n)?{mark.pattern}", mark.flags)


def without_imitations(message: AnyMessage, genuine: Collection[str]) -> AnyMessage:
    """Escape our tags in a user's or a tool's message, except in the `genuine` texts."""

    def escape_others(text: str) -> str:
        parts = ANY_REMINDER.split(text) if genuine and text not in genuine else [text]
        return "".join(part if part in genuine else escape_imitations(part) for part in parts)

    if not isinstance(message, HumanMessage | ToolMessage):
        return message
    message = map_text(message, escape_others)
    if isinstance(message.content, str):
        return message
    content = [_escape_within(block) if _nests_text(block) else block for block in message.content]
    return (
        message if content == message.content else message.model_copy(update={"content": content})
    )


def _nests_text(block: object) -> bool:
    return isinstance(block, dict) and ("json" in block or block.get("type") in _NESTING_BLOCKS)


def _escape_within(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escape_within(key): _escape_within(field) for key, field in value.items()}
    if isinstance(value, list):
        return [_escape_within(item) for item in value]
    return escape_imitations(value) if isinstance(value, str) else value


def map_text(message: _Message, change: Callable[[str], str]) -> _Message:
    """Apply `change` to a message's text. A block that it empties goes; other blocks stay."""
    content: Any
    if isinstance(message.content, str):
        content = change(message.content)
    else:
        content = []
        for block in message.content:
            text = _text_of(block)
            changed = change(text) if text else text
            if changed == text:
                content.append(block)
            elif changed:
                content.append(changed if isinstance(block, str) else {**block, "text": changed})
    if content == message.content:
        return message
    return message.model_copy(update={"content": content})


def _text_of(block: str | dict[str, Any]) -> str:
    if isinstance(block, str):
        return block
    text = block.get("text")
    is_text = block.get("type", "text") in ("text", "input_text")  # Not a plain-text file.
    return text if is_text and isinstance(text, str) else ""


def _with_field(result: str, reminder: str) -> str | None:
    """Return a JSON result with a field for the reminder, or `None` if it is not JSON."""
    try:
        parsed = json.loads(result)
    except (ValueError, RecursionError):
        return None
    if not isinstance(parsed, dict):  # Gemini's client would wrap it in the same way.
        result, parsed = f'{{"output": {result}}}', {"output": parsed}
    name = TAG
    while name in parsed:
        name += "_"
    # The result's own text is kept, since writing it out anew could change its numbers.
    start = result.rstrip().removesuffix("}") + (", " if parsed else "")
    return f'{start}"{name}": {json.dumps(reminder, ensure_ascii=False)}}}'
