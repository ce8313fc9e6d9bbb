"""The plan: all that is decided about one request, and its explanation for a developer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from langchain_core.messages import AnyMessage

from langchain_scratchpad._messages.content import cost_of
from langchain_scratchpad._messages.providers import ANY_PROVIDER, Draft, Provider, provider_of
from langchain_scratchpad._messages.thinking import withhold_stale
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._search.query import Search
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import terms_of, words_of
from langchain_scratchpad._text import estimate_tokens, lines, paragraphs
from langchain_scratchpad._window import render
from langchain_scratchpad._window.cut import UNCUT, Cut
from langchain_scratchpad._window.quotes import Quote, by_event, quote_lines
from langchain_scratchpad._window.record import UNCORRECTED, Chain, Measured, Rates, pieces_in

_REASONS = {
    "question": "it bears on message {asked}",
    "searched": "the search tool found it",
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


class PadLines(NamedTuple):
    """The pad's part of a reminder, and what a record is to keep of it."""

    text: str = ""
    record: dict[str, Any] | None = None


class PadSection(Protocol):
    """The section that stands first in a reminder, under the middleware."""

    def whole(self) -> PadLines:
        """Return the whole pad's lines, for a request that repeats no earlier reminder."""

    def texts_to_rank(self) -> list[str]:
        """Return the entries to embed and rank, or none if the whole pad fits."""

    def carry_on(self, chain: Chain, host: int | None, agent: str) -> list[PadLines] | None:
        """Return the pad's lines for each earlier reminder and a new one, or `None` if lost."""


class Ceiling(NamedTuple):
    """The tokens that a request may have after a refusal."""

    tokens: int

    lasts: bool
    """Whether later requests keep to it. A refusal for files says nothing about tokens."""


@dataclass(frozen=True)
class Setup:
    """The options from which a plan is made."""

    size: int | None
    """With none, nothing is cut, and the plan only places the pad."""

    field: str
    """Where replies keep their records."""

    vectors: Vectors | None = None
    keep_tools: Collection[str] = ()
    provider: Provider = ANY_PROVIDER

    estimates: bool = False
    """Whether tokens are our estimate, which the replies' usage may correct."""

    target: int | None = None
    """The size that a new cut aims for, if that is less than the policy's share of `size`."""

    is_cold: bool = False
    """Whether the provider's cache is known to have expired, so that a cut now costs nothing."""

    ceiling: Ceiling | None = None
    """The size to stay under, as the provider has just refused a larger request."""

    ceilings: Mapping[str, int] | None = None
    """Those of the whole thread, by the digest of the model's name."""

    keeps_opening: bool = False
    """Whether the provider needs the tool loop's first step."""

    name: str = ""
    agent: str = ""
    search_tool: str | None = None

    takes_notes: bool = False
    """Whether the model has a tool that writes on the pad."""

    searches: Sequence[Search] = ()
    """What the latest step searched for, where other conversations may have it."""

    pad: Callable[[Transcript, int | None], PadSection] | None = None
    """Gives the pad's section, within a number of tokens if there is one."""

    other_pads: Sequence[Setup] = ()
    """Those that are in the request already. After a cut they need room to start afresh."""


class Reminder(NamedTuple):
    """What is added to the message at `host`."""

    host: int
    pad: PadLines = PadLines()
    quotes: Sequence[Quote] = ()
    mid_task: bool = False
    is_recap: bool = False

    now: datetime | None = None
    """When it was first shown."""

    new_day: bool = False

    warns: bool = False
    """Whether it says that a cut is near."""

    search_tool: str = ""
    """The tool that it names for what is left out."""

    @property
    def has_users_words(self) -> bool:
        return any(each.event.is_the_users and not each.event.origin for each in self.quotes)

    def tells_the_day(self, transcript: Transcript) -> bool:
        days = (transcript.other_day(quote.event.position, self.now) for quote in self.quotes)
        return self.new_day or any(days)


@dataclass(frozen=True, repr=False)
class Plan:
    """What a model would be sent, and why. Only `messages` and `explain` are public."""

    transcript: Transcript
    setup: Setup
    cut: Cut = UNCUT
    clips: Mapping[int, AnyMessage] = field(default_factory=dict)
    clip_rates: Rates = UNCORRECTED
    earlier: Sequence[Reminder] = ()
    earlier_texts: Sequence[str] = ()
    recap: Reminder | None = None
    """After a cut, the quotes that go on a user's message, unless that is the host of `new`."""

    new: Reminder | None = None
    passed_over: Sequence[Quote] = ()

    since: int | None = None
    """The first reply whose request this one carries on from. With none, it is a fresh start."""

    tokens_before: int | None = None
    """If it makes a new cut, what the request would have cost without that."""

    warning: str = ""

    @property
    def messages(self) -> list[AnyMessage]:
        """The request, without any of Claude's thinking that a cut may have made stale."""
        draft = Draft(provider_of(None, self.transcript.messages), [])
        draft.messages = render.messages_of(self, draft.provider)
        if self.cut != UNCUT:
            withhold_stale(draft)
        return draft.messages

    def explain(self) -> str:
        """Say how the tokens were spent, what became of each message, and why of each quote."""
        return explain(self)

    @property
    def reminders(self) -> list[Reminder]:
        return [*self.earlier, *filter(None, (self.recap, self.new))]

    @cached_property
    def positions(self) -> list[int]:
        return self.cut.positions(self.transcript)

    @cached_property
    def texts(self) -> list[str]:
        """The text of each reminder."""
        new = filter(None, (self.recap, self.new))
        texts = (render.text_of(each, self.transcript, self.setup.name) for each in new)
        return [*self.earlier_texts, *texts]

    @cached_property
    def tokens(self) -> int:
        reminders = sum(self.transcript.count(f"{text}\n\n") for text in self.texts)
        return reminders + sum(map(self.cost, self.positions))

    @property
    def measured(self) -> Measured:
        """The request's size in the measures that `Rates` weighs."""
        texts = [f"{text}\n\n" for text in self.texts]

        def take_down(text: str) -> int:
            texts.append(text)
            return 0

        read = filter(self.transcript.cost, self.positions)
        shown = (self.clips.get(at) or self.transcript.messages[at] for at in read)
        fixed = sum(cost_of(message, take_down) for message in shown)
        return Measured(sum(map(estimate_tokens, texts)), sum(map(pieces_in, texts)), fixed)

    def cost(self, position: int) -> int:
        """Return the tokens of a message as it is shown, without any reminder."""
        if position in self.clips:
            return cost_of(self.clips[position], self.transcript.count)
        return self.transcript.cost(position)

    def __repr__(self) -> str:
        shown = f"{len(self.positions):,} of {len(self.transcript):,} messages"
        return f"<Plan: {shown}, {self.tokens:,} tokens>"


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
