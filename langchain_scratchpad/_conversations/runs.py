"""The start of a run: which messages are its input, and where they stand in which conversation."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from langchain_scratchpad._conversations.items import Entry, Run, Stored
from langchain_scratchpad._conversations.turns import Turn, best_match
from langchain_scratchpad._transcript.blocks import is_question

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


def in_view(own: Stored, turns: Sequence[Turn], run: Run | None) -> set[Entry]:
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
