"""A history as events: who said what, in which message."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple, cast

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from langchain_scratchpad._transcript.blocks import is_question, text_of
from langchain_scratchpad._transcript.metadata import has_receipt

Kind = Literal["user", "assistant", "call", "result", "notice"]
# Over a whole thread, `isinstance` on pydantic classes would take most of the time.
REPLIES, RESULTS = ("ai", "AIMessageChunk"), ("tool", "ToolMessageChunk")


class Event(NamedTuple):
    """A message's text, or one of its tool calls."""

    position: int
    part: int
    """0 for the text, and from 1 for the calls."""

    kind: Kind
    text: str
    tool: str = ""
    failed: bool = False

    @property
    def speaker(self) -> str:
        """Who said it, as a quote's label names them."""
        if self.kind not in ("call", "result"):
            return "you" if self.kind == "assistant" else self.kind
        tool = re.sub(r"[^\w.-]", "_", self.tool)[:64] or "a tool"
        if self.kind == "call":
            return f"you called {tool}"
        return f"{tool} failed" if self.failed else f"{tool} returned"


def read_events(
    messages: Sequence[BaseMessage], positions: range, pad_tools: Collection[str]
) -> Iterator[Event]:
    """Yield all that may be quoted from some messages, each call just before its result.

    That leaves out the pad's own tools, as the pad has their text or has lost it on purpose. It
    also leaves out the arguments of a call that did not succeed, as it may have been rejected.
    """
    waiting: dict[int, ToolCall] = {}
    asked_at = 0
    for position in positions:
        message = messages[position]
        if message.type in RESULTS:
            result = cast(ToolMessage, message)
            part = next((n for n, call in waiting.items() if call["id"] == result.tool_call_id), 0)
            call = waiting.pop(part, None)
            name = call["name"] if call else result.name or ""
            if name not in pad_tools and not has_receipt(result):
                failed = result.status == "error"
                if call and not failed:
                    yield Event(asked_at, part, "call", _arguments(call), name)
                yield Event(position, 0, "result", text_of(result), name, failed)
            continue

        kind: Kind = "assistant"
        if message.type in REPLIES:
            waiting, asked_at = dict(enumerate(cast(AIMessage, message).tool_calls, 1)), position
        else:
            kind = "user" if is_question(message) else "notice"
        if text := text_of(message):
            yield Event(position, 0, kind, text)


def all_text_of(message: BaseMessage) -> str:
    """Return all that a quote could take from a message."""
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    return "\n".join([text_of(message), *map(_arguments, calls)])


def _arguments(call: ToolCall) -> str:
    """Return a call's arguments, with text as it was written and not as JSON escapes it."""
    return ", ".join(f"{name}={value}" for name, value in call["args"].items())
