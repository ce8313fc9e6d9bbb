"""Cuts a text into passages, which are what gets ranked and quoted."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._search.words import terms_of

PASSAGE_CHARS = 400
# Where to end a passage, from the best place to the worst.
_BREAKS = (("\n",), (". ", "? ", "! ", "。"), (", ", "; ", "，"), (" ",))  # noqa: RUF001
_GAP = re.compile(r"\s")
_SENTENCE_END = re.compile(r"(?:[.?!][\"')]?\s|[\n。？！])\s*")  # noqa: RUF001


class Passage(NamedTuple):
    """A stretch of a text, and its terms."""

    start: int
    end: int
    counts: Mapping[str, int]
    length: int
    """The number of terms."""


@functools.cache
def passages_in(language: str) -> Callable[[str], Sequence[Passage]]:
    """Return the function that gives a text's passages, in order. They leave nothing out."""
    return by_text(functools.partial(_passages_of, language=language))


def _passages_of(text: str, language: str) -> Sequence[Passage]:
    passages = []
    start = 0
    while start < len(text):
        end = break_before(text, start, start + PASSAGE_CHARS)
        terms = terms_of(text[start:end], language)
        passages.append(Passage(start, end, dict(Counter(terms)), len(terms)))
        start = end
    return passages


def break_before(text: str, start: int, limit: int) -> int:
    """Return the best place to end a stretch of text, in the second half of what is allowed."""
    if limit >= len(text):
        return len(text)
    earliest = (start + limit) // 2
    for marks in _BREAKS:
        found = max(text.rfind(mark, earliest, limit) for mark in marks)
        if found >= 0:
            return found + 1
    return limit


def break_after(text: str, earliest: int) -> int:
    """Return a place to start a stretch of text that is not inside a word."""
    gap = _GAP.search(text, earliest, earliest + 100)
    return gap.end() if gap else earliest


@by_text
def sentences_of(text: str) -> Sequence[tuple[int, int]]:
    """Return where each sentence or line starts and ends. A long one is split as passages are."""
    sentences, start = [], 0
    while start < len(text):
        found = _SENTENCE_END.search(text, start, start + PASSAGE_CHARS)
        end = found.end() if found else break_before(text, start, start + PASSAGE_CHARS)
        sentences.append((start, end))
        start = end
    return sentences
