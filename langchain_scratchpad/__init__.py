"""Working memory for LangChain and LangGraph agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `as` tells a type checker that the name is exported.
    from langchain_scratchpad._checkpoint.saver import ScratchpadSaver as ScratchpadSaver
    from langchain_scratchpad._errors import ScratchpadError as ScratchpadError
    from langchain_scratchpad._files import ScratchpadChange as ScratchpadChange
    from langchain_scratchpad._graph.channels import ScratchpadState as ScratchpadState
    from langchain_scratchpad._graph.delta import DeltaMessagesState as DeltaMessagesState
    from langchain_scratchpad._graph.delta import DeltaScratchpadState as DeltaScratchpadState
    from langchain_scratchpad._graph.delta import delta_scratchpad as delta_scratchpad
    from langchain_scratchpad._middleware.middleware import (
        ScratchpadMiddleware as ScratchpadMiddleware,
    )
    from langchain_scratchpad._middleware.placement import render_scratchpad as render_scratchpad
    from langchain_scratchpad._middleware.state import ScratchpadAgentState as ScratchpadAgentState
    from langchain_scratchpad._pad.history import ScratchpadHistory as ScratchpadHistory
    from langchain_scratchpad._pad.scratchpad import Scratchpad as Scratchpad
    from langchain_scratchpad._reducer import ScratchpadValue as ScratchpadValue
    from langchain_scratchpad._reducer import merge_scratchpad as merge_scratchpad
    from langchain_scratchpad._store import ScratchpadStore as ScratchpadStore
    from langchain_scratchpad._tools.base import reply_with_pad as reply_with_pad
    from langchain_scratchpad._tools.edit import EditScratchPad as EditScratchPad
    from langchain_scratchpad._tools.notes import ReadFromScratchPad as ReadFromScratchPad
    from langchain_scratchpad._tools.notes import SearchScratchPad as SearchScratchPad
    from langchain_scratchpad._tools.notes import WriteToScratchPad as WriteToScratchPad
    from langchain_scratchpad._tools.toolkit import ScratchpadToolkit as ScratchpadToolkit
    from langchain_scratchpad._window.window import Window as Window

# Names load on first use, so that a program that needs only `Scratchpad` loads no LangChain.
_MODULES = {
    "DeltaMessagesState": "_graph.delta",
    "DeltaScratchpadState": "_graph.delta",
    "EditScratchPad": "_tools.edit",
    "ReadFromScratchPad": "_tools.notes",
    "Scratchpad": "_pad.scratchpad",
    "ScratchpadAgentState": "_middleware.state",
    "ScratchpadChange": "_files",
    "ScratchpadError": "_errors",
    "ScratchpadHistory": "_pad.history",
    "ScratchpadMiddleware": "_middleware.middleware",
    "ScratchpadSaver": "_checkpoint.saver",
    "ScratchpadState": "_graph.channels",
    "ScratchpadStore": "_store",
    "ScratchpadToolkit": "_tools.toolkit",
    "ScratchpadValue": "_reducer",
    "SearchScratchPad": "_tools.notes",
    "Window": "_window.window",
    "WriteToScratchPad": "_tools.notes",
    "delta_scratchpad": "_graph.delta",
    "merge_scratchpad": "_reducer",
    "render_scratchpad": "_middleware.placement",
    "reply_with_pad": "_tools.base",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return list(_MODULES)
