"""The user's own words, verbatim and in order."""

from bisect import bisect_left
from collections.abc import Iterator

from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.corrections import correcting, terms_in
from langchain_scratchpad._window.pack import Offer, Pack, in_turns
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Group, Quote


def offer_all(pack: Pack) -> Offer:
    """Give all of them if they fit, with the longest cut to their starts and ends."""
    tokens = min(pack.share(POLICY.said), int((pack.budget - pack.used) * (1 - POLICY.slack)))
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
    quotes = [quote for event in events for quote in pack.ends_of(event, cap, "said")]
    # What a long message takes back may stand in the middle, which is left out.
    long = (event for event, cost in zip(events, costs, strict=True) if cost > cap)
    for event in long:
        middle = correcting(event.text)[: POLICY.max_corrections]
        quotes += [Quote(event, *stretch, "said") for stretch in middle]
    return [quotes], pack.budget


def offer_task(pack: Pack) -> Offer:
    """Give the latest few and the first, if not all of them fit."""
    tokens = pack.share(POLICY.task if pack.lost_results else POLICY.task_in_a_chat)
    return _latest(pack, tokens), tokens


def offer_latest(pack: Pack) -> Offer:
    """Give more of the latest, where there is work with tools to carry on."""
    tokens = pack.share(POLICY.latest_said)
    return (_latest(pack, tokens) if pack.lost_results else []), tokens


def offer_brief(pack: Pack) -> Offer:
    """Give the short ones. They cost little, and in any language may be all that a rule took."""
    return _brief(pack), pack.capped_share(
        POLICY.brief if pack.lost_results else POLICY.brief_in_a_chat
    )


def offer_all_brief(pack: Pack) -> Offer:
    """Give more of them, with whatever room is left."""
    return _brief(pack), pack.budget


def _brief(pack: Pack) -> Iterator[Group]:
    """Yield them from the latest. Of those that differ only in figures, the rest come last."""
    brief = (each for each in reversed(pack.said) if len(each.text) <= POLICY.short_message_chars)
    telling = [(event, terms) for event in brief if (terms := terms_in(event.text))]
    for event, _ in in_turns(telling, lambda each: frozenset(filter(str.isalpha, each[1]))):
        yield [Quote(event, 0, len(event.text), "brief")]


def _latest(pack: Pack, tokens: int) -> Iterator[Group]:
    if any(quote.reason == "said" for quote in pack.taken):
        return
    # "Go on" tells nothing of the work, and a run of them must not push out the task.
    telling = [event for event in pack.said if event.files or terms_in(event.text)]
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
