"""What must outlast a cut: `keep_tools`, and whatever lasts but could not stay as a message."""

from collections.abc import Iterator

from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Group


def offer(pack: Pack) -> Offer:
    """Give each whole or, if it is too long, its start and its end."""
    tokens = min(pack.share(POLICY.kept), pack.budget)
    return _kept(pack, tokens), tokens


def _kept(pack: Pack, tokens: int) -> Iterator[Group]:
    limit = pack.used + tokens
    latest = {
        call.tool: (call, result)
        for call, result in pack.transcript.steps
        if call and call.tool in pack.keep_tools and result.outcome == "returned"
    }
    for call, result in latest.values():
        if result.position not in pack.whole:
            yield _step(pack, call, result, limit - pack.used)

    seen = {
        each.text for each in pack.transcript.events if each.lasts and each.position in pack.whole
    }
    for event in reversed(pack.gone):
        left = limit - pack.used
        if event.lasts and not event.outdated and event.text not in seen and left > POLICY.min_cap:
            seen.add(event.text)
            yield pack.ends_of(event, left, "kept")


def _step(pack: Pack, call: Event, result: Event, tokens: int) -> Group:
    is_an_echo = (
        len(call.text) > len(result.text) / 2 and call.text.partition("=")[2] in result.text
    )
    share = len(result.text) / (len(call.text) + len(result.text) + 1)
    for_the_result = max(
        0 if is_an_echo else int(share * tokens) - POLICY.outcome_tokens, POLICY.outcome_tokens
    )
    ended = pack.ends_of(result, for_the_result, "kept")
    left = tokens - pack.cost(result, [(each.start, each.end) for each in ended])
    return [*pack.ends_of(call, left, "kept"), *ended]
