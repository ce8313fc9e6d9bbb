"""The one ranking: of passages against a query, by BM25 and, with embeddings, by meaning.

Each text's terms are cached as an array of numbers. A ranking joins those arrays and scans them
with numpy, so adding, editing or removing a text costs the analysis of that text alone.
"""

import functools
import re
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from langchain_scratchpad._search.passages import PASSAGE_CHARS, passages_of
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import (
    ENGLISH,
    TERM_TYPE,
    fragments_of,
    language_of,
    normalise,
    stop_words_of,
    terms_of,
    word_terms,
)
from langchain_scratchpad._text import by_text

_Array = NDArray[Any]

_PASSAGE = struct.Struct("=3i")  # Its start, its end and the number of its terms.

_K1, _B = 1.2, 0.5
_MAX_TERMS = 64  # Of a long query, the rarest.
_PART_OF_A_WORD = 0.3
_OVERLAP_CHARS = 40  # So that a search finds a phrase that runs on into the next passage.
_MEANING = 0.6  # The most that meaning adds, where the best match by words has 1.

# A passage bears on a query if it has this share of the weight of the query's rarest terms, or is
# this much of the way from a typical passage's similarity to a perfect one.
_RAREST = 4
_MIN_COVERAGE = 0.3
_MIN_LIFT = 0.3
_SAMPLED, _FEW_MESSAGES = 100, 6  # Of the user's latest messages. Too few tell nothing.
_UNKNOWN_TERM = 0.5  # A term that is nowhere may be a greeting, or the subject itself.

# An answer often stands near the words that were asked about. So a passage gives its neighbours a
# share of its score, which halves with every so many characters between their middles.
_SPREAD, _HALF_DISTANCE, _MAX_NEIGHBOURS = 0.7, 250, 4
_MAX_SPREADING = 60  # The best passages only.


class Search(NamedTuple):
    """What the search tool was asked for: some words, within a period. Each may be left out."""

    query: str
    after: datetime | None = None
    before: datetime | None = None

    def covers(self, time: datetime | None, now: datetime | None) -> bool:
        """Tell whether a time is in the period. One without a zone is in that of `now`."""
        if time is None:
            return not (self.after or self.before)
        zone = now.tzinfo if now else UTC
        first, at, end = (
            each if each.tzinfo else each.replace(tzinfo=zone)
            for each in (self.after or time, time, self.before or time)
        )
        return first <= at and (self.before is None or at < end)


class Hit(NamedTuple):
    """A passage of one of the texts that were ranked."""

    score: float
    source: int
    """The index of its text."""

    start: int
    end: int


@dataclass
class Ranking:
    """A score for each passage of some texts. Of equals, the later passage is the better."""

    corpus: "_Corpus"
    scores: _Array
    bears: bool = True
    """Whether any passage matches well enough to be worth showing unasked."""

    def hits(self, floor: float = 0, limit: int | None = None) -> list[Hit]:
        """Return the passages that match, best first, down to `floor` times the best score."""
        best, corpus = _best_first(self.scores, floor)[:limit], self.corpus
        columns = self.scores, corpus.owners, corpus.starts, corpus.ends
        return list(map(Hit, *(column[best].tolist() for column in columns)))

    def best(self, floor: float, limit: int | None = None) -> list[Hit]:
        """Return the same as `hits`, or nothing if no passage bears on the query."""
        return self.hits(floor, limit) if self.bears else []


def rank(query: str, texts: Sequence[str], vectors: Vectors | None = None) -> Ranking:
    """Rank the passages of some texts, which are in the order in which they were written.

    A passage also gains from its neighbours' matches.
    """
    corpus = _Corpus(query, texts)
    # Terms that most passages have say little, even if the query has no others.
    least = corpus.rarity(min(max(len(corpus) // 5, 2), len(corpus)))
    ranking = corpus.ranked(vectors, least=least)
    ranking.scores = corpus.spread(ranking.scores)
    return ranking


def rank_messages(
    query: str, texts: Sequence[str], said: Iterable[str], vectors: Vectors | None
) -> Ranking:
    """Rank the passages of a conversation, each by its own words. The best scores 1.

    Args:
        said: The user's messages, the latest first. Terms that most of them have, as with an
            envelope that an app puts around each, are left out of the query.
    """
    forms, wanted = set(map(word_terms, islice(said, _SAMPLED))), word_terms(query)
    having = Counter(chain.from_iterable(map(wanted.intersection, forms)))
    common = {term for term in having if having[term] > max(len(forms) // 2, _FEW_MESSAGES)}
    return _Corpus(query, texts).ranked(vectors, ignored=common)


def search(query: str, texts: Sequence[str], vectors: Vectors | None = None) -> list[Hit]:
    """Return the best passage of each text that has any part of the query, best first.

    Someone who searches may send part of a word, or a phrase, and wants even a weak match.
    """
    corpus, phrase = _Corpus(query, texts), normalise(query)
    scores, _ = corpus.by_words()
    plain = list(chain.from_iterable(map(_plain_passages, texts)))

    def add_weakly(having: list[int]) -> None:
        scores[having] += _PART_OF_A_WORD * corpus.rarity(len(having))

    fragments = list(dict.fromkeys(fragments_of(query)))[:_MAX_TERMS] or [phrase]
    for fragment in fragments:
        if fragment not in stop_words_of(ENGLISH):
            add_weakly([at for at, text in enumerate(plain) if fragment in text])
    # "IT", "US" and "Will" are stop words only in lower case, and beside better ones.
    as_typed = set(re.findall(r"\w+", query)) if scores.any() else set()
    for word in fragments:
        if word in stop_words_of(ENGLISH) and word not in as_typed:
            has_it = re.compile(rf"\b{word}\b").search
            add_weakly([at for at, text in enumerate(plain) if has_it(text)])

    lifts = corpus.lifts(vectors)
    scores = _fused(scores, lifts * ((scores > 0) | (lifts >= _MIN_LIFT)))
    if len(fragments) > 1:
        exact = [at for at in np.flatnonzero(scores).tolist() if phrase in plain[at]]
        scores[exact] += scores.max(initial=0)
    best: dict[int, Hit] = {}
    for hit in Ranking(corpus, scores).hits():
        best.setdefault(hit.source, hit)
    return list(best.values())


def passage_texts(texts: Sequence[str]) -> list[str]:
    """Return what has to be embedded to rank `texts` by meaning."""
    return [text[start:end] for text in texts for start, end in passages_in(text)]


passages_in = by_text(passages_of)
"""The same as `passages_of`, cached."""


class _Corpus:
    """The passages of some texts, numbered in one run, and their scores against a query."""

    def __init__(self, query: str, texts: Sequence[str]) -> None:
        self._query, self._texts = query, texts
        self._language = language_of(query, texts)
        analysed = list(map(_analyser(self._language), texts))
        self._terms = np.frombuffer(b"".join(map(itemgetter(0), analysed)), TERM_TYPE)
        rows = list(map(itemgetter(1), analysed))
        table = np.frombuffer(b"".join(rows), np.int32).reshape(-1, 3)
        self.starts, self.ends, self._lengths = table.T
        counts = np.fromiter(map(len, rows), int, len(rows)) // _PASSAGE.size
        self.owners = np.arange(len(texts)).repeat(counts)

    def __len__(self) -> int:
        return len(self.owners)

    def rarity(self, count: Any) -> Any:
        """Return the weight of a term that so many passages have, or an array of such weights."""
        return np.log(1 + (len(self) - count + 0.5) / (count + 0.5))

    def ranked(
        self, vectors: Vectors | None, ignored: Collection[int] = (), least: float = 0
    ) -> Ranking:
        """Rank by words and meaning together. The options are those of `by_words`."""
        scores, coverage = self.by_words(ignored, least)
        lifts = self.lifts(vectors)
        bears = coverage >= _MIN_COVERAGE or lifts.max(initial=0) >= _MIN_LIFT
        return Ranking(self, _fused(scores, lifts), bool(bears))

    def by_words(self, ignored: Collection[int] = (), least: float = 0) -> tuple[_Array, float]:
        """Return each passage's BM25 score, and the most of the query that a passage covers.

        Args:
            ignored: Terms to leave out of the query.
            least: The least weight of terms that counts as covering the query.
        """
        wanted = sorted(set(terms_of(self._query, self._language)).difference(ignored))
        term, passage, uses = self._matches(np.array(wanted, TERM_TYPE))
        if not term.size:
            return np.zeros(len(self)), 0
        having = np.bincount(term, minlength=len(wanted))
        # A term that is nowhere counts as a weaker form of one that is in a single passage.
        rarity = self.rarity(np.maximum(having, 1)) * np.where(having, 1, _UNKNOWN_TERM)
        counted = rarity * (having > 0)
        counted[np.argsort(-counted, kind="stable")[_MAX_TERMS:]] = 0

        relative_length = self._lengths[passage] * (len(self) / len(self._terms))
        gain = uses * (_K1 + 1) / (uses + _K1 * (1 - _B + _B * relative_length))
        scores = np.bincount(passage, counted[term] * gain, minlength=len(self))
        covered = np.bincount(passage, counted[term]).max()
        return scores, covered / max(np.sort(rarity)[-_RAREST:].sum(), least)

    def _matches(self, wanted: _Array) -> tuple[_Array, _Array, _Array]:
        """Return three columns: an index of `wanted`, a passage with that term, and how often."""
        # A table of the terms' first halves rules out nearly every term in one quick pass.
        may_be_wanted = np.zeros(2**16, bool)
        may_be_wanted[wanted.view(np.uint16)[::2]] = True
        places = np.flatnonzero(may_be_wanted[self._terms.view(np.uint16)[::2]])
        found = self._terms[places]
        term = np.minimum(wanted.searchsorted(found), len(wanted) - 1)
        passage = self._lengths.cumsum().searchsorted(places, "right")
        pairs = (term * len(self) + passage)[wanted[term] == found]
        distinct, uses = np.unique(pairs, return_counts=True)
        return distinct // len(self), distinct % len(self), uses

    def spread(self, scores: _Array) -> _Array:
        """Return scores to which each of the best passages has added for its neighbours."""
        best = _best_first(scores)[:_MAX_SPREADING]
        # What is left of a share over half of a passage. Many short ones are not one subject.
        sizes = np.maximum(self.ends - self.starts, PASSAGE_CHARS // 4)
        edge = np.zeros(_MAX_NEIGHBOURS)  # A neighbour past either end falls here.
        fading = np.append(0.5 ** (sizes / 2 / _HALF_DISTANCE), edge)
        spread = np.append(scores, edge)
        for direction in -1, 1:
            share = _SPREAD * scores[best] * fading[best]
            for distance in range(1, _MAX_NEIGHBOURS + 1):
                neighbours = best + direction * distance
                spread[neighbours] += share * fading[neighbours]
                share *= fading[neighbours] ** 2
        return spread[: len(self)]

    def lifts(self, vectors: Vectors | None) -> _Array:
        """Return each passage's similarity above the typical one, which differs by model."""
        lifts = np.zeros(len(self))
        if vectors:
            known, similarities = vectors.similarities(self._query, passage_texts(self._texts))
            typical = np.sort(similarities)[(len(known) - 1) // 2] if len(known) > 1 else 0
            lifts[known] = np.maximum(similarities - typical, 0) / max(1 - typical, 1e-6)
        return lifts


@functools.cache
def _analyser(language: str) -> Callable[[str], tuple[bytes, bytes]]:
    """Return the cached function from a text to the bytes of its terms and its `_PASSAGE` rows."""

    def analyse(text: str) -> tuple[bytes, bytes]:
        terms, rows = [], []
        for start, end in passages_of(text):
            terms.append(terms_of(text[start:end], language))
            rows.append(_PASSAGE.pack(start, end, len(terms[-1])))
        return b"".join(terms), b"".join(rows)

    return by_text(analyse)


@by_text
def _plain_passages(text: str) -> list[str]:
    """Return a text's passages without case or accents, each with the start of the next."""
    return [normalise(text[start : end + _OVERLAP_CHARS]) for start, end in passages_of(text)]


def _best_first(scores: _Array, floor: float = 0) -> _Array:
    """Return the passages that score at all, and at least `floor` times the best score."""
    latest_first = np.flatnonzero((scores > 0) & (scores >= floor * scores.max(initial=0)))[::-1]
    return latest_first[np.argsort(-scores[latest_first], kind="stable")]


def _fused(by_words: _Array, lifts: _Array) -> _Array:
    """Return one score from both rankings, scaled so that the best match by words has 1."""
    words = by_words / (by_words.max(initial=0) or 1)
    scores: _Array = words + _MEANING * lifts / lifts.max(initial=_MIN_LIFT)
    return scores
