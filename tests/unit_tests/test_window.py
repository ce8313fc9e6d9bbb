"""`window=`: what a request shows, and what it never does."""

import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents.middleware import wrap_model_call
from langchain.tools import tool
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    add_notification_metadata,
)
from langchain_core.messages.utils import count_tokens_approximately

from langchain_scratchpad import ScratchpadError, ScratchpadMiddleware
from langchain_scratchpad.testing import call
from tests.helpers import THREAD, edit, pad_of, text_of, write
from tests.reading import Thread, belief, grows


@tool
def page(number: int, words: int = 100, padding: str = "") -> str:
    """Fetch a page."""
    return " ".join(f"p{number}w{word}" for word in range(words))


def pages(count, words=100):
    return [call("page", number=number, words=words) for number in range(count)]


def search(query):
    return call("search_scratchpad", query=query)


def size(prompt):
    return count_tokens_approximately(prompt[1:])


def is_well_formed(prompt):
    """It starts with the user, and each call is followed by its result."""
    waiting = set()
    for message in prompt[1:]:
        if isinstance(message, ToolMessage):
            waiting.remove(message.tool_call_id)
        elif waiting:
            return False
        else:
            waiting = {each["id"] for each in getattr(message, "tool_calls", [])}
    return not waiting and isinstance(prompt[1], HumanMessage)


WORDS = st.sampled_from([1, 30, 150, 3000])
CALL = st.one_of(
    st.builds(lambda words: call("page", number=1, words=words), WORDS),
    st.builds(lambda words: call("page", number=2, padding="word " * words), WORDS),
    st.builds(lambda words: write("note " * words), WORDS),
    st.builds(lambda words: edit("set", "k", "值 " * words), WORDS),
    st.sampled_from([search("p1w2"), search("message 3"), call("read_from_scratchpad")]),
)
TURN = st.tuples(
    st.sampled_from([1, 60]), st.lists(st.lists(CALL, min_size=1, max_size=4), max_size=4)
)


@settings(max_examples=40)
@given(st.sampled_from([500, 1000, 4000]), st.lists(TURN, min_size=1, max_size=4))
def test_every_request_fits_is_well_formed_and_has_the_users_message(window, turns):
    thread = Thread([page], window=window)
    for number, (words, steps) in enumerate(turns):
        question, first = f"Turn {number}: p1w2{' word' * words}", len(thread.model.prompts)
        thread.say(question, *steps, "Done. " * 40)
        for prompt in thread.model.prompts[first:]:
            assert size(prompt) <= window
            assert is_well_formed(prompt)
            assert any(each.type == "human" and each.text.endswith(question) for each in prompt)
    assert "scratchpad_reminder" not in text_of(thread.messages)


def test_it_cuts_rarely_and_state_keeps_everything(run):
    thread = Thread([page], window=3000, initial={"goal": "read"})
    thread.replies = pages(60)
    state = run(thread.graph, {"messages": "Read them all."}, THREAD)
    cuts = sum(not grows(*pair) for pair in pairwise(thread.model.prompts))
    assert 3 <= cuts <= 12
    assert all(belief(text_of(prompt)) == "goal: read" for prompt in thread.model.prompts)
    results = [each.text for each in state["messages"] if each.type == "tool"]
    assert results == [page.func(number) for number in range(60)]


def test_a_cut_leaves_room_for_another_step_like_the_last():
    thread = Thread([page], window=8000, initial={f"k{key}": "v " * 100 for key in range(50)})
    thread.say("go", *pages(20, words=1000))
    steps = [grows(*pair) for pair in pairwise(thread.model.prompts)]
    assert (False, False) not in pairwise(steps)


def test_results_in_a_providers_own_form_keep_it():
    long = "word " * 9000
    screenshot = {"additional_kwargs": {"type": "computer_call_output"}}
    results = [
        ToolMessage([{"type": "custom_tool_call_output", "output": long}], tool_call_id="0"),
        ToolMessage(
            [{"type": "document", "source": {"type": "text", "data": long}}], tool_call_id="1"
        ),
        ToolMessage("data:image/png;base64," + "A" * 90_000, tool_call_id="2", **screenshot),
    ]
    asked = AIMessage("", tool_calls=[{**call("look"), "id": str(at)} for at in range(3)])
    thread = Thread(window=4000)
    thread.graph.invoke({"messages": ["go", asked, *results]}, THREAD)
    custom, document, image = thread.prompt[-3:]
    assert all(
        "word word\n[" in text.replace(" \n", "\n")
        for text in (custom.content[0]["output"], document.text)
    )
    assert image.content == results[2].content


def test_a_history_that_fits_is_sent_as_with_inline_placement():
    threads = Thread([page], window=9000), Thread([page])
    for thread in threads:
        thread.say("go", write("a"), *pages(3))
    assert text_of(threads[0].prompt[1:]) == text_of(threads[1].prompt[1:])


def test_the_window_goes_by_the_token_counter():
    thread = Thread([page], window=3000, token_counter=len)
    thread.say("go", *pages(12))
    assert max(len(text_of(prompt[1:])) for prompt in thread.model.prompts) <= 3000


@pytest.mark.parametrize(("unit", "counter"), [("word", None), ("語", None), ("w", len)])
def test_a_result_that_is_too_large_is_shown_in_part_and_can_be_read_whole(unit, counter):
    text = " ".join(f"{unit}{number}" for number in range(2500))

    @tool
    def report() -> str:
        """Get the report."""
        return text

    thread = Thread([report], window=2500, token_counter=counter)
    shown = thread.say("go", call("report"))
    assert f"{unit}0 {unit}1 " in shown
    assert f"{unit}2499" in shown
    query = re.search(r'ask search_scratchpad for "(.*?)"', shown)[1]
    parts = []
    while query:
        thread.say("go", search(query))
        heading, _, part = thread.prompt[-1].text.partition("\n")
        parts.append(part.partition("\n\n<scratchpad_reminder>")[0])
        query = "".join(re.findall(r'ask for "(.*)"', heading))
    assert "".join(parts) == text
    assert max(map(size, thread.model.prompts)) <= 2500


def test_a_small_result_beside_a_huge_one_stays_whole_and_the_request_then_grows():
    thread = Thread([page], window=3000)
    both = [call("page", number=1, words=9000), call("page", number=2)]
    assert page.func(2) in thread.say("go", both, call("page", number=3, words=1))
    assert thread.grew


def test_a_call_that_is_too_large_is_quoted_with_its_result():
    thread = Thread([page], window=1000)
    shown = thread.say("Save it.", call("page", number=7, words=3, padding="x " * 9000))
    assert [each.type for each in thread.prompt] == ["system", "human"]
    assert "you called page: number=7" in shown
    assert "returned: p7w0 p7w1 p7w2" in shown
    assert "part-way through" in shown


def test_a_users_message_that_cannot_fit_is_sent_whole_with_one_warning(caplog):
    thread, question = Thread([page], window=1000), "word " * 2000
    thread.say(question, *pages(6))
    assert all(prompt[1].text.endswith(question) for prompt in thread.model.prompts)
    assert thread.prompt[-1].text.startswith("p5w0 p5w1")
    (warning,) = caplog.messages
    assert "window=1000" in warning
    thread.say("Next.")
    assert size(thread.prompt) <= 1000


def test_leading_system_messages_stay_and_a_notification_is_not_the_users_message():
    thread = Thread(window=1000)
    notice = add_notification_metadata(HumanMessage("A job has ended."), source="jobs")
    history = [SystemMessage("Rules."), HumanMessage("The task."), AIMessage("x " * 3000), notice]
    thread.graph.invoke({"messages": history}, THREAD)
    assert [each.text.splitlines()[-1] for each in thread.prompt[1:3]] == ["Rules.", "The task."]
    assert thread.prompt[-1].text.endswith("A job has ended.")


def test_an_image_is_not_counted_by_its_bytes():
    image = {"type": "image", "base64": "A" * 400_000, "mime_type": "image/png"}

    @tool
    def look(times: int) -> list:
        """Take screenshots."""
        return [{"type": "text", "text": "Here."}, *[image] * times]

    thread = Thread([look], window=4000)
    thread.say("go", call("look", times=1))
    assert thread.prompt[-1].content[1] == image
    assert "are too large to show" in thread.say("go", call("look", times=9))
    assert thread.prompt[-1].content.count(image) == 1


@pytest.mark.parametrize("side", ["before", "after"])
def test_another_pads_reminders_count_and_survive_each_cut(side):
    other = ScratchpadMiddleware(state_key="user", placement="inline", initial={"x": "y " * 600})
    thread = Thread([page], window=2000, initial={"k": "v"}, **{side: [other]})
    thread.say("go", *pages(8), call("write_to_user", notes="later"), *pages(8))
    own = pad_of({"scratchpad": thread.graph.get_state(THREAD).values["user"]})
    assert belief(text_of(thread.prompt), "user") == own.to_text()
    assert all(belief(text_of(prompt)) == "k: v" for prompt in thread.model.prompts)
    assert max(map(size, thread.model.prompts)) <= 2000
    assert sum(grows(*pair) for pair in pairwise(thread.model.prompts)) >= 8


def test_a_later_trimmer_leaves_the_pad_and_what_was_recalled():
    @wrap_model_call
    def last_step(request, handler):
        return handler(request.override(messages=request.messages[-2:]))

    thread = Thread([page], window=1500, initial={"k": "v"}, after=[last_step])
    shown = thread.say("go", *pages(12))
    assert belief(shown) == "k: v"
    assert "you called page" in shown


@pytest.mark.parametrize("cut", [[99, 0, [], 0], [-5, 0, [], 0], [1, 0, [-9], 0], [1, 0, [], 0], 7])
def test_a_damaged_cut_is_made_again(cut):
    thread = Thread([page], window=1500)
    thread.say("go", *pages(12))
    reply = thread.messages[-1]
    reply.response_metadata["scratchpad:scratchpad"]["cut"] = cut
    thread.graph.update_state(THREAD, {"messages": [reply]}, as_node="tools")
    thread.say()
    assert is_well_formed(thread.prompt)
    assert size(thread.prompt) <= 1500


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 0}, "window must be"),
        ({"window": 4000, "placement": "system"}, "inline"),
        ({"placement": "tail"}, "inline does its job"),
        ({"embeddings": "openai:small"}, "init_embeddings"),
    ],
)
def test_a_bad_option_is_refused(options, cause):
    with pytest.raises(ScratchpadError, match=cause):
        ScratchpadMiddleware(**options)
