"""Finds where a tool's long result says how things went."""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest

from langchain_scratchpad._search.memo import by_text

# The marks of logs, compilers and APIs. A bare "error" is as likely to be code, or a test's name.
_TROUBLE = re.compile(
    r"(?:\b|(?<=\dm))"  # Or after a terminal's code for a colour.
    r"(?:FAIL(?:ED|URE)?|ERROR|FATAL|CRITICAL|PANIC|Traceback|panicked|Segmentation fault)\b"
    r"|(?:Error|Exception|\berror(?: TS\d{1,5}|\[\w{1,9}\])?|\bfatal|\bpanic|\bERR!): "
    r"|\b(?:[1-9]\d{0,6} (?:failed|failing)|not ok|exit(?:ed with)? (?:code|status) [1-9])"
    r"|(?i:\b(?:declined|denied|refused|rejected|timed out)\b|[\"'](?:failed|error)[\"'])|[✗✘✕]"
)
_MARGIN_CHARS = 150
_MAX_LINES = 100  # With one mark.
_FIGURES = re.compile(r"\d+")


@by_text
def troubles_in(text: str) -> Sequence[tuple[int, int]]:
    """Return the lines that tell of a failure: the first with each mark, then the second, and on.

    Of lines that differ only in figures, that is the first.
    """
    by_mark: dict[str, dict[str, tuple[int, int]]] = {}
    end = 0
    while found := _TROUBLE.search(text, end):
        start, end = line_around(text, *found.span())
        lines = by_mark.setdefault(_FIGURES.sub("", found[0]), {})
        if len(lines) < _MAX_LINES:
            lines.setdefault(_FIGURES.sub("", text[start:end]), (start, end))
    rarest_first = sorted((each.values() for each in by_mark.values()), key=len)
    return list(filter(None, chain(*zip_longest(*rarest_first))))


def line_around(text: str, start: int, end: int) -> tuple[int, int]:
    """Return the line that a stretch is on or, of a long line, the words around it."""
    earliest, latest = max(start - _MARGIN_CHARS, 0), min(end + 2 * _MARGIN_CHARS, len(text))
    before = text.rfind("\n", earliest, start)
    if before < 0 and earliest:
        before = max(text.find(" ", earliest, start), earliest)
    after = text.find("\n", end, latest)
    if after < 0 and latest < len(text):
        after = max(text.rfind(" ", end, latest), end)
    return before + 1, len(text) if after < 0 else after
