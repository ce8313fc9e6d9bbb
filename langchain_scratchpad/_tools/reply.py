"""For users' own tools."""

from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from langchain_scratchpad._core.merge import difference
from langchain_scratchpad._core.pad import Scratchpad
from langchain_scratchpad._tools.base import require_reducer
from langchain_scratchpad._tools.turn import find_turn


def reply_with_pad(runtime: ToolRuntime[Any, Any], content: str, pad: Scratchpad) -> Command[Any]:
    """Return a tool's reply together with whatever `pad` has that the graph's state lacks.

    Args:
        runtime: The tool's `runtime` argument.
        content: The reply that the model reads.
        pad: Opened from `runtime.state` and changed, or from the result of an agent that the
            tool ran.

    Raises:
        ScratchpadError: If the graph would drop the write.
    """
    (key,) = pad.to_update()  # Also refuses a delete that would do nothing.
    require_reducer("This tool", runtime.state, key)
    known = Scratchpad.from_state(runtime.state, state_key=key).to_input()[key]
    turn = find_turn(runtime.state, runtime.tool_call_id, lambda _: True)
    message = ToolMessage(content, tool_call_id=runtime.tool_call_id)
    return Command(
        update={key: difference(pad.to_input()[key], known), turn.messages_key: [message]}
    )
