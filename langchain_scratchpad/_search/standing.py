"""How much a sentence of the user's reads as a rule or a preference that is meant to stand.

Cue words are one sign. The others are its form, whether it names something exact, and whether it
restates a rule.
"""

import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from langchain_scratchpad._search.memo import Texts, by_text, by_texts, settled
from langchain_scratchpad._search.passages import sentences_of
from langchain_scratchpad._search.words import terms_of

SURE = 3
_LEAST = 2  # The weight that a rule needs.
_RESTATED = 0.5  # The share of its terms that a later form of a rule has.
_BRIEF_CHARS = 60
_MAX_CHARS = 6000  # Of a longer message, which is a paste, only the ends are the user's words.
# An order starts its clause: "I never knew" gives none.
_CLAUSE = r"(?:^\W{0,9}|[,;:] |\b(?:please|but|and|also|so|just|you|to|we) )"
_ORDERS = (
    "use|start|end|begin|add|include|keep|put|name|write|format|prefix|follow|apply|call|address"
    "|hold|refer|spell|import|mark|sign|ask|check|run|leave|skip|limit|treat|assume|stick"
)
_FOR_THE_FUTURE = (
    r"from (?:now|here) on|(?:going|moving) forward|in (?:the )?future,|at all times|henceforth"
    r"|under no circumstances|for the rest of|ab (?:jetzt|sofort)|a partir de (?:ahora|agora)"
    r"|de ahora en adelante|d[ée]sormais|d'ora in poi|отныне|впредь"
)
_ALWAYS_OR_NEVER = (
    r"\b(?:immer|nie(?:mals)?|siempre|nunca|toujours|jamais|sempre|altijd|nooit|всегда|никогда)\b"
    r"|总是|请用|始终|永远|不要|以后|今后|必须|必ず|絶対|今後|常に|항상|절대|앞으로"
)
_SIGNS = [
    (3, rf"\b(?:{_FOR_THE_FUTURE})"),
    (3, rf"{_CLAUSE}(?:always|never)\b(?! (?:mind|know|feel free|hesitate))"),
    (3, r"(?:^\W{0,9}|\b(?:please|but|also) )(?:do not|don.t)\b(?! (?:worry|hesitate|be afraid))"),
    (
        3,
        r"\b(?:intolerant|i(?:.m| am) (?:an? )?(?:veg|diabetic|pregnant))",
    ),
    (2.5, r"\b(?:(?:we|you) (?:must|should|may|can)(?: ?not|n?.t)|must never|off.limits)\b"),
    (2.5, r"\b(?:i (?:do not|don.t) want you|(?:ask|tell|warn|check with) me (?:before|first))\b"),
    (2, r"\b(?:(?:until|unless) i (?:say|approve|confirm|tell|have)|without (?:asking|my))\b"),
    (2, r"(?<!\bi )(?<!we )(?<!they )\b(?:do not|don.t) (?:use|touch|change|send|add|run)"),
    (3, r"\ball?[eé]rgi|аллерги|过敏|過敏|アレルギー|알레르기"),
    (2.5, _ALWAYS_OR_NEVER),
    (2, r"\b(?:i|we)(?:.d| would| now| really| also)? (?:want|need|like|expect|ask) you to\b"),
    (2, rf"{_CLAUSE}(?:only|avoid|make sure|be sure|ensure|remember to|stop)\b"),
    (2, r"\b(?:you (?:must|should|may not|are not to)|whenever|every time|call me)\b"),
    (2, r"\b(?:every|each|all|your) (?:answer|reply|replies|response|message)s?\b"),
    (2.5, r"\b(?:(?:switch|go)(?:ing)? back to|let.s (?:go with|stick)|you (?:can|may) now)\b"),
    (2.5, r"\bi (?:\w+ ){1,3}(?:again|these days)\b|\bi(?:.m| am)? no longer\b"),
    (2, r"\bi (?:always|never)\b"),
    (2.5, r"^\W{0,9}(?:please )?(?:answer|reply|respond|speak) (?:only )?(?:in|with)\b"),
    (
        2.5,
        r"\b(?:i|we)(?:.d| would| really| strongly| much| now| just| absolutely)? (?:prefer|rather"
        r"|hate|dislike|avoid|never (?:eat|drink|use)|(?:do not|don.t) (?:like|eat|drink|enjoy|use)"
        r"|can(?:not|.t) (?:eat|stand|have))\b|\bmy favou?rite\b|\bnot a fan\b",
    ),
    (1, rf"{_CLAUSE}(?:{_ORDERS})\b|\b(?:should|must)\b"),
]
_PATTERNS = [(weight, re.compile(pattern)) for weight, pattern in _SIGNS]
_FOR_ALL = re.compile(r"\b(?:all|every|each|any)\b")
_EXACT = re.compile(
    r"""(?<!\w)['"`\u2018\u201c«「][^\n'"`]{1,40}['"`\u2019\u201d»」](?!\w)|\w_|_\w"""
)
_ASKS = ("?", "\uff1f")


class Standing(NamedTuple):
    """A sentence, and how much it reads as a rule."""

    start: int
    end: int
    weight: float
    terms: frozenset[str]


@by_text
def sentences_with_weights(text: str) -> Sequence[Standing]:
    """Return a message's sentences that could be rules, each with the weight of its signs."""
    found = []
    for start, end in sentences_of(text):
        if _MAX_CHARS // 2 < start < len(text) - _MAX_CHARS // 2:
            continue
        sentence = text[start:end].strip().lower()
        signs = [weight for weight, sign in _PATTERNS if sign.search(sentence)]
        weight = max(signs, default=0) + (len(signs) > 1) / 2
        if signs:
            weight += len(text) <= _BRIEF_CHARS  # A message that is nothing else.
            weight += bool(_FOR_ALL.search(sentence)) + 1.5 * bool(_EXACT.search(sentence))
        if not sentence.endswith(_ASKS):
            found.append(Standing(start, end, weight, frozenset(terms_of(sentence))))
        elif weight >= SURE:
            found.append(Standing(start, end, weight - 0.5, frozenset()))
    return found


def rules_in(said: Sequence[str]) -> list[tuple[int, Standing]]:
    """Return each sentence that reads as a rule, with the index of its message.

    A later sentence with most of a rule's terms counts as that rule does, cue or no cue.
    """
    most = settled(said)
    rules, _ = _with_more(*_rules_in(most), said[len(most) :], len(most))
    return rules


_Rules = tuple[list[tuple[int, Standing]], dict[str, list[Standing]]]
"""Those found so far and, by term, the latest sure ones."""


@by_texts(8_000_000)
def _rules_in(said: Texts) -> _Rules:
    return _with_more([], {}, said, 0)


def _with_more(
    rules: list[tuple[int, Standing]],
    sure: dict[str, list[Standing]],
    said: Sequence[str],
    first: int,
) -> _Rules:
    rules, sure = list(rules), dict(sure)
    for index, text in enumerate(said, first):
        for sentence in sentences_with_weights(text):
            _, _, weight, terms = sentence
            known = [sure[term] for term in terms if term in sure]
            least = max(_RESTATED * len(terms), 2)
            for rule in chain.from_iterable(known) if len(known) >= least else ():
                if len(terms & rule.terms) >= max(least, _RESTATED * len(rule.terms)):
                    weight = max(weight, rule.weight)
            if weight >= _LEAST:
                rules.append((index, sentence._replace(weight=weight)))
            for term in terms if sentence.weight >= SURE else ():
                sure[term] = [*sure.get(term, [])[-3:], rules[-1][1]]
    return rules, sure
