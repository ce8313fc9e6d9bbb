"""Reads a pad's changes from a thread's checkpoints."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite
from langgraph.types import Send

from langchain_scratchpad._core.change import ScratchpadChange
from langchain_scratchpad._core.diff import writes_between
from langchain_scratchpad._core.history import ScratchpadHistory
from langchain_scratchpad._core.merge import Op, Value, looks_like_pad, make_value
from langchain_scratchpad._core.values import copy_json
from langchain_scratchpad._saver import reading
from langchain_scratchpad._saver.steps import Steps


@dataclass
class _Step:
    """What matters of one checkpoint. Whole checkpoints would not fit in memory."""

    fields: dict[str, Any]
    value: Value | None  # `None` if it has to be rebuilt from `writes`.
    writes: list[tuple[PendingWrite, str | None]] | None  # With their tools; `None` if lost.


def read_history(config: RunnableConfig, key: str) -> Steps[ScratchpadHistory]:
    """Return the committed changes on the branch that leads to `config`, oldest first."""
    steps: list[_Step] = []
    pool: dict[str, Op] = {}
    saved = yield from reading.find(config)
    while saved is not None:
        parent = yield from reading.parent_of(saved)
        steps.append(_summarise(saved, parent, key, pool))
        saved = parent

    history = ScratchpadHistory()
    shown, known = make_value([], []), True
    for step in reversed(steps):
        if step.value is not None:
            value, known = step.value, True
        elif known and step.writes is not None:
            value = reading.replay(shown, [write for write, _ in step.writes]).get()
        else:  # Pruned. The next snapshot, if there is one, stands for all that came before.
            known = False
            continue
        history += _changes(shown, value, step)
        shown = value
    if not known:
        raise reading.history_lost(key)
    return history


def _summarise(
    saved: CheckpointTuple, parent: CheckpointTuple | None, key: str, pool: dict[str, Op]
) -> _Step:
    value = None
    if not reading.needs_history(saved, key):
        whole = reading.replay(saved.checkpoint["channel_values"].get(key)).get()
        # Each checkpoint repeats the operations of the one before. Hold each only once.
        ops = [pool.setdefault(op[0], op) for op in whole["ops"]]
        value = make_value(ops, list(map(sys.intern, whole["retired"])))
    whole_link = parent is not None and reading.can_rebuild(saved, parent, key)
    fields = {
        "time": datetime.fromisoformat(saved.checkpoint["ts"]),
        "step": saved.metadata.get("step", 0),
        "checkpoint_id": saved.checkpoint["id"],
        "node": _only_node(saved, parent) if parent else None,
    }
    return _Step(fields, value, list(_with_tools(parent, key)) if parent and whole_link else None)


def _only_node(saved: CheckpointTuple, parent: CheckpointTuple) -> str | None:
    """Return the node that ran between two checkpoints, if there was just one."""
    if saved.metadata.get("source") != "loop":
        return "update_state" if saved.metadata.get("source") == "update" else None
    if saved.metadata.get("step") != parent.metadata.get("step", 0) + 1:
        return None
    before, after = parent.checkpoint["versions_seen"], saved.checkpoint["versions_seen"]
    ran = {
        node
        for node, seen in after.items()
        if seen and seen != before.get(node) and (node == "__start__" or not node.startswith("__"))
    }
    for held in parent.checkpoint["channel_values"].values():
        if isinstance(held, list):
            ran.update(each.node for each in held if isinstance(each, Send))
    return ran.pop() if len(ran) == 1 else None


def _with_tools(parent: CheckpointTuple, key: str) -> Iterator[tuple[PendingWrite, str | None]]:
    """Pair each write to the pad with the tool whose lone reply its task wrote next."""
    pending = parent.pending_writes or []
    for at, write in enumerate(pending):
        if write[1] == key:
            tool = None
            for task, _, value in pending[at + 1 : at + 2]:
                is_reply = isinstance(value, list) and len(value) == 1
                if task == write[0] and is_reply and isinstance(value[0], ToolMessage):
                    tool = value[0].name
            yield write, tool


def _changes(before: Value, after: Value, step: _Step) -> Iterator[ScratchpadChange]:
    tools = {
        each: tool
        for (_, _, value), tool in step.writes or ()
        if tool and looks_like_pad(value)
        for each in [*(op[0] for op in value["ops"]), *value["retired"]]
    }
    for (op, key, value, number), source in writes_between(before, after):
        yield ScratchpadChange(
            op=op,
            key=key,
            value=copy_json(value),
            number=number,
            tool=tools.get(source),
            **step.fields,
        )
