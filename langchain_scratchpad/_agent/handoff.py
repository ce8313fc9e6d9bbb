"""Carries the pad through `Command(graph=PARENT)`, which takes along only what it names."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.types import Command, Send
from pydantic import BaseModel

from langchain_scratchpad._crdt.checks import is_blank, looks_like_pad
from langchain_scratchpad._crdt.operations import OpSet
from langchain_scratchpad._graph.homes import Home
from langchain_scratchpad._reducer import merge_scratchpad
from langchain_scratchpad._tools.siblings import any_may_write
from langchain_scratchpad._tools.tags import put_off_tag, was_put_off
from langchain_scratchpad._tools.turn import Turn

ToolResult = ToolMessage | Command[Any]

_CALL_AGAIN = (
    "Not done yet: the other calls of this turn had to finish first. Call it again, alone."
)


def carry_pad(
    result: Any, request: ToolCallRequest, turn: Turn, key: str, home: Home
) -> ToolResult:
    """Return a tool's result, with the pad added if it is a handoff."""
    parts = result if isinstance(result, list) else [result]  # A tool may return several.
    if not any(map(_is_handoff, parts)):
        return cast(ToolResult, result)

    # A handoff discards the other results of its turn. Guessing them from their arguments could
    # hand on text that a reviewer is about to reject, so let them commit first. Calls that were
    # just put off are handoffs too; waiting for each other, they would never leave.
    put_off = _put_off_last_turn(request.state["messages"])
    others = [call for call in turn.siblings if (call["name"], call["args"]) not in put_off]
    if any_may_write(others, request.runtime.tools, home):
        call = request.tool_call
        return ToolMessage(
            _CALL_AGAIN,
            name=call["name"],
            tool_call_id=call["id"],
            status="error",
            response_metadata=put_off_tag(),
        )

    pad = request.state.get(key)
    for part in parts:  # A list of results can hold a write of the tool's own.
        if isinstance(part, Command) and not _is_handoff(part):
            pad = merge_scratchpad(pad, dict(_pairs(part.update)).get(key))
    carried = [_with_pad(part, key, pad) if _is_handoff(part) else part for part in parts]
    return cast(ToolResult, carried if isinstance(result, list) else carried[0])


def _put_off_last_turn(messages: list[AnyMessage]) -> list[tuple[str, dict[str, Any]]]:
    turns = [at for at, message in enumerate(messages) if isinstance(message, AIMessage)]
    if len(turns) < 2:
        return []
    asked, *replies = messages[turns[-2] : turns[-1]]
    ids = {cast(ToolMessage, reply).tool_call_id for reply in replies if was_put_off(reply)}
    calls = cast(AIMessage, asked).tool_calls
    return [(call["name"], call["args"]) for call in calls if call["id"] in ids]


def _is_handoff(result: object) -> bool:
    return isinstance(result, Command) and result.graph == Command.PARENT


def _with_pad(command: Command[Any], key: str, pad: OpSet) -> Command[Any]:
    update, goto = command.update, command.goto
    if isinstance(goto, list) and all(isinstance(target, Send) for target in goto):
        # `ToolNode` strips the update from a command whose `goto` is a list of `Send`. A tuple
        # gets ours through; the tool's own stays dropped, as it is without this middleware.
        update = None
    if isinstance(goto, Send):
        goto = _target_with_pad(goto, key, pad)
    elif not isinstance(goto, str):
        goto = tuple(_target_with_pad(target, key, pad) for target in goto)

    if update is None or isinstance(update, dict):
        update = _add_pad(update or {}, key, pad)
    else:
        pairs = _pairs(update)
        update = [(name, value) for name, value in pairs if name != key]
        update.append((key, _add_pad(dict(pairs), key, pad)[key]))
    return dataclasses.replace(command, update=update, goto=goto)


def _target_with_pad(target: Any, key: str, pad: OpSet) -> Any:
    if not isinstance(target, Send) or not isinstance(target.arg, dict):
        return target
    carrying = copy.copy(target)
    carrying.arg = _add_pad(target.arg, key, pad)
    return carrying


def _add_pad(fields: Mapping[str, Any], key: str, pad: OpSet) -> dict[str, Any]:
    own = fields.get(key)
    if is_blank(own) or looks_like_pad(own):  # Anything else, such as an `Overwrite`, stands.
        own = merge_scratchpad(pad, own)
    return {**fields, key: own}


def _pairs(update: Any) -> list[tuple[str, Any]]:
    """Return the writes of an update in any of the forms that `Command` takes."""
    if isinstance(update, Mapping):
        return list(update.items())
    if isinstance(update, BaseModel):
        return [(k, v) for k, v in update if v is not None or k in update.model_fields_set]
    if dataclasses.is_dataclass(update):
        return [(field.name, getattr(update, field.name)) for field in dataclasses.fields(update)]
    return list(update or ())
