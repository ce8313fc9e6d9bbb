"""How an entry is shown in part, and how such a line is told from a forged one."""

import re

from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._pad.text import key_label
from langchain_scratchpad._text.layout import indent

_GAP = re.compile(r"… \[([\d,]{1,15}) more characters\] …")
_REMARK = re.compile(r" \[[\d,]{1,15} earlier item\(s\) (left out|as before)\]\Z")
_ITEM = "\n  - "
_MAX_GAPS = 8  # A value may hold the words for a gap itself.


def ends_of(text: str, size: int) -> str:
    """Return `size` characters of a text's start and end, with a remark on the gap."""
    if size >= len(text):
        return text
    head, tail = text[: size - size // 3], text[len(text) - size // 3 :]
    return f"{head}… [{len(text) - size:,} more characters] …{tail}"


def last_items(entry: Entry, count: int, about_the_rest: str) -> str:
    """Return the lines of a list's last `count` items, with a remark on the earlier ones."""
    skipped = len(entry.value) - count
    lines = entry._replace(value=entry.value[skipped:]).text
    if not skipped:
        return lines
    header = f"{key_label(str(entry.label))}:"
    return f"{header} [{skipped:,} earlier item(s) {about_the_rest}]{lines.removeprefix(header)}"


def continued(before: str, lines: str) -> str:
    """Return what a model makes of a list's lines that may only add to those `before`."""
    heading, newline, items = lines.partition("\n")
    adds = heading.endswith("as before]") and _bare(heading) == _bare(before.partition("\n")[0])
    return before + newline + items if adds else lines


def is_a_view(shown: str, entry: Entry) -> bool:
    """Tell whether these very lines can be made from an entry."""
    if shown == entry.text:
        return True
    if not isinstance(entry.value, list):
        label = entry._replace(value="").text
        return shown.startswith(label) and _is_from(shown.removeprefix(label), str(entry.value))
    heading, *items = shown.split(_ITEM)
    skipped = len(entry.value) - len(items)
    if skipped < 0 or heading != last_items(entry, len(items), "left out").partition("\n")[0]:
        return False
    return all(map(_is_from, items, map(str, entry.value[skipped:])))


def _bare(heading: str) -> str:
    return _REMARK.sub("", heading)


def _is_from(shown: str, text: str) -> bool:
    gaps = [int(f"0{gap}".replace(",", "")) for gap in _GAP.findall(shown)[:_MAX_GAPS]]
    sizes = (len(text) - gap for gap in (0, *gaps) if gap <= len(text))
    return any(indent(ends_of(text, size)) == shown for size in sizes)
