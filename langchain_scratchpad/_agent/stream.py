"""`stream=True`: sends the pad, as committed, on LangGraph's custom stream."""

import asyncio
import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NotRequired, Self, cast
from weakref import WeakSet

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.types import PrivateStateAttr
from langgraph.channels import UntrackedValue
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command

from langchain_scratchpad._crdt.operations import OpSet
from langchain_scratchpad._graph.channels import plain_scratchpad
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._store.access import arun_on, run_on

CLASS_FOR_STREAMING: dict[type, type] = {}
"""Stands in for a class with `stream=True`, so that its other instances get no further step."""

_STREAMING: WeakSet[type] = WeakSet()


class PadStream:
    """Sends one pad whenever it differs from what this run sent last."""

    def __init__(self, state_key: str) -> None:
        self._key = state_key
        self._sent_key = f"{state_key}_streamed"

    def state_fields(self) -> dict[str, Any]:
        """Return the key that remembers the last send. It lasts for one run, and is not stored."""
        return {self._sent_key: NotRequired[Annotated[str, UntrackedValue, PrivateStateAttr]]}

    def after(self, op_set: OpSet, update: object) -> OpSet:
        """Return the pad as it will be once a hook's update, the only one of its step, is in."""
        if isinstance(update, Command):
            update = update.update
        if not isinstance(update, Mapping) or self._key not in update:
            return op_set
        channel = plain_scratchpad().from_checkpoint(op_set)
        channel.update([update[self._key]])
        return cast(OpSet, channel.get())

    def send(
        self, op_set: OpSet, state: Mapping[str, Any], runtime: Runtime[Any]
    ) -> dict[str, str]:
        """Send the pad if it has changed, and return the update that remembers it."""
        shown = Scratchpad.from_state({DEFAULT_KEY: op_set}).to_dict()
        digest = hashlib.blake2b(json.dumps(shown).encode(), digest_size=16).hexdigest()
        if digest == state.get(self._sent_key):
            return {}
        runtime.stream_writer({self._key: shown})
        return {self._sent_key: digest}


class _HookIfStreaming:
    """A hook that a class has only once an instance of it streams.

    `create_agent` looks for hooks on the class, and makes a graph step of each. A plain method
    would add that step to every agent.
    """

    def __init__(self, hook: Callable[..., Any]) -> None:
        self._hook = hook

    def __get__(self, instance: object, owner: type) -> Any:
        hook = self._hook if owner in _STREAMING else getattr(AgentMiddleware, self._hook.__name__)
        return hook.__get__(instance, owner)


class StreamingMiddleware(AgentMiddleware[Any, Any, Any]):
    """Sends what changed after a run's last model call, as with a `return_direct` tool."""

    _stream: PadStream | None = None

    def __new__(cls, *_: Any, **options: Any) -> Self:
        streaming = CLASS_FOR_STREAMING.get(cls, cls)
        return object.__new__(streaming if options.get("stream") else cls)

    def _start_streaming(self, state_key: str) -> dict[str, Any]:
        """Turn the hooks on, and return the state keys that they need."""
        _STREAMING.add(type(self))
        self._stream = PadStream(state_key)
        self._send_after_own_hooks()
        return self._stream.state_fields()

    def _send_after_own_hooks(self) -> None:
        """Follow a subclass's hooks with the last send, which then has what they write."""
        own, aown = (_overriding(self, name) for name in ("after_agent", "aafter_agent"))
        if own:

            @functools.wraps(own)  # LangGraph passes what the signature asks for.
            def hook(state: Any, *args: Any, **kwargs: Any) -> Any:
                update, runtime = own(state, *args, **kwargs), get_runtime()
                run_on(runtime.store, self._send_last(state, runtime, update))
                return update

            vars(self)["after_agent"] = hook
        if either := aown or own:
            call = aown or functools.partial(asyncio.to_thread, either)

            @functools.wraps(either)
            async def ahook(state: Any, *args: Any, **kwargs: Any) -> Any:
                update, runtime = await call(state, *args, **kwargs), get_runtime()
                await arun_on(runtime.store, self._send_last(state, runtime, update))
                return update

            vars(self)["aafter_agent"] = ahook

    def _read(self, state: Mapping[str, Any], runtime: Runtime[Any]) -> Steps[OpSet]:
        raise NotImplementedError

    def _send_last(self, state: Any, runtime: Runtime[Any], update: object = None) -> Steps[None]:
        if self._stream:
            op_set = yield from self._read(state, runtime)
            self._stream.send(self._stream.after(op_set, update), state, runtime)

    @_HookIfStreaming
    def after_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        if "after_agent" not in vars(self):  # Else a subclass calls this, and the send follows it.
            run_on(runtime.store, self._send_last(state, runtime))

    @_HookIfStreaming
    async def aafter_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        if "aafter_agent" not in vars(self):
            await arun_on(runtime.store, self._send_last(state, runtime))


def _overriding(middleware: StreamingMiddleware, name: str) -> Callable[..., Any] | None:
    """Return the hook of this name, if it is a subclass's."""
    is_ours = isinstance(inspect.getattr_static(middleware, name), _HookIfStreaming)
    return None if is_ours else getattr(middleware, name)
