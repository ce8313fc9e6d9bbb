"""Stops a run from writing to a thread that was erased, or that another run has changed.

LangGraph does not tell a saver which run is calling. But a graph makes one `config["metadata"]`
for each run and passes that very object with each call, so here the object stands for the run.
Both checks work within one process, and remember only recent threads.
"""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import FIFOCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

from langchain_scratchpad._checkpoint.reading import delta_counters
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._steps import Steps, ask

_MAX_THREADS = 4096
_MAX_CHECKPOINTS = 1024
_ERASED = "This thread was erased while it was running, so the run is not stored."
_OVERTAKEN = (
    "Another run, or update_state, has changed thread {!r} during this run. Storing this one would "
    "drop that change, so it ends here. Run it again, and change a thread from one place at a time."
)


@dataclass
class _Erasure:
    """The latest erasure of a thread."""

    time_id: str  # A checkpoint id made at that time. Checkpoint ids sort by time.
    was_loaded: bool = False  # Whether the thread has been loaded since, as a new run does first.
    stale: FIFOCache[str, bool] = field(default_factory=lambda: FIFOCache(_MAX_CHECKPOINTS))

    def is_stale(self, checkpoint_id: str) -> bool:
        """Tell whether a checkpoint belongs to a run that began before the erasure."""
        return self.stale.get(checkpoint_id, checkpoint_id < self.time_id or not self.was_loaded)


@dataclass
class _NewRun:
    """A run that found its thread empty, and has not stored a checkpoint yet."""

    run: object  # Held so that its `id` is not reused.
    thread_id: str
    was_erased: bool = False


@dataclass
class _Fork:
    """A run that named the checkpoint to start from, and so asked for a branch of its own."""

    run: object
    delta_start: str | None  # That checkpoint, if it has delta state.
    wrote_at_start: bool = False  # All branches of delta state read the writes made at the start.


class _Tip(NamedTuple):
    """The checkpoint that was stored last on a thread, and the run that stored it."""

    checkpoint_id: str
    run: object
    is_a_fork: bool
    bases: set[str | None]  # What other runs may build on: it, and whatever was loaded since.


# Erasures are shared by all savers, as a service may make a saver for each request.
_erasures: FIFOCache[str, _Erasure] = FIFOCache(_MAX_THREADS)  # By thread id.
_new_runs: FIFOCache[int, _NewRun] = FIFOCache(_MAX_THREADS)  # By `id(run)`.
_lock = threading.Lock()


class WriteGuard:
    """One saver's checks. Call `loaded` after each load, and the other two around each write.

    `new_id` is the id of the checkpoint being stored, or `None` for a task's writes.
    """

    def __init__(self) -> None:
        self._tips: FIFOCache[str, _Tip] = FIFOCache(_MAX_THREADS)  # By thread id.
        self._forks: FIFOCache[int, _Fork] = FIFOCache(_MAX_THREADS)  # By `id(run)`.

    def loaded(self, config: RunnableConfig, saved: CheckpointTuple | None) -> None:
        """Record that a caller has loaded `saved`, and so may build on it."""
        where, run = config["configurable"], config.get("metadata")
        thread_id, found = str(where["thread_id"]), saved.checkpoint["id"] if saved else None
        with _lock:
            if erasure := _erasures.get(thread_id):
                erasure.was_loaded = True
                if found:
                    erasure.stale[found] = False
            if where.get("checkpoint_ns"):  # A subgraph is part of its parent's run.
                return
            if tip := self._tips.get(thread_id):
                tip.bases.add(found)
            if run is not None and not saved:
                _new_runs[id(run)] = _NewRun(run, thread_id)
            elif run is not None and saved and where.get("checkpoint_id"):
                self._forks[id(run)] = _Fork(run, found if delta_counters(saved.metadata) else None)

    def before_write(self, config: RunnableConfig, new_id: str | None = None) -> None:
        """Raise if the run's thread was erased, or if another run has changed it."""
        if _was_erased(config, new_id):
            raise ScratchpadError(_ERASED)
        where, run = config["configurable"], config.get("metadata")
        if where.get("checkpoint_ns") or run is None:  # A subgraph's, or a copy that no run makes.
            return
        thread_id, base = str(where["thread_id"]), where.get("checkpoint_id")
        with _lock:
            tip, fork = self._tips.get(thread_id), self._forks.get(id(run))
            has_own_branch = fork is not None
            if fork and base == fork.delta_start:
                fork.wrote_at_start |= new_id is None
                has_own_branch = not fork.wrote_at_start
            # Two forks do not overtake each other, as each keeps its branch.
            if tip and tip.run is not run and not (has_own_branch and tip.is_a_fork):
                # A task's writes may arrive before their checkpoint, which is later than the tip.
                is_early = not new_id and (not base or base >= tip.checkpoint_id)
                if base not in tip.bases and not is_early:
                    raise ScratchpadError(_OVERTAKEN.format(thread_id))
            if new_id:
                self._tips[thread_id] = _Tip(new_id, run, fork is not None, {new_id})

    def after_write(self, config: RunnableConfig, new_id: str | None = None) -> Steps[None]:
        """Delete the thread again, and raise, if it was erased while the write was on its way."""
        if _was_erased(config, new_id):
            yield ask("delete_thread", config["configurable"]["thread_id"])
            raise ScratchpadError(_ERASED)
        if new_id:
            with _lock:
                _new_runs.pop(id(config.get("metadata")), None)


def erase_thread(thread_id: str) -> Steps[None]:
    """Delete a thread, and refuse all further writes from the runs that are on it now."""
    _record_erasure(thread_id)
    yield ask("delete_thread", thread_id)
    _record_erasure(thread_id)  # A load during the delete would have marked a checkpoint as fresh.


def unstored_threads(prefix: str) -> set[str]:
    """Return the ids, starting with `prefix`, of threads whose first run has stored nothing yet."""
    with _lock:
        waiting = {new.thread_id for new in _new_runs.values() if not new.was_erased}
    return {thread_id for thread_id in waiting if thread_id.startswith(prefix)}


def _record_erasure(thread_id: str) -> None:
    with _lock:
        _erasures[thread_id] = _Erasure(empty_checkpoint()["id"])
        for new in _new_runs.values():
            new.was_erased |= new.thread_id == thread_id


def _was_erased(config: RunnableConfig, new_id: str | None) -> bool:
    """Tell whether a write comes from a run that began before its thread was erased."""
    where = config["configurable"]
    thread_id = str(where["thread_id"])
    with _lock:
        erasure = _erasures.get(thread_id)
        if erasure is None:
            return False
        # A subgraph's first checkpoint builds on that of the root graph.
        base = where.get("checkpoint_id") or (where.get("checkpoint_map") or {}).get("")
        is_stale = bool(base) and erasure.is_stale(str(base))
        if new := _new_runs.get(id(config.get("metadata"))):
            is_stale |= new.was_erased and new.thread_id == thread_id
        if new_id:  # The run's next write will build on this checkpoint.
            erasure.stale[new_id] = is_stale
        return is_stale
