"""A memory file, such as `MEMORY.md`: notes from Markdown or plain text."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, product
from typing import NamedTuple

from langchain_scratchpad._files.blocks import Block, blocks_in
from langchain_scratchpad._files.outline import SETS_A_RULE, Section, as_written, outline
from langchain_scratchpad._files.paragraphs import ends_in_colon, with_colon
from langchain_scratchpad._text.layout import LINE_BREAK

_FRONT_MATTER = re.compile(
    r"\A---[ \t]*\n((?:#.*\n)*[\w-]+:.*\n(?:.*\n)*?)---[ \t]*$", re.MULTILINE
)
_MAX_GROWTH = 1.3
_ALWAYS_FITS_CHARS = 500
# How much text a note takes in, for each character of its prefix, before the next note starts.
_FILLS = (0, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 8)


class _Note(NamedTuple):
    prefix: str
    blocks: list[Block]

    def parts(self) -> list[str]:
        if len(self.blocks) == 1:
            return [self.prefix, " " if self.prefix else "", self.blocks[0].text]
        return [self.prefix, *(f"\n{as_written(block)}" for block in self.blocks)]

    def text(self) -> str:
        return "".join(self.parts())


def notes_in(text: str) -> list[str]:
    """Return a note for each bullet or statement, after its headings. Only markup is left out."""
    room = max(_MAX_GROWTH * len(text), _ALWAYS_FITS_CHARS)
    text = textwrap.dedent(LINE_BREAK.sub("\n", text.lstrip("\ufeff")))
    front = ""
    if front_matter := _FRONT_MATTER.match(text):
        front, text = front_matter[1].strip(), text[front_matter.end() :]

    sections = outline(list(blocks_in(text)))
    for notes in _layouts(sections):
        if sum(len(part) for note in notes for part in note.parts()) <= room - len(front):
            break
    texts = [front, *(note.text() for note in notes)]
    return [each for each in texts if each.strip()]


def _layouts(sections: list[Section]) -> Iterator[list[_Note]]:
    """Yield ways to make notes, each with less repeated than the last.

    Notes are shown one by one, and "push to main" must not be seen without its "Never". So a label
    or a heading is not dropped to save room: short neighbours share a note instead.
    """
    untitled = _with_title_once(sections)
    for chosen, fill in [(sections, 0), *product([untitled, _folded(untitled)], _FILLS)]:
        yield [note for section in chosen for note in _notes(section, fill)]


def _with_title_once(sections: list[Section]) -> list[Section]:
    """Say a heading that all the others are under only once. It names the file."""
    tops = {section.headings[0] for section in sections if section.headings}
    if len(tops) != 1 or ends_in_colon(*tops) or any(map(SETS_A_RULE.match, tops)):
        return sections
    first = next(section for section in sections if section.headings)
    return [
        each if each is first else replace(each, headings=each.headings[1:] or each.headings)
        for each in sections
    ]


def _folded(sections: list[Section]) -> list[Section]:
    """Move each last heading into its section's text, so that siblings can share the others."""
    folded = []
    for shared, siblings in groupby(sections, lambda section: section.headings[:-1]):
        inner = (replace(each, headings=each.headings[-1:]) for each in siblings)
        notes = (note for each in inner for note in _notes(each, _FILLS[-1]))
        folded.append(Section(shared, "", [Block("paragraph", note.text()) for note in notes]))
    return folded


def _notes(section: Section, fill: float) -> Iterator[_Note]:
    path = " > ".join(section.headings)
    if not section.blocks:
        yield _Note(f"{with_colon(path)} {section.label}".strip() if section.label else path, [])
        return
    prefix = f"{with_colon(path)} {with_colon(section.label)}".strip()
    blocks, size = [], 0
    for block in section.blocks:
        blocks.append(block)
        size += len(block.text)
        if size >= fill * len(prefix):
            yield _Note(prefix, blocks)
            blocks, size = [], 0
    if blocks:
        yield _Note(prefix, blocks)
