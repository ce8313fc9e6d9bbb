"""`stream=True`: sends the pad, as committed, on LangGraph's custom stream."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.types import PrivateStateAttr
from langgraph.channels import UntrackedValue
from langgraph.runtime import Runtime

from langchain_scratchpad._crdt.operations import OpSet
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._store.access import arun_on, run_on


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


class _SendsAtTheEnd(AgentMiddleware[Any, Any, Any]):
    """Sends what changed after a run's last model call, as with a `return_direct` tool."""

    _stream: PadStream

    def _read(self, state: Mapping[str, Any], runtime: Runtime[Any]) -> Steps[OpSet]:
        raise NotImplementedError

    def after_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        op_set = run_on(runtime.store, self._read(state, runtime))
        self._stream.send(op_set, state, runtime)

    async def aafter_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        op_set = await arun_on(runtime.store, self._read(state, runtime))
        self._stream.send(op_set, state, runtime)


def sending_at_the_end(middleware_class: type) -> type:
    """Return a subclass that has an `after_agent` hook.

    `create_agent` looks for hooks on the class, and makes a graph step of each. On the middleware's
    own class, this one would add a step to every agent, whether it streams or not.
    """
    return type(middleware_class.__name__, (middleware_class, _SendsAtTheEnd), {})
