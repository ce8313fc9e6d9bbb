"""The one ranking: of passages against a query, by BM25 and, with embeddings, by meaning.

The index is cached in blocks of texts. Block boundaries depend on the texts' content, so adding
or removing a text invalidates only its own block.
"""

import heapq
import math
import re
import statistics
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from itertools import accumulate, takewhile
from typing import NamedTuple

from langchain_scratchpad._search.memo import Texts, by_texts
from langchain_scratchpad._search.passages import PASSAGE_CHARS, passages_of
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import (
    ENGLISH,
    distinct_terms,
    fragments_of,
    language_of,
    normalise,
    stop_words_of,
    terms_of,
)

_MAX_CHARS = 32_000_000
_LONG_CHARS = 4000  # Such a text is a block of its own, as old results leave one by one.
_MIN_TEXTS, _MAX_TEXTS, _ONE_IN = 16, 96, 16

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
# What is left of a share, by a passage's size. Many short ones in a row are not one subject.
_OVER_HALF_OF = [
    0.5 ** (max(size, PASSAGE_CHARS // 4) / 2 / _HALF_DISTANCE) for size in range(PASSAGE_CHARS + 1)
]


class _Block(NamedTuple):
    counts: list[int]
    """For each text, how many passages it has."""

    stretches: list[tuple[int, int]]
    lengths: list[int]
    """For each passage, how many terms it has."""

    places: dict[str, tuple[int, ...]]
    """For each term, the passage of each use."""


class _Index:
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


def search(query: str, texts: Sequence[str], vectors: Vectors | None = None) -> list[Hit]:
    """Return the best passage of each text that has any part of the query, best first.

    Someone who searches may send part of a word, or a phrase, and wants even a weak match.
    """
    corpus = _Corpus(texts, language_of(query, texts))
    scores, _ = corpus.by_words(query)
    plain = [normalise(text) for text in corpus.passage_texts(overlap=_OVERLAP_CHARS)]
    phrase = normalise(query)

    def add_weakly(pattern: str) -> None:
        having = [at for at, text in enumerate(plain) if re.search(pattern, text)]
        for at in having:
            scores[at] = scores.get(at, 0) + _PART_OF_A_WORD * corpus.rarity(len(having))

    fragments = list(dict.fromkeys(fragments_of(query)))[:_MAX_TERMS] or [phrase]
    for fragment in fragments:
        if fragment not in stop_words_of(ENGLISH):
            add_weakly(re.escape(fragment))
    # "IT", "US" and "Will" are stop words only in lower case, and beside better ones.
    as_typed = set(re.findall(r"\w+", query)) if scores else set()
    for word in fragments:
        if word in stop_words_of(ENGLISH) and word not in as_typed:
            add_weakly(rf"\b{word}\b")
    lifts = corpus.lifts(query, vectors)
    scores = _fused(
        scores, {at: lift for at, lift in lifts.items() if at in scores or lift >= _MIN_LIFT}
    )
    if len(fragments) > 1:
        top = max(scores.values(), default=0)
        for at in scores:
            scores[at] += top * (phrase in plain[at])

    best: dict[int, Hit] = {}
    for hit in Ranking(corpus, scores, bears=True):
        best.setdefault(hit.source, hit)
    return list(best.values())


class Ranking:
    """Each passage that matches a query at all, best first. Of equals, the later is the better."""

    def __init__(self, index: _Index, scores: dict[int, float], *, bears: bool) -> None:
        self._index, self._scores = index, scores
        self._best_first = sorted(
            sorted(scores, reverse=True), key=scores.__getitem__, reverse=True
        )
        self.bears = bears
        """Whether any matches well enough to be worth showing unasked."""

    def __iter__(self) -> Iterator[Hit]:
        index = self._index
        for at in self._best_first:
            yield Hit(self._scores[at], index.owner(at), *index.stretches[at])

    def best(self, floor: float) -> Iterator[Hit]:
        """Return the hits with `floor` of the best score, or none if no passage fits the query."""
        least = floor * next(iter(self)).score if self.bears and self._scores else math.inf
        return takewhile(lambda hit: hit.score >= least, self)


def rank(
    query: str,
    texts: Sequence[str],
    vectors: Vectors | None = None,
) -> Ranking:
    """Rank the passages of some texts.

    Args:
        texts: In the order in which they were written.
    """
    corpus = _Corpus(texts, language_of(query, texts))
    # Terms that most passages have say little, even if the query has no others.
    least = corpus.rarity(min(max(len(corpus) // 5, 2), len(corpus)))
    scores, coverage = corpus.by_words(query, least=least)
    lifts = corpus.lifts(query, vectors)
    bears = coverage >= _MIN_COVERAGE or max(lifts.values(), default=0) >= _MIN_LIFT
    scores = corpus.spread(_fused(scores, lifts))
    return Ranking(corpus, scores, bears=bears)


def rank_messages(
    query: str, texts: Sequence[str], said: Sequence[str], vectors: Vectors | None
) -> Ranking:
    """Rank the passages of a conversation, each by its own words. The best scores 1.

    Args:
        said: The user's messages. Terms that most of them have, as with an envelope that an app
            puts around each, are left out of the query.
    """
    forms = {frozenset(filter(str.isalpha, distinct_terms(text))) for text in said[-_SAMPLED:]}
    having = (Counter(term for form in forms for term in form & distinct_terms(query))).items()
    common = {term for term, count in having if count > max(len(forms) // 2, _FEW_MESSAGES)}
    corpus = _Corpus(texts, language_of(query, texts))
    scores, coverage = corpus.by_words(query, common, least=0)
    lifts = corpus.lifts(query, vectors)
    bears = coverage >= _MIN_COVERAGE or max(lifts.values(), default=0) >= _MIN_LIFT
    return Ranking(corpus, _fused(scores, lifts), bears=bears)


def passage_texts(texts: Sequence[str]) -> list[str]:
    """Return what has to be embedded to rank `texts` by meaning."""
    return [text[start:end] for text in texts for start, end in passages_of(text)]


def _fused(by_words: dict[int, float], lifts: dict[int, float]) -> dict[int, float]:
    top = max(by_words.values(), default=1)
    scores = {at: score / top for at, score in by_words.items()}
    top_lift = max(_MIN_LIFT, max(lifts.values(), default=0))
    for at, lift in lifts.items():
        scores[at] = scores.get(at, 0) + _MEANING * lift / top_lift
    return scores


class _Corpus(_Index):
    """The passages of some texts, and their scores against a query."""

    def rarity(self, count: int) -> float:
        return math.log(1 + (len(self) - count + 0.5) / (count + 0.5))

    def by_words(
        self, query: str, ignored: Collection[str] = (), least: float = 0
    ) -> tuple[dict[int, float], float]:
        """Return the BM25 score of each passage that has a term, and the best coverage.

        Args:
            least: The least weight of terms that counts as covering the query.
        """
        wanted = sorted(set(terms_of(query, self.language)).difference(ignored))
        having = {term: Counter(self.uses_of(term)) for term in wanted}
        # A term that is nowhere counts as one that is in a single passage.
        rarity = {term: self.rarity(len(found) or 1) for term, found in having.items()}

        scores: dict[int, float] = {}
        covered: dict[int, float] = {}
        found = [term for term in having if having[term]]
        lengths, per_term = self.lengths, _K1 * _B * len(self) / (sum(self.lengths) or 1)
        for term in heapq.nlargest(_MAX_TERMS, found, key=rarity.__getitem__):
            most, rare, base = rarity[term] * (_K1 + 1), rarity[term], _K1 * (1 - _B)
            for at, count in having[term].items():
                scores[at] = scores.get(at, 0) + most * count / (
                    count + base + per_term * lengths[at]
                )
                covered[at] = covered.get(at, 0) + rare
        if not covered:
            return {}, 0
        for term in having.keys() - found:
            rarity[term] *= _UNKNOWN_TERM
        return scores, max(covered.values()) / max(
            sum(heapq.nlargest(_RAREST, rarity.values())), least
        )

    def spread(self, scores: dict[int, float]) -> dict[int, float]:
        """Return scores to which each passage's neighbours have added."""
        spread, stretches = dict(scores), self.stretches
        for at in sorted(scores, key=scores.__getitem__, reverse=True)[:_MAX_SPREADING]:
            before = range(at - 1, max(at - _MAX_NEIGHBOURS, 0) - 1, -1)
            after = range(at + 1, min(at + _MAX_NEIGHBOURS + 1, len(stretches)))
            for neighbours in before, after:
                start, end = stretches[at]
                share = _SPREAD * scores[at] * _OVER_HALF_OF[end - start]
                for neighbour in neighbours:
                    start, end = stretches[neighbour]
                    share *= _OVER_HALF_OF[end - start]
                    spread[neighbour] = spread.get(neighbour, 0) + share
                    share *= _OVER_HALF_OF[end - start]
        return spread

    def lifts(self, query: str, vectors: Vectors | None) -> dict[int, float]:
        """Return each passage's similarity above the typical one, which differs by model."""
        similarities = vectors.similarities(query, self.passage_texts()) if vectors else {}
        if not similarities:
            return {}
        typical = statistics.median_low(similarities.values()) if len(similarities) > 1 else 0
        span = max(1 - typical, 1e-6)
        return {at: (each - typical) / span for at, each in similarities.items() if each > typical}
