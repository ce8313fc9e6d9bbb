"""`ScratchpadSaver`: the checkpointer interface under scoped ids, and reading pads through it."""

import asyncio
import builtins
import copy
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from langchain_scratchpad._checkpoint import reading
from langchain_scratchpad._checkpoint.guards import WriteGuard, erase_thread
from langchain_scratchpad._checkpoint.scope import (
    OWNER,
    Scope,
    Threads,
    TrustedId,
    configurable_of,
    prefix_of,
    thread_of,
)
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._pad.history import ScratchpadHistory
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._steps import Steps, arun, ask, run

_T = TypeVar("_T")
_MAX_ALIASES = 4096
_OPTIONAL = ("list", "delete_thread", "delete_for_runs", "copy_thread", "prune", "get_transcript")


class _Adapter(BaseCheckpointSaver[Any]):
    """The checkpointer interface. Each method scopes the thread id and calls the inner saver."""

    def __new__(cls, saver: object = None, *args: Any, **kwargs: Any) -> Self:
        """Make the wrapper override only those optional methods that `saver` overrides.

        LangGraph takes an overridden method as a sign that a saver supports it.
        """
        lacking = tuple(
            name
            for method in _OPTIONAL
            for name in (method, f"a{method}")
            if getattr(type(saver), name, None) is getattr(BaseCheckpointSaver, name, ...)
        )
        return cast(Self, super().__new__(_without(cast(Any, cls), lacking)))

    def __init__(
        self,
        saver: BaseCheckpointSaver[Any],
        *,
        scope: Sequence[str] = (),
        state_key: str = DEFAULT_KEY,
    ) -> None:
        """Wrap `saver`.

        Args:
            saver: The saver that stores the checkpoints.
            scope: Keys of `config["configurable"]` that say whose a thread is. Every call must
                then carry them, with values from your own authentication.
            state_key: The state key that holds the pad.
        """
        if not isinstance(saver, BaseCheckpointSaver):
            raise ScratchpadError(
                f"ScratchpadSaver wraps a checkpointer, not {quote(saver)}. If that came from "
                "from_conn_string(), enter it first: `with ... as saver:`."
            )
        self.inner = saver
        self._scope = Scope(scope)
        self._key = state_key
        self._kind: Any = type(saver)
        self._aliases: dict[str, None] = {}  # Threads that were found under an enum's name.
        self._guard = WriteGuard()
        # LangGraph's shallow savers share no base class or flag, only this word in their names.
        self._shallow = any("Shallow" in kind.__name__ for kind in self._kind.__mro__)

    @property
    def serde(self) -> SerializerProtocol:
        return self.inner.serde

    @serde.setter
    def serde(self, serde: SerializerProtocol) -> None:
        self.inner.serde = serde

    @property
    def config_specs(self) -> builtins.list[Any]:
        return self.inner.config_specs

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        inner = self.inner.with_allowlist(extra_allowlist)
        if inner is self.inner:
            return self
        clone = copy.copy(self)
        clone.inner = inner
        return clone

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.inner.get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run(self.inner, self._get(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await arun(self.inner, self._get(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        run(self.inner, self._look_for_an_alias(config))
        config, filter, prefix = self._search(config, filter)
        found = self.inner.list(config, filter=filter, before=before, limit=limit)
        return (self._trusted(each) for each in found if thread_of(each).startswith(prefix))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        await arun(self.inner, self._look_for_an_alias(config))
        config, filter, prefix = self._search(config, filter)
        async for each in self.inner.alist(config, filter=filter, before=before, limit=limit):
            if thread_of(each).startswith(prefix):
                yield self._trusted(each)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return run(self.inner, self._put(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await arun(self.inner, self._put(config, checkpoint, metadata, new_versions))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        path = (task_path,) if _takes_task_path(self._kind, "put_writes") else ()
        run(self.inner, self._put_writes(config, writes, task_id, path))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        path = (task_path,) if _takes_task_path(self._kind, "aput_writes") else ()
        await arun(self.inner, self._put_writes(config, writes, task_id, path))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, Any]:
        return run(self.inner, reading.delta_history(self._scoped(config), channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, Any]:
        return await arun(self.inner, reading.delta_history(self._scoped(config), channels))

    def get_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return self.inner.get_transcript(config=self._scoped(config), ref=ref)

    async def aget_transcript(self, *, config: RunnableConfig, ref: Any) -> Any:
        return await self.inner.aget_transcript(config=self._scoped(config), ref=ref)

    def delete_thread(self, thread_id: str) -> None:
        run(self.inner, self._delete(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await arun(self.inner, self._delete(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._require_unscoped_runs()
        self.inner.delete_for_runs(run_ids)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._require_unscoped_runs()
        await self.inner.adelete_for_runs(run_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._require_one_owner(source_thread_id, target_thread_id)
        self.inner.copy_thread(source_thread_id, target_thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._require_one_owner(source_thread_id, target_thread_id)
        await self.inner.acopy_thread(source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        run(self.inner, self._prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await arun(self.inner, self._prune(thread_ids, strategy))

    def __getattr__(self, name: str) -> Any:
        # A saver's own extras know nothing of scopes, so under one only set-up gets through.
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        if self._scope.keys and name not in ("setup", "asetup"):
            raise AttributeError(f"A scoped saver has no {name!r}. Try `saver.inner.{name}`.")
        return getattr(self.inner, name)

    # What the sync and async forms share

    def _stored_id(self, config: RunnableConfig | None) -> str:
        stored_id = self._scope.stored_id(config)
        by_name = self._scope.id_by_name(config)
        return by_name if by_name and by_name in self._aliases else stored_id

    def _scoped(self, config: RunnableConfig) -> RunnableConfig:
        """Return `config` as the inner saver should get it."""
        if not self._scope.keys:
            return config
        where = {**configurable_of(config), "thread_id": self._stored_id(config)}
        return {**config, "configurable": where}

    def _look_for_an_alias(self, config: RunnableConfig | None) -> Steps[None]:
        """Record whether the thread is stored under an enum's name, as format version 1 did."""
        by_name = self._scope.id_by_name(config)
        if by_name is None or by_name == self._scope.stored_id(config):
            return
        if (yield ask("get_tuple", {"configurable": {"thread_id": by_name}})) is None:
            self._aliases.pop(by_name, None)
            return
        if len(self._aliases) >= _MAX_ALIASES:
            self._aliases.pop(next(iter(self._aliases)), None)
        self._aliases[by_name] = None

    def _get(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
        yield from self._look_for_an_alias(config)
        config = self._scoped(config)
        saved: CheckpointTuple | None = yield ask("get_tuple", config)
        self._guard.loaded(config, saved)
        return None if saved is None else self._trusted(saved)

    def _trusted(self, saved: CheckpointTuple) -> CheckpointTuple:
        parent = saved.parent_config and self._scope.trusted(saved.parent_config)
        return saved._replace(config=self._scope.trusted(saved.config), parent_config=parent)

    def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Steps[RunnableConfig]:
        config = self._scoped(config)
        if self._shallow and (counters := reading.delta_counters(metadata)):
            raise reading.history_lost(min(counters))
        if self._scope.keys:
            owner = prefix_of(config["configurable"]["thread_id"])
            metadata = cast(
                CheckpointMetadata, {**self._scope.metadata(config, metadata), OWNER: owner}
            )
        self._guard.before_write(config, checkpoint["id"])
        stored: RunnableConfig = yield ask("put", config, checkpoint, metadata, new_versions)
        yield from self._guard.after_write(config, checkpoint["id"])
        return self._scope.trusted(stored)

    def _put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        path: tuple[str, ...],
    ) -> Steps[None]:
        config = self._scoped(config)
        self._guard.before_write(config)
        if task_id == reading.NO_TASK:
            yield from reading.check_input(config, writes, self._key)
        yield ask("put_writes", config, writes, task_id, *path)
        yield from self._guard.after_write(config)

    def _search(
        self, config: RunnableConfig | None, filter: dict[str, Any] | None
    ) -> tuple[RunnableConfig | None, dict[str, Any] | None, str]:
        """Return a listing's config and filter, and how its results' thread ids must start."""
        if not self._scope.keys:
            return config, filter, ""
        if config and "thread_id" in configurable_of(config):
            return self._scoped(config), filter, self._stored_id(config)
        prefix = self._scope.prefix(config)
        return None, {**(filter or {}), OWNER: prefix}, prefix

    def _delete(self, thread_id: str) -> Steps[None]:
        self._scope.require_stored([thread_id])
        if self._scope.keys:
            yield from erase_thread(thread_id)
        else:
            yield ask("delete_thread", thread_id)

    def _prune(self, thread_ids: Sequence[str], strategy: str) -> Steps[None]:
        self._scope.require_stored(thread_ids)
        for thread_id in thread_ids if strategy == "keep_latest" else ():
            latest = yield ask("get_tuple", {"configurable": {"thread_id": thread_id}})
            for key in (self._key, *reading.delta_counters(latest.metadata)) if latest else ():
                if reading.needs_history(latest, key):
                    raise ScratchpadError(
                        f"Nothing was pruned: thread {thread_id!r} stores {key!r} as delta state, "
                        "which its earlier checkpoints hold. Delete it, or leave it out."
                    )
        yield ask("prune", thread_ids, strategy=strategy)

    def _require_one_owner(self, source: str, target: str) -> None:
        self._scope.require_stored([source, target])
        if self._scope.keys and prefix_of(source) != prefix_of(target):
            raise ScratchpadError("A thread can be copied only within its own scope.")

    def _require_unscoped_runs(self) -> None:
        if self._scope.keys:
            raise ScratchpadError(
                "Run ids do not say whose they are. To delete them in any scope, call "
                "`saver.inner.delete_for_runs(run_ids)`."
            )


@functools.cache
def _without(cls: Any, methods: tuple[str, ...]) -> Any:
    """Return a subclass of `cls` in which these methods are `BaseCheckpointSaver`'s own."""
    inherited = {name: getattr(BaseCheckpointSaver, name) for name in methods}
    return (
        type(cls.__name__, (cls,), {**inherited, "__module__": cls.__module__}) if methods else cls
    )


@functools.cache
def _takes_task_path(kind: Any, method: str) -> bool:
    """Tell whether a saver's method takes `task_path`. LangGraph accepts savers without it."""
    return "task_path" in inspect.signature(getattr(kind, method)).parameters


class ScratchpadSaver(_Adapter):
    """Wraps any checkpointer, to keep tenants apart and to read pads without their graph.

    The methods' examples carry on from this one.

    Attributes:
        inner: The wrapped saver. Calls made on it directly are not scoped.

    Example:
        >>> saver = ScratchpadSaver(InMemorySaver(), scope=("user_id",))
        >>> config = {"configurable": {"user_id": "u1", "thread_id": "trip"}}
        >>> script = [call("write_to_scratchpad", notes="Gate 12."), "Noted."]
        >>> model = ScriptedChatModel(script=script)
        >>> agent = create_agent(model, middleware=[ScratchpadMiddleware()], checkpointer=saver)
        >>> _ = agent.invoke({"messages": "It is gate 12."}, config)
    """

    # Pads

    def get_pad(self, config: RunnableConfig, *, state_key: str | None = None) -> Scratchpad:
        """Return the pad that `graph.get_state(config)` shows. A new thread's is empty.

        Example:
            >>> saver.get_pad(config).notes
            ['Gate 12.']
        """
        return run(self.inner, self._read(reading.read_pad, config, state_key))

    async def aget_pad(self, config: RunnableConfig, *, state_key: str | None = None) -> Scratchpad:
        """The async form of `get_pad`."""
        return await arun(self.inner, self._read(reading.read_pad, config, state_key))

    def history(self, config: RunnableConfig, *, state_key: str | None = None) -> ScratchpadHistory:
        """Return each committed change on the branch that leads to `config`, oldest first.

        Example:
            >>> [(change.tool, change.value) for change in saver.history(config)]
            [('write_to_scratchpad', 'Gate 12.')]
        """
        return run(self.inner, self._read(reading.read_history, config, state_key))

    async def ahistory(
        self, config: RunnableConfig, *, state_key: str | None = None
    ) -> ScratchpadHistory:
        """The async form of `history`."""
        return await arun(self.inner, self._read(reading.read_history, config, state_key))

    # Tenants

    def scoped_thread_id(self, config: RunnableConfig) -> str:
        """Return the id for `delete_thread`, `copy_thread` and `prune`, which take no config.

        Example:
            >>> saver.scoped_thread_id(config)
            'scoped:1:user_id=u1:trip'
        """
        # An async saver raises one of these when it is called on its own loop.
        with suppress(NotImplementedError, asyncio.InvalidStateError):
            run(self.inner, self._look_for_an_alias(config))
        return TrustedId(self._stored_id(config))

    def list_threads(self, config: RunnableConfig) -> builtins.list[str]:
        """Return the ids of the threads in the scope that `config` gives, most recent first.

        Example:
            >>> saver.list_threads({"configurable": {"user_id": "u1"}})
            ['trip']
        """
        return run(self.inner, self._threads(config).listed())

    async def alist_threads(self, config: RunnableConfig) -> builtins.list[str]:
        """The async form of `list_threads`."""
        return await arun(self.inner, self._threads(config).listed())

    def erase_threads(self, config: RunnableConfig) -> builtins.list[str]:
        """Delete every thread in the scope that `config` gives, and return their ids.

        Example:
            >>> saver.erase_threads({"configurable": {"user_id": "u1"}})
            ['trip']
        """
        return run(self.inner, self._threads(config).erase())

    async def aerase_threads(self, config: RunnableConfig) -> builtins.list[str]:
        """The async form of `erase_threads`."""
        return await arun(self.inner, self._threads(config).erase())

    def _read(
        self,
        reader: Callable[[RunnableConfig, str], Steps[_T]],
        config: RunnableConfig,
        state_key: str | None,
    ) -> Steps[_T]:
        yield from self._look_for_an_alias(config)
        where = {**configurable_of(config), "thread_id": self._stored_id(config)}
        return (yield from reader({"configurable": where}, state_key or self._key))

    def _threads(self, config: RunnableConfig) -> Threads:
        return Threads(self._scope, config, self._kind)
