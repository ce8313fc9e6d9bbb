"""Walks a recorded conversation, makes each call's request in several ways, and prices it.

A request has two breakpoints: one after the tools and the system prompt, and one at its end. Only
a breakpoint writes an entry. It reads the longest entry that ends within 20 blocks of it, and that
was used within the lifetime. Prices are in tokens of plain input.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AnyMessage, SystemMessage
from langchain_core.messages.utils import count_tokens_approximately

from langchain_scratchpad._messages.content import CALLS, TO_DO_TOOL, Event, blocks_of, cost_of
from langchain_scratchpad._messages.reading import REPLIES, read_events, time_of
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._metadata import WINDOW_FIELD, with_metadata
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._text import estimate_tokens
from langchain_scratchpad._tools.search import SearchScratchPad
from langchain_scratchpad._tools.toolkit import ScratchpadToolkit, write_guidance
from langchain_scratchpad._window import render
from langchain_scratchpad._window.plan import Plan, Setup
from langchain_scratchpad._window.planner import by_price, make_plan

LOOK_BACK = 20

REACH = 150_000  # In tokens.


class Tariff(NamedTuple):
    """What a token costs to read from the cache and to write to it, and how long it is kept."""

    read: float = 0.1
    write: float = 1.25
    lifetime: timedelta = timedelta(minutes=5)


FIVE_MINUTES = Tariff()


class Bill(NamedTuple):
    """One request's tokens, how many of them the cache served, and its price."""

    tokens: int
    cached: int
    price: float


class _Prefix(NamedTuple):
    key: int
    tokens: int
    blocks: int


@dataclass
class Cache:
    """The provider's cache over one conversation. Give it each request, in order."""

    tariff: Tariff = FIVE_MINUTES
    _last_used: dict[int, datetime | None] = field(default_factory=dict)
    _messages: Sequence[AnyMessage] = ()
    _prefixes: list[_Prefix] = field(default_factory=list)

    def bill(self, system_tokens: int, messages: Sequence[AnyMessage], at: datetime | None) -> Bill:
        """Price a request. `system_tokens` includes the tools. With no time, nothing expires."""
        prefixes = self._read(system_tokens, messages)
        system, whole = prefixes[0], prefixes[-1]
        in_reach = takewhile(lambda each: whole.blocks - each.blocks < LOOK_BACK, prefixes[::-1])
        hit = next((each for each in (*in_reach, system) if self._holds(each, at)), None)
        self._last_used |= {each.key: at for each in (system, hit, whole) if each}
        cached = hit.tokens if hit else 0
        price = self.tariff.read * cached + self.tariff.write * (whole.tokens - cached)
        return Bill(whole.tokens, cached, price)

    def _holds(self, prefix: _Prefix, at: datetime | None) -> bool:
        if prefix.key not in self._last_used:
            return False
        used = self._last_used[prefix.key]
        return not (at and used) or at - used <= self.tariff.lifetime

    def _read(self, system_tokens: int, messages: Sequence[AnyMessage]) -> list[_Prefix]:
        """Return the prefix that ends with the system prompt, and with each message."""
        system = _Prefix(system_tokens, system_tokens, 0)
        known = self._messages if self._prefixes[:1] == [system] else ()
        same = sum(takewhile(bool, map(operator.is_, known, messages)))
        prefixes = [system, *self._prefixes[1 : same + 1]]
        for at, message in enumerate(messages[same:], same):
            key, tokens, blocks = prefixes[-1]
            sent = message.type, message.content, getattr(message, "tool_calls", None)
            tokens += cost_of(message, estimate_tokens)
            blocks += _blocks_in(message, messages[at - 1] if at else None)
            prefixes.append(_Prefix(hash((key, repr(sent))), tokens, blocks))
        self._messages, self._prefixes = list(messages), prefixes
        return prefixes


def _blocks_in(message: AnyMessage, before: AnyMessage | None) -> int:
    """Count a message's blocks as Claude's cache does: a run of calls or of results is one."""
    if message.type == "tool":
        return int(before is None or before.type != "tool")
    calls = sum(block.get("type") in CALLS for block in blocks_of(message))
    others = bool(message.content) if isinstance(message.content, str) else len(message.content)
    return others - calls + bool(calls or getattr(message, "tool_calls", None))


class Request(NamedTuple):
    """What a model would be sent, beside the system prompt."""

    messages: Sequence[AnyMessage]

    whole: Sequence[int] | None = None
    """The positions of the messages that it has whole, unless that is all of them."""

    plan: Plan | None = None

    added: int = 0
    """The tokens of the instructions and the tools that come with this way."""

    def reply(self, recorded: AnyMessage) -> AnyMessage:
        """Return the recorded reply, as it would have been kept."""
        if self.plan is None:
            return recorded
        return with_metadata(recorded, {WINDOW_FIELD: render.record_of(self.plan).to_json()})


Way = Callable[[Transcript], Request]


def whole_history(history: Transcript) -> Request:
    """Send everything."""
    return Request(history.messages)


def trim(size: int) -> Way:
    """Keep the user's latest message, and as many of the last steps as fit."""

    def request(history: Transcript) -> Request:
        asked, start = history.question, len(history)
        used = 0 if asked is None else history.cost(asked)
        for at in reversed(range(len(history))):
            used += history.cost(at) if at != asked else 0
            if used > size and start < len(history):
                break
            start = start if history.is_result(at) else at
        kept = [asked] if asked is not None and asked < start else []
        kept += range(start, len(history))
        return Request([history.messages[at] for at in kept], kept)

    return request


def window(size: int | Literal["auto"]) -> Way:
    """Do what `ScratchpadMiddleware(window=size)` does, while its pad is empty."""
    setup = Setup(
        None if size == "auto" else size,
        WINDOW_FIELD,
        keep_tools=(TO_DO_TOOL,),
        search_tool=SearchScratchPad().name,
        takes_notes=True,
    )

    def request(history: Transcript) -> Request:
        sized = by_price(setup, history, FIVE_MINUTES.lifetime) if size == "auto" else setup
        plan = make_plan(history, sized)
        whole = [at for at in plan.positions if at not in plan.clips]
        return Request(render.messages_of(plan, setup.provider), whole, plan, _tokens_of_the_pad())

    return request


@cache
def _tokens_of_the_pad() -> int:
    tools: list[Any] = ScratchpadToolkit().get_tools()
    guidance = write_guidance(
        tools, None, DEFAULT_KEY, inline=True, window=True, lasts=False, can_look_up=True
    )
    return estimate_tokens(guidance) + count_tokens_approximately([], tools=tools)


class ModelCall(NamedTuple):
    """One model call. Its history is without the system prompt."""

    history: Transcript
    request: Request

    tokens: int
    """Of the request's messages, which is what a window limits."""

    sent: int
    """The same, with the system prompt and whatever the way adds."""

    price: float

    @property
    def is_a_cut(self) -> bool:
        return self.request.plan is not None and self.request.plan.tokens_before is not None


def split(messages: Sequence[AnyMessage]) -> tuple[Sequence[AnyMessage], Sequence[AnyMessage]]:
    """Return the system prompt, and the rest."""
    prompt = list(takewhile(lambda each: isinstance(each, SystemMessage), messages))
    return prompt, messages[len(prompt) :]


def calls_in(messages: Sequence[AnyMessage]) -> list[int]:
    """Return how many messages came before each call. One is due if the last is not a reply."""
    _, recorded = split(messages)
    is_reply = [*(each.type in REPLIES for each in recorded), True]
    return [at for at in range(1, len(is_reply)) if is_reply[at] and not is_reply[at - 1]]


def replay(
    messages: Sequence[AnyMessage],
    way: Way,
    *,
    exact: bool = True,
    system_tokens: int = 0,
    tariff: Tariff = FIVE_MINUTES,
) -> Iterator[ModelCall]:
    """Yield each call. The replies are the recorded ones, whatever was sent.

    Args:
        exact: Without it, only the latest `REACH` of a history can be quoted, and the user's own
            latest words. A call then takes the same time however long the history is.
        system_tokens: Those of a system prompt and tools that the recording lacks.
    """
    prompt, recorded = split(messages)
    fixed = system_tokens + sum(cost_of(each, estimate_tokens) for each in prompt)
    me = next((each.name for each in reversed(recorded) if each.type in REPLIES), None) or ""
    history: list[AnyMessage] = []
    events: list[Event] = []
    cache = Cache(tariff)
    reply: list[AnyMessage] = []
    now = None
    for end in calls_in(messages):
        start = len(history)
        history = [*history, *reply, *recorded[start + len(reply) : end]]
        events = [*events, *read_events(history, range(start, end), (), me)]
        if not exact:
            events = _within_reach(events)
        now = _time_at(recorded, end) or now
        transcript = Transcript(history, stored=history, me=me, now=now, read=events)
        request = way(transcript)
        reply = list(map(request.reply, recorded[end : end + 1]))

        system = fixed + request.added
        bill = cache.bill(system, request.messages, now)
        yield ModelCall(transcript, request, bill.tokens - system, bill.tokens, bill.price)


def _within_reach(events: list[Event]) -> list[Event]:
    """Limit the events to `REACH`, dropping a sixth at a time so that caches stay valid."""
    if sum(map(len, map(operator.attrgetter("text"), events))) <= 4 * REACH:
        return events
    kept: list[Event] = []
    room, users_room = 4 * REACH * 2 // 3, 4 * REACH // 6
    for event in reversed(events):
        if room > 0 or (event.kind == "call" and kept[-1].position == event.result_at):
            room -= len(event.text)
        elif event.kind == "user" and users_room > 0:
            users_room -= len(event.text)
        elif not event.lasts:
            continue
        kept.append(event)
    return kept[::-1]


def _time_at(recorded: Sequence[AnyMessage], end: int) -> datetime | None:
    times = (time_of(recorded, at) for at in (end - 1, end) if at < len(recorded))
    time = next(filter(None, times), None)
    return time and time.replace(tzinfo=time.tzinfo or UTC, microsecond=0)
