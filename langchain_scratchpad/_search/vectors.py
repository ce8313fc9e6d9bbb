"""`embeddings=`: vectors are fetched before a ranking, which then only looks them up."""

import hashlib
import logging
import math
import threading
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cachetools import LRUCache
from langchain_core.embeddings import Embeddings

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._steps import Steps, arun, ask, run

_logger = logging.getLogger("langchain_scratchpad")
_BATCH = 96  # The smallest limit among the large providers. A server's lower one is learnt.
_MAX_TEXTS = 20_000  # Of one ranking, the newest.
_MAX_BYTES = 256_000_000
_BYTES_AROUND_A_VECTOR = 400
_MAX_QUERIES = 1024
_MAX_QUERY_CHARS = 2000
_MIN_BATCH = 8  # One fault in passing must not slow every later fetch.
_PROBE = "Hello."
_ONE_REFUSED = "The embeddings refused one passage (%s), so it is ranked by its words alone."


class _Vector(NamedTuple):
    """A vector at one byte a dimension, which moves a similarity by about 0.001."""

    steps: "array[int]"
    length: float


class Vectors:
    """An embedding model, and a bounded cache of its vectors, keyed by a digest of the text."""

    def __init__(self, embeddings: Embeddings) -> None:
        if not isinstance(embeddings, Embeddings):
            raise ScratchpadError(
                f"embeddings takes a LangChain Embeddings object, not {quote(embeddings)}. "
                'Write `embeddings=init_embeddings("provider:model")`.'
            )
        self._embeddings = embeddings
        self._texts: LRUCache[bytes, _Vector] = LRUCache(
            _MAX_BYTES, getsizeof=lambda vector: len(vector.steps) + _BYTES_AROUND_A_VECTOR
        )
        self._queries: LRUCache[bytes, _Vector] = LRUCache(_MAX_QUERIES)
        self._batch = _BATCH
        self._lock = threading.Lock()
        self._is_failing = False

    def fetch(self, query: str, texts: Sequence[str]) -> None:
        """Embed what is not in the cache. A failure is logged, and leaves the ranking to words."""
        with self._falling_back():
            run(self._embeddings, self._fetch(query, texts))

    async def afetch(self, query: str, texts: Sequence[str]) -> None:
        """The async form of `fetch`."""
        with self._falling_back():
            await arun(self._embeddings, self._fetch(query, texts))

    def similarities(self, query: str, texts: Sequence[str]) -> dict[int, float]:
        """Return the cosine similarity to the query of each text that has a vector, by position."""
        found = self._find(self._queries, query)
        if found is None or not found.length:
            return {}
        asked, similarities = tuple(found.steps), {}
        for position, text in enumerate(texts):
            vector = self._find(self._texts, text)
            if vector is not None and vector.length and len(vector.steps) == len(asked):
                squares = found.length**2 + vector.length**2 - math.dist(asked, vector.steps) ** 2
                similarities[position] = squares / (2 * found.length * vector.length)
        return similarities

    def _fetch(self, query: str, texts: Sequence[str]) -> Steps[None]:
        if not texts:
            return
        if self._find(self._queries, query) is None:
            vector = yield ask("embed_query", query[-_MAX_QUERY_CHARS:])
            self._keep(self._queries, [query], [vector])
        newest = dict.fromkeys(texts[-_MAX_TEXTS:])
        missing = [each for each in newest if each.strip() and not self._find(self._texts, each)]
        while missing:
            batch, missing = missing[: self._batch], missing[self._batch :]
            yield from self._embed(batch)

    def _embed(self, batch: list[str]) -> Steps[bool]:
        """Embed a batch or, if it is refused, its halves. Tell whether every text was taken."""
        try:
            vectors = yield ask("embed_documents", batch)
        except Exception as error:  # Each provider raises its own kinds.
            yield ask("embed_documents", [_PROBE])  # If the server is down, this ends it all.
            refusal = error
        else:
            self._keep(self._texts, batch, vectors)
            return True
        if len(batch) == 1:
            _logger.warning(_ONE_REFUSED, type(refusal).__name__)
            self._keep(self._texts, batch, [[]])
            return False
        half = (len(batch) + 1) // 2
        taken = [(yield from self._embed(batch[:half])), (yield from self._embed(batch[half:]))]
        if all(taken):
            self._batch = min(self._batch, max(half, _MIN_BATCH))
        return all(taken)

    def _find(self, cache: "LRUCache[bytes, _Vector]", text: str) -> _Vector | None:
        key = _key(text)
        with self._lock:
            return cache.get(key)

    def _keep(
        self, cache: "LRUCache[bytes, _Vector]", texts: list[str], vectors: list[list[float]]
    ) -> None:
        for text, vector in list(zip(texts, vectors, strict=True)):
            if not math.isfinite(math.hypot(*vector)):
                raise ValueError("a vector holds NaN or infinity")
            scale = 127 / (max(map(abs, vector), default=0) or 1)
            steps = array("b", [round(each * scale) for each in vector])
            with self._lock:
                cache[_key(text)] = _Vector(steps, math.hypot(*steps))

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each provider raises its own kinds.
            if not self._is_failing:
                _logger.warning(
                    "The embeddings failed (%s: %s), so recall goes by words until they work.",
                    type(error).__name__,
                    error,
                )
            self._is_failing = True
        else:
            self._is_failing = False


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
