"""The reply that the user is answering: "yes, please" shares no word with it."""

from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote
from langchain_scratchpad._window.sections import passages


def offer(pack: Pack) -> Offer:
    """Give all of it or, if it is too long, its end and its start."""
    reply = pack.gone[-1] if pack.gone else None
    if not reply or reply.kind != "assistant" or reply.position != len(pack.transcript) - 2:
        return [], 0
    tokens = pack.share(POLICY.first_request) if pack.used else passages.tokens_after_a_cut(pack)
    size = len(reply.text)
    if (whole := pack.start_of(reply, tokens, "answered")).end == size:
        return [whole], tokens
    start = pack.start_of(reply, tokens // 2, "answered")
    tail = size - start.end * 4 // 5
    return [Quote(reply, max(reply.text.find(" ", tail), tail), size, "answered"), start], tokens
