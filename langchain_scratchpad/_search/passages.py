"""Cuts a text into passages, which are what gets ranked and quoted."""

import re
from collections.abc import Sequence

from langchain_scratchpad._search.memo import by_text

PASSAGE_CHARS = 400
# Where to end a passage, from the best place to the worst.
_BREAKS = (("\n",), (". ", "? ", "! ", "。"), (", ", "; ", "，"), (" ",))  # noqa: RUF001
_GAP = re.compile(r"\s")
_SENTENCE_END = re.compile(r"(?:[.?!؟۔][\"')]?\s|[\n。？！।])\s*")  # noqa: RUF001


def passages_of(text: str) -> list[tuple[int, int]]:
    """Return where each passage starts and ends: at a line's or a sentence's end, if it can."""
    passages, start = [], 0
    while start < len(text):
        end = opening_to(text, start + PASSAGE_CHARS, start)
        passages.append((start, end))
        start = end
    return passages


def opening_to(text: str, limit: int, start: int = 0) -> int:
    """Return the end of the last line or sentence before `limit`, or else a break between words."""
    if limit >= len(text):
        return len(text)
    line = text.rfind("\n", (start + limit) // 2, limit) + 1
    ends = [line] if line else [each.end() for each in _SENTENCE_END.finditer(text, start, limit)]
    return ends[-1] if ends else break_before(text, start, limit)


def closing_from(text: str, size: int) -> int:
    """Return the start of a text's last lines or sentences, within `size` characters."""
    if size >= len(text):
        return 0
    found = _SENTENCE_END.search(text, max(len(text) - size - 2, 0), len(text.rstrip()))
    return found.end() if found else break_after(text, len(text) - size)


def ends_within(text: str, size: int) -> list[tuple[int, int]]:
    """Return a text's first and last sentences. Only a very long sentence is shown in part."""
    if size >= len(text):
        return [(0, len(text))]
    end, start = opening_to(text, size * 3 // 5), closing_from(text, size * 2 // 5)
    earliest = max(len(text) - PASSAGE_CHARS, 0)
    starts = [each.end() for each in _SENTENCE_END.finditer(text, earliest, len(text.rstrip()))]
    if starts and start > starts[-1]:
        end, start = opening_to(text, size), len(text)
    return [(0, end), (start, len(text))]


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
