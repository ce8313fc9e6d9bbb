"""What must come with a quote, because it may take the quote back or replace it."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from langchain_scratchpad._search.memo import by_text, by_texts, settled
from langchain_scratchpad._search.passages import sentences_of
from langchain_scratchpad._search.words import terms_of
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote, Stretch

_CORRECTING = re.compile(
    r"^\W*(?:no|wait|oops|stop)\b|\b(?:sorry|actually|correction|i meant|my mistake"
    r"|make (?:that|it)|(?<!n't )(?<!not )forget|ignore|disregard|scratch that|never ?mind|cancel"
    r"|take (?:that|it) back|no longer|any ?more|instead|changed? (?:my mind|of plan)"
    r"|after all|(?:delete|erase|remove) (?:that|what i|the \w+ (?:info|details))\w*"
    r"|was wrong|not true|from now on|you (?:can|may) now)\b",
    re.IGNORECASE,
)
# A fact that people often change, and how they say so without any of its words.
_CHANGES = [
    (frozenset(terms_of(subject)), re.compile(news, re.IGNORECASE))
    for subject, news in {
        "live home address based flat apartment house 住 wohne vivo habite живу": (
            r"\b(?:mov(?:ed|ing) (?:to|back|house|in|out)|relocated|new place|gezogen|mudé)\b"
            "|déménag|переехал|搬|引っ越"
        ),
        "work job employer company boss": (
            r"\b(?:new job|joined|quit|resigned|hired|promoted|retired|laid off|started at)\b"
        ),
        "drive car phone laptop": r"\b(?:sold|traded|switched to|replaced|upgraded|bought an?)\b",
        "married wife husband partner girlfriend boyfriend single": "divorced|broke up|engaged",
        "study student school university": "graduated|dropped out|transferred",
    }.items()
]


class Corrections:
    """The user's messages, indexed to find those that may correct something earlier.

    A correction seldom has the words of a later question. It is the user's next message or repeats
    an uncommon word, and it says that it corrects. A short message that repeats a rare word or, at
    once, a figure is taken for one in any language.
    """

    def __init__(self, said: Sequence[Event]) -> None:
        self._said = said
        self._positions = [event.position for event in self._said]
        share = int(POLICY.uncommon_word * len(said))
        self._most = max(POLICY.rare_word, min(share, POLICY.max_uncommon))

    def of(self, quote: Quote) -> list[Quote]:
        """Return the corrections of a quote, and theirs in turn."""
        found: dict[Event, Quote] = {}
        waiting = [quote]
        while waiting and len(found) < POLICY.max_corrections:
            for each in self._directly_of(waiting.pop()):
                if each.event not in found:
                    found[each.event] = each
                    waiting.append(each)
                if len(found) == POLICY.max_corrections:
                    break
        return list(found.values())

    def _directly_of(self, quote: Quote) -> Iterator[Quote]:
        """Yield them: the user's next message, and then the latest first."""
        first = bisect_right(self._positions, quote.event.position)
        if first == len(self._said):
            return
        terms = terms_in(quote.event.text[quote.start : quote.end])
        is_the_users, following = quote.event.kind == "user", self._said[first]
        if (
            _are_together(quote.event, following)
            and len(following.text) <= POLICY.max_correction_chars
        ):
            figures = filter(str.isdecimal, terms & terms_in(following.text))
            is_short = len(following.text) <= POLICY.short_message_chars
            if is_the_users and is_short and any(figures):
                yield Quote(following, 0, len(following.text), "correction")
            yield from (Quote(following, *at, "correction") for at in correcting(following.text))

        for nearby in self._said[first + 1 : first + POLICY.nearby_messages]:
            is_short = len(nearby.text) <= POLICY.short_message_chars
            if is_the_users and is_short and _are_together(quote.event, nearby):
                yield from (Quote(nearby, *each, "correction") for each in correcting(nearby.text))

        is_asked = is_the_users and quote.reason == "question"
        for kind, (subject, _) in enumerate(_CHANGES):
            if is_asked and quote.score >= POLICY.strong_match and subject & terms:
                news = ((each, _news_in(each.text)[kind]) for each in reversed(self._said[first:]))
                latest = islice(((each, at) for each, at in news if at), 2)
                yield from (Quote(event, *at, "correction") for event, at in latest)

        earlier, newest = self._index
        having = ((term, earlier.get(term, []), newest.get(term, [])) for term in terms)
        uncommon = {
            term: old + new for term, old, new in having if len(old) + len(new) <= self._most
        }
        later = {at for found in uncommon.values() for at in found if at >= first}
        for event in (self._said[at] for at in sorted(later, reverse=True)):
            if len(event.text) > POLICY.short_message_chars and not correcting(event.text):
                continue
            shared = uncommon.keys() & terms_in(event.text)
            rare = {term for term in shared if len(uncommon[term]) <= POLICY.rare_word}
            if is_the_users and rare and len(event.text) <= POLICY.short_message_chars:
                yield Quote(event, 0, len(event.text), "correction")
                continue
            for start, end in correcting(event.text):
                said = shared & terms_in(event.text[start:end])
                if said & rare or (said and end - start <= POLICY.short_message_chars):
                    yield Quote(event, start, end, "correction")
                    break

    @cached_property
    def _index(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        texts = [event.text for event in self._said]
        most = settled(texts)
        return _kept_index(most), _index_of(texts[len(most) :], len(most))


def _are_together(one: Event, other: Event) -> bool:
    """Tell whether two events are of one conversation."""
    return (one.origin and one.origin.conversation) == (other.origin and other.origin.conversation)


def _index_of(texts: Sequence[str], first: int = 0) -> dict[str, list[int]]:
    """Return, by term, the texts that have it."""
    having = defaultdict(list)
    for at, text in enumerate(texts, first):
        for term in terms_in(text):
            having[term].append(at)
    return having


_kept_index = by_texts(8_000_000)(_index_of)


@by_text
def terms_in(text: str) -> frozenset[str]:
    """Return a text's distinct terms."""
    return frozenset(terms_of(text))


@by_text
def correcting(text: str) -> Sequence[Stretch]:
    """Return each sentence that says that it corrects something or, of a short message, all."""
    saying = [each for each in sentences_of(text) if _CORRECTING.search(text[slice(*each)])]
    return [(0, len(text))] if saying and len(text) <= POLICY.short_message_chars else saying


@by_text
def _news_in(text: str) -> Sequence[Stretch | None]:
    """Return the first sentence that tells of each kind of change."""
    return [
        next((each for each in sentences_of(text) if news.search(text, *each)), None)
        for _, news in _CHANGES
    ]
