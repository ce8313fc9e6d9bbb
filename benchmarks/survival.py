"""Who keeps what, when writes run in parallel or cross a graph's edge. The models are scripted."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from deepagents import FilesystemMiddleware, create_deep_agent
from deepagents.backends.utils import create_file_data
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware, SummarizationMiddleware, TodoListMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_middleware_notepad import NotePadMiddleware
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from langgraph_swarm import SwarmState, create_handoff_tool, create_swarm
from typing_extensions import TypedDict

from langchain_scratchpad import ScratchpadMiddleware
from langchain_scratchpad.testing import ScriptedChatModel, call


class _ListState(AgentState):
    notes: Annotated[list[str], operator.add]


@tool
def add_note(text: str, runtime: ToolRuntime) -> Command[Any]:
    """Add a note."""
    reply = ToolMessage("Saved.", tool_call_id=runtime.tool_call_id)
    return Command(update={"notes": [text], "messages": [reply]})


class _ListMiddleware(AgentMiddleware):
    state_schema = _ListState
    tools = (add_note,)


@dataclass(frozen=True)
class Keeper:
    """A way to keep notes: its middleware, its state key, and the call that writes one."""

    middleware: Callable[[], Any]
    key: str
    write: Callable[[str], Any]

    def agent(self, *script: Any, tools: Any = (), extra: Any = (), name: str | None = None) -> Any:
        model = ScriptedChatModel(script=script[0] if callable(script[0]) else script)
        return create_agent(model, tools, middleware=[self.middleware(), *extra], name=name)

    def parent_state(self) -> type:
        """A parent graph's state that declares the key just as the middleware does."""
        field = self.middleware().state_schema.__annotations__[self.key]
        return TypedDict("Parent", {**SwarmState.__annotations__, self.key: field})


KEEPERS = {
    "langchain-scratchpad": Keeper(
        ScratchpadMiddleware, "scratchpad", lambda text: call("write_to_scratchpad", notes=text)
    ),
    "operator.add list": Keeper(_ListMiddleware, "notes", lambda text: call("add_note", text=text)),
    "TodoListMiddleware": Keeper(
        TodoListMiddleware,
        "todos",
        lambda text: call("write_todos", todos=[{"content": text, "status": "pending"}]),
    ),
    "langchain-notepad-middleware": Keeper(
        NotePadMiddleware, "notepad", lambda text: call("notepad_append", text=text)
    ),
    "deepagents, a file a note": Keeper(
        FilesystemMiddleware,
        "files",
        lambda text: call("write_file", file_path=f"/{text.lower()}", content=text),
    ),
    "deepagents, one file": Keeper(
        FilesystemMiddleware,
        "files",
        lambda text: call(
            "edit_file", file_path="/notes", old_string="END", new_string=f"{text} END"
        ),
    ),
}
# Graphs without a `files` key ignore it.
INPUT = {"messages": "go", "files": {"/notes": create_file_data("END")}}


def _verdict(keeper: Keeper, state: dict[str, Any], *notes: str) -> str:
    counts = [repr(state.get(keeper.key)).count(note) for note in notes]
    if max(counts) > 1:
        return f"{sum(counts)} copies of {len(notes)}"
    return "all" if all(counts) else f"{sum(counts)} of {len(notes)}"


def parallel(keeper: Keeper) -> str:
    """Three writes in one model turn."""
    notes = ("ALPHA", "BRAVO", "CHARLIE")
    return _verdict(
        keeper, keeper.agent(list(map(keeper.write, notes)), "ok").invoke(INPUT), *notes
    )


def subgraphs(keeper: Keeper) -> str:
    """One agent writes, then two that write nothing run as subgraphs."""
    members = [keeper.agent(keeper.write("ALPHA"), "ok"), keeper.agent("ok"), keeper.agent("ok")]
    builder = StateGraph(keeper.parent_state()).add_sequence(list(zip("abc", members, strict=True)))
    return _verdict(keeper, builder.add_edge(START, "a").compile().invoke(INPUT), "ALPHA")


def subagents(keeper: Keeper) -> str:
    """A deep agent writes, then two of its subagents write at once."""

    def helper(prompt: list[Any]) -> Any:
        return "done" if isinstance(prompt[-1], ToolMessage) else keeper.write(prompt[-1].text)

    tasks = [
        call("task", description=note, subagent_type="helper") for note in ("BRAVO", "CHARLIE")
    ]
    agent = create_deep_agent(
        ScriptedChatModel(script=[keeper.write("ALPHA"), tasks, "ok"]),
        middleware=[keeper.middleware()],
        subagents=[{"name": "helper", "description": "Helps.", "runnable": keeper.agent(helper)}],
    )
    return _verdict(keeper, agent.invoke(INPUT), "ALPHA", "BRAVO", "CHARLIE")


def handoff(keeper: Keeper) -> str:
    """One agent of a swarm writes, then hands over."""
    transfer = create_handoff_tool(agent_name="b")
    first = keeper.agent(keeper.write("ALPHA"), call(transfer.name), tools=[transfer], name="a")
    members = [first, keeper.agent("ok", name="b")]
    swarm = create_swarm(members, default_active_agent="a", state_schema=keeper.parent_state())
    return _verdict(keeper, swarm.compile().invoke(INPUT), "ALPHA")


def summarisation(keeper: Keeper) -> str:
    """A write is summarised away. Is it still in the prompt, without the model asking for it?"""

    @tool
    def wait() -> str:
        """Pass the time."""
        return "ok"

    script, seen = iter([keeper.write("ALPHA"), call("wait"), call("wait"), "ok"]), []

    def model(prompt: list[Any]) -> Any:
        seen.append("ALPHA" in repr(prompt))
        return next(script)

    summariser = ScriptedChatModel(script=lambda _: "Some work was done.")
    summarise = SummarizationMiddleware(summariser, trigger=("messages", 4), keep=("messages", 2))
    state = keeper.agent(model, tools=[wait], extra=[summarise]).invoke(INPUT)
    kept = _verdict(keeper, state, "ALPHA")
    return f"{kept}, {'in' if seen[-1] else 'not in'} the prompt"


SCENARIOS = (parallel, subgraphs, subagents, handoff, summarisation)


def outcome(scenario: Callable[[Keeper], str], keeper: Keeper) -> str:
    """Run one scenario. A crash is a result."""
    try:
        return scenario(keeper)
    except Exception as error:
        return f"raises {type(error).__name__}"
