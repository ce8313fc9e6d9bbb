import operator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_classic.agents import AgentExecutor, create_react_agent, create_tool_calling_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel, Field

from langchain_scratchpad import (
    ReadFromScratchPad,
    Scratchpad,
    ScratchpadAgentState,
    ScratchpadError,
    ScratchpadState,
    ScratchpadValue,
    WriteToScratchPad,
    merge_scratchpad,
)
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import (
    ASK,
    READ,
    THREAD,
    DeltaState,
    PlainState,
    agent,
    noting,
    pad_of,
    replies,
    scripted,
    stages,
    stored,
    tool_graph,
    tool_messages,
    write,
)

TOOLS = [WriteToScratchPad(), ReadFromScratchPad()]


class AnnotatedState(MessagesState):
    scratchpad: Annotated[ScratchpadValue, merge_scratchpad]


@dataclass
class DataclassState:
    messages: Annotated[list, add_messages]
    scratchpad: Annotated[ScratchpadValue, merge_scratchpad] = field(default_factory=dict)


class PydanticState(BaseModel):
    messages: Annotated[list, add_messages]
    scratchpad: Annotated[ScratchpadValue, merge_scratchpad] = Field(default_factory=dict)


class OptionalState(BaseModel):
    messages: Annotated[list, add_messages]
    scratchpad: Annotated[ScratchpadValue | None, merge_scratchpad] = None


STATES = [PlainState, DeltaState, AnnotatedState, DataclassState, PydanticState, OptionalState]
HOSTS = {
    "middleware": lambda model, saver: agent(model, checkpointer=saver),
    "middleware and tools": lambda model, saver: agent(model, TOOLS, checkpointer=saver),
    "state_schema": lambda model, saver: create_agent(
        model, TOOLS, state_schema=ScratchpadAgentState, checkpointer=saver
    ),
    **{
        state.__name__: lambda model, saver, state=state: tool_graph(state, model, TOOLS, saver)
        for state in STATES
    },
}


@pytest.fixture(params=HOSTS)
def host(request):
    return lambda model: HOSTS[request.param](model, InMemorySaver())


def test_notes_last_across_steps_and_turns(host, run, caplog):
    graph = host(scripted(READ, write("a"), "ok", write("b"), READ, "ok"))
    run(graph, ASK, THREAD)
    assert replies(run(graph, ASK, THREAD)) == [
        "Your scratchpad is empty. Start taking notes on what you find and decide.",
        "Saved. You now have 1 note(s).",
        "Saved. You now have 2 note(s).",
        "Your scratchpad notes:\n1. a\n2. b",
    ]
    assert caplog.records == []


@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_twelve_writes_in_one_turn_land_in_call_order(host, run, call_id):
    texts = [f"note {i}" for i in range(12)]
    graph = host(scripted([{**write(text), "id": call_id} for text in texts], write("last"), "ok"))
    result = run(graph, ASK, THREAD)
    assert pad_of(result).notes == stored(graph).notes == [*texts, "last"]
    assert replies(result) == ["Saved."] * 12 + ["Saved. You now have 13 note(s)."]


def test_a_read_beside_a_write_says_what_it_cannot_show():
    result = agent(scripted(write("a"), [write("b"), READ], "ok")).invoke(ASK)
    assert replies(result)[1:] == [
        "Saved. You now have 2 note(s).",
        "Your scratchpad notes:\n1. a\nWrites made in this same turn are not yet listed.",
    ]


def test_the_count_is_left_out_only_beside_a_tool_that_could_write():
    @tool
    def plain(query: str) -> str:
        """Search."""
        return query

    @tool
    def own(runtime: ToolRuntime) -> Command:
        """Add a note."""
        reply = ToolMessage("done", tool_call_id=runtime.tool_call_id)
        update = pad_of(runtime.state).add_note("own").to_update()
        return Command(update={**update, "messages": [reply]})

    model = scripted([write("a"), call("plain", query="q")], [write("b"), call("own")], "ok")
    result = agent(model, [plain, own]).invoke(ASK)
    assert replies(result) == ["Saved. You now have 1 note(s).", "q", "Saved.", "done"]


def test_return_history_lists_only_what_is_certain():
    model = scripted(write("a"), [write("b"), write("c")], "ok")
    graph = tool_graph(PlainState, model, [WriteToScratchPad(return_history=True)])
    alone, crowded, _ = replies(graph.invoke(ASK))
    assert alone == "Saved. You now have 1 note(s).\nYour scratchpad notes:\n1. a"
    assert crowded == (
        "Saved.\nYour scratchpad notes:\n1. a\nWrites made in this same turn are not yet listed."
    )


def test_concurrent_threads_share_tools_and_no_notes():
    def script(prompt):
        return write(prompt[0].text) if len(prompt) < 6 else "ok"

    graph = tool_graph(PlainState, ScriptedChatModel(script=script), TOOLS, InMemorySaver())

    def converse(name):
        return pad_of(graph.invoke({"messages": name}, {"configurable": {"thread_id": name}})).notes

    names = [f"user {i}" for i in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, names)) == [[name] * 3 for name in names]


def test_tools_can_be_renamed_and_use_other_state_keys():
    class State(BaseModel):
        chat: Annotated[list, add_messages]
        memory: Annotated[ScratchpadValue, merge_scratchpad]

    jot = WriteToScratchPad(name="jot", description="Jot it down.", state_key="memory")
    builder = StateGraph(State).add_node("tools", ToolNode([jot], messages_key="chat"))
    asked = AIMessage("", tool_calls=[{**call("jot", notes="a"), "id": "1"}])
    result = builder.add_edge(START, "tools").compile().invoke({"chat": [asked]})
    assert Scratchpad.from_state(result, state_key="memory").notes == ["a"]
    assert (result["chat"][-1].name, result["chat"][-1].status) == ("jot", "success")


class NoReducer(MessagesState):
    scratchpad: dict


class OtherReducer(MessagesState):
    scratchpad: Annotated[dict, operator.or_]


class ListReducer(MessagesState):
    scratchpad: Annotated[list, operator.add]


@dataclass
class DataclassWithoutReducer:
    messages: Annotated[list, add_messages]
    scratchpad: Any = field(default_factory=ScratchpadValue)


@pytest.mark.parametrize(
    ("state", "given"),
    [
        (MessagesState, {}),
        (NoReducer, {}),
        (NoReducer, {"scratchpad": {}}),
        (NoReducer, Scratchpad().add_note("a").to_input()),
        (OtherReducer, {}),
        (ListReducer, {}),
        (DataclassWithoutReducer, {}),
    ],
)
def test_a_write_that_would_be_dropped_raises_and_shows_the_fix(state, given, run):
    graph = tool_graph(state, scripted(write("a"), "ok"), TOOLS)
    with pytest.raises(ScratchpadError, match=r"ScratchpadMiddleware\(\).*ScratchpadState"):
        run(graph, {**ASK, **given})


def test_create_agent_without_the_key_raises(run):
    with pytest.raises(ScratchpadError, match="ScratchpadMiddleware"):
        run(create_agent(scripted(write("a"), "ok"), TOOLS), ASK)


@pytest.mark.parametrize("each", TOOLS, ids=lambda each: each.name)
def test_no_graph_and_no_pad_raises(each, run):
    with pytest.raises(ScratchpadError, match="pad=pad"):
        run(each, {"notes": "a", "runtime": "sent by a model"})


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        ({}, "Send its text"),
        ({"notes": ""}, "Send its text"),
        ({"notes": " \n"}, "Send its text"),
        ({"notes": None}, "Send its text"),
        ({"notes": []}, "Send its text"),
        ({"notes": "x" * 20_001}, "Shorten it"),
        ({"notes": "half \ud83d"}, "Remove or replace it"),
    ],
)
def test_a_models_mistake_is_a_short_error_and_the_run_goes_on(args, advice, run):
    model = scripted(call("write_to_scratchpad", **args), write("kept"), "ok")
    result = run(agent(model), ASK)
    error = tool_messages(result)[0]
    assert error.status == "error"
    assert advice in error.text
    assert len(error.text) < 200
    assert pad_of(result).notes == ["kept"]


@pytest.mark.parametrize(
    ("sent", "saved"),
    [
        ("bare", "bare"),
        ({"input": "other name"}, "other name"),
        ({"notes": "first", "input": "second"}, "first (input: second)"),
        (
            {"notes": "a", "source": "the ticket", "tags": ["x"], "why": None},
            'a (source: the ticket; tags: ["x"])',
        ),
        *(({name: "a"}, "a") for name in ("note", "content", "text")),
        ({"fact": "a"}, "fact: a"),
        ({"notes": 0}, "0"),
        ({"notes": ["é", 2]}, '["é", 2]'),
        ({"notes": {"a": None}}, '{"a": null}'),
    ],
)
def test_whatever_is_sent_is_saved_as_text(sent, saved, run):
    pad = Scratchpad()
    assert run(WriteToScratchPad(pad=pad), sent) == "Saved. You now have 1 note(s)."
    assert pad.notes == [saved]


def pad_tools(pad):
    return [WriteToScratchPad(pad=pad), ReadFromScratchPad(pad=pad)]


def test_a_plain_bind_tools_loop(run):
    tools = {each.name: each for each in pad_tools(Scratchpad().set("topic", "moons"))}
    model = scripted(write("a"), READ, "ok").bind_tools(list(tools.values()))
    messages = [HumanMessage("go")]
    while (reply := model.invoke(messages)).tool_calls:
        messages += [reply, *(run(tools[each["name"]], each) for each in reply.tool_calls)]
    assert messages[-1].text == "Your scratchpad notes:\n1. a\ntopic: moons"


def tool_calling(tools):
    prompt = ChatPromptTemplate([("human", "{input}"), ("placeholder", "{agent_scratchpad}")])
    return create_tool_calling_agent(scripted(write("a"), READ, "ok"), tools, prompt)


def react(tools):
    model = scripted(
        "Action: write_to_scratchpad\nAction Input: a",
        "Action: read_from_scratchpad\nAction Input: none",
        "Final Answer: ok",
    )
    prompt = PromptTemplate.from_template("{tools} {tool_names} {input} {agent_scratchpad}")
    return create_react_agent(model, tools, prompt)


@pytest.mark.parametrize("build", [tool_calling, react])
def test_the_classic_agent_executor(build, run):
    tools = pad_tools(Scratchpad())
    executor = AgentExecutor(agent=build(tools), tools=tools, return_intermediate_steps=True)
    steps = run(executor, {"input": "go"})["intermediate_steps"]
    assert steps[-1][1] == "Your scratchpad notes:\n1. a"


def test_a_graph_with_a_pad_has_json_schemas():
    graph = stages(ScratchpadState, noting("a"))
    assert graph.get_input_jsonschema()["properties"]["scratchpad"]["type"] == "object"


def test_a_log_that_fails_is_not_blamed_on_the_model(tmp_path):
    pad = Scratchpad(tmp_path / "log")
    (tmp_path / "log").mkdir()
    with pytest.raises(ScratchpadError, match="Cannot write"):
        WriteToScratchPad(pad=pad).invoke("a")


@pytest.mark.parametrize("refused", [" ", "x" * 100_000], ids=["empty", "too long"])
def test_a_refused_note_takes_no_room_from_the_next_one(refused):
    model = scripted([write(refused), write("Gate 12.")], "ok")
    graph = create_agent(model, [WriteToScratchPad(max_notes=1)], state_schema=ScratchpadAgentState)
    assert pad_of(graph.invoke({"messages": "Note it."})).notes == ["Gate 12."]


def test_a_subclass_may_have_a_field_of_its_own_with_a_rules_name():
    class Reader(ReadFromScratchPad):
        read_only: bool = True

    assert Reader(pad=Scratchpad().add_note("Gate 12.")).invoke({}).endswith("1. Gate 12.")
