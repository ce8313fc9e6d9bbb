"""Turns a memory file, such as `MEMORY.md`, into notes.

A walk over markdown-it's tokens gives blocks. The blocks are grouped by their headings and
their label, a lead-in such as "Never:". Each note starts with those.
"""

import re
import textwrap
from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise, product
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._text import LINE_BREAK

_MAX_GROWTH = 1.3  # The notes' size, as a multiple of the file's.
_ALWAYS_FITS_CHARS = 500
_MAX_HEADING_CHARS = 120
_MAX_LEAD_IN_CHARS = 80
_MAX_TITLE_WORDS = 3
_FULL_LINE_CHARS = 50  # No editor wraps a shorter line.
# How much text a note takes in, for each character of its prefix, before the next note starts.
_FILLS = (0, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 8)

_ITEMS = ("bullet", "numbered")
_COLONS = (":", "\uff1a")
_STOPS = (".", "!", "\u3002", "\uff01")
_ENDINGS = (*_STOPS, *_COLONS, "?", "\uff1f")
_DOTS = "•◦▪▫‣●○■·\u2043\uf0b7"  # The last is Word's, from its Symbol font.
_DASHES = "\u2013\u2014"
_WIDE_SPACE = re.compile(r"[^\S \t\n]")
_DRAWN_BULLET = re.compile(rf"^([ \t]*+)(?:[{_DOTS}] ?|[{_DASHES}] )", re.MULTILINE)
_LIST_MARK = re.compile(r"\A\s*+(?:[-*+]|\d{1,9}[.)])\s++")
_BOLD = re.compile(r"\*\*[^*]+\*\*|__[^_]+__")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\.\w\.)(?<!\bvs\.)\s++(?=[^\sa-z])")
_RULE = re.compile(r"[\W_]{0,9}(?:always|never|avoid|do not|don.t|forbidden)\b", re.IGNORECASE)
_FRONT_MATTER = re.compile(
    r"\A---[ \t]*\n((?:#.*\n)*[\w-]+:.*\n(?:.*\n)*?)---[ \t]*$", re.MULTILINE
)


class _Block(NamedTuple):
    """A top-level part of the file, as it was written but for its bullet or heading marks."""

    kind: Literal["heading", "paragraph", "code", "bullet", "numbered", "break"]
    text: str = ""
    level: int = 0
    """A heading's depth, or a statement's index in its paragraph."""


class _Group(NamedTuple):
    """Consecutive blocks with the same headings and label."""

    headings: tuple[str, ...]
    label: str
    blocks: list[_Block]


def notes_in(text: str) -> list[str]:
    """Return a note for each bullet or statement of a file's text. Only markup is left out.

    "push to main" must never be shown without its "Never:". So where repeating headings and labels
    would outgrow the file, none is dropped: short neighbours share a note instead.
    """
    if not isinstance(text, str):
        raise ScratchpadError(
            f"from_text() takes a file's text, not {quote(text)}. "
            'Pass `Path(name).read_text(encoding="utf-8")`.'
        )
    room = max(_MAX_GROWTH * len(text), _ALWAYS_FITS_CHARS)
    text = textwrap.dedent(LINE_BREAK.sub("\n", text.lstrip("\ufeff")))
    front = ""
    if front_matter := _FRONT_MATTER.match(text):
        front, text = front_matter[1].strip(), text[front_matter.end() :]

    full = _grouped(list(_joined(list(_blocks(text)))))
    untitled = _with_title_once(full)
    for groups, fill in [(full, 0), *product([untitled, _folded(untitled)], _FILLS)]:
        sizes = accumulate(map(len, _notes(groups, fill)))
        if all(size <= room - len(front) for size in sizes):
            break
    return [note for note in (front, *_notes(groups, fill)) if note.strip()]


def _blocks(text: str, *, may_dedent: bool = True) -> Iterator[_Block]:
    """Yield the top-level blocks. Each list item is one, with all that is nested in it."""
    plain = _DRAWN_BULLET.sub(r"\1- ", _WIDE_SPACE.sub(" ", text))
    lines, plain_lines = text.split("\n"), plain.split("\n")
    tokens = _PARSER.parse(plain)
    for at, token in enumerate(tokens):
        is_item = token.type == "list_item_open"
        if not token.map or token.level != (1 if is_item else 0):
            continue
        start, end = token.map
        source = "\n".join(lines[start:end]).rstrip()
        if is_item and token.info:  # `info` is the item's number.
            yield _Block("numbered", source.strip())
        elif is_item:
            if content := source.lstrip()[1:].strip():
                yield _Block("bullet", content)
        elif token.type == "ordered_list_open":
            if at and tokens[at - 1].tag in ("ul", "ol") and not plain_lines[start - 1].strip():
                yield _Block("break")  # Steps after a gap are not part of the list above.
        elif token.type == "heading_open":
            title = tokens[at + 1].content
            is_prose = "\n" in title or title.startswith(">") or title.endswith((".", "!"))
            if is_prose and token.markup in ("-", "="):  # The line under it is only a divider.
                yield _Block("paragraph", source.rpartition("\n")[0].strip())
            else:
                yield _Block("heading" if title else "break", title, int(token.tag[1]))
        elif token.type == "code_block" and may_dedent and _LIST_MARK.match(plain_lines[start]):
            yield from _blocks(textwrap.dedent(source), may_dedent=False)  # An indented list.
        elif token.type in ("code_block", "fence"):
            yield _Block("code", source)
        elif token.type == "hr":
            yield _Block("break")
        elif token.type == "paragraph_open" and source:
            yield _Block("paragraph", textwrap.dedent(source).strip())


def _ends_the_item(state: StateBlock, line: int, _: int, silent: bool) -> bool:
    """Parser rule: an unindented line ends a list item, unless it continues the item's sentence.

    CommonMark would add any such line to the item, even the label of the next list.
    """
    if not silent or state.sCount[line] >= state.blkIndent:
        return False
    above, below = (state.src[state.bMarks[at] : state.eMarks[at]] for at in (line - 1, line))
    above, below = _LIST_MARK.sub("", above).strip(), below.strip()
    is_a_sentence = _ends_in(below, _ENDINGS) or below[:1].islower()
    return _is_label(below) or not _wraps(above, above, below, is_a_sentence)


# Blocks only. Link definitions, HTML and quotes are read as paragraphs, and so are kept as written.
# The rule for quotes also takes quadratic time where quoted lines alternate with others.
_PARSER = MarkdownIt("commonmark").disable(["inline", "reference", "html_block", "blockquote"])
_PARSER.block.ruler.before("paragraph", "end_of_item", _ends_the_item, {"alt": ["paragraph"]})


def _joined(blocks: list[_Block]) -> Iterator[_Block]:
    """Join code to the paragraph before it, and items to a bullet that is only their label.

    Any other paragraph is split into one block for each statement.
    """
    is_plain_text = all(block.kind != "heading" for block in blocks)
    runs: list[list[_Block]] = []
    for before, block in pairwise([_Block("break"), *blocks]):
        is_example = block.kind == "code" and before.kind == "paragraph"
        is_labelled = block.kind in _ITEMS and runs and _is_label_item(runs[-1][0])
        if not is_example and (not is_labelled or _is_label_item(block)):
            runs.append([])
        runs[-1].append(block)
    for first, *rest in runs:
        if first.kind != "paragraph":
            yield first._replace(text="\n".join([first.text, *map(_with_bullet, rest)]))
        elif rest:
            yield _Block("code", f"{first.text}\n\n{rest[0].text}")
        else:
            texts = filter(None, _statements(first.text, by_line=is_plain_text))
            yield from (_Block("paragraph", text, at) for at, text in enumerate(texts))


def _statements(paragraph: str, *, by_line: bool) -> list[str]:
    """Split a paragraph around its labels and, with `by_line`, at lines that do not wrap."""
    if paragraph.startswith(("<", "{")):  # HTML or JSON.
        return [paragraph]
    lines = paragraph.split("\n")
    is_punctuated = _ends_in(paragraph, _ENDINGS)
    runs, wrapped = [[lines[0]]], 0
    for above, line in pairwise(lines):
        is_nested = line[:1].isspace() and (len(runs[-1]) > 1 or not above[:1].isspace())
        is_row_or_quote = line.startswith(("|", ">")) and above.startswith(line[0])
        if not is_nested and not is_row_or_quote:
            if _wraps(runs[-1][0], above, line, is_punctuated):
                wrapped += 1
            else:
                runs.append([])
        runs[-1].append(line)
    texts = ["\n".join(run) for run in runs]
    if by_line and wrapped < len(runs):  # Else it is prose, where a sentence may end with its line.
        return [text.strip() for text in texts]

    runs = [[texts[0]]]
    for above, text in pairwise(texts):
        if _is_label(above) or _is_label(text):
            runs.append([])
        runs[-1].append(text)
    return ["\n".join(run).strip() for run in runs]


def _wraps(first: str, above: str, line: str, is_punctuated: bool) -> bool:
    """Tell whether `line` continues the sentence in `above`. `first` is the statement's start."""
    words = line.split(maxsplit=_MAX_TITLE_WORDS)
    if not words or _ends_in(above, _ENDINGS) or _is_label(above):
        return False
    is_lower = words[0].islower() and line[:1].islower()
    if _is_label(line) and len(words) <= _MAX_TITLE_WORDS and not is_lower:
        return False
    if _ends_in(above, (",", "\\")) or (is_lower and first[:1].isupper()):
        return True
    return is_punctuated and len(above) >= _FULL_LINE_CHARS


def _grouped(blocks: list[_Block]) -> list[_Group]:
    """Group blocks by headings and label. A heading or label with no text gets an empty group."""
    headings: dict[int, str] = {}
    groups = [_Group((), "", [])]

    def start(label: str = "") -> None:
        groups.append(_Group(tuple(headings.values()), label, []))

    for block, following in pairwise([*blocks, _Block("break")]):
        if block.kind == "heading":
            headings = {level: title for level, title in headings.items() if level < block.level}
            title, half = block.text, _MAX_HEADING_CHARS // 2
            if len(title) > _MAX_HEADING_CHARS:  # Give it in full once, and repeat only its ends.
                start(title)
                title = f"{title[:half]}…{title[-half:]}"
            headings[block.level] = title
            start()
        elif label := _label_in(block, following):
            if text := block.text.removesuffix(label).strip():
                groups[-1].blocks.append(block._replace(text=text))
            start(label)
        elif block.kind != "break":
            groups[-1].blocks.append(block)
        if groups[-1].label and groups[-1].blocks and not _label_continues(block, following):
            start()

    shown: set[tuple[str, ...]] = set()  # Paths of headings that some note will start with.
    for path, label, members in groups:
        shown.update(path[:depth] for depth in range(len(path) + bool(members or label)))
    return [group for group in groups if group.blocks or group.label or group.headings not in shown]


def _label_in(block: _Block, following: _Block) -> str:
    """Return a paragraph's last sentence if it introduces the block that follows, or else `""`."""
    if block.kind != "paragraph" or following.kind not in (*_ITEMS, "paragraph"):
        return ""
    last = _SENTENCE_END.split(block.text)[-1]
    is_short = "\n" not in last and len(last) <= _MAX_LEAD_IN_CHARS and not last.startswith("<")
    leads_a_list = following.kind in _ITEMS and is_short and not last.endswith(_STOPS)
    return last if leads_a_list or _is_label(last) else ""


def _label_continues(block: _Block, following: _Block) -> bool:
    """Tell whether the label of `block` covers `following`: it ends with its list or paragraph."""
    if block.kind in _ITEMS:
        last_line = block.text.partition("\n")[2].rpartition("\n")[2]
        is_lead_in = _is_label(last_line) or last_line.endswith("?") or _RULE.match(last_line)
        is_title = "\n" not in following.text and _is_label(following.text)
        return following.kind in _ITEMS and not is_lead_in and not is_title
    return following.kind == "paragraph" and following.level > 0 and not _RULE.match(following.text)


def _with_title_once(groups: list[_Group]) -> list[_Group]:
    """Keep the file's one top heading in only its first group, unless it is a label or a rule."""
    tops = {group.headings[0] for group in groups if group.headings}
    if len(tops) != 1 or any(_ends_in(top, _COLONS) or _RULE.match(top) for top in tops):
        return groups
    first = next(group for group in groups if group.headings)
    return [
        each if each is first else each._replace(headings=each.headings[1:] or each.headings)
        for each in groups
    ]


def _folded(groups: list[_Group]) -> list[_Group]:
    """Merge sibling groups under their parent's headings, with each one's heading in its text."""
    folded = []
    for shared, siblings in groupby(groups, lambda group: group.headings[:-1]):
        inner = [each._replace(headings=each.headings[-1:]) for each in siblings]
        blocks = [_Block("paragraph", note) for note in _notes(inner, _FILLS[-1])]
        folded.append(_Group(shared, "", blocks))
    return folded


def _notes(groups: list[_Group], fill: float) -> Iterator[str]:
    """Yield the groups' notes. Each takes blocks until they are `fill` times its prefix's size."""
    for headings, label, blocks in groups:
        path = " > ".join(headings)
        if not blocks:
            yield f"{_with_colon(path)} {label}".strip() if label else path
        prefix = f"{_with_colon(path)} {_with_colon(label)}".strip()
        taken, size = [], 0
        for count, block in enumerate(blocks, 1):
            taken.append(block)
            size += len(block.text)
            if size < fill * len(prefix) and count < len(blocks):
                continue
            if len(taken) > 1:
                yield "\n".join([prefix, *map(_with_bullet, taken)])
            else:
                yield f"{prefix} {block.text}" if prefix else block.text
            taken, size = [], 0


def _is_label(text: str) -> bool:
    """Tell whether a text introduces what follows it, as "Never:" and "**Never**" do."""
    is_title = _BOLD.fullmatch(text.strip()) is not None and not _ends_in(text, _STOPS)
    return is_title or _ends_in(text, _COLONS)


def _is_label_item(block: _Block) -> bool:
    is_short = len(block.text) <= _MAX_HEADING_CHARS and "\n" not in block.text
    return block.kind in _ITEMS and is_short and _ends_in(block.text, _COLONS)


def _with_bullet(block: _Block) -> str:
    return f"- {block.text}" if block.kind == "bullet" else block.text


def _with_colon(text: str) -> str:
    return text if not text or _ends_in(text, _COLONS) else f"{text}:"


def _ends_in(text: str, marks: tuple[str, ...]) -> bool:
    """Tell whether a text ends in one of `marks`, ignoring emphasis."""
    return text.rstrip().rstrip("*_").endswith(marks)
