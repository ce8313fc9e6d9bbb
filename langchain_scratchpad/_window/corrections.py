"""What must come with a quote, because it may take the quote back or replace it."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._search.passages import passages_of, sentences_of
from langchain_scratchpad._search.words import terms_of
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote, Stretch

_CORRECTING = re.compile(
    r"^\W*(?:no|wait|oops|stop)\b|\b(?:sorry|actually|correction|i meant|my mistake"
    r"|make (?:that|it)|(?<!n't )(?<!not )forget|ignore|disregard|scratch that|never ?mind|cancel"
    r"|take (?:that|it) back|no longer|any ?more|instead|changed? (?:my mind|of plan)"
    r"|was wrong|not true|from now on|you (?:can|may) now)\b",
    re.IGNORECASE,
)


class Corrections:
    """The user's messages, indexed to find those that may correct something earlier.

    A correction seldom has the words of a later question. It is the user's next message or repeats
    an uncommon word, and it says that it corrects. A short message that repeats a rare word or, at
    once, a figure is taken for one in any language.
    """

    def __init__(self, events: Sequence[Event]) -> None:
        self._said = [event for event in events if event.kind == "user"]
        self._positions = [event.position for event in self._said]

    def of(self, quote: Quote) -> list[Quote]:
        """Return the corrections of a quote, and theirs in turn."""
        found: dict[Event, Quote] = {}
        waiting = [quote]
        while waiting and len(found) < POLICY.max_corrections:
            for each in self._directly_of(waiting.pop()):
                if each.event not in found and len(found) < POLICY.max_corrections:
                    found[each.event] = each
                    waiting.append(each)
        return list(found.values())

    def _directly_of(self, quote: Quote) -> Iterator[Quote]:
        """Yield them: the user's next message, and then the latest first."""
        first = bisect_right(self._positions, quote.event.position)
        if first == len(self._said):
            return
        terms = set(terms_of(quote.event.text[quote.start : quote.end]))
        is_the_users, following = quote.event.kind == "user", self._said[first]
        if len(following.text) <= POLICY.max_correction_chars:
            figures = filter(str.isdecimal, terms.intersection(terms_of(following.text)))
            if _correcting(following.text) or (is_the_users and any(figures)):
                yield Quote(following, 0, len(following.text), "correction")

        most = max(POLICY.rare_word, POLICY.uncommon_word * len(self._said))
        shared: dict[int, set[str]] = defaultdict(set)
        for term in terms & self._having.keys():
            for index in self._having[term] if len(self._having[term]) <= most else ():
                if index >= first:
                    shared[index].add(term)
        for index in sorted(shared, reverse=True):
            event = self._said[index]
            is_rare = any(len(self._having[term]) <= POLICY.rare_word for term in shared[index])
            if is_the_users and is_rare and len(event.text) <= POLICY.short_message_chars:
                yield Quote(event, 0, len(event.text), "correction")
                continue
            for start, end in _correcting(event.text):
                if not shared[index].isdisjoint(terms_of(event.text[start:end])):
                    yield Quote(event, start, end, "correction")
                    break

    @cached_property
    def _having(self) -> dict[str, list[int]]:
        having: dict[str, list[int]] = defaultdict(list)
        for index, event in enumerate(self._said):
            for term in _terms_in(event.text):
                having[term].append(index)
        return having


@by_text
def _terms_in(text: str) -> frozenset[str]:
    return frozenset(term for passage in passages_of(text) for term in passage.counts)


@by_text
def _correcting(text: str) -> Sequence[Stretch]:
    """Return each sentence that says that it corrects something or, of a short message, all."""
    saying = [each for each in sentences_of(text) if _CORRECTING.search(text[slice(*each)])]
    return [(0, len(text))] if saying and len(text) <= POLICY.short_message_chars else saying
