"""Picks short excerpts that between them hold the ids, paths and names that an agent may need.

In a tool loop there is no question to rank by. What the next call needs is a value that came up
earlier, and most often one that has been used before.
"""

import heapq
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from langchain_scratchpad._search.memo import by_text

_MARGIN_CHARS = 30  # On each side. A bare value would tell a model nothing.
_MAX_VALUES = 400
_TOKEN = re.compile(r"\w[\w./@#+-]{1,200}\w")
# What sets a value apart from a word: a digit, a joining mark, or a capital after its start.
_NOT_A_WORD = re.compile(r"[\d_./@]|[A-Za-z][A-Z]")
_SHORT_NUMBER = re.compile(r"[\d.]{1,3}|e\.g|i\.e")
_SEEN_ONLY = 0.15  # What a value that only a tool has mentioned counts, against one that was used.
_HALF_LIFE = 30  # In texts.


class Span(NamedTuple):
    """A stretch of one of the texts."""

    source: int
    """The index of its text."""

    start: int
    end: int


@by_text
def values_in(text: str) -> Mapping[str, int]:
    """Return each value in a text, and where it first stands."""
    values: dict[str, int] = {}
    for token in _TOKEN.finditer(text):
        value = token[0]
        if value not in values and _NOT_A_WORD.search(value) and not _SHORT_NUMBER.fullmatch(value):
            values[value] = token.start()
    return values


def cover_values(texts: Sequence[str], uses: Sequence[float], in_view: str) -> Iterator[Span]:
    """Yield excerpts, each with the most worth for its length of values not yet in view.

    Args:
        texts: What is no longer in view, oldest first.
        uses: How much each text counts as a use of its values. A tool's result does not.
        in_view: What the model sees in any case.
    """
    worth: dict[str, float] = {}
    latest: dict[str, tuple[int, int]] = {}
    for index, text in enumerate(texts):
        recency = 0.3 + 0.5 ** ((len(texts) - index) / _HALF_LIFE)
        weight = recency * (uses[index] or _SEEN_ONLY)
        for value, offset in values_in(text).items():
            worth[value] = worth.get(value, 0) + weight
            latest[value] = index, offset

    wanted, queue = {}, []
    for value in heapq.nlargest(_MAX_VALUES, worth, key=worth.__getitem__):
        if value not in in_view:
            wanted[value] = math.sqrt(worth[value])
            queue.append((-math.inf, _around(texts, *latest[value], len(value))))
    heapq.heapify(queue)

    # An excerpt only loses worth as others are taken, so it is enough to count the best one again.
    held: dict[Span, list[str]] = {}
    while queue:
        _, span = heapq.heappop(queue)
        if span not in held:
            excerpt = texts[span.source][span.start : span.end]
            held[span] = [value for value in wanted if value in excerpt]
        gain = sum(wanted.get(value, 0) for value in held[span]) / (span.end - span.start + 20)
        if gain and queue and -gain > queue[0][0]:
            heapq.heappush(queue, (-gain, span))
        elif gain:
            yield span
            for value in held[span]:
                wanted.pop(value, None)


def _around(texts: Sequence[str], index: int, offset: int, size: int) -> Span:
    """Return a value with its neighbouring words, within its line."""
    text, end = texts[index], offset + size
    margin = _MARGIN_CHARS
    before, after = text[max(offset - margin, 0) : offset], text[end : end + margin]
    if "\n" in before:
        before = before.rpartition("\n")[2]
    elif offset > margin:
        before = re.sub(r"^[\w./@#+-]*", "", before)  # Part of a value would pass for another.
    if "\n" in after:
        after = after.partition("\n")[0]
    elif end + margin < len(text):
        after = re.sub(r"[\w./@#+-]*$", "", after)
    return Span(index, offset - len(before.lstrip()), end + len(after.rstrip()))
