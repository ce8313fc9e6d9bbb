"""The start of the latest calls and results, if they were too large to keep."""

from langchain_scratchpad._window.pack import Offer, Pack


def offer(pack: Pack) -> Offer:
    """Share half of the budget between them."""
    transcript, tokens = pack.transcript, pack.budget // 2
    reply = next(filter(transcript.is_reply, reversed(range(len(transcript)))), None)
    if reply is None or reply in pack.whole or transcript.ends_in_a_question:
        return [], 0
    step = [event for event in transcript.events if event.position >= reply]
    return [pack.ends_of(event, tokens // len(step), "step") for event in reversed(step)], tokens
