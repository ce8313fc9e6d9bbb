"""The replies that the user answered: "yes, please" means nothing without them."""

from collections.abc import Iterator
from itertools import islice, takewhile

from langchain_scratchpad._search.words import terms_of
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.pack import Group, Offer, Pack
from langchain_scratchpad._window.policy import POLICY


def offer(pack: Pack) -> Offer:
    """Give the one before the user's latest message: all of it, or its start and its end."""
    tokens = min(pack.share(POLICY.answered), pack.budget - pack.used)
    replies = (
        reply for reply, _ in islice(_exchanges(pack), 1) if reply.position not in pack.whole
    )
    return (pack.ends_of(reply, tokens, "answered") for reply in replies), tokens


def offer_earlier(pack: Pack) -> Offer:
    """Give those before it for as long as the user was brief, as after "the second" and "go on"."""
    tokens = pack.share(POLICY.answered_earlier)
    return _earlier(pack, tokens), tokens


def _earlier(pack: Pack, tokens: int) -> Iterator[Group]:
    brief = takewhile(lambda pair: len(pair[1].text) <= POLICY.brief_answer_chars, _exchanges(pack))
    # A message that only keeps the talk going chose nothing from the reply before it.
    earlier = list(islice(brief, POLICY.max_brief_answers))[1:]
    for reply, _ in sorted(earlier, key=lambda pair: not terms_of(pair[1].text)):
        if reply.position not in pack.whole:
            yield pack.ends_of(reply, tokens, "agreed")


def _exchanges(pack: Pack) -> Iterator[tuple[Event, Event]]:
    """Yield each reply with the user's message that answered it, the latest first."""
    answer = None
    for event in reversed(pack.transcript.events):
        if event.kind == "user":
            answer = event
        elif event.kind == "assistant" and answer:
            yield event, answer
            answer = None
