"""Writes and removes conversations, as the model was shown them, with no lock or transaction.

A save puts its turns, checks that the conversation still expects them, and then puts the head. A
removal takes the head and the due items first, and then the turns. So a head lists no turn that
was not stored, and text that is saved during a removal is deleted by one side or the other.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import dropwhile
from typing import NamedTuple

from cachetools import TTLCache
from langchain_core.messages import AnyMessage
from langgraph.store.base import PutOp

from langchain_scratchpad._backends import (
    conversation_key,
    delete_all,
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
from langchain_scratchpad._conversations.turns import Turn, turns_from, turns_of
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._messages.content import is_question
from langchain_scratchpad._messages.reading import all_text_of
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._steps import Steps

_MAX_ROUNDS = 20
_NOT_KNOWN = (
    "A turn was not stored: other middleware hid part of it from the model, and its request was "
    "made too long ago, or in another process."
)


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

    Returns:
        The conversation as it now is.
    """
    key, expires = before.key, _expiry(shelf)
    written = [each for each in runs if before.expects(each.run)]
    answered = {row.key for row in before.rows if not row.failed}
    turns = {
        row._replace(expires=expires): events
        for each in written
        for row, events in each.turns.items()
        if not (row.failed and row.key in answered)
    }
    yield from write_items([shelf.put_turn(key, *turn) for turn in turns.items()])

    done = [run.keys[0] for run, _, _ in runs]
    now = yield from shelf.read(key, done)
    still_due = {turn for run, _, _ in written if now.expects(run) for turn in run.keys}
    new = [row for row in turns if row.key in still_due]
    yield from write_items(_deletes(shelf, key, list(turns), [*new, *now.rows]))
    for _ in range(_MAX_ROUNDS):  # Another run of this conversation may overwrite the head.
        rows = old = now.rows
        for run in (each.run for each in runs if each.replaces):
            rows = [e for e in rows if e.branch != run.branch or e.number < run.number]
        rows = reduce(_with_row, new, rows)
        head = now.head or Head(id=name, turns=[], checkpoint=checkpoint, since=time.time())
        head = Head(**{**head.model_dump(exclude={"turns"}), "era": now.era, "turns": rows})
        gone = [
            *_deletes(shelf, key, old, rows),
            *(PutOp(shelf.heads, key + DUE + each, None) for each in done),
        ]
        yield from write_items([shelf.put_head(key, head), *gone])
        now = yield from shelf.read(key)
        is_newer = any(e.branch == each.branch for e in now.rows if e not in rows for each in new)
        if not now.head or is_newer or set(new) <= set(now.rows):
            break
    return now


def save_whole(shelf: Shelf, name: str, turns: Sequence[Turn]) -> Steps[None]:
    """Replace a conversation's stored turns with these."""
    key, expires, branch = conversation_key(name), _expiry(shelf), uuid.uuid4().hex[:12]
    old = yield from shelf.read(key, [turn.key for turn in turns])
    new = {
        turn.row(branch, number)._replace(expires=expires): turn.events
        for number, turn in enumerate({turn.key: turn for turn in turns}.values())
        if turn.events
    }
    since = old.head.since if old.head else time.time()
    head = Head(id=name, turns=list(new), era=old.era, since=since)
    yield from write_items([shelf.put_turn(key, *turn) for turn in new.items()])
    gone = _deletes(shelf, key, old.rows, new)
    gone += (PutOp(shelf.heads, key + DUE + run.keys[0], None) for run in old.due)
    yield from write_items([shelf.put_head(key, head), *gone])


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
    yield from write_items([PutOp(shelf.heads, key, None)])
    yield from write_items(_deletes(shelf, key, old.rows, ()))
    # A save that failed half way may have left turns that the head did not list.
    turns = yield from list_items(shelf.turns, partly=True)
    strays = (each for each in turns if each.startswith(turn_key(key, "")))
    yield from write_items([PutOp(shelf.turns, each, None) for each in strays])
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
            return any(
                holds_it(text) for event in read_turn(key, values[key]) for text in event[1:4]
            )
        except ScratchpadError:
            return holds_it(str(values[key]))

    found = set(filter(has_it, values))
    for key in {each.partition("-")[0] for each in found}:
        with suppress(ScratchpadError):
            if head := (yield from shelf.read(key)).head:
                kept = [row for row in head.turns if turn_key(key, row.key) not in found]
                yield from write_items(
                    [shelf.put_head(key, head.model_copy(update={"turns": kept}))]
                )
    yield from write_items([PutOp(shelf.turns, key, None) for key in found])
    return len(found)


def erase_conversations(shelf: Shelf) -> Steps[None]:
    """Delete every item. The heads go first, as without them nothing is recalled."""
    for namespace in shelf.heads, shelf.turns, shelf.heads:
        yield from delete_all(namespace)


def _delete_dues(shelf: Shelf, key: str) -> Steps[None]:
    """Delete the due items of one conversation or, with no key, of all."""
    found = (each for each in (yield from list_items(shelf.heads)) if key + DUE in each)
    yield from write_items([PutOp(shelf.heads, each, None) for each in found])


def _with_row(rows: list[TurnRow], new: TurnRow) -> list[TurnRow]:
    """Insert a row in order, replacing any row of the same turn or of a failed try at it."""
    kept = [e for e in rows if e.key != new.key and not (e.failed and e.asked == new.asked)]
    later = (at for at, e in enumerate(kept) if e.branch == new.branch and e.number > new.number)
    at = next(later, len(kept))
    return [*kept[:at], new, *kept[at:]]


def _deletes(
    shelf: Shelf, key: str, old: Sequence[TurnRow], kept: Collection[TurnRow]
) -> list[PutOp]:
    gone = {row.key for row in old} - {row.key for row in kept}
    return [PutOp(shelf.turns, turn_key(key, each), None) for each in gone]


def _expiry(shelf: Shelf) -> int:
    return int(time.time() + shelf.seconds) if shelf.ttl else 0


@dataclass
class _Calls:
    """What a run's model calls were shown, kept until the run is stored."""

    seen: dict[str, AnyMessage] = field(default_factory=dict)
    """The run's messages as the model first saw them. A summary may remove them from state."""

    altered: bool = False
    replied: bool = False


class PendingCalls:
    """The model calls of the runs that this process has not stored yet."""

    def __init__(self, record_field: str) -> None:
        self._field = record_field
        self._calls: TTLCache[tuple[str, ...], _Calls] = TTLCache(4096, ttl=3600)
        self._lock = threading.Lock()

    def sending(self, run: Run, history: Transcript, request: Sequence[AnyMessage]) -> None:
        """Record a run's messages as a request shows them, and set `run.altered` if they differ."""
        turns = turns_from(turns_of(history), run)
        own = history.messages[turns[0].start :]
        shown = request[-len(own) :]
        if list(map(id, own)) != list(map(id, shown)):
            ids = {each.id for each in own}
            request = _without_additions(request, turns[-1])
            shown = list(dropwhile(lambda each: each.id not in ids, request))
            run.altered = list(map(all_text_of, shown)) != list(map(all_text_of, own))
        with self._lock:
            is_first = not any(self._field in each.response_metadata for each in own)
            calls = _Calls() if is_first else self._calls.get(_key_of(run), _Calls())
            self._calls[_key_of(run)] = calls
        run.altered = calls.altered = calls.altered or run.altered
        calls.replied = False
        for message in shown:
            calls.seen.setdefault(message.id or getattr(message, "tool_call_id", ""), message)

    def replied(self, run: Run) -> None:
        """Record that the model has answered the latest request."""
        with self._lock:
            self._calls.get(_key_of(run), _Calls()).replied = True

    def drop(self, run: Run) -> None:
        """Discard what was recorded of a run, once it is stored."""
        with self._lock:
            self._calls.pop(_key_of(run), None)

    def finished(self, run: Run, turns: list[Turn], *, is_over: bool) -> Finished | None:
        """Return what to store of a run, or `None` if it never reached the model.

        Args:
            is_over: Whether the run ended normally. If not, its last reply is left out, as a
                guard may have withheld it.
        """
        with self._lock:
            calls = self._calls.get(_key_of(run))
        record = turns[-1].run(self._field)
        if not record and not (calls and turns[-1].opening.id in calls.seen):
            return None
        history = turns[0].history
        messages = list(history.messages[turns[0].start : turns[-1].end])
        if calls and (calls.altered or turns[0].key != run.keys[0]):
            replies = [at for at, each in enumerate(messages) if each.type == "ai"]
            latest = [each for at in replies[-1:] for each in messages[at:]]
            messages = [*calls.seen.values(), *(m for m in latest if m.id not in calls.seen)]
        elif record and record.altered:
            logging.getLogger("langchain_scratchpad").warning(_NOT_KNOWN)
            return None
        is_answered = is_over and (calls is None or calls.replied)
        while not is_answered and messages and messages[-1].type == "ai":
            messages.pop()
        stored = turns_of(replace(history, messages=messages))
        run.keys = list(dict.fromkeys([*run.keys, *(turn.key for turn in stored)]))
        rows = (turn.row(run.branch, run.number) for turn in stored)
        events = {
            row._replace(failed=not is_answered): turn.events
            for row, turn in zip(rows, stored, strict=True)
            if turn.events
        }
        return Finished(run, events, replaces=is_answered)


def _key_of(run: Run) -> tuple[str, ...]:
    return run.owner, run.id, *run.keys[:1]


def _without_additions(request: Sequence[AnyMessage], turn: Turn) -> list[AnyMessage]:
    """Drop user-role messages that middleware added, except one that replaces the user's own."""
    stored, shown = turn.history.messages, list(request)
    known, earlier = ({each.id for each in some} for some in (stored, stored[: turn.start]))
    if [each.type for each in shown] == [each.type for each in stored]:  # They may be made anew.
        return [
            each.model_copy(update={"id": old.id}) for each, old in zip(shown, stored, strict=True)
        ]
    if all(each.id != turn.opening.id for each in shown):
        start = max((at for at, each in enumerate(shown) if each.id in earlier), default=-1) + 1
        asked = [at for at in range(start, len(shown)) if is_question(shown[at])]
        for at in asked[:1] if start or not earlier else asked[-1:]:
            shown[at] = shown[at].model_copy(update={"id": turn.opening.id})
    return [each for each in shown if each.id in known or each.type != "human"]
