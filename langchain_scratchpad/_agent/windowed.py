"""Inline placement within a window: cuts a request, and brings back what it needs."""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from langchain_scratchpad._agent.draft import Draft
from langchain_scratchpad._agent.inline import Inline, agent_digest
from langchain_scratchpad._agent.thinking import needs_its_opening
from langchain_scratchpad._prompt.clipping import clip, cost_of
from langchain_scratchpad._prompt.frame import MID_TASK
from langchain_scratchpad._prompt.hosts import last_host, without_imitations
from langchain_scratchpad._prompt.known import read_history
from langchain_scratchpad._prompt.quotes import Quoted
from langchain_scratchpad._prompt.recollection import Recollection
from langchain_scratchpad._prompt.records import Cut, Record, as_runs, read
from langchain_scratchpad._prompt.reminders import Reminders
from langchain_scratchpad._prompt.transcript import fingerprint, text_of
from langchain_scratchpad._prompt.window import Window, counted_back

_TOO_SMALL = (
    "The user's latest message leaves too little of window={tokens} for anything else. It is sent "
    "whole, so the request is larger than the window. Raise the window, or shorten such messages."
)
_CANNOT_FIT = (
    "A request is larger than window={tokens}, as what it must hold does not fit. Raise the window."
)
_FOR_THE_PAD = 0.25  # The most that the pad may take of the room.
_SLACK = 0.1  # The least that a cut leaves free, or the next step would cause another.
_FOR_A_PART = 0.3  # Of the window, for one part of a message that the search tool fetches.
_MAX_PART_BYTES = 40_000
_SAMPLE = "Order A-1009 left the Leeds depot on 14 May, and is due on Friday. " * 4


@dataclass(frozen=True)
class Windowing:
    """`window=`, and what it needs to know of one model call."""

    tokens: int
    stored: Sequence[AnyMessage]
    """The messages in state, which earlier middleware may have changed in the request."""

    pad_tools: Collection[str]
    warn: Callable[[str], None]


class Windowed:
    """Places one pad in one request."""

    def __init__(
        self,
        draft: Draft,
        reminders: Reminders,
        options: Windowing,
        search_tool: str | None,
        others: Sequence[Inline],
    ) -> None:
        """Measure the request. `others` are the pads that are in it already."""
        self._draft = draft
        self._history = history = draft.messages
        self._options = options
        self._search_tool = search_tool
        self._others = others
        self._genuine = {text for other in others for text in other.texts}
        stored = options.stored
        self._is_the_state = len(history) == len(stored) and all(map(operator.is_, history, stored))
        self._numbers = dict(enumerate(range(1, len(stored) + 1)))
        if not self._is_the_state:
            self._numbers = _numbers(history, stored)

        self._display = display = reminders.display
        self._window = window = Window(options.tokens, history, display, self._prepare)
        for_the_pad = max(int(_FOR_THE_PAD * window.room), 1)
        budget = min(display.max_tokens or for_the_pad, for_the_pad)
        self._reminders = replace(reminders, display=replace(display, max_tokens=budget))
        self._recollection = Recollection(
            history,
            self._numbers,
            window.question,
            window.room,
            display,
            options.pad_tools,
            reminders.vectors,
        )

    def place(self) -> Inline:
        """Keep the last cut while the request fits, and otherwise make a new one."""
        if self._window.is_too_small:
            self._options.warn(_TOO_SMALL.format(tokens=self._options.tokens))
        cut = self._last_cut()
        inline = self._carry_on(cut) if self._window.may_carry_on(cut) else None
        if inline is None or self._excess() > 0:
            cut, inline = self._cut_anew()
            if self._excess() > 0:
                self._options.warn(_CANNOT_FIT.format(tokens=self._options.tokens))
        if cut == self._window.uncut:
            return inline

        fields = {
            "cut": counted_back(cut, len(self._history)),
            "searchable": self._searchable(cut),
            "part_bytes": self._part_bytes(),
        }
        return replace(inline, record=inline.record.model_copy(update=fields))

    def _part_bytes(self) -> int:
        """Return a size that is the same at every call, or parts would skip or repeat text."""
        bytes_per_token = min(len(_SAMPLE) / max(self._display.count(_SAMPLE), 1), 4)
        return min(int(_FOR_A_PART * self._options.tokens * bytes_per_token) + 1, _MAX_PART_BYTES)

    def _last_cut(self) -> Cut:
        for position in reversed(range(len(self._history))):
            message = self._history[position]
            if not isinstance(message, AIMessage):
                continue
            if record := read(Record, message, self._reminders.state_key):
                return counted_back(record.cut, position) if record.cut else self._window.uncut
        return self._window.uncut

    def _carry_on(self, cut: Cut) -> Inline | None:
        """Add to the last request, or return `None` if its reminders must be withdrawn."""
        draft = self._draft
        draft.messages = self._window.show(cut)
        reminders = self._reminders.for_request(draft.messages)
        known = read_history(draft.messages, reminders.state_key)
        is_stale = reminders.need_fresh_start(known, agent_digest(draft))
        is_stale = is_stale or self._recollection.has_changed(known.quoted)
        if cut == self._window.uncut:
            if is_stale:
                return Inline.afresh(draft, reminders, reminders.fresh_start())
            return Inline.carry_on(draft, reminders, known, Quoted())
        if is_stale or not known.reminders:
            return None

        quoted = Quoted()
        if self._window.question == len(self._history) - 1:
            said = "\n".join(record.text for _, record in known.reminders)
            quoted = self._recollection.for_a_question(self._shown_whole(cut), said)
        return Inline.carry_on(draft, reminders, known, quoted)

    def _cut_anew(self) -> tuple[Cut, Inline]:
        draft, window = self._draft, self._window
        draft.messages = self._history
        reminders = self._reminders.for_request(self._history)
        # The other pads' reminders are about to be cut, and then given anew.
        for_others = sum(self._size(other.reminders) for other in self._others)
        for_pads = for_others + self._size(reminders)
        cut = window.choose(for_pads, keep_opening=needs_its_opening(draft, window.question))
        messages = window.show(cut)
        if cut.start == len(self._history) and window.question != cut.start - 1:
            reminders = replace(reminders, footer=MID_TASK)
        elif last_host(messages) != len(messages) - 1:
            reminders = self._reminders.for_request(messages)

        draft.messages = messages
        free = -self._excess() - for_pads
        another_step = min(1.1 * window.last_step_cost(cut), 0.6 * free)
        budget = free - int(max(_SLACK * window.room, another_step))
        shown = self._shown_whole(cut)
        in_view = "\n".join(
            f"{text_of(each)} {getattr(each, 'tool_calls', '')}" for each in messages
        )
        while True:  # The frame takes room too, and a counter need not be additive.
            quoted = self._recollection.after_a_cut(shown, in_view, max(budget, 0))
            draft.messages = list(messages)
            inline = Inline.afresh(draft, reminders, reminders.fresh_start(quoted))
            excess = self._excess() + for_others
            if excess <= 0 or not quoted.text:
                return cut, inline
            budget = min(budget, self._display.count(quoted.text)) - excess

    def _prepare(self, position: int, cap: int) -> AnyMessage:
        message = without_imitations(self._history[position], self._genuine)
        if not cap or not isinstance(message, ToolMessage):
            return message
        way_to_the_rest = ""
        is_ours = message.name in self._options.pad_tools
        if self._search_tool and self._is_as_stored(position) and not is_ours:
            number = self._numbers[position]
            way_to_the_rest = f' For all of it, ask {self._search_tool} for "message {number}".'
        return clip(message, cap, self._display, way_to_the_rest)

    def _shown_whole(self, cut: Cut) -> set[int]:
        return set(self._window.positions(cut)).difference(self._window.clipped(cut))

    def _searchable(self, cut: Cut) -> list[int]:
        """Return the stored messages that we have hidden, and that nobody else had changed."""
        shown = self._shown_whole(cut)
        hidden = [at for at in range(min(cut.end, len(self._history))) if at not in shown]
        if self._is_the_state:
            return as_runs(at + 1 for at in hidden)
        return as_runs(sorted(self._numbers[at] for at in hidden if self._is_as_stored(at)))

    def _is_as_stored(self, position: int) -> bool:
        if position not in self._numbers:
            return False
        message, stored = self._history[position], self._options.stored[self._numbers[position] - 1]
        if message is stored:
            return True
        return fingerprint(message) in (
            fingerprint(stored),
            fingerprint(without_imitations(stored, ())),
        )

    def _size(self, reminders: Reminders) -> int:
        return self._display.count(reminders.fresh_start().text) + 2

    def _excess(self) -> int:
        total = sum(cost_of(message, self._display) for message in self._draft.messages)
        return total - self._window.limit


def _numbers(history: Sequence[AnyMessage], stored: Sequence[AnyMessage]) -> dict[int, int]:
    """Number a request's messages by their place in state, from 1, if they have one."""
    by_id = {message.id: number for number, message in enumerate(stored, 1) if message.id}
    return {at: by_id[message.id] for at, message in enumerate(history) if message.id in by_id}
