"""A pad as text, laid out so that no key or value can pass for another entry."""

import json
import re
from typing import Any

from langchain_scratchpad._text.layout import LINE_BREAK, indent

_MISLEADING_KEY = re.compile(r"""^$|^[\s\-"\[]|^\d+\.(\s|$)|: |\s$""")


def key_label(key: str) -> str:
    """Return `key`, in quotes if it could be read as a note, a list item or two entries."""
    if not (_MISLEADING_KEY.search(key) or LINE_BREAK.search(key)):
        return key
    # JSON lets three of the line breaks through unescaped.
    return LINE_BREAK.sub(lambda found: ascii(found[0])[1:-1], json.dumps(key, ensure_ascii=False))


def key_entry(key: str, value: Any) -> str:
    """Return the lines of one keyed value."""
    if isinstance(value, list):
        return "\n".join([f"{key_label(key)}:", *(f"  - {indent(item)}" for item in value)])
    return f"{key_label(key)}: {indent(value)}"


def note_entry(number: int, text: str) -> str:
    """Return the lines of one note."""
    return f"{number}. {indent(text)}"
