"""Reads conversations from JSON and JSONL files, as apps and LangSmith write them."""

import glob
import gzip
import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._cli.entries import Recording, entries_of, has_messages
from langchain_scratchpad._cli.rows import Reader, Row, by_chat, chat_in, user_in
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files import as_path, decode, read_file
from langchain_scratchpad._messages.content import text_of
from langchain_scratchpad._messages.formats import Remark, dated, field_in, warn_of
from langchain_scratchpad._messages.reading import stated_time
from langchain_scratchpad._search.query import as_time

_MAX_TRIED, _MAX_COMPARED = 200, 20  # Many histories may have one reply, such as "Done."

_NAMES = re.compile(r"\.(?:jsonl?|ndjson)(?:\.gz)?$", re.IGNORECASE)
_SPACE, _COMMA = re.compile(r"\s*"), re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)
_LANGFUSES = ("observations", "traces", "htmlpath", "bookmarked", "parentobservationid")


class _Step(NamedTuple):
    """A message and any system messages beside it. Those may tell the time, so are not compared."""

    mark: int
    """The same for a message in any form in which it may be logged."""

    is_a_reply: bool
    messages: list[AnyMessage]
    entry: Recording

    @property
    def message(self) -> AnyMessage:
        return next(each for each in self.messages if each.type != "system")


class _End(NamedTuple):
    """Where an entry ended, and another may go on."""

    history: list[_Step]
    size: int
    step: _Step
    entry: Recording

    @property
    def stands(self) -> bool:
        return self.size <= len(self.history) and self.history[self.size - 1] is self.step

    @property
    def is_answered(self) -> bool:
        """Whether a later request has gone on from here, and got a reply."""
        return any(each.is_a_reply for each in self.history[self.size :])


def joined(entries: Sequence[Recording], remark: Remark) -> Iterator[Recording]:
    """Yield one entry for each history, with the ids of its first.

    Without times, the entries are taken in the order that joins the most. Whole conversations may
    happen to start alike, so they are taken for a log only if they have no ids and most are joined.
    """
    distinct = {id(message): message for each in entries for message in each.messages}
    marks = {key: _mark_of(message) for key, message in distinct.items()}
    read = [_steps_of(each, marks) for each in entries]
    orders = [read, read[::-1], sorted(read, key=len)]
    if all(map(_seconds, entries)):
        orders = [sorted(each, key=lambda s: _seconds(s[0].entry)) for each in orders[:2]]

    def best(*, is_a_log: bool) -> _Histories:
        tried = (_Histories(order, is_a_log=is_a_log) for order in orders)
        return min(tried, key=lambda each: len(each.found))

    histories = best(is_a_log=True)
    if 2 * len(histories.found) >= len(entries) or any(each.id for each in entries):
        histories = best(is_a_log=False)
    for each in histories.remarks:
        remark(*each)
    rank = {each.place: number for number, each in enumerate(entries)}
    for history in sorted(histories.found, key=lambda steps: rank[steps[0].entry.place]):
        prompt = next((step.entry.prompt for step in history if step.entry.prompt), ())
        yield history[0].entry._replace(messages=[*prompt, *_with_times(history, remark)])


class _Histories:
    """What some entries add up to, when they are taken in one order."""

    def __init__(self, order: Sequence[list[_Step]], *, is_a_log: bool) -> None:
        self._is_a_log = is_a_log
        self.found: list[list[_Step]] = []
        self.remarks: list[tuple[str, str]] = []
        self._by_mark: dict[tuple[str, str, int], list[_End]] = defaultdict(list)
        self._by_id: dict[str, dict[str, _End]] = defaultdict(dict)
        self._by_request: dict[object, tuple[_End, int, int]] = {}
        self._named = {steps[0].entry.follows for steps in order} - {""}
        for steps in _named_first(order):
            self._add(steps, steps[0].entry)

    def _add(self, steps: list[_Step], entry: Recording) -> None:
        end, start = self._followed(entry) or self._overlap(steps, entry) or (None, 0)
        history, kept = (end.history, end.size) if end else ([], 0)
        entry = entry._replace(user=end.entry.user) if end else entry
        request = _request_of(steps, entry)
        if not end and (retried := self._retried(request, entry)):
            history, kept, start = retried
        elif not end or (entry.follows and end.is_answered):  # A branch, which the provider keeps.
            self.found.append(history := history[:kept])
        replaced, added = ([each.mark for each in some] for some in (history[kept:], steps[start:]))
        if replaced != added[: len(replaced)]:
            edit = "it edits its conversation, so the messages that it replaces are left out"
            self.remarks.append((entry.place, edit))
        history[kept:] = steps[start:]
        end = _End(history, len(history), history[-1], entry)
        self._by_id[entry.kept_as][entry.user] = end
        if entry.has_its_reply and not entry.follows:
            self._by_request[request] = end, kept, start
        if self._is_a_part(entry) or not end.step.is_a_reply:
            self._by_mark[entry.user, entry.chat, end.step.mark].append(end)

    def _followed(self, entry: Recording) -> tuple[_End, int] | None:
        """Find the response that a request names, which it does not repeat."""
        if not entry.follows:
            return None
        ends = self._by_id[entry.follows]
        user = entry.user or (next(iter(ends)) if len(ends) == 1 else "")
        if (end := ends.get(user)) and end.stands:
            return end, 0
        if entry.follows != entry.kept_as:
            gap = "it goes on from a response that is not in this file or is another user's"
            self.remarks.append((entry.place, f"{gap}, so its start is missing"))
        return None

    def _retried(self, request: object, entry: Recording) -> tuple[list[_Step], int, int] | None:
        """Find where the same request was put before, if its reply was given up for this one.

        With no chat id, a conversation's first request may as well be another person's.
        """
        if entry.follows or request not in self._by_request:
            return None
        end, kept, start = self._by_request[request]
        is_unused = end.history[-1] is end.step and end.entry.kept_as not in self._named
        is_known = entry.chat or any(each.entry.has_its_reply for each in end.history[:kept])
        if is_unused and is_known and entry.has_its_reply:
            return end.history, kept, start
        twice = "it repeats a request and may be a retry, but is read as another conversation"
        self.remarks.append((entry.place, twice))
        return None

    def _overlap(self, steps: list[_Step], entry: Recording) -> tuple[_End, int] | None:
        """Find the end that a request repeats latest, and where its own messages start."""
        is_new = entry.has_its_reply or not self._is_a_part(entry)
        for size in range(len(steps) - is_new, 0, -1):
            ends = self._by_mark.get((entry.user, entry.chat, steps[size - 1].mark), [])
            if fitting := [end for end in ends[-_MAX_TRIED:] if _fits(end, steps[:size])]:
                return max(fitting, key=lambda end: (_agreement(end, steps[:size]), end.size)), size
        return None

    def _is_a_part(self, entry: Recording) -> bool:
        return self._is_a_log or entry.is_a_request or bool(entry.chat)


def _named_first(order: Sequence[list[_Step]]) -> Iterator[list[_Step]]:
    """Keep an order, but bring each response ahead of the requests that name it."""
    left = dict(enumerate(order))
    numbers = {steps[0].entry.kept_as or None: at for at, steps in reversed(left.items())}
    for last in range(len(order)):
        chain, at = [], last
        while at in left:
            chain.append(steps := left.pop(at))
            at = numbers.get(steps[0].entry.follows, -1)
        yield from reversed(chain)


def _request_of(steps: list[_Step], entry: Recording) -> object:
    """Return what is the same for a request and its retry, but not for a router's beside it."""
    prompt = (text_of(each) for each in (*entry.prompt, *steps[0].messages))
    asked = (each.mark for each in steps[: len(steps) - entry.has_its_reply])
    return hash((entry.user, entry.chat, entry.tool_tokens, *prompt, *asked))


def _fits(end: _End, start: list[_Step]) -> bool:
    """Tell whether a request that starts with these steps goes on from an end.

    The reply to a request is nearly proof enough, as an app may rewrite what came before. Within a
    chat, going on from an earlier reply is an edit. With no reply, all of the start must agree.
    """
    if not end.stands:
        return False
    if end.entry.has_its_reply:
        return bool(end.entry.chat) or not (end.is_answered or _asks_otherwise(end, start))
    is_telling = len(start) > 1 or end.size == 1
    marks = [each.mark for each in end.history[-len(start) :]]
    return end.size == len(end.history) and is_telling and marks == [each.mark for each in start]


def _asks_otherwise(end: _End, start: list[_Step]) -> bool:
    """Tell whether one reply answers two questions. An app may have added context to either."""
    if end.size < 2 or len(start) < 2 or getattr(end.step.message, "tool_calls", None):
        return False
    before = end.history[end.size - 2].message, start[-2].message
    short, long = sorted(map(_letters_of, before), key=len)
    return all(each.type == "human" for each in before) and short not in long


def _agreement(end: _End, start: list[_Step]) -> int:
    before = end.history[max(end.size - _MAX_COMPARED, 0) : end.size]
    return sum(a.mark == b.mark for a, b in zip(reversed(before), reversed(start), strict=False))


def _mark_of(message: AnyMessage) -> int:
    calls = (str(call["id"]) for call in getattr(message, "tool_calls", ()))
    return hash((message.type, _letters_of(message), *calls))


def _letters_of(message: AnyMessage) -> str:
    return "".join(text_of(message).split())


def _steps_of(entry: Recording, marks: dict[int, int]) -> list[_Step]:
    steps, waiting = list[_Step](), []
    for message in entry.messages:
        waiting.append(message)
        if message.type != "system":
            steps.append(_Step(marks[id(message)], message.type == "ai", waiting, entry))
            waiting = []
    steps[-1].messages.extend(waiting)
    return steps


def _seconds(entry: Recording) -> float:
    return time.timestamp() if (time := as_time(entry.time)) else 0


def _with_times(history: list[_Step], remark: Remark) -> Iterator[AnyMessage]:
    """Date the messages that an entry added. Of a first request's, only the last are that new."""
    first = history[0].entry
    own = sum(step.entry is first for step in history)
    undated = own - 1 - first.has_its_reply if first.is_a_request else 0
    has_times = any(stated_time(each) for each in first.messages) and not first.is_a_request
    for at, (_, _, messages, entry) in enumerate(history):
        for message in messages:
            is_due = entry.time and at >= undated and not (has_times or stated_time(message))
            yield dated(message, entry.time, entry.place, remark) if is_due else message


class Conversation(NamedTuple):
    """A recorded history."""

    name: str
    messages: list[AnyMessage]
    user: str = ""
    tool_tokens: int = 0


def files_in(source: str) -> list[Path]:
    """Return a file, or the files that a folder or a pattern has. Hidden ones are not."""
    path = as_path(source)
    if path.is_dir():
        found = [each for each in path.rglob("*") if _NAMES.search(each.name)]
        found = [each for each in found if "/." not in f"/{each.relative_to(path).as_posix()}"]
    elif path.exists():
        return [Path(source).expanduser()]
    else:
        found = [Path(each) for each in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if files := sorted(each for each in found if each.is_file()):
        return files
    cause = "has no .json or .jsonl file" if path.is_dir() else "does not exist"
    raise ScratchpadError(f"{source} {cause}. Give a file of messages, a folder or a pattern.")


def read_conversations(path: Path) -> list[Conversation]:
    """Return a file's conversations. Each is named by its id or else after the file."""
    problems: dict[str, dict[str, None]] = defaultdict(dict)

    def remark(place: str, problem: str) -> None:
        problems[problem][place] = None

    rows = _rows_in(path)
    if place := next((place for place, row in rows[:1] if _is_langfuses(row)), None):
        raise ScratchpadError(
            f"{place}: this is a Langfuse export, which is not read. Save each generation as a "
            'line of {"session_id": ..., "messages": its input, "response": its output}.'
        )
    if rows and has_messages(rows[0][1]):
        histories = joined(list(entries_of(rows, remark)), remark)
        found = [_with_its_user(each, remark) for each in histories]
    else:
        found = [
            Recording(some[0][0], Reader(remark).in_order(some), chat=chat, user=user)
            for chat, user, some in by_chat(rows)
        ]
    if not any(each.messages for each in found):
        causes = (f" {next(iter(places))}: {problem}." for problem, places in problems.items())
        raise ScratchpadError(f"{path} has no messages.{next(causes, '')}")
    for problem, (place, *more) in problems.items():
        warn_of(place, problem + f". The same goes for {len(more):,} more" * bool(more))

    conversations, seen, stem = [], Counter[tuple[str, str]](), _NAMES.sub("", path.name)
    for number, each in enumerate(found, 1):
        name = each.chat or each.id or (f"{stem}#{number}" if len(found) > 1 else stem)
        seen[name, each.user] += 1
        name += f"#{seen[name, each.user]}" * (seen[name, each.user] > 1)  # Such as a subagent's.
        messages = [message.model_copy() for message in each.messages]  # Equal rows shared one.
        conversations.append(Conversation(name, messages, each.user, each.tool_tokens))
    return conversations


def _rows_in(path: Path) -> list[Row]:
    """Return each JSON value in a file with its line or, if it is one list, each of its items."""
    data = read_file(path)
    try:
        data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    except (EOFError, OSError, zlib.error) as error:
        raise ScratchpadError(f"Cannot unpack {path}: {error}.") from error
    text, unfinished = decode(data, json.detect_encoding(data), path)
    values = list(_values_in(text, 0, len(text), _SPACE, path))
    if unfinished:
        raise ScratchpadError(f"{path} ends in part of a character. Save it as UTF-8.")
    if len(values) != 1 or not isinstance(values[0][1], list):
        return values
    items = _values_in(text, text.index("[") + 1, text.rindex("]"), _COMMA, path)
    return [(f"{place}, item {number}", item) for number, (place, item) in enumerate(items, 1)]


def _values_in(text: str, end: int, stop: int, gap: re.Pattern[str], path: Path) -> Iterator[Row]:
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


def _with_its_user(entry: Recording, remark: Remark) -> Recording:
    """Take a history's user from the ids on its messages, which may be a table's rows."""
    asked = [each.additional_kwargs for each in entry.messages if each.type == "human"]
    users = sorted(set(map(user_in, asked)) - {""})
    if len(users) > 1:
        raise ScratchpadError(
            f"{entry.place}: its messages are of the users {users[0]!r} and {users[1]!r}. To part "
            "them, save only the list. In a group chat, give each a `name` in place of the id."
        )
    if not entry.chat and len(set(map(chat_in, asked)) - {""}) > 1:
        mixed = "its messages have several chat ids, but are read as one chat"
        remark(entry.place, f"{mixed}. To part them, save only the list")
    return entry._replace(user=entry.user or "".join(users))
