"""An agent for `langgraph dev`, on a scripted model that notes down each message."""

from langchain.agents import create_agent
from langchain_core.messages import BaseMessage, ToolCall

from langchain_scratchpad import ScratchpadMiddleware
from langchain_scratchpad.testing import ScriptedChatModel, call


def note_it(prompt: list[BaseMessage]) -> str | ToolCall:
    """Write the user's message down, then say so."""
    last = prompt[-1]
    return "Noted." if last.type == "tool" else call("write_to_scratchpad", notes=last.text)


# The server brings its own checkpointer, and refuses a graph that has one.
agent = create_agent(ScriptedChatModel(script=note_it), middleware=[ScratchpadMiddleware()])
delta_agent = create_agent(
    ScriptedChatModel(script=note_it), middleware=[ScratchpadMiddleware(delta=True)]
)
