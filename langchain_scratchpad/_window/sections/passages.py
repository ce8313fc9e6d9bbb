"""The passages that bear on the user's latest message."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import takewhile

from langchain_scratchpad._search.ranking import recall
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.pack import Group, Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote

_STEP_EVENTS = 4  # A request, a few words of the reply, a call and its result.


def offer(pack: Pack) -> Offer:
    """Give them after a cut. They get half as much where there is work with tools to carry on."""
    is_a_chat = pack.transcript.ends_in_a_question and not pack.lost_results
    return _bearing(pack), pack.capped_share(POLICY.passages) // (1 if is_a_chat else 2)


def offer_between_cuts(pack: Pack) -> Offer:
    """Give them for a new question, when nothing else wants the room."""
    return _bearing(pack), pack.capped_share(POLICY.passages)


def _bearing(pack: Pack) -> Iterator[Group]:
    """Yield them, the best first. Those in view compete, but are left out."""
    transcript, question = pack.transcript, pack.transcript.question or 0
    earlier = [event for event in transcript.events if event.position < question]
    texts = [event.text for event in earlier]
    weights = [POLICY.users_weight if event.kind == "user" else 1 for event in earlier]
    hits = recall(transcript.query, texts, pack.vectors, weights, POLICY.floor)
    for hit in hits:
        if earlier[hit.source].position not in pack.whole:
            quote = Quote(earlier[hit.source], hit.start, hit.end, "question", hit.score)
            yield [quote, *_its_step(pack, quote.event)]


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
