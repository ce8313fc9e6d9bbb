"""What a tool call can know about the other calls of its model turn."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool


@dataclass(frozen=True)
class Turn:
    """A call's surroundings. Calls that were already answered, as by a rejection, are left out."""

    messages_key: str = "messages"
    position: int = 0
    earlier: Sequence[ToolCall] = ()
    later: Sequence[ToolCall] = ()
    found: bool = True

    @property
    def siblings(self) -> list[ToolCall]:
        return [*self.earlier, *self.later]


def find_turn(state: object, call_id: str | None, is_mine: Callable[[ToolCall], bool]) -> Turn:
    """Locate a call in the latest model message.

    Args:
        state: The graph state, whatever it calls its messages.
        call_id: The call's id.
        is_mine: Tells calls apart when a model has given several of them that id.
    """
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
    for key in sorted(fields, key=lambda name: name != "messages"):
        if isinstance(fields[key], list):
            calls, answered = _latest_calls(fields[key])
            places = [at for at, call in enumerate(calls) if call["id"] == call_id]
            if len(places) > 1:
                places = [at for at in places if is_mine(calls[at])] or places
            if places:
                at = places[0]
                earlier = [call for call in calls[:at] if call["id"] not in answered]
                later = [call for call in calls[at + 1 :] if call["id"] not in answered]
                return Turn(key, at, earlier, later)
    return Turn(found=False)


def _latest_calls(messages: list[Any]) -> tuple[list[ToolCall], set[str]]:
    answered: set[str] = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message.tool_calls, answered
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
    return [], answered


def may_update_state(tool: BaseTool) -> bool:
    """Tell whether someone else's tool could return a state update.

    An update needs the call's id for its reply. A function that takes only the model's arguments
    has no way to get it.
    """
    if not isinstance(tool, StructuredTool):
        return True
    functions = filter(None, (tool.func, tool.coroutine))
    return any(inspect.signature(each).parameters.keys() - tool.args.keys() for each in functions)
