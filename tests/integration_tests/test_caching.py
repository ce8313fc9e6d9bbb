"""What a window leaves in the provider's cache, and what a replay says that it costs."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws.middleware import BedrockPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.graph import MessagesState

from langchain_scratchpad import ScratchpadMiddleware, Window
from langchain_scratchpad._cli import ways
from langchain_scratchpad._cli.ways import replay
from tests.helpers import ASK, agent, tool_graph
from tests.integration_tests.test_providers import grew
from tests.plans import step
from tests.unit_tests.test_window import page, pages

RULES = "Mind the gap. " * 1500
CLAUDES = ["anthropic", "bedrock-converse", "bedrock-invoke"]
START = datetime(2026, 5, 14, 9, tzinfo=UTC)


def marked(client, text, **lifetime):
    block = {"type": "text", "text": text}
    if client == "bedrock-converse":
        return [block, {"cachePoint": {"type": "default", **lifetime}}]
    return [{**block, "cache_control": {"type": "ephemeral", **lifetime}}]


def breakpoints(exchange):
    return len(re.findall("cache_control|cachePoint|_breakpoint", json.dumps(exchange.body)))


def run_pages(mock, client, *middleware, system=RULES, count=20):
    mock.script = [*pages(count), "Done."]
    model = mock.client(client)
    create_agent(model, [page], system_prompt=system, middleware=middleware).invoke(ASK)


@pytest.mark.parametrize("how", ["middleware", "wrap"])
@pytest.mark.parametrize("client", [*CLAUDES, "openai-chat", "openai-responses"])
def test_a_cut_does_not_pay_for_the_system_prompt_again(mock, client, how):
    if how == "middleware":
        run_pages(mock, client, ScratchpadMiddleware(window=2000))
    else:
        mock.script = [*pages(20), "Done."]
        model = Window(7500).wrap(mock.client(client).bind_tools([page]))
        tool_graph(MessagesState, model, [page]).invoke({"messages": [SystemMessage(RULES), "go"]})
    assert not all(grew(mock.exchanges))
    assert min(each.cached for each in mock.exchanges[1:]) > len(RULES)


@pytest.mark.parametrize("lifetime", [{}, {"ttl": "1h"}])
@pytest.mark.parametrize("client", CLAUDES)
def test_the_history_is_cached_beside_the_users_breakpoint_on_the_system_prompt(
    mock, client, lifetime
):
    system = SystemMessage(marked(client, RULES, **lifetime))
    run_pages(mock, client, ScratchpadMiddleware(window=50_000), system=system, count=4)
    assert [each.cached for each in mock.exchanges[1:]] == [e.size for e in mock.exchanges[:-1]]


@pytest.mark.parametrize("theirs", [2, 3, 4])
@pytest.mark.parametrize("client", CLAUDES)
def test_the_history_has_the_first_claim_on_four_breakpoints(mock, client, theirs):
    system = SystemMessage([block for text in "abcd"[:theirs] for block in marked(client, text)])
    run_pages(mock, client, ScratchpadMiddleware(window=50_000), system=system, count=1)
    first, second = mock.exchanges
    assert (breakpoints(second), second.cached == first.size) == (4, theirs < 4)


@wrap_model_call
def add_a_block(request, handler):
    blocks = [*request.system_message.content_blocks, {"type": "text", "text": "Be kind."}]
    return handler(request.override(system_message=SystemMessage(content_blocks=blocks)))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("client", CLAUDES)
def test_no_short_breakpoint_comes_before_an_hour_that_others_ask_for(mock, client, order):
    hour = (
        BedrockPromptCachingMiddleware if "bedrock" in client else AnthropicPromptCachingMiddleware
    )
    middleware = [ScratchpadMiddleware(window=50_000), add_a_block, hour(ttl="1h")]
    run_pages(mock, client, *middleware[::order], count=1)
    assert mock.exchanges[1].cached == mock.exchanges[0].size


@pytest.mark.parametrize(
    ("theirs", "asked", "blocks"), [("1h", "5m", 1), ("5m", "1h", 1), ("5m", "5m", 2)]
)
@pytest.mark.parametrize("window", ["auto", None])
def test_the_guidance_does_not_turn_a_replaced_breakpoint_into_one_too_many(
    mock, theirs, asked, blocks, window
):
    system = SystemMessage(marked("anthropic", RULES, ttl=theirs) * blocks)
    middleware = [ScratchpadMiddleware(window=window), AnthropicPromptCachingMiddleware(ttl=asked)]
    run_pages(mock, "anthropic", *middleware, system=system, count=1)
    first, second = mock.exchanges
    assert (breakpoints(second), second.cached) == (2 + blocks, first.size)


@pytest.mark.parametrize(
    ("client", "options", "is_asked"),
    [
        *((client, {"profile": {"cache": {}}}, False) for client in CLAUDES),
        ("bedrock-converse", {"model": "anthropic.claude-3-haiku-20240307-v1:0"}, False),
        ("bedrock-invoke", {"model": "us.anthropic.claude-3-5-sonnet-20240620-v1:0"}, False),
        ("bedrock-invoke", {"model": "us.anthropic.claude-3-7-sonnet-20250219-v1:0"}, True),
        ("anthropic", {"model": "claude-3-haiku-20240307"}, True),
    ],
)
def test_a_model_that_has_no_cache_is_not_asked_for_one(mock, client, options, is_asked):
    agent(mock.client(client, **options), window="auto").invoke(ASK)
    assert bool(breakpoints(mock.exchanges[0])) == is_asked


@pytest.mark.parametrize("where", ["the model", "a message"])
def test_the_system_prompt_is_kept_as_long_as_what_follows_it(mock, where):
    hour = {"model_kwargs": {"cache_control": {"type": "ephemeral", "ttl": "1h"}}}
    model = mock.client("anthropic", **(hour if where == "the model" else {}))
    for mock.minute, text in ((0, "One."), (30, "Two.")):
        asked = text if where == "the model" else marked("anthropic", text, ttl="1h")
        agent(model, window=8000, guidance=RULES).invoke({"messages": [HumanMessage(asked)]})
    assert mock.exchanges[1].cached > len(RULES)


@pytest.mark.parametrize(
    ("theirs", "lifetime", "expected"),
    [(1, {"ttl": "1h"}, {"type": "ephemeral", "ttl": "1h"}), (3, {}, None)],
)
def test_breakpoints_in_additional_kwargs_count_as_vertexs_client_sends_them(
    mock, theirs, lifetime, expected
):
    marker = {"cache_control": {"type": "ephemeral", **lifetime}}
    turns = [HumanMessage("Hi.", additional_kwargs=marker), AIMessage("Hello.")] * theirs
    Window("auto").wrap(mock.client("anthropic")).invoke([SystemMessage([RULES]), *turns, "Go."])
    assert mock.exchanges[0].body["system"][0].get("cache_control") == expected


def test_another_provider_gets_the_system_prompt_without_our_breakpoint(mock):
    @wrap_model_call
    def switch(request, handler):
        return handler(request.override(model=mock.client("openai-chat", model="gpt-4.1")))

    agent(mock.client("anthropic"), window=8000, guidance="Hi.", after=[switch]).invoke(ASK)
    assert mock.exchanges[0].body["messages"][0]["content"] == "Hi."


def test_openais_explicit_mode_gets_no_breakpoint_of_ours(mock):
    model = mock.client("openai-responses", prompt_cache_options={"mode": "explicit"})
    agent(model, window=8000).invoke(ASK)
    assert breakpoints(mock.exchanges[0]) == 0


@pytest.mark.parametrize(
    ("client", "model", "profile", "is_inline"),
    [
        ("openai-chat", "deepseek-chat", {"max_input_tokens": 128_000}, True),
        ("anthropic", "claude-next", None, True),
        ("openai-chat", "plain", {"cache": {}}, False),
    ],
)
def test_a_model_is_taken_to_cache_unless_its_profile_says_otherwise(
    mock, client, model, profile, is_inline
):
    agent(mock.client(client, model=model, profile=profile), initial={"gate": 12}).invoke(ASK)
    (shown,) = (part for part in mock.exchanges[0].parts if "gate: 12" in part.text)
    assert (shown.role == "user") == is_inline


def recording():
    """A run with a pause that the cache outlasts, one that it does not, and 25 blocks at once."""
    messages, minute = [], 0
    for turn, pause in enumerate([0, 1, 4, 6, 1, 1, 1]):
        minute += pause
        added = [HumanMessage([{"type": "text", "text": "Do it."}] * (25 if turn == 5 else 1))]
        for n in range(3):
            added += step("page", f"Line {n} of part {turn}. " * 300, number=n)
        added.append(AIMessage(f"Part {turn} is done."))
        for each in added:
            each.additional_kwargs["created_at"] = (START + timedelta(minutes=minute)).isoformat()
        messages += added
    return messages


@pytest.mark.parametrize("size", [None, 9000])
def test_a_replays_price_is_what_the_provider_bills_the_real_client(mock, size):
    way = ways.window(size) if size else ways.whole_history
    calls = list(replay([SystemMessage(RULES), *recording()], way))
    middleware = AnthropicPromptCachingMiddleware()
    model = mock.client("anthropic", model="claude-sonnet-4-6")
    if size:  # With a counter, usage does not correct the estimate, so the cuts are the same.
        middleware = ScratchpadMiddleware(window=size, token_counter=lambda t: -(-len(t) // 4))
    graph = create_agent(model, system_prompt=RULES, middleware=[middleware])
    records, billed = {}, []
    for call in calls:
        mock.minute = (call.history.now - START) / timedelta(minutes=1)
        history = [
            each.model_copy(update={"response_metadata": records.get(at, {})})
            for at, each in enumerate(call.history.messages)
        ]
        reply = graph.invoke({"messages": history})["messages"][-1]
        records[len(history)] = reply.response_metadata
        used = reply.usage_metadata["input_token_details"]
        billed.append(0.1 * used["cache_read"] + 1.25 * used["ephemeral_5m_input_tokens"])
    assert [each.price for each in calls] == pytest.approx(billed, rel=0.05, abs=150)
    assert sum(each.cached == 0 for each in mock.exchanges) == 2
