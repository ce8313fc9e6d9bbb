"""Reads one entry of a file: a whole chat, a logged request, a graph's state or a LangSmith run."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._cli.rows import Reader, Row, chat_in, user_in
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._messages.formats import Remark, as_messages, field_in, time_in
from langchain_scratchpad._messages.reading import stated_time
from langchain_scratchpad._text import estimate_tokens

_BLOCKS = ("text", "output_text", "thinking", "redacted_thinking", "tool_use", "server_tool_use")
_AROUND_A_REPLY = ("generations", "choices", "message", "output", "response", "text")
_FAILURE = re.compile(r"[45]\d\d\b|\w*(?:error|fail)", re.IGNORECASE)
_NO_REPLY = re.compile(
    r"(?i:messages|input|traj|system|instructions|model|user|conversation|metadata|config|stop"
    r"|tools|functions|tool_?choice|response_?format|reasoning_?effort|id|.*_id)|.*I[dD]"
)


class Recording(NamedTuple):
    """A history that a file has, which another may carry on."""

    place: str
    messages: list[AnyMessage]
    prompt: Sequence[AnyMessage] = ()
    """A system prompt that was given beside the messages."""

    tool_tokens: int = 0
    """Those of the tools' definitions, if it has them."""

    chat: str = ""
    user: str = ""
    id: str = ""
    time: object = None

    is_a_request: bool = False
    """Whether it is known to be one step of a conversation, and not a whole one."""

    has_its_reply: bool = False
    """Whether the last message is the reply that this very request got."""

    follows: str = ""
    """The id under which the provider keeps the messages before these."""

    kept_as: str = ""
    """The id by which a later request can follow this one."""


def has_messages(value: object) -> bool:
    """Tell an entry from a row that is one message."""
    return _is_a_run(value) or _shown_in(value) is not None


def entries_of(rows: Sequence[Row], remark: Remark) -> Iterator[Recording]:
    """Yield a file's entries."""
    are_runs, reader = _is_a_run(rows[0][1]), Reader(remark)
    for place, value in rows:
        if not has_messages(value) or _is_a_run(value) != are_runs:
            kind = "run" if are_runs else "conversation"
            raise ScratchpadError(f"{place}: {quote(value)} is not a {kind}, as the first one is.")
    rows = _runs_to_read(rows, remark) if are_runs else rows
    replies = (_reply_in(_answer_in(value))[1] for _, value in rows)
    items = {str(field_in(item, "id")): item for reply in replies for item in reply or ()}
    for place, value in rows:
        try:
            entry = _entry(place, value, items, reader)
        except (AttributeError, LookupError, TypeError):
            raise ScratchpadError(
                f"{place}: this run's messages are not where LangSmith puts them."
            ) from None
        if any(each.type != "system" for each in entry.messages):
            yield entry
        elif field_in(value, "values") is None:  # A graph's first state is empty.
            remark(place, "it has no messages under `messages` or `input`, and is left out")


def _runs_to_read(runs: Sequence[Row], remark: Remark) -> list[Row]:
    """Return the model's runs, which have all that the others do, or else the graphs' own."""
    roots = [(place, run) for place, run in runs if not run.get("parent_run_id")]
    if all(run.get("run_type") != "llm" for _, run in runs):
        return roots
    calls = [(place, run) for place, run in runs if (run.get("run_type") or "llm") == "llm"]
    traces = {str(run.get("trace_id")) for _, run in calls}
    for place in (place for place, run in roots if str(run.get("trace_id")) not in traces):
        remark(place, "its trace has no model run in this file, and is left out")
    return calls


def _entry(place: str, value: Any, items: dict[Any, Any], reader: Reader) -> Recording:
    """Read an entry. `items` has the parts of the file's replies, to which a request may refer."""
    request, about, answer = value, value, _answer_in(value)
    if is_a_run := _is_a_run(value):
        extra = value.get("extra") or {}
        request = {**(extra.get("invocation_params") or {}), **(value.get("inputs") or {})}
        about = extra.get("metadata") or value.get("metadata")  # Its own session is the project.
    read = partial(_messages_in, place=place, items=items, reader=reader, is_a_run=is_a_run)
    if is_a_state := is_a_run and value.get("run_type") != "llm" and "messages" in (answer or ()):
        asked, answer = read(answer), None
        if all(each.type != "human" for each in asked):  # It returned only what it added.
            asked = [*read(request), *asked]
    else:
        asked = read(request)
    is_due = asked and answer and (is_a_run or asked[-1].type != "ai")
    response_id, reply = _reply_in(answer, value) if is_due else (None, [])
    if reply is None:
        reader.remark(place, "its reply is not a message or is an error, and is left out")
    elif asked and asked[-1].type != "ai" and not (answer or is_a_run) and (key := _unread(value)):
        missing = "it has no reply under `response`, `output` or `choices`"
        reader.remark(place, f"{missing}, and `{key}` is not read")
    replied = reader.in_order([(f"{place}, its reply", each) for each in reply or ()])
    messages = [*asked, *replied]
    system = field_in(request, "system", "instructions")
    prompt = [{"role": "system", "content": system}] if isinstance(system, str | list) else []
    tools = field_in(request, "tools", "functions")
    stored = field_in(request, "conversation")
    stored = field_in(stored, "id") or stored
    time = time_in(value) or time_in(answer) or (replied and stated_time(replied[-1])) or None
    response_id = (replied and replied[-1].response_metadata.get("id")) or response_id
    return Recording(
        place,
        messages,
        as_messages(prompt, [f"{place}, its system prompt"]),
        tool_tokens=estimate_tokens(json.dumps(tools, ensure_ascii=False)) if tools else 0,
        chat=chat_in(about),
        user=user_in(about, request),
        id="" if is_a_run else str(field_in(value, "id") or ""),
        time=time,
        is_a_request=bool(is_a_run or replied or field_in(value, "model", "values")),
        has_its_reply=bool(replied or is_a_state) and messages[-1].type == "ai",
        follows=str(field_in(request, "previousresponseid") or stored or ""),
        kept_as=str(stored or response_id or field_in(value, "id") or ""),
    )


def _messages_in(
    value: Any, place: str, items: dict[Any, Any], reader: Reader, *, is_a_run: bool
) -> list[AnyMessage]:
    rows = []
    for number, each in enumerate(_shown_in(value, is_a_request=is_a_run) or (), 1):
        refers = isinstance(each, dict) and each.get("type") == "item_reference"
        row = items.get(each.get("id"), each) if refers else each
        rows.append((f"{place}, message {number}", row))
    return reader.in_order(rows)


def _is_a_run(value: object) -> bool:
    return isinstance(value, dict) and ("inputs" in value or "run_type" in value)


def _shown_in(value: Any, *, is_a_request: bool = False) -> Sequence[Any] | None:
    """Return the messages of a list, a request or a graph's state."""
    if isinstance(value, list):
        return None if len(value) == 2 and isinstance(value[0], str) else value
    if not isinstance(value, dict) or "role" in value:
        return None
    if isinstance(value.get("values"), dict):
        value = {"messages": [], **value["values"]}
    for shown in map(value.get, ("messages", "input", "traj")):
        if isinstance(shown, str) and (is_a_request or "model" in value):
            return [shown]
        if isinstance(shown, list):  # LangChain traces a batch of one.
            return _shown_in(shown[0]) or shown if len(shown) == 1 and is_a_request else shown
    return None


def _answer_in(value: Any) -> Any:
    """Return the part of an entry that holds its reply."""
    if _is_a_run(value):
        return value.get("outputs")
    return value if field_in(value, "choices") else field_in(value, "response", "output")


def _unread(value: Any) -> str:
    """Name the longest field of a request that is not read, and could hold its reply."""
    fields = value if isinstance(value, dict) and "values" not in value else {}
    full = (key for key, each in fields.items() if each and isinstance(each, str | list | dict))
    keys = (key for key in full if not _NO_REPLY.fullmatch(key) and fields[key] != time_in(value))
    return max(keys, key=lambda key: len(str(fields[key])), default="")


def _has_failed(value: Any) -> bool:
    states = (field_in(value, name) for name in ("status", "statuscode", "code", "type"))
    return bool(field_in(value, "error")) or any(_FAILURE.match(str(each)) for each in states)


def _reply_in(answer: Any, *around: Any) -> tuple[Any, list[Any] | None]:
    """Return a response's id, and the message or the items that it has, if it can be read."""
    if isinstance(answer, str) and any(map(_has_failed, around)):
        return None, None
    first = answer[0] if isinstance(answer, list) and answer else None
    if isinstance(answer, str) or field_in(first, "type") in _BLOCKS:
        return None, [{"role": "assistant", "content": answer}]
    if isinstance(answer, list):
        if all(field_in(each, "role", "type") and not field_in(each, "message") for each in answer):
            return None, answer
        return _reply_in(first, *around)  # The first of several choices.
    if field_in(answer, "role", "lc") or field_in(answer, "type") == "ai":
        return None, [answer]
    if (inner := field_in(answer, *_AROUND_A_REPLY)) is None:
        return None, None
    response_id, reply = _reply_in(inner, answer, *around)
    return response_id or field_in(answer, "id"), reply
