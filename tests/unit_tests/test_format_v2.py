"""Records of version 2 must open in every later release. Never regenerate these fixtures."""

import pickle

import pytest

from langchain_scratchpad import Window
from langchain_scratchpad.testing import call
from tests.helpers import agent, pad_of, scripted, text_of
from tests.reading import belief, grows, reminders
from tests.unit_tests import test_format_v1 as v1


def stored_thread(name):
    return v1.stored_thread(name, folder=v1.FIXTURES.with_name("v2"))[0]


def test_the_reminders_are_repeated_in_their_places():
    state, model = stored_thread("reminders"), scripted("ok")
    agent(model).invoke(state)
    assert [len(reminders(each.text)) for each in model.prompts[0][1:]] == [1, 0, 1, 0, 1, 0, 0]
    assert belief(text_of(model.prompts[0])) == pad_of(state).to_text()


def test_a_cut_is_made_afresh_and_can_be_searched():
    model = scripted(call("search_scratchpad", query="message 1"), "ok")
    result = agent(model, window=1000).invoke(stored_thread("window"))
    assert "My locker is 41." in text_of(model.prompts[0])
    assert result["messages"][-2].text.endswith("My locker is 41.")


@pytest.mark.parametrize(
    ("name", "size", "words"),
    [("wrap", 1000, "locker is 41."), ("recap", 1500, "Never send mail.")],
)
def test_a_wrapped_models_thread_carries_on_with_one_fresh_start(name, size, words):
    model, history = scripted("ok", "ok"), stored_thread(name)["messages"]
    windowed = Window(size).wrap(model)
    windowed.invoke([*history, windowed.invoke(history), "Thanks."])
    assert words in text_of(model.prompts[0])
    assert grows(*model.prompts)


def test_thinking_that_is_still_valid_is_kept():
    model, graph = v1.thinker()
    graph.invoke(stored_thread("thinking"))
    assert model.prompts[0][2].content == v1.thought().content


def test_a_pickled_pad_and_history_open():
    stored = (v1.FIXTURES.with_name("v2") / "pad_and_history.pickle").read_bytes()
    pad, history = pickle.loads(stored)
    assert (pad.get("gate"), pad.append("bags", "blue").get("bags")) == (12, ["red", "blue"])
    assert [change.op for change in history] == ["set", "add_note"]


@pytest.mark.parametrize("name", ["FileError", "MissingFileError", "FormatError"])
def test_a_pickled_file_error_opens(name):
    error = pickle.loads(f"clangchain_scratchpad._files.disk\n{name}\n(Vwhy\ntR.".encode())
    assert (type(error).__name__, str(error)) == (name, "why")
