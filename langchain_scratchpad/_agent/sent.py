"""Learns which version of a request a model was sent, from LangChain's callbacks.

Later middleware may make many versions, and send none, one or several. So each version but the
first carries its number in a message's metadata, and the callbacks pair that with the reply.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook

VERSION = "scratchpad_version"  # On requests only.


class VersionNumber(int):
    """Metadata that came from a client is never of this class."""


class SentVersions(BaseCallbackHandler):
    """The number of the version that led to each reply of one model call."""

    run_inline = True

    def __init__(self) -> None:
        self.by_reply: dict[str | None, int] = {}
        self.by_run: dict[UUID, int] = {}

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        **_: Any,
    ) -> None:
        numbers = (each.response_metadata.get(VERSION) for each in messages[0])
        self.by_run[run_id] = next((each for each in numbers if isinstance(each, VersionNumber)), 0)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        for generation in response.generations[0]:
            if isinstance(generation, ChatGeneration) and generation.message.id:
                self.by_reply[generation.message.id] = self.by_run.get(run_id, 0)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hear of the model calls that are made within this block."""
        token = _listener.set(self)
        try:
            yield
        finally:
            _listener.reset(token)


_listener: ContextVar[SentVersions | None] = ContextVar("scratchpad_sent", default=None)
register_configure_hook(_listener, inheritable=False)
