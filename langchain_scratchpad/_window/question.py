"""The user's latest message, and what it makes relevant."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice

from langchain_scratchpad._search.days import days_in
from langchain_scratchpad._search.ranking import Hit, Ranking, rank
from langchain_scratchpad._search.standing import Standing, rules_in
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import language_of, terms_of
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._transcript.times import Search, day_of
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.corrections import Corrections
from langchain_scratchpad._window.lookalikes import unfetched_ids
from langchain_scratchpad._window.policy import POLICY


def within_reach(events: list[Event], chars: int) -> list[Event]:
    """Leave out the long results that lie before the latest `chars` of results.

    A turn's work then stops growing with them. The search tool still finds them.
    """
    results = [event for event in reversed(events) if event.kind == "result"]
    totals = accumulate(len(event.text) for event in results)
    last = next((each for each, total in zip(results, totals, strict=True) if total > chars), None)
    if last is None:
        return events
    return [
        event
        for event in events
        if event.kind != "result"
        or event.position > last.position
        or len(event.text) <= POLICY.short_result_chars
    ]


@dataclass
class Question:
    """Each part is worked out once for a plan, when it is first needed."""

    transcript: Transcript
    vectors: Vectors | None
    searches: Sequence[Search] = ()

    @cached_property
    def earlier(self) -> list[Event]:
        """The events before it, which the ranking's sources are indexes of."""
        asked = self.transcript.question or 0
        events = [event for event in self.transcript.events if event.position < asked]
        return within_reach(events, POLICY.ranked_result_chars)

    @cached_property
    def ranking(self) -> Ranking:
        earlier, on_its_days = self.earlier, self.on_its_days

        def weight_of(index: int) -> float:
            event = earlier[index]
            weight = POLICY.users_weight if event.kind == "user" else 1
            return weight * POLICY.days_weight if event.position in on_its_days else weight

        return rank(self.transcript.query, [each.text for each in earlier], self.vectors, weight_of)

    @cached_property
    def hits(self) -> list[Hit]:
        """The best of the ranking: more than any window takes."""
        return list(islice(self.ranking, POLICY.max_hits))

    @cached_property
    def rules(self) -> list[tuple[Event, Standing]]:
        """What the user has said that reads as a rule: the surest, and of equals the latest."""
        found = ((self.said[at], rule) for at, rule in rules_in([each.text for each in self.said]))
        return sorted(found, key=lambda each: each[1].weight)[::-1]

    @cached_property
    def said(self) -> list[Event]:
        """The user's earlier messages."""
        return [event for event in self.earlier if event.kind == "user"]

    @cached_property
    def unfetched(self) -> set[str]:
        """The ids that it names and that no tool has been asked about, until the turn goes on."""
        is_new = self.transcript.ends_in_a_question
        return (
            unfetched_ids(self.transcript.query, [*self.transcript.past, *self.earlier])
            if is_new
            else set()
        )

    @cached_property
    def corrections(self) -> Corrections:
        return Corrections(self.said)

    @cached_property
    def on_its_days(self) -> set[int]:
        """The positions of the messages from the days that it names, as in "last Tuesday"."""
        transcript, now = self.transcript, self.transcript.now
        if now is None or not self._spans_days():
            return set()
        stretches = days_in(transcript.query, self._language, now.date())
        positions = (event.position for event in self.earlier) if stretches else ()
        times = ((at, transcript.time(at)) for at in positions)
        days = ((at, day_of(time, now)) for at, time in times if time)
        return {at for at, day in days if any(first <= day <= last for first, last in stretches)}

    @cached_property
    def looks_back(self) -> bool:
        """Whether it is short, and leaves the subject of the last exchange.

        Such a message is the one that may need much of the past. One that carries the talk on
        has most of what it needs in view, and filling the window for each would cost too much.
        """
        query = self.transcript.query
        if not self.transcript.ends_in_a_question or len(query) > POLICY.max_question_chars:
            return False
        last = self.transcript.question_before(self.transcript.question or 0) or 0
        recent = bisect_left(self.earlier, last, key=lambda event: event.position)
        if self.ranking.top_score(recent) > POLICY.carries_on * self.ranking.top_score():
            return False
        return bool(terms_of(query, self._language))

    @cached_property
    def _language(self) -> str:
        return language_of(self.transcript.query, [event.text for event in self.earlier[-8:]])

    def _spans_days(self) -> bool:
        """Tell whether any message may be from another day. This is asked of every question."""
        transcript = self.transcript
        earlier = transcript.messages[: transcript.question or 0]
        if any("created_at" in each.additional_kwargs for each in earlier):
            return True
        # Records and OpenAI's times rise with the history, so the first that is known tells.
        dated = (at for at, each in enumerate(earlier) if each.response_metadata)
        first = next((at for at in dated if transcript.time(at)), None)
        return first is not None and transcript.other_day(first, transcript.now) is not None
