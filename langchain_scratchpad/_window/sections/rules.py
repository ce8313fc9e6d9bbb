"""The user's standing rules and preferences, for when they have said more than fits."""

from collections import defaultdict
from collections.abc import Iterator

from langchain_scratchpad._search.standing import SURE, Standing, sentences_with_weights
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.corrections import terms_in
from langchain_scratchpad._window.pack import Group, Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote

_Found = tuple[Event, Standing]


def offer(pack: Pack) -> Offer:
    """Give the sentences that read as such: the surest first, and of equals the latest."""
    is_in_passing = not pack.lost_results and not pack.question.looks_back
    is_in_passing &= bool(terms_in(pack.transcript.query))
    least = POLICY.least_rule_in_passing if is_in_passing else POLICY.least_rule
    return _rules(pack, least), pack.capped_share(POLICY.rules)


def offer_surest(pack: Pack) -> Offer:
    """Give more, where the user has set many."""
    return _rules(pack, SURE), pack.share(POLICY.surest_rules)


def _rules(pack: Pack, least: float) -> Iterator[Group]:
    found = [(event, each) for event in pack.said for each in sentences_with_weights(event.text)]
    weights, seen = _with_restatements(found), set()
    chosen = [(weight, index) for index, weight in enumerate(weights) if weight >= least]
    for weight, index in sorted(chosen, reverse=True):
        event, (start, end, _, _) = found[index]
        if len(event.text) <= POLICY.short_message_chars:
            start, end = 0, len(event.text)
        if (text := event.text[start:end].strip()) not in seen:
            seen.add(text)
            yield [Quote(event, start, end, "rule", weight)]


def _with_restatements(found: list[_Found]) -> list[float]:
    """Give a later sentence with most of a rule's terms that rule's weight, cue or no cue."""
    weights: list[float] = []
    rules_with: dict[str, list[int]] = defaultdict(list)
    for index, (_, sentence) in enumerate(found):
        weight, terms = sentence.weight, sentence.terms
        if not terms.isdisjoint(rules_with):
            near = {rule for term in terms if term in rules_with for rule in rules_with[term][-4:]}
            for rule in near:
                theirs = found[rule][1].terms
                shared = len(terms & theirs)
                if shared > 1 and shared >= POLICY.restated * max(len(terms), len(theirs)):
                    weight = max(weight, weights[rule])
        weights.append(weight)
        for term in terms if sentence.weight >= SURE else ():
            rules_with[term].append(index)
    return weights
