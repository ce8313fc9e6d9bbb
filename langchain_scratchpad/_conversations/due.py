"""Decides which turns of a history may be stored for the user whose turn has just ended."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from langchain_scratchpad._conversations.items import Tombstone
from langchain_scratchpad._conversations.turns import Turn, asked_in
from langchain_scratchpad._transcript.blocks import is_question


class Ending(NamedTuple):
    """A history whose last turn has just ended. That turn's mark says whose it is."""

    turns: list[Turn]

    shown: Mapping[str, Turn] | None
    """If earlier middleware changed them, those that the model was shown, by their keys."""

    checkpoint: str

    unsaved: str
    """The key of the first turn that was begun and never stored, if state has one."""

    taken_over: str
    """The key of the turn with which this user took the thread over from another, if any."""

    follows: str
    """The key of the turn that stood before the last one when the run began, if any."""

    knows_each_user: bool
    """Whether a run by another user would have left a trace, even if it had failed."""


def due_in(
    ending: Ending, pairs: dict[int, int], tombstone: Tombstone, *, has_a_head: bool
) -> Iterator[int]:
    """Yield the index of each turn that is this user's, and was not forgotten or erased."""
    turns, latest = ending.turns, ending.turns[-1]
    indexes = {turn.key: index for index, turn in enumerate(turns)}
    unsaved, owner = indexes.get(ending.unsaved, len(turns)), latest.marks[-1].owner
    keys, words = set(tombstone.keys), set(map(asked_in, tombstone.words))
    unmarked = set(_unmarked_and_theirs(ending, indexes.get(ending.taken_over)))
    first_stored, may_be_new = min(pairs, default=len(turns)), True
    last_marks = (turn.marks[-1] for turn in turns[:-1][:unsaved] if turn.marks)
    was_removed = tombstone.era or any(m.owner == owner and not m.unsaved for m in last_marks)
    for index, turn in reversed(list(enumerate(turns))):
        if turn.is_unseen or (turn is not latest and _was_sent_again(turn, turns[index + 1])):
            continue
        is_forgotten = turn.key in keys or any(mark.era != tombstone.era for mark in turn.marks)
        is_theirs = all(mark.owner == owner for mark in turn.marks)
        if turn is latest:
            is_forgotten |= not has_a_head and not turn.marks[0].first
        elif not turn.marks:
            is_forgotten |= asked_in(turn.words) in words
            is_theirs = index in unmarked
        # Erasing leaves no tombstone. A turn that was once stored, and is gone, tells of it.
        if turn is not latest and index < first_stored and is_theirs:
            may_be_new &= not pairs and not latest.marks[-1].after_forgotten
            if index < unsaved:
                may_be_new &= turn.marks[-1].unsaved if turn.marks else not was_removed
        is_a_remnant = turn is not latest and not is_question(turn.opening)
        if is_theirs and may_be_new and not is_forgotten and not is_a_remnant:
            yield index


def _was_sent_again(turn: Turn, following: Turn) -> bool:
    return not turn.is_finished and turn.opening.content == following.opening.content


def _unmarked_and_theirs(ending: Ending, taken_over: int | None) -> Iterator[int]:
    """Yield the turns that no model call of ours was part of, and that are the last one's user's.

    Those are the turns from before `remember=True`, and messages that were sent together.
    """
    turns, latest = ending.turns, ending.turns[-1]
    is_shared = any(mark.owner != latest.marks[-1].owner for turn in turns for mark in turn.marks)
    first_marked = next(index for index, turn in enumerate(turns) if turn.marks)
    for index in range(
        len(turns) * is_shared if taken_over is None else taken_over, len(turns) - 1
    ):
        turn = turns[index]
        may_be_theirs = ending.knows_each_user if len(turn.positions) == 1 else index < first_marked
        if may_be_theirs and turn.opening.name == latest.opening.name:
            yield index
