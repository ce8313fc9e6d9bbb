"""What `remember=True` recalls, with LongMemEval's sessions as conversations."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AnyMessage
from langgraph.store.memory import InMemoryStore
from tqdm import tqdm

from benchmarks import datasets, long_chats
from benchmarks.tables import print_table
from langchain_scratchpad import ScratchpadMiddleware, ScratchpadStore
from langchain_scratchpad.testing import ScriptedChatModel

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


def _model() -> ScriptedChatModel:
    return ScriptedChatModel(script=lambda _: "ok")
