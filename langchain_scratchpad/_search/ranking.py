"""The one ranking: of passages against a query, by BM25 and, with embeddings, by meaning."""

import heapq
import math
import re
import statistics
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from langchain_scratchpad._search.languages import ENGLISH, stop_words_of
from langchain_scratchpad._search.passages import PASSAGE_CHARS, Passage, passages_in
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import fragments_of, language_of, normalise, terms_of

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
_UNKNOWN_TERM = 0.5  # A term that is nowhere may be a greeting, or the subject itself.

# An answer often stands near the words that were asked about. So a passage gives its neighbours a
# share of its score, which halves with every so many characters between their middles.
_SPREAD, _HALF_DISTANCE, _MAX_NEIGHBOURS = 0.7, 250, 4
_MAX_SPREADING = 60  # The best passages only.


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
    for hit in corpus.hits(scores):
        best.setdefault(hit.source, hit)
    return list(best.values())


class Ranking(NamedTuple):
    """Each passage that matches a query at all, best first."""

    hits: list[Hit]

    bears: bool
    """Whether any matches well enough to be worth showing unasked."""

    def best(self, floor: float) -> list[Hit]:
        """Return those with this share of the best score, or none if nothing bears on the query."""
        least = floor * self.hits[0].score if self.bears and self.hits else math.inf
        return list(takewhile(lambda hit: hit.score >= least, self.hits))


def rank(
    query: str,
    texts: Sequence[str],
    vectors: Vectors | None = None,
    weights: Sequence[float] | None = None,
) -> Ranking:
    """Rank the passages of some texts.

    Args:
        texts: In the order in which they were written.
        weights: How much each text counts.
    """
    corpus = _Corpus(texts, language_of(query, texts))
    scores, coverage = corpus.by_words(query)
    lifts = corpus.lifts(query, vectors)
    bears = coverage >= _MIN_COVERAGE or max(lifts.values(), default=0) >= _MIN_LIFT
    scores = corpus.spread(_fused(scores, lifts))
    if weights:
        scores = {at: score * weights[corpus.owners[at]] for at, score in scores.items()}
    return Ranking(corpus.hits(scores), bears)


def passage_texts(texts: Sequence[str]) -> list[str]:
    """Return what has to be embedded to rank `texts` by meaning."""
    return _Corpus(texts).passage_texts()


def _fused(by_words: dict[int, float], lifts: dict[int, float]) -> dict[int, float]:
    top = max(by_words.values(), default=1)
    scores = {at: score / top for at, score in by_words.items()}
    top_lift = max(_MIN_LIFT, max(lifts.values(), default=0))
    for at, lift in lifts.items():
        scores[at] = scores.get(at, 0) + _MEANING * lift / top_lift
    return scores


class _Corpus:
    """The passages of some texts, numbered in one run."""

    def __init__(self, texts: Sequence[str], language: str = ENGLISH) -> None:
        self.texts, self.language = texts, language
        self.passages: list[Passage] = []
        self.owners: list[int] = []
        for index, passages in enumerate(map(passages_in(language), texts)):
            self.passages += passages
            self.owners += [index] * len(passages)

    def passage_texts(self, overlap: int = 0) -> list[str]:
        pairs = zip(self.owners, self.passages, strict=True)
        return [
            self.texts[owner][passage.start : passage.end + overlap] for owner, passage in pairs
        ]

    def rarity(self, count: int) -> float:
        return math.log(1 + (len(self.passages) - count + 0.5) / (count + 0.5))

    def by_words(self, query: str) -> tuple[dict[int, float], float]:
        """Return the BM25 score of each passage that has a term, and the best coverage."""
        all_counts = [passage.counts for passage in self.passages]
        total_length = sum([passage.length for passage in self.passages])
        wanted = set(terms_of(query, self.language))
        matching = [
            at for at, counts in enumerate(all_counts) if not counts.keys().isdisjoint(wanted)
        ]
        having: dict[str, list[int]] = {term: [] for term in sorted(wanted)}
        for at in matching:
            for term in all_counts[at].keys() & wanted:
                having[term].append(at)
        # A term that is nowhere counts as one that is in a single passage.
        rarity = {term: self.rarity(len(found) or 1) for term, found in having.items()}

        scores: dict[int, float] = {}
        covered: dict[int, float] = {}
        found = [term for term in having if having[term]]
        for term in heapq.nlargest(_MAX_TERMS, found, key=rarity.__getitem__):
            for at in having[term]:
                _, _, counts, length = self.passages[at]
                norm = 1 - _B + _B * length * len(self.passages) / total_length
                weight = counts[term] * (_K1 + 1) / (counts[term] + _K1 * norm)
                scores[at] = scores.get(at, 0) + rarity[term] * weight
                covered[at] = covered.get(at, 0) + rarity[term]
        if not covered:
            return {}, 0
        for term in having.keys() - found:
            rarity[term] *= _UNKNOWN_TERM
        # Terms that most passages have say little, even if the query has no others.
        least = self.rarity(min(max(len(self.passages) // 5, 2), len(self.passages)))
        return scores, max(covered.values()) / max(
            sum(heapq.nlargest(_RAREST, rarity.values())), least
        )

    def spread(self, scores: dict[int, float]) -> dict[int, float]:
        """Return scores to which each passage's neighbours have added."""
        spread = dict(scores)
        for at in heapq.nlargest(_MAX_SPREADING, scores, key=scores.__getitem__):
            for step in (-1, 1):
                distance = self._size(at) / 2
                for neighbour in range(at + step, at + step * (_MAX_NEIGHBOURS + 1), step):
                    if not 0 <= neighbour < len(self.passages):
                        break
                    size = self._size(neighbour)
                    share = _SPREAD * 0.5 ** ((distance + size / 2) / _HALF_DISTANCE)
                    spread[neighbour] = spread.get(neighbour, 0) + share * scores[at]
                    distance += size
        return spread

    def lifts(self, query: str, vectors: Vectors | None) -> dict[int, float]:
        """Return how far each passage is above the typical similarity, which differs by model."""
        similarities = vectors.similarities(query, self.passage_texts()) if vectors else {}
        if not similarities:
            return {}
        typical = statistics.median_low(similarities.values()) if len(similarities) > 1 else 0
        span = max(1 - typical, 1e-6)
        return {at: (each - typical) / span for at, each in similarities.items() if each > typical}

    def hits(self, scores: dict[int, float]) -> list[Hit]:
        """Return the passages from the best to the worst. Of equals, the later is the better."""
        best_first = sorted(zip(scores.values(), scores, strict=True), reverse=True)
        passages, owners = self.passages, self.owners
        return [Hit(score, owners[at], *passages[at][:2]) for score, at in best_first]

    def _size(self, at: int) -> int:
        """Return a passage's length. Many short ones in a row are not therefore one subject."""
        start, end, _, _ = self.passages[at]
        return max(end - start, PASSAGE_CHARS // 4)
