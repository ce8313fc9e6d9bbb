"""Stops a run in this process from writing back a thread that was erased under it."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint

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
