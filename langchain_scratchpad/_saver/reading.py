"""Reads a pad from checkpoints as LangGraph would, and notices when part of it is gone."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite

from langchain_scratchpad._crdt.checks import looks_like_pad
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._graph.channels import plain_scratchpad
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._steps import Steps, ask

NO_TASK = str(uuid.UUID(int=0))  # The task id under which `Command(update=...)` input is stored.


def replay(stored: Any, writes: Sequence[PendingWrite] = ()) -> BaseChannel[Any, Any, Any]:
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
            replay(None).update([value])


def needs_history(saved: CheckpointTuple, key: str) -> bool:
    """Tell whether `key` has been written, but its value is not in this checkpoint."""
    checkpoint = saved.checkpoint
    return key in checkpoint["channel_versions"] and key not in checkpoint["channel_values"]


def delta_counters(metadata: Mapping[str, Any]) -> Mapping[str, Sequence[int]]:
    """Return, for each key that is stored as changes, its updates and steps since a whole copy."""
    return metadata.get("counters_since_delta_snapshot") or {}


def writes_to(saved: CheckpointTuple, key: str) -> list[PendingWrite]:
    """Return the writes to `key` that were made from a checkpoint."""
    return [(task, name, value) for task, name, value in saved.pending_writes or () if name == key]


def find(config: RunnableConfig) -> Steps[CheckpointTuple | None]:
    """Return the checkpoint that `config` names, or `None` for a thread that has none yet."""
    saved: CheckpointTuple | None = yield ask("get_tuple", config)
    if saved is None and (wanted := config["configurable"].get("checkpoint_id")):
        raise ScratchpadError(f"This thread has no checkpoint {wanted!r}.")
    return saved


def parent_of(saved: CheckpointTuple) -> Steps[CheckpointTuple | None]:
    """Return the checkpoint before `saved`, if the saver still has it."""
    parent = (yield ask("get_tuple", saved.parent_config)) if saved.parent_config else None
    return parent if parent and parent.checkpoint["id"] != saved.checkpoint["id"] else None


def can_rebuild(child: CheckpointTuple, parent: CheckpointTuple, key: str) -> bool:
    """Tell whether the writes that changed `key` between two checkpoints are still there."""
    before, after = (each.checkpoint["channel_versions"].get(key) for each in (parent, child))
    return before == after or bool(writes_to(parent, key))


def history_lost(key: str) -> ScratchpadError:
    """Return the error for delta state whose earlier checkpoints are gone."""
    return ScratchpadError(
        f"{key!r} is stored as changes (delta state), and this saver does not have all of the "
        "earlier checkpoints that hold them: it is shallow, or they were pruned or expired. With "
        "a saver that drops history, use the default state (no `delta=True` or `Delta...State`)."
    )


def read_pad(config: RunnableConfig, key: str) -> Steps[Scratchpad]:
    """Return the pad that `get_state(config)` would show."""
    saved = yield from find(config)
    if saved is None:
        return Scratchpad.from_state({}, state_key=key)
    if needs_history(saved, key):
        history = (yield from delta_history(saved.config, [key]))[key]
        channel = replay(history.get("seed"), history["writes"])
    else:
        channel = replay(saved.checkpoint["channel_values"].get(key))
    pending = writes_to(saved, key)
    channel.update([value for task, _, value in pending if task == NO_TASK])
    if "checkpoint_id" not in config["configurable"]:  # Finished tasks count only at the tip.
        channel.update([value for task, _, value in pending if task != NO_TASK])
    return Scratchpad.from_state({key: channel.get()}, state_key=key)


def delta_history(config: RunnableConfig, channels: Sequence[str]) -> Steps[Mapping[str, Any]]:
    """Return what the saver has for rebuilding `channels`, unless one would come out short."""
    request = ask("get_delta_channel_history", config=config, channels=channels)
    histories: Mapping[str, Any] = yield request
    saved: CheckpointTuple | None = yield ask("get_tuple", config)
    if saved is not None:
        for key, history in histories.items():
            yield from _require_whole(saved, key, history)
    return histories


def _require_whole(saved: CheckpointTuple, key: str, history: Any) -> Steps[None]:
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
        parent = yield from parent_of(saved)
        if parent is None or not can_rebuild(saved, parent, key):
            raise history_lost(key)
        saved = parent
