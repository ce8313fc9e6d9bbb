"""What was done: each call, with how it ended."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.pack import Group, Offer, Pack
from langchain_scratchpad._window.policy import POLICY

Step = tuple[Event | None, Event]


def offer(pack: Pack) -> Offer:
    """Give the latest of each kind first, so that a run of reads does not push out a payment."""
    return _calls(pack), pack.capped_share(POLICY.calls)


def offer_least(pack: Pack) -> Offer:
    """Give the few that even a small window needs."""
    return _calls(pack), POLICY.min_for_calls


def _calls(pack: Pack) -> Iterator[Group]:
    steps = [
        (call, result)
        for call, result in reversed(pack.transcript.steps)
        if (call or result).position not in pack.whole and not result.outdated
    ]
    for call, result in _in_turns(_in_turns(steps, _subject), _kind):
        asked = [pack.start_of(call, POLICY.call_tokens, "call")] if call else []
        yield [*asked, *pack.outcome_of(result, "call")]


def _in_turns(steps: list[Step], key: Callable[[Step], Hashable]) -> list[Step]:
    """Return the first step of each key, then the second of each, and so on."""
    seen: Counter[Hashable] = Counter()

    def turn(step: Step) -> int:
        seen[key(step)] += 1
        return seen[key(step)]

    return sorted(steps, key=turn)


def _kind(step: Step) -> Hashable:
    """A short result is the mark of an action. A long one was only a look at something."""
    _, result = step
    return result.tool, result.outcome, len(result.text) <= POLICY.short_result_chars


def _subject(step: Step) -> Hashable:
    """The first word of the arguments is the file, the order or the program."""
    call, _ = step
    return _kind(step), call.text[:200].partition(" ")[0] if call else ""
