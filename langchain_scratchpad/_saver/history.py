"""Reads a pad's changes from a thread's checkpoints."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite
from langgraph.types import Send

from langchain_scratchpad._crdt.checks import looks_like_pad
from langchain_scratchpad._crdt.diff import changes_between
from langchain_scratchpad._crdt.operations import OpSet, WireOp, id_of, make_op_set
from langchain_scratchpad._crdt.plain import copy_json
from langchain_scratchpad._files.log import ScratchpadChange
from langchain_scratchpad._pad.history import ScratchpadHistory
from langchain_scratchpad._saver import reading
from langchain_scratchpad._steps import Steps


@dataclass
class _Step:
    """What matters of one checkpoint. Whole checkpoints would not fit in memory."""

    fields: dict[str, Any]
    value: OpSet | None  # `None` if it has to be rebuilt from `writes`.
    writes: list[tuple[PendingWrite, str | None]] | None  # With their tools; `None` if lost.


def read_history(config: RunnableConfig, key: str) -> Steps[ScratchpadHistory]:
    """Return the committed changes on the branch that leads to `config`, oldest first."""
    steps: list[_Step] = []
    pool: dict[str, WireOp] = {}
    saved = yield from reading.find(config)
    while saved is not None:
        parent = yield from reading.parent_of(saved)
        steps.append(_summarise(saved, parent, key, pool))
        saved = parent

    history = ScratchpadHistory()
    shown, known = make_op_set([], []), True
    for step in reversed(steps):
        if step.value is not None:
            value, known = step.value, True
        elif known and step.writes is not None:
            value = reading.replay(shown, [write for write, _ in step.writes]).get()
        else:  # Pruned. The next whole copy, if there is one, stands for all that came before.
            known = False
            continue
        history += _changes(shown, value, step)
        shown = value
    if not known:
        raise reading.history_lost(key)
    return history


def _summarise(
    saved: CheckpointTuple, parent: CheckpointTuple | None, key: str, pool: dict[str, WireOp]
) -> _Step:
    value = None
    if not reading.needs_history(saved, key):
        whole = reading.replay(saved.checkpoint["channel_values"].get(key)).get()
        # Each checkpoint repeats the operations of the one before. Hold each only once.
        ops = [pool.setdefault(id_of(op), op) for op in whole["ops"]]
        value = make_op_set(ops, list(map(sys.intern, whole["retired"])))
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
    for write, following in zip_longest(pending, pending[1:]):
        task, channel, _ = write
        if channel == key:
            yield write, _tool_replying(following, task)


def _tool_replying(write: PendingWrite | None, task: str) -> str | None:
    match write:
        case (author, _, list([ToolMessage() as reply])) if author == task:
            return reply.name
        case _:
            return None


def _changes(before: OpSet, after: OpSet, step: _Step) -> Iterator[ScratchpadChange]:
    tools: dict[str, str] = {}
    for (_, _, update), tool in step.writes or ():
        if tool and looks_like_pad(update):
            tools |= dict.fromkeys([*map(id_of, update["ops"]), *update["retired"]], tool)
    for change, op_id in changes_between(before, after):
        yield ScratchpadChange(
            op=change.action,
            key=change.key,
            value=copy_json(change.value),
            number=change.number,
            tool=tools.get(op_id),
            **step.fields,
        )
