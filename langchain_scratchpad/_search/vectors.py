"""`embeddings=`: vectors are fetched before a ranking, which then only looks them up."""

import asyncio
import hashlib
import logging
import math
import threading
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cachetools import LRUCache
from langchain_core.embeddings import Embeddings

from langchain_scratchpad._errors import ScratchpadError, quote

_logger = logging.getLogger("langchain_scratchpad")
_BATCH = 96  # The smallest limit among the large providers.
_MAX_TEXTS = 20_000
_MAX_QUERIES = 1024
_MAX_QUERY_CHARS = 2000


class Vectors:
    """An embedding model, and a bounded cache of its vectors, keyed by a digest of the text."""

    def __init__(self, embeddings: Embeddings) -> None:
        if not isinstance(embeddings, Embeddings):
            raise ScratchpadError(
                f"embeddings takes a LangChain Embeddings object, not {quote(embeddings)}. "
                'Write `embeddings=init_embeddings("provider:model")`.'
            )
        self._embeddings = embeddings
        self._texts: LRUCache[bytes, array[float]] = LRUCache(_MAX_TEXTS)
        self._queries: LRUCache[bytes, array[float]] = LRUCache(_MAX_QUERIES)
        self._lock = threading.Lock()
        self._is_failing = False

    def fetch(self, query: str, texts: Sequence[str]) -> None:
        """Embed what is not in the cache. A failure is logged, and leaves the ranking to words."""
        if not texts:
            return
        with self._falling_back():
            for batch in self._missing(texts):
                self._keep(self._texts, batch, self._embeddings.embed_documents(batch))
            if self._find(self._queries, query) is None:
                vector = self._embeddings.embed_query(query[-_MAX_QUERY_CHARS:])
                self._keep(self._queries, [query], [vector])

    async def afetch(self, query: str, texts: Sequence[str]) -> None:
        """The async form of `fetch`."""
        if not texts:
            return
        with self._falling_back():
            for batch in await asyncio.to_thread(self._missing, texts):
                self._keep(self._texts, batch, await self._embeddings.aembed_documents(batch))
            if self._find(self._queries, query) is None:
                vector = await self._embeddings.aembed_query(query[-_MAX_QUERY_CHARS:])
                self._keep(self._queries, [query], [vector])

    def similarities(self, query: str, texts: Sequence[str]) -> dict[int, float]:
        """Return the cosine similarity to the query of each text that has a vector, by position."""
        found = self._find(self._queries, query)
        if found is None:
            return {}
        asked, similarities = tuple(found), {}
        for position, text in enumerate(texts):
            vector = self._find(self._texts, text)
            if vector is not None and len(vector) == len(asked):
                similarities[position] = 1 - math.dist(asked, vector) ** 2 / 2  # Unit vectors.
        return similarities

    def _missing(self, texts: Sequence[str]) -> list[list[str]]:
        newest = dict.fromkeys(texts[-_MAX_TEXTS:])
        missing = [
            text for text in newest if text.strip() and self._find(self._texts, text) is None
        ]
        return [missing[at : at + _BATCH] for at in range(0, len(missing), _BATCH)]

    def _find(self, cache: "LRUCache[bytes, array[float]]", text: str) -> "array[float] | None":
        key = _key(text)
        with self._lock:
            return cache.get(key)

    def _keep(
        self, cache: "LRUCache[bytes, array[float]]", texts: list[str], vectors: list[list[float]]
    ) -> None:
        for text, vector in list(zip(texts, vectors, strict=True)):
            length = math.hypot(*vector)
            if not math.isfinite(length):
                raise ValueError("a vector holds NaN or infinity")
            unit = array("f", [each / length for each in vector] if length else [])
            with self._lock:
                cache[_key(text)] = unit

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
