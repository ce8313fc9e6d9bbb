"""Adds up what a way costs, and how much of what mattered it keeps in view."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from os.path import commonprefix
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._replay.calls import Call, calls_in, split
from langchain_scratchpad._transcript.blocks import is_question, text_of
from langchain_scratchpad._transcript.reading import REPLIES
from langchain_scratchpad._window.quotes import by_event, joined

MEASURES = ("users_words", "answered_reply", "latest_results", "values")
_TOKEN = re.compile(r"[A-Za-z0-9_][\w./@-]{2,}[A-Za-z0-9_]")
_ID_PATH_OR_NAME = re.compile(r"[\d_./@]|[a-z][A-Z]")
_NAMED_CHARS = 200


class Loss(NamedTuple):
    """Something that a call needed, and was shown only a share of."""

    measure: str
    position: int
    share: float = 0
    value: str = ""


@dataclass
class Figures:
    """One way's totals, over any number of conversations."""

    price: float = 0
    sent: int = 0
    largest: int = 0
    largest_sent: int = 0
    cuts: int = 0
    wanted: Counter[str] = field(default_factory=Counter)
    shown: dict[str, float] = field(default_factory=lambda: dict.fromkeys(MEASURES, 0))

    losses: dict[tuple[Any, ...], dict[str, Any]] = field(default_factory=dict)
    """A window's, as JSON. A message is named once, with the first call that lacked it."""

    def add(self, call: Call, needs: "Needs") -> None:
        """Count a call."""
        self.price += call.price
        self.sent += call.sent
        self.largest = max(self.largest, call.tokens)
        self.largest_sent = max(self.largest_sent, call.sent)
        self.cuts += call.is_a_cut
        for measure, wanted, losses in needs.of(call):
            self.wanted[measure] += wanted
            self.shown[measure] += wanted - sum(1 - each.share for each in losses)
            for loss in losses if call.request.plan else ():
                self._name(loss, call, needs)

    def in_view(self, measure: str) -> float | None:
        """Return the share that was in view, unless the conversations have none of its kind."""
        return self.shown[measure] / self.wanted[measure] if self.wanted[measure] else None

    def _name(self, loss: Loss, call: Call, needs: "Needs") -> None:
        number = needs.numbers[len(call.history)]
        key = needs.name, loss.measure, loss.position, loss.value and (loss.value, number)
        if key in self.losses:
            self.losses[key]["calls"] += 1
        elif text := loss.value or _left_out(call, loss.position):
            self.losses[key] = {
                "conversation": needs.name,
                "call": number,
                "calls": 1,
                "measure": loss.measure,
                "message": loss.position + 1,
                "text": text if len(text) <= _NAMED_CHARS else f"{text[:_NAMED_CHARS]}…",
            }


class Needs:
    """What each call of one conversation needed, as far as the recording tells."""

    def __init__(self, messages: Sequence[AnyMessage], name: str = "") -> None:
        prompt, recorded = split(messages)
        self.name = name
        self.numbers = {end: number for number, end in enumerate(calls_in(messages), 1)}
        self._prompt = "\n".join(map(full_text, prompt))
        self._answers: dict[int, int | None] = {}  # For each of the user's messages.
        self._values: dict[int, dict[str, int]] = {}  # For each reply, with where each last was.
        seen: dict[str, int] = {}
        reply = None
        for at, message in enumerate(recorded):
            if is_question(message) and text_of(message):
                self._answers[at] = reply
            elif message.type in REPLIES:
                used = filter(_ID_PATH_OR_NAME.search, _TOKEN.findall(_arguments(message)))
                self._values[at] = {value: seen[value] for value in used if value in seen}
                reply = at if text_of(message) else reply
            seen |= dict.fromkeys(_TOKEN.findall(full_text(message)), at)

    def of(self, call: Call) -> Iterator[tuple[str, int, list[Loss]]]:
        """Yield each measure, with how many things were wanted and those not wholly shown."""
        history, is_all = call.history, call.request.whole is None
        asked, shares = history.question or 0, _shares_in(call)
        reply = self._answers.get(asked)
        wanted = {
            "users_words": list(takewhile(lambda at: at < asked, self._answers)),
            "answered_reply": [] if reply is None else [reply],
            "latest_results": list(takewhile(history.is_result, reversed(range(len(history))))),
        }
        for measure, positions in wanted.items():
            lost = [] if is_all else [at for at in positions if shares.get(at, 0) < 1]
            yield measure, len(positions), [Loss(measure, at, shares.get(at, 0)) for at in lost]
        values = self._values.get(len(history), {})
        unseen = {} if is_all else values
        text = "\n".join([self._prompt, *map(full_text, call.request.messages)]) if unseen else ""
        missing = [Loss("values", at, 0, each) for each, at in unseen.items() if each not in text]
        yield "values", len(values), missing


def full_text(message: AnyMessage) -> str:
    """Return a message's text and the arguments of its calls."""
    return f"{message.text}\n{_arguments(message)}"


def _quoted_in(call: Call) -> dict[int, tuple[str, list[tuple[int, int]]]]:
    """Return the text of each message that a request quotes, and the stretches that it has."""
    reminders = call.request.plan.reminders if call.request.plan else ()
    quoted = by_event(quote for each in reminders for quote in each.quotes).items()
    return {e.position: (e.text, joined(some)) for e, some in quoted if not e.part and e.text}


def _shares_in(call: Call) -> dict[int, float]:
    """Return how much of each message's text is in a request."""
    plan = call.request.plan
    clipped = {at: plan.cost(at) / call.history.cost(at) for at in plan.clips} if plan else {}
    quoted = {
        at: sum(end - start for start, end in stretches) / len(text)
        for at, (text, stretches) in _quoted_in(call).items()
    }
    shares = clipped | quoted | dict.fromkeys(call.request.whole or (), 1.0)
    return {at: min(share, 1) for at, share in shares.items()}


def _left_out(call: Call, position: int) -> str:
    """Return the words of a message that a request lacks, on one line."""
    text, stretches = _quoted_in(call).get(position, (text_of(call.history.messages[position]), []))
    if call.request.plan and (clip := call.request.plan.clips.get(position)):
        stretches = [(0, len(commonprefix([text, text_of(clip)])))]  # noqa: RUF071
    edges = [0, *(edge for each in stretches for edge in each), len(text)]
    gaps = (text[start:end].split() for start, end in zip(edges[::2], edges[1::2], strict=True))
    return " … ".join(" ".join(words) for words in gaps if words)


def _arguments(message: Any) -> str:
    calls = getattr(message, "tool_calls", [])
    return "\n".join(str(value) for call in calls for value in call["args"].values())
