"""The measurements of `speed.py`. Each runs in a new process, and also under earlier releases."""

import asyncio
import gc
import logging
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    SummarizationMiddleware,
)
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore

from benchmarks.talk import Talk
from langchain_scratchpad import ScratchpadMiddleware, ScratchpadStore, Window
from langchain_scratchpad.testing import ScriptedChatModel
from tests.savers import open_saver
from tests.stores import open_store

USER = ("users", "u1")
THREAD: Any = {"configurable": {"thread_id": "1"}}
Times = dict[str, float]

logging.disable(logging.WARNING)


def _model(reply: Callable[[], str]) -> ScriptedChatModel:
    def script(_: object) -> str:
        model.prompts.clear()
        return reply()

    model = ScriptedChatModel(script=script)
    return model


def _graph(way: str, model: Any, window: int = 4000, saver: Any = None, store: Any = None) -> Any:
    if way == "wrap":
        wrapped = Window(window).wrap(model)
        builder = StateGraph(MessagesState).add_edge(START, "model")
        builder.add_node("model", lambda state: {"messages": [wrapped.invoke(state["messages"])]})
        return builder.compile(saver)
    middleware: dict[str, Any] = {
        "none": list,
        "summary": lambda: [
            SummarizationMiddleware(model, trigger=("tokens", window), keep=("tokens", window // 3))
        ],
        "editing": lambda: [ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=window)])],
        "window": lambda: [ScratchpadMiddleware(window=window)],
        "remember": lambda: [ScratchpadMiddleware(window=window, namespace=USER, remember=True)],
    }
    return create_agent(model, middleware=middleware[way](), checkpointer=saver, store=store)


class _Clock:
    """Adds up the CPU time of each call."""

    def __init__(self) -> None:
        self._ms: list[float] = []

    def time(self, work: Callable[..., Any], *args: Any) -> Any:
        if not self._ms:
            gc.collect()  # Or the first turn would pay for what importing and setting up left.
        start = time.process_time()
        result = work(*args)
        self._ms.append((time.process_time() - start) * 1000)
        return result

    def summary(self) -> Times:
        first, *warm = self._ms
        return {"first": first, "warm": statistics.median(warm), "mean": statistics.mean(warm)}


def short_chat(way: str) -> Times:
    """Time the turns of chats that end after three, each for a user with nothing stored."""
    talk, store, clock = Talk(1), InMemoryStore(), _Clock()
    graph = _graph(way, _model(lambda: "Very well."), store=store)
    for _ in range(100):
        ScratchpadStore(store).erase(USER)
        state = {"messages": []}
        for _ in range(3):
            given = {"messages": [*state["messages"], HumanMessage(talk.text(8))]}
            state = clock.time(graph.invoke, given, THREAD)
    return clock.summary()


def long_chat(way: str, tokens: int, turns: int, how: str = "sync") -> Times:
    """Time turns after a history, which is also in the store. `how` may be "async" or "SQLite"."""
    talk, store, clock = Talk(tokens), InMemoryStore(), _Clock()
    history = talk.history(tokens)
    for number, message in enumerate(history):
        message.id = str(number)
    if way == "remember":
        ScratchpadStore(store).remember(USER, "1", history)
    replies = iter([talk.text(230) for _ in range(2 * turns)])
    with (
        tempfile.TemporaryDirectory() as folder,
        open_saver(f"{folder}/db") if how == "SQLite" else nullcontext() as saver,
        asyncio.Runner() as runner,
    ):
        graph = _graph(way, _model(lambda: next(replies)), saver=saver, store=store)
        invoke = (
            (lambda *args: runner.run(graph.ainvoke(*args))) if how == "async" else graph.invoke
        )
        for _ in range(turns):
            state = clock.time(invoke, {"messages": [*history, talk.text(12)]}, THREAD)
            history = [] if saver else state["messages"]
    return clock.summary()


def many_chats(way: str, threads: int) -> Times:
    """Time five rounds in which so many threads of 130,000 tokens take turns, after a first."""
    talk, clock = Talk(6), _Clock()
    histories = [talk.history(130_000) for _ in range(threads)]
    graph = _graph(way, _model(lambda: "Very well."), store=InMemoryStore())
    for number in range(6 * threads):
        at = number % threads
        turn = {"messages": [*histories[at], talk.text(12)]}, {"configurable": {"thread_id": at}}
        state = graph.invoke(*turn) if number < threads else clock.time(graph.invoke, *turn)
        histories[at] = state["messages"]
    return clock.summary()


def tool_loop(way: str, steps: int) -> Times:
    """Time 40 steps after so many results of 5,000 tokens. The user speaks at every tenth."""
    talk, clock, history = Talk(2), _Clock(), []
    graph = _graph(way, _model(lambda: "Reading on."), 48_000, store=InMemoryStore())
    for step in range(steps + 40):
        if step % 10 == 0:
            history.append(HumanMessage(talk.text(12)))
        reply = AIMessage("Reading on.")
        if step >= steps:
            *history, reply = clock.time(graph.invoke, {"messages": history}, THREAD)["messages"]
        call = {"name": "read_file", "args": {"path": f"{step}.txt"}, "id": str(step)}
        history.append(reply.model_copy(update={"tool_calls": [call]}))
        history.append(ToolMessage(talk.text(2500), tool_call_id=str(step)))
    return clock.summary()


def store_conversations(url: str) -> Times:
    """Store 1,000 conversations of five turns for one user."""
    talk = Talk(3)
    with open_store(url) as store:
        for number in range(1000):
            ScratchpadStore(store).remember(USER, number, talk.history(2600))
    return {}


def new_conversations(url: str) -> Times:
    """Time the first turn of each of 31 more conversations of that user."""
    talk, clock = Talk(3), _Clock()
    with open_store(url) as store:
        graph = _graph("remember", _model(lambda: "Very well."), 8000, store=store)
        for _ in range(31):
            # The same words as the stored text, but not its sentences.
            clock.time(graph.invoke, {"messages": " ".join(talk.text(120).split()[::10])})
    return clock.summary()


def checkpoint_bytes(way: str) -> Times:
    """Return the size of a SQLite checkpointer's file after 50 turns."""
    talk = Talk(4)
    with tempfile.TemporaryDirectory() as folder:
        with open_saver(f"{folder}/db") as saver:
            graph = _graph(way, _model(lambda: talk.text(230)), saver=saver, store=InMemoryStore())
            for _ in range(50):
                graph.invoke({"messages": talk.text(30)}, THREAD)
        return {"bytes": Path(folder, "db").stat().st_size}


def memory(users: int) -> Times:
    """Return how far peak memory has grown, in MB, after each 500 users of six conversations."""
    talk, grown = Talk(5), {}
    middleware = ScratchpadMiddleware(window=8000, namespace=lambda run: run.context, remember=True)
    with tempfile.TemporaryDirectory() as folder, open_store(f"{folder}/db") as store:
        graph = create_agent(_model(lambda: "Very well."), middleware=[middleware], store=store)
        start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for user in range(1, users + 1):
            for number in range(6):
                ScratchpadStore(store).remember((user,), number, talk.history(2600))
            graph.invoke({"messages": talk.text(12)}, context=(user,))
            if user % 500 == 0:
                grown[str(user)] = (
                    resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start
                ) / 1e3
    return grown
