"""Messages as people keep them: LangChain's, OpenAI's or Anthropic's, as objects or as JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    message_chunk_to_message,
    messages_from_dict,
)
from pydantic import ValidationError

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._transcript.blocks import blocks_of
from langchain_scratchpad._transcript.reading import UNPARSED

_CALL_ITEMS = ("function_call", "custom_tool_call")
_ROLES = ("ai", "assistant", "developer", "function", "human", "system", "tool", "user")
_DUMPED = {
    "HumanMessage": "human",
    "AIMessage": "ai",
    "SystemMessage": "system",
    "ToolMessage": "tool",
}


def as_messages(given: object, places: Sequence[str] = ()) -> list[AnyMessage]:
    """Return LangChain's messages, with each call in `tool_calls` and each result on its own.

    Args:
        places: Where each was found, for an error.
    """
    if isinstance(given, str | bytes) or not isinstance(given, Sequence):
        raise ScratchpadError(f"Expected a list of messages, not {quote(given)}.")
    messages: list[BaseMessage] = []
    for number, each in enumerate(given, 1):
        try:
            for message in _converted(each):
                _add(messages, message, joins=_is_a_call_item(each))
        except (AttributeError, LookupError, NotImplementedError, TypeError, ValueError) as error:
            place = places[number - 1] if places else f"Message {number}"
            raise ScratchpadError(f"{place} cannot be read: {_cause(error, each)}.") from error
    return cast(list[AnyMessage], messages)


def _converted(given: Any) -> Iterator[BaseMessage]:
    if isinstance(given, Mapping) and (given := _mended(given)) is None:
        return
    (message,) = map(message_chunk_to_message, convert_to_messages([given]))
    if isinstance(message, AIMessage) and not message.tool_calls:
        uses = (block for block in blocks_of(message) if block.get("type") == "tool_use")
        calls = [{"name": use["name"], "args": use["input"], "id": use["id"]} for use in uses]
        message = message.model_copy(update={"tool_calls": calls}) if calls else message
    yield from _with_results_apart(message) if isinstance(message, HumanMessage) else [message]


def _mended(given: Mapping[str, Any]) -> Any:
    """Return what LangChain's converter takes, or `None` for what a provider did on its side."""
    kind = str(given.get("type"))
    if kind == "constructor":
        given = {"type": _DUMPED.get(given["id"][-1], given["id"][-1]), **given["kwargs"]}
        kind = str(given["type"])
    if isinstance(given.get("data"), Mapping):
        return messages_from_dict([dict(given)])[0]
    if kind.endswith("Chunk") and "role" not in given:
        return messages_from_dict([{"type": kind, "data": given}])[0]
    if _is_a_call_item(given):
        function = {"name": given["name"], "arguments": given.get("arguments", given.get("input"))}
        calls = [{"id": given["call_id"], "function": function}]
        return _from_a_provider({"role": "assistant", "tool_calls": calls})
    if kind.removesuffix("_output") in _CALL_ITEMS:
        return ToolMessage(given["output"], tool_call_id=given["call_id"])
    if "role" in given:
        return _from_a_provider(given)
    return None if kind == "reasoning" or "_call" in kind or kind.startswith("mcp_") else given


def _from_a_provider(given: Mapping[str, Any]) -> dict[str, Any]:
    """Mend what LangChain's converter refuses, or would not take for text."""
    fields = {name: value for name, value in given.items() if value is not None and name != "type"}
    fields["role"] = str(given["role"]).strip().lower()
    if function := fields.pop("function_call", None):  # OpenAI's older form has no ids.
        fields["tool_calls"] = [{"id": function["name"], "function": function}]
    if fields["role"] == "function":
        fields |= {"role": "tool", "tool_call_id": fields["name"]}
    content = fields.setdefault("content", "") if "tool_calls" in fields else given["content"] or ""
    if isinstance(content, list):
        content = [
            {"type": "text", "text": block["text"]}
            if isinstance(block, dict) and block.get("type") in ("input_text", "output_text")
            else block
            for block in content
        ]
    if "tool_calls" in fields:
        fields["tool_calls"] = list(map(_with_arguments_parsed, fields["tool_calls"]))
    return {**fields, "content": content}


def _with_arguments_parsed(call: Any) -> Any:
    """A model sometimes writes arguments that are not JSON, and a log keeps them."""
    if custom := "custom" in call and call["custom"]:
        call = {**call, "function": {"name": custom["name"], "arguments": custom["input"]}}
    if "function" not in call or not isinstance(text := call["function"]["arguments"], str):
        return call
    try:
        args = json.loads(text or "{}", strict=False)
    except ValueError:
        args = None
    args = args if isinstance(args, dict) else {UNPARSED: text}
    return {"name": call["function"]["name"], "args": args, "id": call["id"]}


def _with_results_apart(message: HumanMessage) -> Iterator[BaseMessage]:
    """Anthropic puts tools' results in a user's message."""
    results = [block for block in blocks_of(message) if block.get("type") == "tool_result"]
    for block in results:
        yield ToolMessage(
            block.get("content") or "",
            tool_call_id=block["tool_use_id"],
            status="error" if block.get("is_error") else "success",
            additional_kwargs=message.additional_kwargs,
        )
    if not results:
        yield message
    elif rest := [block for block in message.content if block not in results]:
        yield message.model_copy(update={"content": rest})


def _is_a_call_item(given: object) -> bool:
    return isinstance(given, Mapping) and given.get("type") in _CALL_ITEMS


def _add(messages: list[BaseMessage], message: BaseMessage, *, joins: bool) -> None:
    """OpenAI's Responses API has an item for each call of one reply."""
    last = messages[-1] if messages else None
    if joins and isinstance(last, AIMessage) and isinstance(message, AIMessage):
        messages[-1] = last.model_copy(update={"tool_calls": last.tool_calls + message.tool_calls})
    else:
        messages.append(message)


def _cause(error: Exception, given: object) -> str:
    if isinstance(error, KeyError):
        return f"it has no {error}"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its {first['loc'][0] if first['loc'] else 'value'} is {quote(first['input'])}"
    if not isinstance(given, Mapping) or not (role := given.get("role", given.get("type"))):
        return (
            f"{quote(given)} is not a message, with a role and content, nor a conversation, with "
            "a list under 'messages'"
        )
    if str(role).lower() not in _ROLES and role != "constructor":
        return f"{quote(role)} is not a known role"
    if not given.keys() & {"content", "data", "kwargs"}:
        return "it has no 'content'"
    return f"its fields do not suit the role {quote(role)}: {quote(str(error))}"
