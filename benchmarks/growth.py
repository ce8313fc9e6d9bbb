"""Work that has to stay linear, each at its usual size and at ten times that."""

import json
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph

from benchmarks.tables import print_table
from langchain_scratchpad import (
    DeltaScratchpadState,
    Scratchpad,
    ScratchpadMiddleware,
    ScratchpadSaver,
    ScratchpadState,
    render_scratchpad,
)
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.savers import open_saver

CONFIG: Any = {"configurable": {"thread_id": "1", "user_id": "u"}, "recursion_limit": 10**6}


def _seconds(work: Callable[[], object]) -> str:
    start = time.perf_counter()
    work()
    return f"{time.perf_counter() - start:.2f} s"


def _repeat(state: Any, saver: Any, change: Callable[[Scratchpad], Scratchpad], steps: int) -> None:
    left = iter(range(steps - 1))
    builder = StateGraph(state).add_node(
        "step", lambda s: change(Scratchpad.from_state(s)).to_update()
    )
    builder.add_edge(START, "step")
    builder.add_conditional_edges("step", lambda _: END if next(left, None) is None else "step")
    builder.compile(saver).invoke({"scratchpad": {}}, CONFIG, durability="sync")


def _listing(size: int) -> str:
    with tempfile.TemporaryDirectory() as folder, open_saver(f"{folder}/db") as inner:
        saver = ScratchpadSaver(inner, scope=("user_id",))
        _repeat(ScratchpadState, saver, lambda pad: pad.add_note("x" * 200), size)
        tracemalloc.start()
        saver.list_threads(CONFIG)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return f"{peak / 1e6:.1f} MB"


def _one_turn(calls: list[Any]) -> str:
    model = ScriptedChatModel(script=[calls, "ok"])
    agent = create_agent(model, middleware=[ScratchpadMiddleware()])
    given = Scratchpad().set("items", [f"item {number}" for number in range(1000)]).to_input()
    return _seconds(lambda: agent.invoke({"messages": "go", **given}))


def _appends(size: int) -> str:
    return _one_turn(
        [call("edit_scratchpad", action="append", key="items", value=f"x{n}") for n in range(size)]
    )


def _notes(size: int) -> str:
    return _one_turn([call("write_to_scratchpad", notes=f"x{n}") for n in range(size)])


def _increments(size: int) -> str:
    saver = ScratchpadSaver(InMemorySaver())
    writing = _seconds(
        lambda: _repeat(DeltaScratchpadState, saver, lambda pad: pad.increment("n"), size)
    )
    return f"{writing}, {_seconds(lambda: saver.history(CONFIG))}"


def _replay(lines: list[dict[str, Any]]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.write_text("".join(json.dumps({"ts": 1, **line}) + "\n" for line in lines))
        return _seconds(lambda: Scratchpad.replay(log))


def _removes(size: int) -> str:
    lines = [{"op": "append", "key": "k", "value": number} for number in range(size)]
    return _replay(lines + [{**line, "op": "remove"} for line in reversed(lines)])


def _mid_list_notes(size: int) -> str:
    note = {"op": "add_note", "key": "", "value": "x"}
    return _replay([note, note, *[{**note, "number": 2}] * size])


def _counting(size: int) -> str:
    pad = Scratchpad().update({f"key {number}": "word " * 1000 for number in range(size)})
    return _seconds(lambda: render_scratchpad(pad, token_counter=lambda text: len(text.split())))


CASES = [
    ("`list_threads` on SQLite, peak memory, by notes in the thread", _listing, 100),
    ("Parallel appends to a list of 1,000", _appends, 10),
    ("Parallel notes, for comparison", _notes, 10),
    ("Increments, one a step: writing, then `history()`", _increments, 1000),
    ("Replaying removes", _removes, 1000),
    ("Replaying notes put mid-list", _mid_list_notes, 1000),
    ("Fitting keys of 5 kB with a `token_counter`", _counting, 100),
]


def report() -> None:
    """Print the table."""
    rows = ([name, f"{size:,}", measure(size), measure(10 * size)] for name, measure, size in CASES)
    print_table("Growth", ["", "Size", "At that size", "At ten times it"], rows)
