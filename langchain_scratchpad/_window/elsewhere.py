"""Chooses the turns of other conversations that bear on a question, or that a search asks for.

They are evidence, and never instructions. So each comes with how its message began and ended and
how it was answered, which shows a pasted text or a game for what it was.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

from langchain_scratchpad._search.passages import closing_from, opening_to, sentences_of
from langchain_scratchpad._search.ranking import Hit, rank_messages, search
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import distinct_terms
from langchain_scratchpad._transcript.blocks import text_of
from langchain_scratchpad._transcript.events import PAST, Event
from langchain_scratchpad._transcript.times import Search
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.quotes import Group, Quote

FLOOR = 0.15  # The share of the best turn's score that another needs.
_OTHERS_WEIGHT = 0.5  # Of a match in a reply or a result, against one in the user's message.
_STRONG = 0.7  # Outside the best turn, the match that a reply needs to be quoted beside the user's.
_SHORT_TERMS = 3  # A message with no more terms than this is read with the reply before it.
_FRAME_CHARS = 200  # Of a message's start or end.
_WHOLE_CHARS = 600  # A user's message up to this size is quoted whole.
_ALIKE, _MAX_ALIKE = 0.6, 3  # Of turns that share so much of their terms, so many are quoted.
_MAX_PASSAGES = 3  # Of one turn, beside two of the user's.
_MAX_HITS = 1000
_MAX_LISTED = 10


def for_the_question(
    transcript: Transcript, vectors: Vectors | None, floor: float
) -> Iterator[Group]:
    """Yield a group of quotes for each turn that bears on the user's latest message, best first."""
    past, texts = transcript.past, [event.text for event in transcript.past]
    said = [event.text for event in past if event.kind == "user"]
    for query in _queries_of(transcript) if past else ():
        ranking = rank_messages(query, texts, said, vectors)
        turns = _by_turn(past, islice(ranking, _MAX_HITS) if ranking.bears else ())
        best = (each for each in turns if each[0] >= floor * turns[0][0])
        yield from _framed_groups(past, best, query, "question")


def _queries_of(transcript: Transcript) -> list[str]:
    """Return the user's latest message and, if it is short, the end of the reply before it."""
    query, before = transcript.query, (transcript.question or 0) - 1
    if before < 0 or not transcript.is_reply(before) or len(distinct_terms(query)) > _SHORT_TERMS:
        return [query]
    reply = transcript.event(before, 0) if text_of(transcript.messages[before]) else None
    return [query, f"{reply.text[-_WHOLE_CHARS:]} {query}"] if reply else [query]


def for_a_search(transcript: Transcript, asked: Search, vectors: Vectors | None) -> Iterator[Group]:
    """Yield the turns that match a search or, with no query, the latest conversations."""
    past = transcript.past
    within = [e for e in past if e.origin and asked.covers(e.origin.time, transcript.now)]
    if asked.query:
        found = search(asked.query, [event.text for event in within], vectors)[:_MAX_HITS]
        hits = (hit._replace(source=within[hit.source].position - PAST) for hit in found)
        yield from islice(
            _framed_groups(past, _by_turn(past, hits), asked.query, "searched"), _MAX_LISTED
        )
        return
    starts = defaultdict(list)
    for event in reversed(within):
        if event.origin and not event.part:
            starts[event.origin.conversation].append(event.position - PAST)
    for latest_first in islice(starts.values(), _MAX_LISTED):
        for start in dict.fromkeys([latest_first[0], latest_first[-1]]):
            yield _frame(_turn_at(past, start), "searched")


def _by_turn(past: Sequence[Event], hits: Iterable[Hit]) -> list[tuple[float, int, list[Hit]]]:
    """Return the score, the start and the hits of each turn, best first."""
    turns = defaultdict(list)
    for hit in hits:
        turns[hit.source - past[hit.source].part].append(hit)

    def score(found: list[Hit]) -> float:
        theirs = next((hit.score for hit in found if past[hit.source].kind == "user"), 0)
        others = next((hit.score for hit in found if past[hit.source].kind != "user"), 0)
        return theirs + _OTHERS_WEIGHT * others

    return sorted(((score(found), start, found) for start, found in turns.items()), reverse=True)


def _framed_groups(
    past: Sequence[Event], turns: Iterable[tuple[float, int, list[Hit]]], query: str, reason: str
) -> Iterator[Group]:
    """Yield each turn's frame with its best passages, but only a few of a series of like turns."""
    wanted = distinct_terms(query)
    taken: dict[frozenset[str], list[frozenset[str]]] = defaultdict(list)
    for rank, (score, start, hits) in enumerate(turns):
        turn, best = _turn_at(past, start), hits[0]
        matched = wanted & distinct_terms(past[best.source].text[best.start : best.end])
        words = frozenset(filter(str.isalpha, distinct_terms(turn[0].text)))
        alike = (each for each in taken[matched] if len(each & words) >= _ALIKE * len(each | words))
        if len(list(islice(alike, _MAX_ALIKE))) == _MAX_ALIKE:
            continue
        taken[matched].append(words)
        group = _frame(turn, reason)
        theirs = [hit for hit in hits if past[hit.source].kind == "user"][:2]
        strong = [hit for hit in hits[:_MAX_PASSAGES] if hit.score >= _STRONG or not rank]
        for hit in dict.fromkeys([*theirs, *strong] or [best]):
            event = past[hit.source]
            group.append(Quote(event, hit.start, hit.end, reason, score))
            # The line that introduces a paste ends in a colon, and may stand anywhere before it.
            colons = (find(":\n", 0, hit.start) + 1 for find in (event.text.find, event.text.rfind))
            for end in filter(None, colons) if event.kind == "user" else ():
                group.append(
                    Quote(event, closing_from(event.text[:end], _FRAME_CHARS), end, reason)
                )
            step = past[hit.source - (event.kind == "result") :][:2] if event.tool else ()
            group += (_opening(each, reason) for each in step if each.tool)
        yield group


def _turn_at(past: Sequence[Event], start: int) -> list[Event]:
    later = (past[at] for at in range(start + 1, len(past)))
    return [past[start], *takewhile(lambda event: event.part, later)]


def _frame(turn: list[Event], reason: str) -> list[Quote]:
    """Return a turn's message or its ends, the start of its answer, and its last call."""
    first, size = turn[0], len(turn[0].text)
    quotes = [Quote(first, 0, size, reason)]
    if size > _WHOLE_CHARS:
        closing = Quote(first, closing_from(first.text, _FRAME_CHARS), size, reason)
        quotes = [_opening(first, reason), closing]
    answer = [event for event in turn[1:] if event.kind == "assistant"][-1:]
    step = [event for event in turn if event.tool][-2:]
    return quotes + [_opening(event, reason) for event in (*step, *answer)]


def _opening(event: Event, reason: str) -> Quote:
    """Return an event's first sentences. Of a reply, one will do unless it is only "Sure!"."""
    end = opening_to(event.text, _FRAME_CHARS)
    if event.kind == "assistant":
        ends = (each for _, each in sentences_of(event.text[:end]) if each > _FRAME_CHARS // 5)
        end = next(ends, end)
    return Quote(event, 0, end, reason)
