"""The state class for `create_agent`."""

from typing import Any

from langchain.agents import AgentState

from langchain_scratchpad._state import ScratchpadState


class ScratchpadAgentState(AgentState[Any], ScratchpadState):
    """`AgentState` plus the `scratchpad` key, for agents given the tools without the middleware."""
