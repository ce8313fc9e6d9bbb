"""Fills the recap that follows a cut: the sections in order, and the message that each goes on."""

from collections.abc import Callable, Sequence

from langchain_scratchpad._transcript.blocks import is_question
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window import render
from langchain_scratchpad._window.pack import Offer, Pack
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Quote
from langchain_scratchpad._window.sections import (
    answered,
    calls,
    days,
    kept,
    latest_step,
    passages,
    rules,
    said,
    values,
)

# The thread of the work. It may use the room that the next step would have had.
_AGREED = (kept.offer, said.offer_all, rules.offer, answered.offer)
_GOING_ON = (
    passages.offer_least,
    said.offer_task,
    said.offer_brief,
    calls.offer_least,
    values.offer_least,
)
_ASKED = (passages.offer, days.offer, passages.offer_from_elsewhere)
_MORE = (said.offer_latest, calls.offer, calls.offer_subjects, answered.offer_earlier, values.offer)
_THE_PAST = (
    rules.offer_surest,
    passages.offer_users,
    said.offer_all_brief,
)


def need_of(trial: Pack) -> int:
    """Return the tokens that the thread of the work takes, of a trial pack's budget."""
    _take(trial, passages.offer_searched, *_AGREED, *_GOING_ON)
    return trial.used


def fill(pack: Pack, leave: int) -> None:
    """Take each section's quotes. All but the most needed `leave` that many tokens free."""
    _take(pack, passages.offer_searched, latest_step.offer, *_AGREED)
    if pack.is_for_the_past:
        pack.budget = min(pack.budget - leave, pack.used + POLICY.max_for_the_past)
        _take(pack, *_ASKED, *_GOING_ON, answered.offer_earlier, *_THE_PAST)
        return
    _take(pack, *_GOING_ON)
    pack.budget -= leave
    _take(pack, *(_ASKED + _MORE if pack.transcript.ends_in_a_question else _MORE + _ASKED))


def add_for_a_question(pack: Pack) -> None:
    """Take what a new question needs, between cuts."""
    _take(pack, passages.offer_between_cuts, days.offer, passages.offer_from_elsewhere)


def add_for_a_search(pack: Pack) -> None:
    """Take what the search tool's reply leaves to the window."""
    _take(pack, passages.offer_searched)


def _take(pack: Pack, *offers: Callable[[Pack], Offer]) -> None:
    for offer in offers:
        pack.take(*offer(pack))


def place(
    transcript: Transcript, positions: Sequence[int], host: int, quotes: Sequence[Quote]
) -> tuple[int, list[Quote], list[Quote]]:
    """Return a user's message, the quotes that go on it, and those that go on `host`.

    Before the calls that are still in view, a recap leaves them as the nearest example. Between
    them and a question, it led a small model to answer in kind, with a result that it made up.
    """
    asked = transcript.question or 0
    start = next((at for at in positions if is_question(transcript.messages[at])), asked)
    recent = [at for at in positions if start <= at < asked]
    if recent == list(range(start, asked)) and any(map(transcript.is_result, recent)):
        return start, *_split(quotes, lambda _: True)
    if _is_apart(transcript, host):
        return asked, *_split(quotes, _goes_with_the_user)
    return asked, [], list(quotes)


def _is_apart(transcript: Transcript, host: int) -> bool:
    """Tell whether the user's earlier words need a reminder of their own, beside one at `host`."""
    asked = transcript.question or 0
    has_more = bool(transcript.past) or transcript.question_before(asked) is not None
    return asked != host and has_more


def _goes_with_the_user(quote: Quote) -> bool:
    """Tell whether a quote may not follow a tool's result."""
    is_theirs = quote.event.kind == "user" or quote.reason in ("answered", "agreed")
    return is_theirs or bool(quote.event.origin)


def _split(
    quotes: Sequence[Quote], goes_first: Callable[[Quote], bool]
) -> tuple[list[Quote], list[Quote]]:
    """Return the quotes of the events of which any goes first, and the others."""
    last = {quote.event for quote in quotes if quote.reason == "searched"}
    first = {quote.event for quote in quotes if goes_first(quote)} - last
    return [q for q in quotes if q.event in first], [q for q in quotes if q.event not in first]


def overhead(transcript: Transcript, name: str, *, has_a_pad: bool) -> int:
    """Return the most that the words around the quotes take, beyond one reminder's frame."""
    words = f"{render.USERS_HEADING} {render.AFTER_A_RULE} Today is Wed 2000-01-01."
    if transcript.past:
        words += render.PAST_HEADING
    if _is_apart(transcript, len(transcript) - 1):
        words += render.frame(name, "", render.DATA_HEADING, render.AFTER_A_RECAP)
    elif has_a_pad:
        words += render.frame(name, "", "", render.AFTER_A_RECAP)
    return transcript.count(f"{words}\n\n\n")
