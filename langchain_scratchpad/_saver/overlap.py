"""Ends a run that another has overtaken on its thread, when both use the same saver."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig

from langchain_scratchpad._errors import ScratchpadError

_MAX_THREADS = 4096


class _Tip(NamedTuple):
    """The checkpoint that was stored last on a thread."""

    checkpoint_id: str

    run: object
    """Its config's metadata. A graph makes one for each run, and passes it with each write."""

    bases: set[str]
    """Its id, and those of all checkpoints that were loaded since."""


class OverlapWatch:
    """A run builds on the checkpoint that it last stored, or on one that it has just loaded."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tips: OrderedDict[str, _Tip] = OrderedDict()

    def loaded(self, config: RunnableConfig, checkpoint_id: str) -> None:
        with self._lock:
            if tip := self._tips.get(str(config["configurable"]["thread_id"])):
                tip.bases.add(checkpoint_id)

    def storing(self, config: RunnableConfig, new_id: str | None = None) -> None:
        """Refuse the checkpoint `new_id`, or else a task's writes, from a run that is behind.

        The checkpoint would drop the other run's changes. Delta state would mix in the writes.
        """
        where, run = config["configurable"], config.get("metadata")
        if where.get("checkpoint_ns") or run is None:  # A subgraph's, or a copy that no run makes.
            return
        thread, base = str(where["thread_id"]), where.get("checkpoint_id")
        with self._lock:
            tip = self._tips.get(thread)
            # Writes may arrive before their checkpoint, whose id is then the later one.
            is_due = tip and base and (new_id or base < tip.checkpoint_id)
            if is_due and tip and tip.run is not run and base not in tip.bases:
                raise ScratchpadError(
                    f"Another run, or update_state, has changed thread {thread!r} during this run. "
                    "Storing this one would drop that change, so it ends here. Run it again, and "
                    "change a thread from one place at a time."
                )
            if new_id:
                self._tips[thread] = _Tip(new_id, run, {new_id})
                self._tips.move_to_end(thread)
                if len(self._tips) > _MAX_THREADS:
                    self._tips.popitem(last=False)
