"""Anthropic's cache breakpoint, for a request that ends in the pad.

Anthropic writes its cache only at breakpoints, and its automatic one falls on the last block.
That would be the pad, which no later request repeats, so the breakpoint has to go just before it.
"""

from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage

_MAX_BREAKPOINTS = 4
_MARK = "scratchpad_breakpoint"


def move_breakpoint(
    request: ModelRequest[Any], history: list[AnyMessage]
) -> tuple[list[AnyMessage], dict[str, Any]]:
    """Return the history and model settings with one breakpoint of ours, at the history's end.

    Later middleware may change the messages or the model, so this first undoes its earlier work.
    """
    settings = dict(request.model_settings)
    control = settings.pop("cache_control", None)
    requested = control is not None
    history = list(history)
    for at, message in enumerate(history):
        if mark := message.response_metadata.get(_MARK):
            control = control or mark["control"]
            history[at] = _unmarked(message)

    is_anthropic = any("Anthropic" in kind.__name__ for kind in type(request.model).__mro__)
    # Only these two kinds end a turn's input, and only they take a breakpoint in every form.
    at = len(history) - 1
    while at >= 0 and not (
        isinstance(history[at], HumanMessage | ToolMessage) and history[at].content
    ):
        at -= 1
    if at < 0:
        return history, request.model_settings
    if not (requested or is_anthropic) or _breakpoints([history[at]]):
        return history, settings
    used = _breakpoints([request.system_message, *history]) + sum(
        "cache_control" in (tool if isinstance(tool, dict) else tool.extras or {})
        for tool in request.tools
    )
    if used < _MAX_BREAKPOINTS:
        history[at] = _marked(history[at], control or {"type": "ephemeral"})
    return history, settings


def _breakpoints(messages: list[Any]) -> int:
    return sum(
        isinstance(block, dict) and "cache_control" in block
        for message in messages
        if message is not None and isinstance(message.content, list)
        for block in message.content
    )


def _marked(message: AnyMessage, control: dict[str, Any]) -> AnyMessage:
    *blocks, last = [message.content] if isinstance(message.content, str) else message.content
    last = {"type": "text", "text": last} if isinstance(last, str) else last
    mark = {"control": control, "was_text": isinstance(message.content, str)}
    return message.model_copy(
        update={
            "content": [*blocks, {**last, "cache_control": control}],
            "response_metadata": {**message.response_metadata, _MARK: mark},
        }
    )


def _unmarked(message: AnyMessage) -> AnyMessage:
    metadata = dict(message.response_metadata)
    content = message.content
    if metadata.pop(_MARK)["was_text"]:
        content = str(message.text)
    elif isinstance(content, list) and content and isinstance(last := content[-1], dict):
        content = [*content[:-1], {k: v for k, v in last.items() if k != "cache_control"}]
    return message.model_copy(update={"content": content, "response_metadata": metadata})
