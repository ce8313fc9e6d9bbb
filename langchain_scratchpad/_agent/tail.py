"""`placement="tail"`: the pad as a last user message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._transcript.hosts import find

_ID_PREFIX = "scratchpad:"


@dataclass(frozen=True)
class Tail:
    """One pad's last message, as later middleware last left it."""

    mark: re.Pattern[str]
    message: HumanMessage
    is_edited: bool = False

    @classmethod
    def of(cls, mark: re.Pattern[str], state_key: str, text: str) -> "Tail":
        """Make the message for a framed pad."""
        return cls(mark, HumanMessage(text, id=_ID_PREFIX + state_key))

    def add_to(self, draft: Draft) -> None:
        """Put the message at the end, unless the model is in the middle of its turn."""
        if not _turn_is_open(draft.messages):
            draft.messages.append(self.message)

    def keep_in(self, draft: Draft, before: Sequence[AnyMessage], text: str) -> "Tail":
        """Keep the message last, with any edits that later middleware has made to it.

        Args:
            draft: The request.
            before: The messages that this middleware was given.
            text: The pad as it would be rendered now, which is used if nobody has edited it.
        """
        position = self._position(draft.messages, before)
        tail = self
        if position is not None:
            found = draft.messages[position]
            if not self.mark.match(found.text.lstrip()) and found.id != self.message.id:
                # It was merged into another message, and stays there.
                frame = find([found], self.mark)[-1]
                merged = self.mark.sub(lambda _: frame, self.message.text)
                return replace(self._with(merged), is_edited=True)
            del draft.messages[position]
            if found.content != self.message.content:
                tail = replace(self._with(found.content), is_edited=True)
        if not tail.is_edited:
            tail = self._with(text)
        tail.add_to(draft)
        return tail

    def _with(self, content: Any) -> "Tail":
        return replace(self, message=HumanMessage(content, id=self.message.id))

    def _position(self, messages: Sequence[AnyMessage], before: Sequence[AnyMessage]) -> int | None:
        """Find the message by its id or, if it was rebuilt without that, by its frame."""
        for position, message in enumerate(messages):
            if message.id == self.message.id:
                return position
        ours = find([self.message], self.mark)
        quoted = [frame for frame in find(before, self.mark) if frame not in ours]
        for position in reversed(range(len(messages))):
            if any(frame not in quoted for frame in find([messages[position]], self.mark)):
                return position
        return None


def is_tail(message: AnyMessage) -> bool:
    """Tell whether a message of a request is some pad's tail."""
    return isinstance(message, HumanMessage) and (message.id or "").startswith(_ID_PREFIX)


def _turn_is_open(messages: Sequence[AnyMessage]) -> bool:
    """Tell whether Claude has paused, or waits for a server tool. It then refuses user text."""
    for position, message in enumerate(reversed(messages)):
        if isinstance(message, AIMessage):
            is_paused = message.response_metadata.get("stop_reason") == "pause_turn"
            return (is_paused and position == 0) or _awaits_server_tool(message)
        if not isinstance(message, ToolMessage):
            return False
    return False


def _awaits_server_tool(reply: AIMessage) -> bool:
    if reply.response_metadata.get("model_provider") != "anthropic":
        return False
    blocks = reply.content_blocks
    called = {block["id"] for block in blocks if block["type"] == "server_tool_call"}
    answered = {block["tool_call_id"] for block in blocks if block["type"] == "server_tool_result"}
    return bool(called - answered)
