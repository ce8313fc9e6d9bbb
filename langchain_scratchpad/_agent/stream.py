"""`stream=True`: sends the pad, as committed, on LangGraph's custom stream."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NotRequired, Self
from weakref import WeakSet

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.types import PrivateStateAttr
from langgraph.channels import UntrackedValue
from langgraph.runtime import Runtime

from langchain_scratchpad._crdt.operations import OpSet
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
        return self._stream.state_fields()

    def _read(self, state: Mapping[str, Any], runtime: Runtime[Any]) -> Steps[OpSet]:
        raise NotImplementedError

    @_HookIfStreaming
    def after_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        if self._stream:
            self._stream.send(run_on(runtime.store, self._read(state, runtime)), state, runtime)

    @_HookIfStreaming
    async def aafter_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        if self._stream:
            op_set = await arun_on(runtime.store, self._read(state, runtime))
            self._stream.send(op_set, state, runtime)
