"""The user's own words, verbatim and in order."""

from bisect import bisect_left
from collections.abc import Iterator

from langchain_scratchpad._search.words import terms_of
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.pack import Group, Offer, Pack
from langchain_scratchpad._window.policy import POLICY


def offer_all(pack: Pack) -> Offer:
    """Give all of them if they fit, with the longest cut to their starts and ends."""
    tokens = min(pack.share(POLICY.said), pack.budget - pack.used)
    events = [*pack.said, *_short_and_in_view(pack)] if pack.said else []
    costs: list[int] = []
    least = 0
    for event in events:
        costs.append(pack.cost(event, [(0, min(len(event.text), 8 * tokens))]))
        if (least := least + min(costs[-1], POLICY.min_said)) > tokens:
            return [], 0

    def is_too_much(cap: int) -> bool:
        return sum(min(cost, cap) for cost in costs) > tokens

    cap = bisect_left(range(tokens + 1), True, key=is_too_much) - 1
    return [[quote for event in events for quote in pack.ends_of(event, cap, "said")]], tokens


def offer_task(pack: Pack) -> Offer:
    """Give the latest few and the first, if not all of them fit."""
    tokens = pack.share(POLICY.task if pack.lost_results else POLICY.task_in_a_chat)
    return _latest(pack, tokens), tokens


def offer_latest(pack: Pack) -> Offer:
    """Give more of the latest, where there is work with tools to carry on."""
    tokens = pack.share(POLICY.latest_said)
    return (_latest(pack, tokens) if pack.lost_results else []), tokens


def _latest(pack: Pack, tokens: int) -> Iterator[Group]:
    if any(quote.reason == "said" for quote in pack.taken):
        return
    # "Go on" tells nothing of the work, and a run of them must not push out the task.
    telling = [event for event in pack.said if event.files or terms_of(event.text[:200])]
    distinct = {(event.text, event.name): event for event in telling}.values()
    latest = sorted(distinct, key=lambda event: -event.position)
    for rank, event in enumerate([*latest[:1], *telling[:1], *latest[1:]]):
        most = tokens // 2 if rank == 0 else min(tokens // 3, 2 * POLICY.min_said)
        yield pack.ends_of(event, most, "task" if event is telling[0] else "latest")


def _short_and_in_view(pack: Pack) -> list[Event]:
    """The reminder stands after these, so without them an older message would seem the latest."""
    asked = pack.transcript.question or 0
    return [
        event
        for event in pack.transcript.events
        if event.kind == "user"
        and event.position in pack.whole
        and pack.said[0].position < event.position < asked
        and len(event.text) <= POLICY.max_correction_chars
    ]
