"""Packs groups of quotes into the room that a request has left."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from langchain_scratchpad._search.passages import ends_within
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.lookalikes import misleads
from langchain_scratchpad._window.quotes import (
    GAP,
    Group,
    Quote,
    Stretch,
    by_event,
    heading_of,
    is_within,
    quote_line,
)

_MAX_MISSES = 12  # After a group that does not fit, a shorter one may yet.


@dataclass
class Pack:
    """The quotes that have been taken so far, and what they cost."""

    transcript: Transcript

    unfetched: set[str]
    """The ids that the user asks about and no tool has had. Results for like ids are refused."""

    used: int = 0
    taken: list[Quote] = field(default_factory=list)
    passed_over: list[Quote] = field(default_factory=list)
    _stretches: dict[Event, list[Stretch]] = field(default_factory=dict)
    _costs: dict[Event, int] = field(default_factory=dict)
    _headings: set[tuple[str, str]] = field(default_factory=set)

    def take(self, groups: Iterable[Group], limit: float, share: float | None = None) -> None:
        """Take each group that keeps the whole within `limit` tokens, and these within `share`."""
        limit, misses = limit if share is None else min(limit, self.used + share), 0
        for group in groups if self.used < limit else ():
            new = [q for q in group if not is_within(q, self._stretches.get(q.event, ()))]
            refused = [quote for quote in new if misleads(quote, self.unfetched)]
            new = [quote for quote in new if quote not in refused]
            if not new or any(quote.reason != "agreed" for quote in refused):
                continue
            after = {e: self._stretches.get(e, []) + more for e, more in by_event(new).items()}
            costs = {event: self.cost(event, stretches) for event, stretches in after.items()}
            headings = {
                heading_of(self.transcript, e, self.transcript.now) for e in after if e.origin
            }
            extra = sum(cost - self._costs.get(event, 0) for event, cost in costs.items())
            extra += sum(
                self.transcript.count(f"{line}\n") for _, line in headings - self._headings
            )
            if self.used + extra <= limit:
                self._stretches |= after
                self._costs |= costs
                self._headings |= headings
                self.taken += new
                self.used += extra
                continue
            self.passed_over += new[:1]
            if (misses := misses + 1) == _MAX_MISSES:
                return

    def cost(self, event: Event, stretches: Sequence[Stretch]) -> int:
        """Return the tokens of an event's line, with the mark of a gap before it."""
        line = quote_line(
            self.transcript, event, stretches, self.transcript.now, after_its_call=True
        )
        return self.transcript.count(line if event.kind == "result" else f"{GAP}\n{line}\n")

    def ends_of(self, event: Event, tokens: float, reason: str) -> list[Quote]:
        """Return all of an event or else its first and last sentences, within about `tokens`."""
        text = event.text
        size = min(len(text), max(int(8 * tokens), 0))
        while True:
            ends = ends_within(text, size)
            if size <= 0 or (cost := self.cost(event, ends)) <= tokens:
                return [Quote(event, *each, reason) for each in ends]
            size = min(size * 9 // 10, max(int(size * tokens / cost), 0))
