"""A model request while we work on it."""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AnyMessage, SystemMessage
from langchain_core.tools import BaseTool

from langchain_scratchpad._providers.table import Provider


@dataclass
class Draft:
    """The parts of a request that we read or change. Its messages are replaced, never changed."""

    provider: Provider
    messages: list[AnyMessage]
    tools: list[BaseTool | dict[str, Any]] = field(default_factory=list)
    system: SystemMessage | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def system_text(self) -> str:
        return str(self.system.text) if self.system else ""
