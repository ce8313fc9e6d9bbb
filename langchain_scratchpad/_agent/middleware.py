"""`ScratchpadMiddleware`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import SystemMessage
from typing_extensions import TypedDict

from langchain_scratchpad._core.merge import DEFAULT_KEY, ScratchpadValue
from langchain_scratchpad._core.pad import Scratchpad
from langchain_scratchpad._state import delta_scratchpad, plain_scratchpad
from langchain_scratchpad._tools.notes import ReadFromScratchPad, WriteToScratchPad


class ScratchpadMiddleware(AgentMiddleware[Any, Any, Any]):
    """Gives an agent a scratchpad: the state key, the tools, and the pad in every prompt."""

    def __init__(self, *, delta: bool = False, state_key: str = DEFAULT_KEY) -> None:
        self._key = state_key
        self.tools = [
            WriteToScratchPad(state_key=state_key),
            ReadFromScratchPad(state_key=state_key),
        ]
        channel = delta_scratchpad() if delta else plain_scratchpad()
        field = NotRequired[Annotated[ScratchpadValue, channel]]
        self.state_schema = TypedDict("ScratchpadKey", {state_key: field})  # type: ignore[misc]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Show the pad to the model."""
        return handler(self._show(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        """Show the pad to the model."""
        return await handler(self._show(request))

    def _show(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        pad = Scratchpad.from_state(request.state, state_key=self._key)
        text = f"Save findings with write_to_scratchpad.\n{pad.to_text('Your notes')}"
        blocks = request.system_message.content_blocks if request.system_message else []
        system = SystemMessage(content_blocks=[*blocks, {"type": "text", "text": text}])
        return request.override(system_message=system)
