"""Lays text out in lines and paragraphs."""

import re

# Every character that `str.splitlines` breaks at.
LINE_BREAK = re.compile("\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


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
