"""What was done: each call, with how it ended."""

import re
from collections.abc import Hashable, Iterator

from langchain_scratchpad._search.signals import troubles_in
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.pack import Offer, Pack, in_turns
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Group, Quote

Step = tuple[Event | None, Event]
_ONE_WORD = re.compile(r"\w+=([^\s,]{1,300})(?:, |\Z)")


def offer(pack: Pack) -> Offer:
    """Give the latest of each kind first, so that a run of reads does not push out a payment."""
    return _calls(pack), pack.capped_share(POLICY.calls)


def offer_least(pack: Pack) -> Offer:
    """Give the few that even a small window needs."""
    return _calls(pack), POLICY.min_for_calls


def offer_subjects(pack: Pack) -> Offer:
    """Give only the first argument of the other actions: the files that were edited, say."""
    return _subjects(pack), pack.capped_share(POLICY.acted_on)


def _subjects(pack: Pack) -> Iterator[Group]:
    shown, seen = pack.all_shown(), set()
    steps = [step for step in reversed(pack.transcript.steps) if _is_an_action(step[1])]
    for call, _ in in_turns(steps, _kind):
        found = call and _ONE_WORD.match(call.text)
        if call and found and found[1] not in seen and found[1] not in shown:
            seen.add(found[1])
            start = max(found.end(1) - POLICY.subject_chars, 0)
            start = max(call.text.find("/", start, found.end(1)), start) if start else 0
            yield [Quote(call, start, found.end(1), "acted_on")]


def _calls(pack: Pack) -> Iterator[Group]:
    steps = [
        (call, result)
        for call, result in reversed(pack.transcript.steps)
        if (call or result).position not in pack.whole
        and (not result.outdated or _is_an_action(result))
    ]
    for call, result in in_turns(in_turns(steps, _subject), _kind):
        asked = [pack.start_of(call, POLICY.call_tokens, "call")] if call else []
        yield [*asked, *pack.outcome_of(result, "call")]


def _is_an_action(result: Event) -> bool:
    """A short result is the mark of an action. A long one was only a look at something."""
    return len(result.text) <= POLICY.short_result_chars and not _went_wrong(result)


def _went_wrong(result: Event) -> bool:
    return result.outcome != "returned" or bool(troubles_in(result.text))


def _kind(step: Step) -> Hashable:
    _, result = step
    is_short = len(result.text) <= POLICY.short_result_chars
    return result.tool, result.outcome, is_short, is_short and _went_wrong(result)


def _subject(step: Step) -> Hashable:
    """The first argument is the file or the order, or starts with the program and its command."""
    call, _ = step
    return _kind(step), *(call.text[:200].partition(", ")[0].split()[:2] if call else ())
