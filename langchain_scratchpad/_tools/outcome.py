"""The words in which an edit's reply says what is now there, and what went."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._text.redaction import Redact, redacted

_BRIEF_CHARS = 80
_MAX_NAMED = 5


class Outcome(NamedTuple):
    """A reply, in two parts."""

    done: str
    now: str = ""
    """What the pad now holds, which is true only if no other call changes it too."""


def brief(key: str, value: Any, redact: Redact | None) -> str:
    """Return a value on one short line. It is redacted before it is cut."""
    if isinstance(value, list):
        return f"a list of {len(value):,} item(s)"
    text = str(Entry(key, key or 1, value).redacted(redact).value)
    line = " ".join(text.split())
    size = ""
    if len(line) > _BRIEF_CHARS:
        line, size = line[:_BRIEF_CHARS] + "…", f" ({len(text):,} characters)"
    return f'"{line}"{size}' if isinstance(value, str) else line + size


def what_went(key: str, before: Any, after: Any, redact: Redact | None) -> str:
    """Return a sentence on what replacing a value has taken away, or `""`."""
    if before == after:
        return ""
    entry = Entry(key, key, before)
    if isinstance(before, dict) and isinstance(after, dict) and entry.is_changed_by(redact):
        # A rule may need the whole value, under its key, to know what to hide.
        shown = entry.redacted(redact).text
        gone = [name if name in shown else "a hidden field" for name, _ in _dropped(before, after)]
    elif isinstance(before, dict) and isinstance(after, dict):
        gone = [
            f"{redacted(name, redact)} (was {brief(name, was, redact)})"
            for name, was in _dropped(before, after)
        ]
    elif isinstance(before, list):
        kept = set(map(repr, after)) if isinstance(after, list) else set()
        gone = [brief(key, item, redact) for item in before if repr(item) not in kept]
    else:
        return f"It was {brief(key, before, redact)}."
    if not gone:
        return ""
    more = f" and {len(gone) - _MAX_NAMED:,} more" if len(gone) > _MAX_NAMED else ""
    return f"Now gone: {', '.join(gone[:_MAX_NAMED])}{more}."


def _dropped(before: dict[str, Any], after: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, was in before.items():
        now = after.get(name)
        if name not in after or (isinstance(was, dict | list) and type(now) is not type(was)):
            yield name, was
        elif isinstance(was, dict) and isinstance(now, dict):
            yield from ((f"{name}.{inner}", value) for inner, value in _dropped(was, now))
        elif isinstance(was, list) and isinstance(now, list) and len(now) < len(was):
            yield name, was
