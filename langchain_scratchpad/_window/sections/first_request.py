"""The start of the user's first message, which often sets the task."""

from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY


def offer(pack: Pack) -> Offer:
    """Give it if it has been cut."""
    first = next((event for event in pack.transcript.events if event.kind == "user"), None)
    if first is None or first.position in pack.whole:
        return [], 0
    tokens = pack.share(POLICY.first_request)
    return [pack.start_of(first, min(tokens, pack.budget), "task")], tokens
