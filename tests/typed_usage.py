"""A user's program. `test_package.py` checks it with strict mypy."""

from datetime import datetime
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain.tools import BaseTool, ToolRuntime, tool
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

import langchain_scratchpad as ls
from langchain_scratchpad.testing import ScriptedChatModel, call


class State(MessagesState, ls.ScratchpadState):
    private: Annotated[ls.ScratchpadValue, ls.merge_scratchpad]
    long: Annotated[ls.ScratchpadValue, ls.delta_scratchpad(snapshot_every=50)]


class Plan(BaseModel):
    goal: str


def search(state: State) -> dict[str, Any]:
    return ls.Scratchpad.from_state(state).append("papers", "one").increment("n").to_update()


@tool
def look_up(query: str, runtime: ToolRuntime) -> Command[Any]:
    """Look something up."""
    return ls.reply_with_pad(runtime, "ok", ls.Scratchpad.from_state(runtime.state).add_note(query))


saver = ls.ScratchpadSaver(InMemorySaver(), scope=("user_id",))
graph = StateGraph(State).add_node("search", search).add_edge(START, "search").compile(saver)
model = ScriptedChatModel(script=[call("write_to_scratchpad", notes="a"), "ok"])
middleware = ls.ScratchpadMiddleware(placement="inline", schema=Plan, token_counter=len)
ls.ScratchpadMiddleware(placement="inline", redact=str.lower)
window = ls.Window(8000, token_counter=len, redact=str.lower)
ls.ScratchpadMiddleware(window=window)
why: str = window.plan([("user", "go")]).explain()
window.wrap(model).invoke(window.plan("go").messages)
agent = create_agent(model, [look_up], middleware=[middleware], checkpointer=saver)
tools: list[BaseTool] = [
    ls.WriteToScratchPad(name="jot", return_history=True),
    ls.ReadFromScratchPad(pad=ls.Scratchpad()),
    ls.EditScratchPad(schema=Plan, read_only=["goal"]),
    ls.SearchScratchPad(),
    *ls.ScratchpadToolkit(schema=Plan, state_key="private").get_tools(),
]
plain = create_agent(model, tools, state_schema=ls.ScratchpadAgentState)

config: RunnableConfig = {"configurable": {"user_id": "u", "thread_id": "t"}}
agent.invoke({"messages": [{"role": "user", "content": "go"}]}, config)
notes: list[str] = saver.get_pad(config).notes
times: list[datetime] = [change.time for change in saver.history(config)]
text: str = ls.render_scratchpad(saver.get_pad(config), tools=tools)

# Strict mode fails on an unneeded ignore, so these show that mistakes are caught.
ls.Scratchpad().edit_note("one", "text")  # type: ignore[arg-type]
ls.ScratchpadMiddleware(placement="top")  # type: ignore[arg-type]
ls.ScratchPad()  # type: ignore[attr-defined]
