"""The user's standing rules and preferences, for when they have said more than fits."""

from collections.abc import Iterator

from langchain_scratchpad._search.standing import SURE
from langchain_scratchpad._window.corrections import terms_in
from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Group, Quote


def offer(pack: Pack) -> Offer:
    """Give the sentences that read as such: the surest first, and of equals the latest."""
    is_in_passing = not pack.lost_results and not pack.question.looks_back
    is_in_passing &= bool(terms_in(pack.transcript.query))
    least = POLICY.least_rule_in_passing if is_in_passing else 0
    return _rules(pack, least), pack.capped_share(POLICY.rules)


def offer_surest(pack: Pack) -> Offer:
    """Give more, where the user has set many."""
    return _rules(pack, SURE), pack.share(POLICY.surest_rules)


def _rules(pack: Pack, least: float) -> Iterator[Group]:
    seen = set()
    for event, (start, end, weight, *_) in pack.question.rules:
        if event.position in pack.whole or weight < least:
            continue
        if len(event.text) <= POLICY.short_message_chars:
            start, end = 0, len(event.text)
        if (text := event.text[start:end].strip()) not in seen:
            seen.add(text)
            yield [Quote(event, start, end, "rule", weight)]
