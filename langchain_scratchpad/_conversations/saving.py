"""Brings a stored conversation up to date with a history."""

import time
from itertools import dropwhile
from typing import Any

from langgraph.store.base import GetOp, PutOp

from langchain_scratchpad._conversations.due import Ending, due_in
from langchain_scratchpad._conversations.items import (
    TOMBSTONE,
    Entry,
    Head,
    Line,
    Shelf,
    conversation_key,
    read_head,
    turn_key,
)
from langchain_scratchpad._conversations.past import keep_written
from langchain_scratchpad._conversations.turns import Turn, asked_in, matched
from langchain_scratchpad._steps import Steps, ask
from langchain_scratchpad._text.redaction import Redact

_PUTS = 2000  # A database takes only so many in one query.


def get_head(shelf: Shelf, key: str) -> Steps[dict[str, Any]]:
    """Return the values of a conversation's head and tombstone, by their keys."""
    found = yield ask("batch", _gets(shelf, key))
    return {item.key: item.value for item in found if item}


def save_whole(shelf: Shelf, conversation: str, turns: list[Turn]) -> Steps[None]:
    """Make these turns the conversation, in place of what it had."""
    key = conversation_key(conversation)
    head, tombstone = read_head(key, (yield from get_head(shelf, key)))
    new = {turn.entry: turn.lines for turn in turns if turn.lines}
    after = Head(id=conversation, turns=list(new), era=tombstone.era, since=_since(head))
    yield from _write(shelf, head, after, new)


def save_latest(
    shelf: Shelf, conversation: str, ending: Ending, redact: Redact | None
) -> Steps[None]:
    """Store a history's last turn, and any earlier one that is due or has been edited."""
    turns = ending.turns
    key = conversation_key(conversation)
    head, tombstone = read_head(key, (yield from get_head(shelf, key)))
    stored = head.turns if head else []
    pairs = matched(turns, stored)
    if not pairs and turns[-1].marks[0].replaces:
        stored = []
    due = set(due_in(ending, pairs, tombstone, has_a_head=head is not None))
    last = len(turns) - 1
    if last not in due:
        return
    if not last and not pairs and _is_asked_again(turns[last], stored):
        pairs = {last: len(stored) - 1}

    entries, new = _merged(ending, stored, pairs, due)
    checkpoint = head.checkpoint if head and stored else ending.checkpoint
    after = Head(
        id=conversation, turns=entries, era=tombstone.era, checkpoint=checkpoint, since=_since(head)
    )
    yield from _write(shelf, head, after, new)
    keep_written(shelf, key, new, redact)


def _merged(
    ending: Ending, stored: list[Entry], pairs: dict[int, int], due: set[int]
) -> tuple[list[Entry], dict[Entry, list[Line]]]:
    """Return the entries that the head is to have, and the lines of those that are new."""
    turns, shown = ending.turns, ending.shown
    last_stored, present = max(pairs, default=-1), set(pairs.values())
    before, after = _around_the_new(ending, stored, pairs)

    entries: list[Entry] = []
    new: dict[Entry, list[Line]] = {}
    passed = 0
    for index, turn in enumerate(turns):
        old = stored[pairs[index]] if index in pairs else None
        if old:  # The history may have been trimmed. What it has lost stays in the store.
            entries += stored[passed : pairs[index] + 1]
            passed = pairs[index] + 1
            is_whole = passed in present or passed == len(stored)
            may_be_edited = is_whole and shown is None
            is_another_branch = index == last_stored and turn.is_intact and turn.words != old.words
            is_renewed = old.key == turn.key and (may_be_edited or is_another_branch)
            if turn is not turns[-1] and not is_renewed:
                continue
        elif index > last_stored:
            entries += before
            before = []
        form = turn if shown is None else shown.get(turn.key)
        if index in due and form and form.lines:
            opens = old.opens if old else not pairs and not new
            entry = form.entry._replace(key=turn.key, words=turn.words, opens=opens)
            if not old or old[:3] != entry[:3]:
                entries[len(entries) - bool(old) :] = [entry]
                new[entry] = form.lines
    return entries + after, new


def _around_the_new(
    ending: Ending, stored: list[Entry], pairs: dict[int, int]
) -> tuple[list[Entry], list[Entry]]:
    """Return what stays of the later entries: those before a history's new turns, and after.

    A history that goes on from a stored turn makes void those that had followed that turn.
    """
    if not pairs:
        return stored, []
    turns, last = ending.turns, max(pairs)
    rest, kept = stored[pairs[last] + 1 :], 0
    if last < len(turns) - 1:
        if ending.follows not in ("", turns[-2].key):  # It was trimmed during this run.
            keys = [entry.key for entry in rest]
            kept = keys.index(ending.follows) + 1 if ending.follows in keys else len(rest)
        elif turns[last].words != stored[pairs[last]].words and not turns[last].is_intact:
            kept = len(rest)  # A trim has left its start, and the end of a later one.
    return rest[:kept], list(dropwhile(lambda entry: not entry.opens, rest[kept:]))


def _is_asked_again(only: Turn, stored: list[Entry]) -> bool:
    """Tell whether a history's one turn repeats the last that is stored, under another id."""
    if len(stored) == 1:
        return asked_in(stored[0].words) == asked_in(only.words)
    return bool(stored) and stored[-1].words == only.words


def _since(head: Head | None) -> float:
    return head.since if head else time.time()


def _write(shelf: Shelf, old: Head | None, head: Head, new: dict[Entry, list[Line]]) -> Steps[None]:
    """Put the turns and then the head, so that a head never lists a turn that was not stored."""
    key, before = conversation_key(head.id), old.turns if old else []
    latest = {entry.key: entry for entry in head.turns}
    head.turns = list(latest.values())
    if head.turns == before:
        return
    gone = (turn_key(key, entry.key) for entry in before if entry.key not in latest)
    writes = [shelf.put_turn(key, *turn) for turn in new.items()]
    writes += [*(PutOp(shelf.turns, each, None) for each in gone), shelf.put_head(key, head)]
    # SQLite refuses at once to turn a read lock into a write lock, so no batch has both kinds.
    *turns, new_head = writes
    for start in range(0, len(turns), _PUTS):
        yield ask("batch", turns[start : start + _PUTS])
    was, tombstone = yield ask("batch", _gets(shelf, key))
    yield ask("batch", [new_head])
    _, now = read_head(key, {tombstone.key: tombstone.value} if tombstone else {})
    if now.era != head.era or (old and not was):  # It was removed after we had read its head.
        written = [PutOp(shelf.turns, turn_key(key, entry.key), None) for entry in new]
        yield ask("batch", [PutOp(shelf.heads, key, None), *written])


def _gets(shelf: Shelf, key: str) -> list[GetOp]:
    return [GetOp(shelf.heads, each, refresh_ttl=False) for each in (key, key + TOMBSTONE)]
