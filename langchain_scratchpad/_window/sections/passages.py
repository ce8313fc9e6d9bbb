"""The passages that bear on the user's latest message."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile

from langchain_scratchpad._search.passages import PASSAGE_CHARS, break_before
from langchain_scratchpad._search.ranking import Hit
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window import elsewhere
from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Group, Quote

_STEP_EVENTS = 4  # A request, a few words of the reply, a call and its result.


def offer(pack: Pack) -> Offer:
    """Give them after a cut. For a question on the past, even weak ones."""
    ranking = pack.question.ranking
    hits = ranking if pack.is_for_the_past else ranking.best(POLICY.floor)
    return _groups(pack, hits), _tokens(pack)


def offer_least(pack: Pack) -> Offer:
    """Give the best one or two, which the task may hang on."""
    return _groups(pack, pack.question.ranking.best(POLICY.floor)), POLICY.least_for_passages


def offer_between_cuts(pack: Pack) -> Offer:
    """Give those that a new question needs."""
    return _groups(pack, pack.question.ranking.best(POLICY.floor)), _tokens(pack)


def offer_users(pack: Pack) -> Offer:
    """Give more of the user's, with whatever room is left.

    A reply often has the word that a later question uses, such as "airline" for "I flew KLM". So
    it counts for the message that it answers.
    """
    earlier, hits = pack.question.earlier, pack.question.hits
    echoes: dict[int, float] = {}
    for hit in hits:
        if earlier[hit.source].kind == "assistant" and earlier[hit.source - 1].kind == "user":
            echoes.setdefault(hit.source - 1, POLICY.echo * hit.score)
    theirs = [hit for hit in hits if earlier[hit.source].kind == "user"]
    for source in echoes.keys() - {hit.source for hit in theirs} - {-1}:
        theirs.append(Hit(0, source, 0, break_before(earlier[source].text, 0, PASSAGE_CHARS)))
    scored = [(score + echoes.get(source, 0), source, *rest) for score, source, *rest in theirs]
    return _groups(pack, map(Hit._make, sorted(scored, reverse=True))), pack.budget


def offer_searched(pack: Pack) -> Offer:
    """Give what a search has just found in other conversations.

    The tool's reply cannot hold that, or the thread would keep a copy that `forget` cannot reach.
    """
    question = pack.question
    found = (
        elsewhere.for_a_search(pack.transcript, s, question.vectors) for s in question.searches
    )
    return chain(*found), max(pack.capped_share(POLICY.passages), POLICY.min_for_passages)


def offer_from_elsewhere(pack: Pack) -> Offer:
    """Give the turns of other conversations that bear on it."""
    tokens = pack.budget if len(pack.transcript) == 1 else pack.capped_share(POLICY.passages)
    return elsewhere.for_the_question(pack.transcript, pack.question.vectors), tokens


def _tokens(pack: Pack) -> int:
    if pack.question.looks_back:
        return pack.capped_share(POLICY.passages)
    if pack.lost_results:
        return pack.capped_share(POLICY.passages_in_a_loop)
    return max(pack.capped_share(POLICY.passages_in_passing), POLICY.min_for_passages)


def _groups(pack: Pack, hits: Iterable[Hit]) -> Iterator[Group]:
    """Those in view have competed, but are left out."""
    for hit in hits:
        event = pack.question.earlier[hit.source]
        if event.position not in pack.whole:
            yield [Quote(event, hit.start, hit.end, "question", hit.score), *_its_step(pack, event)]


def _its_step(pack: Pack, event: Event) -> list[Quote]:
    """Return the step that an event is part of or asked for. Alone, it would seem left undone."""
    events = pack.transcript.events
    at = bisect_left(events, event.order, key=lambda each: each.order)
    if event.kind == "result":
        call = events[max(at - 1, 0)]
        return [pack.start_of(call, POLICY.call_tokens, "its_step")] if call.kind == "call" else []
    turn = takewhile(lambda each: each.kind != "user", events[at + 1 : at + _STEP_EVENTS])
    if event.kind != "assistant":
        for result in turn:
            if result.kind == "result" and result.position not in pack.whole:
                return [*_its_step(pack, result), *pack.outcome_of(result, "its_step")]
    return []
