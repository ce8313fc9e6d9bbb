"""Packs the quotes that sections offer into a budget."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from langchain_scratchpad._search.passages import break_before
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote, Stretch, quote_line

Offer = tuple[Iterable[Quote], int]
"""A section's quotes, the best first, and the most tokens that they may take."""

_LABEL_TOKENS = 12


@dataclass
class Pack:
    """What a section may look at, and the quotes that have been taken so far."""

    transcript: Transcript
    vectors: Vectors | None
    room: int
    budget: int

    whole: set[int]
    """The positions of the messages that the model sees whole."""

    in_view: str = ""
    """After a new cut, the text of all the messages that it sees."""

    used: int = 0
    taken: list[Quote] = field(default_factory=list)
    passed_over: list[Quote] = field(default_factory=list)
    stretches: dict[Event, list[Stretch]] = field(default_factory=dict)

    @cached_property
    def gone(self) -> list[Event]:
        """The events that the model does not see whole."""
        return [event for event in self.transcript.events if event.position not in self.whole]

    @cached_property
    def lost_results(self) -> bool:
        return any(event.kind == "result" for event in self.gone)

    def share(self, share: float) -> int:
        return min(int(share * self.room), POLICY.max_for_a_section)

    def take(self, quotes: Iterable[Quote], tokens: int) -> None:
        """Take quotes in turn, until they have used `tokens` or there is no more room."""
        limit, misses = min(self.used + tokens, self.budget), 0
        for quote in quotes:
            before = self.stretches.get(quote.event, [])
            if (quote.start, quote.end) in before:
                continue
            after = [*before, (quote.start, quote.end)]
            extra = self._cost(quote.event, after) - self._cost(quote.event, before)
            if self.used + extra <= limit:
                self.stretches[quote.event] = after
                self.taken.append(quote)
                self.used += extra
                continue
            self.passed_over.append(quote)
            if (misses := misses + 1) == POLICY.max_misses:
                return

    def start_of(self, event: Event, tokens: int, reason: str) -> Quote:
        """Return the start of an event, within about `tokens`."""
        size = min(len(event.text), 4 * max(tokens - _LABEL_TOKENS, 0))
        while size and self._cost(event, [(0, size)]) > tokens:
            size = size * 4 // 5
        return Quote(event, 0, break_before(event.text, size * 3 // 4, size), reason)

    def _cost(self, event: Event, stretches: Sequence[Stretch]) -> int:
        if not stretches:
            return 0
        line = quote_line(event, self.transcript.number(event.position), stretches)
        return self.transcript.count(line + "\n")
