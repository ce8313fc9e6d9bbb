"""Agents on each provider's real client, against a mock that enforces the provider's rules."""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    wrap_model_call,
)
from langchain.tools import ToolRuntime, tool
from langchain_anthropic.middleware import (
    AnthropicPauseTurnMiddleware,
    AnthropicPromptCachingMiddleware,
)
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from langgraph_swarm import SwarmState, create_handoff_tool, create_swarm

from langchain_scratchpad import Scratchpad, ScratchpadMiddleware, ScratchpadState, reply_with_pad
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import (
    ASK,
    THREAD,
    agent,
    edit,
    noting,
    pad_of,
    stages,
    state_class,
    stored,
    text_of,
    write,
)
from tests.integration_tests.long_run import build
from tests.providers import CLIENTS, PAUSED, OpenServerTool
from tests.reading import belief, fetch
from tests.savers import open_saver

BINDING = ["anthropic", "bedrock-converse", "bedrock-invoke"]
FETCH = call("fetch", page="p")


def grew(exchanges):
    """For each request but the first, whether it starts with the whole of the one before."""
    return [new.parts[: len(old.parts)] == old.parts for old, new in pairwise(exchanges)]


def cached_share(exchanges):
    return sum(each.cached for each in exchanges) / sum(each.size for each in exchanges)


def change(graph, changing):
    graph.update_state(THREAD, changing(stored(graph)).to_update(), as_node="tools")


def ten_steps(turn):
    return [
        write(f"The model's note {turn}."),
        FETCH,
        call("record", text=f"A tool's note {turn}."),
        [write(f"One of two, {turn}."), write(f"Two of two, {turn}."), FETCH],
        edit("set", "stage", f"stage {turn}"),
        edit("revise_note", "1", f"Revised in turn {turn}."),
        FETCH,
        edit("delete_note", "2"),
        edit("increment", "rounds"),
        "Done.",
    ]


@pytest.mark.parametrize("client", CLIENTS)
def test_over_60_steps_each_request_starts_with_the_one_before(mock, client):
    graph = build(mock.url, client, InMemorySaver())
    for turn in range(6):
        change(graph, lambda pad, turn=turn: pad.add_note(f"By code, {turn}.").set("turn", turn))
        mock.script = ten_steps(turn)
        result = graph.invoke(ASK, THREAD)
        assert belief(mock.exchanges[-1].text) == pad_of(result).to_text()

    assert grew(mock.exchanges) == [True] * 59
    assert "<scratchpad" not in text_of(result["messages"])
    if client in BINDING:
        assert [each.thinking for each in mock.exchanges] == list(range(60))
    if client == "openai-previous-id":
        assert all("previous_response_id" in each.body for each in mock.exchanges[1:])
    if client != "bedrock-llama":
        assert cached_share(mock.exchanges) > 0.95


@pytest.mark.parametrize(
    ("client", "options"),
    [
        ("anthropic", {"streaming": True}),
        ("anthropic", {"output_version": "v1"}),
        ("bedrock-converse", {"output_version": "v1"}),
        ("openai-chat", {"streaming": True}),
    ],
)
def test_other_forms_of_reply_keep_the_prefix_and_survive_a_fresh_start(mock, client, options):
    graph = build(mock.url, client, InMemorySaver(), model=options, initial={"k": "SECRET"})
    mock.script = ten_steps(0)
    graph.invoke(ASK, THREAD)
    assert all(grew(mock.exchanges))
    assert mock.exchanges[-1].thinking == (9 if client in BINDING else 0)
    change(graph, lambda pad: pad.delete("k"))
    graph.invoke(ASK, THREAD)
    assert "SECRET" not in mock.exchanges[-1].text


async def test_an_async_run_keeps_the_prefix(mock):
    mock.script = ten_steps(0)
    await build(mock.url, "anthropic").ainvoke(ASK)
    assert (grew(mock.exchanges), mock.exchanges[-1].thinking) == ([True] * 9, 9)


def test_the_prefix_holds_after_a_restart_in_a_new_process(mock, tmp_path):
    database = str(tmp_path / "threads.db")
    with open_saver(database) as saver:
        mock.script = ten_steps(0)
        build(mock.url, "anthropic", saver).invoke(ASK, THREAD)
    mock.script = ten_steps(1)
    command = ["-m", "tests.integration_tests.long_run", mock.url, "anthropic", database]
    subprocess.run([sys.executable, *command], cwd=Path(__file__).parents[2], check=True)
    assert (grew(mock.exchanges), mock.exchanges[-1].thinking) == ([True] * 19, 19)


@pytest.mark.parametrize("side", ["before", "after"])
def test_the_prefix_holds_through_a_retry(mock, side):
    retry = ModelRetryMiddleware(initial_delay=0, jitter=False)
    mock.script = [write("a"), ConnectionError(), write("b"), ConnectionError(), "ok"]
    build(mock.url, "anthropic", **{side: [retry]}).invoke(ASK)
    assert all(grew(mock.exchanges))
    assert [each.thinking for each in mock.exchanges] == [0, 1, 1, 2, 2]


def test_the_prefix_holds_through_an_interrupt(mock):
    review = HumanInTheLoopMiddleware({"fetch": True})
    graph = build(mock.url, "anthropic", InMemorySaver(), after=[review])
    mock.script = [write("a"), FETCH, FETCH, "ok"]
    graph.invoke(ASK, THREAD)
    approve = {"decisions": [{"type": "approve"}]}
    graph.invoke(Command(resume=approve, update=stored(graph).add_note("b").to_update()), THREAD)
    graph.invoke(Command(resume={"decisions": [{"type": "reject"}]}), THREAD)
    assert (grew(mock.exchanges), mock.exchanges[-1].thinking) == ([True] * 3, 3)
    assert belief(mock.exchanges[-1].text) == "1. a\n2. b"


@pytest.mark.parametrize("keeps_state", [True, None])
def test_the_prefix_holds_with_the_agent_as_a_subgraph(mock, delta, keeps_state):
    """Without state of its own, a value that has changed costs one fresh start for each run."""
    inner = build(mock.url, "anthropic", keeps_state, delta=delta)
    graph = stages(state_class(delta), noting("by a node"), inner, checkpointer=InMemorySaver())
    for turn in range(2):
        mock.script = ten_steps(turn)
        graph.invoke(ASK, THREAD)
    assert grew(mock.exchanges) == [*[True] * 9, bool(keeps_state), *[True] * 9]
    assert mock.exchanges[-1].thinking == (19 if keeps_state else 9)
    assert belief(mock.exchanges[-1].text) == stored(graph).to_text()


def test_the_prefix_holds_in_deepagents_and_shows_a_subagents_note(mock):
    helper = {"name": "helper", "description": "Helps.", "system_prompt": "Help."}
    helper["model"] = ScriptedChatModel(script=[write("by the helper"), "done"])
    helper["middleware"] = [ScratchpadMiddleware()]
    graph = create_deep_agent(
        mock.client("anthropic"),
        middleware=[ScratchpadMiddleware()],
        subagents=[helper],
        checkpointer=InMemorySaver(),
    )
    mock.script = [write("a"), call("task", description="x", subagent_type="helper"), "ok", "ok"]
    graph.invoke(ASK, THREAD)
    graph.invoke(ASK, THREAD)
    assert (grew(mock.exchanges), mock.exchanges[-1].thinking) == ([True] * 3, 3)
    assert belief(mock.exchanges[-1].text) == "1. a\n2. by the helper"


def test_thinking_stays_when_later_middleware_adds_to_the_system_prompt(mock):
    mock.script = [write("a"), FETCH, "ok"]
    second = ScratchpadMiddleware(state_key="own", initial={"k": "v"})
    build(mock.url, "anthropic", after=[TodoListMiddleware(), second]).invoke(ASK)
    assert (grew(mock.exchanges), mock.exchanges[-1].thinking) == ([True] * 2, 2)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_fresh_start_takes_deleted_text_from_the_model_and_costs_one_miss(mock, client):
    graph = build(mock.url, client, InMemorySaver(), initial={"card": "SECRET", "k": "v"})
    mock.script = [write("a"), "ok", FETCH, write("b"), "ok"]
    graph.invoke(ASK, THREAD)
    change(graph, lambda pad: pad.delete("card"))
    graph.invoke(ASK, THREAD)
    assert ["SECRET" in each.text for each in mock.exchanges] == [True] * 2 + [False] * 3
    assert grew(mock.exchanges) == [True, False, True, True]
    assert belief(mock.exchanges[-1].text) == "k: v\n1. a\n2. b"
    if client in BINDING:
        assert [each.thinking for each in mock.exchanges] == [0, 1, 0, 1, 2]


def test_an_older_claude_keeps_its_tool_loops_thinking_through_a_fresh_start(mock):
    @tool
    def forget(runtime: ToolRuntime):
        """Clear the pad."""
        return reply_with_pad(runtime, "Done.", pad_of(runtime.state).clear())

    mock.script = [call("forget"), "ok"]
    build(mock.url, "anthropic-older", tools=[forget], initial={"k": "SECRET"}).invoke(ASK)
    assert (mock.exchanges[-1].thinking, "SECRET" in mock.exchanges[-1].text) == (1, False)


@wrap_model_call
def last_two_turns(request, handler):
    starts = [at for at, each in enumerate(request.messages) if each.type == "human"]
    return handler(request.override(messages=request.messages[starts[-2:][0] :]))


SUMMARY = ScriptedChatModel(script=lambda _: "Things happened.")
TRIMMERS = [
    last_two_turns,
    SummarizationMiddleware(SUMMARY, trigger=("messages", 9), keep=("messages", 4)),
]


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("trimmer", TRIMMERS, ids=["trim", "summarisation"])
@pytest.mark.parametrize("client", ["anthropic", "openai-previous-id"])
def test_someone_elses_trimming_is_not_refused(mock, client, trimmer, side):
    graph = build(mock.url, client, InMemorySaver(), **{side: [trimmer]})
    for turn in range(4):
        mock.script = [write(f"note {turn}"), FETCH, "ok"]
        graph.invoke(ASK, THREAD)
        assert belief(mock.exchanges[-1].text) == stored(graph).to_text()


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("fallback", ["anthropic", "openai-previous-id", "gemini"])
@pytest.mark.parametrize("first", ["bedrock-converse", "openai-chat"])
def test_a_fallback_to_another_provider_and_back(mock, first, fallback, side):
    mock.script = [write("a"), ConnectionError(), write("b"), write("c"), "ok"]
    fall_back = ModelFallbackMiddleware(mock.client(fallback))
    middleware = {"before": [fall_back, ScratchpadMiddleware()]}
    middleware["after"] = middleware["before"][::-1]
    create_agent(mock.client(first), middleware=middleware[side]).invoke(ASK)
    beliefs = [belief(each.text) for each in mock.exchanges]
    assert beliefs == ["", "1. a", "1. a", "1. a\n2. b", "1. a\n2. b\n3. c"]


def test_a_swarm_of_claudes_shares_one_history(mock):
    class Shared(SwarmState, ScratchpadState):
        pass

    def member(name, other):
        tools, middleware = [create_handoff_tool(agent_name=other)], [ScratchpadMiddleware()]
        return create_agent(mock.client("anthropic"), tools, middleware=middleware, name=name)

    members = [member("a", "b"), member("b", "a")]
    swarm = create_swarm(members, default_active_agent="a", state_schema=Shared).compile()
    there, back = call("transfer_to_b"), call("transfer_to_a")
    mock.script = [write("x"), there, write("y"), back, write("z"), "ok"]
    swarm.invoke(ASK)
    assert belief(mock.exchanges[-1].text) == "1. x\n2. y\n3. z"
    assert [each.thinking for each in mock.exchanges] == [0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize("result", ['{"stock": 3}', "{}", "[1, 2]", '{"scratchpad_reminder": 1}'])
def test_gemini_gets_a_json_result_in_its_own_shape(mock, result):
    @tool
    def check(runtime: ToolRuntime):
        """Return JSON, and take a note."""
        return reply_with_pad(runtime, result, pad_of(runtime.state).set("k", "SECRET"))

    def sent():
        parts = [part for each in mock.exchanges[-1].body["contents"] for part in each["parts"]]
        return next(p["functionResponse"]["response"] for p in parts if "functionResponse" in p)

    plain = json.loads(result) if result[0] == "{" else {"output": json.loads(result)}
    mock.script = [call("check"), FETCH, "ok"]
    graph = build(mock.url, "gemini", InMemorySaver(), tools=[check])
    graph.invoke(ASK, THREAD)
    *kept, (_, reminder) = sent().items()
    assert (dict(kept), belief(reminder), grew(mock.exchanges)) == (plain, "k: SECRET", [True] * 2)
    change(graph, lambda pad: pad.clear())
    graph.invoke(ASK, THREAD)
    assert sent() == plain


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("placement", ["auto", "system"])
def test_a_paused_turn_and_an_open_server_tool_take_no_user_text(mock, placement, side):
    mock.script = [PAUSED, PAUSED, OpenServerTool(write("a")), FETCH, "ok"]
    options = {
        "placement": placement,
        "initial": {"k": "v"},
        side: [AnthropicPauseTurnMiddleware()],
    }
    build(mock.url, "anthropic", **options).invoke(ASK)
    assert "1. a" in mock.exchanges[-1].text
    if placement == "auto":
        assert [each.thinking for each in mock.exchanges] == [0, 1, 2, 3, 4]
        assert all(grew(mock.exchanges))


@pytest.mark.parametrize("client", [*BINDING, "anthropic-older", "openai-responses", "gemini"])
def test_the_system_placement_is_not_refused(mock, client, caplog):
    mock.script = ten_steps(0)
    result = build(mock.url, client, placement="system").invoke(ASK)
    assert pad_of(result).to_text() in mock.exchanges[-1].text
    assert [each for each in caplog.records if each.name == "langchain_scratchpad"] == []


def test_the_system_placement_keeps_thinking_while_the_pad_is_unchanged(mock):
    mock.script = [FETCH, write("a"), FETCH, FETCH, "ok"]
    build(mock.url, "anthropic", placement="system").invoke(ASK)
    assert [each.thinking for each in mock.exchanges] == [0, 1, 0, 1, 2]


def test_the_system_placement_says_once_that_it_never_arrives(mock, caplog):
    mock.script = [write("a"), FETCH, "ok"]
    build(mock.url, "openai-previous-id", placement="system").invoke(ASK)
    assert "1. a" not in mock.exchanges[-1].text
    (warning,) = caplog.messages
    assert "use_previous_response_id" in warning
    assert 'Use placement="inline"' in warning


@pytest.mark.parametrize(
    ("client", "model"),
    [
        ("anthropic", {"model": "claude-mythos-5-2"}),
        ("anthropic", {"model": "claude-opus-7"}),
        ("openai-previous-id", {"model": "my-fine-tune"}),
    ],
)
def test_auto_goes_inline_where_the_system_prompt_would_fail(mock, client, model):
    build(mock.url, client, model=model, initial={"k": "v"}).invoke(ASK)
    assert belief(mock.exchanges[0].text) == "k: v"


def test_a_history_from_before_the_middleware_carries_on(mock):
    plain = create_agent(mock.client("anthropic"), middleware=[AnthropicPromptCachingMiddleware()])
    history = plain.invoke(ASK)["messages"]
    mock.script = [FETCH, "ok"]
    pad = Scratchpad().add_note("a").to_input()
    build(mock.url, "anthropic").invoke({"messages": [*history, "more"], **pad})
    assert [each.thinking for each in mock.exchanges] == [0, 0, 1]


def test_a_thread_on_the_server_loses_the_pad_in_its_system_prompt_on_going_inline(mock):
    saver, client = InMemorySaver(), "openai-previous-id"
    build(mock.url, client, saver, placement="system", initial={"k": "SECRET"}).invoke(ASK, THREAD)
    graph = build(mock.url, client, saver)
    change(graph, lambda pad: pad.delete("k"))
    graph.invoke(ASK, THREAD)
    assert "SECRET" not in mock.exchanges[-1].text


def test_later_middleware_may_look_at_a_request_that_it_did_not_send(mock):
    @wrap_model_call
    def greet_and_log(request, handler):
        is_first = len(request.messages) == 1
        response = handler(request.override(system_prompt="Hello.") if is_first else request)
        assert repr([request, request.model_settings, request.messages])
        return response

    mock.script = [FETCH, FETCH]
    build(mock.url, "anthropic", after=[greet_and_log]).invoke(ASK)
    assert [each.thinking for each in mock.exchanges] == [0, 0, 1]


@pytest.mark.parametrize("client", CLIENTS)
def test_every_rule_holds_across_cuts_and_the_request_grows_between_them(mock, client):
    graph = build(mock.url, client, InMemorySaver(), window=2500, initial={"k": "v"})
    for turn in range(2):
        steps = [call("fetch", page=f"page-{turn}-{step} " * 25) for step in range(12)]
        huge = call("fetch", page="x " * 4000)
        mock.script = [*steps, write(f"Turn {turn}."), *[huge] * turn, FETCH, "Done."]
        result = graph.invoke({"messages": "What was on page-0-1?"}, THREAD)
        assert belief(mock.exchanges[-1].text) == pad_of(result).to_text()
    assert 0.6 < sum(grew(mock.exchanges)) / len(mock.exchanges) < 0.95
    for each in mock.exchanges:
        chars = sum(len(p.text) for p in each.parts if p.role not in ("tools", "system"))
        assert chars / 4 < 1.02 * 2500  # The window estimates what the provider counts.
    if client in BINDING:
        assert max(each.thinking for each in mock.exchanges[-12:]) >= 2


def test_an_older_claude_keeps_the_step_that_opened_its_tool_loop():
    class Older(ScriptedChatModel):
        model: str = "claude-sonnet-4-5"

    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    opening = AIMessage([thinking], tool_calls=[{**FETCH, "id": "first"}])
    model = Older(script=[opening, *[call("fetch", page="p " * 200)] * 12, "ok"])
    agent(model, [fetch], window=1500).invoke(ASK)
    assert len(model.prompts[-1]) < 20
    assert all(prompt[2].content == [thinking] for prompt in model.prompts[1:])


def test_a_cut_holds_after_a_restart(mock):
    saver = InMemorySaver()
    mock.script = [call("fetch", page="p " * 300)] * 13
    build(mock.url, "anthropic", saver, window=3000).invoke(ASK, THREAD)
    build(mock.url, "anthropic", saver, window=3000).invoke(ASK, THREAD)
    assert not all(grew(mock.exchanges))
    assert grew(mock.exchanges)[-1]
