"""Generated text, for the benchmarks that need no data."""

import itertools
import random

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

_SENTENCE_WORDS = 12


class Talk:
    """Made-up words, with the frequencies of a language. No two instances share a word."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        letters = "abcdefghijklmnopqrstuvwxyz"
        self._words = ["".join(self._random.choices(letters, k=7)) for _ in range(20_000)]
        self._weights = list(itertools.accumulate(1 / rank for rank in range(20, 20_020)))

    def text(self, words: int) -> str:
        """Return sentences of about two tokens a word."""
        chosen = self._random.choices(self._words, cum_weights=self._weights, k=words)
        starts = range(0, words, _SENTENCE_WORDS)
        return " ".join(" ".join(chosen[at : at + _SENTENCE_WORDS]) + "." for at in starts)

    def history(self, tokens: int) -> list[AnyMessage]:
        """Return turns of 520 tokens."""
        turns = [
            (HumanMessage(self.text(30)), AIMessage(self.text(230))) for _ in range(tokens // 520)
        ]
        return [message for turn in turns for message in turn]
