"""`stream=True`: what a front end gets on the custom stream. The models are scripted."""

import asyncio
import json

import pytest
from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from langchain_scratchpad import Scratchpad, ScratchpadMiddleware, reply_with_pad
from langchain_scratchpad.testing import call
from tests.helpers import ASK, READ, THREAD, agent, edit, scripted, write


@pytest.fixture(params=["sync", "async"])
def events(request):
    async def collect(stream):
        return [event async for event in stream]

    def events(graph, **options):
        if request.param == "sync":
            return list(graph.stream(ASK, THREAD, stream_mode="custom", **options))
        return asyncio.run(collect(graph.astream(ASK, THREAD, stream_mode="custom", **options)))

    return events


def pad(*notes, key="scratchpad", **values):
    return {key: {"values": values, "notes": list(notes)}}


def test_a_run_sends_the_pad_at_its_start_and_after_each_step_that_changes_it(events, delta):
    model = scripted([write("a"), write("b")], READ, edit("delete_note", "1"), "done")
    sent = events(agent(model, stream=True, initial={"gate": 12}, delta=delta))
    assert json.loads(json.dumps(sent)) == [pad(gate=12), pad("a", "b", gate=12), pad("b", gate=12)]


def test_each_run_of_a_thread_starts_with_the_pad_and_nothing_more_is_stored(events):
    saver = InMemorySaver()
    graph = agent(scripted(write("a"), "done", "again"), stream=True, checkpointer=saver)
    events(graph)
    assert events(graph) == [pad("a")]
    stored = {key for each in saver.list(THREAD) for key in each.checkpoint["channel_values"]}
    assert {key for key in stored if "scratchpad" in key} == {"scratchpad"}


def test_the_result_has_no_further_key():
    assert set(agent(scripted(write("a"), "done"), stream=True).invoke(ASK)) == {
        "messages",
        "scratchpad",
    }


def test_a_write_beside_a_tool_that_ends_the_run_is_sent(events):
    @tool(return_direct=True)
    def finish(runtime: ToolRuntime):
        """Finish."""
        return reply_with_pad(runtime, "Over.", Scratchpad.from_state(runtime.state).add_note("z"))

    assert events(agent(scripted(call("finish")), [finish], stream=True)) == [pad(), pad("z")]


def test_a_write_just_before_a_call_limit_is_sent(events):
    limit = ModelCallLimitMiddleware(run_limit=1)
    assert events(agent(scripted(write("a")), stream=True, before=[limit])) == [pad(), pad("a")]


def test_two_pads_are_sent_under_their_own_keys(events):
    user = ScratchpadMiddleware(state_key="user", namespace=("u1",), stream=True)
    model = scripted(write("a"), call("write_to_user", notes="b"), "done")
    middleware = [ScratchpadMiddleware(stream=True), user]
    sent = events(create_agent(model, middleware=middleware, store=InMemoryStore()))
    assert sent == [pad(), pad(key="user"), pad("a"), pad("b", key="user")]


def test_parallel_subagents_stream_too(events):
    def script(prompt):
        asked = next(each.text for each in prompt if each.type == "human")
        if prompt[-1].type == "tool":
            return "done"
        tasks = [call("task", description=x, subagent_type="general-purpose") for x in "ab"]
        return tasks if asked == "go" else write(asked)

    model = scripted().model_copy(update={"script": script})
    helper = {**GENERAL_PURPOSE_SUBAGENT, "middleware": [ScratchpadMiddleware(stream=True)]}
    middleware = [ScratchpadMiddleware(stream=True)]
    sent = events(
        create_deep_agent(model, middleware=middleware, subagents=[helper]), subgraphs=True
    )
    own = [sorted(event["scratchpad"]["notes"]) for where, event in sent if not where]
    assert own == [[], ["a", "b"]]
    assert pad("a") in [event for where, event in sent if where]


def test_a_subclass_keeps_its_name_and_its_own_hook(events):
    class Mine(ScratchpadMiddleware):
        def __init__(self):
            super().__init__(stream=True)

        def after_agent(self, state, runtime):
            super().after_agent(state, runtime)
            runtime.stream_writer("mine")

        async def aafter_agent(self, state, runtime):
            await super().aafter_agent(state, runtime)
            runtime.stream_writer("mine")

    assert Mine().name == "Mine"
    assert events(create_agent(scripted("done"), middleware=[Mine()])) == [pad(), "mine"]


@pytest.mark.parametrize("calls_super", [False, True])
@pytest.mark.parametrize("has_async", [False, True])
def test_what_a_subclass_writes_at_the_end_is_sent_once(events, calls_super, has_async, delta):
    class Signing(ScratchpadMiddleware):
        def after_agent(self, state, runtime):
            if calls_super:
                super().after_agent(state, runtime)
            return Scratchpad.from_state(state).add_note("z").to_update()

    class Both(Signing):
        async def aafter_agent(self, state, runtime):
            if calls_super:
                await super().aafter_agent(state, runtime)
            return Scratchpad.from_state(state).add_note("z").to_update()

    limit = ModelCallLimitMiddleware(run_limit=1)
    middleware = [limit, (Both if has_async else Signing)(stream=True, delta=delta)]
    graph = create_agent(scripted(write("a")), middleware=middleware)
    assert events(graph) == [pad(), pad("a", "z")]


def test_without_the_option_nothing_is_sent_and_the_graph_has_no_more_steps(events):
    ScratchpadMiddleware(stream=True)
    graph = agent(scripted(write("a"), "done"))
    assert events(graph) == []
    assert set(graph.nodes) == {"__start__", "model", "tools"}
