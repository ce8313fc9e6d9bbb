"""What a window costs on a long thread: time, memory and storage. The text is generated."""

import itertools
import random
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.tables import print_table
from langchain_scratchpad import DeltaMessagesState, ScratchpadMiddleware, Window
from langchain_scratchpad.testing import ScriptedChatModel
from tests.savers import open_saver

WINDOW = 4000
THREAD: Any = {"configurable": {"thread_id": "1"}}


class Talk:
    """Made-up words, with the frequencies of a language. No two instances share a word."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        letters = "abcdefghijklmnopqrstuvwxyz"
        self._words = ["".join(self._random.choices(letters, k=7)) for _ in range(20_000)]
        self._weights = list(itertools.accumulate(1 / rank for rank in range(20, 20_020)))

    def text(self, words: int) -> str:
        """Return a text of about two tokens a word."""
        return " ".join(self._random.choices(self._words, cum_weights=self._weights, k=words))

    def history(self, tokens: int) -> list[AnyMessage]:
        """Return turns of 520 tokens."""
        turns = [
            (HumanMessage(self.text(30)), AIMessage(self.text(230))) for _ in range(tokens // 520)
        ]
        return [message for turn in turns for message in turn]


def _agent(window: int | None, saver: Any, reply: Any = lambda _: "ok", **options: Any) -> Any:
    middleware = [ScratchpadMiddleware(window=window)] if window else []
    model = ScriptedChatModel(script=reply)
    return create_agent(model, middleware=middleware, checkpointer=saver, **options)


def _turn_ms(agent: Any, question: str) -> float:
    start = time.perf_counter()
    agent.invoke({"messages": question}, THREAD)
    return (time.perf_counter() - start) * 1000


def turn_times(tokens: int, seed: int, turns: int, savers: Sequence[Any]) -> list[float]:
    """Return the milliseconds of a turn with no middleware, of a warm one, and of the first."""
    talk = Talk(seed)
    history = talk.history(tokens)
    agents = [_agent(window, saver) for window, saver in zip((None, WINDOW), savers, strict=True)]
    for agent in agents:
        agent.update_state(THREAD, {"messages": history})
    times = []
    for _ in range(turns):
        question = " ".join(random.Random(len(times)).choice(history).text.split()[:6])
        times.append([_turn_ms(agent, question) for agent in agents])
    (_, cold), *warm = times
    plain, windowed = map(statistics.median, zip(*warm, strict=True))
    return [plain, windowed, cold]


def cache_mb(tokens: int, seed: int) -> float:
    """Return the memory that a thread's first turn leaves behind."""
    talk, agent = Talk(seed), _agent(WINDOW, None)
    history = [*talk.history(tokens), HumanMessage(talk.text(6))]
    tracemalloc.start()
    agent.invoke({"messages": history})
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held / 1e6


def stored_mb(turns: int, window: int | None, **options: Any) -> float:
    """Return the size of a SQLite file after turns of 520 tokens."""
    talk = Talk(0)
    with tempfile.TemporaryDirectory() as folder:
        with open_saver(f"{folder}/db") as saver:
            agent = _agent(window, saver, lambda _: talk.text(230), **options)
            for _ in range(turns):
                agent.invoke({"messages": talk.text(30)}, THREAD)
        return Path(folder, "db").stat().st_size / 1e6


def report() -> None:
    """Print the tables."""
    rows = []
    cases = [(130_000, 41, "memory"), (130_000, 41, "SQLite"), (1_300_000, 9, "memory")]
    for seed, (tokens, turns, where) in enumerate(cases):
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            savers: list[Any] = [InMemorySaver(), InMemorySaver()]
            if where == "SQLite":
                savers = [stack.enter_context(open_saver(f"{folder}/{name}")) for name in "ab"]
            plain, warm, cold = turn_times(tokens, seed, turns, savers)
        times = [f"{plain:.0f} ms", f"{warm:.0f} ms ({warm / plain:.2f}x)", f"{cold:,.0f} ms"]
        rows.append([f"{tokens:,}, {where}", *times, f"{cache_mb(tokens, seed + 10):.0f} MB"])
    header = [
        "Tokens, saver",
        "A turn with no middleware",
        "A warm turn",
        "The first turn",
        "Cache",
    ]
    print_table("A long thread", header, rows)

    delta = {"state_schema": DeltaMessagesState}
    stored = {
        "No middleware": lambda turns: stored_mb(turns, None),
        "`window=`": lambda turns: stored_mb(turns, WINDOW),
        "`window=`, messages as changes": lambda turns: stored_mb(turns, WINDOW, **delta),
    }
    sizes = (50, 100, 200)
    rows = [[name, *(f"{size(turns):.1f} MB" for turns in sizes)] for name, size in stored.items()]
    print_table("Storage", ["", *(f"{turns} turns" for turns in sizes)], rows)

    rows = [[f"{steps:,}", *(f"{ms:.0f} ms" for ms in _loop_ms(steps))] for steps in (100, 1000)]
    print_table("Tool results of 20 kB", ["Results so far", "A step", "The slowest of 20"], rows)


def _loop_ms(steps: int) -> tuple[float, float]:
    """Return the median and the longest time to plan a warm step of a tool loop."""
    talk, history, times = Talk(steps), [], []
    windowed = Window(16_000).wrap(ScriptedChatModel(script=lambda _: "ok"))
    for step in range(steps + 21):
        if step % 5 == 0:
            history.append(HumanMessage(talk.text(10)))
        start = time.perf_counter()
        record = windowed.invoke(history).response_metadata if step >= steps else {}
        times.append((time.perf_counter() - start) * 1000)
        call = {"name": "read", "args": {"page": step}, "id": str(step)}
        history.append(AIMessage("", tool_calls=[call], response_metadata=record))
        history.append(ToolMessage(talk.text(2500), tool_call_id=str(step)))
    return statistics.median(times[-20:]), max(times[-20:])
