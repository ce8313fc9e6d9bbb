"""CPU time and memory of turns and commands, beside LangChain's middleware and a release."""

import argparse
import compileall
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from langchain_core.messages import messages_to_dict

from benchmarks.tables import print_table
from benchmarks.talk import Talk
from tests.postgres import running_server

ROOT = Path(__file__).parents[1]
_WORKER = """
import json, sys
checkout, name, *args = json.loads(sys.argv[1])
sys.path.insert(0, checkout)
import langchain_scratchpad
del sys.path[0]
from benchmarks import timed
print(json.dumps(getattr(timed, name)(*args)))
"""
_RIVALS = {"none": "No middleware", "summary": "Summarization", "editing": "ContextEditing"}
_OURS = {"window": "`window=`", "wrap": "`Window.wrap`", "remember": "`remember=True`"}
# A title, the measurement with its arguments, and which of its figures to show.
_TURNS = [
    ("A short chat", ["short_chat"], ["warm"]),
    ("130,000 tokens", ["long_chat", 130_000, 41], ["warm", "mean", "first"]),
    ("130,000 tokens, async", ["long_chat", 130_000, 41, "async"], ["warm"]),
    ("130,000 tokens, SQLite", ["long_chat", 130_000, 21, "SQLite"], ["warm"]),
    ("130,000 tokens, 30 threads in turn", ["many_chats", 30], ["warm"]),
    ("1,300,000 tokens", ["long_chat", 1_300_000, 21], ["warm", "mean", "first"]),
    ("A tool loop, 500,000 tokens", ["tool_loop", 100], ["warm", "mean"]),
]


def _measure(checkout: Path, *call: Any) -> dict[str, float]:
    given = json.dumps([str(checkout), *call])
    return json.loads(subprocess.check_output([sys.executable, "-c", _WORKER, given], cwd=ROOT))


def _cell(figures: list[float]) -> str:
    """Format this checkout's figure, with the other's in brackets."""
    ours, *others = (f"{each:,.0f}" if each >= 20 else f"{each:.1f}" for each in figures)
    return ours + "".join(f" ({each})" for each in others)


def _turns(checkouts: list[Path], rounds: int) -> None:
    rows, ways = [], _RIVALS | _OURS
    for title, (name, *args), figures in _TURNS:
        runs = {(way, at): [] for way in ways for at in (checkouts if way in _OURS else [ROOT])}
        for _ in range(rounds):
            for way, checkout in runs:
                runs[way, checkout].append(_measure(checkout, name, way, *args))
        for figure in figures:
            medians = {key: statistics.median(run[figure] for run in runs[key]) for key in runs}
            cells = (_cell([medians[key] for key in runs if key[0] == way]) for way in ways)
            rows.append([f"{title}: {figure}", *cells])
    print_table("A turn, in ms", ["", *ways.values()], rows)


def _conversations(checkouts: list[Path], rounds: int) -> Iterator[list[str]]:
    runs: dict[Path, list[dict[str, float]]] = {each: [] for each in checkouts}
    with running_server() as server:
        urls = {each: server.new_database() for each in checkouts}
        for checkout, url in urls.items():
            _measure(checkout, "store_conversations", url)
        for checkout in checkouts * rounds:
            runs[checkout].append(_measure(checkout, "new_conversations", urls[checkout]))
    for figure in "first", "warm":
        medians = [statistics.median(run[figure] for run in each) for each in runs.values()]
        yield [f"1,000 conversations on PostgreSQL: {figure}, ms", _cell(medians)]


def _commands(checkouts: list[Path], _: int) -> Iterator[list[str]]:
    def seconds(checkout: Path, *command: str) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        arguments = [sys.executable, "-m", "langchain_scratchpad", *command, "--window", "8000"]
        subprocess.run(arguments, cwd=checkout, capture_output=True, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    with tempfile.TemporaryDirectory() as folder:
        for tokens in 130_000, 1_300_000:
            path = Path(folder, "chat.json")
            path.write_text(json.dumps(messages_to_dict(Talk(0).history(tokens))))
            for command in "replay", "explain":
                times = [seconds(each, command, str(path)) for each in checkouts]
                yield [f"`{command}`, {tokens:,} tokens, s", _cell(times)]


def _space(checkouts: list[Path], _: int) -> Iterator[list[str]]:
    def size(checkout: Path, way: str) -> float:
        return _measure(checkout, "checkpoint_bytes", way)["bytes"]

    ratios = [size(each, "remember") / size(each, "window") for each in checkouts]
    yield ["Checkpoint bytes on SQLite, with `remember` over without", _cell(ratios)]
    grown = [_measure(each, "memory", 2000) for each in checkouts]
    for users in grown[0]:
        yield [f"Memory after {users} users, MB", _cell([each[users] for each in grown])]


def main() -> None:
    """Print the tables."""
    others: dict[str, Callable[[list[Path], int], Iterator[list[str]]]] = {
        "conversations": _conversations,
        "commands": _commands,
        "space": _space,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="a checkout to compare with")
    parser.add_argument("--only", choices=("turns", *others))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    checkouts = [ROOT, *([args.against.resolve()] if args.against else [])]
    for checkout in checkouts:
        if not (checkout / "langchain_scratchpad").is_dir():
            parser.error(f"{checkout} is not a checkout of this project")
        compileall.compile_dir(checkout / "langchain_scratchpad", quiet=1)  # As pip would.

    if args.only in (None, "turns"):
        _turns(checkouts, args.rounds)
    chosen = (measure for name, measure in others.items() if args.only in (None, name))
    if rows := [row for measure in chosen for row in measure(checkouts, args.rounds)]:
        print_table("Other interfaces", ["", "Measured"], rows)


if __name__ == "__main__":
    main()
