"""Chooses what a reminder quotes from the messages that a window has cut."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from langchain_core.messages import AIMessage, AnyMessage

from langchain_scratchpad._pad.text import indent
from langchain_scratchpad._prompt.budget import Display
from langchain_scratchpad._prompt.escape import escape
from langchain_scratchpad._prompt.quotes import Quoted, Quotes
from langchain_scratchpad._prompt.transcript import Saying, fingerprint, query_of, read_sayings
from langchain_scratchpad._search.ranking import recall
from langchain_scratchpad._search.values import Span, cover_values
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import terms_of

# Shares of the room that the user's latest message leaves in the window.
_FOR_THE_QUESTION = 0.4
_FOR_THE_TASK = 0.1
_FOR_THE_CALLS = 0.06
_FOR_THE_VALUES = 0.25
_MIN_TOKENS_FOR_VALUES = 1000  # A small window needs as many values as a large one.
_MAX_TOKENS_EACH = 2500  # In a large window, more would only add noise.

_FLOOR = 0.45  # The share of the best passage's score that another needs.
_USERS_WORDS = 2
_CALL_TOKENS = 32
_MAX_CORRECTED = 2  # The best passages only.
_MAX_CORRECTION_CHARS = 300
_CORRECTING = re.compile(
    r"^\W*(?:no|wait|oops)\b|\b(?:sorry|actually|correction|i meant|my mistake|make (?:that|it))\b",
    re.IGNORECASE,
)
_USES = {"user": 1.0, "call": 1.0, "assistant": 0.5}


@dataclass
class Recollection:
    """A history's sayings, and what to bring back of those that are out of view."""

    history: Sequence[AnyMessage]
    numbers: Mapping[int, int]
    """The number by which the search tool knows the message at each position."""

    question: int | None
    room: int
    display: Display
    pad_tools: Collection[str]
    vectors: Vectors | None

    @cached_property
    def sayings(self) -> list[Saying]:
        return read_sayings(self.history, self.pad_tools, self.display.redact)

    def for_a_question(self, shown: Collection[int], said: str) -> Quoted:
        """Return what bears on a new question, unless the reminders have `said` all of it."""
        quotes = Quotes(self.sayings, self.display, self.room)
        quotes.add(self._bearing(shown), self._share(_FOR_THE_QUESTION))
        pieces = [piece for each in quotes.excerpts() for piece in each.split("…")]
        if all(escape(indent(piece.strip())) in said for piece in pieces):
            return Quoted()
        return self._quoted(quotes)

    def after_a_cut(self, shown: Collection[int], in_view: str, budget: int) -> Quoted:
        """Return what the model needs in order to carry on, the most needed first.

        Args:
            shown: The positions of the messages that it still sees whole.
            in_view: The text of all that it still sees.
        """
        quotes = Quotes(self.sayings, self.display, budget)
        gone = [at for at, saying in enumerate(self.sayings) if saying.position not in shown]
        calls = [at for at in gone if self.sayings[at].kind == "call" or self.sayings[at].failed]
        uses_tools = any(self.sayings[at].kind == "result" for at in gone)
        is_new_question = self.question == len(self.history) - 1

        quotes.add(self._latest_step(quotes, shown, budget // 2), budget // 2)
        if is_new_question:
            share = _FOR_THE_QUESTION / 2 if uses_tools else _FOR_THE_QUESTION
            quotes.add(self._bearing(shown), self._share(share))
            # "Yes, please" and "shorter" are about the last reply, and share no word with it.
            for_the_reply = self._share(_FOR_THE_TASK) if quotes.used else self._share(share)
            if gone and self._is_the_last_reply(gone[-1]):
                quotes.add(quotes.ends_of(gone[-1], for_the_reply), for_the_reply)
        for_the_task = self._share(_FOR_THE_TASK)
        asked = [at for at, saying in enumerate(self.sayings) if saying.kind == "user"]
        if asked and asked[0] in gone:
            quotes.add([quotes.start_of(asked[0], min(for_the_task, budget))], for_the_task)
        latest_calls = (quotes.start_of(at, _CALL_TOKENS) for at in reversed(calls))
        quotes.add(latest_calls, max(self._share(_FOR_THE_CALLS), 2 * _CALL_TOKENS))
        if uses_tools:
            in_view = "\n".join([in_view, *quotes.excerpts()])
            quotes.add(
                self._values(gone, in_view),
                max(self._share(_FOR_THE_VALUES), _MIN_TOKENS_FOR_VALUES),
            )
        if not is_new_question:  # The model is still at work on it.
            earlier = self._bearing(shown)
            quotes.add(earlier, self._share(_FOR_THE_QUESTION) // 2)
        return self._quoted(quotes)

    def has_changed(self, quoted: Mapping[str, str]) -> bool:
        """Tell whether a message that was quoted has since been edited, removed or moved."""
        for position, was in quoted.items():
            if not position.isdecimal() or int(position) >= len(self.history):
                return True
            if fingerprint(self.history[int(position)]) != was:
                return True
        return False

    def _bearing(self, shown: Collection[int]) -> Iterator[Span]:
        """Yield the passages that bear on the question. Those in view compete, but are left out."""
        if self.question is None:
            return
        earlier = [saying for saying in self.sayings if saying.position < self.question]
        texts = [saying.text for saying in earlier]
        weights = [_USERS_WORDS if saying.kind == "user" else 1 for saying in earlier]
        query = query_of(self.history[self.question], self.display.redact)
        for rank, hit in enumerate(recall(query, texts, self.vectors, weights, _FLOOR)):
            spans = [Span(hit.source, hit.start, hit.end)]
            if rank < _MAX_CORRECTED:
                spans += _corrections(earlier, spans[0])
            yield from (span for span in spans if earlier[span.source].position not in shown)

    def _is_the_last_reply(self, index: int) -> bool:
        saying = self.sayings[index]
        return saying.kind == "assistant" and saying.position == len(self.history) - 2

    def _latest_step(self, quotes: Quotes, shown: Collection[int], budget: int) -> list[Span]:
        """Return the start of the latest calls and results, if they were too large to keep."""
        last = len(self.history) - 1
        replies = [at for at, message in enumerate(self.history) if isinstance(message, AIMessage)]
        if not replies or replies[-1] in shown or last == self.question:
            return []
        step = [at for at, saying in enumerate(self.sayings) if saying.position >= replies[-1]]
        return [quotes.start_of(at, budget // len(step)) for at in reversed(step)]

    def _values(self, gone: list[int], in_view: str) -> Iterator[Span]:
        texts = [self.sayings[at].text for at in gone]
        uses = [_USES.get(self.sayings[at].kind, 0) for at in gone]
        for span in cover_values(texts, uses, in_view):
            yield Span(gone[span.source], span.start, span.end)

    def _share(self, share: float) -> int:
        return min(int(share * self.room), _MAX_TOKENS_EACH)

    def _quoted(self, quotes: Quotes) -> Quoted:
        sources = {str(at): fingerprint(self.history[at]) for at in sorted(quotes.positions())}
        return Quoted(quotes.lines(self.numbers), sources)


def _corrections(sayings: Sequence[Saying], said: Span) -> list[Span]:
    """Return the user's short, later messages that may correct a passage, the latest first.

    A correction seldom has the question's words. It is the user's next message or repeats a word of
    the passage, and it says that it is one or repeats a figure.
    """
    terms = set(terms_of(sayings[said.source].text[said.start : said.end]))
    later = [at for at in range(said.source + 1, len(sayings)) if sayings[at].kind == "user"]
    found = []
    for at in later:
        text, is_next = sayings[at].text, at == later[0]
        if len(text) > _MAX_CORRECTION_CHARS:
            continue
        if _says_it_corrects(text):
            corrects = is_next or not terms.isdisjoint(terms_of(text))
        else:
            corrects = is_next and any(map(str.isdecimal, terms.intersection(terms_of(text))))
        if corrects:
            found.append(Span(at, 0, len(text)))
    return found[::-1][:_MAX_CORRECTED]


@functools.lru_cache(maxsize=8192)
def _says_it_corrects(text: str) -> bool:
    return _CORRECTING.search(text) is not None
