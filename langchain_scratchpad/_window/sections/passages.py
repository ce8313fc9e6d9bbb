"""The passages that bear on the user's latest message, and what may correct them."""

import functools
import re
from collections.abc import Iterator, Sequence

from langchain_scratchpad._search.ranking import recall
from langchain_scratchpad._search.words import terms_of
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote

_CORRECTING = re.compile(
    r"^\W*(?:no|wait|oops)\b|\b(?:sorry|actually|correction|i meant|my mistake|make (?:that|it))\b",
    re.IGNORECASE,
)


def offer(pack: Pack) -> Offer:
    """Give them after a cut."""
    return _bearing(pack), tokens_after_a_cut(pack)


def offer_between_cuts(pack: Pack) -> Offer:
    """Give them for a new question, when nothing else wants the room."""
    return _bearing(pack), pack.share(POLICY.passages)


def tokens_after_a_cut(pack: Pack) -> int:
    """Return their budget, which is halved where there is work with tools to carry on."""
    if not pack.transcript.ends_in_a_question:
        return pack.share(POLICY.passages) // 2
    return pack.share(POLICY.passages / 2 if pack.lost_results else POLICY.passages)


def _bearing(pack: Pack) -> Iterator[Quote]:
    """Yield them, the best first. Those in view compete, but are left out."""
    transcript, question = pack.transcript, pack.transcript.question or 0
    earlier = [event for event in transcript.events if event.position < question]
    texts = [event.text for event in earlier]
    weights = [POLICY.users_weight if event.kind == "user" else 1 for event in earlier]
    hits = recall(transcript.query, texts, pack.vectors, weights, POLICY.floor)
    for rank, hit in enumerate(hits):
        quotes = [Quote(earlier[hit.source], hit.start, hit.end, "question", hit.score)]
        if rank < POLICY.max_corrections:
            quotes += _corrections(quotes[0], earlier[hit.source + 1 :])
        yield from (quote for quote in quotes if quote.event.position not in pack.whole)


def _corrections(said: Quote, later: Sequence[Event]) -> list[Quote]:
    """Return the user's short, later messages that may correct a passage, the latest first.

    A correction seldom has the question's words. It is the user's next message or repeats a word of
    the passage, and it says that it is one or repeats a figure.
    """
    terms = set(terms_of(said.event.text[said.start : said.end]))
    found = []
    for index, event in enumerate(each for each in later if each.kind == "user"):
        text, is_next = event.text, index == 0
        if len(text) > POLICY.max_correction_chars:
            continue
        if _says_it_corrects(text):
            corrects = is_next or not terms.isdisjoint(terms_of(text))
        else:
            corrects = is_next and any(map(str.isdecimal, terms.intersection(terms_of(text))))
        if corrects:
            found.append(Quote(event, 0, len(text), "correction"))
    return found[::-1][: POLICY.max_corrections]


@functools.lru_cache(maxsize=8192)
def _says_it_corrects(text: str) -> bool:
    return _CORRECTING.search(text) is not None
