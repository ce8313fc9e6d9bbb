"""Where a pad lives, and what it starts with. Tools with equal homes work on the same pad."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from langchain_core.tools import ToolException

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
from langchain_scratchpad._reducer import DEFAULT_KEY, as_update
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


class Opened(NamedTuple):
    """A pad from the store, as one tool call sees it."""

    pad: Scratchpad

    commit: Callable[[], Steps[None]]
    """Stores the changes that the call has made to `pad`."""

    was_done: bool
    """Whether this very call has committed before, and is only being run again."""


@dataclass(frozen=True)
class InState:
    """A key of the graph's state."""

    key: str

    is_shared: ClassVar[bool] = False


@dataclass(frozen=True)
class InStore:
    """A namespace of the graph's store, where other conversations see each commit at once."""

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

    def open(
        self, runtime: Any, name: str, arguments: str, position: int, *, has_siblings: bool
    ) -> Steps[Opened]:
        """Return the pad for a call of the tool `name`, which has this `position` in its turn."""
        labels = self.labels(runtime)
        stored = yield from read_stored(labels)
        # Call ids repeat. A task's id is the same only when that task is run again.
        info = runtime.execution_info
        step = info.checkpoint_id if info else uuid.uuid4().hex
        identity = [step, info and info.task_id, position, runtime.tool_call_id, name, arguments]
        call = hashlib.blake2b(json.dumps(identity).encode(), digest_size=8).hexdigest()

        turn = turn_base(labels, step, stored.op_set) if has_siblings else None
        base = turn.without_siblings(stored.op_set) if turn else stored.op_set
        with at_call_position(position):
            pad = Scratchpad.from_state({DEFAULT_KEY: base})

        def commit() -> Steps[None]:
            author = _author.get() or Author(str((info and info.thread_id) or ""))
            if (yield from author.was_forgotten()):
                raise ToolException(_FORGOTTEN)
            update = pad.to_update()[DEFAULT_KEY]
            if turn:
                turn.add(update)
            key = author.conversation and conversation_key(author.conversation)
            yield from commit_stored(labels, update, stored, call, key)

        return Opened(pad, commit, was_done=stored.has_call(call))
