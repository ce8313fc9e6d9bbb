"""Keeps thinking that has gone stale out of a request.

Current Claude models sign each thinking block against the system prompt, the tools and the earlier
messages, and refuse it if any of those has changed. So each reply is stamped with a fingerprint of
the same things, and its thinking is sent back only while that still matches. What changed them does
not matter: a fresh start, a pad in the system prompt, trimming, or another agent's prompt.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool

from langchain_scratchpad._messages.content import is_question
from langchain_scratchpad._messages.providers import (
    Draft,
    author_of,
    binds_thinking,
    without_markers,
)
from langchain_scratchpad._metadata import with_metadata, without_metadata

_STAMP = "scratchpad_prefix"
_STAMP_VERSION = "1:"
_WITHHELD = "scratchpad_withheld"  # On requests only.
# As Anthropic's client, Bedrock's and LangChain's standard content name them.
_THINKING = ("thinking", "redacted_thinking", "reasoning_content", "reasoning")


class _Withheld(list[tuple[int, Any]]):
    """Removed blocks with their positions. The class tells them from metadata in the input."""


def withhold_stale(draft: Draft) -> None:
    """Take out the newest thinking that would be refused, and all that came before it.

    The provider allows the oldest blocks to be left out, but not one between others.
    """
    messages = draft.messages
    if not draft.provider.binds_thinking or not any(map(_has_thinking, messages)):
        return

    last_stale = -1
    for position, fingerprint in _fingerprints(draft, messages):
        stamp = messages[position].response_metadata.get(_STAMP)
        expected = fingerprint if _has_thinking(messages[position]) else None
        if stamp != expected:  # Also if someone else has removed it, which leaves a gap.
            last_stale = position

    for position in range(last_stale + 1):
        if _has_thinking(messages[position]):
            messages[position] = _withheld(messages[position])


def needs_its_opening(draft: Draft) -> bool:
    """Tell whether a cut must keep the first step of the current tool loop."""
    if draft.provider.binds_thinking or not draft.provider.thinks_first:
        return False
    loop = takewhile(lambda each: not is_question(each), reversed(draft.messages))
    thinks = [_has_thinking(each) for each in loop if isinstance(each, AIMessage)]
    return bool(thinks) and thinks[-1] and not all(thinks)


def restore(message: AnyMessage) -> AnyMessage:
    """Undo `withhold_stale`, as later middleware may yet make the request match again."""
    withheld = message.response_metadata.get(_WITHHELD)
    if not isinstance(withheld, _Withheld) or isinstance(message.content, str):
        return message
    content = list(message.content)
    for position, block in withheld:
        content.insert(position, block)
    return without_metadata(message, _WITHHELD, content=content)


def stamp_for(reply: AIMessage, sent: Draft) -> dict[str, str]:
    """Return metadata with the fingerprint of the request `sent`, if the reply needs one."""
    is_bound = sent.provider.binds_thinking or binds_thinking(author_of(reply))
    if not is_bound or not _has_thinking(reply) or _STAMP in reply.response_metadata:
        return {}
    *_, (_, fingerprint) = _fingerprints(sent, [*sent.messages, reply])
    return {_STAMP: fingerprint}


def _fingerprints(draft: Draft, messages: Sequence[BaseMessage]) -> Iterator[tuple[int, str]]:
    """Yield the position of each model's reply, with the fingerprint of all that is before it."""
    running = hashlib.blake2b(digest_size=8)

    def add(value: object) -> None:
        running.update(json.dumps(value, sort_keys=True, default=str).encode())

    add([_describe_tool(tool) for tool in draft.tools])
    add(_describe_content(draft.system) if draft.system else [])
    for position, message in enumerate(messages):
        if isinstance(message, AIMessage):
            yield position, _STAMP_VERSION + running.hexdigest()
            add([(call["id"], call["name"], call["args"]) for call in message.tool_calls])
        elif isinstance(message, ToolMessage):
            add([message.tool_call_id, message.status])
        add([message.type, _describe_content(message)])


def _describe_tool(tool: BaseTool | dict[str, Any]) -> object:
    if isinstance(tool, BaseTool):
        return [tool.name, tool.description, tool.args]
    return without_markers([tool])


def _describe_content(message: BaseMessage) -> list[object]:
    """Return what the provider compares: no thinking, no cache markers, and text in one form."""
    content = [message.content] if isinstance(message.content, str) else message.content
    return [
        {"type": "text", "text": block} if isinstance(block, str) else block
        for block in without_markers(content)
        if not _is_thinking(block)
    ]


def _has_thinking(message: BaseMessage) -> bool:
    if not isinstance(message, AIMessage) or isinstance(message.content, str):
        return False
    return any(map(_is_thinking, message.content))


def _is_thinking(block: object) -> bool:
    if not isinstance(block, dict):
        return False
    if block.get("type") == "non_standard":
        return _is_thinking(block.get("value"))
    return block.get("type") in _THINKING


def _withheld(message: AnyMessage) -> AnyMessage:
    blocks = [(at, block) for at, block in enumerate(message.content) if _is_thinking(block)]
    content = [block for block in message.content if not _is_thinking(block)]
    return with_metadata(message, {_WITHHELD: _Withheld(blocks)}, content=content)
