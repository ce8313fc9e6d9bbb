"""Where a pad lives, and what it starts with. Tools with equal homes work on the same pad."""

import hashlib
import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt import ToolRuntime

from langchain_scratchpad._backends import (
    Incognito,
    Labels,
    NamespaceOption,
    ask_the_runtime,
    conversation_key,
    resolve,
)
from langchain_scratchpad._crdt.checks import check_op_set
from langchain_scratchpad._crdt.merge import union
from langchain_scratchpad._crdt.operations import (
    OpSet,
    at_call_position,
    contains,
    make_id,
    make_op_set,
)
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._graph.stored import commit_stored, read_stored, turn_base
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY, as_update, require_reducer
from langchain_scratchpad._steps import Steps, at_once

# Marks a pad that has had its `initial=`. As a retired id, it outlasts `clear()`.
_SEEDED = make_id(0, bytes(7))
_FORGOTTEN = "Not saved: the user has had this conversation forgotten. Do not write it again."


class Author(NamedTuple):
    """The conversation that a stored pad's writes are credited to."""

    conversation: str

    was_forgotten: Callable[[], Steps[bool]] = lambda: at_once(False)
    """Tells whether it was forgotten since its run began. Its writes are then refused."""


_author: ContextVar[Author | None] = ContextVar("scratchpad_author", default=None)


def make_seed(initial: Scratchpad | Mapping[str, Any]) -> OpSet:
    """Return the update that starts a thread from `initial`.

    Its ids come from its content, so parallel agents and other processes that each seed a thread
    add the same operations. They are at clock 0, so every other write comes after them.
    """
    if isinstance(initial, Mapping):
        initial = Scratchpad().update(initial)
    if not isinstance(initial, Scratchpad):
        raise ScratchpadError(f"initial takes a Scratchpad or a dict, not {quote(initial)}.")
    contents: list[list[Any]] = [
        ["set", key, initial.get(key)] for key in sorted(initial.snapshot())
    ]
    contents += [["note", None, text] for text in initial.notes]
    digest = hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).digest()[:3]
    ops = []
    for number, content in enumerate(contents, 1):
        tail = digest + (number << 4).to_bytes(4)  # An id keeps only the tail's first 52 bits.
        ops.append([make_id(0, tail), *content])
    return as_update(make_op_set(ops, [_SEEDED]))


def is_seeded(value: OpSet | None) -> bool:
    """Tell whether a thread has had its starting pad."""
    return contains(check_op_set(value)["retired"], _SEEDED)


@contextmanager
def writing_for(author: Author) -> Iterator[None]:
    """Credit a stored pad's writes in this block, a subagent's too, to a conversation."""
    token = _author.set(_author.get() or (author if author.conversation else None))
    try:
        yield
    finally:
        _author.reset(token)


class Visit(NamedTuple):
    """The tool call that opens a pad."""

    tool: BaseTool
    runtime: Any

    position: int = 0
    """The call's place in its turn."""

    has_siblings: bool = False
    arguments: str = ""


@dataclass(frozen=True)
class Opened:
    """A pad as last committed, and the way to commit a change to it."""

    pad: Scratchpad
    commit: Callable[[], Steps[dict[str, Any]]]
    """Stores the pad's changes, and returns the state update for the graph, if one is needed."""

    was_done: bool = False
    """Whether this very call has committed before, and is only being run again."""


class Home(ABC):
    """A place from which a tool opens a pad."""

    is_in_graph: ClassVar[bool] = True
    """Whether a call is one of a model's turn, and replies with a message."""

    is_shared: ClassVar[bool] = False
    """Whether other conversations write to the same pad, and see each commit at once."""

    @abstractmethod
    def open(self, visit: Visit) -> Steps[Opened]:
        """Return the pad, or raise if a change to it would be dropped."""


@dataclass(frozen=True)
class InState(Home):
    """A key of the graph's state."""

    key: str

    def open(self, visit: Visit) -> Steps[Opened]:
        _require_a_graph(visit)
        require_reducer(visit.tool.name, visit.runtime.state, self.key)
        with at_call_position(visit.position):
            pad = Scratchpad.from_state(visit.runtime.state, state_key=self.key)
        return at_once(Opened(pad, lambda: at_once(pad.to_update())))


@dataclass(frozen=True, eq=False)
class Given(Home):
    """A pad that was given with `pad=`. Changes take effect on it at once."""

    pad: Scratchpad

    is_in_graph: ClassVar[bool] = False

    def open(self, visit: Visit) -> Steps[Opened]:
        return at_once(Opened(self.pad, lambda: at_once({})))


@dataclass(frozen=True)
class InStore(Home):
    """A namespace of the graph's store."""

    namespace: NamespaceOption
    incognito: Incognito = field(default=False, compare=False)

    is_shared: ClassVar[bool] = True

    def is_incognito(self, runtime: Any) -> bool:
        """Tell whether this run is to leave the namespace alone."""
        option = self.incognito
        return bool(ask_the_runtime("incognito", option, runtime) if callable(option) else option)

    def labels(self, runtime: Any) -> Labels:
        """Return this run's namespace, or say what the run lacks."""
        if runtime.store is None:
            raise ScratchpadError(
                "namespace= keeps the pad in the graph's store, and this graph has none. Pass "
                "`store=` to create_agent or to compile()."
            )
        return resolve(self.namespace, runtime)

    def read(self, runtime: Any, seed: OpSet | None) -> Steps[OpSet]:
        """Return the pad for a model call. One that has not had its `initial=` gets it now."""
        labels = self.labels(runtime)
        stored = yield from read_stored(labels)
        if seed is None or is_seeded(stored.op_set):
            return stored.op_set
        yield from commit_stored(labels, seed, stored)
        return union(stored.op_set, [seed])

    def open(self, visit: Visit) -> Steps[Opened]:
        _require_a_graph(visit)
        labels = self.labels(visit.runtime)
        stored = yield from read_stored(labels)
        # Call ids repeat. A task's id is the same only when that task is run again.
        info = visit.runtime.execution_info
        step = info.checkpoint_id if info else uuid.uuid4().hex
        identity = [step, info and info.task_id, visit.position, visit.runtime.tool_call_id]
        identity += [visit.tool.name, visit.arguments]
        call = hashlib.blake2b(json.dumps(identity).encode(), digest_size=8).hexdigest()

        turn = turn_base(labels, step, stored.op_set) if visit.has_siblings else None
        base = turn.without_siblings(stored.op_set) if turn else stored.op_set
        with at_call_position(visit.position):
            pad = Scratchpad.from_state({DEFAULT_KEY: base})

        def commit() -> Steps[dict[str, Any]]:
            author = _author.get() or Author(str((info and info.thread_id) or ""))
            if (yield from author.was_forgotten()):
                raise ToolException(_FORGOTTEN)
            update = pad.to_update()[DEFAULT_KEY]
            if turn:
                turn.add(update)
            key = author.conversation and conversation_key(author.conversation)
            yield from commit_stored(labels, update, stored, call, key)
            return {}

        return Opened(pad, commit, was_done=stored.has_call(call))


def _require_a_graph(visit: Visit) -> None:
    if not isinstance(visit.runtime, ToolRuntime):
        tool = visit.tool
        raise ScratchpadError(
            f"{tool.name} was called outside a graph, so it has no scratchpad. Give each tool "
            f"the same one: `pad = Scratchpad()`, then `{type(tool).__name__}(pad=pad)`."
        )
