"""The ids, paths and names that the next call may need."""

from langchain_scratchpad._search.values import cover_values
from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.question import within_reach
from langchain_scratchpad._window.quotes import Quote


def offer(pack: Pack) -> Offer:
    """Give excerpts that hold those which are no longer in view."""
    if not pack.lost_results:
        return [], 0
    gone = within_reach(pack.gone, POLICY.scanned_result_chars)
    uses = {"user": 1, "call": 1, "assistant": POLICY.replys_use}
    spans = cover_values(
        [event.text for event in gone],
        [uses.get(event.kind, 0) for event in gone],
        pack.all_shown(),
    )
    quotes = ([Quote(gone[source], start, end, "values")] for source, start, end in spans)
    return quotes, max(pack.capped_share(POLICY.values), POLICY.min_for_values)


def offer_least(pack: Pack) -> Offer:
    """Give the few that even a small window needs."""
    groups, _ = offer(pack)
    return groups, POLICY.least_for_values
