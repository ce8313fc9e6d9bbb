"""What the user said on the days that their latest message names."""

from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY


def offer(pack: Pack) -> Offer:
    """Give each whole or its ends, those that match its words first."""
    question, tokens = pack.question, pack.capped_share(POLICY.days)
    is_short = len(pack.transcript.query) <= POLICY.short_message_chars
    if not (is_short or question.looks_back) or not question.on_its_days:
        return [], 0
    matching = (question.earlier[hit.source] for hit in question.hits)
    said = [
        event
        for event in dict.fromkeys([*matching, *question.said])
        if event.kind == "user"
        and event.position in question.on_its_days
        and event.position not in pack.whole
    ]
    each = max(tokens // max(len(said), 1), 2 * POLICY.min_said)
    return (pack.ends_of(event, each, "day") for event in said), tokens
