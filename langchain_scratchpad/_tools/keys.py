"""What a key that the model sent refers to: a key, a field inside one, or a mistake."""

import re
from collections.abc import Callable
from typing import Any

from langchain_core.tools import ToolException

from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._text.escape import AS_LATIN, as_read, is_invisible, normalised, unescape
from langchain_scratchpad._tools.rules import Rules

FieldPath = tuple[str, ...]

MAX_KEY_CHARS = 200

_NOTE_NUMBER = re.compile(r"(?:note)?[\s#_]*(\d{1,9})\.?", re.IGNORECASE)
_INDEX = re.compile(r"\[['\"]?([^\[\]'\"]+)['\"]?\]")
# "1-2" is not "12", so a mark between digits counts.
_JOINER = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")
_FILE_ENDINGS = ("csv", "html", "js", "json", "md", "pdf", "py", "toml", "ts", "txt", "yaml", "yml")


def locate(sent: str, pad: Scratchpad, rules: Rules) -> tuple[str, FieldPath]:
    """Return the key and the path inside it. An existing key with a dot in it means itself."""
    if sent in pad or sent in rules.named_keys or len(sent) > MAX_KEY_CHARS:
        return sent, ()
    parts = _INDEX.sub(r".\1", sent).split(".")
    for size in reversed(range(1, len(parts))):
        key = ".".join(parts[:size])
        if key in rules.named_keys or _has_field(pad.get(key), parts[size]):
            return key, tuple(parts[size:])
    return sent, ()


def _has_field(value: object, name: str) -> bool:
    """Tell a field, which may be new, from the ending of a file's name."""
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
    """Return what two keys have in common if a reader would take one for the other."""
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
