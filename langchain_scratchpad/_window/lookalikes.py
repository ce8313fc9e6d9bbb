"""What a model could take for the result of a lookup that was never made.

Asked about order K985, and shown what a tool said of order K342, a small model gave that as the
answer. Without such quotes, it made the call.
"""

import re
from collections.abc import Sequence

from langchain_scratchpad._search.values import values_in
from langchain_scratchpad._transcript.events import Event

_ID = re.compile(r"(?=.*\d)(?:[A-Za-z][\w#-]{2,39}|\d{5,40})")


def unfetched_ids(query: str, events: Sequence[Event]) -> set[str]:
    """Return the ids in a question that no call has had, and that no tool has returned."""
    ids = set(filter(_ID.fullmatch, values_in(query)))
    steps = [event.text for event in events if event.kind in ("call", "result")] if ids else []
    return {each for each in ids if steps and not any(each in text for text in steps)}


def is_a_lookalike(event: Event, ids: set[str]) -> bool:
    """Tell whether a result or a reply is about an id of the same form as one of these."""
    if not ids or event.kind not in ("result", "assistant"):
        return False
    forms = set(map(_form, ids))
    return any(_form(value) in forms for value in values_in(event.text[:2000]))


def _form(value: str) -> str:
    return re.sub(r"\d", "0", value) if value.isdecimal() else re.sub(r"\d+", "0", value)
