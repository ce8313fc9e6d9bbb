"""Notices two runs on one thread at once, when both are in this process."""

import logging
import threading
from collections import OrderedDict

from langchain_core.runnables import RunnableConfig

_logger = logging.getLogger("langchain_scratchpad")
_MAX_THREADS = 4096


class OverlapWatch:
    """A run builds on the checkpoint that it last stored, or on one that it has just loaded."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # For each thread, the last checkpoint stored and all those loaded since.
        self._bases: OrderedDict[str, set[str]] = OrderedDict()

    def loaded(self, config: RunnableConfig, checkpoint_id: str) -> None:
        with self._lock:
            if bases := self._bases.get(str(config["configurable"]["thread_id"])):
                bases.add(checkpoint_id)

    def storing(self, config: RunnableConfig, checkpoint_id: str) -> None:
        where = config["configurable"]
        if where.get("checkpoint_ns"):  # Subgraphs follow their parent.
            return
        thread, parent = str(where["thread_id"]), where.get("checkpoint_id")
        with self._lock:
            bases = self._bases.pop(thread, None)
            self._bases[thread] = {checkpoint_id}
            if len(self._bases) > _MAX_THREADS:
                self._bases.popitem(last=False)
        if bases and parent and parent not in bases:
            _logger.warning(
                "Two runs overlap on thread %r. The last to finish keeps its messages and notes, "
                "and the other's are dropped. Run one turn of a thread at a time.",
                thread,
            )
