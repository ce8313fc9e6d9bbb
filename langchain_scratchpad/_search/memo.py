"""A bounded cache of what has been worked out from a text.

All analyses share one budget, in two generations. When the newer is full, the older is dropped. So
a result stays for as long as it is used once in each generation, and a hit is one dict lookup.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

_T = TypeVar("_T")

_GENERATION_CHARS = 24_000_000
_CHARS_AROUND_A_TEXT = 200


class _Memo(dict[str, _T]):
    """One analysis's results, by text: those of the newer generation."""

    _all: ClassVar[list["_Memo[Any]"]] = []
    _chars = 0
    _lock = threading.Lock()

    def __init__(self, analyse: Callable[[str], _T], weight: int) -> None:
        self._analyse, self._weight = analyse, weight
        self.older: dict[str, _T] = {}
        self._all.append(self)

    def __missing__(self, text: str) -> _T:
        result = self.older.pop(text, ...)
        if result is ...:
            result = self._analyse(text)
        with self._lock:
            _Memo._chars += self._weight * len(text) + _CHARS_AROUND_A_TEXT
            if _Memo._chars > _GENERATION_CHARS:
                _Memo._chars = 0
                for memo in self._all:
                    memo.older = memo.copy()
                    memo.clear()
            self[text] = result
        return result


def by_text(analyse: Callable[[str], _T], weight: int = 1) -> Callable[[str], _T]:
    """Cache a function of a text, for the texts most recently used.

    The key is the text itself. So a result is never stale, and reaches only a caller who already
    has that text, whichever thread or tenant it came from.

    Args:
        weight: About how many times its text's memory an entry takes.
    """
    return _Memo(analyse, weight).__getitem__


def by_text_weighing(weight: int) -> Callable[[Callable[[str], _T]], Callable[[str], _T]]:
    """Return `by_text` as a decorator for a function whose results are larger than their texts."""
    return functools.partial(by_text, weight=weight)
