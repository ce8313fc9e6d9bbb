"""A window's size is the provider's: counted as it counts, and within what it takes."""

import base64
import json
import random
import re
import zlib
from collections import Counter
from itertools import pairwise

import pytest
from langchain.agents.middleware import dynamic_prompt
from langchain.tools import tool
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState

from langchain_scratchpad import Window
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import ASK, THREAD, agent, scripted, text_of, tool_graph, write
from tests.plans import said, small_talk, step
from tests.reading import contents, grows

LONG = [*said("My locker is 41."), *small_talk(60), HumanMessage("Which locker?")]


def scripted_tokens(messages):
    """A scripted tokenizer, which splits otherwise than our estimate does."""
    texts = (f"{each.text} {getattr(each, 'tool_calls', None) or ''}" for each in messages)
    return sum(4 + len(re.findall(r"[^\W\d_]{1,12}|\d{1,2}|[^\w\s]+", text)) for text in texts)


@tool
def fetch(kind: str, seed: int) -> str:
    """Fetch rows or prose."""
    rng = random.Random(seed)
    if kind == "prose":
        return "The committee considered whether another warehouse would be useful. " * 40
    rows = [
        {"id": f"{rng.getrandbits(48):x}", "n": rng.randrange(10**6)}
        for _ in range(seed % 5 * 12 + 20)
    ]
    return json.dumps(rows * (9 if kind == "huge" else 1))


def reporting(kinds):
    def script(prompt):
        n = len(model.prompts) - 1
        usage = {"input_tokens": 900 + scripted_tokens(prompt), "output_tokens": 0}
        calls = [{**call("fetch", kind=kind, seed=n), "id": f"c{n}"} for kind in kinds[n : n + 1]]
        return AIMessage("", tool_calls=calls, usage_metadata={**usage, "total_tokens": 0})

    model = ScriptedChatModel(script=script)
    return model


@pytest.mark.parametrize("how", ["middleware", "wrap"])
@pytest.mark.parametrize(
    "kinds",
    [["rows"] * 40, ["prose"] * 20 + ["rows"] * 20, ["rows"] * 10 + ["prose"] * 30],
    ids=["rows", "prose, then rows", "rows, then prose"],
)
def test_usage_brings_a_request_within_a_tenth_of_its_window(kinds, how):
    model = reporting(kinds)
    graph = agent(model, [fetch], window=6000)
    if how == "wrap":
        graph = tool_graph(MessagesState, Window(6000).wrap(model), [fetch])
    graph.invoke(ASK, {"recursion_limit": 200})
    sizes = [
        scripted_tokens(each for each in one if each.type != "system") for one in model.prompts
    ]
    assert max(sizes[4:]) < 1.1 * 6000
    assert max(sizes[-15:]) > 0.8 * 6000


def test_a_clip_stays_as_it_is_while_the_estimate_moves_and_any_process_plans_the_same():
    model = reporting(["rows", "huge", "prose", "rows", "prose"])
    history = tool_graph(MessagesState, Window(6000).wrap(model), [fetch]).invoke(ASK)["messages"]
    assert "characters are left out" in model.prompts[2][-1].text
    assert [grows(*pair) for pair in pairwise(model.prompts[2:5])] == [True, True]
    assert contents(Window(6000).plan(history[:-1]).messages) == contents(model.prompts[-1])


BLOB = "QUJD" * 20_000


@pytest.mark.parametrize(
    "block",
    [
        {"type": "thinking", "thinking": "Hm.", "signature": BLOB},
        {"type": "redacted_thinking", "data": BLOB},
        {"type": "reasoning", "summary": [], "encrypted_content": BLOB},
        {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": BLOB}},
        {"type": "reasoning_content", "reasoning_content": {"text": "Hm.", "signature": BLOB}},
        {"type": "web_search_tool_result", "content": [{"encrypted_content": BLOB}]},
        {"type": "image_generation_call", "result": BLOB},
    ],
)
def test_what_is_not_text_does_not_fill_a_window(block):
    history = [HumanMessage("Hi."), AIMessage([block]), HumanMessage("Bye.")]
    assert Window(500).plan(history).messages == history


CSV = "id,name\n" + "1,Oats\n" * 37_000
AS_BASE64 = base64.b64encode(CSV.encode()).decode()


@pytest.mark.parametrize(
    "block",
    [
        {"type": "file", "base64": AS_BASE64, "mime_type": "text/csv"},
        {"type": "file", "base64": AS_BASE64, "mime_type": "application/x-ndjson"},
        {"type": "file", "source_type": "text", "text": CSV},
        {"type": "file", "file": {"file_data": f"data:text/plain;base64,{AS_BASE64}"}},
        {"type": "text-plain", "text": CSV, "mime_type": "text/plain"},
        {"type": "document", "source": {"type": "text", "data": CSV}},
        {"document": {"format": "csv", "name": "a", "source": {"bytes": CSV.encode()}}},
    ],
)
def test_a_text_file_counts_as_its_text(block):
    asks, result = step("export", "")
    result = ToolMessage([block], tool_call_id=result.tool_call_id)
    clipped = Window(2000).plan([HumanMessage("Export."), asks, result]).messages[-1]
    assert len(repr(clipped.content)) < 8000
    assert "id,name" in clipped.text
    later = Window(2000).plan([HumanMessage([block]), AIMessage("Seen."), "Thanks."])
    assert len(repr(contents(later.messages))) < 8000


def pdf(pages, packed=False):
    objects = b"<</Type/Pages>>" + b"<< /Type /Page /Parent 1 0 R >>" * pages
    if packed:
        header = b"<</Type/ObjStm/Filter/FlateDecode>>\nstream\r\n"
        objects = header + zlib.compress(objects) + b"\nendstream"
    return b"%PDF-1.7\n" + objects


def b64(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "block",
    [
        lambda it: {"type": "file", "base64": b64(it), "mime_type": "application/pdf"},
        lambda it: {
            "type": "file",
            "file": {"file_data": f"data:application/pdf;base64,{b64(it)}"},
        },
        lambda it: {"type": "document", "source": {"type": "base64", "data": b64(it)}},
        lambda it: {"document": {"format": "pdf", "name": "a", "source": {"bytes": it}}},
    ],
)
def test_a_pdf_counts_by_its_pages(block, packed):
    for pages, fits in ((3, True), (6, False)):
        history = [HumanMessage([block(pdf(pages, packed))]), AIMessage("Seen."), "Thanks."]
        assert (Window(10_000).plan(history).messages[0] == history[0]) == fits


@pytest.mark.parametrize(
    ("data", "fits"),
    [("JVBERi0", True), (b64(b"%PDF-1.7 /ObjStm stream\n" + b"?" * 400_000), False)],
    ids=["damaged", "encrypted"],
)
def test_a_pdf_that_cannot_be_read_counts_by_its_size(data, fits):
    block = {"type": "file", "base64": data, "mime_type": "application/pdf"}
    history = [HumanMessage([block]), AIMessage("Seen."), "Thanks."]
    assert (Window(10_000).plan(history).messages[0] == history[0]) == fits


def test_a_lone_surrogate_raises_nothing():
    odd = "caf\ud800e \udfff locker"
    model = scripted(call("search_scratchpad", query=odd), "ok")
    history = [*said(odd, odd), *step("read", f"{odd} " * 2000, path=odd), *small_talk(9), odd]
    agent(model, window=1500, token_counter=len).invoke({"messages": history})
    assert odd in Window(1500).plan(history).messages[-1].text
    assert Window(1500).plan(history).explain()


@pytest.mark.parametrize(
    "counter",
    [
        count_tokens_approximately,
        lambda them: sum(len(each.content) // 4 for each in them),
        lambda text: len(text) / 4,
        lambda them: count_tokens_approximately(them),
        lambda messages: 3 + len(messages[0].text) // 4,
    ],
)
def test_a_counter_of_messages_or_of_fractions_is_taken(counter):
    history = [*small_talk(7), HumanMessage("Bye.")]
    model = scripted("ok")
    agent(model, window=2000, token_counter=counter).invoke({"messages": history})
    assert len(model.prompts[0]) == len(history) + 1
    assert len(Window(1500, token_counter=counter).plan(history).messages) < len(history)


def test_a_counter_sees_each_text_once():
    seen = Counter()

    def counter(text):
        seen[text] += 1
        return len(text) // 4

    model = scripted(
        write("A note."), *[call("fetch", kind="huge", seed=n) for n in range(6)], "ok"
    )
    agent(model, [fetch], window=2000, token_counter=counter).invoke({"messages": LONG})
    assert set(seen.values()) == {1}


def limited(tokens, *script):
    return ScriptedChatModel(script=list(script), profile={"max_input_tokens": tokens})


@pytest.mark.parametrize("window", ["auto", 100_000])
def test_a_window_leaves_room_for_the_prompt_the_tools_and_the_reply(window, caplog):
    model = limited(8000, "ok", "ok")
    graph = agent(model, window=window, guidance="Mind the gap. " * 500)
    for turns in (12, 22):
        graph.invoke({"messages": [*small_talk(turns), "Bye."]})
    assert [len(each) > 20 for each in model.prompts] == [True, False]
    assert len(caplog.messages) == (window != "auto")


def test_auto_needs_no_profile_and_learns_from_a_refusal():
    model, history = refusing(0.9 * count_tokens_approximately(LONG)), list(LONG)
    assert Window("auto").plan(history).messages == history
    for _ in range(4):
        history += [Window("auto").wrap(model).invoke(history), *small_talk(30), "Go on."]
    assert len(model.prompts) == 5


def test_a_tools_pdf_that_does_not_fit_is_left_out():
    asks, result = step("export", "")
    blocks = [
        {"type": "file", "base64": b64(pdf(pages)), "mime_type": "application/pdf"}
        for pages in (1, 40)
    ]
    history = [HumanMessage("Export."), asks, ToolMessage(blocks, tool_call_id=result.tool_call_id)]
    assert Window(10_000).plan(history).messages[-1].content[1:] == blocks[:1]
    assert Window("auto").plan(history).messages[-1].content == blocks


def refusing(most, error=None):
    def script(prompt):
        if count_tokens_approximately(prompt) > most:
            raise error or ContextOverflowError("Too much.")
        return "ok"

    return ScriptedChatModel(script=script)


@pytest.mark.parametrize("how", ["middleware", "wrap"])
def test_a_refused_request_is_cut_deeper_and_later_ones_stay_smaller(run, how):
    model = refusing(3000)
    graph = agent(model, window=50_000, checkpointer=InMemorySaver())
    if how == "wrap":
        graph = tool_graph(MessagesState, Window(50_000).wrap(model), [], InMemorySaver())
    run(graph, {"messages": [*said("My locker is 41."), *small_talk(16), "Which locker?"]}, THREAD)
    assert len(model.prompts) == 2
    assert "My locker is 41." in text_of(model.prompts[-1])
    for _ in range(4):
        run(graph, {"messages": [*small_talk(3), "Go on."]}, THREAD)
    assert len(model.prompts) == 6


@pytest.mark.parametrize(
    ("error", "history", "tries"),
    [
        (ContextOverflowError("Too much."), LONG, 3),
        (ContextOverflowError("Too much."), ["word " * 3000], 1),
        (ValueError("Bad key."), LONG, 1),
    ],
)
def test_it_tries_again_twice_at_most_and_only_if_that_can_help(error, history, tries):
    model = refusing(0, error)
    with pytest.raises(type(error)):
        agent(model, window=50_000).invoke({"messages": history})
    assert len(model.prompts) == tries


def test_each_models_limit_is_kept_when_two_take_turns():
    class Small(ScriptedChatModel):
        model: str = "small"

    small, large = Small(script=refusing(3000).script), refusing(50_000)
    window, history = Window(50_000), list(small_talk(16))
    for model in (small, large) * 3:
        history += ["Go on.", window.wrap(model).invoke([*history, "Go on."])]
    assert len(small.prompts) == 4
    assert len(large.prompts[-1]) > 32


def test_usage_corrects_the_estimate_under_a_system_prompt_that_keeps_changing():
    def script(prompt):
        usage = {"input_tokens": len(text_of(prompt)) // 2, "output_tokens": 0, "total_tokens": 0}
        calls = [{**call("fetch", kind="prose", seed=0), "id": f"c{len(model.prompts)}"}]
        return AIMessage("", tool_calls=calls * (len(model.prompts) < 20), usage_metadata=usage)

    model, changing = (
        ScriptedChatModel(script=script),
        dynamic_prompt(lambda r: f"{len(r.messages)}"),
    )
    agent(model, [fetch], window=8000, before=[changing]).invoke(ASK)
    assert max(len(text_of(each[1:])) // 2 for each in model.prompts) < 1.1 * 8000
