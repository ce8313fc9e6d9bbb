"""LangChain's own unit and integration suites, for each tool."""

from langchain_tests.integration_tests import ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests

from langchain_scratchpad import ReadFromScratchPad, Scratchpad, WriteToScratchPad


def suite_for(tool, **example):
    class Suite:
        tool_constructor = property(lambda self: tool)
        tool_constructor_params = property(lambda self: {"pad": Scratchpad()})
        tool_invoke_params_example = property(lambda self: example)

    return Suite


Write = suite_for(WriteToScratchPad, notes="a")
Read = suite_for(ReadFromScratchPad)


class TestWriteUnit(Write, ToolsUnitTests): ...


class TestWriteIntegration(Write, ToolsIntegrationTests): ...


class TestReadUnit(Read, ToolsUnitTests): ...


class TestReadIntegration(Read, ToolsIntegrationTests): ...
