"""Walks a recorded conversation, makes each call's request in several ways, and measures it.

`replay` gives each call's request and price, in tokens of plain input. `Needs` says what the call
needed to see, and `Figures` adds up the prices and how much of that was in view.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import takewhile
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AnyMessage, SystemMessage
from langchain_core.messages.utils import count_tokens_approximately

from langchain_scratchpad._messages.content import (
    CALLS,
    TO_DO_TOOL,
    Event,
    blocks_of,
    cost_of,
    is_question,
    text_of,
)
from langchain_scratchpad._messages.reading import (
    REPLIES,
    read_events,
    time_of,
    with_events,
)
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._metadata import WINDOW_FIELD, with_metadata
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._text import estimate_tokens
from langchain_scratchpad._tools.notes import SearchScratchPad
from langchain_scratchpad._tools.toolkit import ScratchpadToolkit, write_guidance
from langchain_scratchpad._window.plan import Plan, Setup
from langchain_scratchpad._window.planner import by_price, make_plan
from langchain_scratchpad._window.quotes import by_event, joined

REACH = 150_000  # In tokens.
MEASURES = ("users_words", "answered_reply", "latest_results", "values")
_TOKEN = re.compile(r"[A-Za-z0-9_][\w./@-]{2,}[A-Za-z0-9_]")
_ID_PATH_OR_NAME = re.compile(r"[\d_./@]|[a-z][A-Z]")
_NAMED_CHARS = 200
_LOOK_BACK = 20


class Tariff(NamedTuple):
    """What a token costs to read from the cache and to write to it, and how long it is kept."""

    read: float = 0.1
    write: float = 1.25
    lifetime: timedelta = timedelta(minutes=5)


_FIVE_MINUTES = Tariff()


class _Prefix(NamedTuple):
    key: int
    tokens: int
    blocks: int


class _Cache:
    """Claude's prompt cache over one conversation. Give it each request, in order.

    A request has two breakpoints: one after the tools and the system prompt, and one at its end.
    Only a breakpoint writes an entry. It reads the longest entry that ends within 20 blocks of it,
    and that was used within the lifetime.
    """

    def __init__(self, tariff: Tariff) -> None:
        self._tariff = tariff
        self._last_used: dict[int, datetime | None] = {}
        self._messages: Sequence[AnyMessage] = ()
        self._prefixes: list[_Prefix] = []

    def bill(
        self, system_tokens: int, messages: Sequence[AnyMessage], at: datetime | None
    ) -> tuple[int, float]:
        """Return a request's tokens and price. With no time, nothing expires."""
        prefixes = self._read(system_tokens, messages)
        system, whole = prefixes[0], prefixes[-1]
        in_reach = takewhile(lambda each: whole.blocks - each.blocks < _LOOK_BACK, prefixes[::-1])
        hit = next((each for each in (*in_reach, system) if self._holds(each, at)), None)
        self._last_used |= {each.key: at for each in (system, hit, whole) if each}
        cached = hit.tokens if hit else 0
        price = self._tariff.read * cached + self._tariff.write * (whole.tokens - cached)
        return whole.tokens, price

    def _holds(self, prefix: _Prefix, at: datetime | None) -> bool:
        if prefix.key not in self._last_used:
            return False
        used = self._last_used[prefix.key]
        return not (at and used) or at - used <= self._tariff.lifetime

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
        """Return the recorded reply, with the record that a window would have left on it."""
        if self.plan is None:
            return recorded
        return with_metadata(recorded, {WINDOW_FIELD: self.plan.record().to_json()})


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
        sized = by_price(setup, history, _FIVE_MINUTES.lifetime) if size == "auto" else setup
        plan = make_plan(history, sized)
        whole = [at for at in plan.positions if at not in plan.clips]
        return Request(plan.messages_for(setup.provider), whole, plan, _tokens_of_the_pad())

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


def model_calls_in(messages: Sequence[AnyMessage]) -> list[int]:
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
    tariff: Tariff = _FIVE_MINUTES,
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
    cache = _Cache(tariff)
    reply: list[AnyMessage] = []
    now = None
    for end in model_calls_in(messages):
        start = len(history)
        history = [*history, *reply, *recorded[start + len(reply) : end]]
        events = with_events(events, read_events(history, range(start, end), (), me))
        if not exact:
            events = _within_reach(events)
        now = _time_at(recorded, end) or now
        transcript = Transcript(history, stored=history, me=me, now=now, read=events)
        request = way(transcript)
        reply = list(map(request.reply, recorded[end : end + 1]))

        system = fixed + request.added
        sent, price = cache.bill(system, request.messages, now)
        yield ModelCall(transcript, request, sent - system, sent, price)


def _within_reach(events: list[Event]) -> list[Event]:
    """Limit the events to `REACH`, a sixth at a time, so that most calls drop nothing."""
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


@dataclass
class Figures:
    """One way's totals, over any number of conversations."""

    price: float = 0
    sent: int = 0
    largest: int = 0
    largest_sent: int = 0
    cuts: int = 0
    wanted: Counter[str] = field(default_factory=Counter)
    shown: dict[str, float] = field(default_factory=lambda: dict.fromkeys(MEASURES, 0))

    _named: dict[tuple[str, str], dict[Any, dict[str, Any]]] = field(default_factory=dict)
    _lacked: dict[tuple[str, str], Counter[int]] = field(default_factory=dict)
    """By conversation and measure: each loss as JSON, and how many calls lacked each message."""

    def add(self, call: ModelCall, needs: "Needs") -> None:
        """Count a call."""
        self.price += call.price
        self.sent += call.sent
        self.largest = max(self.largest, call.tokens)
        self.largest_sent = max(self.largest_sent, call.sent)
        self.cuts += call.is_a_cut
        for measure, wanted, lost in needs.messages_of(call):
            self.wanted[measure] += wanted
            self.shown[measure] += wanted - len(lost) + sum(lost.values())
            if call.request.plan:
                self._lacked.setdefault((needs.name, measure), Counter()).update(lost.keys())
                named = self._named.setdefault((needs.name, measure), {})
                for at in sorted(lost.keys() - named.keys()):
                    if text := _left_out(call, at):
                        named[at] = needs.loss(call, measure, at, text)

        wanted, missing = needs.values_of(call)
        self.wanted["values"] += wanted
        self.shown["values"] += wanted - len(missing)
        for value, at in missing.items() if call.request.plan else ():
            named = self._named.setdefault((needs.name, "values"), {})
            named[value, len(call.history)] = needs.loss(call, "values", at, value)

    @property
    def losses(self) -> list[dict[str, Any]]:
        """A window's losses. A message is named once, with the first call that lacked it."""
        return [
            {**loss, "calls": self._lacked[group][key]} if group in self._lacked else loss
            for group, named in self._named.items()
            for key, loss in named.items()
        ]

    def in_view(self, measure: str) -> float | None:
        """Return the share that was in view, unless the conversations have none of its kind."""
        return self.shown[measure] / self.wanted[measure] if self.wanted[measure] else None


class Needs:
    """What each call of one conversation needed, as far as the recording tells."""

    def __init__(self, messages: Sequence[AnyMessage], name: str = "") -> None:
        prompt, recorded = split(messages)
        self.name = name
        self._numbers = {end: number for number, end in enumerate(model_calls_in(messages), 1)}
        self._prompt = "\n".join(map(full_text, prompt))
        self._answers: dict[int, int | None] = {}  # For each of the user's messages.
        self._values: dict[int, dict[str, int]] = {}  # For each reply, with where each last was.
        seen: dict[str, int] = {}
        reply = None
        for at, message in enumerate(recorded):
            if is_question(message) and text_of(message):
                self._answers[at] = reply
            elif message.type in REPLIES:
                used = filter(_ID_PATH_OR_NAME.search, _TOKEN.findall(_arguments(message)))
                self._values[at] = {value: seen[value] for value in used if value in seen}
                reply = at if text_of(message) else reply
            seen |= dict.fromkeys(_TOKEN.findall(full_text(message)), at)

    def messages_of(self, call: ModelCall) -> Iterator[tuple[str, int, dict[int, float]]]:
        """Yield each measure, how many messages it wants, and the share shown of each lost one."""
        history, shares = call.history, _shares_in(call)
        asked = history.question or 0
        reply = self._answers.get(asked)
        wanted = {
            "users_words": list(takewhile(lambda at: at < asked, self._answers)),
            "answered_reply": [] if reply is None else [reply],
            "latest_results": list(takewhile(history.is_result, reversed(range(len(history))))),
        }
        for measure, positions in wanted.items():
            lost = dict.fromkeys(() if call.request.whole is None else positions, 0.0)
            for at in lost.keys() & shares.keys():
                lost[at] = shares[at]
                if shares[at] == 1:
                    del lost[at]
            yield measure, len(positions), lost

    def values_of(self, call: ModelCall) -> tuple[int, dict[str, int]]:
        """Return how many values the reply used, and where each was that the request lacks."""
        values = self._values.get(len(call.history), {})
        if not values or call.request.whole is None:
            return len(values), {}
        text = "\n".join([self._prompt, *map(full_text, call.request.messages)])
        return len(values), {value: at for value, at in values.items() if value not in text}

    def loss(self, call: ModelCall, measure: str, position: int, text: str) -> dict[str, Any]:
        """Return the JSON for a text that a call lacked."""
        return {
            "conversation": self.name,
            "call": self._numbers[len(call.history)],
            "calls": 1,
            "measure": measure,
            "message": position + 1,
            "text": text if len(text) <= _NAMED_CHARS else f"{text[:_NAMED_CHARS]}…",
        }


def full_text(message: AnyMessage) -> str:
    """Return a message's text and the arguments of its calls."""
    return f"{message.text}\n{_arguments(message)}"


def _quoted_in(call: ModelCall) -> dict[int, tuple[str, list[tuple[int, int]]]]:
    """Return the text of each message that a request quotes, and the stretches that it has."""
    reminders = call.request.plan.reminders if call.request.plan else ()
    quoted = by_event(quote for each in reminders for quote in each.quotes).items()
    return {e.position: (e.text, joined(some)) for e, some in quoted if not e.part and e.text}


def _shares_in(call: ModelCall) -> dict[int, float]:
    """Return how much of each message's text is in a request."""
    plan = call.request.plan
    clipped = {at: plan.cost(at) / call.history.cost(at) for at in plan.clips} if plan else {}
    quoted = {
        at: sum(end - start for start, end in stretches) / len(text)
        for at, (text, stretches) in _quoted_in(call).items()
    }
    shares = clipped | quoted | dict.fromkeys(call.request.whole or (), 1.0)
    return {at: min(share, 1) for at, share in shares.items()}


def _left_out(call: ModelCall, position: int) -> str:
    """Return the words of a message that a request lacks, on one line."""
    text, stretches = _quoted_in(call).get(position, (text_of(call.history.messages[position]), []))
    if call.request.plan and (clip := call.request.plan.clips.get(position)):
        stretches = [(0, len(commonprefix([text, text_of(clip)])))]  # noqa: RUF071
    edges = [0, *(edge for each in stretches for edge in each), len(text)]
    gaps = (text[start:end].split() for start, end in zip(edges[::2], edges[1::2], strict=True))
    return " … ".join(" ".join(words) for words in gaps if words)


def _arguments(message: Any) -> str:
    calls = getattr(message, "tool_calls", [])
    return "\n".join(str(value) for call in calls for value in call["args"].values())
