"""Reads messages into events, with their times and what a provider did on its own side."""

import json
import re
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from operator import eq
from typing import Any, NamedTuple, cast

from cachetools import LRUCache
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
    get_notification_metadata,
)

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._messages.content import (
    ASKING_TOOL,
    Event,
    Outcome,
    blocks_of,
    describe_files,
    is_question,
    text_of,
)
from langchain_scratchpad._metadata import PAD_FIELD, WINDOW_FIELD, as_time, is_the_pads
from langchain_scratchpad._text import copy_json, memory_of

_USES = ("server_tool_use", "mcp_tool_use", "server_tool_call")

# Over a whole thread, `isinstance` on pydantic classes would take most of the time.
REPLIES, RESULTS = ("ai", "AIMessageChunk"), ("tool", "ToolMessageChunk")
_LASTING_SOURCES = ("summarization", "pinned_skill")
REVIEWER = "hitl_interrupt_decision"
_COMPACTION = "compaction"
UNPARSED = "arguments"  # The one argument of a call of which only the text is known.
# `HumanInTheLoopMiddleware` keeps no trace of an edit but these words, at the start of the result.
_EDIT = re.compile(r"Executed instead: ([\w.-]{1,64}) with arguments (?=\{)")
_AFTER_AN_EDIT = re.compile(r"\.(?:\n\nTool response:\n|\Z)")
_REASON = re.compile(r"User rejected the tool call for `[^`]*` with reason: ")
_MAX_NOTICE_CHARS = 1000
_CACHED_BYTES = 64_000_000
_FEW_MESSAGES = 8  # A history of no more than these is not cached.
_SHORT_CHARS = 120

CLOCK_FIX = 'Write `clock=lambda: datetime.now(ZoneInfo("Europe/Paris"))`.'
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class _Read(NamedTuple):
    """The events of a history up to one of its replies."""

    sources: list[tuple[Any, ...]]
    """A copy of what was read of each message, which shows any later edit, even one in place."""

    events: list[Event]
    size: int = 0


_histories: LRUCache[Hashable, _Read] = LRUCache(_CACHED_BYTES, lambda read: read.size)
_lock = threading.Lock()


def events_of(
    messages: Sequence[BaseMessage],
    pad_tools: Collection[str],
    me: str,
    user_tools: Collection[str],
) -> list[Event]:
    """Return all of a history's events. If it was read before, only its new messages are read."""
    options = frozenset(pad_tools), me, frozenset(user_tools)
    known = _Read([], [])
    with suppress(Exception):  # Content may hold anything, and a history may be too large.
        known = _up_to_the_last_reply(messages, options)
    rest = range(len(known.sources), len(messages))
    return with_events(known.events, read_events(messages, rest, *options))


def _up_to_the_last_reply(messages: Sequence[BaseMessage], options: tuple[Any, ...]) -> _Read:
    """Bring a history's cache entry up to date. Only at a reply does no call wait for a result."""
    replies = (at for at in reversed(range(len(messages))) if messages[at].type in REPLIES)
    if (end := next(replies, 0)) <= _FEW_MESSAGES:
        return _Read([], [])
    # The key only finds a candidate, which is then compared with every message.
    key = options, *((each.id, len(each.content)) for each in messages[:_FEW_MESSAGES])
    with _lock:
        known = _histories.get(key) or _Read([], [])
    start = len(known.sources)
    can_resume = start <= end and messages[start].type in REPLIES
    if not can_resume or not all(map(eq, known.sources, map(_source_of, messages))):
        known, start = _Read([], []), 0
    sources = [tuple(map(copy_json, each)) for each in map(_source_of, messages[start:end])]
    events = with_events(known.events, read_events(messages, range(start, end), *options))
    known = _Read(known.sources + sources, events, known.size + memory_of(sources))
    with _lock:
        _histories[key] = known
    return known


def _source_of(message: BaseMessage) -> tuple[Any, ...]:
    """Return all that `read_events` reads of a message."""
    kind, marks, fields = message.type, message.additional_kwargs, vars(message)
    own = fields.get("tool_calls")
    if kind in RESULTS:
        own = [fields["tool_call_id"], fields["status"], *message.response_metadata]
    return kind, message.content, message.name, marks.get("lc_source"), marks.get("type"), own


def with_events(events: list[Event], later: Iterable[Event]) -> list[Event]:
    """Return a new list of both, in which whatever the later events outdate is marked."""
    joined = [*events, *later]
    if any(each.tool or each.lasts for each in joined[len(events) :]):
        mark_outdated(joined)
    return joined


def read_events(
    messages: Sequence[BaseMessage],
    positions: range,
    pad_tools: Collection[str],
    me: str,
    user_tools: Collection[str] = (ASKING_TOOL,),
) -> Iterator[Event]:
    """Yield all that may be quoted from some messages, each call just before its result.

    That leaves out the pad's own tools, as the pad has their text or has lost it on purpose. It
    also leaves out the arguments of a call that a reviewer rejected or replaced.

    Args:
        me: The name of the agent that will read them.
        user_tools: The tools whose results are the user's own words.
    """
    waiting: dict[int, ToolCall] = {}
    asked_at, name = 0, ""
    for position in positions:
        message = messages[position]
        role = message.type
        if role in RESULTS:
            result = cast(ToolMessage, message)
            part = next((n for n, call in waiting.items() if call["id"] == result.tool_call_id), 0)
            call = waiting.pop(part, None)
            tool = call["name"] if call else result.name or ""
            if tool not in pad_tools and not is_the_pads(result):
                asked = Event(asked_at, part, "call", "", name, tool=tool, result_at=position)
                # A result with no call has only its own word for which tool it is from.
                asks_the_user = call is not None and tool in user_tools
                yield from _read_step(asked, call["args"] if call else None, result, asks_the_user)
        elif role in REPLIES:
            calls = cast(AIMessage, message).tool_calls
            waiting, asked_at = dict(enumerate(calls, 1)) if calls else {}, position
            name = "" if message.name in (None, me) else str(message.name)
            if summary := not isinstance(message.content, str) and _compaction_in(message):
                yield Event(position, len(calls) + 1, "notice", summary, _COMPACTION, lasts=True)
            if text := text_of(message):
                yield Event(position, 0, "assistant", text, name)
        elif is_question(message):
            text, files = text_of(message), describe_files(message)
            if text or files:
                yield Event(position, 0, "user", text, message.name or "", files)
        elif text := text_of(message):
            notice = get_notification_metadata(message)
            is_system, source = (
                isinstance(message, SystemMessage),
                notice["source"] if notice else "",
            )
            lasts = is_system or source in _LASTING_SOURCES
            yield Event(position, 0, "notice", text, "system" if is_system else source, lasts=lasts)


def mark_outdated(events: list[Event]) -> None:
    """Mark each result whose call has run again since, and each compaction but the last."""
    seen: set[Hashable] = set()
    for at in reversed(range(len(events))):
        event = events[at]
        if event.kind == "call" and event.outcome != "answered" and not events[at + 1].by_user:
            subject, marked = (event.tool, event.text), at + 1
        elif event.lasts and event.name == _COMPACTION:
            subject, marked = ("", _COMPACTION), at
        else:
            continue
        if subject in seen and not events[marked].outdated:
            events[marked] = events[marked]._replace(outdated=True)
        seen.add(subject)


def all_text_of(message: BaseMessage) -> str:
    """Return all that a quote could take from a message."""
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    return "\n".join([text_of(message), *(_format_arguments(call["args"]) for call in calls)])


def _read_step(
    asked: Event, args: dict[str, Any] | None, result: ToolMessage, asks_the_user: bool
) -> Iterator[Event]:
    """Yield a call as it ran, and its result."""
    text, tool, outcome = text_of(result), asked.tool, _outcome_of(result)
    how = outcome
    edit = _edit_in(text) if outcome in ("returned", "failed") and args is not None else None
    if edit and edit[0] == result.name:  # A tool can write those words, but not its own name.
        (tool, args, text), how = edit, "edited"
    if args is not None and outcome != "rejected":
        yield asked._replace(text=_format_arguments(args), tool=tool, outcome=how)
    lasts = outcome == "returned" and _loads_a_skill(tool, args or {})
    by_user = outcome == "answered" or (
        asks_the_user and outcome == "returned" and tool == asked.tool
    )
    if outcome == "rejected" and (reason := _REASON.match(text)):
        text, by_user = text[reason.end() :], True
    yield Event(
        asked.result_at, 0, "result", text, tool=tool, outcome=outcome, lasts=lasts, by_user=by_user
    )


def _outcome_of(result: ToolMessage) -> Outcome:
    notice = get_notification_metadata(result) if result.additional_kwargs else None
    if notice and notice["source"] == REVIEWER:
        return "rejected" if result.status == "error" else "answered"
    return "failed" if result.status == "error" else "returned"


def _edit_in(text: str) -> tuple[str, dict[str, Any], str] | None:
    """Return the tool and the arguments that a reviewer put in a call's place, and the result."""
    if found := _EDIT.search(text, 0, _MAX_NOTICE_CHARS):
        with suppress(ValueError, RecursionError):
            args, end = json.JSONDecoder().raw_decode(text, found.end())
            if after := _AFTER_AN_EDIT.match(text, end):
                return found[1], args, text[after.end() :]
    return None


def _loads_a_skill(tool: str, args: dict[str, Any]) -> bool:
    """Tell whether a call loads a skill: by its file in deepagents, or by a tool in LangChain."""
    is_read = tool == "read_file" and str(args.get("file_path")).endswith("/SKILL.md")
    return is_read or tool == "load_skill"


def _format_arguments(args: dict[str, Any]) -> str:
    """Return a call's arguments, with text as it was written and not as JSON escapes it.

    The short ones come first, as they say what the call was about. That also makes the text the
    same in whichever order the model gave them.
    """
    if args.keys() == {UNPARSED}:
        return str(args[UNPARSED])
    written = [f"{name}={value}" for name, value in args.items()]
    return ", ".join(
        sorted(
            written,
            key=lambda each: (len(each) > _SHORT_CHARS, each.count("\n"), each.count(" "), each),
        )
    )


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
    return _compaction_in(reply) is not None


def _compaction_in(reply: BaseMessage) -> str | None:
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


def time_now(clock: Callable[[], datetime] | None, messages: Sequence[BaseMessage]) -> datetime:
    """Return the time of a request."""
    if clock is None:
        now = (stated_time(messages[-1]) if messages else None) or datetime.now(UTC)
        now = now if now.tzinfo else now.replace(tzinfo=UTC)
    elif not isinstance(now := clock(), datetime):
        raise ScratchpadError(f"clock returned a {type(now).__name__}. {CLOCK_FIX}")
    return (now if now.tzinfo else now.astimezone()).replace(microsecond=0)


def time_of(messages: Sequence[BaseMessage], position: int) -> datetime | None:
    """Return a message's own time or, failing that, the time in the record of the reply to it."""
    if stated := stated_time(messages[position]):
        return stated
    if messages[position].type not in REPLIES:
        position += 1
        while position < len(messages) and messages[position].type in RESULTS:
            position += 1
    if position == len(messages) or messages[position].type not in REPLIES:
        return None
    for field, record in messages[position].response_metadata.items():
        is_a_record = isinstance(record, dict) and str(field).startswith((PAD_FIELD, WINDOW_FIELD))
        if is_a_record and (recorded := as_time(record.get("at"))):
            return recorded
    return None


def stated_time(message: BaseMessage) -> datetime | None:
    """Return a message's `created_at`."""
    stated = as_time(message.response_metadata.get("created_at"))
    return stated or as_time(message.additional_kwargs.get("created_at"))


def day_of(time: datetime, now: datetime) -> date:
    """Return a time's day in the zone of `now`. One without a zone is taken to be there."""
    return (time.astimezone(now.tzinfo) if time.tzinfo else time).date()


def format_day(day: date) -> str:
    """Format a day for a model, whatever the locale."""
    return f"{_WEEKDAYS[day.weekday()]} {day.isoformat()}"
