"""Predicts whether the other calls of a turn might change a pad."""

import inspect
from collections.abc import Sequence

from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool, StructuredTool

from langchain_scratchpad._graph.homes import Home
from langchain_scratchpad._tools.base import Call, PadTool


def is_beside_writes(call: Call) -> bool:
    """Tell whether another call of this turn might change the pad."""
    return not call.turn.found or any_may_write(call.turn.siblings, call.tools, call.home)


def any_may_write(calls: Sequence[ToolCall], tools: Sequence[BaseTool], home: Home) -> bool:
    """Tell whether any of `calls` might change the pad in `home`."""
    if not calls:
        return False
    by_name = {tool.name: tool for tool in tools}
    for call in calls:
        tool = by_name.get(call["name"])
        if isinstance(tool, PadTool):
            if tool.writes and tool._home() == home:
                return True
        elif tool is None or _may_update_state(tool):
            return True
    return False


def _may_update_state(tool: BaseTool) -> bool:
    """Tell whether someone else's tool could return a state update.

    An update needs the call's id for its reply. A function that takes only the model's arguments
    has no way to get it.
    """
    if not isinstance(tool, StructuredTool):
        return True
    functions = filter(None, (tool.func, tool.coroutine))
    return any(inspect.signature(each).parameters.keys() - tool.args.keys() for each in functions)
