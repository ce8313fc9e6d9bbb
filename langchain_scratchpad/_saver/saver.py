"""`ScratchpadSaver`: what it offers beyond the checkpointer interface, which is in `adapter.py`."""

import asyncio
import builtins
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from langchain_core.runnables import RunnableConfig

from langchain_scratchpad._pad.history import ScratchpadHistory
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._saver import reading
from langchain_scratchpad._saver.adapter import Adapter
from langchain_scratchpad._saver.history import read_history
from langchain_scratchpad._saver.scope import TrustedId, configurable_of
from langchain_scratchpad._saver.threads import Threads
from langchain_scratchpad._steps import Steps, arun, run

_T = TypeVar("_T")


class ScratchpadSaver(Adapter):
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
        return run(self.inner, self._read(read_history, config, state_key))

    async def ahistory(
        self, config: RunnableConfig, *, state_key: str | None = None
    ) -> ScratchpadHistory:
        """The async form of `history`."""
        return await arun(self.inner, self._read(read_history, config, state_key))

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
