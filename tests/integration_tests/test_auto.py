"""`window="auto"`, and refusals for a request's files, on the providers' real clients."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_scratchpad import ScratchpadMiddleware, Window
from langchain_scratchpad.testing import call
from tests.helpers import ASK, THREAD, agent, scripted
from tests.integration_tests.test_hosts import TOO_LONG
from tests.integration_tests.test_providers import grew
from tests.plans import said, step
from tests.providers.base import Refusal
from tests.reading import grows
from tests.unit_tests.test_size import b64, pdf

START = datetime(2026, 5, 14, 9, tzinfo=UTC)
SONNET = {"model": "claude-sonnet-4-6"}


def words(tokens):
    """Text that the mock's count, by characters, and ours, by words, agree on."""
    return "and the cat sat " * (tokens // 4)


@tool
def read(part: int) -> str:
    """Read a part."""
    return f"Part {part}: {words(1000)}"


def reads(count):
    return [*(call("read", part=n) for n in range(count)), "Done."]


def work(tokens):
    steps = [each for n in range(tokens // 1000) for each in step("read", words(1000), part=n)]
    return [*said("My locker is 41."), HumanMessage("Read on."), *steps]


def tokens_in(exchange):
    return exchange.size // 4


def bill(exchanges):
    return sum(0.1 * each.cached + 1.25 * each.written for each in exchanges)


def bills(mock, count):
    """Return what a run costs with the whole history cached, and then under "auto"."""
    found = []
    for middleware in (AnthropicPromptCachingMiddleware(), ScratchpadMiddleware(window="auto")):
        mock.exchanges.clear()
        mock.script, mock.minute = reads(count), mock.minute + 60
        model, system = mock.client("anthropic", **SONNET), words(20_000)
        create_agent(model, [read], system_prompt=system, middleware=[middleware]).invoke(ASK)
        found.append(bill(mock.exchanges))
    return found


@pytest.mark.parametrize("count", [0, 30])
def test_a_short_run_is_never_cut_and_costs_little_more(mock, count):
    whole, auto = bills(mock, count)
    assert all(grew(mock.exchanges))
    assert whole < auto < 1.03 * whole


def test_a_long_run_is_cut_rarely_and_deep_and_costs_less(mock):
    whole, auto = bills(mock, 100)
    cuts = [
        e for e, grown in zip(mock.exchanges[1:], grew(mock.exchanges), strict=True) if not grown
    ]
    assert len(cuts) == 2
    assert all(tokens_in(each) < 20_000 + 16_000 for each in cuts)
    assert auto < 0.75 * whole


def is_cut_after_a_pause(mock, model, minutes, history, *after):
    window = Window("auto", clock=lambda: START + timedelta(minutes=mock.minute))
    graph = agent(model, window=window, after=after, checkpointer=InMemorySaver())
    graph.invoke({"messages": history}, THREAD)
    mock.minute += minutes
    for _ in range(2):
        graph.invoke({"messages": "Go on."}, THREAD)
    first, second = grew(mock.exchanges)
    assert second
    assert "My locker is 41." in mock.exchanges[-1].text
    return not first


@pytest.mark.parametrize(
    ("client", "lifetime", "minutes", "tokens", "is_cut"),
    [
        ("anthropic", None, 4, 30_000, False),
        ("anthropic", None, 6, 30_000, True),
        ("anthropic", None, 6, 15_000, False),
        ("anthropic", "1h", 59, 30_000, False),
        ("anthropic", "1h", 61, 30_000, True),
        ("bedrock-invoke", None, 61, 30_000, True),
        ("openai-chat", None, 600, 30_000, False),
    ],
)
def test_it_cuts_early_only_if_the_cache_is_known_to_have_expired(
    mock, client, lifetime, minutes, tokens, is_cut
):
    after = [AnthropicPromptCachingMiddleware(ttl=lifetime)] if lifetime else []
    assert is_cut_after_a_pause(mock, mock.client(client), minutes, work(tokens), *after) == is_cut


def test_a_large_document_stays_for_the_next_questions_even_after_a_pause(mock, caplog):
    document = {"type": "file", "base64": b64(pdf(40)), "mime_type": "application/pdf"}
    history = [*said("My locker is 41."), HumanMessage([document])]
    assert not is_cut_after_a_pause(mock, mock.client("anthropic"), 90, history)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("model", "system", "is_cut"),
    [
        ("claude-haiku-5-5", 70_000, True),
        ("claude-sonnet-5-5", 70_000, False),
        ("claude-haiku-5-5", 110_000, False),
    ],
)
def test_it_stays_under_a_step_in_the_price_where_it_can(mock, model, system, is_cut):
    graph = agent(mock.client("anthropic", model=model), window="auto", guidance=words(system))
    graph.invoke({"messages": work(35_000)})
    assert tokens_in(mock.exchanges[0]) in (
        range(100_000) if is_cut else range(system + 35_000, 10**6)
    )


def test_under_wrap_the_system_message_comes_on_top(mock):
    history = [SystemMessage(words(30_000)), *work(35_000)]
    Window("auto").wrap(mock.client("anthropic")).invoke(history)
    assert tokens_in(mock.exchanges[0]) > 65_000


@pytest.mark.parametrize("client", TOO_LONG)
def test_a_413_is_survived_whatever_it_says(mock, client):
    mock.script = [Refusal("No.", status=413), "It is 41."]
    result = agent(mock.client(client), window="auto").invoke({"messages": work(10_000)})
    assert result["messages"][-1].text == "It is 41."
    assert mock.exchanges[1].size < 0.7 * mock.exchanges[0].size


PICTURE = {"type": "image", "base64": "QUJD", "mime_type": "image/png"}


def pictures_in(exchange):
    return json.dumps(exchange.body).count("QUJD")


@pytest.mark.parametrize(("count", "at_once"), [(8, 1), (8, 8), (2, 2)])
@pytest.mark.parametrize(
    "wording",
    [
        "Too much media: 0 document pages + 8 images > 5",
        "too many images and documents: 8 + 0 > 5",
        "At most 5 image(s) may be provided in one request.",
        "image dimensions exceed max allowed size for many-image requests: 2000 pixels",
        "Request payload size exceeds the limit: 20971520 bytes.",
    ],
)
def test_too_many_pictures_are_survived_and_do_not_shrink_later_requests(
    mock, wording, count, at_once
):
    mock.script = lambda exchange: Refusal(wording) if pictures_in(exchange) > count // 2 else "ok"
    shots = [each for _ in range(count // at_once) for each in step("look", [PICTURE] * at_once)]
    graph = agent(mock.client("anthropic"), window="auto", checkpointer=InMemorySaver())
    talk = [each for n in range(40) for each in said(f"Point {n}: {words(400)}", "Noted.")]
    graph.invoke({"messages": [*talk, *work(10_000), *shots]}, THREAD)
    assert pictures_in(mock.exchanges[0]) == count
    assert "Read on." in mock.exchanges[-1].text
    accepted = len(mock.exchanges) - 1
    graph.invoke({"messages": work(20_000)}, THREAD)
    assert grew(mock.exchanges[accepted:]) == [True]


def test_another_refusal_is_not_tried_again(mock):
    mock.script = [Refusal("The image could not be processed.")]
    with pytest.raises(Exception, match="could not be processed"):
        agent(mock.client("anthropic"), window="auto").invoke({"messages": work(10_000)})
    assert len(mock.exchanges) == 1


def test_a_large_result_after_a_cut_needs_no_new_cut():
    model = scripted("ok", "ok")
    windowed, history = Window("auto").wrap(model), work(60_000)
    asks, result = step("read", words(20_000), part=99)
    asks.response_metadata = windowed.invoke(history).response_metadata
    windowed.invoke([*history, asks, result])
    assert len(model.prompts[0]) < len(history)
    assert grows(*model.prompts)
