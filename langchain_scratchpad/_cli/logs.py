"""Puts conversations together from a log of requests, or from a graph's past states."""

from itertools import accumulate, pairwise
from typing import NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._cli.langsmith import Mark, mark_of


class Logged(NamedTuple):
    """A history that a file has, which another may carry on."""

    name: str

    conversation: str
    """Its conversation's id, if it has one. A name may be a request's."""

    messages: list[AnyMessage]


def joined(entries: list[Logged], *, is_a_log: bool) -> list[Logged]:
    """Return one history for each conversation.

    A file may also hold whole conversations that happen to start alike. So, unless something shows
    that it is a log, only a history that still waits for its reply is taken for part of another.
    """
    marks = [list(map(mark_of, _after_the_prompt(each))) for each in entries]
    repeated, carried_on = _starts_of_others(entries, marks)
    is_a_log |= 2 * len(repeated) > len(entries) and not any(each.name for each in entries)
    parts = {at for at, each in enumerate(entries) if is_a_log or each.conversation}
    waiting = {at for at, some in enumerate(marks) if some and some[-1][0] != "ai"}
    dropped = (repeated & parts) | (carried_on & waiting)
    left = [at for at in range(len(entries)) if at not in dropped]
    # A graph lists its states from the latest.
    ways = (_chained(entries, marks, order, parts | waiting) for order in (left, left[::-1]))
    return [each for _, each in sorted(min(ways, key=len).items())]


def _after_the_prompt(entry: Logged) -> list[AnyMessage]:
    """Leave out system messages, which may tell the time."""
    return [each for each in entry.messages if each.type != "system"]


def _starts_of_others(entries: list[Logged], marks: list[list[Mark]]) -> tuple[set[int], set[int]]:
    """Return the entries that another starts with, and those of them that it goes on from."""
    repeated, carried_on = set(), set()
    longest: dict[int, int] = {}
    for at in sorted(range(len(entries)), key=lambda at: len(marks[at]))[::-1]:
        start = hash(entries[at].conversation)
        hashes = list(accumulate(marks[at], lambda *pair: hash(pair), initial=start))
        if hashes[-1] in longest:
            repeated.add(at)
            if longest[hashes[-1]] > len(marks[at]):
                carried_on.add(at)
        for each in hashes:
            longest.setdefault(each, len(marks[at]))
    return repeated, carried_on


def _chained(
    entries: list[Logged], marks: list[list[Mark]], order: list[int], open_ended: set[int]
) -> dict[int, Logged]:
    """Join each entry to one whose end it starts with, as those of an agent that trims do."""
    found: dict[int, Logged] = {}
    ends: dict[tuple[str | Mark, ...], tuple[int, int]] = {}
    for at in order:
        entry, own, first = entries[at], marks[at], at
        for size, pair in reversed(list(enumerate(pairwise(own[:-1]), 2))):
            end = (entry.conversation, *pair)
            if end in ends and marks[ends[end][1]][-size:] == own[:size]:
                first, _ = ends.pop(end)
                found[first].messages.extend(_after_the_prompt(entry)[size:])
                break
        else:
            found[at] = entry._replace(messages=list(entry.messages))
        if at in open_ended:
            ends[(entry.conversation, *own[-2:])] = first, at
    return found
