"""`Event`, the unit that a window quotes, and a message's text, files and cost in tokens."""

import base64
import functools
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NamedTuple

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    get_notification_metadata,
)

from langchain_scratchpad._text import ANY_REMINDER, TAG, as_read, by_text

Kind = Literal["user", "assistant", "call", "result", "notice"]
Outcome = Literal["returned", "failed", "edited", "answered", "rejected"]
"""How a call ended. The last three are a reviewer's doing."""

PAST = -(10**9)  # The position of the first event from another conversation.
TO_DO_TOOL, ASKING_TOOL = "write_todos", "ask_user"
_OUTDATED = " (outdated: it ran again later)"
_CALLS = {
    "edited": "a reviewer changed the call, and {tool} ran with",
    "answered": "{who} asked for {tool}, which did not run",
}
_RESULTS = {
    "failed": "{tool} failed",
    "answered": "a reviewer answered in place of {tool}",
    "rejected": "a reviewer rejected a call of {tool}, so it did not run",
}
_ANSWERS = {
    "answered": "user (in place of {tool})",
    "rejected": "user (rejecting a call of {tool}, which did not run)",
}

CALLS = ("tool_use", "tool_call", "function_call")
_TEXT_TYPE = re.compile(
    r"text/|application/(?:[\w.-]{0,60}\+|x-)?(?:(?:nd)?json|xml|yaml|csv|sql|toml|python|javascript)"
)
_BEDROCK_TEXT = ("txt", "csv", "md", "html")
_DATA_URL = re.compile(r"data:([^,;]{1,100})[^,]{0,100};base64,")
_OPAQUE = {
    "signature",
    "thought_signature",
    "encrypted_content",
    "encrypted_index",
    "encrypted_stdout",
    "redacted_content",
    "base64",
}
_HOLD_DATA = ("redacted_thinking", "base64")
_PDF_IN_BASE64 = re.compile(r"(?:data:[^,]{0,200},)?(?=JVBERi)")
_PAGE = re.compile(rb"/Type\s{0,9}/Page\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm\b.{0,400}?stream\r?\n", re.DOTALL)
_MAX_UNPACKED_BYTES = 8_000_000
_BYTES_PER_PAGE = 50_000  # A guess, for a file whose objects are encrypted.

_TOKENS_PER_FILE = 800  # Providers count an image by its size, and never by its bytes.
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


class Origin(NamedTuple):
    """A stored turn of another conversation."""

    conversation: str
    turn: str
    time: datetime | None


class Event(NamedTuple):
    """A message's text, or one of its tool calls."""

    position: int
    part: int
    """0 for the text, and from 1 for the calls."""

    kind: Kind
    text: str

    name: str = ""
    """The user's name, another agent's, or where a notice is from."""

    files: str = ""
    """What the user sent beside the text."""

    tool: str = ""
    outcome: Outcome = "returned"

    result_at: int = 0
    """For a call, the position of its result."""

    lasts: bool = False
    """Whether it is meant for the rest of the conversation, as a summary or a skill is."""

    outdated: bool = False
    """For a result, whether the same call has run again since."""

    origin: Origin | None = None
    """If it is from another conversation. `position` then counts from `PAST`, `part` in a turn."""

    by_user: bool = False
    """For a result, whether it is the user's answer to a tool, or their reason for a rejection."""

    @property
    def is_the_users(self) -> bool:
        return self.kind == "user" or self.by_user

    @property
    def is_prose(self) -> bool:
        """Whether it is part of the conversation, and not a call or a tool's output."""
        return not self.tool or self.by_user

    @property
    def order(self) -> tuple[int, bool]:
        """The key that sorts events by time, with each call just before its result."""
        return self.result_at or self.position, not self.result_at

    @property
    def speaker(self) -> str:
        """The event's label in a quote. Only this conversation's user gets "user"."""
        name = as_a_word(self.name)
        if self.kind == "user":
            who = f"user {name}".strip()
            who = f"the {who} wrote" if self.origin else who
            return f"{who} (sent {self.files})" if self.files else who
        if self.kind == "notice":
            return f"notice from {name}" if name else "notice"
        who, tool = f"agent {name}" if name else "you", as_a_word(self.tool) or "a tool"
        if self.kind == "assistant":
            return f"{who} replied" if self.origin else who
        if self.kind == "call":
            return _CALLS.get(self.outcome, "{who} called {tool}").format(who=who, tool=tool)
        if self.by_user:
            return _ANSWERS.get(self.outcome, "user (answering {tool})").format(tool=tool)
        if not tool.isascii() or as_read(tool).strip("_.-").startswith("user"):
            tool = f"the tool {tool}"
        label = _RESULTS.get(self.outcome, "{tool} returned").format(tool=tool)
        return label + _OUTDATED * self.outdated

    @property
    def ending(self) -> str:
        """A result's label on the line of its call."""
        return self.outcome + _OUTDATED * self.outdated


@functools.lru_cache(maxsize=1024)
def as_a_word(name: str) -> str:
    """Return a name in a form that cannot break out of a label."""
    return name and re.sub(r"[^\w.-]", "_", name[:64])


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
    """Tell whether a message is a *question*: any that the user typed, whatever it says."""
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
        return _TOKENS_PER_FILE
    texts, files = [message.name or ""], 0
    for block in [message.content] if isinstance(message.content, str) else message.content:
        if isinstance(block, str):
            texts.append(block)
        elif (text := _text_in_file(block)) is not None:
            texts.append(text)
        elif _is_file(block):
            files += cost_of_file(block)
        elif "text" in block:
            texts.append(str(block["text"]))
        else:
            texts.append(repr(_without_opaque(block)))
    if isinstance(message, ToolMessage):
        texts.append(message.tool_call_id)
    elif isinstance(message, AIMessage) and message.tool_calls:
        holds_them = any(block.get("type") in CALLS for block in blocks_of(message))
        texts.append("" if holds_them else repr(message.tool_calls))
    return count("".join(texts)) + files + _TOKENS_PER_MESSAGE


def cost_of_file(block: dict[str, Any]) -> int:
    """Return the tokens that an image or another file takes."""
    return _pages_in(block) * _TOKENS_PER_PAGE or _TOKENS_PER_FILE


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
    if _text_in_file(block) is not None:
        return False
    if block.get("type") in _FILES or not block.keys().isdisjoint(_BEDROCK_FILES):
        return True
    source = block.get("source")
    return isinstance(source, dict) and source.get("type") == "base64"


def _texts_in(blocks: Sequence[Any]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, str):
            yield block
        elif (text := _text_in_file(block)) is not None:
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


def _text_in_file(block: dict[str, Any]) -> str | None:
    """Return the text of a block that is a text file, in whichever provider's shape."""
    kind, source = block.get("type"), block.get("source")
    if kind in ("file", "text-plain", "media", "input_file"):
        if isinstance(block.get("text"), str):
            return str(block["text"])
        inner = block["file"] if isinstance(block.get("file"), dict) else block
        data = inner.get("file_data") or inner.get("base64") or inner.get("data")
        return _text_in_data(data, str(inner.get("mime_type")))
    if kind == "document" and isinstance(source, dict) and source.get("type") == "text":
        return str(source.get("data", ""))
    document = block.get("document")
    if isinstance(document, dict) and isinstance(source := document.get("source"), dict):
        is_text = document.get("format") in _BEDROCK_TEXT
        return source.get("text") or _text_in_data(source.get("bytes"), "text/" * is_text)
    return None


def _text_in_data(data: object, mime_type: str) -> str | None:
    if isinstance(data, str) and (url := _DATA_URL.match(data)):
        data, mime_type = data[url.end() :], url[1]
    if not _TEXT_TYPE.match(mime_type):
        return None
    if isinstance(data, bytes):
        return data.decode(errors="replace")
    return _decoded(data) if isinstance(data, str) else None


@by_text
def _decoded(data: str) -> str:
    try:
        return base64.b64decode(data).decode(errors="replace")
    except ValueError:  # The provider will say what is wrong with it.
        return data


def _pages_in(value: Any) -> int:
    """Return the pages of the PDF that a block holds, in whichever provider's shape, or 0."""
    if isinstance(value, dict):
        return max(map(_pages_in, value.values()), default=0)
    if isinstance(value, bytes):
        return _count_pages(value) if value.startswith(b"%PDF") else 0
    return _pages_in_base64(value) if isinstance(value, str) and _PDF_IN_BASE64.match(value) else 0


@by_text
def _pages_in_base64(data: str) -> int:
    try:
        return _count_pages(base64.b64decode(data.rpartition(",")[2]))
    except ValueError:
        return 0


def _count_pages(pdf: bytes) -> int:
    """Count the page objects, which may be in compressed streams of objects."""
    pages, room = len(_PAGE.findall(pdf)), _MAX_UNPACKED_BYTES
    for stream in _PACKED_OBJECTS.finditer(pdf):
        packed = pdf[stream.end() : pdf.find(b"endstream", stream.end())]
        with suppress(zlib.error):
            objects = zlib.decompressobj().decompress(packed, room)
            pages += len(_PAGE.findall(objects))
            room -= len(objects)
        if (room := room - len(packed)) <= 0:
            break
    return pages or 1 + len(pdf) // _BYTES_PER_PAGE


def _without_opaque(value: Any) -> Any:
    """Return a block without its signatures, encrypted parts and base64."""
    if isinstance(value, list):
        return list(map(_without_opaque, value))
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    if kind in CALLS:  # An argument may have any name.
        return {key: each for key, each in value.items() if key != "extras"}
    opaque = _OPAQUE | ({"data"} if kind in _HOLD_DATA else set())
    opaque |= {"result"} if kind == "image_generation_call" else set()
    return {key: _without_opaque(each) for key, each in value.items() if key not in opaque}
