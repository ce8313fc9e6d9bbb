"""Time and bytes for one 200-character note a step, against the alternatives."""

import operator
import random
import statistics
import string
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from deepagents.backends.utils import create_file_data
from deepagents.middleware.filesystem import FilesystemState
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command
from tqdm import tqdm
from typing_extensions import TypedDict

from langchain_scratchpad import (
    DeltaScratchpadState,
    Scratchpad,
    ScratchpadSaver,
    ScratchpadState,
    ScratchpadValue,
    delta_scratchpad,
)
from tests.savers import open_saver

CONFIG = {"configurable": {"thread_id": "t", "user_id": "u"}, "recursion_limit": 10**6}
STEPS_PER_SLICE = 25


class _Floor(TypedDict):
    last: str


class _List(TypedDict):
    notes: Annotated[list[str], operator.add]


_FilesField = FilesystemState.__annotations__["files"]


class _Files(TypedDict):
    files: _FilesField


class _Often(TypedDict):
    scratchpad: Annotated[ScratchpadValue, delta_scratchpad(snapshot_every=100)]


@dataclass(frozen=True)
class Variant:
    """A way to keep notes."""

    state: type
    write: Callable[[Any, str], dict[str, Any]]
    count: Callable[[Any], int] | None
    wrap: Callable[[Any], Any] = lambda saver: saver
    quadratic: bool = False


def _pad(state: type, **options: Any) -> Variant:
    return Variant(
        state,
        lambda values, note: Scratchpad.from_state(values).add_note(note).to_update(),
        lambda values: len(Scratchpad.from_state(values)),
        **options,
    )


VARIANTS = {
    "floor": Variant(_Floor, lambda _, note: {"last": note}, None),
    "list": Variant(
        _List, lambda _, note: {"notes": [note]}, lambda v: len(v["notes"]), quadratic=True
    ),
    "deepagents files": Variant(
        _Files,
        lambda values, note: {"files": {f"/{len(values['files'])}": create_file_data(note)}},
        lambda values: len(values["files"]),
    ),
    "default": _pad(ScratchpadState, quadratic=True),
    "delta": _pad(DeltaScratchpadState),
    "delta, adapter": _pad(DeltaScratchpadState, wrap=ScratchpadSaver),
    "delta, scoped adapter": _pad(
        DeltaScratchpadState, wrap=partial(ScratchpadSaver, scope=("user_id",))
    ),
    "delta, snapshot_every=100": _pad(_Often),
}


@dataclass(frozen=True)
class Cost:
    """Milliseconds a step, megabytes stored, and milliseconds to load."""

    step_ms: float
    megabytes: float
    load_ms: float


def _graph(variant: Variant, notes: list[str], saver: Any) -> Any:
    left = notes[::-1]

    def write(values: Any) -> Command[Any]:
        return Command(update=variant.write(values, left.pop()), goto="write" if left else END)

    builder = StateGraph(variant.state).add_node("write", write, input_schema=variant.state)
    return builder.add_edge(START, "write").compile(variant.wrap(saver))


def _megabytes(saver: Any, location: str) -> float:
    if location.startswith("postgresql:"):
        query = "SELECT sum(pg_total_relation_size(relid)) AS size FROM pg_stat_user_tables"
        return int(saver.conn.execute(query).fetchone()["size"]) / 1e6
    saver.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return Path(location).stat().st_size / 1e6


def _load_ms(graph: Any) -> float:
    # One step before the end, delta state is as far as it gets from a snapshot.
    config = list(graph.get_state_history(CONFIG, limit=3))[-1].config
    times = []
    for _ in range(5):
        start = time.perf_counter()
        graph.get_state(config)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


@contextmanager
def _sqlite_file() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        yield str(Path(folder) / "db")


def _one_round(
    size: int, database: Callable[[], AbstractContextManager[str]], bar: Any
) -> dict[str, Cost]:
    rng = random.Random(size)
    notes = ["".join(rng.choices(string.ascii_lowercase + " ", k=200)) for _ in range(size)]
    names = [name for name, each in VARIANTS.items() if size < 10_000 or not each.quadratic]
    with ExitStack() as stack:
        # The quadratic variants fill gigabytes, so no database outlives its round.
        locations = {name: stack.enter_context(database()) for name in names}
        savers = {name: stack.enter_context(open_saver(locations[name])) for name in names}
        graphs = {name: _graph(VARIANTS[name], notes, savers[name]) for name in names}
        runs = {name: graphs[name].stream({}, CONFIG, durability="sync") for name in names}
        seconds = dict.fromkeys(names, 0.0)
        # All the runs advance together, in a shuffled order, so that noise falls on each alike.
        for _ in range(size // STEPS_PER_SLICE + 1):
            for name in rng.sample(names, len(names)):
                start = time.perf_counter()
                for _ in islice(runs[name], STEPS_PER_SLICE):
                    pass
                seconds[name] += time.perf_counter() - start
            bar.update(min(STEPS_PER_SLICE, bar.total - bar.n))

        for name in names:
            count = VARIANTS[name].count
            if count and count(graphs[name].get_state(CONFIG).values) != size:
                raise AssertionError(f"{name} did not keep {size} notes")
        return {
            name: Cost(
                seconds[name] / size * 1000,
                _megabytes(savers[name], locations[name]),
                _load_ms(graphs[name]),
            )
            for name in names
        }


def measure(sizes: list[int], postgres: Any) -> dict[tuple[str, int], dict[str, Cost]]:
    """Return the median cost of each variant, by database and number of notes."""
    results = {}
    databases = {"SQLite": _sqlite_file}
    if postgres is not None:
        databases["PostgreSQL"] = postgres.temporary_database
    for kind, database in databases.items():
        for size in sizes:
            repeats = 1 if size >= 10_000 else 3
            with tqdm(total=size * repeats, desc=f"{kind}, {size:,}", leave=False) as bar:
                rounds = [_one_round(size, database, bar) for _ in range(repeats)]
            results[kind, size] = {
                name: Cost(
                    *(
                        statistics.median(getattr(each[name], field) for each in rounds)
                        for field in ("step_ms", "megabytes", "load_ms")
                    )
                )
                for name in rounds[0]
            }
    return results
