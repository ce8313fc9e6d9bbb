"""The one score, by which passages compete when the conversation's words do not all fit."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice

from langchain_scratchpad._search.passages import passages_of
from langchain_scratchpad._search.ranking import Hit, Ranking, rank_messages
from langchain_scratchpad._search.standing import rules_in
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import distinct_terms
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote

_MAX_CANDIDATES = 1000  # Of each kind: more than any window takes.


def earlier_events(transcript: Transcript) -> list[Event]:
    """Return the events but the user's latest message, without the oldest long results."""
    events = [event for event in transcript.events if event.position != transcript.question]
    results = [event for event in reversed(events) if event.kind == "result"]
    totals = list(accumulate(len(event.text) for event in results))
    old = results[bisect_right(totals, POLICY.max_ranked_chars) :]
    dropped = {e.position for e in old if len(e.text) > POLICY.short_chars and not e.by_user}
    return [event for event in events if event.position not in dropped] if dropped else events


class Scores:
    """Scores the passages of a history against the user's latest message.

    Passages that are still in the request count toward the ranking.
    """

    def __init__(self, transcript: Transcript, vectors: Vectors | None) -> None:
        self._transcript, self._size = transcript, len(transcript)
        self._events = earlier_events(transcript)
        self._said = [at for at, event in enumerate(self._events) if event.is_the_users]
        texts = [event.text for event in self._events]
        self._words = [texts[at] for at in self._said]
        self._ranking: Ranking = rank_messages(transcript.query, texts, self._words, vectors)

    @cached_property
    def carries_on(self) -> bool:
        """Whether the message needs little of the past: it is long, or fits the last exchange."""
        last = self._transcript.question_before(self._transcript.question or 0) or 0
        is_long = len(self._transcript.query) > POLICY.short_chars
        return is_long or any(each.event.position >= last for each in self.matches(POLICY.floor))

    def matches(self, floor: float = 0) -> list[Quote]:
        """Return the passages that match, best first. With a `floor`, only the strong ones."""
        hits = list(islice(self._ranking.best(floor) if floor else self._ranking, _MAX_CANDIDATES))
        return sorted(self._matches(hits), key=lambda quote: -quote.score)

    def of_the_words(self) -> list[Quote]:
        """Return the matches in both sides' words, the user's rules and their latest words."""
        quotes = [each for each in self.matches() if not each.event.tool or each.event.by_user]
        for at, rule in rules_in(self._words):
            event = self._events[self._said[at]]
            quotes.append(self._quote(event, *rule[:2], "rule", POLICY.rule_cue * rule.weight))
        for at in [*self._said[:1], *self._said[-_MAX_CANDIDATES:]]:
            event, is_the_task = self._events[at], at == self._said[0]
            stretches = passages_of(event.text) or [(0, 0)]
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
            stretches = passages_of(events[source].text)
            for start, end in stretches:
                match = own.get((source, start), 0)
                if match or (start, end) in (stretches[0], stretches[-1]):
                    score = POLICY.own_match * match + shared
                    yield self._quote(events[source], start, end, "question", score)

    def _quote(self, event: Event, start: int, end: int, reason: str, score: float) -> Quote:
        recency = POLICY.recency / (self._size - event.position) ** 0.5
        return Quote(event, start, end, reason, score + recency)
