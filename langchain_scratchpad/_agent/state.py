"""How `create_agent` gets the pad's state key."""

from typing import Annotated, Any, NotRequired

from langchain.agents import AgentState

from langchain_scratchpad._graph.channels import ScratchpadState, plain_scratchpad
from langchain_scratchpad._reducer import ScratchpadValue


class ScratchpadAgentState(AgentState[Any], ScratchpadState):
    """`AgentState` plus the `scratchpad` key, for agents given the tools without the middleware.

    Example:
        >>> script = [call("write_to_scratchpad", notes="Gate 12."), "Noted."]
        >>> model = ScriptedChatModel(script=script)
        >>> agent = create_agent(model, [WriteToScratchPad()], state_schema=ScratchpadAgentState)
        >>> Scratchpad.from_state(agent.invoke({"messages": "It is gate 12."})).notes
        ['Gate 12.']
    """


def pad_field(*, delta: bool, snapshot_every: int) -> Any:
    """Return the annotation of a key that holds a pad."""
    channel = plain_scratchpad()
    if delta:
        from langchain_scratchpad._graph.delta import delta_scratchpad

        channel = delta_scratchpad(snapshot_every=snapshot_every)
    return NotRequired[Annotated[ScratchpadValue, channel]]
