"""For users' own tools."""

from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from langchain_scratchpad._crdt.merge import difference
from langchain_scratchpad._pad.scratchpad import Scratchpad, op_set_of
from langchain_scratchpad._reducer import as_update, require_reducer
from langchain_scratchpad._tools.turn import turn_of


def reply_with_pad(runtime: ToolRuntime[Any, Any], content: str, pad: Scratchpad) -> Command[Any]:
    """Return a tool's reply together with whatever `pad` has that the graph's state lacks.

    Args:
        runtime: The tool's `runtime` argument.
        content: The reply that the model reads.
        pad: Opened from `runtime.state` and changed, or from the result of an agent that the
            tool ran.

    Raises:
        ScratchpadError: If the graph would drop the write.

    Example:
        >>> @tool
        ... def look_up(query: str, runtime: ToolRuntime):
        ...     '''Look something up.'''
        ...     pad = Scratchpad.from_state(runtime.state).append("queries", query)
        ...     return reply_with_pad(runtime, "No results.", pad)
    """
    (key,) = pad.to_update()  # Also refuses a delete that would do nothing.
    require_reducer("This tool", runtime.state, key)
    known = Scratchpad.from_state(runtime.state, state_key=key).to_input()[key]
    update = as_update(difference(op_set_of(pad, replacing=False), known))
    turn = turn_of(runtime, lambda _: True)
    message = ToolMessage(content, tool_call_id=runtime.tool_call_id)
    return Command(update={key: update, turn.messages_key: [message]})
