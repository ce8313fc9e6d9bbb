"""`token_counter=`: the user's function, in the one form that the rest needs."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from cachetools import LRUCache, cached
from langchain_core.messages import HumanMessage

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._text.measure import digest

_FIX = "Write `token_counter=model.get_num_tokens`, or leave it out."
_TEXTS_KEPT = 100_000


class TokenCounter:
    """Counts each text once, with a function of text or with one of LangChain's, of messages."""

    def __init__(self, given: Callable[[Any], int]) -> None:
        if not callable(given):
            raise ScratchpadError(
                f"token_counter takes a function from text to a number, not {quote(given)}. {_FIX}"
            )
        self._given, self._takes_messages = given, False
        self._count = cached(LRUCache(_TEXTS_KEPT), key=digest, lock=threading.Lock())(self._ask)

    def __call__(self, text: str) -> int:
        return self._count(text) if text else 0

    def _ask(self, text: str) -> int:
        if self._takes_messages:
            return max(math.ceil(self._given([HumanMessage(text)]) - self._least) + 1, 1)
        try:
            tokens = math.ceil(self._given(text))
            if tokens <= 4 * len(text) or not self._reads_messages:
                return tokens
        except (AttributeError, TypeError, ValueError):
            if not self._reads_messages:
                raise
        self._takes_messages = True  # It failed on a string, or took each character for a message.
        return self._ask(text)

    @cached_property
    def _reads_messages(self) -> bool:
        with suppress(Exception):
            return self._given([HumanMessage("word " * 100)]) > 50
        return False

    @cached_property
    def _least(self) -> int:
        """What it counts for a message of one token. Some providers refuse an empty one."""
        return self._given([HumanMessage(".")])


def counter_of(given: Callable[[Any], int] | None) -> TokenCounter | None:
    """Return the counter for an option, if it is set."""
    return given if given is None or isinstance(given, TokenCounter) else TokenCounter(given)
