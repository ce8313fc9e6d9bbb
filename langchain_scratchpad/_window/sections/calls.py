"""The calls that were made, and the errors of those that failed, so that none is repeated."""

from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY


def offer(pack: Pack) -> Offer:
    """Give the start of each, the latest first."""
    calls = (event for event in reversed(pack.gone) if event.kind == "call" or event.failed)
    quotes = (pack.start_of(event, POLICY.call_tokens, "call") for event in calls)
    return quotes, max(pack.share(POLICY.calls), 2 * POLICY.call_tokens)
