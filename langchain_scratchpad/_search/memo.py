"""A bounded cache of what has been worked out from a text."""

import functools
import threading
from collections.abc import Callable
from typing import TypeVar

from cachetools import LRUCache, cached

_T = TypeVar("_T")
# Texts up to each length, and how many of them are kept. The standard library's cache is several
# times as fast as one that weighs its items, and a thread is mostly short texts.
_SHORT_CHARS, _SHORT_TEXTS = 400, 32_768
_MEDIUM_CHARS, _MEDIUM_TEXTS = 4000, 4096
_LONG_TEXTS_CHARS = 16_000_000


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
