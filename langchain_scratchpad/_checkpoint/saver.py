"""`ScratchpadSaver`: the checkpointer interface under scoped ids, and reading pads through it."""

import asyncio
import builtins
import copy
import functools
import inspect
import threading
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from cachetools import FIFOCache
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
from langchain_scratchpad._checkpoint.scope import (
    MAX_THREADS,
    OWNER,
    Scope,
    Threads,
    TrustedId,
    configurable_of,
    erase_thread,
    prefix_of,
    record_load,
    refuse_if_erased,
    run_of,
    thread_of,
    undo_if_erased,
)
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._pad.history import ScratchpadHistory
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._steps import Steps, arun, ask, run

_P = ParamSpec("_P")
_T = TypeVar("_T")
_OPTIONAL = ("list", "delete_thread", "delete_for_runs", "copy_thread", "prune", "get_transcript")
_OVERTAKEN = (
    "Another run, or update_state, has changed thread {!r} during this run. Storing this one would "
    "drop that change, so it ends here. Run it again, and change a thread from one place at a time."
)
_lock = threading.Lock()  # Not a saver's own, so that a saver can be deep-copied.


def _sync_and_async(
    steps: Callable[Concatenate[Any, _P], Steps[_T]],
) -> tuple[
    Callable[Concatenate[Any, _P], _T], Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]]
]:
    """Return a sync and an async method that run the method `steps` on the inner saver.

    For `_put`, they have the names, signatures and docstrings of the base class's `put` and `aput`.
    """
    name = steps.__name__.removeprefix("_")

    @functools.wraps(getattr(BaseCheckpointSaver, name, steps))  # Older releases lack some.
    def method(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return run(self.inner, steps(self, *args, **kwargs))

    @functools.wraps(getattr(BaseCheckpointSaver, f"a{name}", steps))
    async def amethod(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await arun(self.inner, steps(self, *args, **kwargs))

    for each in method, amethod:
        each.__module__, each.__qualname__ = __name__, f"ScratchpadSaver.{each.__name__}"
    return method, amethod


class ScratchpadSaver(BaseCheckpointSaver[Any]):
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

    def __new__(cls, saver: object = None, *args: Any, **kwargs: Any) -> Self:
        """Make a wrapper that has only those optional methods that `saver` has."""
        return cast(Self, super().__new__(_wrapper_class(cast(Any, cls), cast(Any, type(saver)))))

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
        self._overlaps = _Overlaps()
        # LangGraph's shallow savers share no base class or flag, only this word in their names.
        self._shallow = any("Shallow" in kind.__name__ for kind in self._kind.__mro__)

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

    def _read(
        self,
        reader: Callable[[RunnableConfig, str], Steps[_T]],
        config: RunnableConfig,
        state_key: str | None,
    ) -> Steps[_T]:
        yield from self._scope.look_for_old_id(config)
        where = {**configurable_of(config), "thread_id": self._scope.stored_id(config)}
        return (yield from reader({"configurable": where}, state_key or self._key))

    # Tenants

    def scoped_thread_id(self, config: RunnableConfig) -> str:
        """Return the id for `delete_thread`, `copy_thread` and `prune`, which take no config.

        Example:
            >>> saver.scoped_thread_id(config)
            'scoped:1:user_id=u1:trip'
        """
        # An async saver raises one of these when it is called on its own loop.
        with suppress(NotImplementedError, asyncio.InvalidStateError):
            run(self.inner, self._scope.look_for_old_id(config))
        return TrustedId(self._scope.stored_id(config))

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

    def _threads(self, config: RunnableConfig) -> Threads:
        return Threads(self._scope, config, self._kind)

    # The checkpointer interface. Each method scopes the thread id and calls the inner saver.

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

    def _get_tuple(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
        yield from self._scope.look_for_old_id(config)
        config = self._scope.scoped(config)
        saved: CheckpointTuple | None = yield ask("get_tuple", config)
        record_load(config, saved)
        self._overlaps.record_load(config, saved)
        return None if saved is None else self._trusted(saved)

    get_tuple, aget_tuple = _sync_and_async(_get_tuple)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        config, filter, prefix = run(self.inner, self._listing(config, filter))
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
        config, filter, prefix = await arun(self.inner, self._listing(config, filter))
        async for each in self.inner.alist(config, filter=filter, before=before, limit=limit):
            if thread_of(each).startswith(prefix):
                yield self._trusted(each)

    def _listing(
        self, config: RunnableConfig | None, filter: dict[str, Any] | None
    ) -> Steps[tuple[RunnableConfig | None, dict[str, Any] | None, str]]:
        """Return a listing's config and filter, and how its results' thread ids must start."""
        if not self._scope.keys:
            return config, filter, ""
        if config and "thread_id" in configurable_of(config):
            yield from self._scope.look_for_old_id(config)
            config = self._scope.scoped(config)
            return config, filter, config["configurable"]["thread_id"]
        prefix = self._scope.prefix(config)
        return None, {**(filter or {}), OWNER: prefix}, prefix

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
        config = self._scope.scoped(config)
        if self._shallow and (counters := reading.delta_counters(metadata)):
            raise reading.history_lost(min(counters))
        if self._scope.keys:
            metadata = cast(CheckpointMetadata, self._scope.metadata(config, metadata))
        refuse_if_erased(config, checkpoint["id"])
        self._overlaps.refuse_if_overtaken(config, checkpoint["id"])
        stored: RunnableConfig = yield ask("put", config, checkpoint, metadata, new_versions)
        yield from undo_if_erased(config, checkpoint["id"])
        return self._scope.trusted(stored)

    put, aput = _sync_and_async(_put)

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

    def _put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        path: tuple[str, ...],
    ) -> Steps[None]:
        config = self._scope.scoped(config)
        refuse_if_erased(config)
        self._overlaps.refuse_if_overtaken(config)
        if task_id == reading.NO_TASK:
            yield from reading.check_input(config, writes, self._key)
        yield ask("put_writes", config, writes, task_id, *path)
        yield from undo_if_erased(config)

    def _get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Steps[Mapping[str, Any]]:
        return reading.delta_history(self._scope.scoped(config), channels)

    get_delta_channel_history, aget_delta_channel_history = _sync_and_async(
        _get_delta_channel_history
    )

    def _get_transcript(self, *, config: RunnableConfig, ref: Any) -> Steps[Any]:
        return (yield ask("get_transcript", config=self._scope.scoped(config), ref=ref))

    get_transcript, aget_transcript = _sync_and_async(_get_transcript)

    def _delete_thread(self, thread_id: str) -> Steps[None]:
        self._scope.require_stored([thread_id])
        if self._scope.keys:
            yield from erase_thread(thread_id)
        else:
            yield ask("delete_thread", thread_id)

    delete_thread, adelete_thread = _sync_and_async(_delete_thread)

    def _delete_for_runs(self, run_ids: Sequence[str]) -> Steps[None]:
        if self._scope.keys:
            raise ScratchpadError(
                "Run ids do not say whose they are. To delete them in any scope, call "
                "`saver.inner.delete_for_runs(run_ids)`."
            )
        yield ask("delete_for_runs", run_ids)

    delete_for_runs, adelete_for_runs = _sync_and_async(_delete_for_runs)

    def _copy_thread(self, source_thread_id: str, target_thread_id: str) -> Steps[None]:
        self._scope.require_stored([source_thread_id, target_thread_id])
        if self._scope.keys and prefix_of(source_thread_id) != prefix_of(target_thread_id):
            raise ScratchpadError("A thread can be copied only within its own scope.")
        yield ask("copy_thread", source_thread_id, target_thread_id)

    copy_thread, acopy_thread = _sync_and_async(_copy_thread)

    def _prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> Steps[None]:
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

    prune, aprune = _sync_and_async(_prune)

    def __getattr__(self, name: str) -> Any:
        # A saver's own extras know nothing of scopes, so under one only set-up gets through.
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        if self._scope.keys and name not in ("setup", "asetup"):
            raise AttributeError(f"A scoped saver has no {name!r}. Try `saver.inner.{name}`.")
        return getattr(self.inner, name)


@functools.cache
def _wrapper_class(cls: Any, saver_type: Any) -> Any:
    """Return `cls`, less its overrides of the optional methods that `saver_type` lacks.

    LangGraph takes an overridden method as a sign that a saver supports it.
    """
    lacking = {
        name: getattr(BaseCheckpointSaver, name)
        for method in _OPTIONAL
        for name in (method, f"a{method}")
        if getattr(saver_type, name, None) is getattr(BaseCheckpointSaver, name, ...)
    }
    return type(cls.__name__, (cls,), {**lacking, "__module__": cls.__module__}) if lacking else cls


@functools.cache
def _takes_task_path(kind: Any, method: str) -> bool:
    """Tell whether a saver's method takes `task_path`. LangGraph accepts savers without it."""
    return "task_path" in inspect.signature(getattr(kind, method)).parameters


@dataclass
class _Fork:
    """A run that named the checkpoint to start from, and so asked for a branch of its own."""

    run: object  # Held so that its `id` is not reused.
    delta_start: str | None  # That checkpoint, if it has delta state.
    wrote_at_start: bool = False  # All branches of delta state read the writes made at the start.


@dataclass
class _Tip:
    """The checkpoint that was stored last on a thread, and the run that stored it."""

    checkpoint_id: str
    run: object
    is_a_fork: bool
    bases: set[str | None]  # What other runs may build on: it, and whatever was loaded since.


class _Overlaps:
    """Refuses a run's writes if another run of the same saver has since changed its thread."""

    def __init__(self) -> None:
        self._tips: FIFOCache[str, _Tip] = FIFOCache(MAX_THREADS)  # By thread id.
        self._forks: FIFOCache[int, _Fork] = FIFOCache(MAX_THREADS)  # By `id(run)`.

    def record_load(self, config: RunnableConfig, saved: CheckpointTuple | None) -> None:
        """Record that a caller has loaded `saved`, and so may build on it."""
        where, caller = config["configurable"], run_of(config)
        if where.get("checkpoint_ns"):  # A subgraph is part of its parent's run.
            return
        found = saved.checkpoint["id"] if saved else None
        with _lock:
            if tip := self._tips.get(str(where["thread_id"])):
                tip.bases.add(found)
            if caller is not None and saved and where.get("checkpoint_id"):
                delta_start = found if reading.delta_counters(saved.metadata) else None
                self._forks[id(caller)] = _Fork(caller, delta_start)

    def refuse_if_overtaken(self, config: RunnableConfig, new_id: str | None = None) -> None:
        """Raise if a write would drop another run's. `new_id` is the new checkpoint, if any."""
        where, caller = config["configurable"], run_of(config)
        if where.get("checkpoint_ns") or caller is None:  # A subgraph, or a copy made by no run.
            return
        thread_id, base = str(where["thread_id"]), where.get("checkpoint_id")
        with _lock:
            tip, fork = self._tips.get(thread_id), self._forks.get(id(caller))
            has_own_branch = fork is not None
            if fork and base == fork.delta_start:
                fork.wrote_at_start |= new_id is None
                has_own_branch = not fork.wrote_at_start
            # Two forks do not overtake each other, as each keeps its branch.
            if tip and tip.run is not caller and not (has_own_branch and tip.is_a_fork):
                # A task's writes may arrive before their checkpoint, which is later than the tip.
                is_early = not new_id and (not base or base >= tip.checkpoint_id)
                if base not in tip.bases and not is_early:
                    raise ScratchpadError(_OVERTAKEN.format(thread_id))
            if new_id:
                self._tips[thread_id] = _Tip(new_id, caller, fork is not None, {new_id})
