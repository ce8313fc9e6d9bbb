"""Checks the advice that `docs/recipes.md` gives without an example."""

from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware, ToolCallLimitMiddleware
from langchain.tools import tool

from langchain_scratchpad import Scratchpad, ScratchpadMiddleware
from langchain_scratchpad.testing import ScriptedChatModel, call

NOTE = call("write_to_scratchpad", notes="Gate 12.")


def test_a_deep_agent_gets_the_notes_of_a_subagent_that_has_the_middleware():
    task = call("task", description="Find the gate.", subagent_type="general-purpose")
    model = ScriptedChatModel(script=[task, NOTE, "Found it.", "It is gate 12."])
    subagent = {**GENERAL_PURPOSE_SUBAGENT, "middleware": [ScratchpadMiddleware()]}
    agent = create_deep_agent(model, middleware=[ScratchpadMiddleware()], subagents=[subagent])
    assert Scratchpad.from_state(agent.invoke({"messages": "Which gate?"})).notes == ["Gate 12."]


def test_a_note_lands_beside_a_tool_selector_and_a_call_limit():
    @tool
    def search(query: str) -> str:
        """Search the web."""
        return "Gate 12."

    pad = ScratchpadMiddleware()
    chooser = ScriptedChatModel(script=lambda _: call("ToolSelectionResponse", tools=["search"]))
    middleware = [
        LLMToolSelectorMiddleware(model=chooser, always_include=[each.name for each in pad.tools]),
        ToolCallLimitMiddleware(tool_name="search", run_limit=1),
        pad,
    ]
    model = ScriptedChatModel(script=[call("search", query="gate"), NOTE, "Gate 12."])
    state = create_agent(model, [search], middleware=middleware).invoke({"messages": "Which gate?"})
    assert Scratchpad.from_state(state).notes == ["Gate 12."]
