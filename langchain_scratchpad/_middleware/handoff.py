"""Tool calls that need the middleware's help: handoffs, and arguments that are not JSON.

LangGraph drops the other results of a turn that hands off. Guessing them from their arguments
could hand on text that a reviewer is about to reject. So a handoff with siblings is held in state
while they commit and pass the `before_model` hooks, and leaves in place of the next model call.

An agent answers a call with broken JSON only if it has other calls to run. If not, it ends the run
with an empty answer. So we turn such a call into one that the tool can refuse.
"""

import copy
import dataclasses
import json
import uuid
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware import ModelResponse, ToolCallRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.config import get_config
from langgraph.errors import ParentCommand
from langgraph.types import Command, Send
from pydantic import BaseModel

from langchain_scratchpad._crdt.operations import OpSet, is_blank, looks_like_pad
from langchain_scratchpad._middleware.state import fields_of
from langchain_scratchpad._reducer import merge_scratchpad
from langchain_scratchpad._tools.base import ToolTurn, latest_reply
from langchain_scratchpad._tools.rules import BROKEN_JSON

ToolResult = ToolMessage | Command[Any]

_HELD = "scratchpad_handoff"
_NOT_TAKEN = "This handoff was not taken, as an earlier call of the same turn handed off."


def _hold(held: list[Any], new: list[Any]) -> list[Any]:
    """Add held handoffs to state, and drop those of earlier runs."""
    return [each for each in held if each["run"] == new[0]["run"]] + new


HANDOFF_FIELDS = {_HELD: NotRequired[Annotated[Any, PrivateStateAttr, _hold]]}


def carry_pads(result: Any, request: ToolCallRequest, turn: ToolTurn) -> ToolResult:
    """Return a tool's result. A handoff gets the pads, and is held if it has siblings."""
    parts = result if isinstance(result, list) else [result]  # A tool may return several.
    commands = [part for part in parts if isinstance(part, Command)]
    handoff = next((each for each in commands if each.graph == Command.PARENT), None)
    if handoff is None:
        return cast(ToolResult, result)

    pads = _pads(request.state, (each.update for each in commands if each is not handoff))
    if isinstance(handoff.goto, list) and all(isinstance(each, Send) for each in handoff.goto):
        # `ToolNode` strips the update from a command whose `goto` is a list of `Send`. A tuple
        # gets ours through; the tool's own stays dropped, as it is without this middleware.
        handoff = dataclasses.replace(handoff, update=None)
    handoff = _carrying(handoff, pads, [])
    if not turn.siblings or not (run := _run()):
        return handoff

    call, update = request.tool_call, _pairs(handoff.update)
    held = {
        "run": run,
        "at": turn.position,
        "id": call["id"],
        "update": update,
        "goto": handoff.goto,
    }
    given = dict(update).get("messages")
    replies = [*parts, *(given if isinstance(given, list) else [given])]
    reply = next(
        (each for each in replies if getattr(each, "tool_call_id", None) == call["id"]),
        ToolMessage("Handing off.", name=call["name"], tool_call_id=call["id"]),
    )
    goto = "model" if _ends_the_run(request) else ()
    return Command(update={_HELD: [held], "messages": [reply]}, goto=goto)


def hands_off(result: object) -> bool:
    """Tell whether what `carry_pads` returned is a handoff, held or not."""
    if not isinstance(result, Command):
        return False
    return result.graph == Command.PARENT or _HELD in fields_of(result)


def release_handoff(state: Mapping[str, Any]) -> None:
    """Leave for the parent graph, if this run holds a handoff. The first in call order wins."""
    due = [held for held in state.get(_HELD) or () if held["run"] == _run()]
    if not due:
        return
    first, *others = sorted(due, key=lambda held: held["at"])
    not_taken = {held["id"] for held in others}
    refusal = {"content": _NOT_TAKEN, "status": "error"}
    replies = [
        reply.model_copy(update=refusal) if reply.tool_call_id in not_taken else reply
        for reply in latest_reply(state["messages"])[1]
    ]
    pads = _pads(state, (held["update"] for held in others))
    handoff: Command[Any] = Command(
        graph=Command.PARENT, update=first["update"], goto=first["goto"]
    )
    raise ParentCommand(_carrying(handoff, pads, replies))


def _ends_the_run(request: ToolCallRequest) -> bool:
    """Tell whether `create_agent` would go from this turn's tools to the end, not to the model."""
    is_direct = {tool.name: tool.return_direct for tool in request.runtime.tools}
    reply, results = latest_reply(request.state["messages"])
    is_answered = request.state.get("structured_response") is not None and any(
        each.name not in is_direct and each.status != "error" for each in results
    )
    names = [call["name"] for call in reply.tool_calls] if reply else []
    direct = [is_direct[name] for name in names if name in is_direct]
    return is_answered or (bool(direct) and all(direct))


def _run() -> list[str]:
    """Return the parent graphs' checkpoints, which tell this run of the agent from its others."""
    by_graph = get_config()["configurable"].get("checkpoint_map") or {}
    return [by_graph[name] for name in sorted(by_graph, key=len)[:-1]]


def _pads(state: Mapping[str, Any], updates: Iterable[Any]) -> dict[str, OpSet]:
    """Return the pads in state, with the writes of updates that LangGraph is about to drop."""
    pads = {key: value for key, value in state.items() if looks_like_pad(value)}
    for update in updates:
        for key, value in _pairs(update):
            if key in pads and looks_like_pad(value):
                pads[key] = merge_scratchpad(pads[key], value)
    return pads


def _carrying(
    command: Command[Any], pads: dict[str, OpSet], replies: list[ToolMessage]
) -> Command[Any]:
    """Return a handoff with the pads and missing tool replies in its update and its `Send`s."""

    def complete(fields: Any) -> list[tuple[str, Any]]:
        pairs, given = [], dict(_pairs(fields))
        for key, value in _pairs(fields):
            if key in pads and (is_blank(value) or looks_like_pad(value)):  # Not an `Overwrite`.
                value = merge_scratchpad(pads[key], value)
            elif key == "messages" and isinstance(value, list):
                value = _answered(value, replies)
            pairs.append((key, value))
        return pairs + [(key, pad) for key, pad in pads.items() if key not in given]

    def to(target: Any) -> Any:
        if isinstance(target, Send) and isinstance(target.arg, dict):
            target = copy.copy(target)
            target.arg = dict(complete(target.arg))
        return target

    update, goto = complete(command.update), command.goto
    return dataclasses.replace(
        command,
        update=dict(update) if len(dict(update)) == len(update) else update,
        goto=to(goto) if isinstance(goto, str | Send) else tuple(map(to, goto)),
    )


def _answered(messages: list[Any], replies: list[ToolMessage]) -> list[Any]:
    """Add the replies that a handed-on turn lacks. Providers refuse a call with no result."""
    turns = [at for at, each in enumerate(messages) if isinstance(each, AIMessage)]
    for at in reversed(turns):
        asked = {call["id"] for call in messages[at].tool_calls}
        if due := [reply for reply in replies if reply.tool_call_id in asked]:
            answered = {getattr(each, "tool_call_id", None) for each in messages[at:]}
            due = [reply for reply in due if reply.tool_call_id not in answered]
            return [*messages[: at + 1], *due, *messages[at + 1 :]]
    return messages


def _pairs(update: Any) -> list[tuple[str, Any]]:
    """Return the writes of an update in any of the forms that `Command` takes."""
    if isinstance(update, Mapping):
        return list(update.items())
    if isinstance(update, BaseModel):
        return [(k, v) for k, v in update if v is not None or k in update.model_fields_set]
    if dataclasses.is_dataclass(update):
        return [(field.name, getattr(update, field.name)) for field in dataclasses.fields(update)]
    return list(update or ())


def with_broken_calls_answerable(
    response: ModelResponse[Any], tool_names: Collection[str]
) -> ModelResponse[Any]:
    """Make a reply's broken calls to our tools valid, so that the tool can refuse them."""
    result = [
        _mended(each, tool_names) if isinstance(each, AIMessage) else each
        for each in response.result
    ]
    return replace(response, result=result)


def _mended(reply: AIMessage, tool_names: Collection[str]) -> AIMessage:
    ours = [call for call in reply.invalid_tool_calls if call["name"] in tool_names]
    if reply.tool_calls or not ours:
        return reply
    calls = [
        ToolCall(
            name=str(call["name"]),
            args={BROKEN_JSON: call["args"] or ""},
            id=call["id"] or uuid.uuid4().hex[:9],
            type="tool_call",
        )
        for call in ours
    ]
    content = reply.content
    if isinstance(content, list):
        by_id = {call["id"]: call for call in calls}
        content = [mended for block in content if (mended := _mended_block(block, by_id))]
    others = [call for call in reply.invalid_tool_calls if call not in ours]
    update = {"content": content, "tool_calls": calls, "invalid_tool_calls": others}
    return reply.model_copy(update=update)


def _mended_block(block: Any, calls: Mapping[str | None, ToolCall]) -> Any:
    call = isinstance(block, dict) and calls.get(block.get("call_id", block.get("id", "")))
    if not call:
        return block
    if block.get("type") == "function_call":  # OpenAI ties reasoning to this block's own id.
        return {**block, "arguments": json.dumps(call["args"])}
    if block.get("type") == "invalid_tool_call":
        return {**call, "extras": block.get("extras", {})}
    return None  # The client writes it again from `tool_calls`.
