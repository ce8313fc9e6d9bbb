"""Keeps text from passing for one of our tags, or for a chat template's token."""

import json
import re
import unicodedata
from typing import Literal

_BRACKETS = "<\uff1c\ufe64"  # The full-width and small forms read as "<" too.
_INSIDE = f"[^{_BRACKETS}>]"
# A bracket that might open a tag. Only these are worth the slower look at what follows them.
_SUSPECT = re.compile(
    rf"[{_BRACKETS}](?={_INSIDE}*?(?:scratchpad|[^\t-\r -{{}}~]))(?=({_INSIDE}*>?))", re.IGNORECASE
)
# Marks, and control, format and unassigned characters: none of them stops a word being read.
_UNSEEN = ("Mn", "Me", "Cc", "Cf", "Cn")
# Cyrillic and Greek letters that are drawn as Latin ones are.
AS_LATIN = str.maketrans("аеорсухіјѕԁοινα", "aeopcyxijsdoiva")  # noqa: RUF001
_FILLERS = "\u115f\u1160\u3164\uffa0\u2800"  # Letters and a symbol that are drawn as nothing.
_STRETCH_CHARS = 512  # More than a passage, which is then never split.

# What a chat template's tokens look like: `<|x|>`, `<start_of_turn>`, `<<SYS>>`, `[/INST]` and
# `[TOOL_CALLS]`. The few that look like any other tag or label are named.
_ANY_OPENING = re.compile(
    rf"[{_BRACKETS}](?=({_INSIDE}*>?))|[\[\uff3b](?=([^\[\uff3b\]\uff3d]*[\]\uff3d]))"
)
_ANGLE_TOKEN = re.compile(
    r"\||(?i:\W*scratchpad)|/?(?:[^\W_]*[_\u2581:][\w\u2581:]*|[A-Z]{3,})>"
    r"|/?(?i:s|bos|eos|think|system|user|assistant)>"
)
_SQUARE_TOKEN = re.compile(r"(?:/[A-Z_]+|(?!REDACTED)[A-Z]+_[A-Z_]+|INST|THINK|ARGS|g?MASK)\]")
_OUR_TAG = re.compile(r"[\s/]*scratchpad(?:[\s_-]*reminder|\s*(?:name\s*=|>))")
# Some clients parse a tool's result as JSON, which turns its escapes into characters.
_IN_JSON = r"<|\\u003c|\\uff1c|\\ufe64"
_TAG_IN_JSON = re.compile(rf"(?:{_IN_JSON})(?=((?:(?!{_IN_JSON})[^>]){{0,300}}>?))", re.IGNORECASE)
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[/nrtbf])")


def escape(text: str) -> str:
    """Return a pad's text with an entity for each bracket that might open a tag or a token."""
    if text.isascii() and "<" not in text and "[" not in text:
        return text

    def replace(bracket: re.Match[str]) -> str:
        angled, squared = bracket.groups()
        if squared is not None:
            return "&#91;" if _SQUARE_TOKEN.match(_legible(squared)) else bracket[0]
        return "&lt;" if _ANGLE_TOKEN.match(_legible(angled)) else bracket[0]

    return _ANY_OPENING.sub(replace, text)


def unescape(text: str) -> str:
    """Undo `escape`."""
    return text.replace("&lt;", "<").replace("&#91;", "[")


def escape_imitations(text: str) -> str:
    """Return someone else's text with `&lt;` for the brackets of our own tags, and no others."""

    def replace(bracket: re.Match[str]) -> str:
        parsed = _JSON_ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), bracket[1])
        return "&lt;" if _OUR_TAG.match(as_read(parsed)) else bracket[0]

    if "\\" in text:
        text = _TAG_IN_JSON.sub(replace, text)
    if not any(bracket in text for bracket in _BRACKETS):
        return text
    return _SUSPECT.sub(
        lambda found: "&lt;" if _OUR_TAG.match(as_read(found[1])) else found[0], text
    )


def as_read(text: str) -> str:
    """Return `text` without the differences that a reader would look past."""
    return _legible(text).casefold()


def is_invisible(char: str) -> bool:
    """Tell whether a character is drawn as nothing, and does not change the one before it."""
    is_selector = char == "\u034f" or "VARIATION SELECTOR" in unicodedata.name(char, "")
    return is_selector or char in _FILLERS or unicodedata.category(char) in ("Cc", "Cf", "Cn")


def normalised(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    """Normalise a stretch at a time, as Python sorts a run of accents in quadratic time."""
    starts = range(0, len(text), _STRETCH_CHARS)
    return "".join(unicodedata.normalize(form, text[at : at + _STRETCH_CHARS]) for at in starts)


def _legible(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    plain = normalised("NFKD", text).translate(AS_LATIN)
    return "".join(
        char for char in plain if unicodedata.category(char) not in _UNSEEN and char not in _FILLERS
    )
