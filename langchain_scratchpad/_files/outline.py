"""Puts each statement of a memory file under its own headings and its own label."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from langchain_scratchpad._files.blocks import Block
from langchain_scratchpad._files.paragraphs import ends_in_colon, is_label, split_label, statements

_ITEMS = ("bullet", "numbered")
_MAX_HEADING_CHARS = 120
SETS_A_RULE = re.compile(
    r"[\W_]{0,9}(?:always|never|avoid|do not|don.t|forbidden)\b", re.IGNORECASE
)


@dataclass
class Section:
    """Blocks that follow each other, and share their headings and their label, such as "Never:"."""

    headings: tuple[str, ...]
    label: str = ""
    blocks: list[Block] = field(default_factory=list)


def outline(blocks: list[Block]) -> list[Section]:
    """Return the sections. One with no blocks is a heading or a label with nothing under it."""
    is_markdown = any(block.kind == "heading" for block in blocks)
    parts = [*_in_statements(_joined(blocks), by_line=not is_markdown), Block("break")]
    headings: dict[int, str] = {}
    sections = [Section(())]

    def start(label: str = "") -> None:
        sections.append(Section(tuple(headings.values()), label))

    def add(block: Block) -> None:
        sections[-1].blocks.append(block)

    for block, following in pairwise(parts):
        if block.kind == "heading":
            headings = {level: title for level, title in headings.items() if level < block.level}
            title = _shortened(block.text)
            if title != block.text:
                start(block.text)
            headings[block.level] = title
            start()
        elif block.kind == "paragraph":
            text, label = split_label(block.text, before_a_list=following.kind in _ITEMS)
            if not label or following.kind not in (*_ITEMS, "paragraph"):
                text, label = block.text, ""
            if text:
                add(block._replace(text=text))
            if label:
                start(label)
        elif block.kind != "break":
            add(block)
        if sections[-1].label and sections[-1].blocks and not _goes_on(block, following):
            start()
    return _without_empty(sections)


def _goes_on(block: Block, following: Block) -> bool:
    """Tell whether a label reaches past `block`: to the end of its list, or of its paragraph."""
    if block.kind in _ITEMS:
        last_line = block.text.partition("\n")[2].rpartition("\n")[2]
        is_a_lead_in = (
            is_label(last_line) or last_line.endswith("?") or SETS_A_RULE.match(last_line)
        )
        is_a_title = "\n" not in following.text and is_label(following.text)
        return following.kind in _ITEMS and not is_a_lead_in and not is_a_title
    is_next_line = following.kind == "paragraph" and following.level > 0
    return is_next_line and not SETS_A_RULE.match(following.text)


def _without_empty(sections: list[Section]) -> list[Section]:
    """Leave out each section with no text, unless no other says its headings."""
    said = {
        section.headings[:depth]
        for section in sections
        for depth in range(len(section.headings) + bool(section.blocks or section.label))
    }
    return [each for each in sections if each.blocks or each.label or each.headings not in said]


def _in_statements(blocks: Iterable[Block], *, by_line: bool) -> Iterator[Block]:
    """Split each paragraph into blocks of one statement."""
    for block in blocks:
        if block.kind == "paragraph":
            texts = filter(None, statements(block.text, by_line=by_line))
            yield from (Block("paragraph", text, at) for at, text in enumerate(texts))
        else:
            yield block


def _joined(blocks: list[Block]) -> Iterator[Block]:
    """Keep code with the paragraph before it, and bullets with one that is only their label."""
    runs: list[list[Block]] = []
    for block in blocks:
        if block.kind in _ITEMS and not block.text:
            continue
        if runs and _belongs(block, runs[-1]):
            runs[-1].append(block)
        else:
            runs.append([block])
    for first, *rest in runs:
        if first.kind == "paragraph" and rest:
            yield Block("code", f"{first.text}\n\n{rest[0].text}")
        else:
            yield first._replace(text="\n".join([first.text, *map(as_written, rest)]))


def _belongs(block: Block, run: list[Block]) -> bool:
    if block.kind == "code":
        return run[-1].kind == "paragraph"
    return block.kind in _ITEMS and _is_a_bare_label(run[0]) and not _is_a_bare_label(block)


def _is_a_bare_label(block: Block) -> bool:
    is_short = len(block.text) <= _MAX_HEADING_CHARS and "\n" not in block.text
    return block.kind in _ITEMS and is_short and ends_in_colon(block.text)


def as_written(block: Block) -> str:
    """Return a block as it stands among others in one note."""
    return f"- {block.text}" if block.kind == "bullet" else block.text


def _shortened(heading: str) -> str:
    """Every section below a heading repeats it, so a very long one is said in full only once."""
    half = _MAX_HEADING_CHARS // 2
    return heading if len(heading) <= 2 * half else f"{heading[:half]}…{heading[-half:]}"
