"""Which tools belong to a middleware's pad, and how they come under its rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.tools import BaseTool

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._graph.homes import InState, InStore
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._tools.base import PadTool
from langchain_scratchpad._tools.rules import Rules
from langchain_scratchpad._tools.toolkit import for_state_key


@dataclass(frozen=True)
class OwnTools:
    """The tools of one pad."""

    state_key: str
    home: InState | InStore
    rules: Rules
    _adopted: list[PadTool] = field(default_factory=list)

    def adopt(self, tool: BaseTool) -> PadTool:
        """Return a tool from `tools=`, pointed at this pad and named after it."""
        namespace = self.home.namespace if isinstance(self.home, InStore) else None
        if not isinstance(tool, PadTool) or not tool._home().is_in_graph:
            raise ScratchpadError(
                f"tools= takes instances of the scratchpad tools, without pad=, not {quote(tool)}. "
                "Write `tools=[WriteToScratchPad()]`, and give other tools to create_agent."
            )
        if tool.state_key not in (DEFAULT_KEY, self.state_key):
            raise ScratchpadError(
                f"{tool.name} has state_key={tool.state_key!r}, but its middleware has "
                f"{self.state_key!r}. Set it on the middleware alone."
            )
        if tool.namespace not in (None, namespace):
            raise ScratchpadError(
                f"{tool.name} has its own namespace. Set it on the middleware alone."
            )
        if namespace is not None:
            tool = tool.model_copy(update={"namespace": namespace})
        adopted = for_state_key(tool, self.state_key)._under(self.rules)
        self._adopted.append(adopted)
        return adopted

    def among(self, tools: Sequence[Any]) -> list[PadTool]:
        """Return this pad's tools, under its rules. One given to `create_agent` replaces ours."""
        adopted = {id(tool): tool for tool in self._adopted}  # These need no checks.
        return [bound for tool in tools if (bound := adopted.get(id(tool)) or self._bound(tool))]

    def _bound(self, tool: Any) -> PadTool | None:
        is_own = isinstance(tool, PadTool) and tool._home() == self.home
        return tool._under(self.rules) if is_own else None

    def guard(self, request: ToolCallRequest) -> ToolCallRequest:
        """Return a call's request, with its tool under the rules if it is one of this pad's."""
        for tool in self.among([request.tool]):
            if tool is not request.tool:
                return request.override(tool=tool)
        return request
