"""Splits a history into turns, matches them to stored ones, and rebuilds their messages."""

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
_UNSTORED = 5  # How many of a history's latest turns may be missing from its conversation.


@dataclass
class Turn:
    """A user's message and all that followed it, up to the user's next message."""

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
    def events(self) -> list[StoredEvent]:
        return list(_events_to_store(replace(self.history, messages=self.messages).events))

    @cached_property
    def asked(self) -> str:
        """The digest of the user's text, which identifies a turn whose ids have changed."""
        event = self.history.event(self.start, 0)
        return digest(event.text.strip() if event and event.kind == "user" else "")[:8]

    @property
    def words(self) -> str:
        replies = (event.text for event in reversed(self.events) if event.kind == "assistant")
        return f"{self.asked}-{digest(next(replies, '').strip())[:8]}"

    def run(self, field: str) -> Run | None:
        """Return the run's record from the turn's latest reply that has one."""
        records = (Run.read(each.response_metadata.get(field)) for each in reversed(self.messages))
        return next(filter(None, records), None)

    def row(self, branch: str, number: int) -> TurnRow:
        """Return the turn's row for a head. With no reply, it takes the next message's time."""
        end = min(self.end + (self.end - self.start == 1), len(self.history))
        time = next(filter(None, map(self.history.time, range(self.start, end))), self.history.now)
        chars, at = sum(len(event.text) for event in self.events), time.isoformat() if time else ""
        return TurnRow(self.key, self.words, digest(self.events), chars, at, branch, number)


def turns_of(history: Transcript) -> list[Turn]:
    """Return a history's turns. Anything before the user's first message is a turn too."""
    starts = [at for at, each in enumerate(history.messages) if not at or is_question(each)]
    return [Turn(history, *each) for each in pairwise([*starts, len(history)])]


def _best_match(earlier: Sequence[Turn], rows: Sequence[TurnRow]) -> tuple[int, bool, int]:
    """Find the stored row for the last `earlier` turn, by its key or else by the user's words.

    Returns:
        How many turns match, counting back from that row; whether the reply matches too; and the
        row's index. The count is 0 if no row matches. Of equal matches, the latest wins.
    """
    best = 0, False, -1
    for index, row in enumerate(rows if earlier else ()):
        if row.key == earlier[-1].key:
            return len(earlier), True, index
        count, most = 0, min(len(earlier), index + 1)
        while count < most and earlier[-1 - count].asked == rows[index - count].asked:
            count += 1
        if count:
            best = max(best, (count, row.words == earlier[-1].words, index))
    return best


def messages_of(row: TurnRow, stored: Sequence[StoredEvent]) -> Iterator[AnyMessage]:
    """Yield a stored turn as messages, from which `turns_of` reads the same events."""
    dated: dict[str, Any] = {"additional_kwargs": {"created_at": row.at}} if row.at else {}
    for number, (before, event) in enumerate(pairwise([StoredEvent("user", ""), *stored])):
        if event.kind == "user":
            text = lines(event.text, event.files and f"(sent {event.files})")
            yield HumanMessage(text, name=event.name or None, **dated)
        elif event.kind == "assistant":
            yield AIMessage(event.text, name=event.name or None, **dated)
        elif event.kind == "result":
            asked = before if before.kind == "call" else StoredEvent("call", "")
            args = {UNPARSED: asked.text} if asked.text else {}
            call = {"name": event.tool, "args": args, "id": f"{row.key}_{number}"}
            yield AIMessage("", tool_calls=[call], name=asked.name or None, **dated)
            result = ToolMessage(event.text, name=event.tool, tool_call_id=call["id"], **dated)
            result.status = "error" if event.outcome in ("failed", "rejected") else "success"
            is_reviewed = event.outcome in ("answered", "rejected")
            yield add_notification_metadata(result, source=REVIEWER) if is_reviewed else result


def _events_to_store(events: list[Event]) -> Iterator[StoredEvent]:
    """Yield the events to store. Notices, to-do lists and skills were for one conversation only."""
    for event, following in zip(events, [*events[1:], None], strict=False):
        result = following if event.kind == "call" and following else event
        if event.kind == "notice" or event.tool == TO_DO_TOOL or result.lasts:
            continue
        text = event.text
        if event.tool and len(text) > _MAX_STEP_CHARS:
            start = f"{text[: _MAX_STEP_CHARS * 3 // 4]}\n…\n"
            text = start + text[len(start) - _MAX_STEP_CHARS :]
        yield StoredEvent(event.kind, text, event.name, event.files, event.tool, event.outcome)


def without_input(
    turn: Turn, record_field: str, last: Run | None, owner: str, *, is_a_node: bool
) -> Run | None:
    """Return the record for a run that only carries on a history's last turn, or else `None`.

    An answered turn with no record has no known user, so its run gets no owner and is not stored.
    The exception is an agent that runs as a graph's node, straight after another node's reply.
    """
    if known := turn.run(record_field):
        return known
    if last and last.owner != owner and turn.key in last.keys:
        return last
    answers = (each.type == "ai" and not each.tool_calls for each in turn.messages)
    is_old = any(answers) and (not is_a_node or turn.messages[-1].type == "human")
    return Run(v=2, owner="", keys=[turn.key]) if is_old else None


def input_of(turns: Sequence[Turn], taken: Collection[str]) -> list[Turn]:
    """Return a run's input: the last turn, and that user's unanswered messages just before it.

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
    """Return the rows not to recall: those still in the history, or that this run replaces."""
    keys = {turn.key for turn in turns}
    others = [row for row in own.rows if row.key not in keys]
    asked = {turn.asked for turn in turns[:-1]} if others else ()
    return set(own.rows).difference(
        row
        for row in others
        if row.asked not in asked
        and not (run and row.branch == run.branch and row.number >= run.number)
    )


def conversation_for(earlier: Sequence[Turn], asked: str, stored: Sequence[Stored]) -> str:
    """Return the id of the conversation that ends as a history does, or `""`.

    This is for an app with no thread ids, which keeps only the text of its messages.
    """
    for end in range(len(earlier), max(len(earlier) - _UNSTORED, 0), -1):
        fitting = []
        for each in stored:
            rows = each.rows
            count, same_reply, at = _best_match(earlier[:end], rows)
            is_at_its_end = [row.asked for row in rows[at + 1 :]] in ([], [asked])
            if each.head and count and is_at_its_end and (same_reply or count == min(end, at + 1)):
                fitting.append((count, same_reply, -len(rows), each.head.since, each.head.id))
        if fitting:
            return max(fitting)[-1]
    return ""


def place_of(
    own: Sequence[Turn], earlier: Sequence[Turn], last: Run | None, stored: Stored, forked_at: str
) -> tuple[str, int]:
    """Return a run's branch and number. If unsure, start a new branch, which replaces nothing.

    Args:
        last: The record of the run before it, from state or else from the history.
        forked_at: The checkpoint that the run was told to start from, if any.
    """
    rows, keys = stored.rows, {turn.key for turn in own}
    if same := next((row for row in rows if row.key in keys), None):
        return same.branch, same.number
    if rows and stored.tombstone and not keys.isdisjoint(stored.tombstone.keys):
        return rows[-1].branch, 0
    if last and last.branch:
        return last.branch, last.number + 1
    count, _, at = _best_match(earlier, rows)
    if count:
        return rows[at].branch, rows[at].number + 1
    is_sent_again = not earlier and [row.asked for row in rows] == [own[-1].asked]
    if rows and stored.head and (is_sent_again or "" < forked_at < stored.head.checkpoint):
        return rows[-1].branch, 0
    return own[0].key, 0
