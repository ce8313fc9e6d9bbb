"""A memory file, such as `MEMORY.md`: notes from Markdown or plain text."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

# Blocks only. Without the other two rules, link definitions and HTML are paragraphs, and are kept.
_PARSER = MarkdownIt("commonmark").disable(["inline", "reference", "html_block"])
_FRONT_MATTER = re.compile(
    r"\A---[ \t]*\n((?:#.*\n)*[\w-]+:.*\n(?:.*\n)*?)---[ \t]*$", re.MULTILINE
)
_MARKS = ("- ", "* ", "+ ", "• ", "1. ")
_BULLET = re.compile(r"[ \t]*[-*+•](?:[ \t]+|$)", re.MULTILINE)
_ROUND_BULLET = re.compile(r"^([ \t]*)•(?=[ \t])", re.MULTILINE)
_MAX_LABEL_CHARS = 80
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^\sa-z])")


@dataclass(frozen=True)
class _Block:
    kind: Literal["heading", "paragraph", "code", "list"]
    texts: list[str]
    """Its text or, for a list, each item's with all that is nested in it."""

    level: int = 0


def notes_in(text: str) -> list[str]:
    """Return a note for each bullet or paragraph, after its headings. Only markup is left out."""
    text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
    notes = []
    if front_matter := _FRONT_MATTER.match(text):
        notes.append(front_matter[1].strip())
        text = text[front_matter.end() :]

    headings: dict[int, str] = {}
    blocks = _joined(_blocks(text))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block.kind == "heading":
            headings = {level: title for level, title in headings.items() if level < block.level}
            headings[block.level] = block.texts[0]
            is_empty = following is None or 0 < following.level <= block.level
            if is_empty:
                notes.append(" > ".join(headings.values()))
        else:
            path = " > ".join(headings.values())
            notes += [f"{path}: {each}" if path else each for each in block.texts]
    return [note for note in notes if note.strip()]


def _blocks(text: str) -> Iterator[_Block]:
    """Yield a text's outermost blocks, each in the words that it was written in."""
    lines = text.split("\n")

    def source(node: SyntaxTreeNode) -> str:
        start, end = node.map or (0, 0)
        return "\n".join(lines[start:end]).rstrip()

    for node in SyntaxTreeNode(_PARSER.parse(_ROUND_BULLET.sub(r"\1-", text))).children:
        written = source(node)
        if node.type in ("bullet_list", "ordered_list"):
            items = [_without_bullet(source(item)) for item in node.children]
            if any(items):
                yield _Block("list", list(filter(None, items)))
        elif node.type == "heading":
            yield from _heading(node, written)
        elif node.type == "code_block" and textwrap.dedent(written).startswith(_MARKS):
            yield from _blocks(textwrap.dedent(written))  # A list, indented as code would be.
        elif node.type in ("code_block", "fence"):
            yield _Block("code", [written])
        elif node.type != "hr" and written.strip():
            yield _Block("paragraph", [written.strip()])


def _heading(node: SyntaxTreeNode, written: str) -> Iterator[_Block]:
    title = node.children[0].content
    is_underlined = node.markup in ("-", "=")
    if is_underlined and ("\n" in title or title.endswith((".", "!"))):
        # Text with a line under it, to set it apart from what follows.
        yield _Block("paragraph", [written.rpartition("\n")[0].strip()])
    elif title:
        yield _Block("heading", [title], level=int(node.tag[1]))


def _without_bullet(item: str) -> str:
    """Return a list's item. A number says something, so it stays."""
    bullet = _BULLET.match(item)
    return item[bullet.end() if bullet else 0 :].strip()


def _joined(blocks: Iterator[_Block]) -> list[_Block]:
    """Keep code with the paragraph before it, and give each of a list's items its lead-in.

    Notes are shown one by one, and "push to main" must not be seen without its "Never:".
    """
    joined: list[_Block] = []
    for block in blocks:
        before = joined[-1].texts[0] if joined and joined[-1].kind == "paragraph" else ""
        if before and block.kind == "code":
            joined[-1] = _Block("code", [f"{before}\n\n{block.texts[0]}"])
        elif block.kind == "list" and (lead_in := _lead_in(before)):
            rest = before.removesuffix(lead_in).strip()
            label = lead_in if lead_in.rstrip("*_").endswith(":") else f"{lead_in}:"
            items = [f"{label} {item}" for item in block.texts]
            joined[-1] = replace(block, texts=[rest, *items] if rest else items)
        else:
            joined.append(block)
    return joined


def _lead_in(paragraph: str) -> str:
    """Return the last sentence of the paragraph before a list, if the list carries it on."""
    last = _SENTENCE_END.split(paragraph)[-1]
    is_a_label = (
        "\n" not in last and len(last) <= _MAX_LABEL_CHARS and not last.endswith((".", "!"))
    )
    return last if is_a_label or last.rstrip("*_").endswith(":") else ""
