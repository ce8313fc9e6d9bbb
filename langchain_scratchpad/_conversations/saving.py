"""Brings a stored conversation up to date with a history."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from langgraph.store.base import GetOp, PutOp

from langchain_scratchpad._conversations.items import (
    TOMBSTONE,
    Entry,
    Head,
    Line,
    Shelf,
    Tombstone,
    conversation_key,
    read_head,
    turn_key,
)
from langchain_scratchpad._conversations.past import keep_written
from langchain_scratchpad._conversations.turns import Turn, matched
from langchain_scratchpad._steps import Steps, ask
from langchain_scratchpad._text.redaction import Redact
from langchain_scratchpad._transcript.blocks import is_question

_PUTS = 2000  # A database takes only so many in one query.


class Ending(NamedTuple):
    """A history whose last turn has just ended. That turn's mark says whose it is."""

    turns: list[Turn]

    as_shown: Callable[[Turn], Turn | None]
    """Gives a turn as the model was shown it, if it was."""

    checkpoint: str

    unsaved: str
    """The key of the first turn that was begun and never stored, if state has one."""


def get_head(shelf: Shelf, key: str) -> Steps[dict[str, Any]]:
    """Return the values of a conversation's head and tombstone, by their keys."""
    found = yield ask("batch", [GetOp(shelf.heads, each, False) for each in (key, key + TOMBSTONE)])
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
    due = set(_due(ending, pairs, tombstone, has_a_head=head is not None))
    last = len(turns) - 1
    if last not in due:
        return
    if not last and not pairs and _is_asked_again(turns[last], stored):
        pairs = {last: len(stored) - 1}

    entries: list[Entry] = []
    new: dict[Entry, list[Line]] = {}
    passed, present = 0, set(pairs.values())
    for index, turn in enumerate(turns):
        if index in pairs:
            # The history may have been trimmed. What it has lost stays in the store.
            entries += stored[passed : pairs[index] + 1]
            passed = pairs[index] + 1
            is_whole = passed in present or passed == len(stored)
            is_due = index == last or (index in due and is_whole and entries[-1].key == turn.key)
        else:
            is_due = index in due
            if is_due and index > max(pairs, default=-1) and not _branches(turns, pairs, stored):
                entries, passed = entries + stored[passed:], len(stored)
        if is_due and (shown := ending.as_shown(turn)) and shown.lines:
            entry = shown.entry._replace(key=turn.key, words=turn.words)
            if index in pairs and entries[-1][:3] == entry[:3]:
                continue
            entries[len(entries) - (index in pairs) :] = [entry]
            new[entry] = shown.lines
    checkpoint = head.checkpoint if head and stored else ending.checkpoint
    after = Head(
        id=conversation, turns=entries, era=tombstone.era, checkpoint=checkpoint, since=_since(head)
    )
    yield from _write(shelf, head, after, new)
    keep_written(shelf, key, new, redact)


def _due(
    ending: Ending, pairs: dict[int, int], tombstone: Tombstone, *, has_a_head: bool
) -> Iterator[int]:
    """Yield the index of each turn that is this user's, and was not forgotten or erased."""
    turns, latest = ending.turns, ending.turns[-1]
    unsaved = next((at for at, turn in enumerate(turns) if turn.key == ending.unsaved), len(turns))
    owner, keys, words = latest.marks[-1].owner, set(tombstone.keys), set(tombstone.words)
    is_shared = any(mark.owner != owner for turn in turns for mark in turn.marks)
    first_stored, may_be_new = min(pairs, default=len(turns)), True
    for index, turn in reversed(list(enumerate(turns))):
        is_forgotten = turn.key in keys or any(mark.era != tombstone.era for mark in turn.marks)
        is_theirs = all(mark.owner == owner for mark in turn.marks)
        if turn is latest:
            is_forgotten |= not has_a_head and not turn.marks[0].first
        elif not turn.marks:
            is_forgotten |= turn.words in words
            is_theirs = not is_shared and turn.opening.name == latest.opening.name
            is_theirs &= not _was_sent_again(turn, turns[index + 1])
        # Erasing leaves no tombstone. A turn that was once stored, and is gone, tells of it.
        if turn is not latest and index < first_stored and is_theirs:
            may_be_new &= not pairs and not latest.marks[-1].after_forgotten
            if index < unsaved:
                may_be_new &= turn.marks[-1].unsaved if turn.marks else not tombstone.era
        is_a_remnant = turn is not latest and not is_question(turn.opening)
        if is_theirs and may_be_new and not is_forgotten and not is_a_remnant:
            yield index


def _was_sent_again(turn: Turn, following: Turn) -> bool:
    return len(turn.positions) == 1 and turn.opening.content == following.opening.content


def _is_asked_again(only: Turn, stored: list[Entry]) -> bool:
    """Tell whether a history's one turn repeats the last that is stored, under another id."""
    asked = only.words.partition("-")[0]
    if len(stored) == 1:
        return stored[0].words.startswith(asked)
    return bool(stored) and stored[-1].words == only.words


def _branches(turns: list[Turn], pairs: dict[int, int], stored: list[Entry]) -> bool:
    """Tell whether a history goes on from a stored turn, so that any after that one are void."""
    return bool(pairs) and turns[max(pairs)].words == stored[pairs[max(pairs)]].words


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
    for start in range(0, len(writes), _PUTS):
        yield ask("batch", writes[start : start + _PUTS])
