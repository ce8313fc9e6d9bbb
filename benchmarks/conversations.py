"""What `remember=True` recalls and costs, with LongMemEval's sessions as conversations."""

import gc
import statistics
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import psycopg
from langchain.agents import create_agent
from langchain_core.messages import AnyMessage
from langgraph.store.memory import InMemoryStore
from tqdm import tqdm

from benchmarks import datasets, long_chats
from benchmarks.tables import print_table
from langchain_scratchpad import ScratchpadMiddleware, ScratchpadStore
from langchain_scratchpad.testing import ScriptedChatModel
from tests.postgres import running_server
from tests.stores import open_store

USER = ("users", "u1")


def sessions_of(case: datasets.ChatCase) -> list[list[AnyMessage]]:
    """Return a history's sessions. The messages of each have one time."""
    by_time = groupby(case.history, lambda message: message.additional_kwargs["created_at"])
    return [list(session) for _, session in by_time]


def with_conversations(store: Any, namespace: Any, chats: Sequence[Sequence[AnyMessage]]) -> Any:
    """Return the store, after bringing in some chats."""
    for number, chat in enumerate(chats):
        ScratchpadStore(store).remember(namespace, number, chat)
    return store


def request_in_a_new_conversation(case: datasets.ChatCase, window: int = 4000) -> list[Any]:
    """Return what a case's question leads to, when each session was a conversation."""
    model, store = _model(), with_conversations(InMemoryStore(), USER, sessions_of(case))
    middleware = [ScratchpadMiddleware(window=window, namespace=USER, remember=True)]
    create_agent(model, middleware=middleware, store=store).invoke({"messages": case.messages[-1:]})
    return model.prompts[0]


def report_recall(folder: Path) -> None:
    """Print how often the evidence is shown, in one thread and across conversations."""
    cases, rows = datasets.all_of_longmemeval(folder), []
    in_a_thread = [ScratchpadMiddleware(window=4000)]
    ways = {
        "In one thread": lambda case: long_chats.requests_for(case.messages, in_a_thread)[-1],
        "In a new conversation": request_in_a_new_conversation,
    }
    for name, ask in ways.items():
        found = [long_chats.has_the_evidence(case, ask(case)) for case in tqdm(cases, leave=False)]
        rows.append([name, *(f"{sum(half)} of {len(half)}" for half in (found[::2], found[1::2]))])
    print_table(
        "LongMemEval, 4,000 tokens: all the evidence shown", ["", "Tuned on", "Kept aside"], rows
    )


def report_cost(folder: Path) -> None:
    """Print the time, queries and bytes."""
    cases = datasets.all_of_longmemeval(folder)
    chats, questions = list(islice(_distinct_sessions(cases), 1000)), [c.question for c in cases]
    size = sum(len(message.text.encode()) for chat in chats for message in chat)
    del cases
    gc.freeze()  # The data set is no part of an app, and the collector would spend time on it.
    with running_server() as server, open_store(url := server.new_database()) as store:
        with_conversations(store, USER, chats)
        with psycopg.connect(url) as link:
            query = (
                "SELECT pg_total_relation_size('store'), sum(octet_length(value::text)) FROM store"
            )
            on_disk, values = link.execute(query).fetchone()
        plain, remembering = _agent(store, remember=False), _agent(store, remember=True)
        calls = _counting(store)
        times = [[_ms(each, asked) for each in (plain, remembering)] for asked in questions[:41]]
        first, *warm = (with_it - without for without, with_it in times)
        calls.clear()
        _ms(remembering, questions[41])
    rows = [
        ["Text", f"{len(chats):,} conversations, {size // 4:,} tokens"],
        ["Added to the first turn", f"{first / 1000:.1f} s"],
        [
            "Added to a warm turn: median, most",
            f"{statistics.median(warm):.0f}, {max(warm):.0f} ms",
        ],
        ["Calls of the store in a warm turn", dict(calls)],
        ["Bytes against the text: values, on disk", f"{values / size:.2f}, {on_disk / size:.2f}"],
    ]
    print_table("Conversations on PostgreSQL", ["", "Measured"], rows)


def _distinct_sessions(cases: list[datasets.ChatCase]) -> Iterator[list[AnyMessage]]:
    sessions = (session for case in cases for session in sessions_of(case))
    yield from {session[0].text: session for session in sessions}.values()


def _model() -> ScriptedChatModel:
    return ScriptedChatModel(script=lambda _: "ok")


def _agent(store: Any, *, remember: bool) -> Any:
    middleware = ScratchpadMiddleware(window=8000, namespace=USER, remember=remember)
    return create_agent(_model(), middleware=[middleware], store=store)


def _ms(agent: Any, question: str) -> float:
    start = time.perf_counter()
    agent.invoke({"messages": question})
    return (time.perf_counter() - start) * 1000


def _counting(store: Any) -> Counter[str]:
    calls: Counter[str] = Counter()
    batch = store.batch
    store.batch = lambda ops: calls.update([type(ops[0]).__name__]) or batch(ops)
    return calls


def report_memory(folder: Path) -> None:
    """Print what the process holds as 1,000 users ask in turn. Each has six conversations."""
    cases = datasets.all_of_longmemeval(folder)
    chats, question = list(_distinct_sessions(cases)), cases[0].question
    store, model, held = InMemoryStore(), _model(), []
    for user in range(1000):
        with_conversations(store, (user,), (chats * 2)[6 * user : 6 * user + 6])
    middleware = ScratchpadMiddleware(window=8000, namespace=lambda run: run.context, remember=True)
    agent = create_agent(model, middleware=[middleware], store=store)
    tracemalloc.start()
    for user in tqdm(range(1000), leave=False):
        agent.invoke({"messages": question}, context=(user,))
        model.prompts.clear()
        held.append(tracemalloc.get_traced_memory()[0] / 1e6)
    tracemalloc.stop()
    rows = [[users, f"{held[users - 1]:.0f} MB"] for users in (250, 500, 750, 1000)]
    print_table("Memory", ["Users", "Held"], rows)
