"""A replay's figures, as text, JSON and a page that needs no network."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import groupby, islice, takewhile
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._cli.ways import ModelCall, calls_in, split
from langchain_scratchpad._messages.content import describe_files, is_question, text_of
from langchain_scratchpad._messages.reading import REPLIES
from langchain_scratchpad._window.quotes import by_event, joined

MEASURES = ("users_words", "answered_reply", "latest_results", "values")
_TOKEN = re.compile(r"[A-Za-z0-9_][\w./@-]{2,}[A-Za-z0-9_]")
_ID_PATH_OR_NAME = re.compile(r"[\d_./@]|[a-z][A-Z]")
_NAMED_CHARS = 200

Size = int | Literal["auto"]
Row = Mapping[str, Any]
WHOLE = "whole history"
COLUMNS = {
    "Price": "The input's price with Claude's prompt cache, where the whole history is 1.",
    "No cache": "The same, for a model that has no cache.",
    "Largest": "The tokens of the largest request, with the system prompt and tools.",
    "Cuts": "How often the window dropped old messages. Each cut writes the cache anew.",
    "User's words": "The share in view of what the user had said before.",
    "Reply": "The share in view of the reply that the user was answering.",
    "Results": "The share in view of the tool results that had just come in.",
    "Values": "The share in view of the earlier ids, paths and names that the next call used.",
}
METHOD = (
    "The trim slides at every call, as trim_messages does, so it seldom hits the cache. "
    "Tokens are estimated, and the replies are the recorded ones."
)
KINDS = {
    "values": "value",
    "latest_results": "result",
    "answered_reply": "reply",
    "users_words": "user's words",
}
"""The kinds of loss. Those that a call surely needed come first."""

_SIZES = (2000, 4000, 8000, 16_000, 32_000)
_ENOUGH = 0.95  # Of each measure.
_WORTH_A_LOSS = 0.75  # The most that a size which keeps less may cost.
_MARGIN = 0.05  # Of the price. A smaller gain is within the error of estimated tokens.
_NAMES = {
    "users_words": "the user's earlier words",
    "answered_reply": "the replies that the user answered",
    "latest_results": "the results that had just come in",
    "values": "the values that calls used",
}
_NO_WINDOW = "The whole history is cheaper here. Add a window only to stay within a model's limit."
_NOT_WORTH_IT = "Keep the whole history: these sizes save too little for what they leave out."
_PRINTED_OF_A_KIND = 3
_WIDTH = 100

_ROLES = {"human": "user", "ai": "assistant"}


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

    def add(self, call: ModelCall, needs: "Needs") -> None:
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

    def _name(self, loss: Loss, call: ModelCall, needs: "Needs") -> None:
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

    def of(self, call: ModelCall) -> Iterator[tuple[str, int, list[Loss]]]:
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


def _quoted_in(call: ModelCall) -> dict[int, tuple[str, list[tuple[int, int]]]]:
    """Return the text of each message that a request quotes, and the stretches that it has."""
    reminders = call.request.plan.reminders if call.request.plan else ()
    quoted = by_event(quote for each in reminders for quote in each.quotes).items()
    return {e.position: (e.text, joined(some)) for e, some in quoted if not e.part and e.text}


def _shares_in(call: ModelCall) -> dict[int, float]:
    """Return how much of each message's text is in a request."""
    plan = call.request.plan
    clipped = {at: plan.cost(at) / call.history.cost(at) for at in plan.clips} if plan else {}
    quoted = {
        at: sum(end - start for start, end in stretches) / len(text)
        for at, (text, stretches) in _quoted_in(call).items()
    }
    shares = clipped | quoted | dict.fromkeys(call.request.whole or (), 1.0)
    return {at: min(share, 1) for at, share in shares.items()}


def _left_out(call: ModelCall, position: int) -> str:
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


def sizes_for(largest: int) -> list[Size]:
    """Return `"auto"`, and a few sizes that would cut a history of so many tokens."""
    return [*([size for size in _SIZES if size < largest][-3:] or _SIZES[:1]), "auto"]


def in_order(sizes: Iterable[Size]) -> list[Size]:
    """Return each size once, from the smallest to `"auto"`."""
    return sorted(set(sizes), key=lambda size: (size == "auto", size))


def summary(
    counts: Mapping[str, int], figures: Mapping[str, Figures], sizes: list[Size]
) -> dict[str, Any]:
    """Return all that a replay found, as JSON."""
    whole = figures[WHOLE]

    def row(way: Figures) -> dict[str, Any]:
        shares = {name: way.in_view(name) for name in MEASURES}
        return {
            "priced_input": round(way.price),
            "price": round(way.price / whole.price, 3),
            "price_with_no_cache": round(way.sent / whole.sent, 3),
            "largest_request": way.largest_sent,
            "in_view": {name: _rounded(share) for name, share in shares.items()},
        }

    windows = []
    for size in sizes:
        window, trim = figures[f"window={size}"], figures.get(f"trim to {size}")
        losses = sorted(window.losses.values(), key=lambda loss: list(KINDS).index(loss["measure"]))
        own = {"cuts": window.cuts, "trim": trim and row(trim), "losses": losses}
        windows.append({"window": size, **row(window), **own})
    recommended = _advice(windows)
    return {**counts, "whole_history": row(whole), "windows": windows, "recommended": recommended}


def _rows_of(found: Row) -> list[tuple[str, ...]]:
    """Return a summary's table, with its header."""

    def cells(name: str, row: Row) -> tuple[str, ...]:
        shares = ("-" if each is None else f"{each:.1%}" for each in row["in_view"].values())
        prices = f"{row['price']:.2f}", f"{row['price_with_no_cache']:.2f}"
        return name, *prices, f"{row['largest_request']:,}", str(row.get("cuts", "-")), *shares

    rows = [("", *COLUMNS), cells(WHOLE, found["whole_history"])]
    for each in found["windows"]:
        rows += [cells(f"trim to {each['window']}", each["trim"])] if each["trim"] else []
        rows.append(cells(f"window={each['window']}", each))
    return rows


def as_text(found: Row) -> str:
    """Return a summary for a terminal."""
    rows, advice = _rows_of(found), found["recommended"]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
    above = "In view".center(sum(widths[-4:]) + 6, "-").rjust(len(table[0]))
    parts = [
        ["{conversations:,} conversation(s), {calls:,} model call(s)".format_map(found)],
        [above, *table],
        [f"{name:14}{meaning}" for name, meaning in COLUMNS.items()],
        textwrap.wrap(f"{METHOD} {found.get('note', '')}", _WIDTH),
        *(_losses(each) for each in found["windows"] if each["window"] == advice["window"]),
        textwrap.wrap(found.get("warning", ""), _WIDTH, break_on_hyphens=False),
        [advice["why"]],
        [f"    {advice['line']}"] if advice["line"] else [],
        [advice["tip"]] if advice["tip"] else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _rounded(share: float | None) -> float | None:
    """Round a share, but never up to 100% if something was lost."""
    return share and (min(round(share, 3), 0.999) if share < 1 else 1.0)


def _losses(row: Row) -> list[str]:
    lines = [
        f"  {KINDS[loss['measure']]} {loss['text'][:50]!r}, at call {loss['call']} "
        f"of {loss['conversation']!r}"
        for _, some in groupby(row["losses"], lambda loss: loss["measure"])
        for loss in islice(some, _PRINTED_OF_A_KIND)
    ]
    more = len(row["losses"]) - len(lines)
    rest = [f"  and {more:,} more, which --html and --json list"] * bool(more)
    return [f"Out of view with window={row['window']}:", *lines, *rest] if lines else []


def _advice(windows: list[dict[str, Any]]) -> dict[str, Any]:
    lines = [_NOT_WORTH_IT if any(row["price"] < 1 for row in windows) else _NO_WINDOW]
    if best := _best(windows, "price"):
        size = '"auto"' if best["window"] == "auto" else f"{best['window']:,} tokens"
        lines = [f"Recommended: {size}, at {best['price']:.2f} of the whole history's price."]
        lines += _caveat(best)
    tips = []
    if (uncached := _best(windows, "price_with_no_cache")) and uncached is not best:
        form = "If your model has no prompt cache, window={window} costs {price_with_no_cache:.2f}."
        tips = [form.format_map(uncached), *_caveat(uncached)]
    line = best and f"ScratchpadMiddleware(window={json.dumps(best['window'])})"
    why, tip = "\n".join(lines), " ".join(tips) or None
    return {"window": best and best["window"], "line": line, "why": why, "tip": tip}


def _best(windows: list[dict[str, Any]], price: str) -> dict[str, Any] | None:
    """Choose the cheapest size that keeps enough in view, or else the one that keeps most.

    Any size must save a larger share of the price than it loses of a measure.
    """
    worthwhile = [
        row
        for row in windows
        if row[price] <= _least(row)[0] - _MARGIN
        and (_least(row)[0] >= _ENOUGH or row[price] <= _WORTH_A_LOSS)
    ]
    return max(
        worthwhile, key=lambda row: (min(_least(row)[0], _ENOUGH), -row[price]), default=None
    )


def _caveat(row: Row) -> list[str]:
    share, name = _least(row)
    return [f"It keeps only {share:.1%} of {_NAMES[name]} in view."] if share < _ENOUGH else []


def _least(row: Row) -> tuple[float, str]:
    shares = ((share, name) for name, share in row["in_view"].items() if share is not None)
    return min(shares, default=(1, ""))


@dataclass
class Page:
    """The data of the HTML page. A text that many requests share is kept once."""

    _conversations: list[dict[str, Any]] = field(default_factory=list)
    _texts: dict[str, int] = field(default_factory=dict)

    def start(self, name: str, messages: Sequence[AnyMessage], unseen_tokens: int) -> None:
        """Begin a conversation. `unseen_tokens` are those of a prompt and tools with no text."""
        prompt, recorded = (
            [(_ROLES.get(each.type, each.type), self._id(_text_of(each))) for each in part]
            for part in split(messages)
        )
        own = {"prompt": prompt, "unseen": unseen_tokens, "messages": recorded}
        self._conversations.append({"name": name, **own, "ways": {}})

    def add(self, way: str, call: ModelCall) -> None:
        """Take down a call: its tokens and, for a window, what became of each message."""
        taken: dict[str, Any] = {"tokens": call.sent}
        if plan := call.request.plan:
            hosts = (each.host for each in plan.reminders)
            taken |= {
                "isCut": call.is_a_cut,
                "length": len(call.history),
                "kept": plan.positions,
                "clips": {at: self._id(_text_of(clip)) for at, clip in plan.clips.items()},
                "reminders": list(zip(hosts, map(self._id, plan.texts), strict=True)),
            }
        self._conversations[-1]["ways"].setdefault(way, []).append(taken)

    def to_html(self, found: dict[str, Any]) -> str:
        """Return the page. Its script writes all text as text, and no text can end the script."""
        data = {
            **found,
            "rows": _rows_of(found),
            "columns": COLUMNS,
            "method": METHOD,
            "kinds": KINDS,
            "chats": self._conversations,
            "texts": list(self._texts),
        }
        template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        return template.replace(
            '"DATA"', json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        )

    def _id(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))


def _text_of(message: AnyMessage) -> str:
    parts = [f"({sent})" if (sent := describe_files(message)) else "", message.text]
    for call in getattr(message, "tool_calls", []):
        arguments = ", ".join(f"{name}={value}" for name, value in call["args"].items())
        parts.append(f"{call['name']}({arguments})")
    return "\n".join(filter(None, parts))
