"""`Window.wrap` in hand-built graphs, on scripted models and on the providers' real clients."""

import asyncio
from itertools import pairwise

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import ConfigurableField
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState

from langchain_scratchpad import ScratchpadError, ScratchpadState, ScratchpadToolkit, Window
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import ASK, READ, THREAD, agent, scripted, text_of, tool_graph, write
from tests.integration_tests.test_providers import BINDING, FETCH, grew
from tests.plans import said, small_talk, step
from tests.providers import CLIENTS
from tests.reading import contents, fetch, grows

LONG = [*said("My locker is 41."), *small_talk(12), HumanMessage("Which locker?")]


def steps(count):
    return [call("fetch", page=f"page-{n} " * 30) for n in range(count)]


async def _astream(model, messages):
    return [chunk async for chunk in model.astream(messages)]


def _joined(chunks):
    first, *rest = chunks
    return first + rest if rest else first


WAYS = {
    "invoke": lambda model, messages: model.invoke(messages),
    "ainvoke": lambda model, messages: asyncio.run(model.ainvoke(messages)),
    "stream": lambda model, messages: _joined(model.stream(messages)),
    "astream": lambda model, messages: _joined(asyncio.run(_astream(model, messages))),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_every_rule_holds_across_cuts_and_the_request_grows_between_them(mock, client):
    windowed = Window(2000).wrap(mock.client(client).bind_tools([fetch]))
    graph = tool_graph(MessagesState, windowed, [fetch], InMemorySaver())
    for turn, question in enumerate(["My locker is 41.", "Which locker?"]):
        mock.script = [*steps(12), *[call("fetch", page="x " * 4000)] * turn, FETCH, "Done."]
        result = graph.invoke({"messages": question}, THREAD)
    assert "My locker is 41." in mock.exchanges[-1].text
    assert 0.6 < sum(grew(mock.exchanges)) / len(mock.exchanges) < 0.95
    assert max(each.size for each in mock.exchanges) < 4 * 2000 + 500
    assert "scratchpad_reminder" not in text_of(result["messages"])
    if client in BINDING:
        assert max(each.thinking for each in mock.exchanges[-12:]) >= 2


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("client", ["anthropic", "openai-chat"])
def test_each_way_of_calling_leaves_the_record_and_the_stamp(mock, client, way):
    windowed, history = Window(1500).wrap(mock.client(client)).bind_tools([fetch]), list(LONG)
    for _ in range(3):
        history += [WAYS[way](windowed, history), HumanMessage("Thanks.")]
    assert grew(mock.exchanges) == [True, True]
    assert "My locker is 41." in mock.exchanges[-1].text
    assert mock.exchanges[-1].thinking == (2 if client in BINDING else 0)
    assert mock.exchanges[-1].body["tools"]


@pytest.mark.parametrize("way", WAYS)
def test_the_plan_is_what_is_sent(way):
    window, model, history = Window(1200), ScriptedChatModel(script=lambda _: "ok"), list(LONG)
    for _ in range(2):
        planned = window.plan(history).messages
        history += [WAYS[way](window.wrap(model), history), HumanMessage("Which cloud is 3?")]
        assert contents(model.prompts[-1]) == contents(planned)
    assert grows(*model.prompts)


def test_other_tools_make_the_thinking_stale(mock):
    windowed = Window(1500).wrap(mock.client("anthropic"))
    reply = windowed.invoke("Hello.")
    windowed.bind_tools([fetch]).with_retry().invoke(["Hello.", reply, "Again."])
    assert mock.exchanges[-1].thinking == 0


@pytest.mark.filterwarnings("ignore:You are attempting to use structured output")
@pytest.mark.parametrize("how", ["include_raw", "configurable_fields", "init_chat_model"])
def test_the_model_and_its_tools_are_found_behind_what_langchain_wraps_them_in(mock, how):
    client, window = mock.client("anthropic"), Window(1500)
    reply = window.wrap(client).invoke("Hello.")
    if how == "include_raw":
        schema = {"title": "Page", "description": "A page.", "type": "object", "properties": {}}
        model = client.with_structured_output(schema, include_raw=True, method="function_calling")
    elif how == "configurable_fields":
        model = client.configurable_fields(max_tokens=ConfigurableField("most")).bind_tools([fetch])
    else:
        where = {"base_url": client.anthropic_api_url, "api_key": "unused"}
        model = init_chat_model(configurable_fields=["model"], **where).bind_tools([fetch])
    config = {"configurable": {"model": client.model}}
    mock.script = [call("Page") if how == "include_raw" else "ok"]
    second = window.wrap(model).invoke(["Hello.", reply, "Again."], config)
    assert mock.exchanges[-1].thinking == 0
    second = second["raw"] if how == "include_raw" else second
    assert "scratchpad_window" in second.response_metadata


def test_a_larger_window_does_not_take_over_a_smaller_ones_cut():
    history = [*LONG, Window(1000).wrap(scripted("41.")).invoke(LONG), HumanMessage("Sum it up.")]
    assert contents(Window(50_000).plan(history).messages) == contents(history)


def test_the_pads_replies_are_never_quoted_whatever_their_words(run):
    class State(MessagesState, ScratchpadState):
        pass

    tools = ScratchpadToolkit().get_tools()
    refused = call("edit_scratchpad", action="revise_note", note=1, old="Vault 9911", new="x")
    model = scripted(write("Vault 9911"), READ, refused, "ok")
    messages = run(tool_graph(State, model, tools), ASK)["messages"]
    reworded = [each.model_copy(update={"content": "Vault 9911"}) for each in messages[2:-1:2]]
    messages[2:-1:2] = reworded
    stored_with_no_mark = step("read_from_scratchpad", "Your scratchpad notes:\n1. Vault 9911")
    plan = Window(1000).plan([*messages, *stored_with_no_mark, *small_talk(12), "Which vault?"])
    assert "9911" not in text_of(plan.messages)


def test_the_middleware_refuses_a_wrapped_model():
    with pytest.raises(ScratchpadError, match="as window="):
        agent(Window(1000).wrap(scripted("ok")), []).invoke(ASK)


def test_a_fallback_gets_a_request_that_suits_it(mock):
    model = mock.client("openai-chat").with_fallbacks([mock.client("anthropic")])
    windowed, history = Window(1500).wrap(model).bind_tools([fetch]), ["Hello."]
    for more in (["Again."], [*LONG], []):
        mock.script = [ConnectionError(), "ok"]
        history += [windowed.invoke(history), *more]
    assert [each.thinking for each in mock.exchanges[1::2]] == [0, 1, 0]


def test_an_older_claude_keeps_the_step_that_opened_its_tool_loop():
    class Older(ScriptedChatModel):
        model: str = "claude-sonnet-4-5"

    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    model = Older(
        script=[AIMessage([thinking], tool_calls=[{**FETCH, "id": "1"}]), *steps(20), "ok"]
    )
    tool_graph(MessagesState, Window(1500).wrap(model), [fetch]).invoke(ASK)
    assert len(model.prompts[-1]) < 30
    assert all(prompt[1].content == [thinking] for prompt in model.prompts[1:])


def test_a_graph_streams_the_models_tokens_once(mock):
    mock.script = ["It is 41."]
    graph = tool_graph(MessagesState, Window(1500).wrap(mock.client("openai-chat")), [fetch])
    chunks = graph.stream({"messages": LONG}, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks) == "It is 41."


def test_a_chain_that_gives_no_message_still_gets_the_window():
    model = scripted("It is 41.")
    assert Window(1200).wrap(model | StrOutputParser()).invoke(LONG) == "It is 41."
    assert len(model.prompts[0]) < 6


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.events = []

    def on_custom_event(self, name, data, **_):
        self.events.append({name: data})


@pytest.mark.parametrize("how", ["wrap", "middleware"])
def test_each_cut_reaches_the_callbacks_and_a_trace(run, how):
    model, listener = scripted(*steps(30), "ok"), Listener()
    graph = tool_graph(MessagesState, Window(1500).wrap(model), [fetch])
    if how == "middleware":
        graph = agent(model, [fetch], window=1500)
    trace = RunCollectorCallbackHandler()
    run(graph, ASK, {"callbacks": [listener, trace]})

    def inputs_of_cuts(each):
        own = [{each.name: each.inputs}] if each.name == "scratchpad_cut" else []
        return own + [found for child in each.child_runs for found in inputs_of_cuts(child)]

    assert len(listener.events) == sum(not grows(*pair) for pair in pairwise(model.prompts)) > 1
    assert inputs_of_cuts(trace.traced_runs[-1]) == listener.events
    for event in listener.events:
        assert (
            event["scratchpad_cut"]["tokens_after"]
            < 1500
            < event["scratchpad_cut"]["tokens_before"]
        )


@pytest.mark.parametrize("stream", [True, False])
def test_with_stream_each_cut_is_on_the_custom_stream(stream):
    graph, listener = (
        agent(scripted(*steps(30), "ok"), [fetch], window=1500, stream=stream),
        Listener(),
    )
    sent = list(graph.stream(ASK, {"callbacks": [listener]}, stream_mode="custom"))
    assert listener.events
    assert sent[1:] == (listener.events if stream else [])
