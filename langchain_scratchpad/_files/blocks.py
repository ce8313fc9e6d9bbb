"""Reads Markdown, as people type and paste it, into its outermost blocks."""

import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.tree import SyntaxTreeNode

from langchain_scratchpad._files.paragraphs import carries_on

_DOTS = "•◦▪▫‣●○■·\u2043\uf0b7"  # The last is Word's, from its Symbol font.
_DASHES = "\u2013\u2014"
_WIDE_SPACE = re.compile(r"[^\S \t\n]")
_DRAWN_BULLET = re.compile(rf"^([ \t]*+)(?:[{_DOTS}] ?|[{_DASHES}] )", re.MULTILINE)
_BULLET = re.compile(rf"\s*+(?:[{_DOTS}]|[-*+{_DASHES}](?!\S))")
_MARK = re.compile(r"\s*+(?:[-*+]|\d{1,9}[.)])\s++")


class Block(NamedTuple):
    """A part of a file, in the words that it was written in. Only a bullet is left out."""

    kind: Literal["heading", "paragraph", "code", "bullet", "numbered", "break"]
    text: str = ""
    level: int = 0
    """A heading's depth, or a statement's place in its paragraph."""


def blocks_in(text: str, *, may_dedent: bool = True) -> Iterator[Block]:
    """Yield the blocks. Each item of a list is one, with all that is nested in it."""
    lines = text.split("\n")
    plain = _DRAWN_BULLET.sub(r"\1- ", _WIDE_SPACE.sub(" ", text))
    plain_lines = plain.split("\n")

    def source(node: SyntaxTreeNode) -> str:
        start, end = node.map or (0, 0)
        return "\n".join(lines[start:end]).rstrip()

    root = SyntaxTreeNode(_PARSER.parse(plain))
    for before, node in pairwise([root, *root.children]):
        written, start = source(node), (node.map or (0, 0))[0]
        if node.type == "bullet_list":
            yield from (Block("bullet", _without_bullet(source(item))) for item in node.children)
        elif node.type == "ordered_list":
            if before.type.endswith("_list") and not plain_lines[start - 1].strip():
                yield Block("break")  # Steps after a gap are not more of the list above.
            yield from (Block("numbered", source(item).strip()) for item in node.children)
        elif node.type == "heading":
            yield _heading(node, written)
        elif node.type == "code_block" and may_dedent and _MARK.match(plain_lines[start]):
            # A list, indented as code would be.
            yield from blocks_in(textwrap.dedent(written), may_dedent=False)
        elif node.type in ("code_block", "fence"):
            yield Block("code", written)
        elif node.type == "hr":
            yield Block("break")
        elif written.strip():
            yield Block("paragraph", textwrap.dedent(written).strip())


def _heading(node: SyntaxTreeNode, written: str) -> Block:
    title = node.children[0].content
    is_underlined = node.markup in ("-", "=")
    if is_underlined and ("\n" in title or title.startswith(">") or title.endswith((".", "!"))):
        # Text with a line under it, to set it apart from what follows.
        return Block("paragraph", written.rpartition("\n")[0].strip())
    return Block("heading", title, level=int(node.tag[1])) if title else Block("break")


def _without_bullet(item: str) -> str:
    bullet = _BULLET.match(item)
    return item[bullet.end() if bullet else 0 :].strip()


def _ends_the_item(state: StateBlock, line: int, _: int, silent: bool) -> bool:
    """Markdown adds any line under a bullet to it, even the label of the next list."""
    if not silent or state.sCount[line] >= state.blkIndent:
        return False
    above, below = (state.src[state.bMarks[at] : state.eMarks[at]] for at in (line - 1, line))
    mark = _MARK.match(above)
    return not carries_on(above[mark.end() if mark else 0 :].strip(), below.strip())


# Blocks only. Link definitions, HTML and quotes are read as paragraphs, and so are kept as written.
# The rule for quotes also takes quadratic time where quoted lines alternate with others.
_PARSER = MarkdownIt("commonmark").disable(["inline", "reference", "html_block", "blockquote"])
_PARSER.block.ruler.before("paragraph", "end_of_item", _ends_the_item, {"alt": ["paragraph"]})
