"""A history's turns: matching them to the stored ones, saving them, and deleting them again.

There is no lock or transaction. A save puts its turns, checks that the conversation still expects
them, and then puts the head. A removal takes the head and the due items first, and then the turns.
So a head lists no turn that was not stored, and text that is saved during a removal is deleted by
one side or the other.
"""

import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice, pairwise, repeat, takewhile
from typing import Any, NamedTuple

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    ToolMessage,
    add_notification_metadata,
)
from langgraph.store.base import PutOp

from langchain_scratchpad._backends import (
    conversation_key,
    delete_all,
    delete_items,
    get_items,
    list_items,
    write_items,
)
from langchain_scratchpad._conversations.items import (
    DUE,
    Head,
    Run,
    Shelf,
    Stored,
    StoredEvent,
    Tombstone,
    TurnRow,
    list_conversations,
    read_turn,
    turn_key,
)
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._messages.content import TO_DO_TOOL, Event, is_question
from langchain_scratchpad._messages.reading import REVIEWER, UNPARSED
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._text import digest, digest_of, lines

_MAX_ROUNDS = 20
_MAX_STEP_CHARS = 8000
_UNSTORED = 5  # How many of a history's latest turns may be missing from its conversation.


@dataclass
class Turn:
    """A user's message and all that followed it, up to the user's next message."""

    history: Transcript
    start: int
    end: int

    @property
    def key(self) -> str:
        return digest_of(name) if (name := self.opening.id) else digest([self.start, self.words])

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

    @cached_property
    def words(self) -> str:
        """The digests of the user's text and of the last reply, joined by a hyphen."""
        replies = (event.text for event in reversed(self.events) if event.kind == "assistant")
        return f"{self.asked}-{digest(next(replies, '').strip())[:8]}"

    def run(self, field: str) -> Run | None:
        """Return the run's record from the turn's latest reply that has one."""
        records = (Run.read(each.response_metadata.get(field)) for each in reversed(self.messages))
        return next(filter(None, records), None)

    def row(self, branch: str, number: int) -> TurnRow:
        """Return the turn's row for a head. With no reply, it takes the next message's time."""
        end = min(self.end + (self.end - self.start == 1), len(self.history))
        when = next(filter(None, map(self.history.time, range(self.start, end))), self.history.now)
        chars, at = sum(len(event.text) for event in self.events), when.isoformat() if when else ""
        return TurnRow(self.key, self.words, digest(self.events), chars, at, branch, number)


def turns_of(history: Transcript) -> list[Turn]:
    """Return a history's turns. Anything before the user's first message is a turn too."""
    starts = [at for at, each in enumerate(history.messages) if not at or is_question(each)]
    return list(map(Turn, repeat(history), starts, [*starts[1:], len(history)]))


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


def turns_from(turns: Sequence[Turn], run: Run) -> list[Turn]:
    """Return the turns since a run began or, if a summary has taken its start, the last."""
    found = (at for at in reversed(range(len(turns))) if turns[at].key in run.keys)
    return list(turns[min(islice(found, len(run.keys)), default=-1) :])


def in_view(own: Stored, turns: Sequence[Turn], run: Run | None) -> set[TurnRow]:
    """Return the rows not to recall: those still in the history, or that this run replaces."""
    keys, rows = {turn.key for turn in turns}, own.rows
    hidden = {row for row in rows if row.key in keys}
    if run:
        hidden |= {row for row in rows if row.branch == run.branch and row.number >= run.number}
    if len(hidden) < len(rows):  # The history may hold the others under new ids.
        asked = {turn.asked for turn in turns[:-1]}
        hidden |= {row for row in rows if row.asked in asked}
    return hidden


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


class Finished(NamedTuple):
    """A run that is over, and the events of each of its turns."""

    run: Run
    turns: Mapping[TurnRow, list[StoredEvent]]

    replaces: bool = False
    """Whether the run replaces its branch's rows from its own number on."""


def save_runs(
    shelf: Shelf, name: str, before: Stored, runs: Sequence[Finished], checkpoint: str
) -> Steps[Stored]:
    """Store each run that `Stored.expects` allows, and delete every run's due item.

    Args:
        name: The conversation's id.
        before: The conversation as last read.
        checkpoint: The thread's checkpoint, which a new head records.

    Returns:
        The conversation as it now is.
    """
    key = before.key
    written = [each for each in runs if before.expects(each.run)]
    answered = {row.key for row in before.rows if not row.failed}
    turns = {
        row: events
        for each in written
        for row, events in each.turns.items()
        if not (row.failed and row.key in answered)
    }
    put = yield from _put_turns(shelf, key, turns)

    done = [each.run.keys[0] for each in runs]
    now = yield from shelf.read(key, done)
    still_due = {turn for each in written if now.expects(each.run) for turn in each.run.keys}
    new = [row for row in put if row.key in still_due]
    yield from write_items(_deletes(shelf, key, put, [*new, *now.rows]))
    for _ in range(_MAX_ROUNDS):  # Another run of this conversation may overwrite the head.
        rows = now.rows
        for run in (each.run for each in runs if each.replaces):
            rows = [row for row in rows if row.branch != run.branch or row.number < run.number]
        rows = reduce(_with_row, new, rows)
        first_at = now.head.checkpoint if now.head else checkpoint
        yield from _put_head(shelf, name, now, rows, done, first_at)
        now = yield from shelf.read(key)
        listed = set(now.rows)
        added_to = {row.branch for row in listed.difference(rows)}
        if not now.head or listed.issuperset(new) or any(row.branch in added_to for row in new):
            break
    return now


def save_whole(shelf: Shelf, name: str, turns: Sequence[Turn]) -> Steps[None]:
    """Replace a conversation's stored turns with these."""
    key, branch = conversation_key(name), uuid.uuid4().hex[:12]
    old = yield from shelf.read(key, [turn.key for turn in turns])
    distinct = {turn.key: turn for turn in turns}.values()
    new = {turn.row(branch, at): turn.events for at, turn in enumerate(distinct) if turn.events}
    rows = yield from _put_turns(shelf, key, new)
    yield from _put_head(shelf, name, old, rows, [run.keys[0] for run in old.due])


def forget_conversation(shelf: Shelf, name: str) -> Steps[int]:
    """Delete a conversation. Its tombstone goes in first, which stops recall at once.

    Returns:
        How many turns it had.
    """
    key, old = conversation_key(name), Stored("")
    with suppress(ScratchpadError):  # A damaged head must not keep its text in the store.
        old = yield from shelf.read(key)
    tombstone = Tombstone(era=uuid.uuid4().hex, keys=old.keys)
    yield from write_items([shelf.put_tombstone(key, tombstone)])
    yield from _delete_dues(shelf, key)
    yield from delete_items(shelf.heads, [key])
    yield from write_items(_deletes(shelf, key, old.rows, []))
    # A save that failed half way may have left turns that the head did not list.
    turns = yield from list_items(shelf.turns, partly=True)
    strays = (each for each in turns if each.startswith(turn_key(key, "")))
    yield from delete_items(shelf.turns, strays)
    return len(old.rows)


def forget_turns(shelf: Shelf, holds_it: Callable[[str], bool]) -> Steps[int]:
    """Delete each turn that holds some text, and return how many there were.

    Every due item is deleted too, so runs that are under way are not stored. They cannot be
    searched yet, and may hold the text: the run that asks to forget it does.
    """
    conversations = yield from list_conversations(shelf)
    yield from _delete_dues(shelf, "")
    values = yield from list_items(shelf.turns, partly=True)
    listed = (turn_key(each.key, row.key) for each in conversations for row in each.rows)
    values |= yield from get_items(shelf.turns, (key for key in listed if key not in values))

    def has_it(key: str) -> bool:
        try:
            events = read_turn(key, values[key])
        except ScratchpadError:
            return holds_it(str(values[key]))
        return any(holds_it(text) for each in events for text in (each.text, each.name, each.files))

    found = set(filter(has_it, values))
    for key in {each.partition("-")[0] for each in found}:
        with suppress(ScratchpadError):
            if head := (yield from shelf.read(key)).head:
                kept = [row for row in head.turns if turn_key(key, row.key) not in found]
                head = head.model_copy(update={"turns": kept})
                yield from write_items([shelf.put_head(key, head)])
    yield from delete_items(shelf.turns, found)
    return len(found)


def erase_conversations(shelf: Shelf) -> Steps[None]:
    """Delete every item. The heads go first, as without them nothing is recalled."""
    for namespace in shelf.heads, shelf.turns, shelf.heads:
        yield from delete_all(namespace)


def _delete_dues(shelf: Shelf, key: str) -> Steps[None]:
    """Delete the due items of one conversation or, with no key, of all."""
    items = yield from list_items(shelf.heads)
    yield from delete_items(shelf.heads, (each for each in items if key + DUE in each))


def _put_turns(
    shelf: Shelf, key: str, turns: Mapping[TurnRow, list[StoredEvent]]
) -> Steps[list[TurnRow]]:
    """Store the items of a conversation's turns, and return their rows with when they expire."""
    expires = int(time.time() + shelf.seconds) if shelf.ttl else 0
    yield from write_items([shelf.put_turn(key, row, events) for row, events in turns.items()])
    return [row._replace(expires=expires) for row in turns]


def _put_head(
    shelf: Shelf, name: str, old: Stored, rows: list[TurnRow], done: list[str], checkpoint: str = ""
) -> Steps[None]:
    """Make `rows` a conversation's turns. Delete its other turns, and the due items of `done`."""
    since = old.head.since if old.head else time.time()
    head = Head(id=name, turns=rows, era=old.era, checkpoint=checkpoint, since=since)
    gone = _deletes(shelf, old.key, old.rows, rows)
    gone += (PutOp(shelf.heads, old.key + DUE + turn, None) for turn in done)
    yield from write_items([shelf.put_head(old.key, head), *gone])


def _with_row(rows: list[TurnRow], new: TurnRow) -> list[TurnRow]:
    """Insert a row in order, replacing any row of the same turn or of a failed try at it."""
    kept = [e for e in rows if e.key != new.key and not (e.failed and e.asked == new.asked)]
    later = (at for at, e in enumerate(kept) if e.branch == new.branch and e.number > new.number)
    at = next(later, len(kept))
    return [*kept[:at], new, *kept[at:]]


def _deletes(shelf: Shelf, key: str, old: list[TurnRow], kept: list[TurnRow]) -> list[PutOp]:
    """Return the deletes of a conversation's `old` turns that are not `kept`."""
    gone = {row.key for row in old} - {row.key for row in kept}
    return [PutOp(shelf.turns, turn_key(key, each), None) for each in gone]
