"""The input's price under each way of keeping a history short: `python -m benchmarks.price FOLDER`.

Recorded conversations are replayed with their times, and priced by Claude's rule for its cache.
Every way has a breakpoint after the system prompt and one at the end, as
`AnthropicPromptCachingMiddleware` sets them.
"""

import argparse
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from langchain_core.messages import AnyMessage

from benchmarks import datasets, rivals
from benchmarks.replay import context_editing
from benchmarks.tables import print_table
from langchain_scratchpad._cli import ways
from langchain_scratchpad._cli.ways import Figures, ModelCall, Needs, Tariff, full_text, replay
from langchain_scratchpad._window.planner import AUTO_SIZE, AUTO_TARGET

_SIZES = AUTO_SIZE, AUTO_TARGET
WAYS: dict[str, Callable[[], ways.Way]] = {
    "The whole history": lambda: ways.whole_history,
    '`window="auto"`': partial(ways.window, "auto"),
    "`window=16_000`": partial(ways.window, 16_000),
    "A trim that cuts rarely": partial(rivals.RareTrim, *_SIZES),
    "`SummarizationMiddleware`": partial(rivals.Summarization, *_SIZES),
    "`ContextEditingMiddleware`": partial(context_editing, AUTO_SIZE),
    "pydantic: `TieredCompaction`": partial(rivals.Pydantic, *_SIZES, summarises=True),
    "pydantic: `ClearToolResults`": partial(rivals.Pydantic, *_SIZES, summarises=False),
}
IN_VIEW = ("User's messages", "Agent's answers", "Edited paths")
_EVERY = 5  # Messages and paths are looked for at every fifth call.


def measure(
    run: Sequence[AnyMessage], way: ways.Way, **options: object
) -> tuple[list[float], Counter]:
    """Return a conversation's bill after each call, and its calls, cuts and what was in view."""
    totals, figures, needs = Counter(), Figures(), Needs(run)
    bills, before = [], []
    for call in replay(run, way, **options):
        sent = [(each.content, getattr(each, "tool_calls", None)) for each in call.request.messages]
        totals.update(price=call.price, calls=1, cuts=int(sent[: len(before)] != before))
        bills.append(totals["price"] + getattr(way, "spent", 0))
        figures.add(call, needs)
        before = sent
        if totals["calls"] % _EVERY == 0:
            shown = " ".join(_words(full_text(each)) for each in call.request.messages)
            for name, text in _wanted(call):
                totals.update({(name, "wanted"): 1, (name, "shown"): int(_words(text) in shown)})
    totals["Values", "wanted"] = figures.wanted["values"]
    totals["Values", "shown"] = figures.shown["values"]
    return bills, totals


def _wanted(call: ModelCall) -> Iterator[tuple[str, str]]:
    said, answers, edited = IN_VIEW
    paths = set()
    for message in call.history.messages:
        calls = getattr(message, "tool_calls", [])
        paths |= {each["args"].get("path") for each in calls if each["name"] in ("edit", "write")}
        if message.type in ("human", "ai") and not calls:
            yield said if message.type == "human" else answers, message.text
    yield from ((edited, path) for path in paths if path)


@cache
def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text))


def report(title: str, runs: list[list[AnyMessage]], names: list[str], **options: object) -> None:
    """Print a row for each way."""
    whole = [measure(run, ways.whole_history, **options)[0] for run in runs]

    def row(name: str) -> list[str]:
        bills, totals = zip(*(measure(run, WAYS[name](), **options) for run in runs), strict=True)
        total = sum(totals, Counter())
        price = sum(each[-1] for each in bills) / sum(each[-1] for each in whole)
        dearest = max(map(operator.truediv, chain(*bills), chain(*whole)))
        shares = [
            f"{total[kind, 'shown'] / total[kind, 'wanted']:.0%}" if total[kind, "wanted"] else "-"
            for kind in (*IN_VIEW, "Values")
        ]
        prices = f"{price:.3f}", f"{dearest:.3f}"
        return [name, *prices, f"{100 * total['cuts'] / total['calls']:.1f}", *shares]

    header = ["", "Price", "At its dearest", "Cuts in 100 calls", *IN_VIEW, "Values"]
    print_table(title, header, map(row, names))


def main() -> None:
    """Run the chosen parts."""
    parts = {
        "tuned": lambda folder: list(datasets.pi_sessions(folder))[:1],
        "aside": lambda folder: list(datasets.pi_sessions(folder))[1:],
        "coding": lambda folder: list(datasets.recorded_runs(folder, "mini-swe")),
        "support": lambda folder: list(datasets.recorded_runs(folder, "tau-airline")),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--way", default="", help="only the ways whose name holds this")
    parser.add_argument("--system-tokens", type=int, default=20_000)
    parser.add_argument("--read", type=float, default=0.1, help="the price of a cached token")
    args = parser.parse_args()
    names = [name for name in WAYS if args.way in name]
    if not find_spec("pydantic_ai_harness"):
        print("pydantic-ai-harness is not installed, so its rows are left out.")
        names = [name for name in names if "pydantic" not in name]
    options = {"system_tokens": args.system_tokens, "tariff": Tariff(read=args.read)}
    for part in args.only or parts:
        report(part, parts[part](args.folder), names, **options)


if __name__ == "__main__":
    main()
