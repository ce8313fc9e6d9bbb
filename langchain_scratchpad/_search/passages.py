"""Cuts a text into passages, and finds those that state a rule or report an error.

A sentence is scored as a rule by its cue words, its form, whether it names something exact, and
whether it restates an earlier rule.
"""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from langchain_scratchpad._search.words import terms_of
from langchain_scratchpad._text import by_text

PASSAGE_CHARS = 400
# Where to end a passage, from the best place to the worst.
_BREAKS = (("\n",), (". ", "? ", "! ", "。"), (", ", "; ", "，"), (" ",))  # noqa: RUF001
_GAP = re.compile(r"\s")
_SENTENCE_END = re.compile(r"(?:[.?!؟۔][\"')]?\s|[\n。？！।])\s*")  # noqa: RUF001

# The marks of logs, compilers and APIs. A bare "error" is as likely to be code, or a test's name.
_TROUBLE = re.compile(
    r"(?:\b|(?<=\dm))"  # Or after a terminal's code for a colour.
    r"(?:FAIL(?:ED|URE)?|ERROR|FATAL|CRITICAL|PANIC|Traceback|panicked|Segmentation fault)\b"
    r"|(?:Error|Exception|\berror(?: TS\d{1,5}|\[\w{1,9}\])?|\bfatal|\bpanic|\bERR!): "
    r"|\b(?:[1-9]\d{0,6} (?:failed|failing)|not ok|exit(?:ed with)? (?:code|status) [1-9])"
    r"|(?i:\b(?:declined|denied|refused|rejected|timed out)\b|[\"'](?:failed|error)[\"'])|[✗✘✕]"
)
_MARGIN_CHARS = 150
_MAX_LINES = 100  # With one mark.
_FIGURES = re.compile(r"\d+")

_SURE = 3
_LEAST = 2  # The weight that a rule needs.
_RESTATED = 0.5  # The share of its terms that a later form of a rule has.
_BRIEF_CHARS = 60
_UNSETTLED = 32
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


def passages_of(text: str) -> list[tuple[int, int]]:
    """Return where each passage starts and ends: at a line's or a sentence's end, if it can."""
    passages, start = [], 0
    while start < len(text):
        end = opening_to(text, start + PASSAGE_CHARS, start)
        passages.append((start, end))
        start = end
    return passages


def opening_to(text: str, limit: int, start: int = 0) -> int:
    """Return the end of the last line or sentence before `limit`, or else a break between words."""
    if limit >= len(text):
        return len(text)
    line = text.rfind("\n", (start + limit) // 2, limit) + 1
    ends = [line] if line else [each.end() for each in _SENTENCE_END.finditer(text, start, limit)]
    return ends[-1] if ends else break_before(text, start, limit)


def closing_from(text: str, size: int) -> int:
    """Return the start of a text's last lines or sentences, within `size` characters."""
    if size >= len(text):
        return 0
    found = _SENTENCE_END.search(text, max(len(text) - size - 2, 0), len(text.rstrip()))
    return found.end() if found else break_after(text, len(text) - size)


def ends_within(text: str, size: int) -> list[tuple[int, int]]:
    """Return a text's first and last sentences. Only a very long sentence is shown in part."""
    if size >= len(text):
        return [(0, len(text))]
    end, start = opening_to(text, size * 3 // 5), closing_from(text, size * 2 // 5)
    earliest = max(len(text) - PASSAGE_CHARS, 0)
    starts = [each.end() for each in _SENTENCE_END.finditer(text, earliest, len(text.rstrip()))]
    if starts and start > starts[-1]:
        end, start = opening_to(text, size), len(text)
    return [(0, end), (start, len(text))]


def break_before(text: str, start: int, limit: int) -> int:
    """Return the best place to end a stretch of text, in the second half of what is allowed."""
    if limit >= len(text):
        return len(text)
    earliest = (start + limit) // 2
    for marks in _BREAKS:
        found = max(text.rfind(mark, earliest, limit) for mark in marks)
        if found >= 0:
            return found + 1
    return limit


def break_after(text: str, earliest: int) -> int:
    """Return a place to start a stretch of text that is not inside a word."""
    gap = _GAP.search(text, earliest, earliest + 100)
    return gap.end() if gap else earliest


@by_text
def sentences_of(text: str) -> Sequence[tuple[int, int]]:
    """Return where each sentence or line starts and ends. A long one is split as passages are."""
    sentences, start = [], 0
    while start < len(text):
        found = _SENTENCE_END.search(text, start, start + PASSAGE_CHARS)
        end = found.end() if found else break_before(text, start, start + PASSAGE_CHARS)
        sentences.append((start, end))
        start = end
    return sentences


@by_text
def troubles_in(text: str) -> Sequence[tuple[int, int]]:
    """Return the lines that report a failure, taking turns by kind, such as `FAILED`.

    Of lines that differ only in figures, that is the first.
    """
    by_mark: dict[str, dict[str, tuple[int, int]]] = {}
    end = 0
    while found := _TROUBLE.search(text, end):
        start, end = line_around(text, *found.span())
        lines = by_mark.setdefault(_FIGURES.sub("", found[0]), {})
        if len(lines) < _MAX_LINES:
            lines.setdefault(_FIGURES.sub("", text[start:end]), (start, end))
    rarest_first = sorted((each.values() for each in by_mark.values()), key=len)
    return list(filter(None, chain(*zip_longest(*rarest_first))))


def line_around(text: str, start: int, end: int) -> tuple[int, int]:
    """Return the line that a stretch is on or, of a long line, the words around it."""
    earliest, latest = max(start - _MARGIN_CHARS, 0), min(end + 2 * _MARGIN_CHARS, len(text))
    before = text.rfind("\n", earliest, start)
    if before < 0 and earliest:
        before = max(text.find(" ", earliest, start), earliest)
    after = text.find("\n", end, latest)
    if after < 0 and latest < len(text):
        after = max(text.rfind(" ", end, latest), end)
    return before + 1, len(text) if after < 0 else after


class _Standing(NamedTuple):
    """A sentence, and how much it reads as a rule."""

    start: int
    end: int
    weight: float
    terms: frozenset[int]


@by_text
def _sentences_with_weights(text: str) -> Sequence[_Standing]:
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
            found.append(_Standing(start, end, weight, frozenset(terms_of(sentence))))
        elif weight >= _SURE:
            found.append(_Standing(start, end, weight - 0.5, frozenset()))
    return found


def rules_in(said: Sequence[str]) -> list[tuple[int, _Standing]]:
    """Return each sentence that reads as a rule, with the index of its message.

    A later sentence with most of a rule's terms counts as that rule does, cue or no cue.
    """
    settled = len(said) - len(said) % _UNSETTLED  # These make one cache key for many turns.
    said = [text.replace("\0", " ") for text in said]
    rules, _ = _with_more(*_rules_in("\0".join(said[:settled])), said[settled:], settled)
    return rules


_Rules = tuple[list[tuple[int, _Standing]], dict[int, list[_Standing]]]
"""Those found so far and, by term, the latest sure ones."""


@by_text
def _rules_in(joined: str) -> _Rules:
    return _with_more([], {}, joined.split("\0"), 0)


def _with_more(
    rules: list[tuple[int, _Standing]],
    sure: dict[int, list[_Standing]],
    said: Sequence[str],
    first: int,
) -> _Rules:
    rules, sure = list(rules), dict(sure)
    for index, text in enumerate(said, first):
        for sentence in _sentences_with_weights(text):
            _, _, weight, terms = sentence
            known = [sure[term] for term in terms if term in sure]
            least = max(_RESTATED * len(terms), 2)
            for rule in chain.from_iterable(known) if len(known) >= least else ():
                if len(terms & rule.terms) >= max(least, _RESTATED * len(rule.terms)):
                    weight = max(weight, rule.weight)
            if weight >= _LEAST:
                rules.append((index, sentence._replace(weight=weight)))
            for term in terms if sentence.weight >= _SURE else ():
                sure[term] = [*sure.get(term, [])[-3:], rules[-1][1]]
    return rules, sure
