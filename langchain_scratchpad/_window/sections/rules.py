"""The user's standing rules, for when they have said more than fits."""

import re
from collections.abc import Iterator, Sequence

from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._search.passages import sentences_of
from langchain_scratchpad._window.pack import Group, Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote

# Each with how sure a sign it is. An order starts its clause: "I never knew" gives none.
_CLAUSE = r"(?:^\W*|[,;:] |\b(?:please|but|and|also|so|just|you|to|we) )"
_SIGNS = [
    (3, r"\b(?:from now on|going forward|in (?:the )?future,|at all times|under no circumstances)"),
    (3, rf"{_CLAUSE}(?:always|never)\b(?! mind)"),
    (3, r"(?:^\W*|\b(?:please|but|also) )(?:do not|don['\u2019]t)\b(?! worry)"),
    (2, rf"{_CLAUSE}(?:only|avoid|make sure|remember|stop)\b"),
    (2, r"\b(?:you (?:must|should|may not|are not to)|whenever|every time|call me)\b"),
    (2, r"\b(?:every|each|all|your) (?:answer|reply|replies|response|message)s?\b"),
    (2, r"^\W*(?:please )?(?:answer|reply|respond|speak) (?:only )?(?:in|with)\b"),
    (1, r"\bi(?:['\u2019]d)? (?:prefer|hate|dislike|can['\u2019]?t (?:eat|stand))|\ballergic\b"),
]
_PATTERNS = [(weight, re.compile(pattern, re.IGNORECASE)) for weight, pattern in _SIGNS]


def offer(pack: Pack) -> Offer:
    """Give the sentences that read as rules: the surest first, and of equals the latest."""
    return _rules(pack), pack.share(POLICY.rules)


def _rules(pack: Pack) -> Iterator[Group]:
    found = [
        (weight, event.position, Quote(event, start, end, "rule", weight))
        for event in pack.said
        for weight, start, end in _rules_in(event.text)
    ]
    seen = set()
    for *_, quote in sorted(found, reverse=True):
        if (text := quote.event.text[quote.start : quote.end].strip()) not in seen:
            seen.add(text)
            yield [quote]


@by_text
def _rules_in(text: str) -> Sequence[tuple[int, int, int]]:
    rules = []
    for start, end in sentences_of(text):
        sentence = text[start:end]
        weight = max((each for each, sign in _PATTERNS if sign.search(sentence)), default=0)
        if weight:
            is_short = len(text) <= POLICY.short_message_chars
            rules.append((weight, 0, len(text)) if is_short else (weight, start, end))
    return rules
