"""What a provider does on its own side: its tools, its code execution, and hiding old messages."""

from collections.abc import Sequence
from typing import cast

from langchain_core.messages import BaseMessage, ToolMessage

from langchain_scratchpad._transcript.blocks import blocks_of, is_question

_USES = ("server_tool_use", "mcp_tool_use", "server_tool_call")


def within_server_tools(messages: Sequence[BaseMessage]) -> set[int]:
    """Return the positions that lie after a server tool's use, up to and with its result."""
    within: set[int] = set()
    waiting: set[str] = set()
    for position, message in enumerate(messages):
        if waiting and is_question(message):
            waiting.clear()
        elif waiting:
            within.add(position)
        if message.type != "human" and not isinstance(message.content, str):
            for block in blocks_of(message):
                if block.get("type") in _USES:
                    waiting.add(str(block.get("id")))
                if block.get("tool_call_id") == "":  # Gemini's results name no use.
                    waiting.clear()
                waiting.discard(str(block.get("tool_use_id") or block.get("tool_call_id")))
    return within


def goes_to_code(messages: Sequence[BaseMessage], position: int) -> bool:
    """Tell whether a message is a result for the provider's program, which no model reads."""
    if messages[position].type != "tool":
        return False
    call_id = cast(ToolMessage, messages[position]).tool_call_id
    while position and messages[position].type == "tool":
        position -= 1
    for block in blocks_of(messages[position]):
        if block.get("id") == call_id:
            extras = block.get("extras")
            caller = (extras if isinstance(extras, dict) else block).get("caller")
            return isinstance(caller, dict) and "code_execution" in str(caller.get("type"))
    return False


def compacts(reply: BaseMessage) -> bool:
    """Tell whether the provider put a summary in place of all that came before this reply."""
    return compaction_in(reply) is not None


def compaction_in(reply: BaseMessage) -> str | None:
    """Return the provider's summary in a reply, which is `""` if it is encrypted."""
    inner = (block.get("value", block) for block in blocks_of(reply))
    found = (each for each in inner if isinstance(each, dict) and each.get("type") == "compaction")
    return next((str(each.get("content") or "") for each in found), None)


def results_cleared(reply: BaseMessage) -> int:
    """Return how many tools' results the provider took out of the request for this reply."""
    management = reply.response_metadata.get("context_management")
    edits = management.get("applied_edits") if isinstance(management, dict) else None
    if not isinstance(edits, list):
        return 0
    counts = (edit.get("cleared_tool_uses") for edit in edits if isinstance(edit, dict))
    return sum(count for count in counts if isinstance(count, int))
