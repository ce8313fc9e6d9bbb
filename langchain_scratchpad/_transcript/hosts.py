"""Adds a reminder to the message that is to carry it, its *host*, and finds it there again."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, TypeVar

from langchain_core.messages import AnyMessage, BaseMessage, HumanMessage, ToolMessage

from langchain_scratchpad._text.escape import escape_imitations
from langchain_scratchpad._text.layout import paragraphs
from langchain_scratchpad._text.tags import ANY_REMINDER, TAG
from langchain_scratchpad._transcript.blocks import takes_text
from langchain_scratchpad._transcript.servers import goes_to_code

_Message = TypeVar("_Message", bound=BaseMessage)
_NESTING_BLOCKS = ("custom_tool_call_output", "search_result", "tool_result")


def last_host(messages: Sequence[AnyMessage], positions: Sequence[int]) -> int | None:
    """Return the last of these positions whose message takes text."""
    return next((at for at in reversed(positions) if is_host(messages, at)), None)


def is_host(messages: Sequence[AnyMessage], position: int) -> bool:
    """Tell whether a message can take a reminder."""
    return takes_text(messages[position]) and not goes_to_code(messages, position)


def attach(host: AnyMessage, reminder: str, *, keep_json: bool) -> AnyMessage:
    """Put a reminder before a user's words, or after a tool's result.

    A small model answers whatever it read last, so that has to be the user's own question.

    Args:
        keep_json: Add the reminder to a JSON result as a field, for a client that parses results.
    """
    content: Any = host.content
    block = {"type": "text", "text": reminder}
    if isinstance(host, HumanMessage):
        content = paragraphs(reminder, content) if isinstance(content, str) else [block, *content]
    elif isinstance(content, str):
        as_json = _with_field(content, reminder) if keep_json else None
        content = as_json or paragraphs(content, reminder)
    else:
        content = [*content, block]
    return host.model_copy(update={"content": content})


def find(messages: Sequence[AnyMessage], mark: re.Pattern[str]) -> list[str]:
    """Return each text with this mark that a user's or a tool's message holds, in order."""
    return [
        found
        for message in messages
        if isinstance(message, HumanMessage | ToolMessage)
        for block in ([message.content] if isinstance(message.content, str) else message.content)
        for found in mark.findall(_text_of(block))
    ]


def detach(message: AnyMessage, mark: re.Pattern[str]) -> AnyMessage:
    """Return a message without the reminders that have this mark."""
    if not isinstance(message, HumanMessage | ToolMessage):
        return message
    attached = as_attached(mark, "human" if isinstance(message, HumanMessage) else "tool")
    return map_text(message, lambda text: attached.sub("", text))


def as_attached(mark: re.Pattern[str], role: Literal["human", "tool"]) -> re.Pattern[str]:
    """Return the pattern of a reminder with what `attach` puts around it."""
    if role == "human":
        return re.compile(f"{mark.pattern}(?:\n\n)?", mark.flags)
    # Atomic, or a field with no quote after its closing tag would be looked for to the text's end.
    as_field = f'(?:, )?"{TAG}_*": "(?>{mark.pattern})"'
    return re.compile(f"{as_field}|(?:\n\n)?{mark.pattern}", mark.flags)


def without_imitations(message: AnyMessage, genuine: Collection[str]) -> AnyMessage:
    """Escape our tags in a user's or a tool's message, except in the `genuine` texts."""

    def escape_others(text: str) -> str:
        parts = ANY_REMINDER.split(text) if genuine and text not in genuine else [text]
        return "".join(part if part in genuine else escape_imitations(part) for part in parts)

    if not isinstance(message, HumanMessage | ToolMessage):
        return message
    message = map_text(message, escape_others)
    if isinstance(message.content, str):
        return message
    content = [_escape_within(block) if _nests_text(block) else block for block in message.content]
    return (
        message if content == message.content else message.model_copy(update={"content": content})
    )


def _nests_text(block: object) -> bool:
    return isinstance(block, dict) and ("json" in block or block.get("type") in _NESTING_BLOCKS)


def _escape_within(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escape_within(key): _escape_within(field) for key, field in value.items()}
    if isinstance(value, list):
        return [_escape_within(item) for item in value]
    return escape_imitations(value) if isinstance(value, str) else value


def map_text(message: _Message, change: Callable[[str], str]) -> _Message:
    """Apply `change` to a message's text. A block that it empties goes; other blocks stay."""
    content: Any
    if isinstance(message.content, str):
        content = change(message.content)
    else:
        content = []
        for block in message.content:
            text = _text_of(block)
            changed = change(text) if text else text
            if changed == text:
                content.append(block)
            elif changed:
                content.append(changed if isinstance(block, str) else {**block, "text": changed})
    if content == message.content:
        return message
    return message.model_copy(update={"content": content})


def _text_of(block: str | dict[str, Any]) -> str:
    if isinstance(block, str):
        return block
    text = block.get("text")
    is_text = block.get("type", "text") in ("text", "input_text")  # Not a plain-text file.
    return text if is_text and isinstance(text, str) else ""


def _with_field(result: str, reminder: str) -> str | None:
    """Return a JSON result with a field for the reminder, or `None` if it is not JSON."""
    try:
        parsed = json.loads(result)
    except (ValueError, RecursionError):
        return None
    if not isinstance(parsed, dict):  # Gemini's client would wrap it in the same way.
        result, parsed = f'{{"output": {result}}}', {"output": parsed}
    name = TAG
    while name in parsed:
        name += "_"
    # The result's own text is kept, since writing it out anew could change its numbers.
    start = result.rstrip().removesuffix("}") + (", " if parsed else "")
    return f'{start}"{name}": {json.dumps(reminder, ensure_ascii=False)}}}'
