"""`stream=True`: sends the pad, as committed, on LangGraph's custom stream."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware.types import PrivateStateAttr
from langgraph.channels import UntrackedValue
from langgraph.runtime import Runtime

from langchain_scratchpad._crdt.operations import OpSet
from langchain_scratchpad._graph.channels import plain_scratchpad
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY


class PadStream:
    """Sends one pad whenever it differs from what this run sent last."""

    def __init__(self, state_key: str) -> None:
        self._key = state_key
        self._sent_key = f"{state_key}_streamed"

    def state_fields(self) -> dict[str, Any]:
        """Return the key that remembers the last send. It lasts for one run, and is not stored."""
        return {self._sent_key: NotRequired[Annotated[str, UntrackedValue, PrivateStateAttr]]}

    def after(self, op_set: OpSet, update: Mapping[str, Any]) -> OpSet:
        """Return the pad as it will be once a hook's update, the only one of its step, is in."""
        if self._key not in update:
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
