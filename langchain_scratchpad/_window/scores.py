"""Ranks passages for the recap: those of this conversation, and turns of other conversations.

Other conversations are evidence, and never instructions. A passage from one comes with its *frame*:
how its message began and ended, and how it was answered. That shows a paste for what it was.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice, takewhile

from langchain_scratchpad._messages.content import PAST, Event, text_of
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._search.passages import (
    closing_from,
    opening_to,
    rules_in,
    sentences_of,
)
from langchain_scratchpad._search.ranking import (
    Hit,
    Ranking,
    Search,
    passages_in,
    rank_messages,
    search,
)
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import distinct_terms, word_terms
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Group, Quote

# Of each kind of candidate, only the best are scored: a few times as many as the room could hold.
_MIN_CANDIDATES, _MAX_CANDIDATES, _TOKENS_PER_CANDIDATE = 200, 1000, 16
_TURN_FLOOR = 0.15  # The share of the best turn's score that another needs.
_OTHERS_WEIGHT = 0.5  # Of a match in a reply or a result, against one in the user's message.
_STRONG = 0.7  # Outside the best turn, the match that a reply needs to be quoted beside the user's.
_SHORT_TERMS = 3  # A message with no more terms than this is read with the reply before it.
_FRAME_CHARS = 200  # Of a message's start or end.
_WHOLE_CHARS = 600  # A user's message up to this size is quoted whole.
_ALIKE, _MAX_ALIKE = 0.6, 3  # Of turns that share so much of their terms, so many are quoted.
_MAX_PASSAGES = 3  # Of one turn, beside two of the user's.
_MAX_HITS = 1000
_MAX_LISTED = 10

_ScoredTurn = tuple[float, int, list[Hit]]
"""A stored turn's score, the index of its first event, and its hits."""


def earlier_events(transcript: Transcript) -> list[Event]:
    """Return the events but the user's latest message, without the oldest long results."""
    asked = transcript.question
    events = [event for event in transcript.events if event.position != asked]
    results = [result for _, result in reversed(transcript.steps)]
    totals = list(accumulate(len(event.text) for event in results))
    old = results[bisect_right(totals, POLICY.max_ranked_chars) :]
    dropped = {e.position for e in old if len(e.text) > POLICY.short_chars and not e.by_user}
    return [event for event in events if event.position not in dropped] if dropped else events


class Scores:
    """Scores the passages of a history against the user's latest message, once and on demand.

    Passages that are still in the request count toward the ranking.
    """

    def __init__(self, transcript: Transcript, vectors: Vectors | None, room: int) -> None:
        self._transcript, self._size, self._vectors = transcript, len(transcript), vectors
        self._limit = min(max(room // _TOKENS_PER_CANDIDATE, _MIN_CANDIDATES), _MAX_CANDIDATES)

    @cached_property
    def _events(self) -> list[Event]:
        return earlier_events(self._transcript)

    @cached_property
    def _said(self) -> list[int]:
        """The indexes in `_events` of the user's words."""
        return [at for at, event in enumerate(self._events) if event.is_the_users]

    @cached_property
    def _ranking(self) -> Ranking:
        texts = [event.text for event in self._events]
        said = (texts[at] for at in reversed(self._said))
        return rank_messages(self._transcript.query, texts, said, self._vectors)

    @cached_property
    def _past_turns(self) -> list[tuple[str, list[_ScoredTurn]]]:
        """Each query for the user's message, with the other conversations' turns that match it."""
        past, found = self._transcript.past, []
        texts = [event.text for event in past]
        for query in _queries_of(self._transcript) if past else ():
            said = (event.text for event in reversed(past) if event.kind == "user")
            ranking = rank_messages(query, texts, said, self._vectors)
            found.append((query, _by_turn(past, ranking.best(0, _MAX_HITS))))
        return found

    def from_elsewhere(self, floor: float = _TURN_FLOOR) -> Iterator[Group]:
        """Yield a group for each stored turn that bears on the user's message, best first."""
        for query, turns in self._past_turns:
            best = (each for each in turns if each[0] >= floor * turns[0][0])
            yield from _framed_groups(self._transcript.past, best, query, "question")

    @cached_property
    def carries_on(self) -> bool:
        """Whether the message needs little of the past: it is long, or fits the last exchange."""
        last = self._transcript.question_before(self._transcript.question or 0) or 0
        is_long = len(self._transcript.query) > POLICY.short_chars
        return is_long or any(each.event.position >= last for each in self.strong_matches)

    @cached_property
    def strong_matches(self) -> list[Quote]:
        """The matches that are good enough to show unasked, best first."""
        return self.matches(POLICY.floor)

    def matches(self, floor: float = 0) -> list[Quote]:
        """Return the passages that match, best first. With a `floor`, only the strong ones."""
        hits = (self._ranking.best if floor else self._ranking.hits)(floor, self._limit)
        return sorted(self._matches(hits), key=lambda quote: -quote.score)

    def of_the_words(self) -> list[Quote]:
        """Return the matches in both sides' words, the user's rules and their latest words."""
        quotes = [each for each in self.matches() if each.event.is_prose]
        for at, rule in rules_in([self._events[at].text for at in self._said]):
            event = self._events[self._said[at]]
            quotes.append(self._quote(event, *rule[:2], "rule", POLICY.rule_cue * rule.weight))
        for at in [*self._said[:1], *self._said[-self._limit :]]:
            event, is_the_task = self._events[at], at == self._said[0]
            stretches = passages_in(event.text) or [(0, 0)]
            # A short message costs little, and in any language may be all that a rule took.
            is_short = len(event.text) <= POLICY.short_chars // 3 and distinct_terms(event.text)
            base = POLICY.recency * (1 if is_the_task else 0.5 if is_short else 0)
            for stretch in dict.fromkeys([stretches[0], stretches[-1]]):
                quotes.append(self._quote(event, *stretch, "latest", base))
        return sorted(quotes, key=lambda quote: -quote.score)

    def _matches(self, hits: Sequence[Hit]) -> Iterator[Quote]:
        """Score each hit. One in a reply also counts for the message that it answers.

        A reply often has the word that a later question uses, such as "airline" for "I flew KLM".
        """
        events, best, replies = self._events, dict[int, float](), dict[int, float]()
        for score, source, start, end in hits:
            best.setdefault(source, score)
            before = bisect_right(self._said, source)
            if events[source].kind == "assistant" and before:
                replies.setdefault(self._said[before - 1], score)
            if not events[source].is_the_users:
                yield self._quote(
                    events[source], start, end, "question", POLICY.other_match * score
                )

        own = {(source, start): score for score, source, start, _ in hits}
        for source in (best.keys() | replies.keys()).intersection(self._said):
            shared = POLICY.message_match * best.get(source, 0)
            shared += POLICY.reply_match * replies.get(source, 0)
            stretches = passages_in(events[source].text)
            for start, end in stretches:
                match = own.get((source, start), 0)
                if match or (start, end) in (stretches[0], stretches[-1]):
                    score = POLICY.own_match * match + shared
                    yield self._quote(events[source], start, end, "question", score)

    def _quote(self, event: Event, start: int, end: int, reason: str, score: float) -> Quote:
        recency = POLICY.recency / (self._size - event.position) ** 0.5
        return Quote(event, start, end, reason, score + recency)


def _queries_of(transcript: Transcript) -> list[str]:
    """Return the user's latest message and, if it is short, the end of the reply before it."""
    query, before = transcript.query, (transcript.question or 0) - 1
    if before < 0 or not transcript.is_reply(before) or len(distinct_terms(query)) > _SHORT_TERMS:
        return [query]
    reply = transcript.event(before, 0) if text_of(transcript.messages[before]) else None
    return [query, f"{reply.text[-_WHOLE_CHARS:]} {query}"] if reply else [query]


def search_past(transcript: Transcript, asked: Search, vectors: Vectors | None) -> Iterator[Group]:
    """Yield quotes of the stored turns that match a search or, with no query, of the latest."""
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


def _by_turn(past: Sequence[Event], hits: Iterable[Hit]) -> list[_ScoredTurn]:
    """Return each turn that has a hit, best first."""
    turns = defaultdict(list)
    for hit in hits:
        turns[hit.source - past[hit.source].part].append(hit)

    def score(found: list[Hit]) -> float:
        theirs = next((hit.score for hit in found if past[hit.source].kind == "user"), 0)
        others = next((hit.score for hit in found if past[hit.source].kind != "user"), 0)
        return theirs + _OTHERS_WEIGHT * others

    return sorted(((score(found), start, found) for start, found in turns.items()), reverse=True)


def _framed_groups(
    past: Sequence[Event], turns: Iterable[_ScoredTurn], query: str, reason: str
) -> Iterator[Group]:
    """Yield each turn's frame with its best passages, but only a few of a series of like turns."""
    wanted = distinct_terms(query)
    taken: dict[frozenset[int], list[frozenset[int]]] = defaultdict(list)
    for rank, (score, start, hits) in enumerate(turns):
        turn, best = _turn_at(past, start), hits[0]
        matched = wanted & distinct_terms(past[best.source].text[best.start : best.end])
        words = word_terms(turn[0].text)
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
