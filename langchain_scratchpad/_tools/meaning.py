"""Reads the key and the value of a model's edit, which both arrive as text.

A key may be a path into a value, or a misspelling of another key. A value may be JSON, or a copy of
the pad's lines as the model was shown them: labelled, indented, shortened or redacted.
"""

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from langchain_core.tools import ToolException

from langchain_scratchpad._crdt.checks import clean, is_number
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._text import (
    AS_LATIN,
    Redact,
    as_read,
    escape,
    is_invisible,
    normalised,
    unescape,
)
from langchain_scratchpad._tools.rules import Rules

FieldPath = tuple[str, ...]

MAX_KEY_CHARS = 200

_NOTE_NUMBER = re.compile(r"(?:note)?[\s#_]*(\d{1,9})\.?", re.IGNORECASE)
_INDEX = re.compile(r"\[['\"]?([^\[\]'\"]+)['\"]?\]")
# "1-2" is not "12", so a mark between digits counts.
_JOINER = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")
_FILE_ENDINGS = ("csv", "html", "js", "json", "md", "pdf", "py", "toml", "ts", "txt", "yaml", "yml")

_BULLET = re.compile(r"^ {0,2}- ", re.MULTILINE)
_INDENT = "    "
_LEFT_OUT = re.compile(r"\[[\d,]+ (?:more characters|earlier item\(s\) (?:left out|as before))\]")
_WORD_OR_MASK = re.compile(r"[\[<][\w :-]{1,60}[\]>]|[*#•█]{2,}|\w+")
_LONG_CHARS = 2000  # Under the default budget, a shorter value is shown whole.


def locate(sent: str, pad: Scratchpad, rules: Rules) -> tuple[str, FieldPath]:
    """Split "plan.steps[0]" into a key and a path. An existing key with a dot is not split."""
    if sent in pad or sent in rules.named_keys or len(sent) > MAX_KEY_CHARS:
        return sent, ()
    parts = _INDEX.sub(r".\1", sent).split(".")
    for size in reversed(range(1, len(parts))):
        key = ".".join(parts[:size])
        if key in rules.named_keys or _has_field(pad.get(key), parts[size]):
            return key, tuple(parts[size:])
    return sent, ()


def _has_field(value: object, name: str) -> bool:
    """Tell whether `name` can be a field of `value`, and is not the ending of "notes.md"."""
    if isinstance(value, dict):
        return name in value or name not in _FILE_ENDINGS
    return isinstance(value, list) and name not in _FILE_ENDINGS


def refuse_a_lookalike(sent: str, action: str, pad: Scratchpad, rules: Rules) -> None:
    """Refuse a new key that a reader would take for a note, another key or a field of one."""
    if sent in pad or sent in rules.named_keys:
        return
    numbered = _NOTE_NUMBER.fullmatch(as_read(sent))
    if numbered and 1 <= int(numbered[1]) <= len(pad.notes):
        meant = "delete_note" if action in ("delete", "remove") else "revise_note"
        raise ToolException(
            f"Not changed: {sent!r} is not a key. For note {numbered[1]}, use {meant}."
        )
    start, _, rest = sent.partition(".")
    whole, root = likeness(sent), likeness(start)
    for key in [*sorted(rules.named_keys), *pad.keys()]:
        known = likeness(key)
        if known == whole or (known == root and _has_field(pad.get(key), rest)):
            remark = " That is read-only." if key in rules.read_only else ""
            raise ToolException(
                f"Not changed: there is no key {sent!r}. Did you mean {key!r}?{remark}"
            )


def likeness(key: str) -> str:
    """Return a key in a normal form, which is equal for keys that a reader would confuse."""
    plain = normalised("NFKC", unescape(key))
    seen = "".join(char for char in plain if not is_invisible(char)).strip(" '\"`:")
    joined = _JOINER.sub("", seen)
    return joined.casefold().translate(AS_LATIN)


def with_field(value: Any, path: FieldPath, change: Callable[[Scratchpad], None], key: str) -> Any:
    """Return `value` with one field changed. `change` gets a pad that has the field under `key`."""
    name, *rest = path
    if isinstance(value, list):
        if not name.isdecimal() or len(name) > 9 or int(name) >= len(value):
            raise ToolException(
                f"Not changed: {key!r} is not there. That list has {len(value)} item(s), from 0."
            )
        place: Any = int(name)
    elif isinstance(value, dict) and (name in value or not rest) and name:
        place = name
        alike = [field for field in value if likeness(field) == likeness(name)]
        if alike and name not in value:
            raise ToolException(
                f"Not changed: there is no field {name!r}. Did you mean {alike[0]!r}?"
            )
    else:
        raise ToolException(f"Not changed: there is no field {name!r} on the way to {key!r}.")

    if rest:
        value[place] = with_field(value[place], tuple(rest), change, key)
        return value
    field = Scratchpad()
    if isinstance(value, list) or place in value:
        field.set(key, value[place])
    change(field)
    if key in field:
        value[place] = field.get(key)
    else:
        del value[place]
    return value


def as_written(sent: str, label: str, current: Any) -> str:
    """Strip from `sent` the label, indentation and escapes with which `current` was shown."""
    was = str(current)
    if sent.startswith(label) and not was.startswith(label):
        sent = sent.removeprefix(label).removeprefix(" ")
    if isinstance(current, str) and "\n" in was and _depth(sent) >= _depth(was) + len(_INDENT):
        sent = sent.replace(f"\n{_INDENT}", "\n")
    if escape(was) != was and unescape(was) == was:
        sent = unescape(sent)
    return sent


def readings_of(text: str, current: Any = ...) -> list[Any]:
    """Return the values that `text` may stand for, the likeliest first. `...` is no value."""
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
    """Refuse a value that copies a shortened or redacted entry, and would lose the rest."""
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
    """Parse JSON, or a Python dict or list as the pad shows one. Return `...` on failure."""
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
