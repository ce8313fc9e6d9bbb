"""The replies that the user answered: "yes, please" means nothing without them."""

from collections.abc import Iterator
from itertools import islice, takewhile

from langchain_scratchpad._search.words import terms_of
from langchain_scratchpad._transcript.events import Event
from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Group

_MAX_REPLIES = 3
_NO_OFFER_CHARS = 20  # "Noted." proposes nothing.


def offer(pack: Pack) -> Offer:
    """Give the one before the user's latest message: all of it, or its start and its end."""
    tokens = min(pack.share(POLICY.answered), pack.budget - pack.used)
    replies = [reply for replies, _ in islice(_exchanges(pack), 1) for reply in replies]
    return _ends(pack, replies, tokens, "answered"), tokens


def offer_earlier(pack: Pack) -> Offer:
    """Give those before it for as long as the user was brief, as after "the second" and "go on"."""
    brief = takewhile(lambda pair: len(pair[1].text) <= POLICY.brief_answer_chars, _exchanges(pack))
    earlier = list(islice(brief, POLICY.max_brief_answers))[1:]
    # A message that only keeps the talk going chose nothing from the reply before it.
    earlier.sort(key=lambda pair: not terms_of(pair[1].text))
    tokens = pack.share(POLICY.answered_earlier)
    replies = [
        reply for replies, _ in earlier for reply in replies if len(reply.text) > _NO_OFFER_CHARS
    ]
    return _ends(pack, replies, tokens, "agreed"), tokens


def _ends(pack: Pack, replies: list[Event], tokens: int, reason: str) -> Iterator[Group]:
    limit = pack.used + tokens
    for reply in replies:
        if reply.position not in pack.whole and limit - pack.used >= POLICY.outcome_tokens:
            yield pack.ends_of(reply, limit - pack.used, reason)


def _exchanges(pack: Pack) -> Iterator[tuple[list[Event], Event]]:
    """Yield each turn's last replies with the user's answer to them, the latest first."""
    answer, replies = None, list[Event]()
    for event in reversed(pack.transcript.events):
        if event.kind == "user":
            if answer and replies:
                yield replies, answer
            answer, replies = event, []
        elif event.kind == "assistant" and answer:
            is_enough = sum(len(each.text) for each in replies) > POLICY.closing_chars
            replies += [] if is_enough or len(replies) == _MAX_REPLIES else [event]
    if answer and replies:
        yield replies, answer
