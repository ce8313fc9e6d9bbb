"""Tells a deletion from a change, inside a keyed value.

A counter or a status is overwritten at every step, and must not cost a fresh start. So a value is
taken as a set of *parts*, each a field or a list item that holds something. A value has lost
something only if one of its parts is gone.
"""

from collections.abc import Iterator

from langchain_scratchpad._pad_view.budget import Shown
from langchain_scratchpad._text.measure import digest


def parts_of(value: object) -> set[str]:
    """Return a digest for each part of a value."""
    return set(map(digest, _paths(value, "")))


def parts_shown(shown: Shown) -> set[str]:
    """Return the parts that a reminder shows, and perhaps a few more if it shortens the value."""
    value = shown.entry.value
    if not shown.shortened:
        return parts_of(value)
    if isinstance(value, list):
        lines = shown.text.count("\n")
        value = value[::-1][:lines]
    most = len(shown.text) // 2  # A part takes at least two characters to show.
    paths = list(_paths(value, ""))
    return set(map(digest, paths[:most] + paths[-most:]))


def _paths(value: object, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, field in value.items():
            yield from _paths(field, f"{path}\0{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}\1{_name_of(item)}")
    elif value is not None and value != "":
        yield path


def _name_of(item: object) -> str:
    """Name a list item by its longest text, which ticking a step of a plan leaves alone."""
    if isinstance(item, dict):
        return max(
            (field for field in item.values() if isinstance(field, str)), key=len, default=""
        )
    return "" if isinstance(item, list) else str(item)
