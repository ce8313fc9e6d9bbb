"""The ids, paths and names that the next call may need."""

from langchain_scratchpad._search.values import cover_values
from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote, excerpt


def offer(pack: Pack) -> Offer:
    """Give excerpts that hold those which are no longer in view."""
    if not pack.lost_results:
        return [], 0
    quoted = [excerpt(event.text, stretches) for event, stretches in pack.stretches.items()]
    uses = {"user": 1, "call": 1, "assistant": POLICY.replys_use}
    spans = cover_values(
        [event.text for event in pack.gone],
        [uses.get(event.kind, 0) for event in pack.gone],
        "\n".join([pack.in_view, *quoted]),
    )
    quotes = ([Quote(pack.gone[source], start, end, "values")] for source, start, end in spans)
    return quotes, max(pack.capped_share(POLICY.values), POLICY.min_for_values)
