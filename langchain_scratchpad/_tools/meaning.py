"""Reads the key and the value of a model's edit, which both arrive as text.

A key may be a path into a value, or a misspelling of another key. A value may be JSON, or a copy of
the pad's lines as the model was shown them: labelled, indented, shortened or redacted. So it may
have several readings: "3" is a number or a string.
"""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from langchain_core.tools import ToolException

from langchain_scratchpad._crdt.operations import clean, is_number
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._pad.entries import Entry, key_label
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._pad.showing import sameness
from langchain_scratchpad._text import (
    AS_LATIN,
    Redact,
    as_read,
    by_text,
    escape,
    is_invisible,
    normalised,
    unescape,
)
from langchain_scratchpad._tools.rules import Rules

Action = Literal[
    "set", "append", "prepend", "remove", "increment", "delete", "revise_note", "delete_note"
]
NOTE_ACTIONS = ("revise_note", "delete_note")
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
# What a model sends where the schema wants a value and it has none.
_FILLERS = ("", '""', "''", "null", "none", "n/a", "-", "true", "{}", "[]", "delete", "all")


class Edit(NamedTuple):
    """An edit as the model sent it."""

    action: Action
    key: str
    value: str

    @property
    def number(self) -> int | None:
        """The number of the note to revise or delete, or `None` for an edit of a key."""
        digits = self.key.lower().removeprefix("note").strip("#. ")
        if self.action in NOTE_ACTIONS and digits.isdecimal() and len(digits) < 19:
            return int(digits)
        return None


def locate(sent: str, pad: Scratchpad, rules: Rules) -> tuple[str, list[str]]:
    """Split "plan.steps[0]" into a key and a path. An existing key with a dot is not split."""
    if sent in pad or sent in rules.named_keys or len(sent) > MAX_KEY_CHARS:
        return sent, []
    parts = _INDEX.sub(r".\1", sent).split(".")
    for size in reversed(range(1, len(parts))):
        key = ".".join(parts[:size])
        if key in rules.named_keys or _has_field(pad.get(key), parts[size]):
            return key, parts[size:]
    return sent, []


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


@by_text
def likeness(key: str) -> str:
    """Return a key in a normal form, which is equal for keys that a reader would confuse."""
    plain = normalised("NFKC", unescape(key))
    seen = "".join(char for char in plain if not is_invisible(char)).strip(" '\"`:")
    joined = _JOINER.sub("", seen)
    return joined.casefold().translate(AS_LATIN)


def find_field(value: Any, path: Sequence[str], key: str) -> tuple[Any, Any]:
    """Return the list or dict within `value` that holds the field at `path`, and its place there.

    Only the last name of a path may be new. `key` is the key as it was sent, for the errors.
    """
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
    return find_field(value[place], rest, key) if rest else (value, place)


def readings_of(edit: Edit, current: Any, rules: Rules) -> Iterator[tuple[str, list[Any]]]:
    """Yield what an edit of a key may mean, each as an action and its values, the likeliest first.

    Args:
        current: The key's value, or `...` if it has none.
    """
    action, key, text = edit
    if action == "increment":
        amount = _parse(text.strip().removeprefix("+").replace("\u2212", "-") or "1")
        yield action, [text if amount is ... else amount]
    elif action == "set":
        if current is not ...:
            text = as_written(text, f"{key_label(key)}:", current)
            refuse_a_fragment(text, Entry(key, key, current), rules.redact)
        values = _values_of(text, current)
        is_broken = values == [text] and text.lstrip().startswith(("{", "["))
        if is_broken and isinstance(current, dict | list):
            raise ToolException(
                "Not changed: `value` is not valid JSON. Put names and text in quotes."
            )
        for value in values:
            yield from ((action, [typed]) for typed in rules.typed(key, value, item=False))
    elif action in ("append", "prepend"):
        for items in _as_items(text, current):
            if len(items) == 1:
                yield from ((action, [typed]) for typed in rules.typed(key, items[0], item=True))
            else:
                yield action, [rules.typed(key, item, item=True)[0] for item in items]
    elif action == "delete" and means_all_of(text, key, current):
        yield action, []
    elif action == "remove" or isinstance(current, list):  # A delete may name one item.
        text = as_written(text, "- ", current)
        yield from (("remove", [value]) for value in _values_of(text))
        held = current if isinstance(current, list) else []
        if as_shown := [item for item in held if str(item) == text]:
            yield "remove", as_shown[:1]
        yield from (("remove", items) for items in _as_items(text, current))
    else:
        advice = f" To delete one field, send the key {f'{key}.name'!r}."
        raise ToolException(
            f"Not changed: your `value` is not all that {key!r} holds. To delete all of it, leave "
            f"`value` empty.{advice if isinstance(current, dict) else ''}"
        )


def _as_items(text: str, current: Any) -> list[list[Any]]:
    """Return the readings of a value as one item of a list, or as several."""
    readings = [[value] for value in _values_of(text)]
    (sent,) = readings[0]
    if not isinstance(sent, list):
        return readings
    readings = [[sent]]
    if not sent:
        return readings
    if isinstance(current, list) and current:
        holds_lists = any(isinstance(item, list) for item in current)
        is_several = not holds_lists or all(isinstance(item, list) for item in sent)
    else:
        is_several = all(isinstance(item, str | dict) for item in sent)
    readings.insert(0 if is_several else 1, sent)
    return readings


def means_all_of(sent: str, key: str, current: Any) -> bool:
    """Tell whether the `value` of a delete is only a filler, or repeats what is to go."""
    if isinstance(current, list) and sameness(sent) in map(sameness, map(str, current)):
        return False
    if sent.strip().lower() in (*_FILLERS, key.lower()):
        return True
    return sameness(sent) == sameness(str(current)) or current in _values_of(sent, current)


def as_written(sent: str, label: str, current: Any) -> str:
    """Strip from `sent` the label, indentation and escapes with which `current` was shown."""
    was = str(current)
    if sent.startswith(label) and not was.startswith(label):
        sent = sent.removeprefix(label).removeprefix(" ")
    if isinstance(current, str) and "\n" in was and _depth(sent) >= _depth(was) + len(_INDENT):
        sent = sent.replace(f"\n{_INDENT}", "\n")
    if "&" in sent and escape(was) != was and unescape(was) == was:
        sent = unescape(sent)
    return sent


def _values_of(text: str, current: Any = ...) -> list[Any]:
    """Return the values that `text` may stand for, the likeliest first. `...` is no value."""
    if current is not ... and text in (str(current), str(current).strip()):
        return [current]
    if isinstance(current, list) and _BULLET.match(text.lstrip("\n")):
        items = [
            item.rstrip("\n").replace(f"\n{_INDENT}", "\n") for item in _BULLET.split(text)[1:]
        ]
        known = {str(item): item for item in current}
        return [[known[item] if item in known else _values_of(item)[0] for item in items]]

    bare = text.strip()
    parsed = _parse(bare.lower() if bare in ("True", "False") else bare)
    if parsed is ...:
        return [text]
    # "1.10" and "1e5" are more often a version or a code than a number that lost its form.
    if is_number(parsed) and json.dumps(parsed) != bare:
        return [text, parsed]
    return [parsed, text]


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
