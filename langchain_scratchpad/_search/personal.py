"""Finds where users tell of themselves, or ask about their last conversation."""

import re
from collections.abc import Iterable, Sequence

from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._search.standing import is_passing, sentences_with_weights
from langchain_scratchpad._search.words import terms_of

_MAX_CHARS = 200
_THEIRS = (
    "wife|husband|partner|sons?|daughters?|kids?|child|children|baby|brothers?|sisters?|dogs?|cats?"
)
# A state, and not a wish: "I need a taxi" is a task, which is over.
_OF_THEMSELVES = re.compile(
    r"\W{0,9}(?:(?:by the way|btw|also|hi|hey|hello)\W{1,3})?(?:"
    r"(?:i(?:.m| am)|we(?:.re| are)) "
    r"(?:an? (?!bit|little|lot)|from |married|retired|\d\d\b|(?-i:[A-Z][a-z]))"
    r"|(?:i|we) (?:live|work|study|speak|own|drive|grew up|moved|was born)\b"
    rf"|(?:i|we) have (?:an?|two|three|four|five|\d+) (?:[\w-]+ )?(?:{_THEIRS})\b"
    rf"|my (?:name|job|birthday|{_THEIRS})(?: is| are|.s name)\b"
    r"|ich (?:bin (?:eine? |aus |\d|(?-i:[A-ZÄÖÜ]))|(?:wohne|lebe|arbeite|heiße)\b)"
    r"|je (?:suis|vis|travaille|m.appelle)\b|j.habite"
    r"|(?:yo )?(?:soy|vivo|me llamo)\b|(?:eu )?(?:sou|moro)\b|mi chiamo|ik (?:ben|woon|heet)\b"
    r"|я (?:живу|работаю)|меня зовут|我(?:是(?![想要说问在来])|住|叫|养)"
    r")",
    re.IGNORECASE,
)
# What follows may be a request, which must not come back unasked.
_CLAUSE_END = re.compile(
    r"[,;] (?!\d)|[\uff0c\uff1b]| [-\u2013] |\u2014| (?:so|but|please|who|wants?|needs?|looking"
    r"|trying|and (?:i|we|you|can|could|would|wants?|needs?|please)|und|et|y)\b",
    re.IGNORECASE,
)
# What follows may be someone else's words.
_PASTE = re.compile(r':\s|[\uff1a\u201c«「]|```|(?<!\S)"|^>', re.MULTILINE)
_LAST_TIME = re.compile(
    r"\b(?:(?:last|previous) (?:chat|conversation)|our (?:last|previous) session|from last time"
    r"|(?<!the )last time(?:\W*$|,? (?:we|you)\b)"
    r"|letzte[sn] mal|derni[èe]re fois|[úu]ltima (?:vez|volta)|прошлый раз)|上次|前回|지난번",
    re.IGNORECASE,
)
# Later in a conversation, these mean that one.
_WHERE_WE_WERE = re.compile(
    r"\b(?:where (?:were we|was i\W*$)|(?:we|i|you) (?:left|leave) off"
    r"|(?:did|were|have) we (?:been )?(?:talk|discuss|work(?:ing|ed)? on))",
    re.IGNORECASE,
)


@by_text
def about_themselves(text: str) -> Sequence[tuple[int, int]]:
    """Return the start and the end of each clause that says who its writer is."""
    found, own = [], paste.start() if (paste := _PASTE.search(text)) else len(text)
    for start, end, *_ in sentences_with_weights(text):
        opening = _OF_THEMSELVES.match(text, start, stop := min(end, own))
        if opening and not is_passing(text[start:end].lower(), text):
            if clause := _CLAUSE_END.search(text, opening.end(), stop):
                stop = clause.start()
            if stop - start <= _MAX_CHARS:
                found.append((start, stop))
    return found


def asks_for_last_time(question: str, earlier: Iterable[str]) -> bool:
    """Tell whether a message is about the conversation before this one, given its earlier ones."""
    if _LAST_TIME.search(question):
        return True
    return bool(_WHERE_WE_WERE.search(question)) and not any(map(terms_of, earlier))
