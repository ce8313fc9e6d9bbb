"""What the model may have meant by a value. Whatever the pad shows can be sent back."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from langchain_core.tools import ToolException

from langchain_scratchpad._crdt.plain import clean, is_number
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._text.escape import escape, unescape
from langchain_scratchpad._text.redaction import Redact

_BULLET = re.compile(r"^ {0,2}- ", re.MULTILINE)
_INDENT = "    "
_LEFT_OUT = re.compile(r"\[[\d,]+ (?:more characters|earlier item\(s\) (?:left out|as before))\]")
_WORD_OR_MASK = re.compile(r"[\[<][\w :-]{1,60}[\]>]|[*#•█]{2,}|\w+")
_LONG_CHARS = 2000  # Under the default budget, a shorter value is shown whole.


def as_written(sent: str, label: str, current: Any) -> str:
    """Take off what showing `current` has added: its label, its indentation and its escapes."""
    was = str(current)
    if sent.startswith(label) and not was.startswith(label):
        sent = sent.removeprefix(label).removeprefix(" ")
    if isinstance(current, str) and "\n" in was and _depth(sent) >= _depth(was) + len(_INDENT):
        sent = sent.replace(f"\n{_INDENT}", "\n")
    if escape(was) != was and unescape(was) == was:
        sent = unescape(sent)
    return sent


def readings_of(text: str, current: Any = ...) -> list[Any]:
    """Return what `text` may stand for, the likeliest first."""
    if current is not ... and text in (str(current), str(current).strip()):
        return [current]
    if isinstance(current, list) and _BULLET.match(text.lstrip("\n")):
        items = [
            item.rstrip("\n").replace(f"\n{_INDENT}", "\n") for item in _BULLET.split(text)[1:]
        ]
        known = {str(item): item for item in current}
        return [[known[item] if item in known else readings_of(item)[0] for item in items]]

    bare = text.strip()
    parsed = _parse(bare.lower() if bare in ("True", "False") else bare)
    if parsed is ...:
        return [text]
    # "1.10" and "1e5" are more often a version or a code than a number that lost its form.
    if is_number(parsed) and json.dumps(parsed) != bare:
        return [text, parsed]
    return [parsed, text]


def amount_of(text: str) -> Any:
    """Return what to add to a counter, or `text` if it is no number."""
    amount = _parse(text.strip().removeprefix("+").replace("\u2212", "-") or "1")
    return text if amount is ... else amount


def refuse_a_fragment(sent: str, current: Entry, redact: Redact | None) -> None:
    """Refuse to replace an entry with as much of it as the model was shown."""
    was = current.text if isinstance(current.value, list) else str(current.value)
    if redact:
        shown, real = current.redacted(redact).text, current.text
        placeholders = set(_WORD_OR_MASK.findall(shown)) - set(_WORD_OR_MASK.findall(real))
        if not placeholders.isdisjoint(_WORD_OR_MASK.findall(sent)):
            raise ToolException(
                "Not changed: part of this entry is hidden from you, and this would overwrite it. "
                "Put what is new in another entry."
            )
    has_our_mark = _LEFT_OUT.search(sent) and not _LEFT_OUT.search(was)
    is_much_shorter = len(was) > _LONG_CHARS and len(sent) < 0.8 * len(was)
    if has_our_mark or (
        is_much_shorter and not isinstance(current.value, list | dict) and was[:200] == sent[:200]
    ):
        raise ToolException(
            f"Not changed: this is only part of the entry, which has {len(was):,} characters, and "
            "the rest would be lost. Read all of it first or, to shorten it, delete it first."
        )


def _parse(text: str) -> Any:
    """Return JSON, or a dict or a list in the form that the pad shows, or else `...`."""
    with suppress(ValueError, RecursionError, ScratchpadError):
        return clean(json.loads(text))
    if text.startswith(("{", "[")):
        with suppress(
            ValueError, SyntaxError, TypeError, MemoryError, RecursionError, ScratchpadError
        ):
            return clean(ast.literal_eval(text))
    return ...


def _depth(text: str) -> int:
    """Return the least indentation of the lines after the first."""
    lines = [line for line in text.split("\n")[1:] if line.strip()]
    return min((len(line) - len(line.lstrip(" ")) for line in lines), default=0)
