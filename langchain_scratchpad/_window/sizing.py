"""How large a request may be: by its price, by the model's limit, and by its usage.

A cached token costs a tenth of a new one or less, and a cut writes the cache anew. So `"auto"` cuts
rarely and deep, and also when the cache has expired, as the cut then costs nothing.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from itertools import groupby, islice

from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_scratchpad._providers.caching import lifetime_of
from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.plan import Setup
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.rates import Rates, fit, pieces_in
from langchain_scratchpad._window.record import Record, read_record

AUTO_SIZE = 48_000  # The tokens at which "auto" cuts,
AUTO_TARGET = 16_000  # and those that it cuts to.
_LOWERED = "window={size} is more than the model can take, so it is lowered to fit."


def sized(
    setup: Setup, wanted: int | str, draft: Draft, history: Transcript, warn: Callable[[str], None]
) -> Setup:
    """Return a setup with the size that was asked for, as far as the model has room for it."""
    limit, price_step = draft.provider.max_input, draft.provider.price_step
    if isinstance(wanted, int) and (not limit or wanted <= limit // 2):
        return replace(setup, size=wanted)
    tools = [
        each if isinstance(each, dict) else convert_to_openai_tool(each) for each in draft.tools
    ]
    fixed = pieces_in(draft.system_text) + pieces_in(json.dumps(tools, default=str))

    def room_under(total: int) -> int:
        return max(int((total - fixed) * (1 - POLICY.miscount)), POLICY.min_room)

    reply = min(draft.settings.get("max_tokens") or draft.provider.max_output or limit, limit // 4)
    rooms = [room_under(limit - reply)] if limit else []
    if isinstance(wanted, int):
        if wanted > rooms[0]:
            warn(_LOWERED.format(size=wanted))
        return replace(setup, size=min(wanted, *rooms))
    if room_under(price_step) >= AUTO_TARGET:  # Or else the prompt leaves no way to stay under it.
        rooms.append(room_under(price_step))
    return by_price(setup, history, lifetime_of(draft), *rooms)


def by_price(setup: Setup, history: Transcript, lifetime: timedelta | None, *rooms: int) -> Setup:
    """Return the setup for `"auto"`, within some sizes. `lifetime` is the cache's, if known."""
    cut, lead = last_record(history, setup.field).cut, history.lead
    shown = [at for at in cut.pinned if at < len(history)]
    shown += range(max(cut.start, lead), len(history))
    steps = groupby(shown, history.is_result)
    results = _oversized(sum(map(history.cost, run)) for are_results, run in steps if are_results)
    document = _oversized(history.cost(at) for at in shown if not history.is_result(at))
    size = AUTO_SIZE + sum(map(history.cost, range(lead))) + results + document
    # The user may well come back to ask more about a document, and no tool can fetch it again.
    is_cold = not document and _has_expired(history, lifetime)
    return replace(setup, size=min([size, *rooms]), target=AUTO_TARGET, is_cold=is_cold)


def _oversized(costs: Iterable[int]) -> int:
    """Return the largest cost if no cut would keep so much. It then comes on top of the size."""
    return max((cost for cost in costs if cost > AUTO_TARGET), default=0)


def _has_expired(history: Transcript, lifetime: timedelta | None) -> bool:
    latest = next(filter(history.is_reply, reversed(range(len(history)))), None)
    used = None if latest is None else history.time(latest)
    if not (lifetime and used and history.now):
        return False
    return history.now - used.replace(tzinfo=used.tzinfo or history.now.tzinfo) > lifetime


def last_record(transcript: Transcript, field: str) -> Record:
    """Return the latest record that a reply holds, or an empty one."""
    replies = filter(transcript.is_reply, reversed(range(len(transcript))))
    records = (read_record(transcript.messages[at], field) for at in replies)
    return next(filter(None, records), Record(count=0))


def rates_in(transcript: Transcript, field: str) -> Rates:
    """Return the rates that this history's latest replies show, if they report their usage."""
    replies = filter(transcript.is_reply, reversed(range(len(transcript))))
    usages = []
    for at in islice(replies, POLICY.usages):
        usage = getattr(transcript.messages[at], "usage_metadata", None)
        record = read_record(transcript.messages[at], field) if usage else None
        if usage and usage["input_tokens"] and record and record.sent:
            usages.append((record.agent, record.sent, usage["input_tokens"]))
    # Another agent has another system prompt. One that changes at every call changes little.
    own = [each for each in usages if each[0] == usages[0][0]]
    return fit([(sent, tokens) for _, sent, tokens in (own if len(own) > 1 else usages)])
