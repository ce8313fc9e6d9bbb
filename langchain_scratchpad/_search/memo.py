"""A bounded cache of what has been worked out from a text."""

import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from cachetools import LRUCache, cached

_T = TypeVar("_T")
Texts = tuple[str, ...]
# Texts up to each length, and how many of them are kept. The standard library's cache is several
# times as fast as one that weighs its items, and a thread is mostly short texts.
_SHORT_CHARS, _SHORT_TEXTS = 400, 32_768
_MEDIUM_CHARS, _MEDIUM_TEXTS = 4000, 4096
_LONG_TEXTS_CHARS = 16_000_000
_CHARS_AROUND_A_TEXT = 100
_UNSETTLED = 32


def by_text(analyse: Callable[[str], _T]) -> Callable[[str], _T]:
    """Cache a function of a text, for the texts most recently used.

    The key is the text itself. So a result is never stale, and reaches only a caller who already
    has that text, whichever thread or tenant it came from.
    """
    short = functools.lru_cache(_SHORT_TEXTS)(analyse)
    medium = functools.lru_cache(_MEDIUM_TEXTS)(analyse)

    @cached(LRUCache(_LONG_TEXTS_CHARS, getsizeof=lambda kept: kept[0]), lock=threading.Lock())
    def long(text: str) -> tuple[int, _T]:
        return len(text), analyse(text)

    @functools.wraps(analyse)
    def by_size(text: str) -> _T:
        if len(text) <= _SHORT_CHARS:
            return short(text)
        if len(text) <= _MEDIUM_CHARS:
            return medium(text)
        _, result = long(text)
        return result

    return by_size


def by_texts(max_chars: int) -> Callable[[Callable[[Texts], _T]], Callable[[Texts], _T]]:
    """As `by_text`, for a function of several texts, which are kept up to a total size."""

    def decorate(analyse: Callable[[Texts], _T]) -> Callable[[Texts], _T]:
        kept: LRUCache[Texts, tuple[int, _T]] = LRUCache(max_chars, lambda each: each[0])
        lock = threading.Lock()

        @functools.wraps(analyse)
        def remembering(texts: Texts) -> _T:
            with lock:
                found = kept.get(texts)
            if found is None:
                found = sum(map(len, texts)) + _CHARS_AROUND_A_TEXT * len(texts), analyse(texts)
                with lock, suppress(ValueError):  # It is too large to keep.
                    kept[texts] = found
            return found[1]

        return remembering

    return decorate


def settled(texts: Sequence[str]) -> Texts:
    """Return all but the last few texts, as a cache key that stays the same for many turns."""
    return tuple(texts[: len(texts) - len(texts) % _UNSETTLED])
