"""`replay`, which compares window sizes, and `explain`, which shows the plan of one call."""

import argparse
import json
import re
import sys
import textwrap
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Literal
from warnings import warn

from langchain_core.messages import AnyMessage

from langchain_scratchpad._cli import ways
from langchain_scratchpad._cli.databases import is_url
from langchain_scratchpad._cli.traces import Conversation, Reading, paths_in, progress, read_source
from langchain_scratchpad._cli.ways import REACH, Figures, model_calls_in, replay, split
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files import as_path, write_atomically
from langchain_scratchpad._messages.content import blocks_of, cost_of, describe_files, text_of
from langchain_scratchpad._messages.reading import all_text_of
from langchain_scratchpad._text import estimate_tokens, lines
from langchain_scratchpad._window.plan import Plan, reason_for, row
from langchain_scratchpad._window.quotes import Quote, is_within
from langchain_scratchpad._window.scores import Scores

_Size = int | Literal["auto"]
_Json = Mapping[str, Any]

WHOLE = "whole history"
_COLUMNS = {
    "Price": "The input's price with Claude's prompt cache, where the whole history is 1.",
    "No cache": "The same, for a model that has no cache.",
    "Largest": "The tokens of the largest request, with the system prompt and tools.",
    "Cuts": "How often the window dropped old messages. Each cut writes the cache anew.",
    "User's words": "The share in view of what the user had said before.",
    "Reply": "The share in view of the reply that the user was answering.",
    "Results": "The share in view of the tool results that had just come in.",
    "Values": "The share in view of the earlier ids, paths and names that the next call used.",
}
_METHOD = (
    "The trim slides at every call, as trim_messages does, so it seldom hits the cache. "
    "Tokens are estimated, and the replies are the recorded ones."
)
_KINDS = {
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

_MAX_PLACES = 20
_MARGIN_CHARS = 25
_THINKING = ("thinking", "reasoning")
_NEVER = "not shown in this form. Calls are quoted in brief, and thinking is never recalled"


def run_replay(args: argparse.Namespace) -> Iterator[str | ScratchpadError]:
    """Compare each size with a trim and with the whole history."""
    output = args.html and _page_path(args.html, args.source)
    conversations = yield from _read(args)
    largest = max(
        sum(cost_of(m, estimate_tokens) for m in split(each.messages)[1]) for each in conversations
    )
    suitable = [size for size in _SIZES if size < largest][-3:] or _SIZES[:1]
    sizes = sorted(set(args.window or [*suitable, "auto"]), key=lambda size: (size == "auto", size))
    compared: dict[str, ways.Way] = {WHOLE: ways.whole_history}
    for size in sizes:
        if size != "auto":
            compared[f"trim to {size}"] = ways.trim(size)
        compared[f"window={size}"] = ways.window(size)

    calls = sum(len(model_calls_in(each.messages)) for each in conversations)
    figures: dict[str, Figures] = defaultdict(Figures)
    page = _Page()
    with progress(None, calls * len(sizes)) as bar:
        for name, messages, _, tools in conversations:
            needs, added = ways.Needs(messages, name), tools + (args.system_tokens or 0)
            if output:
                page.start(name, messages, added)
            for title, way in compared.items():
                for call in replay(messages, way, exact=args.exact, system_tokens=added):
                    figures[title].add(call, needs)
                    bar.update(call.request.plan is not None)
                    if output:
                        page.add(title, call)

    found = summary({"conversations": len(conversations), "calls": calls}, figures, sizes)
    found["system_tokens"] = args.system_tokens
    if args.system_tokens is None and (lacking := _what_they_lack(conversations)):
        found["warning"] = (
            f"The price leaves out {lacking}, so real prices are nearer to 1. "
            "Add those tokens with --system-tokens."
        )
    if largest > REACH and not args.exact:
        found["note"] = (
            f"To save time, quotes were chosen from at most {REACH:,} tokens of each history. "
            "A real window reaches further back. --exact does too."
        )
    yield json.dumps(found, indent=2) if args.json else format_summary(found)
    if output:
        write_atomically(output, page.to_html(found).encode())


def _page_path(name: str, source: str) -> Path:
    """Return where to write the page, or refuse a name that could replace someone's data."""
    path = as_path(name)
    if path.suffix.lower() not in (".html", ".htm"):
        raise ScratchpadError(f"Name the page NAME.html, not {path.name}.")
    if path.exists() and not is_url(source) and any(map(path.samefile, paths_in(source))):
        raise ScratchpadError(f"{name} is one of the files to read. Give the page another name.")
    return path


def _read(args: argparse.Namespace) -> Reading:
    """Return the source's conversations that have a model call."""
    found = yield from read_source(args.source, args.thread, dict(args.scope))
    called = [each for each in found if model_calls_in(each.messages)]
    cause = "no message is from a user or a tool"
    if not called:
        raise ScratchpadError(f"There is no model call to replay: {cause}.")
    if idle := [each.name for each in found if not model_calls_in(each.messages)]:
        left = f"{len(idle)} conversation(s), such as {idle[0]!r}, are left out: {cause}."
        warn(left, RuntimeWarning, 1)
    return called


def _what_they_lack(conversations: list[Conversation]) -> str:
    """Name the fixed part of a request that some conversations were recorded without."""
    counts = {
        "system prompt": sum(not split(each.messages)[0] for each in conversations),
        "tools": sum(
            not each.tool_tokens and any(message.type == "tool" for message in each.messages)
            for each in conversations
        ),
    }
    return " and ".join(f"the {what} of {n:,} conversation(s)" for what, n in counts.items() if n)


def summary(
    counts: Mapping[str, int], figures: Mapping[str, Figures], sizes: list[_Size]
) -> dict[str, Any]:
    """Return all that a replay found, as JSON."""
    whole = figures[WHOLE]

    def row(way: Figures) -> dict[str, Any]:
        return {
            "priced_input": round(way.price),
            "price": round(way.price / whole.price, 3),
            "price_with_no_cache": round(way.sent / whole.sent, 3),
            "largest_request": way.largest_sent,
            "in_view": {name: _rounded(way.in_view(name)) for name in ways.MEASURES},
        }

    windows = []
    for size in sizes:
        window, trim = figures[f"window={size}"], figures.get(f"trim to {size}")
        losses = sorted(window.losses, key=lambda loss: list(_KINDS).index(loss["measure"]))
        own = {"cuts": window.cuts, "trim": trim and row(trim), "losses": losses}
        windows.append({"window": size, **row(window), **own})
    recommended = _advice(windows)
    return {**counts, "whole_history": row(whole), "windows": windows, "recommended": recommended}


def _rows_of(found: _Json) -> list[tuple[str, ...]]:
    """Return a summary's table, with its header."""

    def cells(name: str, row: _Json) -> tuple[str, ...]:
        shares = ("-" if each is None else f"{each:.1%}" for each in row["in_view"].values())
        prices = f"{row['price']:.2f}", f"{row['price_with_no_cache']:.2f}"
        return name, *prices, f"{row['largest_request']:,}", str(row.get("cuts", "-")), *shares

    rows = [("", *_COLUMNS), cells(WHOLE, found["whole_history"])]
    for each in found["windows"]:
        rows += [cells(f"trim to {each['window']}", each["trim"])] if each["trim"] else []
        rows.append(cells(f"window={each['window']}", each))
    return rows


def format_summary(found: _Json) -> str:
    """Return a summary for a terminal."""
    rows, advice = _rows_of(found), found["recommended"]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
    above = "In view".center(sum(widths[-4:]) + 6, "-").rjust(len(table[0]))
    parts = [
        ["{conversations:,} conversation(s), {calls:,} model call(s)".format_map(found)],
        [above, *table],
        [f"{name:14}{meaning}" for name, meaning in _COLUMNS.items()],
        textwrap.wrap(f"{_METHOD} {found.get('note', '')}", _WIDTH),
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


def _losses(row: _Json) -> list[str]:
    lines = [
        f"  {_KINDS[loss['measure']]} {loss['text'][:50]!r}, at call {loss['call']} "
        f"of {loss['conversation']!r}"
        for _, some in groupby(row["losses"], lambda loss: loss["measure"])
        for loss in islice(some, _PRINTED_OF_A_KIND)
    ]
    more = len(row["losses"]) - len(lines)
    rest = [f"  and {more:,} more, which --html and --json list"] * bool(more)
    return [f"Out of view with window={row['window']}:", *lines, *rest] if lines else []


def _advice(windows: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the recommended size, the reason, the line to paste, and a tip for no cache."""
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


def _caveat(row: _Json) -> list[str]:
    share, name = _least(row)
    return [f"It keeps only {share:.1%} of {_NAMES[name]} in view."] if share < _ENOUGH else []


def _least(row: _Json) -> tuple[float, str]:
    """Return a way's smallest share in view, and the name of that measure."""
    shares = ((share, name) for name, share in row["in_view"].items() if share is not None)
    return min(shares, default=(1, ""))


class _Page:
    """The data of the HTML page. A text that many requests share is kept once."""

    def __init__(self) -> None:
        self._conversations: list[dict[str, Any]] = []
        self._texts: dict[str, int] = {}

    def start(self, name: str, messages: Sequence[AnyMessage], unseen_tokens: int) -> None:
        """Begin a conversation. `unseen_tokens` are those of a prompt and tools with no text."""
        prompt, recorded = (
            [(_ROLES.get(each.type, each.type), self._id(_text_of(each))) for each in part]
            for part in split(messages)
        )
        own = {"prompt": prompt, "unseen": unseen_tokens, "messages": recorded}
        self._conversations.append({"name": name, **own, "ways": {}})

    def add(self, way: str, call: ways.ModelCall) -> None:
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
            "columns": _COLUMNS,
            "method": _METHOD,
            "kinds": _KINDS,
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


def run_explain(args: argparse.Namespace) -> Iterator[str | ScratchpadError]:
    """Print the plan for one call, or say what became of a text."""
    if args.find is not None and not args.find.strip():
        raise ScratchpadError("--find is empty. Give the text to look for.")
    conversations = yield from _read(args)
    if len(conversations) > 1:
        names = ", ".join(repr(each.name) for each in conversations[:3])
        raise ScratchpadError(
            f"{args.source} has {len(conversations)} conversations, such as {names}. "
            "Give one of those names after it."
        )
    ((name, messages, _, tools),) = conversations
    calls = len(model_calls_in(messages))
    if (number := args.call or calls) > calls:
        raise ScratchpadError(f"There is no call {number}. This conversation has {calls}.")
    added = tools + (args.system_tokens or 0)
    replayed = replay(messages, ways.window(args.window), system_tokens=added)
    # A plan carries on from those before it.
    (call,) = deque(progress(islice(replayed, number), number), 1)
    plan = call.request.plan
    assert plan is not None
    yield f"Call {number} of {calls} in {name!r}. Messages count from 1, after any system prompt."
    yield f"With the system prompt and tools, it is sent {call.sent:,} tokens.\n"
    yield plan.explain() if args.find is None else _where_is(args.find, plan, *split(messages))


def _where_is(
    text: str, plan: Plan, prompt: Sequence[AnyMessage], recorded: Sequence[AnyMessage]
) -> str:
    """Return each place of a text, whatever its case and spacing, with what became of it.

    Args:
        recorded: The whole conversation, of which the plan's history is the start.
    """
    forms = (form.split() for form in dict.fromkeys([text, json.dumps(text)[1:-1]]))
    pattern = re.compile(
        "|".join(r"\s+".join(map(re.escape, each)) for each in forms), re.IGNORECASE
    )
    places = sorted(_places(pattern, plan), key=lambda place: not place[1])
    later = [
        at
        for at in range(len(plan.transcript), len(recorded))
        if pattern.search(_all_in(recorded[at]))
    ]
    is_in_the_prompt = any(pattern.search(text_of(each)) for each in prompt)
    if not (places or later or is_in_the_prompt):
        return f"{text!r} is not in this conversation."
    is_shown = is_in_the_prompt or any(shown for _, shown, _ in places)
    more = len(places) - _MAX_PLACES
    return lines(
        f"{text!r} is {'' if is_shown else 'not '}in this request.",
        "It is in the system prompt, which is always sent." * is_in_the_prompt,
        *(said for _, _, said in sorted(places[:_MAX_PLACES])),
        f"It is in {more:,} more place(s)." * (more > 0),
        f"It comes after this call, first in message {later[0] + 1}." if later else "",
    )


def _places(pattern: re.Pattern[str], plan: Plan) -> Iterator[tuple[int, bool, str]]:
    """Yield each position, whether it is shown there, and its lines."""
    transcript, seen = plan.transcript, set()
    scores = Scores(transcript, None, room=sys.maxsize)  # Rank as many passages as any window does.
    for event in transcript.events:
        matches = [Quote(event, *found.span(), "") for found in pattern.finditer(event.text)]
        if matches:
            seen.add(event.position)
            shown = ((each, why) for each in matches if (why := _why_shown(each, pattern, plan)))
            match, why = next(shown, (matches[0], ""))
            around = event.text[max(match.start - _MARGIN_CHARS, 0) : match.end + _MARGIN_CHARS]
            verdict = f"shown: {why}" if why else f"not shown: {_why_not(match, plan, scores)}"
            yield event.position, bool(why), row(event.position, event.speaker, around, verdict)
    is_anywhere = any(pattern.search(_all_in(each)) for each in plan.messages)
    for at, message in enumerate(transcript.messages):
        if at not in seen and (found := pattern.search(_all_in(message))):
            is_kept = is_anywhere and at in plan.positions and at not in plan.clips
            verdict = "shown: the message is kept whole" if is_kept else _NEVER
            yield at, is_kept, row(at, message.type, found[0], verdict)


def _all_in(message: AnyMessage) -> str:
    """Return a message's text, its thinking, and its calls as JSON."""
    thoughts = (str(block.get(name, "")) for block in blocks_of(message) for name in _THINKING)
    calls = getattr(message, "tool_calls", [])
    written = (
        f"{each['name']} {json.dumps(each['args'], ensure_ascii=False, default=str)}"
        for each in calls
    )
    return "\n".join([message.text, all_text_of(message), *thoughts, *written])


def _why_shown(match: Quote, pattern: re.Pattern[str], plan: Plan) -> str:
    at = match.event.position
    if at in plan.clips and pattern.search(text_of(plan.clips[at])):
        return "the result is clipped, and this part is kept"
    if at in plan.positions and at not in plan.clips:
        return "the message is kept whole"
    for reminder in plan.reminders:
        quotes = [each for each in reminder.quotes if each.event[:2] == match.event[:2]]
        if is_within(match, ((each.start, each.end) for each in quotes)):
            quote = next(each for each in quotes if _overlap(each, match))
            return f"it is quoted, because {reason_for(plan, quote, reminder)}"
    return ""


def _why_not(match: Quote, plan: Plan, scores: Scores) -> str:
    event = match.event
    fate = "it was clipped out of the result" if event.position in plan.clips else "it was cut"
    quotes = (quote for each in plan.reminders for quote in each.quotes)
    if any(quote.event[:2] == event[:2] for quote in quotes):
        fate += ", and only another part of the message is quoted"
    if any(_overlap(each, match) for each in plan.passed_over):
        return f"{fate}. It was next in line, but there was no room"
    if event.outdated:
        return f"{fate}, and the same call has run again since"
    asked = plan.transcript.question or 0
    if event.position > asked:
        return f"{fate}. Of this turn's earlier steps, only prose and one line for a call come back"
    for rank, quote in enumerate(scores.matches(), 1):
        if _overlap(quote, match):
            return f"{fate}. For message {asked + 1} it ranks at {rank:,}: too low to be quoted"
    return f"{fate}, and it has no telling word of message {asked + 1}. `embeddings=` may find it"


def _overlap(one: Quote, other: Quote) -> bool:
    return one.event[:2] == other.event[:2] and one.start < other.end and other.start < one.end
