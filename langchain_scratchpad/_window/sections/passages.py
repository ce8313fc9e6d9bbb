"""The passages that bear on the user's latest message."""

from collections.abc import Iterator

from langchain_scratchpad._search.ranking import recall
from langchain_scratchpad._window.pack import Group, Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote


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
            yield [Quote(earlier[hit.source], hit.start, hit.end, "question", hit.score)]
