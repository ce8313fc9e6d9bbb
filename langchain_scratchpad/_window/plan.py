"""The plan for one request, and its three forms: messages, a record, and an explanation."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple, Protocol

from langchain_core.messages import AnyMessage

from langchain_scratchpad._messages.content import cost_of
from langchain_scratchpad._messages.providers import ANY_PROVIDER, Draft, Provider, provider_of
from langchain_scratchpad._messages.thinking import withhold_stale
from langchain_scratchpad._messages.transcript import Transcript, attach
from langchain_scratchpad._metadata import without_metadata
from langchain_scratchpad._search.ranking import Search
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import terms_of, words_of
from langchain_scratchpad._text import estimate_tokens, lines, paragraphs
from langchain_scratchpad._window.cut import UNCUT, Cut
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import (
    PadLines,
    Quote,
    Reminder,
    by_event,
    quote_lines,
    reminder_text,
)
from langchain_scratchpad._window.record import (
    UNCORRECTED,
    Chain,
    Measured,
    Quoted,
    Rates,
    Record,
    pieces_in,
)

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
_MAX_PART_BYTES = 40_000
_SAMPLE = "Order A-1009 left the Leeds depot on 14 May, and is due on Friday. " * 4


class PadSection(Protocol):
    """Writes the pad's lines, which come first in a reminder. See `_middleware/section.py`."""

    def whole(self) -> PadLines:
        """Return the whole pad's lines, for a request that repeats no earlier reminder."""

    def texts_to_rank(self) -> list[str]:
        """Return the entries to embed and rank, or none if the whole pad fits."""

    def carry_on(self, chain: Chain, host: int | None, agent: str) -> list[PadLines] | None:
        """Return the pad's lines for each earlier reminder and a new one, or `None` if lost."""


class Ceiling(NamedTuple):
    """The tokens that a request may have, after the provider has refused one as too large."""

    tokens: int

    lasts: bool
    """Whether later requests keep to it. A refusal for files says nothing about tokens."""


@dataclass(frozen=True)
class Setup:
    """The options from which a plan is made."""

    size: int | None
    """The window, in tokens. With `None`, nothing is cut, and the plan only places the pad."""

    field: str
    """The key of `response_metadata` under which replies keep their records."""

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
    """The ceilings from earlier refusals in this thread, by the digest of the model's name."""

    keeps_opening: bool = False
    """Whether the provider needs the tool loop's first step."""

    name: str = ""  # In the reminder's tag, to tell one pad's reminders from another's.
    agent: str = ""  # The digest of the system prompt and the tools' names.
    search_tool: str | None = None

    takes_notes: bool = False
    """Whether the model has a tool that writes on the pad."""

    searches: Sequence[Search] = ()
    """What the latest step searched for, where other conversations may have it."""

    pad: Callable[[Transcript, int | None], PadSection] | None = None
    """Gives the pad's section, within a number of tokens if there is one."""

    other_pads: Sequence["Setup"] = ()
    """The setups of the pads already in the request. After a cut each needs room to be shown."""


@dataclass(frozen=True, repr=False)
class Plan:
    """What a model would be sent, and why. Only `messages` and `explain` are public."""

    transcript: Transcript
    setup: Setup
    cut: Cut = UNCUT
    clips: Mapping[int, AnyMessage] = field(default_factory=dict)
    clip_rates: Rates = UNCORRECTED
    earlier: Sequence[Reminder] = ()  # Repeated from earlier requests, to keep the cached prefix.
    earlier_texts: Sequence[str] = ()
    recap: Reminder | None = None
    """After a cut, the quotes that go on a user's message, unless that is the host of `new`."""

    new: Reminder | None = None  # The reminder that this request adds.
    passed_over: Sequence[Quote] = ()  # The quotes that did not fit, for `explain`.

    since: int | None = None
    """The first reply whose request this one carries on from. With none, it is a fresh start."""

    tokens_before: int | None = None
    """If it makes a new cut, what the request would have cost without that."""

    warning: str = ""

    @property
    def messages(self) -> list[AnyMessage]:
        """The request, without any of Claude's thinking that a cut may have made stale."""
        draft = Draft(provider_of(None, self.transcript.messages), [])
        draft.messages = self.messages_for(draft.provider)
        if self.cut != UNCUT:
            withhold_stale(draft)
        return draft.messages

    def explain(self) -> str:
        """Say how the tokens were spent, what became of each message, and why of each quote."""
        return _explain(self)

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
        texts = (reminder_text(each, self.transcript, self.setup.name) for each in new)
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

    def messages_for(self, provider: Provider) -> list[AnyMessage]:
        """Return the request's messages, in the form that a provider takes."""
        field, shown = self.setup.field, []
        start = len(self.transcript) if self.since is None else self.since
        carried_on = range(start, self.new.host if self.new else len(self.transcript))
        for at in self.positions:
            message = self.clips.get(at) or self.transcript.escaped(at)
            record = message.response_metadata.get(field)
            # A server that kept a reply with no record also kept any pad in its system prompt.
            if record is None or at not in carried_on:
                message = resent(message)
            # Other middleware and traces see metadata too, where a pad's old lines may be.
            if isinstance(record, dict) and ("pad" in record or "text" in record):
                message = without_metadata(message, field)
            shown.append(message)
        return self.with_reminders(shown, provider)

    def with_reminders(self, messages: list[AnyMessage], provider: Provider) -> list[AnyMessage]:
        """Return the messages at `positions` with the reminders added."""
        shown, places = list(messages), {position: at for at, position in enumerate(self.positions)}
        hosted = zip((reminder.host for reminder in self.reminders), self.texts, strict=True)
        for host, group in groupby(hosted, key=lambda pair: pair[0]):
            text = paragraphs(*(text for _, text in group))
            at = places[host]
            shown[at] = attach(shown[at], text, keep_json=provider.parses_results)
        return shown

    def record(self) -> Record:
        """Return the record for the reply's metadata, from which later requests repeat this one."""
        transcript, quotes = self.transcript, self.new.quotes if self.new else ()
        can_be_searched = self.cut != UNCUT and transcript.stored is not None
        return Record(
            count=len(self.reminders),
            agent=self.setup.agent,
            at=transcript.now,
            new_day=bool(self.new and self.new.new_day),
            warns=bool(self.new and self.new.warns),
            search_tool=next((each.search_tool for each in (self.recap, self.new) if each), ""),
            pad=(self.new and self.new.pad.record) or {},
            **Quoted.fields_for(quotes, transcript),
            recap=Quoted(**Quoted.fields_for(self.recap.quotes, transcript))
            if self.recap
            else None,
            recap_at=self.recap.host if self.recap else 0,
            mid_task=bool(self.new and self.new.mid_task),
            cut=self.cut,
            size=0 if self.cut == UNCUT else self.setup.size or 0,
            clip_rates=self.clip_rates if self.clips else UNCORRECTED,
            sent=self.measured if self.setup.size and self.setup.estimates else None,
            ceilings=dict(self.setup.ceilings or {}),
            searchable=_searchable(self) if can_be_searched else [],
            part_bytes=_part_bytes(self) if can_be_searched else 0,
        )

    def __repr__(self) -> str:
        shown = f"{len(self.positions):,} of {len(self.transcript):,} messages"
        return f"<Plan: {shown}, {self.tokens:,} tokens>"


def resent(message: AnyMessage) -> AnyMessage:
    """Return a message without its OpenAI response id, so that the whole history is sent.

    With the id, the client would continue the server's copy, whose reminders differ from ours.
    """
    is_kept = str(message.response_metadata.get("id")).startswith("resp_")
    return without_metadata(message, "id") if is_kept else message


def _searchable(plan: Plan) -> list[tuple[int, int]]:
    """Return the ranges in state of cut or clipped messages that no other middleware changed."""
    transcript, whole = plan.transcript, set(plan.positions).difference(plan.clips)
    if transcript.is_the_state:
        edges = [-1, *sorted(at for at in whole if at < plan.cut.end), plan.cut.end]
        return [(before + 1, after) for before, after in pairwise(edges) if before + 1 < after]
    hidden = [at for at in range(plan.cut.end) if at not in whole]
    numbers = (transcript.number(at) for at in hidden if transcript.is_as_stored(at))
    return _ranges_of(sorted(number - 1 for number in numbers if number))


def _ranges_of(positions: Iterable[int]) -> list[tuple[int, int]]:
    """Return rising positions as the start and the end of each run."""
    ranges: list[tuple[int, int]] = []
    for at in positions:
        start = ranges.pop()[0] if ranges and ranges[-1][1] == at else at
        ranges.append((start, at + 1))
    return ranges


def _part_bytes(plan: Plan) -> int:
    """Return the bytes in one part of a fetched message. Parts line up only if it is constant."""
    count = estimate_tokens if plan.setup.estimates else plan.transcript.count
    bytes_per_token = min(len(_SAMPLE) / max(count(_SAMPLE), 1), 4)
    size = POLICY.pad * (plan.setup.size or 0) * bytes_per_token
    return min(int(size) + 1, _MAX_PART_BYTES)


def _explain(plan: Plan) -> str:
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
