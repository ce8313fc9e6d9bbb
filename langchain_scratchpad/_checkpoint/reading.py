"""Reads a pad, and its history of changes, from a thread's checkpoints."""

import json
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, pairwise
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite
from langgraph.types import Send

from langchain_scratchpad._crdt.fold import Key, View, fold
from langchain_scratchpad._crdt.operations import (
    Change,
    Op,
    OpSet,
    WireOp,
    id_of,
    kind_of,
    looks_like_pad,
    make_op_set,
    read_ops,
    target_of,
)
from langchain_scratchpad._crdt.writer import Writer
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files import ScratchpadChange
from langchain_scratchpad._graph.channels import plain_scratchpad
from langchain_scratchpad._pad.history import ScratchpadHistory
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._steps import Steps, ask
from langchain_scratchpad._text import copy_json

NO_TASK = str(uuid.UUID(int=0))  # The task id under which `Command(update=...)` input is stored.

# A change, and the id of an operation that it added or retired, which tells what tool made it.
_Traced = tuple[Change, str]


def _replay(stored: Any, writes: Sequence[PendingWrite] = ()) -> BaseChannel[Any, Any, Any]:
    """Return a channel that holds a stored value, in either storage form, after `writes`."""
    if not writes and (stored is None or isinstance(stored, dict)):
        return plain_scratchpad().from_checkpoint(stored)
    from langchain_scratchpad._graph.delta import delta_scratchpad

    channel = delta_scratchpad().from_checkpoint(stored)
    channel.replay_writes(writes)
    return channel


def check_input(config: RunnableConfig, writes: Sequence[tuple[str, Any]], key: str) -> Steps[None]:
    """Refuse a `Command(update=...)` that the pad cannot take. Stored, it blocks the thread."""
    updates = [(channel, value) for channel, value in writes if not channel.startswith("__")]
    saved = (yield ask("get_tuple", config)) if updates else None
    for channel, value in updates:
        stored = saved.checkpoint["channel_values"].get(channel) if saved else None
        is_a_pad = looks_like_pad(stored)
        if channel == key and (stored is None or isinstance(stored, tuple)):
            # It is delta state, or not yet written. A graph that uses the saver only for its scope
            # may have text or a list of its own under this key.
            is_a_pad = not isinstance(value, str | list)
        if is_a_pad:
            _replay(None).update([value])


def needs_history(saved: CheckpointTuple, key: str) -> bool:
    """Tell whether `key` has been written, but its value is not in this checkpoint."""
    checkpoint = saved.checkpoint
    return key in checkpoint["channel_versions"] and key not in checkpoint["channel_values"]


def delta_counters(metadata: Mapping[str, Any]) -> Mapping[str, Sequence[int]]:
    """Return, for each key that is stored as changes, its updates and steps since a whole copy."""
    return metadata.get("counters_since_delta_snapshot") or {}


def _writes_to(saved: CheckpointTuple, key: str) -> list[PendingWrite]:
    """Return the writes to `key` that were made from a checkpoint."""
    return [(task, name, value) for task, name, value in saved.pending_writes or () if name == key]


def _find(config: RunnableConfig) -> Steps[CheckpointTuple | None]:
    """Return the checkpoint that `config` names, or `None` for a thread that has none yet."""
    saved: CheckpointTuple | None = yield ask("get_tuple", config)
    if saved is None and (wanted := config["configurable"].get("checkpoint_id")):
        raise ScratchpadError(f"This thread has no checkpoint {wanted!r}.")
    return saved


def _parent_of(saved: CheckpointTuple) -> Steps[CheckpointTuple | None]:
    """Return the checkpoint before `saved`, if the saver still has it."""
    parent = (yield ask("get_tuple", saved.parent_config)) if saved.parent_config else None
    return parent if parent and parent.checkpoint["id"] != saved.checkpoint["id"] else None


def _can_rebuild(child: CheckpointTuple, parent: CheckpointTuple, key: str) -> bool:
    """Tell whether the writes that changed `key` between two checkpoints are still there."""
    before, after = (each.checkpoint["channel_versions"].get(key) for each in (parent, child))
    return before == after or bool(_writes_to(parent, key))


def history_lost(key: str) -> ScratchpadError:
    """Return the error for delta state whose earlier checkpoints are gone."""
    return ScratchpadError(
        f"{key!r} is stored as changes (delta state), and this saver does not have all of the "
        "earlier checkpoints that hold them: it is shallow, or they were pruned or expired. With "
        "a saver that drops history, use the default state (no `delta=True` or `Delta...State`)."
    )


def read_pad(config: RunnableConfig, key: str) -> Steps[Scratchpad]:
    """Return the pad that `get_state(config)` would show."""
    saved = yield from _find(config)
    if saved is None:
        return Scratchpad.from_state({}, state_key=key)
    if needs_history(saved, key):
        history = (yield from delta_history(saved.config, [key]))[key]
        channel = _replay(history.get("seed"), history["writes"])
    else:
        channel = _replay(saved.checkpoint["channel_values"].get(key))
    pending = _writes_to(saved, key)
    channel.update([value for task, _, value in pending if task == NO_TASK])
    if "checkpoint_id" not in config["configurable"]:  # Finished tasks count only at the tip.
        channel.update([value for task, _, value in pending if task != NO_TASK])
    return Scratchpad.from_state({key: channel.get()}, state_key=key)


def delta_history(config: RunnableConfig, channels: Sequence[str]) -> Steps[Mapping[str, Any]]:
    """Return the saver's writes for rebuilding delta `channels`, or raise if some are lost."""
    request = ask("get_delta_channel_history", config=config, channels=channels)
    histories: Mapping[str, Any] = yield request
    saved: CheckpointTuple | None = yield ask("get_tuple", config)
    if saved is not None:
        for key, history in histories.items():
            yield from _require_whole(saved, key, history)
    return histories


def _require_whole(saved: CheckpointTuple, key: str, history: Any) -> Steps[None]:
    """Raise if a checkpoint that is needed to rebuild `key` is gone."""
    # Walking the checkpoints again would double the cost of a load, so accept the usual cases by
    # LangGraph's own counts: enough writes, on top of a whole copy or of the thread's first step.
    updates, steps = delta_counters(saved.metadata).get(key, (0, 0))
    if steps and len(history["writes"]) >= updates:
        if "seed" in history:
            return
        if steps == saved.metadata.get("step", 0) + 2:
            where = saved.config["configurable"]
            thread = {name: where.get(name, "") for name in ("thread_id", "checkpoint_ns")}
            if (yield ask("list", {"configurable": thread}, filter={"step": -1}, limit=1)):
                return

    while needs_history(saved, key):
        parent = yield from _parent_of(saved)
        if parent is None or not _can_rebuild(saved, parent, key):
            raise history_lost(key)
        saved = parent


@dataclass
class _Step:
    """The parts of a checkpoint that a history needs. Whole ones would not fit in memory."""

    fields: dict[str, Any]  # What all of the step's `ScratchpadChange`s have in common.
    value: OpSet | None = None  # The pad, if the checkpoint holds a whole copy.
    writes: list[PendingWrite] | None = None  # The writes that led to the pad, unless lost.
    tools: dict[str, str] = field(default_factory=dict)  # Tool names, by operation id.


def read_history(config: RunnableConfig, key: str) -> Steps[ScratchpadHistory]:
    """Return the committed changes on the branch that leads to `config`, oldest first."""
    steps: list[_Step] = []
    pool: dict[str, WireOp] = {}
    saved = yield from _find(config)
    while saved is not None:
        parent = yield from _parent_of(saved)
        steps.append(_summarise(saved, parent, key, pool))
        saved = parent

    history = ScratchpadHistory()
    before, known = make_op_set([], []), True
    for step in reversed(steps):
        if step.value is not None:
            after, known = step.value, True
        elif known and step.writes is not None:
            after = _replay(before, step.writes).get()
        else:  # Pruned. The next whole copy, if there is one, stands for all that came before.
            known = False
            continue
        for (op, name, value, number), op_id in _changes_between(before["ops"], after["ops"]):
            fields = {**step.fields, "number": number, "tool": step.tools.get(op_id)}
            history.append(ScratchpadChange(op=op, key=name, value=copy_json(value), **fields))
        before = after
    if not known:
        raise history_lost(key)
    return history


def _summarise(
    saved: CheckpointTuple, parent: CheckpointTuple | None, key: str, pool: dict[str, WireOp]
) -> _Step:
    """Return the step from `parent` to `saved`. `pool` has the operations met so far, by id."""
    fields = {
        "time": datetime.fromisoformat(saved.checkpoint["ts"]),
        "step": saved.metadata.get("step", 0),
        "checkpoint_id": saved.checkpoint["id"],
        "node": _only_node(saved, parent) if parent else None,
    }
    step = _Step(fields)
    if not needs_history(saved, key):
        whole = _replay(saved.checkpoint["channel_values"].get(key)).get()
        # Each checkpoint repeats the operations of the one before. Hold each only once.
        ops = [pool.setdefault(id_of(op), op) for op in whole["ops"]]
        step.value = make_op_set(ops, list(map(sys.intern, whole["retired"])))
    if parent and _can_rebuild(saved, parent, key):
        step.writes, step.tools = _writes_to(parent, key), _tools_by_op(parent, key)
    return step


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


def _tools_by_op(parent: CheckpointTuple, key: str) -> dict[str, str]:
    """Name the tool that added or retired each operation. A tool's reply follows its pad write."""
    tools: dict[str, str] = {}
    for (task, channel, update), following in pairwise(parent.pending_writes or ()):
        match following:
            case (next_task, _, list([ToolMessage() as reply])) if next_task == task:
                if channel == key and reply.name and looks_like_pad(update):
                    op_ids = [*map(id_of, update["ops"]), *update["retired"]]
                    tools |= dict.fromkeys(op_ids, reply.name)
    return tools


def _changes_between(before: list[WireOp], after: list[WireOp]) -> Iterator[_Traced]:
    """Yield changes that, made in order on a pad with the operations `before`, give `after`."""
    if after[: len(before)] == before:
        added = list(read_ops(after[len(before) :]))
        if _only_adds(before, added):  # The usual step, for which a comparison would be slow.
            yield from _additions(added)
            return

    added, gone = _only_in(after, before), _only_in(before, after)
    if len(gone) == len(before) and _was_cleared(gone, added):
        yield Change("clear"), gone[0].id
        before, gone = [], []

    touched = added + gone
    notes = [op for op in touched if op.is_note]
    latest = id_of(before[-1]) if before else ""
    if all(op.target is None and op.id > latest for op in notes):  # They were added at the end.
        yield from _additions(notes)
    else:
        yield from _note_changes(_shown_notes(before), _shown_notes(after))
    for name in dict.fromkeys(op.target for op in touched if not op.is_note):
        yield from _key_changes(name, _of_key(before, name), _of_key(after, name))


def _only_adds(before: list[WireOp], added: list[Op]) -> bool:
    """Tell whether each new operation just adds a note, an item or an amount to the pad."""
    if all(op.is_note and op.target is None for op in added):  # This needs no fold.
        return True
    return fold(before).extend(added)


def _additions(added: list[Op]) -> Iterator[_Traced]:
    """Yield one change for each operation: first the notes, then key by key."""
    by_key: dict[str, list[_Traced]] = {}
    for op in added:
        if op.is_note:
            yield Change("add_note", "", op.payload), op.id
        else:
            change = Change(op.kind, op.target, op.payload)
            by_key.setdefault(op.target, []).append((change, op.id))
    yield from chain.from_iterable(by_key.values())


def _only_in(ops: Sequence[WireOp | Op], others: Sequence[WireOp | Op]) -> list[Op]:
    other_ids = set(map(id_of, others))
    return list(read_ops(op for op in ops if id_of(op) not in other_ids))


def _of_key(ops: list[WireOp], name: str) -> list[Op]:
    return [op for op in read_ops(op for op in ops if target_of(op) == name) if not op.is_note]


def _was_cleared(old: list[Op], new: list[Op]) -> bool:
    """Tell whether there were several entries, and none of them is left."""

    def entry_of(op: Op) -> tuple[bool, str]:
        return op.is_note, op.place if op.is_note else op.target

    entries = set(map(entry_of, old))
    return len(entries) > 1 and entries.isdisjoint(map(entry_of, new))


def _shown_notes(ops: list[WireOp]) -> dict[str, Op]:
    view = View(op for op in ops if kind_of(op) == "note")
    return {note.place: note for note in read_ops(view.notes)}


def _note_changes(was: dict[str, Op], now: dict[str, Op]) -> Iterator[_Traced]:
    """Yield the changes between two sets of notes, each by place. Deletions come first."""
    for number, place in reversed(list(enumerate(was, 1))):
        if place not in now:
            yield Change("delete_note", number=number), was[place].id
    count = len(was.keys() & now.keys())
    for number, (place, op) in enumerate(now.items(), 1):
        if place not in was:
            count += 1
            position = number if number < count else None
            yield Change("add_note", "", op.payload, position), op.id
        elif was[place].id != op.id:
            yield Change("edit_note", "", op.payload, number), op.id


def _key_changes(name: str, old: list[Op], new: list[Op]) -> list[_Traced]:
    """Return the changes that lead from one key's `old` operations to its `new` ones."""
    was, now = Key(old), Key(new)
    added, gone = _only_in(new, old), _only_in(old, new)
    if not now.exists:
        return [(Change("delete", name), (gone + added)[0].id)] if was.exists else []

    changes = [(Change("set", name, op.payload), op.id) for op in added if op.kind == "set"]
    if not changes and was.exists and len(gone) == len(old) and not now.is_anchored:
        changes.append((Change("delete", name), gone[0].id))
    elif not changes and was.is_list and now.is_list:
        changes += _removals(name, was, now, added)
    for op in added:
        only_keeps_the_list = op.kind == "extend" and not op.payload and was.is_list
        if op.kind not in ("set", "remove") and op not in now.conflicts and not only_keeps_the_list:
            changes.append((Change(op.kind, name, op.payload), op.id))

    # Branches do not always merge as they would run in order. Then the result is what counts.
    if _result(name, old, changes) != json.dumps(now.value):
        author = (added + gone)[0].id if len(added) < 2 else ""
        return [(Change("set", name, now.value), author)]
    return changes


def _removals(name: str, was: Key, now: Key, added: list[Op]) -> Iterator[_Traced]:
    kept = set(now.items.origins())
    removers = {tuple(op.payload): op.id for op in added if op.kind == "remove"}
    for origin, value in zip(was.items.origins(), was.value, strict=True):
        if origin not in kept:
            yield Change("remove", name, value), removers.get(origin, origin[0])


def _result(name: str, old: list[Op], changes: list[_Traced]) -> str | None:
    """Return, as JSON, the value that the changes lead to, or `None` if they lead to none."""
    writer = Writer(make_op_set([list(op) for op in old], []))
    try:
        for change, _ in changes:
            writer.check(change)
            writer.apply(change)
    except ScratchpadError:
        return None
    key = writer.view.find(name)
    return json.dumps(key.value) if key else None
