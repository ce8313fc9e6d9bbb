"""Packs the quotes that sections offer into a budget."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from langchain_scratchpad._search.passages import break_after, break_before
from langchain_scratchpad._search.signals import troubles_in
from langchain_scratchpad._transcript.events import TO_DO_TOOL, Event
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.lookalikes import is_a_lookalike
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.question import Question
from langchain_scratchpad._window.quotes import (
    Group,
    Quote,
    Stretch,
    by_event,
    excerpt,
    heading_of,
    is_within,
    quote_line,
)

Offer = tuple[Iterable[Group], int]
"""A section's groups, the best first, and the most tokens that they may take."""

_T = TypeVar("_T")
_LABEL_TOKENS = 4
_NEEDED = ("answered", "agreed", "kept", "searched")
_IN_CONTEXT = ("said", "answered", "step")  # All that the user said after these is shown too.


@dataclass
class Pack:
    """What a section may look at, and the quotes that have been taken so far."""

    transcript: Transcript
    question: Question
    room: int
    budget: int

    whole: set[int]
    """The positions of the messages that the model sees whole."""

    keep_tools: Collection[str] = ()

    in_view: str = ""
    """After a new cut, the text of all the messages that it sees."""

    used: int = 0
    taken: list[Quote] = field(default_factory=list)
    passed_over: list[Quote] = field(default_factory=list)
    stretches: dict[Event, list[Stretch]] = field(default_factory=dict)
    _headings: set[tuple[str, str]] = field(default_factory=set)
    _costs: dict[tuple[Event, tuple[Stretch, ...]], int] = field(default_factory=dict)

    @cached_property
    def gone(self) -> list[Event]:
        """The events that the model does not see whole."""
        return [event for event in self.transcript.events if event.position not in self.whole]

    @cached_property
    def lost_results(self) -> bool:
        return any(event.kind == "result" for event in self.gone)

    @cached_property
    def said(self) -> list[Event]:
        """The user's messages that were cut."""
        return [event for event in self.gone if event.kind == "user"]

    @property
    def is_for_the_past(self) -> bool:
        """Whether the room is best spent on what a question may ask of a long chat."""
        return self.question.looks_back and not self.lost_results

    def all_shown(self) -> str:
        """Return the text of the messages in view, and of the quotes so far."""
        quoted = (excerpt(event.text, stretches) for event, stretches in self.stretches.items())
        return "\n".join([self.in_view, *quoted])

    def share(self, share: float) -> int:
        return int(share * self.room)

    def capped_share(self, share: float) -> int:
        """Return a share for quotes that are only likely to matter."""
        return min(self.share(share), POLICY.max_for_guesses)

    def take(self, groups: Iterable[Group], tokens: int) -> None:
        """Take groups in turn, until they have used `tokens` or there is no more room."""
        limit, misses = min(self.used + tokens, self.budget), 0
        for offered in groups:
            if any(quote.event in self._old_lists or self.misleads(quote) for quote in offered):
                continue
            group = self._unquoted(offered)
            group += self._unquoted(self._later_word(group))
            after = {
                event: self.stretches.get(event, []) + new for event, new in by_event(group).items()
            }
            extra = sum(
                self.cost(event, stretches) - self.cost(event, self.stretches.get(event, []))
                for event, stretches in after.items()
            )
            now = self.transcript.now
            headings = {heading_of(self.transcript, e, now) for e in after if e.origin}
            extra += sum(self.transcript.count(f"{h}\n") for _, h in headings - self._headings)
            if self.used + extra <= limit:
                self._headings |= headings
                self.stretches |= after
                self.taken += group
                self.used += extra
                continue
            self.passed_over += offered
            if (misses := misses + 1) == POLICY.max_misses:
                return

    def misleads(self, quote: Quote) -> bool:
        """Tell whether a quote could pass for the answer to a lookup that is still to be made."""
        return quote.reason not in _NEEDED and is_a_lookalike(quote.event, self.question.unfetched)

    def start_of(self, event: Event, tokens: int, reason: str) -> Quote:
        """Return the start of an event, within about `tokens`."""
        size = self._chars_within(event, tokens, lambda size: [(0, size)])
        return Quote(event, 0, break_before(event.text, size * 3 // 4, size), reason)

    def ends_of(self, event: Event, tokens: int, reason: str) -> list[Quote]:
        """Return all of an event or else its start and its end, within about `tokens`."""
        text = event.text

        def ends(size: int) -> list[Stretch]:
            if size >= len(text):
                return [(0, len(text))]
            head = break_before(text, size // 2, size * 3 // 5)
            return [(0, head), (break_after(text, len(text) - size * 2 // 5), len(text))]

        return [
            Quote(event, *each, reason) for each in ends(self._chars_within(event, tokens, ends))
        ]

    def outcome_of(self, result: Event, reason: str) -> list[Quote]:
        """Return how a call ended: a short result, or else its ends and last error."""
        size, troubles = len(result.text), troubles_in(result.text)
        if self.cost(result, [(0, min(size, 1000))]) <= 2 * POLICY.outcome_tokens:
            return [Quote(result, 0, size, reason)]
        end = break_after(result.text, max(size - 2 * POLICY.outcome_tokens, 0)), size
        verdict = [Quote(result, *each, reason) for each in (*sorted(troubles)[-1:], end)]
        return [self.start_of(result, POLICY.outcome_tokens, reason), *verdict]

    def cost(self, event: Event, stretches: Sequence[Stretch]) -> int:
        """Return the tokens of an event's line."""
        if not stretches:
            return 0
        key = event, tuple(stretches)
        if key not in self._costs:
            line = quote_line(self.transcript, event, stretches, self.transcript.now)
            self._costs[key] = self.transcript.count(line + "\n")
        return self._costs[key]

    def _chars_within(
        self, event: Event, tokens: int, stretches: Callable[[int], Sequence[Stretch]]
    ) -> int:
        size = min(len(event.text), 4 * max(tokens - _LABEL_TOKENS, 0))
        while size and self.cost(event, stretches(size)) > tokens:
            size = size * 9 // 10
        return size

    def _unquoted(self, quotes: Iterable[Quote]) -> list[Quote]:
        new: list[Quote] = []
        for quote in quotes:
            held = [(each.start, each.end) for each in new if each.event is quote.event]
            if not is_within(quote, [*self.stretches.get(quote.event, ()), *held]):
                new.append(quote)
        return new

    def _later_word(self, group: Group) -> Iterator[Quote]:
        """Yield what may take back or replace these quotes, so that none is shown alone."""
        offered = {quote.event for quote in group}
        for quote in group:
            if quote.event.origin:
                continue
            if quote.event.outdated:
                yield from self._current_result(quote.event)
            elif quote.event.kind in ("user", "assistant") and quote.reason not in _IN_CONTEXT:
                later = self.question.corrections.of(quote)
                yield from (each for each in later if each.event not in offered)

    def _current_result(self, outdated: Event) -> list[Quote]:
        steps = [(call, result) for call, result in self.transcript.steps if call]
        first = next(call for call, result in steps if result == outdated)
        same = (r for c, r in reversed(steps) if (c.tool, c.text) == (first.tool, first.text))
        current = next(result for result in same if result.outcome != "answered")
        return [] if current.position in self.whole else self.outcome_of(current, "current")

    @cached_property
    def _old_lists(self) -> set[Event | None]:
        """The to-do lists that a later one has replaced, whatever its arguments."""
        lists = [
            (call, result)
            for call, result in self.transcript.steps
            if result.tool == TO_DO_TOOL and result.outcome == "returned"
        ]
        return {event for step in lists[:-1] for event in step}


def in_turns(items: Sequence[_T], key: Callable[[_T], Hashable]) -> list[_T]:
    """Return the first item of each key, then the second of each, and so on."""
    seen: Counter[Hashable] = Counter()

    def turn(item: _T) -> int:
        seen[kind := key(item)] += 1
        return seen[kind]

    return sorted(items, key=turn)
