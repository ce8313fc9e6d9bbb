"""Text as a model is shown it: laid out, escaped, redacted and measured, with a cache by text.

A reminder is found again by its tags, as later middleware may rebuild the message around it.
All that stands between the tags is escaped, and so cannot hold one.
"""

import functools
import hashlib
import json
import re
import sys
import threading
import unicodedata
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar

from langchain_scratchpad._errors import ScratchpadError, quote

# Every character that `str.splitlines` breaks at.
LINE_BREAK = re.compile("\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")

_BRACKETS = "<\uff1c\ufe64"  # The full-width and small forms read as "<" too.
_OPENINGS = f"{_BRACKETS}[\uff3b"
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
_SCALARS = frozenset({str, int, float, bool, type(None)})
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

TAG = "scratchpad_reminder"
CLOSING = f"</{TAG}>"
FLAGS = re.IGNORECASE | re.DOTALL
# It gives up at the next opening tag, or each one that is never closed would be read to the end.
ANY_REMINDER = re.compile(rf"(<{TAG}[ >][^<]*(?:<(?!{TAG}[ >]|/{TAG}>)[^<]*)*{CLOSING})", FLAGS)

Redact = Callable[[str], str]

_T = TypeVar("_T")

_GENERATION_BYTES = 80_000_000
_BYTES_OF_A_SLOT = 50  # In a dict.


def indent(value: object) -> str:
    """Return `value` as text, its further lines indented deeper than any label or list item."""
    text = str(value)
    return text if text.isprintable() else LINE_BREAK.sub("\n    ", text)


def lines(*parts: str) -> str:
    """Join the parts that are not empty, each on its own line."""
    return "\n".join(filter(None, parts))


def paragraphs(*parts: str) -> str:
    """Join the parts that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, parts))


def estimate_tokens(text: str) -> int:
    """Return a quarter of a text's bytes, which tracks the higher cost of non-Latin text."""
    size = len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
    return (size + 3) // 4


def digest(value: object) -> str:
    """Return a short fingerprint of a JSON value."""
    text = value if isinstance(value, str) else "\0" + json.dumps(value, sort_keys=True)
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).hexdigest()


def copy_json(value: Any) -> Any:
    """Copy a value's lists and dicts, and share all else with it."""
    if isinstance(value, list):
        return [item if type(item) in _SCALARS else copy_json(item) for item in value]
    if isinstance(value, dict):
        return {key: copy_json(item) for key, item in value.items()}
    return value


def escape(text: str) -> str:
    """Return a pad's text with an entity for each bracket that might open a tag or a token."""
    if not any(map(text.__contains__, _OPENINGS)):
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


def opening(name: str) -> str:
    """Return the opening tag. `name` tells one pad's reminders from another's."""
    return f"<{TAG} name={name}>" if name else f"<{TAG}>"  # Quotes would change inside JSON.


@functools.lru_cache
def reminder_mark(name: str) -> re.Pattern[str]:
    """Return the pattern of a reminder, or of what is left if its end was cut off."""
    inside = rf"[^<]*+(?:<(?!/{TAG}>)[^<]*+)*+"  # The same as `.*?`, and many times as fast.
    return re.compile(rf"{loosely(opening(name))}{inside}(?:{CLOSING}|\Z)", FLAGS)


def loosely(text: str) -> str:
    """Return a pattern for `text` with any white space between its words."""
    return r"\s*".join(map(re.escape, text.split()))


class _Both:
    def __init__(self, first: Redact, second: Redact) -> None:
        self.first, self.second = first, second

    def __call__(self, text: str) -> str:
        return redacted(redacted(text, self.first), self.second)


def check_redact(redact: object) -> None:
    """Refuse a `redact=` option that is not a function."""
    if redact is not None and not callable(redact):
        raise ScratchpadError(
            f"redact takes a function from text to text, not {quote(redact)}. "
            'Write `redact=lambda text: re.sub(pattern, "[hidden]", text)`.'
        )


def redacted(text: str, redact: Redact | None) -> str:
    """Return `text` after the user's `redact` function, if there is one."""
    if redact is None or not text:
        return text
    result = redact(text)
    if not isinstance(result, str):
        raise ScratchpadError(
            f"redact returned a {type(result).__name__}. Make it return the text to show."
        )
    return result


def both(first: Redact | None, second: Redact | None) -> Redact | None:
    """Combine two `redact` functions. If they are the same, it is applied once."""
    if first is None or second is None:
        return first or second
    if first == second or (isinstance(first, _Both) and first.second == second):
        return first
    return _Both(first, second)


def memory_of(value: object) -> int:
    """Return about how many bytes a value takes, with all that its lists and dicts hold."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    inner = sum(map(memory_of, value)) if isinstance(value, (list, tuple)) else 0
    return sys.getsizeof(value) + inner


class _Memo(dict[str, _T]):
    """One analysis's results, by text.

    All analyses share one budget, in two generations. When the newer is full, the older is dropped.
    So a result stays if it is used once in each generation, and a hit is one dict lookup.
    """

    _all: ClassVar[list["_Memo[Any]"]] = []
    _bytes = 0
    _lock = threading.Lock()

    def __init__(self, analyse: Callable[[str], _T], weight: int) -> None:
        self._analyse, self._weight = analyse, weight
        self.older: dict[str, _T] = {}
        self._all.append(self)

    def __missing__(self, text: str) -> _T:
        result = self.older.pop(text, ...)
        if result is ...:
            result = self._analyse(text)
        size = self._weight * sys.getsizeof(text) + memory_of(result) + _BYTES_OF_A_SLOT
        if size > _GENERATION_BYTES // 2:  # Keeping it would push out all else at every use.
            return result
        with self._lock:
            _Memo._bytes += size
            if _Memo._bytes > _GENERATION_BYTES:
                _Memo._bytes = size
                for memo in self._all:
                    memo.older = memo.copy()
                    memo.clear()
            self[text] = result
        return result


def by_text(analyse: Callable[[str], _T], weight: int = 1) -> Callable[[str], _T]:
    """Cache a function of a text, for the texts most recently used.

    The key is the text itself. So a result is never stale, and reaches only a caller who already
    has that text, whichever thread or tenant it came from.

    Args:
        weight: For a result that `memory_of` cannot see into, its size in multiples of the text's.
    """
    return _Memo(analyse, weight).__getitem__


digest_of = by_text(digest)
"""The same as `digest`, for a text that comes up in every request."""
