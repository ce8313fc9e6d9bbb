"""Which passages of some texts have which terms. Most of it is kept between turns.

The texts are indexed in blocks, and a block is looked up by its texts. A text itself decides
whether a block ends with it, so adding or removing one leaves nearly all blocks as they were.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from langchain_scratchpad._search.languages import ENGLISH
from langchain_scratchpad._search.memo import Texts, by_texts
from langchain_scratchpad._search.passages import passages_of
from langchain_scratchpad._search.words import terms_of

_MAX_CHARS = 32_000_000
_LONG_CHARS = 4000  # Such a text is a block of its own, as old results leave one by one.
_MIN_TEXTS, _MAX_TEXTS, _ONE_IN = 16, 96, 16


class _Block(NamedTuple):
    counts: list[int]
    """For each text, how many passages it has."""

    stretches: list[tuple[int, int]]
    lengths: list[int]
    """For each passage, how many terms it has."""

    places: dict[str, tuple[int, ...]]
    """For each term, the passage of each use."""


class Index:
    """The passages of some texts, numbered in one run."""

    def __init__(self, texts: Sequence[str], language: str = ENGLISH) -> None:
        self.texts, self.language = texts, language
        self.stretches: list[tuple[int, int]] = []
        self.lengths: list[int] = []
        self._places: list[tuple[int, dict[str, tuple[int, ...]]]] = []
        counts: list[int] = []
        for run in _runs(texts):
            block = _block_of((language, *run))
            self._places.append((len(self.lengths), block.places))
            self.stretches += block.stretches
            self.lengths += block.lengths
            counts += block.counts
        self._ends = list(accumulate(counts))

    def __len__(self) -> int:
        return len(self.lengths)

    def owner(self, passage: int) -> int:
        """Return the index of the text that a passage is in."""
        return bisect_right(self._ends, passage)

    def uses_of(self, term: str) -> list[int]:
        """Return the passage of each use of a term, in order."""
        return [
            first + at for first, places in self._places if term in places for at in places[term]
        ]

    def passage_texts(self, overlap: int = 0) -> list[str]:
        return [
            self.texts[self.owner(at)][start : end + overlap]
            for at, (start, end) in enumerate(self.stretches)
        ]


def _runs(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    start = 0
    for at, text in enumerate(texts):
        if len(text) > _LONG_CHARS:
            yield from filter(None, (texts[start:at], [text]))
            start = at + 1
        elif at - start >= _MIN_TEXTS and (not hash(text) % _ONE_IN or at - start == _MAX_TEXTS):
            yield texts[start : at + 1]
            start = at + 1
    # The last run is still growing, so each of its texts stands alone.
    yield from ([text] for text in texts[start:])


@by_texts(_MAX_CHARS)
def _block_of(language_and_texts: Texts) -> _Block:
    language, *texts = language_and_texts
    block = _Block([], [], [], {})
    places: dict[str, list[int]] = defaultdict(list)
    for text in texts:
        stretches = passages_of(text)
        block.counts.append(len(stretches))
        block.stretches.extend(stretches)
        for start, end in stretches:
            terms, at = terms_of(text[start:end], language), len(block.lengths)
            block.lengths.append(len(terms))
            for term in terms:
                places[term].append(at)
    shared: dict[tuple[int, ...], tuple[int, ...]] = {}  # Most terms have one use, so few differ.
    for term, uses in zip(places, map(tuple, places.values()), strict=True):
        block.places[term] = shared.setdefault(uses, uses)
    return block
