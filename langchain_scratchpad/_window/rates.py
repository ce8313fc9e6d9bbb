"""Corrects the estimate of tokens by what the provider said that earlier requests took.

A quarter of the bytes suits prose, and is far too low for JSON and ids. So a text is measured two
ways, and each gets a weight. The weights are fitted to how usage changed from one request to the
next, which leaves out the system prompt and the tools.
"""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

from pydantic import Field

from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._text.measure import estimate_tokens

# Roughly where a tokenizer splits. A space joins the word after it, but not a number.
_PIECE = re.compile(
    r"[A-Z]?[a-z]{1,9}|[A-Z]{1,3}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,2}|\s(?=\d)|\s{2,}|\n"
)
_WIDE = re.compile("[\u2e80-\U0010ffff]")
_TRUST_IN_PIECES = 30.0**2  # As much as one change of so many tokens.
_PLAUSIBLE = 0.4, 4  # Beyond these, usage has counted something else, such as a server's search.
_MAX_CHANGE = 1000  # A larger one counts as this, or a cut would outweigh the steps since.
_LEAST = 0.9
_Weight = Annotated[float, Field(ge=0, le=_PLAUSIBLE[1])]
_Amount = Annotated[int, Field(ge=0, le=10**9)]


class Measured(NamedTuple):
    """A request's messages, measured each way."""

    quarters: _Amount
    pieces: _Amount

    fixed: _Amount
    """The tokens for files and around messages, which are taken as they are."""


class Rates(NamedTuple):
    """The tokens for each quarter of a text's bytes, and for each of its pieces."""

    quarter: _Weight = 1
    piece: _Weight = 0

    def tokens(self, text: str) -> int:
        quarters = estimate_tokens(text)
        if self == UNCORRECTED:
            return quarters
        pieces = pieces_in(text)
        fitted = self.quarter * quarters + self.piece * pieces
        # A fit to a few like texts may be far too low for another kind.
        return math.ceil(max(fitted, _LEAST * min(quarters, pieces)))


UNCORRECTED = Rates()


def fit(usages: Sequence[tuple[Measured, int]]) -> Rates:
    """Return the rates that best explain some requests' input tokens, by least squares."""
    if not usages:
        return UNCORRECTED
    changes = []
    for (old, old_tokens), (new, new_tokens) in pairwise(usages):
        quarters, pieces = new.quarters - old.quarters, new.pieces - old.pieces
        tokens = new_tokens - old_tokens - (new.fixed - old.fixed)
        low, high = sorted((abs(quarters), abs(pieces)))
        if _PLAUSIBLE[0] * low <= abs(tokens) <= _PLAUSIBLE[1] * high:
            scale = min(_MAX_CHANGE / max(high, 1), 1)
            changes.append((scale * quarters, scale * pieces, scale * tokens))
    qq = _TRUST_IN_PIECES + sum(q * q for q, _, _ in changes)
    pp = _TRUST_IN_PIECES + sum(p * p for _, p, _ in changes)
    qp = sum(q * p for q, p, _ in changes)
    qt = sum(q * t for q, _, t in changes)
    pt = _TRUST_IN_PIECES + sum(p * t for _, p, t in changes)
    quarter, piece = (
        (qt * pp - pt * qp) / (qq * pp - qp**2),
        (pt * qq - qt * qp) / (qq * pp - qp**2),
    )
    if quarter < 0 or piece < 0:
        quarter, piece = (0, pt / pp) if quarter < 0 else (qt / qq, 0)
    return Rates(*(round(min(max(each, 0), _PLAUSIBLE[1]), 2) for each in (quarter, piece)))


@by_text
def pieces_in(text: str) -> int:
    """Return how many words, short runs of digits or marks, and other characters a text has."""
    rest, pieces = _PIECE.subn("", text)
    if rest.isascii():
        return pieces
    wide = len(_WIDE.findall(rest))
    return pieces + wide + (len(rest) - rest.count(" ") - wide) // 3
