"""What a message's content says and costs, in whichever provider's blocks it comes."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    get_notification_metadata,
)

from langchain_scratchpad._text.tags import ANY_REMINDER, TAG
from langchain_scratchpad._transcript.events import as_a_word
from langchain_scratchpad._transcript.payloads import CALLS, pages_in, text_in_file, without_opaque

TOKENS_PER_FILE = 800  # Providers count an image by its size, and never by its bytes.
_TOKENS_PER_PAGE = 2300  # Claude reads both the text and a picture of it. Others take less.
_TOKENS_PER_MESSAGE = 8  # For its role, and the marks around it.
_FILES = (
    *("image", "image_url", "input_image", "audio", "input_audio", "video", "media"),
    *("file", "input_file", "text-plain"),
)
_BEDROCK_FILES = ("image", "document", "video", "audio")
_FILE_KINDS = {
    "image": "an image",
    "audio": "a recording",
    "video": "a video",
    "file": "a file",
    "text-plain": "a file",
}
_MAX_FILES_NAMED = 8
_CUSTOM = "custom_tool_call_output"
_SCREENSHOT = "computer_call_output"
# Providers want these alone in a message, or first in it.
_EXCLUSIVE = (_SCREENSHOT, _CUSTOM, "search_result", "tool_reference", "tool_result")
# Open models may think in their text, and a template may have opened the tag for them.
_THINKING = re.compile(r"\A.*</think(?:ing)?>\s*|<think(?:ing)?>.*", re.DOTALL)


def text_of(message: BaseMessage) -> str:
    """Return the text that a message holds for a reader: no thinking, and no reminders."""
    content = message.content
    text = content if isinstance(content, str) else "\n".join(_texts_in(content))
    if "<" not in text:
        return text
    if "think" in text and isinstance(message, AIMessage):
        text = _THINKING.sub("", text)
    return ANY_REMINDER.sub("", text).strip() if f"<{TAG}" in text else text


def takes_text(message: BaseMessage) -> bool:
    """Tell whether text can be added to a message without a provider refusing it."""
    if not isinstance(message, HumanMessage | ToolMessage) or is_screenshot(message):
        return False
    refused = ("tool_result",) if isinstance(message, HumanMessage) else _EXCLUSIVE
    return not any(block.get("type") in refused for block in blocks_of(message))


def is_question(message: BaseMessage) -> bool:
    """Tell whether a message is one that the user typed."""
    if message.type not in ("human", "HumanMessageChunk"):
        return False
    if isinstance(message.content, str) and not message.additional_kwargs:
        return True
    return takes_text(message) and get_notification_metadata(message) is None


def is_screenshot(message: BaseMessage) -> bool:
    """Tell whether a message is a computer-use result, whose image may be a string."""
    return message.additional_kwargs.get("type") == _SCREENSHOT


def cost_of(message: BaseMessage, count: Callable[[str], int]) -> int:
    """Return the tokens that a message takes in a request."""
    if is_screenshot(message):
        return TOKENS_PER_FILE
    texts, files = [message.name or ""], 0
    for block in [message.content] if isinstance(message.content, str) else message.content:
        if isinstance(block, str):
            texts.append(block)
        elif (text := text_in_file(block)) is not None:
            texts.append(text)
        elif _is_file(block):
            files += cost_of_file(block)
        elif "text" in block:
            texts.append(str(block["text"]))
        else:
            texts.append(repr(without_opaque(block)))
    if isinstance(message, ToolMessage):
        texts.append(message.tool_call_id)
    elif isinstance(message, AIMessage) and message.tool_calls:
        holds_them = any(block.get("type") in CALLS for block in blocks_of(message))
        texts.append("" if holds_them else repr(message.tool_calls))
    return count("".join(texts)) + files + _TOKENS_PER_MESSAGE


def cost_of_file(block: dict[str, Any]) -> int:
    """Return the tokens that an image or another file takes."""
    return pages_in(block) * _TOKENS_PER_PAGE or TOKENS_PER_FILE


def files_in(message: BaseMessage) -> list[dict[str, Any]]:
    """Return the blocks that are images or other files."""
    return list(filter(_is_file, blocks_of(message)))


def describe_files(message: BaseMessage) -> str:
    """Say what a message holds beside its text, such as "an image, the file plan.pdf"."""
    if isinstance(message.content, str):
        return ""
    files = [each for each in message.content_blocks if each["type"] in _FILE_KINDS]
    described = [_describe_file(dict(each)) for each in files]
    described += ["a file"] * (len(files_in(message)) - len(files))
    counts = Counter(described).most_common(_MAX_FILES_NAMED)
    return ", ".join(f"{each} x{count}" if count > 1 else each for each, count in counts)


def with_text(result: AnyMessage, text: str, files: list[dict[str, Any]]) -> AnyMessage:
    """Return a tool's result that holds only this text and these files."""
    content: Any = [{"type": "text", "text": text}, *files] if files else text
    if any("output" in block for block in blocks_of(result)):  # OpenAI tells a custom tool by this.
        content = [{"type": _CUSTOM, "output": text}]
    return result.model_copy(update={"content": content})


def blocks_of(message: BaseMessage) -> list[dict[str, Any]]:
    """Return a message's blocks, without any bare strings."""
    content = message.content
    return [] if isinstance(content, str) else [each for each in content if isinstance(each, dict)]


def _describe_file(block: dict[str, Any]) -> str:
    holders = (block, block.get("extras"), block.get("metadata"))
    names = (
        each.get("filename") or each.get("title") for each in holders if isinstance(each, dict)
    )
    name = as_a_word(str(next(filter(None, names), "")))
    return f"the file {name}" if name else _FILE_KINDS[block["type"]]


def _is_file(block: dict[str, Any]) -> bool:
    if text_in_file(block) is not None:
        return False
    if block.get("type") in _FILES or not block.keys().isdisjoint(_BEDROCK_FILES):
        return True
    source = block.get("source")
    return isinstance(source, dict) and source.get("type") == "base64"


def _texts_in(blocks: Sequence[Any]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, str):
            yield block
        elif (text := text_in_file(block)) is not None:
            yield text
        elif "json" in block:
            yield json.dumps(block["json"], ensure_ascii=False, default=str)
        elif block.get("type") in ("search_result", "tool_result"):
            content = block.get("content") or []
            yield from _texts_in([content] if isinstance(content, str) else content)
        elif block.get("type") == _CUSTOM:
            yield str(block.get("output", ""))
        elif block.get("type", "text") in ("text", "input_text"):
            yield str(block.get("text", ""))
