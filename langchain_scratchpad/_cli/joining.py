"""Joins a file's entries into histories, as one request mostly repeats the one before it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._cli.entries import Entry
from langchain_scratchpad._transcript.blocks import text_of
from langchain_scratchpad._transcript.formats import Remark, dated
from langchain_scratchpad._transcript.times import as_time, stated_time

_MAX_TRIED, _MAX_COMPARED = 200, 20  # Many histories may have one reply, such as "Done."


class _Step(NamedTuple):
    """A message and any system messages beside it. Those may tell the time, so are not compared."""

    mark: int
    """The same for a message in any form in which it may be logged."""

    is_a_reply: bool
    messages: list[AnyMessage]
    entry: Entry

    @property
    def message(self) -> AnyMessage:
        return next(each for each in self.messages if each.type != "system")


class _End(NamedTuple):
    """Where an entry ended, and another may go on."""

    history: list[_Step]
    size: int
    step: _Step
    entry: Entry

    @property
    def stands(self) -> bool:
        return self.size <= len(self.history) and self.history[self.size - 1] is self.step

    @property
    def is_answered(self) -> bool:
        """Whether a later request has gone on from here, and got a reply."""
        return any(each.is_a_reply for each in self.history[self.size :])


def joined(entries: Sequence[Entry], remark: Remark) -> Iterator[Entry]:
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
        self._by_id: dict[tuple[str, str], _End] = {}
        for steps in order:
            self._add(steps, steps[0].entry)

    def _add(self, steps: list[_Step], entry: Entry) -> None:
        end, start = self._followed(entry) or self._overlap(steps, entry) or (None, 0)
        history, kept = (end.history, end.size) if end else ([], 0)
        if not end or (entry.follows and end.is_answered):  # A branch, which the provider keeps.
            self.found.append(history := history[:kept])
        replaced, added = ([each.mark for each in some] for some in (history[kept:], steps[start:]))
        if replaced != added[: len(replaced)]:
            edit = "it edits its conversation, so the messages that it replaces are left out"
            self.remarks.append((entry.place, edit))
        history[kept:] = steps[start:]
        end = _End(history, len(history), history[-1], entry)
        self._by_id[entry.user, entry.kept_as] = end
        if self._is_a_part(entry) or not end.step.is_a_reply:
            self._by_mark[entry.user, entry.chat, end.step.mark].append(end)

    def _followed(self, entry: Entry) -> tuple[_End, int] | None:
        """Find the response that a request names, which it does not repeat."""
        if not entry.follows:
            return None
        if (end := self._by_id.get((entry.user, entry.follows))) and end.stands:
            return end, 0
        if entry.follows != entry.kept_as:
            gap = "it goes on from a response that is not in this file, so its start is missing"
            self.remarks.append((entry.place, gap))
        return None

    def _overlap(self, steps: list[_Step], entry: Entry) -> tuple[_End, int] | None:
        """Find the end that a request repeats latest, and where its own messages start."""
        is_new = entry.has_its_reply or not self._is_a_part(entry)
        for size in range(len(steps) - is_new, 0, -1):
            ends = self._by_mark.get((entry.user, entry.chat, steps[size - 1].mark), [])
            if fitting := [end for end in ends[-_MAX_TRIED:] if _fits(end, steps[:size])]:
                return max(fitting, key=lambda end: (_agreement(end, steps[:size]), end.size)), size
        return None

    def _is_a_part(self, entry: Entry) -> bool:
        return self._is_a_log or entry.is_a_request or bool(entry.chat)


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


def _steps_of(entry: Entry, marks: dict[int, int]) -> list[_Step]:
    steps, waiting = list[_Step](), []
    for message in entry.messages:
        waiting.append(message)
        if message.type != "system":
            steps.append(_Step(marks[id(message)], message.type == "ai", waiting, entry))
            waiting = []
    steps[-1].messages.extend(waiting)
    return steps


def _seconds(entry: Entry) -> float:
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
