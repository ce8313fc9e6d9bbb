"""A plan in words, for a developer."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from langchain_scratchpad._search.words import terms_of, words_of
from langchain_scratchpad._text.layout import lines, paragraphs
from langchain_scratchpad._window.quotes import Quote, by_event, quote_lines

if TYPE_CHECKING:
    from langchain_scratchpad._window.plan import Plan, Reminder

_REASONS = {
    "question": "it bears on message {asked}",
    "answered": "the user is answering it",
    "agreed": "a terse message of the user's answers it",
    "next": "it is the user's next message after a quote, and may answer it or take it back",
    "said": "all of the user's words fit",
    "rule": "it reads as a standing rule",
    "latest": "it is the user's first message or one of their latest",
    "prose": "the agent's words and its subagents' reports stay while there is room",
    "kept": "it is meant to outlast a cut",
    "step": "it is of the latest step, which was too large to keep",
    "record": "it is one of the latest results in JSON, whose ids a later call may need",
    "edit": "it is the latest edit of its path",
    "call": "it is one of the latest calls of its kind, or how that ended",
}
_SHOWN_CHARS = 80
_SHOWN_WORDS = 6


def explain(plan: Plan) -> str:
    """Return how the tokens were spent, what became of each message, and why of each quote."""
    summary = f"The request has {plan.tokens:,} tokens, in a window of {plan.setup.size:,}."
    if plan.tokens_before is not None:
        summary += f" It is newly cut, from {plan.tokens_before:,}."
    quoted = [(quote, each) for each in plan.reminders for quote in each.quotes]
    taken = {quote[:3] for quote, _ in quoted}
    left = {quote[:3]: quote for quote in plan.passed_over if quote[:3] not in taken}
    missed = [(quote, None) for quote in left.values()]
    parts = {
        "Tokens": list(_tokens(plan)),
        "Messages": list(_messages(plan)),
        "Quotes": [_why(plan, *each) for each in sorted(quoted, key=lambda each: each[0])],
        "Next in line, but there was no room": [_why(plan, *each) for each in missed],
    }
    tables = (lines(f"{title}:", *rows) for title, rows in parts.items() if rows)
    return paragraphs(lines(summary, plan.warning), *tables)


def _tokens(plan: Plan) -> Iterator[str]:
    transcript = plan.transcript
    quoted = (quote_lines(transcript, by_event(each.quotes), each.now) for each in plan.reminders)
    quotes = sum(transcript.count(lines(*each)) for each in quoted)
    messages, clipped = sum(map(plan.cost, plan.positions)), sum(map(plan.cost, plan.clips))
    spent = {
        "messages kept whole": messages - clipped,
        "clipped results": clipped,
        "quotes": quotes,
        "the words around the quotes": plan.tokens - messages - quotes,
        "free": max((plan.setup.size or 0) - plan.tokens, 0),
    }
    return (f"{tokens:>9,}  {name}" for name, tokens in spent.items() if tokens)


def _messages(plan: Plan) -> Iterator[str]:
    fates = dict.fromkeys(plan.positions, "kept") | dict.fromkeys(plan.clips, "clipped")
    for fate, group in groupby(range(len(plan.transcript)), lambda at: fates.get(at, "cut")):
        run = list(group)
        numbers = f"{run[0] + 1}-{run[-1] + 1}" if len(run) > 1 else run[0] + 1
        size = f"{sum(map(plan.transcript.cost, run)):,} tokens"
        if fate == "clipped":
            size += f", to {sum(map(plan.cost, run)):,}"
        yield f"{numbers:>9}  {fate}: {size}"


def _why(plan: Plan, quote: Quote, reminder: Reminder | None) -> str:
    text, why = quote.event.text[quote.start : quote.end], reason_for(plan, quote, reminder)
    return row(quote.event.position, quote.event.speaker, text, f"because {why}")


def row(position: int, speaker: str, text: str, remark: str) -> str:
    """Return the start of a text after its message's number, and a remark under it."""
    flat = " ".join(text.split())
    shown = flat if len(flat) <= _SHOWN_CHARS else f"{flat[:_SHOWN_CHARS]}…"
    return f"{position + 1:>9}  {speaker}: {shown!r}\n{'':11}{remark}"


def reason_for(plan: Plan, quote: Quote, reminder: Reminder | None) -> str:
    """Return why a quote is in a reminder or, given none, why it was offered."""
    text, host = quote.event.text[quote.start : quote.end], len(plan.transcript) - 1
    if reminder:
        host = plan.cut.end - 1 if reminder.is_recap else reminder.host
    users = [
        each for each in plan.transcript.events if each.kind == "user" and each.position <= host
    ]
    why = _REASONS.get(quote.reason, "an earlier request had it")
    why = why.format(asked=users[-1].position + 1 if users else host + 1)
    if quote.reason == "question" and users and quote.event.kind != "call":
        terms = set(terms_of(text))
        words = list(
            dict.fromkeys(w for w in words_of(users[-1].text) if terms.intersection(terms_of(w)))
        )
        why += (
            f", by the words: {', '.join(words[:_SHOWN_WORDS])}"
            if words
            else ", by its meaning or its neighbours"
        )
    return why
