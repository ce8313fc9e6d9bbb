"""LangChain's own unit and integration suites, for each tool."""

from langchain_tests.integration_tests import ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests

from langchain_scratchpad import (
    EditScratchPad,
    ReadFromScratchPad,
    Scratchpad,
    SearchScratchPad,
    WriteToScratchPad,
)


def suite_for(tool, **example):
    class Suite:
        tool_constructor = property(lambda self: tool)
        tool_constructor_params = property(lambda self: {"pad": Scratchpad()})
        tool_invoke_params_example = property(lambda self: example)

    return Suite


Write = suite_for(WriteToScratchPad, notes="a")
Read = suite_for(ReadFromScratchPad)
Edit = suite_for(EditScratchPad, action="set", key="k", value="v")
Search = suite_for(SearchScratchPad, query="a")


class TestWriteUnit(Write, ToolsUnitTests): ...


class TestWriteIntegration(Write, ToolsIntegrationTests): ...


class TestReadUnit(Read, ToolsUnitTests): ...


class TestReadIntegration(Read, ToolsIntegrationTests): ...


class TestEditUnit(Edit, ToolsUnitTests): ...


class TestEditIntegration(Edit, ToolsIntegrationTests): ...


class TestSearchUnit(Search, ToolsUnitTests): ...


class TestSearchIntegration(Search, ToolsIntegrationTests): ...
