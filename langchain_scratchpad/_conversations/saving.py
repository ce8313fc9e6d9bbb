"""Writes and removes a namespace's conversations, with no lock and no transaction.

A save puts its turns, checks that the conversation still expects them, and then puts the head. A
removal takes the head and the due items first, and then the turns. So a head lists no turn that
was not stored, and text that is saved during a removal is deleted by one side or the other.
"""

import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from langgraph.store.base import PutOp

from langchain_scratchpad._conversations.items import (
    DUE,
    Entry,
    Head,
    Line,
    Run,
    Shelf,
    Stored,
    Tombstone,
    read_turn,
    turn_key,
)
from langchain_scratchpad._conversations.past import list_conversations
from langchain_scratchpad._conversations.turns import Turn
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._store.backends import delete_all, get_items, list_items, write_items
from langchain_scratchpad._store.namespaces import conversation_key

_MAX_ROUNDS = 20


class Finished(NamedTuple):
    """A run that is over, and the lines of each of its turns."""

    run: Run
    turns: Mapping[Entry, list[Line]]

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


def _with_entry(entries: list[Entry], new: Entry) -> list[Entry]:
    """Put an entry in its place, instead of its earlier form or a failed try at it."""
    kept = [e for e in entries if e.key != new.key and not (e.failed and e.asked == new.asked)]
    later = (at for at, e in enumerate(kept) if e.branch == new.branch and e.number > new.number)
    at = next(later, len(kept))
    return [*kept[:at], new, *kept[at:]]


def _deletes(shelf: Shelf, key: str, old: Sequence[Entry], kept: Collection[Entry]) -> list[PutOp]:
    gone = {entry.key for entry in old} - {entry.key for entry in kept}
    return [PutOp(shelf.turns, turn_key(key, each), None) for each in gone]


def _expiry(shelf: Shelf) -> int:
    return int(time.time() + shelf.seconds) if shelf.ttl else 0
