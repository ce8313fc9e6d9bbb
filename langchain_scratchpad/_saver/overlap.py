"""Ends a run that another has overtaken on its thread, when both use the same saver."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._saver.reading import delta_counters

_MAX_KEPT = 4096
_K = TypeVar("_K")
_V = TypeVar("_V")


class _Tip(NamedTuple):
    """The checkpoint that was stored last on a thread."""

    checkpoint_id: str

    run: object
    """Its config's metadata. A graph makes one for each run, and passes it with each write."""

    is_a_fork: bool

    bases: set[str | None]
    """Its id, those of all checkpoints that were loaded since, and `None` if none was found."""


@dataclass
class _Fork:
    """A run that named the checkpoint to start from, and so asked for a branch of its own."""

    run: object

    delta_start: str | None
    """That checkpoint, if it has delta state: all its branches read the writes made from it."""

    wrote_at_start: bool = False


class OverlapWatch:
    """A run builds on the checkpoint that it last stored, or on one that it has just loaded."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tips: OrderedDict[str, _Tip] = OrderedDict()
        self._forks: OrderedDict[int, _Fork] = OrderedDict()  # By the identity of `run`.

    def loaded(self, config: RunnableConfig, saved: CheckpointTuple | None) -> None:
        where, run = config["configurable"], config.get("metadata")
        if where.get("checkpoint_ns"):
            return
        found = saved.checkpoint["id"] if saved else None
        with self._lock:
            if tip := self._tips.get(str(where["thread_id"])):
                tip.bases.add(found)
            if saved and run is not None and where.get("checkpoint_id"):
                delta_start = found if delta_counters(saved.metadata) else None
                _keep(self._forks, id(run), _Fork(run, delta_start))

    def storing(self, config: RunnableConfig, new_id: str | None = None) -> None:
        """Refuse the checkpoint `new_id`, or else a task's writes, from a run that is behind.

        The checkpoint would drop the other run's changes. Delta state would mix in the writes.
        Forks do not overtake each other, as each keeps its branch.
        """
        where, run = config["configurable"], config.get("metadata")
        if where.get("checkpoint_ns") or run is None:  # A subgraph's, or a copy that no run makes.
            return
        thread, base = str(where["thread_id"]), where.get("checkpoint_id")
        with self._lock:
            tip, fork = self._tips.get(thread), self._forks.get(id(run))
            is_apart = fork is not None
            if fork and base == fork.delta_start:
                fork.wrote_at_start |= new_id is None
                is_apart = not fork.wrote_at_start
            if tip and tip.run is not run and not (is_apart and tip.is_a_fork):
                # Writes may arrive before their checkpoint, whose id is then the later one.
                is_due = new_id or (base and base < tip.checkpoint_id)
                if is_due and base not in tip.bases:
                    raise ScratchpadError(
                        f"Another run, or update_state, has changed thread {thread!r} during this "
                        "run. Storing this one would drop that change, so it ends here. Run it "
                        "again, and change a thread from one place at a time."
                    )
            if new_id:
                _keep(self._tips, thread, _Tip(new_id, run, fork is not None, {new_id}))


def _keep(recent: OrderedDict[_K, _V], key: _K, value: _V) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > _MAX_KEPT:
        recent.popitem(last=False)
