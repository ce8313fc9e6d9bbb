"""The threads in a checkpointer's database."""

import shlex
from collections.abc import Callable
from typing import Any

from langchain_scratchpad._cli.sources import Database, open_database
from langchain_scratchpad._cli.traces import Conversation
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._transcript.formats import as_messages

Thread = tuple[dict[str, str], str]
"""Its scope and its id."""


def threads_of(database: Database) -> list[Thread]:
    """Return them in the order of their stored ids."""
    from langchain_scratchpad._saver.scope import split_id

    return [split_id(stored) for stored in database.thread_ids]


def flags_for(scope: dict[str, str]) -> list[str]:
    """Return the arguments that name a scope."""
    return [part for name, value in scope.items() for part in ("--scope", f"{name}={value}")]


def require_thread(threads: list[Thread], scope: dict[str, str], wanted: str, fix: str) -> None:
    """Refuse a thread that is not there."""
    if (scope, wanted) not in threads:
        if owners := [other for other, thread in threads if thread == wanted]:
            flags = shlex.join(flags_for(dict.fromkeys(owners[0], "ID")))
            fix = f"It is in another scope: pass {flags or 'no --scope'}."
        raise ScratchpadError(f"There is no thread {wanted!r} here. {fix}")


def read_threads(
    source: str, wanted: str | None, scope: dict[str, str], complain: Callable[[str], None]
) -> list[Conversation]:
    """Return one thread's messages or, given no thread, those of all in a scope."""
    errors = []
    with open_database(source) as database:
        threads, graph, found = threads_of(database), _reader(database.saver), []
        if wanted is not None:
            require_thread(threads, scope, wanted, "`show` with no thread lists them.")
        for stored, (owner, thread) in zip(database.thread_ids, threads, strict=True):
            if (
                scope.items() <= owner.items()
                if wanted is None
                else (owner, thread) == (scope, wanted)
            ):
                try:
                    state = graph.get_state({"configurable": {"thread_id": stored}}).values
                    name = shlex.join([thread, *flags_for(owner)]) if owner != scope else thread
                    found.append(Conversation(name, as_messages(state.get("messages", []))))
                except (NotImplementedError, ScratchpadError, TypeError, ValueError) as error:
                    errors.append(f"Cannot read the thread {thread!r}: {error}")
    if errors and not found:
        raise ScratchpadError(errors[0])
    for each in errors:
        complain(each)
    if not any(each.messages for each in found):
        raise ScratchpadError(
            "No thread that was asked for has `messages` in its state. A subgraph's are not read."
        )
    return found


def _reader(saver: Any) -> Any:
    """Return a graph that opens messages, whether they were stored whole or as changes."""
    from langgraph.graph import START, StateGraph

    from langchain_scratchpad._graph.messages import DeltaMessagesState

    return (
        StateGraph(DeltaMessagesState)
        .add_node("read", lambda state: None)
        .add_edge(START, "read")
        .compile(saver)
    )
