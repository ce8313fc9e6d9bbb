"""Adds up what a way costs, and how much of what mattered it keeps in view."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from langchain_core.messages import AnyMessage

from langchain_scratchpad._replay.calls import Call, split
from langchain_scratchpad._transcript.blocks import is_question, text_of
from langchain_scratchpad._transcript.reading import REPLIES
from langchain_scratchpad._window.quotes import by_event, joined

MEASURES = ("users_words", "answered_reply", "latest_results", "values")
_TOKEN = re.compile(r"[A-Za-z0-9_][\w./@-]{2,}[A-Za-z0-9_]")
_ID_PATH_OR_NAME = re.compile(r"[\d_./@]|[a-z][A-Z]")


@dataclass
class Figures:
    """One way's totals, over any number of conversations."""

    price: float = 0
    sent: int = 0
    largest: int = 0
    cuts: int = 0
    wanted: Counter[str] = field(default_factory=Counter)
    shown: dict[str, float] = field(default_factory=lambda: dict.fromkeys(MEASURES, 0))

    def add(self, call: Call, needs: "Needs") -> None:
        """Count a call."""
        self.price += call.price
        self.sent += call.sent
        self.largest = max(self.largest, call.tokens)
        self.cuts += call.is_a_cut
        for name, wanted, shown in needs.of(call):
            self.wanted[name] += wanted
            self.shown[name] += shown

    def in_view(self, measure: str) -> float | None:
        """Return the share that was in view, unless the conversations have none of its kind."""
        return self.shown[measure] / self.wanted[measure] if self.wanted[measure] else None


class Needs:
    """What each call of one conversation needed, as far as the recording tells."""

    def __init__(self, messages: Sequence[AnyMessage]) -> None:
        _, recorded = split(messages)
        self._said: dict[int, int] = {}  # For each of the user's messages, how many came before.
        self._answers: dict[int, int | None] = {}
        self._values: dict[int, set[str]] = {}
        seen: set[str] = set()
        reply = None
        for at, message in enumerate(recorded):
            if is_question(message) and text_of(message):
                self._said[at], self._answers[at] = len(self._said), reply
            elif message.type in REPLIES:
                used = seen.intersection(_TOKEN.findall(_arguments(message)))
                self._values[at] = set(filter(_ID_PATH_OR_NAME.search, used))
                reply = at if text_of(message) else reply
            seen.update(_TOKEN.findall(full_text(message)))

    def of(self, call: Call) -> Iterator[tuple[str, int, float]]:
        """Yield each measure, with how many things were wanted and how much of them was shown."""
        asked, is_all = call.history.question or 0, call.request.whole is None
        shares, said, reply = _shares_in(call), self._said.get(asked, 0), self._answers.get(asked)
        earlier = (share for at, share in shares.items() if at in self._said and at < asked)
        yield "users_words", said, said if is_all else sum(earlier)
        if reply is not None:
            yield "answered_reply", 1, 1 if is_all else shares.get(reply, 0)
        history, plan = call.history, call.request.plan
        for at in takewhile(history.is_result, reversed(range(len(history)))):
            clipped = min(plan.cost(at) / history.cost(at), 1) if plan and at in plan.clips else 0
            yield "latest_results", 1, 1 if is_all else shares.get(at, clipped)
        if values := self._values.get(len(call.history)):
            text = "" if is_all else "\n".join(map(full_text, call.request.messages))
            yield "values", len(values), sum(is_all or value in text for value in values)


def full_text(message: AnyMessage) -> str:
    """Return a message's text and the arguments of its calls."""
    return f"{message.text}\n{_arguments(message)}"


def _shares_in(call: Call) -> dict[int, float]:
    """Return how much of each message's text is in a request."""
    plan, shares = call.request.plan, {}
    quotes = (quote for each in (plan.reminders if plan else ()) for quote in each.quotes)
    for event, stretches in by_event(quotes).items():
        if not event.part and event.text:
            quoted = sum(end - start for start, end in joined(stretches))
            shares[event.position] = min(quoted / len(event.text), 1)
    return shares | dict.fromkeys(call.request.whole or (), 1)


def _arguments(message: Any) -> str:
    calls = getattr(message, "tool_calls", [])
    return "\n".join(str(value) for call in calls for value in call["args"].values())
