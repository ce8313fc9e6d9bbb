"""Lists and erases the threads of one scope, on a saver that may not be able to."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

from langchain_scratchpad._crdt.folding import forget_folds
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._saver.erased import erase_thread, unstored_threads
from langchain_scratchpad._saver.scope import Scope, split_id
from langchain_scratchpad._steps import Steps, ask, scan

OWNER = "scratchpad_scope"
"""Stored in each scoped checkpoint's metadata, so that a saver can filter by owner."""

_PAGE = 50
_DELETES = 3  # A checkpoint that was on its way can land between a delete and its check.
_KEEP_A_LIST = (
    "Keep your own list of each user's thread ids, and delete each with "
    "`saver.delete_thread(saver.scoped_thread_id(config))`."
)


def thread_of(saved: CheckpointTuple) -> str:
    """Return the stored id of a checkpoint's thread."""
    return str(saved.config["configurable"]["thread_id"])


@dataclass(frozen=True)
class Threads:
    """The threads of the scope that `config` gives."""

    scope: Scope
    config: RunnableConfig
    saver_type: type

    def listed(self) -> Steps[list[str]]:
        """Return their ids as the user knows them, most recent first."""
        return _plain_ids((yield from self._stored_ids()))

    def erase(self) -> Steps[list[str]]:
        """Delete them and return their ids, or say why that cannot be done."""
        # Before the listing, or a first checkpoint that lands during it could escape both.
        unstored = unstored_threads(self.scope.prefix(self.config))
        stored_ids = yield from self._stored_ids()
        if not stored_ids:
            yield from self._require_listing()
        for thread_id in [*stored_ids, *unstored.difference(stored_ids)]:
            yield from self._delete(thread_id)
        forget_folds()
        return _plain_ids(stored_ids)

    def _stored_ids(self) -> Steps[list[str]]:
        prefix = self.scope.prefix(self.config)
        newest: dict[str, str] = {}

        def take(saved: CheckpointTuple) -> None:
            thread_id = thread_of(saved)
            if thread_id in newest or self.scope.owns(self.config, thread_id, saved.metadata):
                newest[thread_id] = max(newest.get(thread_id, ""), saved.checkpoint["id"])

        yield from self._scan(take, {OWNER: prefix})
        if ids := self.scope.ids(self.config):  # Finds those stored under an enum's name.
            yield from self._scan(take, ids)
        return sorted(newest, key=newest.__getitem__, reverse=True)

    def _scan(self, take: Callable[[CheckpointTuple], None], wanted: dict[str, Any]) -> Steps[None]:
        """Pass on each matching checkpoint, and hold only a few at a time."""
        last: list[RunnableConfig] = []

        def each(saved: CheckpointTuple) -> None:
            last[:] = [saved.config]
            take(saved)

        # These fetch a whole result before they yield any of it. Others may not page in order.
        names = " ".join(kind.__name__ for kind in self.saver_type.__mro__)
        limit = _PAGE if "Postgres" in names and "Shallow" not in names else None
        try:
            count = yield scan(each, None, filter=wanted, limit=limit)
            while count == limit:
                count = yield scan(each, None, filter=wanted, limit=limit, before=last[0])
        except Exception as error:  # Each saver raises its own kind.
            raise ScratchpadError(
                f"{self.saver_type.__name__} could not list a scope's threads ({_cause(error)}), "
                f"and nothing was changed. If it never can: {_KEEP_A_LIST}"
            ) from error

    def _require_listing(self) -> Steps[None]:
        """Some savers list nothing across threads. Tell that from having none, by storing one."""
        prefix = self.scope.prefix(self.config) + "probe-"
        thread_id = prefix + uuid.uuid4().hex
        where = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        yield ask("put", where, empty_checkpoint(), {"step": -1, OWNER: prefix}, {})
        found: list[CheckpointTuple] = []
        try:
            yield from self._scan(found.append, {OWNER: prefix})
        finally:
            yield from self._delete(thread_id)
        if thread_id not in map(thread_of, found):
            raise ScratchpadError(
                f"{self.saver_type.__name__} cannot list across threads, so nothing was erased. "
                + _KEEP_A_LIST
            )

    def _delete(self, thread_id: str) -> Steps[None]:
        failure = f"{self.saver_type.__name__} did not delete thread {split_id(thread_id)[1]!r}"
        remedy = (
            f"Try again or, if it cannot delete, remove {thread_id!r} from its storage yourself."
        )
        for _ in range(_DELETES):
            try:
                yield from erase_thread(thread_id)
            except Exception as error:
                raise ScratchpadError(f"{failure} ({_cause(error)}). {remedy}") from error
            if not (yield ask("get_tuple", {"configurable": {"thread_id": thread_id}})):
                return
        raise ScratchpadError(f"{failure}: it is still there. {remedy}")


def _plain_ids(stored_ids: list[str]) -> list[str]:
    return list(dict.fromkeys(split_id(thread_id)[1] for thread_id in stored_ids))


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
