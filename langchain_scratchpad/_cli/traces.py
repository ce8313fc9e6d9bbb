"""Finds the conversations in files and databases, and joins logged requests into histories."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from warnings import warn

from langchain_core.messages import AnyMessage
from tqdm import tqdm

from langchain_scratchpad._cli.databases import is_database, is_url, open_threads
from langchain_scratchpad._cli.entries import (
    Recording,
    chats_in,
    has_messages,
    recordings_in,
    rows_in,
    with_its_user,
)
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files import as_path
from langchain_scratchpad._messages.content import text_of
from langchain_scratchpad._messages.formats import Remark, as_messages, dated, warn_of
from langchain_scratchpad._messages.reading import stated_time
from langchain_scratchpad._metadata import as_time

_MAX_TRIED, _MAX_COMPARED = 200, 20  # Many histories may have one reply, such as "Done."
_NAMES = re.compile(r"\.(?:jsonl?|ndjson)(?:\.gz)?$", re.IGNORECASE)


class Conversation(NamedTuple):
    """A recorded history."""

    name: str
    messages: list[AnyMessage]
    user: str = ""
    tool_tokens: int = 0


Reading = Generator[ScratchpadError, None, list[Conversation]]
"""Yields the error of each file or thread that is skipped, and returns the conversations."""


def read_source(source: str, wanted: str | None, scope: dict[str, str]) -> Reading:
    """Read the wanted conversation, or all, from a database, a file, a folder or a pattern."""
    if is_url(source):
        return _read_threads(source, wanted, scope)
    paths = paths_in(source)
    if len(paths) == 1 and paths[0].is_file() and is_database(paths[0]):
        return _read_threads(str(paths[0]), wanted, scope)
    if scope:
        raise ScratchpadError(f"{source} is not a database, so it has no scopes.")
    return _read_files(paths, wanted)


def _read_threads(source: str, wanted: str | None, scope: dict[str, str]) -> Reading:
    from langgraph.graph import START, StateGraph

    from langchain_scratchpad._graph.delta import DeltaMessagesState

    # This state opens messages, whether they were stored whole or as changes.
    builder = StateGraph(DeltaMessagesState).add_node("read", lambda state: None)
    found, errors = [], []
    with open_threads(source, scope, wanted) as (saver, threads):
        graph = builder.add_edge(START, "read").compile(saver)
        for thread in threads:
            name = thread.id if thread.scope == scope else thread.arguments
            try:
                state = graph.get_state({"configurable": {"thread_id": thread.stored_id}}).values
                found.append(Conversation(name, as_messages(state.get("messages", []))))
            except (NotImplementedError, ScratchpadError, TypeError, ValueError) as error:
                errors.append(ScratchpadError(f"Cannot read the thread {thread.id!r}: {error}"))
    if errors and not found:
        raise errors[0]
    yield from errors
    if not any(each.messages for each in found):
        raise ScratchpadError(
            "No thread that was asked for has `messages` in its state. A subgraph's are not read."
        )
    return found


def _read_files(paths: list[Path], wanted: str | None) -> Reading:
    read, errors = list[tuple[Path, Conversation]](), []
    for path in progress(paths, len(paths), "file"):
        try:
            read += ((path, each) for each in read_conversations(path))
        except ScratchpadError as error:
            errors.append(error)
    if not read:
        yield from errors[:-1]
        raise errors[-1]
    yield from errors
    found = _named_apart(read)
    if chosen := [each for each in found if wanted in (None, each.name)]:
        return chosen
    is_a_file = str(wanted).lower().endswith((".json", ".jsonl", ".gz"))
    some = ", ".join(repr(each.name) for each in found[:3])
    hint = "Put a pattern in quotes." if is_a_file else f"Some are {some}."
    raise ScratchpadError(f"There is no conversation {wanted!r}. {hint}")


def _named_apart(read: list[tuple[Path, Conversation]]) -> list[Conversation]:
    """Where names are the same, put before each what differs: its user, its file, its folder."""
    alike: dict[str, list[list[str]]] = defaultdict(list)
    for path, each in read:
        alike[each.name].append([each.user, *reversed(path.parts)])
    names = {}
    for name, origins in alike.items():
        labels = [name] * len(origins)
        for parts in zip_longest(*origins, fillvalue=""):
            if len(set(zip(parts, labels, strict=True))) > len(set(labels)):
                labels = ["/".join(filter(None, pair)) for pair in zip(parts, labels, strict=True)]
        names[name] = iter(labels)
    return [each._replace(name=next(names[each.name])) for _, each in read]


def progress(items: Iterable[Any] | None, total: int, unit: str = "call") -> "tqdm[Any]":
    """Return a bar on standard error, which appears once the work has taken two seconds."""
    return tqdm(items, total=total, unit=unit, delay=2, mininterval=1, leave=False)


def chats_to_remember(
    sources: list[str], owners: list[str], new_id: str | None
) -> list[Conversation]:
    """Return the chats of the `--user` owners. Refuse to mix users unasked, or to repeat an id."""
    paths = {path.resolve(): path for source in sources for path in paths_in(source)}
    found = [chat for path in paths.values() for chat in read_conversations(path)]
    users = sorted({chat.user for chat in found} - {""})
    some = ", ".join(map(repr, users[:5])) or "none"
    if len(users) > 1 and not owners:
        raise ScratchpadError(
            f"These are the chats of {len(users)} users, such as {some}, and a namespace recalls "
            "all that it is given. Say whose to bring in, with --user ID."
        )
    if unknown := [each for each in owners if each not in users]:
        raise ScratchpadError(f"No chat is of the user {unknown[0]!r}. The files name {some}.")
    chats = [chat for chat in found if not owners or chat.user in owners]
    if unowned := [chat.name for chat in found if owners and not chat.user]:
        left = f"{len(unowned)} chat(s), such as {unowned[0]!r}, name no user and are left out."
        warn(left, RuntimeWarning, 1)
    if new_id is not None:
        if len(chats) > 1:
            raise ScratchpadError(f"--id names one conversation, and there are {len(chats)}.")
        return [chats[0]._replace(name=new_id)]
    ((name, count),) = Counter(chat.name for chat in chats).most_common(1)
    if count > 1:
        raise ScratchpadError(
            f"{count} conversations would have the id {name!r}. Bring each in with its own --id."
        )
    return chats


def paths_in(source: str) -> list[Path]:
    """Return a file, or the files that a folder or a pattern has, without hidden ones."""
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

    rows = rows_in(path)
    if rows and has_messages(rows[0][1]):
        histories = _joined(list(recordings_in(rows, remark)), remark)
        found = [with_its_user(each, remark) for each in histories]
    else:
        found = list(chats_in(rows, remark))
    if not any(each.messages for each in found):
        causes = (f" {next(iter(places))}: {problem}." for problem, places in problems.items())
        raise ScratchpadError(f"{path} has no messages.{next(causes, '')}")
    for problem, (place, *more) in problems.items():
        warn_of(place, problem + f". The same goes for {len(more):,} more" * bool(more))

    uses = Counter(id(m) for each in found for m in each.messages)  # Equal rows share a message.
    conversations, seen, stem = [], Counter[tuple[str, str]](), _NAMES.sub("", path.name)
    for number, each in enumerate(found, 1):
        name = each.chat or each.id or (f"{stem}#{number}" if len(found) > 1 else stem)
        seen[name, each.user] += 1
        name += f"#{seen[name, each.user]}" * (seen[name, each.user] > 1)  # Such as a subagent's.
        messages = [m.model_copy() if uses[id(m)] > 1 else m for m in each.messages]
        conversations.append(Conversation(name, messages, each.user, each.tool_tokens))
    return conversations


class _Mark(NamedTuple):
    """What is the same for a message in any form in which it may be logged."""

    role: str
    letters: str
    call_ids: tuple[str, ...]


class _Step(NamedTuple):
    """A message and any system messages beside it. Those may tell the time, so are not compared."""

    mark: _Mark
    messages: list[AnyMessage]
    entry: Recording


class _End(NamedTuple):
    """The place in a history where an entry ended, and where a later one may continue it."""

    history: list[_Step]
    size: int
    step: _Step
    entry: Recording

    @property
    def stands(self) -> bool:
        """Whether the history still has this step, which an edit or a retry would replace."""
        return self.size <= len(self.history) and self.history[self.size - 1] is self.step

    @property
    def is_answered(self) -> bool:
        """Whether a later request has gone on from here, and got a reply."""
        return any(each.mark.role == "ai" for each in self.history[self.size :])


def _joined(entries: Sequence[Recording], remark: Remark) -> Iterator[Recording]:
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

    is_known = any(each.id for each in entries) or all(each.is_a_part for each in entries)
    if is_known or 2 * len((histories := best(is_a_log=True)).found) >= len(entries):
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
        self._by_mark: dict[tuple[str, str, _Mark], list[_End]] = defaultdict(list)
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
        if self._is_a_log or entry.is_a_part or end.step.mark.role != "ai":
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
        is_new = entry.has_its_reply or not (self._is_a_log or entry.is_a_part)
        start = steps[: len(steps) - is_new]
        while start:
            ends = self._by_mark.get((entry.user, entry.chat, start[-1].mark), [])
            if fitting := [end for end in ends[-_MAX_TRIED:] if _fits(end, start)]:
                return max(fitting, key=lambda end: (_agreement(end, start), end.size)), len(start)
            start.pop()
        return None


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
        return bool(end.entry.chat) or not (_asks_otherwise(end, start) or end.is_answered)
    is_telling = len(start) > 1 or end.size == 1
    same = (a.mark == b.mark for a, b in zip(reversed(end.history), reversed(start), strict=False))
    return len(start) <= end.size == len(end.history) and is_telling and all(same)


def _asks_otherwise(end: _End, start: list[_Step]) -> bool:
    """Tell whether one reply answers two questions. An app may have added context to either."""
    if end.size < 2 or len(start) < 2 or end.step.mark.call_ids:
        return False
    old, new = end.history[end.size - 2].mark, start[-2].mark
    is_alike = old.letters in new.letters or new.letters in old.letters
    return old.role == new.role == "human" and not is_alike


def _agreement(end: _End, start: list[_Step]) -> int:
    before = end.history[max(end.size - _MAX_COMPARED, 0) : end.size]
    return sum(a.mark == b.mark for a, b in zip(reversed(before), reversed(start), strict=False))


def _mark_of(message: AnyMessage) -> _Mark:
    call_ids = tuple(str(call["id"]) for call in vars(message).get("tool_calls", ()))
    return _Mark(message.type, "".join(text_of(message).split()), call_ids)


def _steps_of(entry: Recording, marks: dict[int, _Mark]) -> list[_Step]:
    steps, waiting = list[_Step](), []
    for message in entry.messages:
        waiting.append(message)
        if message.type != "system":
            steps.append(_Step(marks[id(message)], waiting, entry))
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
    for at, (_, messages, entry) in enumerate(history):
        for message in messages:
            is_due = entry.time and at >= undated and not (has_times or stated_time(message))
            yield dated(message, entry.time, entry.place, remark) if is_due else message
