"""Tells a paragraph's lines apart: a sentence that wraps, a fact of its own, or a list's label."""

import re
from itertools import pairwise

_FULL_LINE_CHARS = 50  # No editor wraps a shorter line.
_MAX_TITLE_WORDS = 3
_MAX_LEAD_IN_CHARS = 80
_COLONS = (":", "\uff1a")
_STOPS = (".", "!", "\u3002", "\uff01")
_ENDINGS = (*_STOPS, *_COLONS, "?", "\uff1f")
_BOLD = re.compile(r"\*\*[^*]+\*\*|__[^_]+__")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\.\w\.)(?<!\bvs\.)\s++(?=[^\sa-z])")


def statements(paragraph: str, *, by_line: bool) -> list[str]:
    """Split a paragraph around its labels and, with `by_line`, at lines that do not wrap."""
    if paragraph.startswith(("<", "{")):  # HTML or JSON.
        return [paragraph]
    lines = paragraph.split("\n")
    is_punctuated = _ends_in(paragraph, _ENDINGS)
    runs, wrapped = [[lines[0]]], 0
    for above, line in pairwise(lines):
        is_nested = line[:1].isspace() and (len(runs[-1]) > 1 or not above[:1].isspace())
        is_a_row_or_quoted = line.startswith(("|", ">")) and above.startswith(line[0])
        if is_nested or is_a_row_or_quoted:
            runs[-1].append(line)
        elif _wraps(runs[-1][0], above, line, is_punctuated):
            runs[-1].append(line)
            wrapped += 1
        else:
            runs.append([line])
    texts = ["\n".join(run) for run in runs]
    if by_line and wrapped < len(runs):  # Else it is prose, where a sentence may end with its line.
        return [text.strip() for text in texts]

    runs = [[texts[0]]]
    for above, text in pairwise(texts):
        if is_label(above) or is_label(text):
            runs.append([])
        runs[-1].append(text)
    return ["\n".join(run).strip() for run in runs]


def carries_on(above: str, line: str) -> bool:
    """Tell whether a line that is not indented still belongs to the bullet above it."""
    is_a_sentence = _ends_in(line, _ENDINGS) or line[:1].islower()
    return not is_label(line) and _wraps(above, above, line, is_a_sentence)


def is_label(text: str) -> bool:
    """Tell whether a text says what follows it, as "Never:" and "**Never**" do."""
    is_a_title = _BOLD.fullmatch(text.strip()) is not None and not _ends_in(text, _STOPS)
    return is_a_title or _ends_in(text, _COLONS)


def split_label(statement: str, *, before_a_list: bool) -> tuple[str, str]:
    """Return a statement's own text, and the label that it ends in. Either may be empty."""
    last = _SENTENCE_END.split(statement)[-1]
    is_short = "\n" not in last and len(last) <= _MAX_LEAD_IN_CHARS and not last.startswith("<")
    if is_label(last) or (before_a_list and is_short and not last.endswith(_STOPS)):
        return statement.removesuffix(last).strip(), last
    return statement, ""


def with_colon(label: str) -> str:
    """Return a label or a heading as it stands before a note."""
    return label if not label or ends_in_colon(label) else f"{label}:"


def ends_in_colon(text: str) -> bool:
    """Tell whether a text's last mark, emphasis aside, is a colon."""
    return _ends_in(text, _COLONS)


def _wraps(first: str, above: str, line: str, is_punctuated: bool) -> bool:
    """Tell whether `line` goes on with the sentence `above`, in a statement that starts `first`."""
    words = line.split(maxsplit=_MAX_TITLE_WORDS)
    if not words or _ends_in(above, _ENDINGS) or is_label(above):
        return False
    is_lower = words[0].islower() and line[:1].islower()
    if is_label(line) and len(words) <= _MAX_TITLE_WORDS and not is_lower:
        return False
    if _ends_in(above, (",", "\\")) or (is_lower and first[:1].isupper()):
        return True
    return is_punctuated and len(above) >= _FULL_LINE_CHARS


def _ends_in(text: str, marks: tuple[str, ...]) -> bool:
    return text.rstrip().rstrip("*_").endswith(marks)
