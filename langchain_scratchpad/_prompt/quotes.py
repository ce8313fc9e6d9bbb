"""Excerpts of earlier messages, gathered within a budget and written out in order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from langchain_scratchpad._pad.text import indent
from langchain_scratchpad._prompt.budget import Display
from langchain_scratchpad._prompt.escape import escape
from langchain_scratchpad._prompt.transcript import Saying
from langchain_scratchpad._search.passages import break_before
from langchain_scratchpad._search.values import Span

_LABEL_TOKENS = 8


class Quoted(NamedTuple):
    """Quotes, ready for a reminder."""

    text: str = ""
    sources: Mapping[str, str] = {}
    """The digest of each quoted message, by its position."""


class Quotes:
    """Stretches of sayings. Those that overlap or touch are joined."""

    def __init__(self, sayings: Sequence[Saying], display: Display, budget: int) -> None:
        self._sayings = sayings
        self._display = display
        self._spans: dict[int, list[tuple[int, int]]] = {}
        self._budget = budget
        self._used = 0

    def add(self, spans: Iterable[Span], budget: int) -> None:
        """Take spans in turn, until they have used `budget` or there is no more room."""
        limit = min(self._used + budget, self._budget)
        misses = 0
        for index, start, end in spans:
            before = self._spans.get(index, [])
            after = _joined([*before, (start, end)])
            extra = self._cost(index, after) - self._cost(index, before)
            if self._used + extra <= limit:
                self._spans[index] = after
                self._used += extra
            elif (misses := misses + 1) == 3:  # A shorter one may yet fit.
                return

    def start_of(self, index: int, tokens: int) -> Span:
        """Return the start of a saying, within about `tokens`."""
        text = self._sayings[index].text
        size = min(len(text), 4 * max(tokens - _LABEL_TOKENS - 4, 0))
        while size and self._cost(index, [(0, size)]) > tokens:
            size = size * 4 // 5
        return Span(index, 0, break_before(text, size * 3 // 4, size))

    def ends_of(self, index: int, tokens: int) -> list[Span]:
        """Return a whole saying or, if it is over about `tokens`, its end and its start."""
        size = len(self._sayings[index].text)
        if self.start_of(index, tokens).end == size:
            return [Span(index, 0, size)]
        start = self.start_of(index, tokens // 2)
        text = self._sayings[index].text
        end = text.find(" ", size - start.end * 4 // 5)
        return [Span(index, end if end >= 0 else size - start.end * 4 // 5, size), start]

    @property
    def used(self) -> int:
        return self._used

    def excerpts(self) -> list[str]:
        return [self._excerpt(index, spans) for index, spans in self._spans.items()]

    def positions(self) -> set[int]:
        return {self._sayings[index].position for index in self._spans}

    def lines(self, numbers: Mapping[int, int]) -> str:
        """Return a line for each saying, oldest first, under its message's number."""
        lines = []
        for index in sorted(self._spans, key=lambda each: (self._sayings[each].position, each)):
            saying = self._sayings[index]
            number = numbers.get(saying.position)
            lines.append(quote_line(saying, number, self._excerpt(index, self._spans[index])))
        return escape("\n".join(lines))

    def _excerpt(self, index: int, spans: list[tuple[int, int]]) -> str:
        return excerpt(self._sayings[index].text, spans)

    def _cost(self, index: int, spans: list[tuple[int, int]]) -> int:
        if not spans:
            return 0
        line = quote_line(self._sayings[index], 1000, self._excerpt(index, spans))
        return self._display.count(escape(line) + "\n")


def excerpt(text: str, spans: Sequence[tuple[int, int]]) -> str:
    """Return stretches of a text, with a mark wherever something is left out."""
    pieces = [text[start:end].strip() for start, end in spans]
    (first, _), (_, last) = spans[0], spans[-1]
    if text[:first].strip():
        pieces.insert(0, "")
    if text[last : last + 100].strip():
        pieces.append("")
    return " … ".join(pieces).strip()


def quote_line(saying: Saying, number: int | None, shown: str) -> str:
    """Return a quote under its label. Further lines are indented, so none can forge a label."""
    label = f"[{number}] {saying.author}" if number else f"[-] {saying.author}"
    return f"{label}: {indent(shown)}" if shown else label


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + 3:  # No longer than the mark for a gap.
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined
