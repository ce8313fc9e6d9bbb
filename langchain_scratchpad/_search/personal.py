"""Finds where users tell of themselves, or ask about their last conversation."""

import re
from collections.abc import Sequence

from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._search.standing import is_passing, sentences_with_weights

_MAX_CHARS = 200
# A state, and not a wish: "I need a taxi" is a task, which is over.
_OF_THEMSELVES = re.compile(
    r"\W{0,9}(?:(?:by the way|btw|also|hi|hello)\W{1,3})?(?:"
    r"(?:i(?:.m| am)|we(?:.re| are)) (?:an? |from |married|retired|\d\d\b)"
    r"|(?:i|we) (?:live|work|study|speak|own|drive|grew up|moved|was born)\b"
    r"|(?:i|we) have (?:an?|two|three|four|five|\d+) (?!question|request|problem|task|few|error)"
    r"|my (?:name|wife|husband|partner|son|daughter|kids|children|dog|cat|job|birthday)\b"
    r"|ich (?:bin|wohne|lebe|arbeite|heiße)\b|je (?:suis|vis|travaille|m.appelle)\b|j.habite"
    r"|(?:yo )?(?:soy|vivo|me llamo)\b|(?:eu )?(?:sou|moro)\b|mi chiamo|ik (?:ben|woon|heet)\b"
    r"|я (?:живу|работаю)|меня зовут|我(?:是|住|叫|养)"
    r")",
    re.IGNORECASE,
)
_LAST_TIME = re.compile(
    r"\b(?:(?:last|previous) (?:chat|conversation|session)|last time\W*$"
    r"|letzte[sn] mal|derni[èe]re fois|[úu]ltima (?:vez|volta)|прошлый раз)|上次|前回|지난번",
    re.IGNORECASE,
)
# Later in a conversation, these mean that one.
_WHERE_WE_WERE = re.compile(
    r"\b(?:where (?:were|was) (?:we|i)|(?:left|leave) off"
    r"|(?:did|were|have) we (?:been )?(?:talk|discuss|work))",
    re.IGNORECASE,
)


@by_text
def about_themselves(text: str) -> Sequence[tuple[int, int]]:
    """Return the start and the end of each sentence that says who its writer is."""
    return [
        (start, end)
        for start, end, *_ in sentences_with_weights(text)
        if end - start <= _MAX_CHARS
        and _OF_THEMSELVES.match(text, start, end)
        and not is_passing(text[start:end].lower(), text)
    ]


def asks_for_last_time(question: str, *, is_opening: bool) -> bool:
    """Tell whether a message is about the conversation before this one."""
    return bool(_LAST_TIME.search(question) or (is_opening and _WHERE_WE_WERE.search(question)))
