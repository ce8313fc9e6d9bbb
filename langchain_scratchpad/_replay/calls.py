"""Walks a recorded conversation, and makes the request for each of its model calls."""

import operator
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple

from langchain_core.messages import AnyMessage, SystemMessage

from langchain_scratchpad._replay.pricing import FIVE_MINUTES, Cache, Tariff
from langchain_scratchpad._replay.ways import Request, Way
from langchain_scratchpad._text.measure import estimate_tokens
from langchain_scratchpad._transcript.blocks import cost_of
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._transcript.reading import REPLIES, read_events
from langchain_scratchpad._transcript.times import time_of
from langchain_scratchpad._transcript.transcript import Transcript

REACH = 150_000  # In tokens.


class Call(NamedTuple):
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
) -> Iterator[Call]:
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
        yield Call(transcript, request, bill.tokens - system, bill.tokens, bill.price)


def _within_reach(events: list[Event]) -> list[Event]:
    """Drop the oldest a sixth at a time, which leaves most analyses of the rest as they were."""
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
