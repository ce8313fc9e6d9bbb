"""How a tool's result that is too large is shown in part."""

import re
from bisect import bisect_left

from langchain_core.messages import AnyMessage

from langchain_scratchpad._search.passages import break_before
from langchain_scratchpad._transcript import blocks
from langchain_scratchpad._transcript.transcript import Transcript


def clip(transcript: Transcript, position: int, cap: int, search_tool: str | None) -> AnyMessage:
    """Return the start and the end of a result, within `cap` tokens."""
    result = transcript.escaped(position)
    text, files = blocks.text_of(result), blocks.files_in(result)
    kept = files[: cap // blocks.TOKENS_PER_FILE // (2 if text else 1)]
    way_to_the_rest = ""
    if (
        search_tool
        and result.name not in transcript.pad_tools
        and transcript.is_as_stored(position)
    ):
        number = transcript.number(position)
        way_to_the_rest = f' For all of it, ask {search_tool} for "message {number}".'

    def with_chars(size: int) -> AnyMessage:
        shown = _ends_of(text, size, way_to_the_rest)
        if len(kept) < len(files):
            shown += f"\n[{len(files) - len(kept)} image(s) or file(s) are too large to show.]"
        return blocks.with_text(result, shown, kept)

    def is_too_large(size: int) -> bool:
        return blocks.cost_of(with_chars(size), transcript.count) > cap

    sizes = range(min(len(text), 8 * cap) + 1)
    return with_chars(max(bisect_left(sizes, True, key=is_too_large) - 1, 0))


def _ends_of(text: str, size: int, way_to_the_rest: str) -> str:
    if not text:
        return "[This result is too large to show.]"
    if size >= len(text):
        return text
    # Cut between words, as part of an id or a secret would be taken for something else.
    head = text[: break_before(text, size // 2, size * 3 // 4)]
    tail = text[len(text) - size // 4 :]
    if first_gap := re.search(r"\s", tail[:100]):
        tail = tail[first_gap.end() :]
    missing = len(text) - len(head) - len(tail)
    return f"{head}\n[{missing:,} characters are left out here.{way_to_the_rest}]\n{tail}"
