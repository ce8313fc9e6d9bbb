"""The smaller measurements: an agent's turn, state size, a lone pad, import, prefix caching."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import nullcontext
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool

from langchain_scratchpad import Scratchpad, ScratchpadMiddleware, merge_scratchpad
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import repeated_share
from tests.savers import open_saver


@tool
def idle(notes: str) -> str:
    """Do nothing."""
    return "Done."


def _calling(name: str) -> ScriptedChatModel:
    reply = call(name, notes="x" * 200)
    return ScriptedChatModel(script=lambda p: "ok" if isinstance(p[-1], ToolMessage) else reply)


def turn_ms(*, stored: bool, turns: int = 200) -> dict[str, float]:
    """Return the median time of a turn (model, tool, model) on a thread that has 100 notes."""
    pad = Scratchpad()
    for number in range(100):
        pad.add_note(f"{number} ".ljust(200, "x"))
    with (
        tempfile.TemporaryDirectory() as folder,
        open_saver(f"{folder}/db") if stored else nullcontext() as saver,
    ):
        agents: dict[str, Any] = {
            "idle": create_agent(_calling("idle"), [idle], checkpointer=saver)
        }
        for name, delta in (("default", False), ("delta", True)):
            middleware = [ScratchpadMiddleware(delta=delta)]
            model = _calling("write_to_scratchpad")
            agents[name] = create_agent(model, middleware=middleware, checkpointer=saver)

        times: dict[str, list[float]] = {name: [] for name in agents}
        for turn in range(turns):
            for name, agent in agents.items():
                config = {"configurable": {"thread_id": f"{name} {turn}"}}
                state = agent.invoke({"messages": "first", **pad.to_input()}, config)
                given = {"messages": "next"}
                if not stored:
                    given = {**state, "messages": [*state["messages"], "next"]}
                start = time.perf_counter()
                agent.invoke(given, config)
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) * 1000 for name, each in times.items()}


def rewrites_kb() -> float:
    """Return the size, as JSON, of the state after 1,000 rewrites of one 2 kB value."""
    value = None
    for step in range(1000):
        pad = Scratchpad.from_state({"scratchpad": value}).set("draft", f"{step:2000}")
        value = merge_scratchpad(value, pad.to_update()["scratchpad"])
    return len(json.dumps(value)) / 1000


def _churn(operations: int) -> Scratchpad:
    pad = Scratchpad()
    for step in range(operations // 10):
        pad.set(f"key {step % 50}", step).increment("n").append("queue", step).add_note("a note")
        pad.prepend("stack", step).edit_note(1, "edited").get("n")
        if step >= 100:
            pad.remove("queue", step - 100).remove("stack", step).delete_note(1)
    return pad


def lone_pad(operations: int) -> tuple[float, float]:
    """Return the seconds and the peak kilobytes for mixed operations on bounded content."""
    start = time.perf_counter()
    _churn(operations)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    _churn(operations)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak / 1000


def import_ms() -> float:
    """Return the median time to import `Scratchpad` in a new interpreter."""
    code = (
        "import time; start = time.perf_counter(); from langchain_scratchpad import Scratchpad; "
        "print(time.perf_counter() - start)"
    )
    runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9)]
    return statistics.median(runs) * 1000


def repeated_prefix(placement: Any, note_chars: int) -> float:
    """Return the share of prompt characters, over 60 steps, that repeat the previous request."""
    steps = [
        [
            call("write_to_scratchpad", notes=f"{n} ".ljust(note_chars, "x")),
            call("idle", notes="p" * 1000),
        ]
        for n in range(60)
    ]
    model = ScriptedChatModel(script=[*steps, "ok"])
    agent = create_agent(model, [idle], middleware=[ScratchpadMiddleware(placement=placement)])
    agent.invoke({"messages": "go"})
    return repeated_share(model)
