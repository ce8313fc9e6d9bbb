"""Stops a run from writing to a thread that was erased, or that another run has overtaken."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

from langchain_scratchpad._checkpoint.reading import delta_counters
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._steps import Steps, ask

_MAX_THREADS = 4096
_MAX_IDS = 1024


@dataclass
class _Erasure:
    moment: str
    """A checkpoint id made at the time. Such ids sort by time."""

    was_opened: bool = False
    """Whether anyone has looked the thread up since, as a new run does first."""

    verdicts: dict[str, bool] = field(default_factory=dict)
    """For the latest checkpoints, whether each belongs to a run from before."""

    def is_from_before(self, checkpoint_id: str) -> bool:
        if checkpoint_id in self.verdicts:
            return self.verdicts[checkpoint_id]
        return checkpoint_id < self.moment or not self.was_opened

    def judge(self, checkpoint_id: str, is_from_before: bool) -> None:
        self.verdicts[checkpoint_id] = is_from_before
        if len(self.verdicts) > _MAX_IDS:
            del self.verdicts[next(iter(self.verdicts))]


@dataclass
class _Start:
    """A look-up that found a thread empty. A run that began so has no checkpoint to be known by."""

    thread_id: str
    metadata: object
    """Its config's. A graph makes one for each run, and passes that very object with each write."""

    was_erased: bool = False


# Shared by all savers, as a service may make one for each request.
_erasures: OrderedDict[str, _Erasure] = OrderedDict()
_starts: OrderedDict[int, _Start] = OrderedDict()  # By the identity of `metadata`.
_lock = threading.Lock()


def erase_thread(thread_id: str) -> Steps[None]:
    """Delete a thread, and let whatever is running on it store nothing more."""
    _mark_erased(thread_id)
    yield ask("delete_thread", thread_id)
    _mark_erased(thread_id)  # A look-up in between would have vouched for a checkpoint.


def _mark_erased(thread_id: str) -> None:
    with _lock:
        _erasures.pop(thread_id, None)
        _erasures[thread_id] = _Erasure(empty_checkpoint()["id"])
        if len(_erasures) > _MAX_THREADS:
            _erasures.popitem(last=False)
        for start in _starts.values():
            start.was_erased |= start.thread_id == thread_id


def unstored_threads(prefix: str) -> set[str]:
    """Return the threads of a scope on which a run may have begun, and has stored nothing yet."""
    with _lock:
        waiting = {start.thread_id for start in _starts.values() if not start.was_erased}
    return {thread_id for thread_id in waiting if thread_id.startswith(prefix)}


def mark_opened(config: RunnableConfig, found_id: str | None) -> None:
    """Note a look-up. A checkpoint that is still there was stored by someone entitled to."""
    where, metadata = config["configurable"], config.get("metadata")
    thread_id = str(where["thread_id"])
    with _lock:
        if not found_id and metadata is not None and not where.get("checkpoint_ns"):
            _starts[id(metadata)] = _Start(thread_id, metadata)
            if len(_starts) > _MAX_THREADS:
                _starts.popitem(last=False)
        if erasure := _erasures.get(thread_id):
            erasure.was_opened = True
            if found_id:
                erasure.judge(found_id, is_from_before=False)


def mark_stored(config: RunnableConfig) -> None:
    """Note that a run has a checkpoint, by which a listing finds its thread."""
    with _lock:
        _starts.pop(id(config.get("metadata")), None)


def is_written_back(config: RunnableConfig, new_id: str | None = None) -> bool:
    """Tell whether a write, or the checkpoint `new_id`, builds on what has been erased."""
    where = config["configurable"]
    with _lock:
        erasure = _erasures.get(str(where["thread_id"]))
        if erasure is None:
            return False
        base = where.get("checkpoint_id") or (where.get("checkpoint_map") or {}).get("")
        verdict = bool(base) and erasure.is_from_before(str(base))
        if start := _starts.get(id(config.get("metadata"))):
            verdict |= start.was_erased and start.thread_id == str(where["thread_id"])
        if new_id:
            erasure.judge(new_id, verdict)
        return verdict


def erased_error() -> ScratchpadError:
    """Return the error that ends such a run."""
    return ScratchpadError("This thread was erased while it was running, so the run is not stored.")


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
