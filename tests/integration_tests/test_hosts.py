"""A window on the providers' real clients, on deepagents, and beside other middleware."""

import json
import re

import pytest
from deepagents import HarnessProfile, create_deep_agent, register_harness_profile
from deepagents.backends import FilesystemBackend
from deepagents.middleware.skills import SkillsMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    ModelFallbackMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain.tools import tool
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_scratchpad import DeltaMessagesState, ScratchpadMiddleware, Window
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import ASK, THREAD, agent, pad_of, text_of, write
from tests.integration_tests.test_providers import FETCH, cached_share, grew
from tests.integration_tests.test_wrap import LONG, WAYS, steps
from tests.plans import reading, said, step
from tests.providers.base import Refusal
from tests.reading import Thread, belief, fetch
from tests.savers import open_saver
from tests.unit_tests.test_window import page, pages

CLAUDES = ["anthropic", "bedrock-converse", "bedrock-invoke"]
TOO_LONG = {
    "anthropic": "prompt is too long: 210000 tokens > 200000 maximum",
    "openai-chat": "This model's maximum context length is 128000 tokens.",
    "openai-responses": "Your input exceeds the context window of this model.",
    "gemini": "The input token count (1200000) exceeds the maximum number of tokens allowed.",
    "bedrock-converse": "Input is too long for requested model.",
    "bedrock-invoke": "Input is too long for requested model.",
    "mistral": "Prompt has 40000 tokens, too large for model with 32768 maximum context length",
}


@pytest.mark.parametrize("client", TOO_LONG)
def test_each_clients_refusal_leads_to_a_deeper_cut(mock, client):
    mock.script = [Refusal(TOO_LONG[client]), "It is 41."]
    result = agent(mock.client(client), window=20_000).invoke({"messages": LONG})
    assert result["messages"][-1].text == "It is 41."
    assert "My locker is 41." in mock.exchanges[1].text
    assert mock.exchanges[1].size < 0.7 * mock.exchanges[0].size


@pytest.mark.parametrize("way", WAYS)
def test_a_wrapped_model_tries_again_and_asks_for_a_cache(mock, way):
    mock.script = [Refusal(TOO_LONG["anthropic"]), "It is 41."]
    assert WAYS[way](Window(20_000).wrap(mock.client("anthropic")), LONG).text == "It is 41."
    assert mock.exchanges[-1].body["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("client", CLAUDES)
def test_a_window_turns_claudes_cache_on(mock, client):
    graph = agent(mock.client(client), [fetch], window=8000, checkpointer=InMemorySaver())
    for _ in range(4):
        mock.script = [*steps(2), "Done."]
        graph.invoke(ASK, THREAD)
    assert cached_share(mock.exchanges) > 0.6


@pytest.mark.parametrize("who", ["before", "after", "the model", "nobody wants one"])
def test_anothers_choice_of_cache_stands(mock, who):
    @wrap_model_call
    def refuse(request, handler):
        return handler(request.override(model_settings={"cache_control": None}))

    hour = {"type": "ephemeral", "ttl": "1h"}
    others = {who: [AnthropicPromptCachingMiddleware(ttl="1h")]} if " " not in who else {}
    on_the_model = {"model_kwargs": {"cache_control": hour}} if who == "the model" else {}
    if who == "nobody wants one":
        others, hour = {"after": [refuse]}, None
    agent(mock.client("anthropic", **on_the_model), window=8000, **others).invoke(ASK)
    assert mock.exchanges[0].body.get("cache_control") == hour


@pytest.mark.parametrize("claude", CLAUDES)
@pytest.mark.parametrize("is_first", [True, False])
def test_the_default_cache_follows_a_fallback(mock, claude, is_first):
    first, second = (
        mock.client(each) for each in [claude, "openai-chat"][:: 1 if is_first else -1]
    )
    mock.script = [ConnectionError(), "ok"]
    agent(first, window=8000, after=[ModelFallbackMiddleware(second)]).invoke(ASK)
    asked = [
        bool(re.search("cache_control|cachePoint", json.dumps(e.body))) for e in mock.exchanges
    ]
    assert asked == [is_first, not is_first]


@pytest.mark.parametrize("client", ["anthropic", "gemini"])
@pytest.mark.parametrize("order", [1, -1])
def test_with_two_pads_only_a_cut_changes_the_prefix(mock, client, order):
    pads = [
        ScratchpadMiddleware(window=2000, initial={"a": 1}, stream=True),
        ScratchpadMiddleware(state_key="other", placement="inline", initial={"b": 2}),
    ]
    graph = create_agent(
        mock.client(client), [fetch], middleware=pads[::order], checkpointer=InMemorySaver()
    )
    cuts = 0
    for _ in range(8):
        mock.script = [*steps(3), "Done. " * 200]
        cuts += sum(
            "scratchpad_cut" in each for each in graph.stream(ASK, THREAD, stream_mode="custom")
        )
    assert grew(mock.exchanges).count(False) == cuts > 2


def server_use(n):
    return {"type": "server_tool_use", "id": f"srv_{n}", "name": "code_execution", "input": {}}


def server_result(n):
    return {"type": "code_execution_tool_result", "tool_use_id": f"srv_{n}", "content": {}}


def from_code(n, result, *blocks):
    asks, result = step("query", result)
    caller = {"type": "code_execution_20250825", "tool_id": f"srv_{n}"}
    use = {"type": "tool_use", "id": result.tool_call_id, "name": "query", "input": {}}
    return [asks.model_copy(update={"content": [*blocks, {**use, "caller": caller}]}), result]


@pytest.mark.parametrize("size", range(600, 3000, 200))
def test_a_cut_never_parts_a_server_tools_use_from_its_result(size):
    history = [HumanMessage("Go.")]
    for n in range(12):
        opens, closes = reading(2)[:2], reading(1)
        opens[0].content, closes[0].content = [server_use(n)], [server_result(n)]
        history += [*opens, *reading(n % 2), *closes]
    for end in (len(history), len(history) - 2):
        sent = repr([each.content for each in Window(size).plan(history[:end]).messages])
        uses, results = (
            set(re.findall(f"'{key}': '(srv_\\d+)", sent)) for key in ("id", "tool_use_id")
        )
        assert results <= uses
        assert "srv_11" in uses or end == len(history)


def test_a_server_result_that_names_no_use_does_not_stop_the_cuts():
    work = reading(30)
    result = {"type": "server_tool_result", "tool_call_id": "", "status": "success"}
    work[0].content = [{"type": "server_tool_call", "id": "1", "name": "code", "args": {}}, result]
    assert len(Window(2000).plan(["Go.", *work]).messages) < 10


def test_a_result_for_the_providers_code_goes_as_it_is(mock):
    rows = json.dumps([{"tag": "<scratchpad>", "n": n} for n in range(2000)])
    history = [HumanMessage("Go."), *reading(12), *from_code(1, "[]", server_use(1))]
    graph = agent(mock.client("anthropic"), window=2000, initial={"k": 1})
    graph.invoke({"messages": [*history, *from_code(1, rows)]})
    results = [each.text for each in mock.exchanges[0].parts if each.kind == "result"]
    assert results[-2:] == ["[]", rows]
    assert belief(mock.exchanges[0].text) == "k: 1"


@pytest.mark.parametrize("how", ["compaction", "clearing"])
def test_the_pad_is_shown_again_after_the_provider_hid_it(how):
    edits = {"applied_edits": [{"type": "clear_tool_uses_20250919", "cleared_tool_uses": 1}]}
    hides = AIMessage("", tool_calls=[{**FETCH, "id": "h"}])
    if how == "compaction":
        hides.content = [{"type": "compaction", "content": "They spoke."}]
    else:
        hides.response_metadata = {"context_management": edits}
    thread = Thread(window=8000, initial={"k": 1})
    thread.say("Go.", write("Gate 12."), hides, FETCH)
    assert belief(thread.prompt[-3].text) == "k: 1\n1. Gate 12."
    assert (belief(thread.prompt[-1].text), thread.grew) == ("", True)


def long_turns():
    return [each for n in range(90) for each in said(f"Tell me part {n}.", "A long tale. " * 700)]


def test_deepagents_is_told_one_line_that_covers_the_agent_and_every_subagent(mock, caplog):
    def run(middleware, script):
        mock.exchanges.clear()
        mock.script = script
        model = mock.client("anthropic", model="claude-deep")  # A profile outlasts the test.
        helper = {"name": "helper", "description": "Helps.", "system_prompt": "Help."}
        graph = create_deep_agent(model, [page], middleware=middleware, subagents=[helper])
        return graph.invoke({"messages": [*said("My locker is 41."), *long_turns(), "Which one?"]})

    run([ScratchpadMiddleware(window=4000)], ["A summary.", "ok"])
    (warning,) = caplog.messages
    names = {"register_harness_profile": register_harness_profile, "HarnessProfile": HarnessProfile}
    eval(re.search("`(.*)`", warning)[1], globals(), {**names, "provider": "anthropic:claude-deep"})

    script = []
    for name in ("general-purpose", "helper"):
        script += [call("task", description="Read.", subagent_type=name), write(f"By {name}.")]
        script += [*pages(25), "Read."]
    result = run([], [*script, "It is 41."])
    assert pad_of(result).notes == ["By general-purpose.", "By helper."]
    assert "My locker is 41." in mock.exchanges[0].text
    for each in mock.exchanges:
        assert sum(len(p.text) for p in each.parts if p.role in ("user", "assistant")) < 5 * 4000
    assert caplog.messages == [warning]


def test_a_skill_and_its_tools_outlast_a_cut(mock, tmp_path):
    @tool
    def weigh(thing: str) -> str:
        """Weigh a thing."""
        return "3 g"

    (tmp_path / "skills/scales").mkdir(parents=True)
    front = "name: scales\ndescription: Weighing.\nmetadata:\n  include_tools: weigh"
    (tmp_path / "skills/scales/SKILL.md").write_text(f"---\n{front}\n---\nRound to grams.\n")
    backend = FilesystemBackend(tmp_path, virtual_mode=True)
    middleware = [
        ScratchpadMiddleware(window=3000, name="SummarizationMiddleware"),
        SkillsMiddleware(backend=backend, sources=["/skills/"], tools=[weigh]),
    ]
    graph = create_deep_agent(
        mock.client("anthropic"),
        [page],
        backend=backend,
        skills=["/skills/"],
        middleware=middleware,
        checkpointer=InMemorySaver(),
    )
    for script in ([call("read_file", file_path="/skills/scales/SKILL.md")], pages(30)):
        mock.script = [*script, call("weigh", thing="pin"), "Done."]
        result = graph.invoke(ASK, THREAD)
    assert result["messages"][-2].text == "3 g"
    assert "Round to grams." in mock.exchanges[-1].text
    assert not all(grew(mock.exchanges[-30:]))


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("other", ["summarising", "clearing"])
def test_either_order_works_beside_langchains_own(mock, other, place):
    summariser = ScriptedChatModel(script=lambda _: "The user said never to send mail.")
    middleware = {
        "summarising": SummarizationMiddleware(
            summariser, trigger=("messages", 40), keep=("messages", 14)
        ),
        "clearing": ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1500)]),
    }[other]
    graph = agent(
        mock.client("anthropic"),
        [page],
        window=2500,
        checkpointer=InMemorySaver(),
        **{place: [middleware]},
    )
    for said_now, script in (
        ("Take care never to send mail.", [write("Gate 12.")]),
        ("Go.", pages(40)),
    ):
        mock.script = [*script, "Done."]
        graph.invoke({"messages": said_now}, THREAD)
    for exchange in mock.exchanges[1:]:
        assert belief(exchange.text) == "1. Gate 12."
        assert "never to send mail" in exchange.text
        assert exchange.size < 4 * 2500 + 3000


@pytest.mark.parametrize(
    "given",
    [
        str,
        HumanMessage,
        lambda text: ("user", text),
        lambda text: {"role": "user", "content": text},
    ],
)
@pytest.mark.parametrize("other", ["removing", "pii", "summarising"])
def test_delta_messages_reopen_as_the_default_state_does(tmp_path, other, given):
    def texts(**options):
        summariser = ScriptedChatModel(script=lambda _: "A summary.")
        middleware = {
            "pii": [PIIMiddleware("email")],
            "summarising": [
                SummarizationMiddleware(summariser, trigger=("messages", 5), keep=("messages", 2))
            ],
        }.get(other, [])
        middleware.append(ScratchpadMiddleware(window=2000, delta=True))
        model = ScriptedChatModel(script=lambda _: "ok")
        for turn in range(6):
            with open_saver(f"{tmp_path}/{len(options)}") as saver:
                graph = create_agent(model, middleware=middleware, checkpointer=saver, **options)
                text = given(f"Mail a{turn // 2}@example.com")
                state = graph.invoke(
                    {"messages": [text] if turn % 2 or given is not str else text}, THREAD
                )
                if other == "removing" and turn % 3:
                    graph.update_state(
                        THREAD, {"messages": [RemoveMessage(state["messages"][-2].id)]}
                    )
                shown = [each.text for each in graph.get_state(THREAD).values["messages"]]
        return shown, [text_of(each) for each in model.prompts]

    assert texts(state_schema=DeltaMessagesState) == texts()
