"""Reads a JSON or JSONL file's entries: whose they are, and what messages they have.

An entry is one message, a whole chat, a logged request, a graph's state or a LangSmith run.
"""

import gzip
import json
import marshal
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._files import decode, read_file
from langchain_scratchpad._messages.formats import Remark, as_messages, field_in, time_in
from langchain_scratchpad._messages.reading import stated_time
from langchain_scratchpad._text import estimate_tokens

_Row = tuple[str, Any]
"""A JSON value's place in its file, and the value."""

_SPACE, _COMMA = re.compile(r"\s*"), re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)
_LANGFUSES = ("observations", "traces", "htmlpath", "bookmarked", "parentobservationid")
_CHATS = ("threadid", "conversationid", "chatid")
_SESSIONS = ("sessionid",)
_OWNERS = (("tenantid",), ("orgid",), ("accountid",), ("customerid",), ("userid", "user"))
_IDS = tuple(chain(_CHATS, _SESSIONS, *_OWNERS))
_BLOCKS = ("text", "output_text", "thinking", "redacted_thinking", "tool_use", "server_tool_use")
_AROUND_A_REPLY = ("generations", "choices", "message", "output", "response", "text")
_FAILURE = re.compile(r"[45]\d\d\b|\w*(?:error|fail)", re.IGNORECASE)
_NO_REPLY = re.compile(
    r"(?i:messages|input|traj|system|instructions|model|user|conversation|metadata|config|stop"
    r"|tools|functions|tool_?choice|response_?format|reasoning_?effort|id|.*_id)|.*I[dD]"
)


class Recording(NamedTuple):
    """The messages of one entry. A later entry may continue them."""

    place: str
    messages: list[AnyMessage]
    prompt: Sequence[AnyMessage] = ()
    """A system prompt that was given beside the messages."""

    tool_tokens: int = 0
    """The tokens of the tools' definitions, if the entry has them."""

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

    @property
    def is_a_part(self) -> bool:
        return self.is_a_request or bool(self.chat)


def rows_in(path: Path) -> list[_Row]:
    """Return each JSON value in a file with its line or, if it is one list, each of its items."""
    data = read_file(path)
    try:
        data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    except (EOFError, OSError, zlib.error) as error:
        raise ScratchpadError(f"Cannot unpack {path}: {error}.") from error
    text, unfinished = decode(data, json.detect_encoding(data), path)
    rows = list(_values_in(text, 0, len(text), _SPACE, path))
    if unfinished:
        raise ScratchpadError(f"{path} ends in part of a character. Save it as UTF-8.")
    if len(rows) == 1 and isinstance(rows[0][1], list):
        items = _values_in(text, text.index("[") + 1, text.rindex("]"), _COMMA, path)
        rows = [(f"{place}, item {number}", item) for number, (place, item) in enumerate(items, 1)]
    if rows and _is_langfuses(rows[0][1]):
        raise ScratchpadError(
            f"{rows[0][0]}: this is a Langfuse export, which is not read. Save each generation as "
            'a line of {"session_id": ..., "messages": its input, "response": its output}.'
        )
    return rows


def _values_in(text: str, end: int, stop: int, gap: re.Pattern[str], path: Path) -> Iterator[_Row]:
    line, counted = 1, 0
    while (start := gap.match(text, end).end()) < stop:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at = f"line {error.lineno}, column {error.colno}"
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise ScratchpadError(f"{path}, {at}: this is not JSON ({cause}).") from None
        except (RecursionError, ValueError):
            raise ScratchpadError(
                f"{path}, line {line}: a value is too deep or too long."
            ) from None
        yield f"{path}, line {line}", value


def _is_langfuses(row: Any) -> bool:
    """Tell whether a row is a Langfuse trace, observation or session, or a page of them."""
    if isinstance(page := field_in(row, "data"), list) and page:
        row = page[0]
    if field_in(row, "role", "messages", "runtype") is not None:
        return False
    is_an_observation = field_in(row, "traceid") and str(field_in(row, "type")).isupper()
    is_a_trace = field_in(row, "projectid") and field_in(row, "timestamp") and "input" in row
    return bool(is_an_observation or is_a_trace) or field_in(row, *_LANGFUSES) is not None


class _Read(NamedTuple):
    messages: list[AnyMessage]
    role: str
    seconds: float | None


class _Reader:
    """Converts rows to messages. A row that a log repeats in every request is converted once."""

    def __init__(self, remark: Remark, reply_items: Sequence[Any] = ()) -> None:
        self.remark = remark
        self._referable = {str(field_in(item, "id")): item for item in reply_items}
        self._known: dict[bytes, _Read] = {}

    def messages_in(self, value: Any, place: str, *, is_a_run: bool) -> list[AnyMessage]:
        """Return an entry's messages, with each `item_reference` replaced by what it names."""
        rows = []
        for number, each in enumerate(_listed_in(value, is_a_run=is_a_run) or (), 1):
            refers = isinstance(each, dict) and each.get("type") == "item_reference"
            row = self._referable.get(each.get("id", ""), each) if refers else each
            rows.append((f"{place}, message {number}", row))
        return self.in_order(rows)

    def in_order(self, rows: Sequence[_Row]) -> list[AnyMessage]:
        """Return the messages of some rows, turned round if their times show the latest first."""
        read = [(row, self._read([row])) for row in rows]
        times = [(place, each.seconds) for (place, _), each in read if each.seconds]
        steps = [(place, new - old) for (_, old), (place, new) in pairwise(times) if new != old]
        back = [place for place, step in steps if step < 0]
        is_falling = len(back) == len(steps) > 0 and 2 * len(times) > len(rows)
        # A reply's clock may be behind the user's, so the roles have a say unless every row agrees.
        ends = [each.role for _, each in (*read[:1], *read[-1:])]
        if is_falling and (ends != ["human", "ai"] or len(back) == len(rows) - 1 > 1):
            read.reverse()
        elif back:
            late = "its time is before that of the one above, but the file's order is kept"
            self.remark(back[0], late)
        messages: list[AnyMessage] = []
        for is_a_reply, group in groupby(read, lambda pair: pair[1].role == "ai"):
            some, parts = zip(*group, strict=True)
            # The Responses API has a row for each part of a reply.
            for each in [self._read(some)] if is_a_reply and len(some) > 1 else parts:
                messages += each.messages
        return messages

    def _read(self, rows: Sequence[_Row]) -> _Read:
        places, values = zip(*rows, strict=True)
        key = marshal.dumps(values, 2)  # Later versions encode equal values in several ways.
        if key not in self._known:
            messages = as_messages(values, places, self.remark)
            time = stated_time(messages[0]) if messages else None
            role = messages[0].type if messages else "ai"  # A skipped item splits no reply.
            self._known[key] = _Read(messages, role, time.timestamp() if time else None)
        return self._known[key]


def chats_in(rows: list[_Row], remark: Remark) -> Iterator[Recording]:
    """Group rows of one message each by chat and user. A row with no id joins the one above."""
    chats: dict[str, list[tuple[str, _Row]]] = defaultdict(list)
    named, latest = [], dict[str, str]()
    for row in rows:  # One that names only its session is of that session's latest chat.
        chat, session, user = _ids_in(row[1])
        latest[session] = chat or (session and latest.get(session, session))
        named.append((latest[session], user, row))
    chat = next((own for own, _, _ in named if own), "")
    for own, user, row in named:
        chats[chat := own or chat].append((user, row))
    for chat, group in chats.items():
        for user, some in _by_user(group).items():
            yield Recording(some[0][0], _Reader(remark).in_order(some), chat=chat, user=user)


def _by_user(owned: list[tuple[str, _Row]]) -> dict[str, list[_Row]]:
    """Part the rows of users who have the same chat id. A reply may carry the id of a bot."""
    roles = ((user, str(field_in(value, "role", "type"))) for user, (_, value) in owned)
    asking = [user for user, role in roles if role.strip().lower() in ("user", "human")]
    users = list(dict.fromkeys(filter(None, asking or (user for user, _ in owned))))
    if len(users) < 2:
        return {"".join(users): [row for _, row in owned]}
    parted: dict[str, list[_Row]] = {user: [] for user in users}
    for user, row in owned:
        if user not in parted:
            raise ScratchpadError(
                f"{row[0]}: the users {users[0]!r} and {users[1]!r} have the same chat id, and "
                "this row names neither. Give each row its user's id, or none in a group chat."
            )
        parted[user].append(row)
    return parted


def with_its_user(entry: Recording, remark: Remark) -> Recording:
    """Take a history's user from the ids on its messages, which may be a table's rows."""
    asked = {_ids_in(each.additional_kwargs) for each in entry.messages if each.type == "human"}
    users = sorted({user for _, _, user in asked} - {""})
    if len(users) > 1:
        raise ScratchpadError(
            f"{entry.place}: its messages are of the users {users[0]!r} and {users[1]!r}. To part "
            "them, save only the list. In a group chat, give each a `name` in place of the id."
        )
    if not entry.chat and len({chat or session for chat, session, _ in asked} - {""}) > 1:
        mixed = "its messages have several chat ids, but are read as one chat"
        remark(entry.place, f"{mixed}. To part them, save only the list")
    return entry._replace(user=entry.user or "".join(users))


def _ids_in(row: object, request: object = None) -> tuple[str, str, str]:
    """Return the ids of a row's chat, of its session, which may hold several, and of its user.

    A user's is such as `u1` or `shop/u1`, and may also be in a `request`. A missing id is `""`.
    """
    own = _holders(row)
    if not (holders := [*own, *_holders(request)] if request else own):
        return "", "", ""
    user = "/".join(filter(None, [_id_in(holders, names) for names in _OWNERS]))
    return _id_in(own, _CHATS), _id_in(own, _SESSIONS), user


def _holders(row: object) -> list[object]:
    """Return those that have ids, of a row and the parts in which apps and LangGraph put them."""
    parts = row, field_in(row, "metadata"), field_in(field_in(row, "config"), "configurable")
    return [part for part in parts if part and field_in(part, *_IDS) is not None]


def _id_in(holders: list[object], names: Sequence[str]) -> str:
    for holder in holders:
        found = field_in(holder, *names)
        if isinstance(found, dict):  # A joined record, or MongoDB's id.
            found = _id_in([found], ("id", "$oid", "email", "username", "name")) or found or None
        if found is not None:
            return str(found)
    return ""


def has_messages(value: object) -> bool:
    """Tell an entry that has a list of messages from one that is a single message."""
    return _is_a_run(value) or _listed_in(value) is not None


def recordings_in(rows: Sequence[_Row], remark: Remark) -> Iterator[Recording]:
    """Read rows that are each a chat, a request, a state or a run."""
    are_runs = _is_a_run(rows[0][1])
    for place, value in rows:
        if not has_messages(value) or _is_a_run(value) != are_runs:
            kind = "run" if are_runs else "conversation"
            raise ScratchpadError(f"{place}: {quote(value)} is not a {kind}, as the first one is.")
    rows = _runs_to_read(rows, remark) if are_runs else rows
    replies = (_reply_in(_answer_in(value))[1] for _, value in rows)
    reader = _Reader(remark, [item for reply in replies for item in reply or ()])
    for place, value in rows:
        try:
            entry = _recording(place, value, reader)
        except (AttributeError, LookupError, TypeError):
            raise ScratchpadError(
                f"{place}: this run's messages are not where LangSmith puts them."
            ) from None
        if any(each.type != "system" for each in entry.messages):
            yield entry
        elif field_in(value, "values") is None:  # A graph's first state is empty.
            remark(place, "it has no messages under `messages` or `input`, and is left out")


def _runs_to_read(runs: Sequence[_Row], remark: Remark) -> list[_Row]:
    """Return the model's runs, which have all that the others do, or else the graphs' own."""
    roots = [(place, run) for place, run in runs if not run.get("parent_run_id")]
    if all(run.get("run_type") != "llm" for _, run in runs):
        return roots
    calls = [(place, run) for place, run in runs if (run.get("run_type") or "llm") == "llm"]
    traces = {str(run.get("trace_id")) for _, run in calls}
    for place, run in roots:
        if str(run.get("trace_id")) not in traces:
            remark(place, "its trace has no model run in this file, and is left out")
    return calls


def _recording(place: str, value: Any, reader: _Reader) -> Recording:
    """Read one entry: its request's messages, its reply if it has one, and its ids."""
    request, about, answer = value, value, _answer_in(value)
    if is_a_run := _is_a_run(value):
        extra = value.get("extra") or {}
        request = {**(extra.get("invocation_params") or {}), **(value.get("inputs") or {})}
        about = extra.get("metadata") or value.get("metadata")  # Its own session is the project.
    asked: list[AnyMessage] = []
    if is_a_state := is_a_run and value.get("run_type") != "llm" and "messages" in (answer or ()):
        asked, answer = reader.messages_in(answer, place, is_a_run=True), None
    if all(each.type != "human" for each in asked):  # A graph may return only what it added.
        asked = [*reader.messages_in(request, place, is_a_run=is_a_run), *asked]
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
    chat, session, user = _ids_in(about, request)
    return Recording(
        place,
        messages,
        as_messages(prompt, [f"{place}, its system prompt"]),
        tool_tokens=estimate_tokens(json.dumps(tools, ensure_ascii=False)) if tools else 0,
        chat=chat or session,
        user=user,
        id="" if is_a_run else str(field_in(value, "id") or ""),
        time=time,
        is_a_request=bool(is_a_run or replied or field_in(value, "model", "values")),
        has_its_reply=bool(replied or is_a_state) and messages[-1].type == "ai",
        follows=str(field_in(request, "previousresponseid") or stored or ""),
        kept_as=str(stored or response_id or field_in(value, "id") or ""),
    )


def _is_a_run(value: object) -> bool:
    return isinstance(value, dict) and ("inputs" in value or "run_type" in value)


def _listed_in(value: Any, *, is_a_run: bool = False) -> Sequence[Any] | None:
    """Return the messages of a list, a request or a graph's state."""
    if isinstance(value, list):
        return None if len(value) == 2 and isinstance(value[0], str) else value
    if not isinstance(value, dict) or "role" in value:
        return None
    if isinstance(value.get("values"), dict):
        value = {"messages": [], **value["values"]}
    for shown in map(value.get, ("messages", "input", "traj")):
        if isinstance(shown, str) and (is_a_run or "model" in value):
            return [shown]
        if isinstance(shown, list):  # LangChain traces a batch of one.
            return _listed_in(shown[0]) or shown if len(shown) == 1 and is_a_run else shown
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
