"""What a message costs, and how a result that is too large is shown in part."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage

from langchain_scratchpad._prompt.budget import Display
from langchain_scratchpad._prompt.transcript import text_of
from langchain_scratchpad._search.passages import break_before

_TOKENS_PER_MESSAGE = 8  # For its role, and the marks around it.
_TOKENS_PER_FILE = 800  # Providers count an image by its size, and never by its bytes.
_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "media")


def cost_of(message: BaseMessage, display: Display) -> int:
    """Return the tokens that a message takes in a request."""
    if message.additional_kwargs.get("type") == "computer_call_output":
        return _TOKENS_PER_FILE  # A screenshot, which may be a string.
    blocks = [message.content] if isinstance(message.content, str) else message.content
    texts, files = [message.name or ""], 0
    for block in blocks:
        if isinstance(block, str):
            texts.append(block)
        elif _is_media(block):
            files += 1
        else:
            texts.append(str(block["text"]) if "text" in block else repr(block))
    if isinstance(message, ToolMessage):
        texts.append(message.tool_call_id)
    elif isinstance(message, AIMessage) and message.tool_calls and not _holds_its_calls(blocks):
        texts.append(repr(message.tool_calls))
    return display.count("".join(texts)) + files * _TOKENS_PER_FILE + _TOKENS_PER_MESSAGE


def clip(result: AnyMessage, cap: int, display: Display, way_to_the_rest: str) -> AnyMessage:
    """Return a tool's result, or its start and its end if it costs more than `cap`."""
    if (
        cost_of(result, display) <= cap
        or result.additional_kwargs.get("type") == "computer_call_output"
    ):
        return result
    text = text_of(result)
    blocks = [] if isinstance(result.content, str) else result.content
    media = [block for block in blocks if isinstance(block, dict) and _is_media(block)]
    is_custom = any(isinstance(block, dict) and "output" in block for block in blocks)
    kept = media[: cap // _TOKENS_PER_FILE // (2 if text else 1)]

    def with_chars(size: int) -> AnyMessage:
        shown = _ends_of(text, size, way_to_the_rest)
        if len(kept) < len(media):
            shown += f"\n[{len(media) - len(kept)} image(s) or file(s) are too large to show.]"
        content: Any = [{"type": "text", "text": shown}, *kept] if kept else shown
        if is_custom:  # OpenAI tells a custom tool's result by this block.
            content = [{"type": "custom_tool_call_output", "output": shown}]
        return result.model_copy(update={"content": content})

    def is_too_large(size: int) -> bool:
        return cost_of(with_chars(size), display) > cap

    sizes = range(min(len(text), 8 * cap) + 1)
    return with_chars(max(bisect_left(sizes, True, key=is_too_large) - 1, 0))


def parts_of_text(text: str, part_bytes: int) -> list[str]:
    """Split a text into the parts in which the search tool gives it."""
    parts, start = [], 0
    while start < len(text):
        fitting = text[start : start + part_bytes].encode(errors="replace")[:part_bytes]
        end = break_before(text, start, start + max(len(fitting.decode(errors="ignore")), 1))
        parts.append(text[start:end])
        start = end
    return parts or [""]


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


def _is_media(block: dict[str, Any]) -> bool:
    if block.get("type") in _MEDIA or "image" in block:
        return True
    source = block.get("source")
    return "document" in block or (isinstance(source, dict) and source.get("type") == "base64")


def _holds_its_calls(blocks: Sequence[Any]) -> bool:
    kinds = ("tool_use", "tool_call", "function_call")
    return any(isinstance(block, dict) and block.get("type") in kinds for block in blocks)
