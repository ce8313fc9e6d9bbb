"""What other conversations give to a question that shares no word with them."""

from collections.abc import Iterator

from langchain_scratchpad._search.personal import about_themselves, asks_for_last_time
from langchain_scratchpad._transcript.blocks import is_question
from langchain_scratchpad._window.pack import Group, Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote


def offer_last_time(pack: Pack) -> Offer:
    """Give the latest conversation, for a message such as "Where were we?"."""
    transcript, tokens = pack.transcript, pack.capped_share(POLICY.last_time)
    if not transcript.past or len(transcript.query) > POLICY.short_message_chars:
        return [], 0
    before = transcript.messages[: transcript.question]
    if not asks_for_last_time(transcript.query, (m.text for m in before if is_question(m))):
        return [], 0
    return _last_time(pack), tokens


def offer_the_user(pack: Pack) -> Offer:
    """Give what they have said of themselves, from the latest."""
    return _the_user(pack), pack.capped_share(POLICY.the_user)


def _last_time(pack: Pack) -> Iterator[Group]:
    """Yield how it ended and how it began, and then the rest from the end."""
    past, own = pack.transcript.past, pack.transcript.conversation
    ids = [each.origin and each.origin.conversation for each in past]
    latest = next((each for each in reversed(ids) if each != own), None)
    events = (event for event, each in zip(past, ids, strict=True) if each == latest)
    words = [each for each in events if each.kind in ("user", "assistant")]
    for event in dict.fromkeys([*words[-2:], *words[:1], *reversed(words)]):
        yield pack.ends_of(event, POLICY.reply_tokens, "last_time")


def _the_user(pack: Pack) -> Iterator[Group]:
    seen = set()
    for event in reversed(pack.question.said[-POLICY.max_scanned_said :]):
        for start, end in about_themselves(event.text) if event.origin else ():
            if (text := event.text[start:end].strip()) not in seen:
                seen.add(text)
                yield [Quote(event, start, end, "the_user")]
