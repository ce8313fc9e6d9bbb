"""What a model could take for the result of a lookup that was never made.

Asked about order K985, and shown what a tool said of order K342, a small model gave that as the
answer. Without such quotes, it made the call.
"""

import re

from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.quotes import Quote

_TOKEN = re.compile(r"\w[\w./@#+-]{1,200}\w")
_ID = re.compile(r"(?=.*\d)(?:[A-Za-z][\w#-]{2,39}|\d{5,40})")
_NEEDED = ("answered", "kept", "searched")
_SCANNED_CHARS = 2000


def unfetched_ids(transcript: Transcript) -> set[str]:
    """Return the ids in a new question that no call has had, and that no tool has returned."""
    ids = set(filter(_ID.fullmatch, _TOKEN.findall(transcript.query)))
    if not ids or not transcript.ends_in_a_question:
        return set()
    steps = [event.text for event in (*transcript.past, *transcript.events) if event.tool]
    ids = {each for each in ids if steps and not any(each in text for text in steps)}
    if any(map(str.isdecimal, ids)):  # A number is an id only if a call had one like it.
        calls = (e.text for e in (*transcript.past, *transcript.events) if e.kind == "call")
        forms = {_form(each) for text in calls for each in _TOKEN.findall(text, 0, _SCANNED_CHARS)}
        return {each for each in ids if not each.isdecimal() or _form(each) in forms}
    return ids


def misleads(quote: Quote, ids: set[str]) -> bool:
    """Tell whether a quote is of a result or a reply about an id of the same form as these."""
    event = quote.event
    if (
        not ids
        or quote.reason in _NEEDED
        or event.by_user
        or event.kind not in ("result", "assistant")
    ):
        return False
    forms = set(map(_form, ids))
    return any(_form(each) in forms for each in _TOKEN.findall(event.text, 0, _SCANNED_CHARS))


def _form(value: str) -> str:
    return re.sub(r"\d", "0", value) if value.isdecimal() else re.sub(r"\d+", "0", value)
