"""`embeddings=`: vectors are fetched before a ranking, which then only looks them up."""

import asyncio
import hashlib
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from cachetools import LRUCache, TTLCache
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._steps import Steps, arun, ask, run

_logger = logging.getLogger("langchain_scratchpad")
_Cache = LRUCache[bytes, bytes]
"""By a text's digest, its vector at one byte a dimension, which moves a similarity by 0.001."""

_BATCH = 96  # The smallest limit among the large providers. A server's lower one is learnt.
_MAX_TEXTS = 20_000  # Of one ranking, the newest.
_MAX_BYTES = 256_000_000
_BYTES_AROUND_A_VECTOR = 400
_MAX_QUERIES = 1024
_MAX_QUERY_CHARS = 2000
_SMALL_BATCH = 24
_MAX_FAILURES = 32  # In one fetch. What is left waits for the next.
_REFUSED_SECONDS = 600
_PROBE = "Hello."
_ONE_REFUSED = "The embeddings refused one passage (%s), so it is ranked by its words alone."


class Vectors:
    """An embedding model, and a bounded cache of its vectors, keyed by a digest of the text."""

    def __init__(self, embeddings: Embeddings) -> None:
        if not isinstance(embeddings, Embeddings):
            raise ScratchpadError(
                f"embeddings takes a LangChain Embeddings object, not {quote(embeddings)}. "
                'Write `embeddings=init_embeddings("provider:model")`.'
            )
        self._embeddings = embeddings
        self._texts: _Cache = LRUCache(
            _MAX_BYTES, getsizeof=lambda vector: len(vector) + _BYTES_AROUND_A_VECTOR
        )
        self._queries: _Cache = LRUCache(_MAX_QUERIES)
        self._refused: TTLCache[bytes, bool] = TTLCache(_MAX_TEXTS, _REFUSED_SECONDS)
        self._batch = _BATCH
        self._lock = threading.Lock()
        self._is_failing = False

    def fetch(self, query: str, texts: Sequence[str]) -> None:
        """Embed what is not in the cache. A failure is logged, and leaves the ranking to words."""
        with self._falling_back():
            run(self._embeddings, self._fetch(query, self._missing(texts)))

    async def afetch(self, query: str, texts: Sequence[str]) -> None:
        """The async form of `fetch`."""
        with self._falling_back():
            missing = await asyncio.to_thread(self._missing, texts)
            await arun(self._embeddings, self._fetch(query, missing))

    def similarities(self, query: str, texts: Sequence[str]) -> tuple[list[int], NDArray[Any]]:
        """Return the positions of the texts that have a vector, and their cosines to the query."""
        (asked,) = self._find(self._queries, [query])
        found = self._find(self._texts, texts) if any(asked) else []
        known = [at for at, each in enumerate(found) if len(each) == len(asked) and any(each)]
        if not known:
            return [], np.zeros(0)
        steps = np.frombuffer(b"".join([asked, *(found[at] for at in known)]), np.int8)
        matrix = steps.reshape(len(known) + 1, -1).astype(np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
        return known, (np.einsum("ij,j->i", matrix, matrix[0]) / lengths / lengths[0])[1:]

    def _missing(self, texts: Sequence[str]) -> list[str] | None:
        """Return the texts that have no vector yet, or `None` if there is nothing to rank."""
        newest = list(filter(str.strip, dict.fromkeys(texts[-_MAX_TEXTS:])))
        found = zip(newest, self._find(self._texts, newest), strict=True)
        unknown = [text for text, vector in found if not vector]
        with self._lock:
            return [text for text in unknown if _key(text) not in self._refused] if texts else None

    def _fetch(self, query: str, missing: list[str] | None) -> Steps[None]:
        if missing is not None and not any(self._find(self._queries, [query])):
            vector = yield ask("embed_query", query[-_MAX_QUERY_CHARS:])
            self._keep(self._queries, [query], [vector])
        failures: list[Exception] = []
        while missing:
            batch, missing = missing[: self._batch], missing[self._batch :]
            yield from self._embed(batch, failures)

    def _embed(self, batch: list[str], failures: list[Exception]) -> Steps[bool]:
        """Embed a batch or, if it is refused, its halves. Tell whether every text was taken."""
        for _ in range(2 if len(batch) <= _SMALL_BATCH else 1):  # A fault may be in passing.
            try:
                self._keep(self._texts, batch, (yield ask("embed_documents", batch)))
                return True
            except Exception as error:  # Each provider raises its own kinds.
                failures.append(error)
                if len(failures) > _MAX_FAILURES:
                    raise
                yield ask("embed_documents", [_PROBE])  # If the server is down, this ends it all.
        if len(batch) == 1:
            _logger.warning(_ONE_REFUSED, type(failures[-1]).__name__)
            with self._lock:
                self._refused[_key(batch[0])] = True
            return False
        half = (len(batch) + 1) // 2
        first = yield from self._embed(batch[:half], failures)
        if (yield from self._embed(batch[half:], failures)) and first:
            self._batch = min(self._batch, half)
            return True
        return False

    def _find(self, cache: _Cache, texts: Sequence[str]) -> list[bytes]:
        """Return each text's vector, which is empty if the cache has none."""
        keys = list(map(_key, texts))
        with self._lock:
            return [cache.get(key, b"") for key in keys]

    def _keep(self, cache: _Cache, texts: list[str], vectors: list[list[float]]) -> None:
        for text, vector in list(zip(texts, vectors, strict=True)):
            largest = np.abs(vector).max(initial=0)
            if not len(vector) or not np.isfinite(largest):
                raise ValueError("a vector is empty, or holds NaN or infinity")
            steps = np.rint(np.multiply(vector, 127 / (largest or 1))).astype(np.int8)
            with self._lock:
                cache[_key(text)] = steps.tobytes()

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
