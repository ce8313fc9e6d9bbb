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


class Finished(NamedTuple):
    """A run that is over, and the lines of each of its turns."""

    run: Run
    turns: Mapping[TurnRow, list[StoredEvent]]

    replaces: bool = False
    """Whether it takes the place of the entries of its branch from its number on."""


def save_runs(
    shelf: Shelf, name: str, before: Stored, runs: Sequence[Finished], checkpoint: str
) -> Steps[Stored]:
    """Store those of some runs that the conversation expects, and delete the due items of all.

    Returns:
        The conversation as it now is.
    """
    key, expires = before.key, _expiry(shelf)
    written = [each for each in runs if before.expects(each.run)]
    answered = {entry.key for entry in before.entries if not entry.failed}
    turns = {
        entry._replace(expires=expires): lines
        for each in written
        for entry, lines in each.turns.items()
        if not (entry.failed and entry.key in answered)
    }
    yield from write_items([shelf.put_turn(key, *turn) for turn in turns.items()])

    done = [run.keys[0] for run, _, _ in runs]
    now = yield from shelf.read(key, done)
    still_due = {turn for run, _, _ in written if now.expects(run) for turn in run.keys}
    new = [entry for entry in turns if entry.key in still_due]
    yield from write_items(_deletes(shelf, key, list(turns), [*new, *now.entries]))
    for _ in range(_MAX_ROUNDS):  # Another run of this conversation may overwrite the head.
        entries = old = now.entries
        for run in (each.run for each in runs if each.replaces):
            entries = [e for e in entries if e.branch != run.branch or e.number < run.number]
        entries = reduce(_with_entry, new, entries)
        head = now.head or Head(id=name, turns=[], checkpoint=checkpoint, since=time.time())
        head = Head(**{**head.model_dump(exclude={"turns"}), "era": now.era, "turns": entries})
        gone = [
            *_deletes(shelf, key, old, entries),
            *(PutOp(shelf.heads, key + DUE + each, None) for each in done),
        ]
        yield from write_items([shelf.put_head(key, head), *gone])
        now = yield from shelf.read(key)
        is_newer = any(
            e.branch == each.branch for e in now.entries if e not in entries for each in new
        )
        if not now.head or is_newer or set(new) <= set(now.entries):
            break
    return now


def save_whole(shelf: Shelf, name: str, turns: Sequence[Turn]) -> Steps[None]:
    """Make these turns the conversation, in place of what it had."""
    key, expires, branch = conversation_key(name), _expiry(shelf), uuid.uuid4().hex[:12]
    old = yield from shelf.read(key, [turn.key for turn in turns])
    new = {
        turn.entry(branch, number)._replace(expires=expires): turn.lines
        for number, turn in enumerate({turn.key: turn for turn in turns}.values())
        if turn.lines
    }
    since = old.head.since if old.head else time.time()
    head = Head(id=name, turns=list(new), era=old.era, since=since)
    yield from write_items([shelf.put_turn(key, *turn) for turn in new.items()])
    gone = _deletes(shelf, key, old.entries, new)
    gone += (PutOp(shelf.heads, key + DUE + run.keys[0], None) for run in old.due)
    yield from write_items([shelf.put_head(key, head), *gone])


def forget_conversation(shelf: Shelf, name: str) -> Steps[int]:
    """Put the tombstone, from which moment nothing is recalled, and then delete the text.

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
    yield from write_items(_deletes(shelf, key, old.entries, ()))
    # A save that failed half way may have left turns that the head did not list.
    turns = yield from list_items(shelf.turns, partly=True)
    strays = (each for each in turns if each.startswith(turn_key(key, "")))
    yield from write_items([PutOp(shelf.turns, each, None) for each in strays])
    return len(old.entries)


def forget_turns(shelf: Shelf, holds_it: Callable[[str], bool]) -> Steps[int]:
    """Delete each turn that holds some text, and return how many there were.

    The due items go too. A run that is under way may hold the text, as one that asks to forget it
    does, and nothing of it has been stored that could be searched.
    """
    conversations = yield from list_conversations(shelf)
    yield from _delete_dues(shelf, "")
    values = yield from list_items(shelf.turns, partly=True)
    listed = (turn_key(each.key, entry.key) for each in conversations for entry in each.entries)
    values |= yield from get_items(shelf.turns, (key for key in listed if key not in values))

    def has_it(key: str) -> bool:
        try:
            return any(holds_it(text) for line in read_turn(key, values[key]) for text in line[1:4])
        except ScratchpadError:
            return holds_it(str(values[key]))

    found = set(filter(has_it, values))
    for key in {each.partition("-")[0] for each in found}:
        with suppress(ScratchpadError):
            if head := (yield from shelf.read(key)).head:
                kept = [entry for entry in head.turns if turn_key(key, entry.key) not in found]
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


def _with_entry(entries: list[TurnRow], new: TurnRow) -> list[TurnRow]:
    """Put an entry in its place, instead of its earlier form or a failed try at it."""
    kept = [e for e in entries if e.key != new.key and not (e.failed and e.asked == new.asked)]
    later = (at for at, e in enumerate(kept) if e.branch == new.branch and e.number > new.number)
    at = next(later, len(kept))
    return [*kept[:at], new, *kept[at:]]


def _deletes(
    shelf: Shelf, key: str, old: Sequence[TurnRow], kept: Collection[TurnRow]
) -> list[PutOp]:
    gone = {entry.key for entry in old} - {entry.key for entry in kept}
    return [PutOp(shelf.turns, turn_key(key, each), None) for each in gone]


def _expiry(shelf: Shelf) -> int:
    return int(time.time() + shelf.seconds) if shelf.ttl else 0


_NOT_KNOWN = (
    "A turn was not stored: other middleware hid part of it from the model, and its request was "
    "made too long ago, or in another process."
)


@dataclass
class _Calls:
    """What a run's model calls leave for its end."""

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
        """Take down a run's messages in a request, and set `altered` on its record."""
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
        """Take down that the model has answered the latest request."""
        with self._lock:
            self._calls.get(_key_of(run), _Calls()).replied = True

    def drop(self, run: Run) -> None:
        """Let go of a run that has been stored."""
        with self._lock:
            self._calls.pop(_key_of(run), None)

    def finished(self, run: Run, turns: list[Turn], *, is_over: bool) -> Finished | None:
        """Return what to store of a run, or `None` if it never reached the model.

        Args:
            is_over: Whether it came to its end. If not, a guard may have withheld its last reply.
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
        entries = (turn.entry(run.branch, run.number) for turn in stored)
        lines = {
            entry._replace(failed=not is_answered): turn.lines
            for entry, turn in zip(entries, stored, strict=True)
            if turn.lines
        }
        return Finished(run, lines, replaces=is_answered)


def _key_of(run: Run) -> tuple[str, ...]:
    return run.owner, run.id, *run.keys[:1]


def _without_additions(request: Sequence[AnyMessage], turn: Turn) -> list[AnyMessage]:
    """Leave out what middleware added in the user's role, unless it stands for their message."""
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
