"""`make bench`: runs the cost and survival benchmarks and prints Markdown tables."""

import argparse
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from tqdm import tqdm

from benchmarks import growth, overhead, storage, stored, survival
from benchmarks.tables import print_table
from benchmarks.talk import Talk
from langchain_scratchpad import DeltaMessagesState, ScratchpadMiddleware
from langchain_scratchpad.testing import ScriptedChatModel
from tests.postgres import find_binaries, running_server
from tests.savers import open_saver

Costs = dict[tuple[str, int], dict[str, storage.Cost]]


def _storage(sizes: list[int], plot: str | None) -> None:
    if find_binaries() is None:
        print("PostgreSQL's server is not installed, so only SQLite is measured.")
    with running_server() if find_binaries() else nullcontext() as postgres:
        costs = storage.measure(sizes, postgres)

    for database in dict.fromkeys(database for database, _ in costs):
        rows = []
        for name in storage.VARIANTS:
            cells = []
            for size in sizes:
                cost, floor = costs[database, size].get(name), costs[database, size]["floor"]
                if cost is None:
                    cells.append("skipped: quadratic")
                else:
                    time = f"{cost.step_ms:.2f} ms ({cost.step_ms / floor.step_ms:.2f}x)"
                    cells.append(f"{time}, {cost.megabytes:.1f} MB, load {cost.load_ms:.1f} ms")
            rows.append([name, *cells])
        print_table(database, ["", *(f"{size:,} notes" for size in sizes)], rows)
    if plot:
        _plot(costs, plot)


def _plot(costs: Costs, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    sqlite = {size: found for (database, size), found in costs.items() if database == "SQLite"}
    panels = (("step_ms", "ms a step", "linear"), ("megabytes", "MB stored", "log"))
    for axes, (field, label, scale) in zip(figure.subplots(1, 2), panels, strict=True):
        for name in ("floor", "list", "deepagents files", "default", "delta"):
            points = {size: getattr(at[name], field) for size, at in sqlite.items() if name in at}
            style = "o-" if name in ("default", "delta") else ".--"
            axes.plot(list(points), list(points.values()), style, label=name)
        axes.set(xscale="log", yscale=scale, xlabel="notes, on SQLite", ylabel=label)
        axes.set_ylim(bottom=0 if scale == "linear" else None)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def _overhead() -> None:
    rows = []
    with tqdm(total=4, desc="overhead", leave=False) as bar:
        for is_stored in (True, False):
            times = overhead.turn_ms(stored=is_stored)
            for name in ("default", "delta") if is_stored else ("default",):
                where = f"SQLite, {name}" if is_stored else "no checkpointer"
                extra = times[name] - times["idle"]
                rows.append(
                    [f"A turn, {where}", f"+{extra:.1f} ms, {times[name] / times['idle']:.2f}x"]
                )
            bar.update()
        (short, small), (long, large) = map(overhead.lone_pad, (100_000, 1_000_000))
        bar.update()
        rows += [
            ["State after 1,000 rewrites of 2 kB", f"{overhead.rewrites_kb():.1f} kB"],
            ["Importing `Scratchpad`", f"{overhead.import_ms():.0f} ms"],
        ]
        placements = ("inline", "system")
        shares = [
            [size, *(f"{overhead.repeated_prefix(at, size):.1%}" for at in placements)]
            for size in (40, 80, 200)
        ]
    print_table("Overhead", ["", "Measured"], rows)
    print(
        f"\nA lone pad: 100,000 changes take {short:.2f} s and peak at {small:.0f} kB; "
        f"1,000,000 take {long:.2f} s and peak at {large:.0f} kB."
    )
    print_table("Repeated prefix", ["characters a note", *placements], shares)


def _long_thread() -> None:
    def megabytes(middleware: list[Any], **options: Any) -> str:
        talk = Talk(0)
        model = ScriptedChatModel(script=lambda _: talk.text(230))
        with tempfile.TemporaryDirectory() as folder:
            with open_saver(f"{folder}/db") as saver:
                agent = create_agent(model, middleware=middleware, checkpointer=saver, **options)
                for _ in range(200):
                    agent.invoke({"messages": talk.text(30)}, {"configurable": {"thread_id": "1"}})
            return f"{Path(folder, 'db').stat().st_size / 1e6:.1f} MB"

    window = [ScratchpadMiddleware(window=4000)]
    rows = [
        ["No middleware", megabytes([])],
        ["`window=`", megabytes(window)],
        ["`window=`, messages as changes", megabytes(window, state_schema=DeltaMessagesState)],
    ]
    print_table("A SQLite file after 200 turns of 520 tokens", ["", "Size"], rows)


def _survival() -> None:
    rows = [
        [name, *(survival.outcome(scenario, keeper) for scenario in survival.SCENARIOS)]
        for name, keeper in tqdm(survival.KEEPERS.items(), desc="survival", leave=False)
    ]
    print_table("Survival", ["", *(scenario.__name__ for scenario in survival.SCENARIOS)], rows)


def main() -> None:
    """Run the chosen benchmarks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=("storage", "overhead", "survival", "window", "growth", "store")
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--plot", metavar="PNG", help="also plot cost against notes")
    args = parser.parse_args()
    parts = {
        "storage": lambda: _storage(args.sizes, args.plot),
        "overhead": _overhead,
        "survival": _survival,
        "window": _long_thread,
        "growth": growth.report,
        "store": stored.report,
    }
    for name, part in parts.items():
        if args.only in (None, name):
            part()


main()
