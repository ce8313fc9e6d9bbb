"""Messages as people keep them: LangChain's, OpenAI's or Anthropic's, as objects or as JSON."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, cast
from warnings import warn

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
from langchain_scratchpad._messages.content import blocks_of
from langchain_scratchpad._messages.reading import UNPARSED, stated_time
from langchain_scratchpad._metadata import as_time

Remark = Callable[[str, str], None]
"""A callback that takes a place in the input, and what could not be read there."""

_TIMES = ("createdat", "timestamp", "created", "createtime", "sentat", "starttime", "time")
# Items of OpenAI's Responses API that hold a setting, or content that only OpenAI can open.
_OPAQUE_ITEMS = (
    *("compaction", "compaction_trigger", "item_reference", "additional_tools"),
    *("configuration_update", "current_time_reminder", "reasoning_deadline"),
)
_MAPPING = (dict, Mapping)  # `isinstance` is much quicker with the concrete class.
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation")
_ROLES = ("ai", "assistant", "developer", "function", "human", "system", "tool", "user")


def warn_of(place: str, problem: str) -> None:
    """Warn of a part of the input that could not be read and was skipped."""
    warn(f"{place}: {problem}.", RuntimeWarning, 2)


def as_messages(
    given: object, places: Sequence[str] = (), remark: Remark = warn_of
) -> list[AnyMessage]:
    """Return LangChain's messages, with each call in `tool_calls` and each result on its own.

    Args:
        places: Where each was found, for an error or a remark.
    """
    if isinstance(given, str | bytes) or not isinstance(given, Sequence):
        raise ScratchpadError(f"Expected a list of messages, not {quote(given)}.")
    messages: list[BaseMessage] = []
    after_an_item = False
    for number, each in enumerate(given, 1):
        place = places[number - 1] if places else f"Message {number}"
        if (kind := _kind_of(each)) in _OPAQUE_ITEMS:
            remark(place, f"the {kind} item has no text to read, and is left out")
            continue
        try:
            item = _from_an_item(each, kind) if kind else None
            for message in [item] if item else _converted(each):
                written = time_in(each) or time_in(message.additional_kwargs)
                if written and not stated_time(message):
                    message = dated(message, written, place, remark)
                _add(messages, message, joins=after_an_item or item is not None)
        except (AttributeError, LookupError, NotImplementedError, TypeError, ValueError) as error:
            raise ScratchpadError(f"{place} cannot be read: {_cause(error, each)}.") from error
        after_an_item = item is not None
    return cast(list[AnyMessage], messages)


def field_in(row: object, *names: str) -> Any:
    """Return the first of some fields that has a value: `chatid` finds `chat_id` and `chatId`."""
    if isinstance(row, _MAPPING):
        for key in _keys_named(names, tuple(row)):
            if row[key] not in (None, ""):
                return row[key]
    return None


@lru_cache(maxsize=1024)  # A file's rows have few sets of keys among them.
def _keys_named(names: tuple[str, ...], keys: tuple[object, ...]) -> list[object]:
    by_name = {str(key).lower().replace("_", ""): key for key in keys}
    return [by_name[name] for name in names if name in by_name]


def time_in(row: object) -> object:
    """Return the time of a row, as it is written."""
    return field_in(row, *_TIMES)


def dated(message: BaseMessage, written: object, place: str, remark: Remark) -> Any:
    """Return a copy of a message that has this time as its `created_at`."""
    fields = {name: each for name, each in message.additional_kwargs.items() if each is not written}
    if time := as_time(written):
        fields["created_at"] = time.isoformat()
    else:
        remark(place, "its time is neither ISO 8601 nor epoch time, and is left out")
    return message.model_copy(update={"additional_kwargs": fields})


def _kind_of(given: object) -> str:
    if not isinstance(given, _MAPPING):
        return ""
    return str(given.get("type") or ("item_reference" if given.keys() == {"id"} else ""))


def _from_an_item(item: Any, kind: str) -> BaseMessage | None:
    """Read an item of the Responses API. What ran on OpenAI's side is a block of the reply."""
    if kind.endswith("_call") and item.get("call_id"):
        name = item.get("name") or kind.removesuffix("_call")
        key = next((key for key in _ARGUMENTS if item.get(key)), "")
        args = item.get(key, {})
        function = {"name": name, "arguments": {key: args} if isinstance(args, list) else args}
        call = _with_arguments_parsed({"id": item["call_id"], "function": function})
        return convert_to_messages([{"role": "ai", "content": "", "tool_calls": [call]}])[0]
    if kind.endswith("_call_output") or (kind == "tool_search_output" and item.get("call_id")):
        return _from_an_output(item, kind)
    if kind in ("function_call", "custom_tool_call"):
        raise KeyError("call_id")
    is_openais = kind.endswith("_call") or kind.startswith(("mcp_", "program", "tool_search"))
    return AIMessage([dict(item)]) if is_openais or kind == "reasoning" else None


def _from_an_output(item: Mapping[str, Any], kind: str) -> ToolMessage:
    output = item.get("output", item.get("tools"))
    failed, fields = item.get("status") == "failed", {}
    if kind == "computer_call_output":
        output, fields = [{**item["output"], "type": "input_image"}], {"type": kind}
    elif kind == "shell_call_output" and isinstance(output, list):
        failed = any(each.get("outcome", {}).get("exit_code") != 0 for each in output)
        streams = (each.get(name) for each in output for name in ("stdout", "stderr"))
        output = "\n".join(filter(None, streams))
    elif output is None:
        output = item["status"]
    elif isinstance(output, dict) or "tools" in item:
        output = json.dumps(output, ensure_ascii=False)
    return ToolMessage(
        _with_plain_text(output),
        tool_call_id=item.get("call_id") or item["id"],  # A local shell's has only an id.
        status="error" if failed else "success",
        additional_kwargs=fields,
    )


def _converted(given: Any) -> Iterator[BaseMessage]:
    given = _mended(given) if isinstance(given, _MAPPING) else given
    message = message_chunk_to_message(convert_to_messages([given])[0])
    if isinstance(message, AIMessage) and not message.tool_calls:
        uses = (block for block in blocks_of(message) if block.get("type") == "tool_use")
        calls = [{"name": use["name"], "args": use["input"], "id": use["id"]} for use in uses]
        message = message.model_copy(update={"tool_calls": calls}) if calls else message
    yield from _with_results_apart(message) if isinstance(message, HumanMessage) else [message]


def _mended(given: Mapping[str, Any]) -> Any:
    """Return a message in a form that LangChain's converter accepts."""
    kind = str(given.get("type"))
    if kind == "constructor":  # From `dumpd`. LangChain.js names only the class.
        name = given["id"][-1]
        role = name if name.endswith("Chunk") else name.removesuffix("Message").lower()
        given = {"type": role, **given["kwargs"]}
        kind = str(given["type"])
    if isinstance(given.get("data"), Mapping):
        return messages_from_dict([dict(given)])[0]
    if kind.endswith("Chunk") and "role" not in given:
        return messages_from_dict([{"type": kind, "data": given}])[0]
    return _from_a_provider(given) if "role" in given else given


def _from_a_provider(given: Mapping[str, Any]) -> dict[str, Any]:
    """Mend what LangChain's converter refuses, or would not take for text."""
    fields = {name: value for name, value in given.items() if value is not None and name != "type"}
    fields["role"] = str(given["role"]).strip().lower()
    if function := fields.pop("function_call", None):  # OpenAI's older form has no ids.
        fields["tool_calls"] = [{"id": function["name"], "function": function}]
    if fields["role"] == "function":
        fields |= {"role": "tool", "tool_call_id": fields["name"]}
    content = fields.setdefault("content", "") if "tool_calls" in fields else given["content"] or ""
    if "tool_calls" in fields:
        fields["tool_calls"] = list(map(_with_arguments_parsed, fields["tool_calls"]))
    return {**fields, "content": _with_plain_text(content or fields.get("refusal", ""))}


def _with_plain_text(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [
        {"type": "text", "text": block["refusal" if "refusal" in block else "text"]}
        if _kind_of(block) in ("input_text", "output_text", "refusal")
        else block
        for block in content
    ]


def _with_arguments_parsed(call: Any) -> Any:
    """Parse the arguments of a message's calls, allowing for those that are not JSON."""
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
    """Split out the tool results that Anthropic's format puts in a user's message."""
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


def _add(messages: list[BaseMessage], message: BaseMessage, *, joins: bool) -> None:
    """Append a message, joining the items that the Responses API has for one reply."""
    last = messages[-1] if messages else None
    if joins and isinstance(last, AIMessage) and isinstance(message, AIMessage):
        parts = [each.content for each in (last, message) if each.content] or [""]
        blocks = [block for part in parts for block in ([part] if isinstance(part, str) else part)]
        content = blocks if len(parts) > 1 else parts[0]
        update = {"content": content, "tool_calls": last.tool_calls + message.tool_calls}
        messages[-1] = last.model_copy(update=update)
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
