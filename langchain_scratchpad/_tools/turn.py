"""What a tool call knows of the other calls of its turn, and `reply_with_pad` for users' tools."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from langchain_scratchpad._crdt.merge import difference
from langchain_scratchpad._crdt.operations import at_call_position
from langchain_scratchpad._pad.scratchpad import Scratchpad, op_set_of
from langchain_scratchpad._reducer import as_update, require_reducer

# As each provider's client reports that a reply ran out of room.
_STOP_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_OUT_OF_ROOM = (
    "length",
    "model_length",
    "max_tokens",
    "model_context_window_exceeded",
    "incomplete",
)


@dataclass(frozen=True)
class ToolTurn:
    """Where a tool call stands in the model's reply, and the unanswered calls beside it."""

    messages_key: str = "messages"
    position: int = 0
    earlier: Sequence[ToolCall] = ()
    later: Sequence[ToolCall] = ()
    found: bool = True
    messages: Sequence[AnyMessage] = ()
    tool_name: str = ""
    has_middleware: bool = False

    is_cut_off: bool = False
    """Whether the model's output limit ended its reply in this call."""

    @property
    def siblings(self) -> list[ToolCall]:
        return [*self.earlier, *self.later]


class _Running(NamedTuple):
    state: object
    call_id: str | None
    turn: ToolTurn


_running: ContextVar[_Running | None] = ContextVar("scratchpad_running_call", default=None)


@contextmanager
def running(state: object, call: ToolCall) -> Iterator[ToolTurn]:
    """Find a call's turn for the tool that runs in this block, and keep writes in call order."""
    turn = replace(_find_turn(state, call["id"], lambda other: other == call), has_middleware=True)
    token = _running.set(_Running(state, call["id"], turn))
    try:
        with at_call_position(turn.position):
            yield turn
    finally:
        _running.reset(token)


def is_within_a_tool() -> bool:
    """Tell whether this code runs in a tool of an agent that has the middleware."""
    return _running.get() is not None


def turn_of(runtime: ToolRuntime[Any, Any], is_mine: Callable[[ToolCall], bool]) -> ToolTurn:
    """Return a tool's turn. It is looked up only if no middleware has done so."""
    known = _running.get()
    if known and known.state is runtime.state and known.call_id == runtime.tool_call_id:
        return known.turn
    return _find_turn(runtime.state, runtime.tool_call_id, is_mine)


def _find_turn(state: object, call_id: str | None, is_mine: Callable[[ToolCall], bool]) -> ToolTurn:
    """Locate a call in the latest model message.

    Args:
        state: The graph state, whatever it calls its messages.
        call_id: The call's id.
        is_mine: Tells calls apart when a model has given several of them that id.
    """
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
    for key in sorted(fields, key=lambda name: name != "messages"):
        if not isinstance(fields[key], list):
            continue
        reply, results = latest_reply(fields[key])
        answered = {result.tool_call_id for result in results}
        calls = reply.tool_calls if reply else []
        places = [at for at, call in enumerate(calls) if call["id"] == call_id]
        if len(places) > 1:
            places = [at for at in places if is_mine(calls[at])] or places
        if reply and places:
            position = places[0]
            earlier = [call for call in calls[:position] if call["id"] not in answered]
            later = [call for call in calls[position + 1 :] if call["id"] not in answered]
            is_last = position == len(calls) - 1 and not reply.invalid_tool_calls
            return ToolTurn(
                key,
                position,
                earlier,
                later,
                messages=fields[key],
                tool_name=calls[position]["name"],
                is_cut_off=is_last and _reached_its_limit(reply),
            )
    return ToolTurn(found=False)


def _reached_its_limit(reply: AIMessage) -> bool:
    metadata = reply.response_metadata
    reasons = {str(metadata.get(name)).lower() for name in _STOP_FIELDS}
    return not reasons.isdisjoint(_OUT_OF_ROOM)


def latest_reply(messages: list[Any]) -> tuple[AIMessage | None, list[ToolMessage]]:
    """Return the model's last message, and the tools' results that follow it."""
    results: list[ToolMessage] = []
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message, results[::-1]
        if isinstance(message, ToolMessage):
            results.append(message)
    return None, []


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
