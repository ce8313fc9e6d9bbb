"""From a run's messages to the turns that are stored, and back."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    ToolMessage,
    add_notification_metadata,
)

from langchain_scratchpad._conversations.items import Run, Stored, StoredEvent, TurnRow
from langchain_scratchpad._messages.content import TO_DO_TOOL, Event, is_question
from langchain_scratchpad._messages.reading import REVIEWER, UNPARSED
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._text import digest, lines

_MAX_STEP_CHARS = 8000


@dataclass
class Turn:
    """A user's message and all that followed it, up to their next. It is read on demand."""

    history: Transcript
    start: int
    end: int

    @cached_property
    def key(self) -> str:
        return digest(self.opening.id or [self.start, self.words])

    @property
    def messages(self) -> Sequence[AnyMessage]:
        return self.history.messages[self.start : self.end]

    @property
    def opening(self) -> AnyMessage:
        return self.history.messages[self.start]

    @cached_property
    def lines(self) -> list[StoredEvent]:
        return list(_lines_of(replace(self.history, messages=self.messages).events))

    @cached_property
    def asked(self) -> str:
        """The digest of the user's text, which identifies a turn whose ids have changed."""
        event = self.history.event(self.start, 0)
        return digest(event.text.strip() if event and event.kind == "user" else "")[:8]

    @property
    def words(self) -> str:
        replies = (line.text for line in reversed(self.lines) if line.kind == "assistant")
        return f"{self.asked}-{digest(next(replies, '').strip())[:8]}"

    def run(self, field: str) -> Run | None:
        """Return the record on its latest reply that has one."""
        records = (Run.read(each.response_metadata.get(field)) for each in reversed(self.messages))
        return next(filter(None, records), None)

    def entry(self, branch: str, number: int) -> TurnRow:
        """Return its row for a head. A message that got no reply takes the next one's time."""
        end = min(self.end + (self.end - self.start == 1), len(self.history))
        time = next(filter(None, map(self.history.time, range(self.start, end))), self.history.now)
        chars, at = sum(len(line.text) for line in self.lines), time.isoformat() if time else ""
        return TurnRow(self.key, self.words, digest(self.lines), chars, at, branch, number)


def turns_of(history: Transcript) -> list[Turn]:
    """Return a history's turns. What stands before the user's first message is one too."""
    starts = [at for at, each in enumerate(history.messages) if not at or is_question(each)]
    return [Turn(history, *each) for each in pairwise([*starts, len(history)])]


def best_match(earlier: Sequence[Turn], entries: Sequence[TurnRow]) -> tuple[int, bool, int]:
    """Find the entry for the last of some turns, by its key or else by the user's words.

    Returns:
        How many turns match, counting back from it, whether its reply matches too, and its index.
        The count is 0 if there is none. Of equal matches, the latest wins.
    """
    best = 0, False, -1
    for index, entry in enumerate(entries if earlier else ()):
        if entry.key == earlier[-1].key:
            return len(earlier), True, index
        count, most = 0, min(len(earlier), index + 1)
        while count < most and earlier[-1 - count].asked == entries[index - count].asked:
            count += 1
        if count:
            best = max(best, (count, entry.words == earlier[-1].words, index))
    return best


def messages_of(entry: TurnRow, stored: Sequence[StoredEvent]) -> Iterator[AnyMessage]:
    """Yield a stored turn as messages, from which `turns_of` reads the same lines."""
    dated: dict[str, Any] = {"additional_kwargs": {"created_at": entry.at}} if entry.at else {}
    for number, (before, line) in enumerate(pairwise([StoredEvent("user", ""), *stored])):
        if line.kind == "user":
            text = lines(line.text, line.files and f"(sent {line.files})")
            yield HumanMessage(text, name=line.name or None, **dated)
        elif line.kind == "assistant":
            yield AIMessage(line.text, name=line.name or None, **dated)
        elif line.kind == "result":
            asked = before if before.kind == "call" else StoredEvent("call", "")
            args = {UNPARSED: asked.text} if asked.text else {}
            call = {"name": line.tool, "args": args, "id": f"{entry.key}_{number}"}
            yield AIMessage("", tool_calls=[call], name=asked.name or None, **dated)
            result = ToolMessage(line.text, name=line.tool, tool_call_id=call["id"], **dated)
            result.status = "error" if line.outcome in ("failed", "rejected") else "success"
            is_reviewed = line.outcome in ("answered", "rejected")
            yield add_notification_metadata(result, source=REVIEWER) if is_reviewed else result


def _lines_of(events: list[Event]) -> Iterator[StoredEvent]:
    """Leave out notices, to-do lists and skills, which were meant for that conversation alone."""
    for event, following in zip(events, [*events[1:], None], strict=False):
        result = following if event.kind == "call" and following else event
        if event.kind == "notice" or event.tool == TO_DO_TOOL or result.lasts:
            continue
        text = event.text
        if event.tool and len(text) > _MAX_STEP_CHARS:
            start = f"{text[: _MAX_STEP_CHARS * 3 // 4]}\n…\n"
            text = start + text[len(start) - _MAX_STEP_CHARS :]
        yield StoredEvent(event.kind, text, event.name, event.files, event.tool, event.outcome)


_UNSTORED = 5  # How many of a history's latest turns may be missing from its conversation.


def without_input(
    turn: Turn, record_field: str, last: Run | None, owner: str, *, is_a_node: bool
) -> Run | None:
    """Return the record for a run that only carries on a history's last turn, or else `None`.

    A turn that was answered, and has no record, is nobody's. But a node may take it up straight
    after another node's reply.
    """
    if known := turn.run(record_field):
        return known
    if last and last.owner != owner and turn.key in last.keys:
        return last
    answers = (each.type == "ai" and not each.tool_calls for each in turn.messages)
    is_old = any(answers) and (not is_a_node or turn.messages[-1].type == "human")
    return Run(v=2, owner="", keys=[turn.key]) if is_old else None


def input_of(turns: Sequence[Turn], taken: Collection[str]) -> list[Turn]:
    """Return the last turn, after the same user's messages that stand directly before it.

    Args:
        taken: The keys of turns that an earlier run began with.
    """

    def came_with_it(turn: Turn) -> bool:
        is_alone = len(turn.messages) == 1 and is_question(turn.opening)
        return is_alone and turn.opening.name == turns[-1].opening.name and turn.key not in taken

    before = list(takewhile(came_with_it, reversed(turns[:-1])))
    return [*reversed(before), turns[-1]]


def turns_from(turns: list[Turn], run: Run) -> list[Turn]:
    """Return the turns since a run began or, if a summary has taken its start, the last."""
    return turns[next((at for at, turn in enumerate(turns) if turn.key in run.keys), -1) :]


def in_view(own: Stored, turns: Sequence[Turn], run: Run | None) -> set[TurnRow]:
    """Return a conversation's entries that its history still has, or that this run replaces."""
    keys = {turn.key for turn in turns}
    others = [entry for entry in own.entries if entry.key not in keys]
    asked = {turn.asked for turn in turns[:-1]} if others else ()
    return set(own.entries).difference(
        entry
        for entry in others
        if entry.asked not in asked
        and not (run and entry.branch == run.branch and entry.number >= run.number)
    )


def conversation_for(earlier: Sequence[Turn], asked: str, stored: Sequence[Stored]) -> str:
    """Return the id of the conversation that ends as a history does, or `""`.

    This is for an app with no thread ids, which keeps only the text of its messages.
    """
    for end in range(len(earlier), max(len(earlier) - _UNSTORED, 0), -1):
        fitting = []
        for each in stored:
            entries = each.entries
            count, same_reply, at = best_match(earlier[:end], entries)
            is_at_its_end = [entry.asked for entry in entries[at + 1 :]] in ([], [asked])
            if each.head and count and is_at_its_end and (same_reply or count == min(end, at + 1)):
                fitting.append((count, same_reply, -len(entries), each.head.since, each.head.id))
        if fitting:
            return max(fitting)[-1]
    return ""


def place_of(
    own: Sequence[Turn], earlier: Sequence[Turn], last: Run | None, stored: Stored, forked_at: str
) -> tuple[str, int]:
    """Return a run's branch and number. In doubt it starts a branch, and so replaces nothing.

    Args:
        last: The record of the run before it, from state or else from the history.
        forked_at: The checkpoint that the run was told to start from, if any.
    """
    entries, keys = stored.entries, {turn.key for turn in own}
    if same := next((entry for entry in entries if entry.key in keys), None):
        return same.branch, same.number
    if entries and stored.tombstone and not keys.isdisjoint(stored.tombstone.keys):
        return entries[-1].branch, 0
    if last and last.branch:
        return last.branch, last.number + 1
    count, _, at = best_match(earlier, entries)
    if count:
        return entries[at].branch, entries[at].number + 1
    is_sent_again = not earlier and [entry.asked for entry in entries] == [own[-1].asked]
    if entries and stored.head and (is_sent_again or "" < forked_at < stored.head.checkpoint):
        return entries[-1].branch, 0
    return own[0].key, 0
