"""What version 1 stored must open in every later release. Never regenerate these fixtures."""

import enum
import json
import pickle
import shutil
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, messages_from_dict
from langgraph.checkpoint.memory import InMemorySaver

from langchain_scratchpad import (
    Scratchpad,
    ScratchpadError,
    ScratchpadMiddleware,
    ScratchpadSaver,
    ScratchpadStore,
)
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import ASK, THREAD, agent, pad_of, scripted, text_of, write
from tests.reading import belief, grows
from tests.savers import open_saver
from tests.stores import open_store

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
VALUES = {"goal": {"city": "Łódź"}, "stops": ["a", "c", "d", "e"], "n": 1.5, "emptied": []}
NOTES = ["seeded, edited", "nul \0 and 😀\nsecond line", "from the tool"]


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (Scratchpad.load, "snapshot.json"),
        (Scratchpad.replay, "log.jsonl"),
        (Scratchpad.replay, "exported.jsonl"),
    ],
)
def test_files(read, name):
    pad = read(FIXTURES / name)
    assert (pad.snapshot(), pad.notes) == (VALUES, NOTES)


@pytest.mark.parametrize("name", ["default", "delta", "scoped"])
def test_checkpoints_open_and_carry_on(name, tmp_path):
    config = {"configurable": {"thread_id": "a thread", "org_id": "é:1", "user_id": 7}}
    with open_saver(str(shutil.copy(FIXTURES / f"{name}.db", tmp_path))) as inner:
        saver = ScratchpadSaver(inner, scope=("org_id", "user_id") if name == "scoped" else ())
        pad = saver.get_pad(config)
        assert (pad.snapshot(), pad.notes) == (VALUES, NOTES)
        saver.history(config).save(tmp_path / "log")
        assert Scratchpad.replay(tmp_path / "log") == pad
        if name == "scoped":
            assert saver.list_threads(config) == ["a thread"]

        options = {"delta": name == "delta", "initial": {"must not be seeded twice": 1}}
        graph = agent(scripted(write("new"), "ok"), checkpointer=saver, **options)
        assert pad_of(graph.invoke(ASK, config)) == pad.add_note("new")


class Org(str, enum.Enum):  # noqa: UP042
    ACME = "acme"


@pytest.mark.parametrize("erased_by", [Org.ACME, "acme"])
def test_a_thread_stored_under_an_enums_name_opens_and_is_erased(erased_by, tmp_path):
    config = {"configurable": {"thread_id": "t", "org_id": Org.ACME}}
    with open_saver(str(shutil.copy(FIXTURES / "enum.db", tmp_path))) as inner:
        saver = ScratchpadSaver(inner, scope=("org_id",))
        assert saver.scoped_thread_id(config) == "scoped:1:org_id=Org.ACME:t"
        assert ScratchpadSaver(inner, scope=("org_id",)).get_pad(config).notes == ["old"]
        saver = ScratchpadSaver(inner, scope=("org_id",))
        agent(scripted(write("new"), "ok"), checkpointer=saver).invoke(ASK, config)
        assert saver.get_pad(config).notes == ["old", "new"]
        by_value = {"configurable": {"thread_id": "t", "org_id": "acme"}}
        assert saver.scoped_thread_id(by_value) == "scoped:1:org_id=acme:t"
        assert saver.erase_threads({"configurable": {"org_id": erased_by}}) == ["t"]
        assert list(inner.list(None)) == []


def test_a_store(tmp_path):
    with open_store(str(shutil.copy(FIXTURES / "store.db", tmp_path))) as store:
        pads, namespace = ScratchpadStore(store), ("users", "é@example.com", 7)
        pad = pads.get_pad(namespace)
        assert (pad.snapshot(), pad.notes) == (VALUES, NOTES)
        pads.commit(namespace, pad.delete("n"))
        assert pads.get_pad(namespace) == pad


def test_a_pickled_pad_and_history(tmp_path):
    pad, history = pickle.loads((FIXTURES / "pad_and_history.pickle").read_bytes())
    assert (pad.snapshot(), pad.notes) == (VALUES, NOTES)
    history.save(tmp_path / "log")
    assert Scratchpad.replay(tmp_path / "log") == pad
    assert pad_of(pad.remove("stops", "a").to_input()).get("stops") == VALUES["stops"][1:]


def test_a_pickled_error():
    stored = b"clangchain_scratchpad._core.errors\nScratchpadError\n(Vwhy\ntR."
    assert isinstance(pickle.loads(stored), ScratchpadError)


def stored_thread(name, file="message_metadata.json", folder=FIXTURES):
    thread = json.loads((folder / file).read_bytes())[name]
    messages = [*messages_from_dict(thread["messages"]), *ASK["messages"]]
    return {"messages": messages, "scratchpad": thread["scratchpad"]}, thread.get("last_request")


def test_a_thread_with_reminders_carries_on_after_one_fresh_start():
    state, _ = stored_thread("reminders")
    model = scripted(write("new"), "ok")
    result = agent(model).invoke(state)
    first, second = model.prompts
    assert belief(first[-1].text) == belief(text_of(first)) == pad_of(state).to_text()
    assert belief(text_of(second)) == pad_of(result).to_text()
    assert grows(first, second)


def test_a_thread_with_a_cut_carries_on_after_one_fresh_start_and_can_be_searched():
    state, _ = stored_thread("window", "window.json")
    model = scripted(call("search_scratchpad", query="message 1"), "ok")
    result = agent(model, window=1000).invoke(state)
    assert "[1] user: My locker is 41." in text_of(model.prompts[0])
    assert result["messages"][-2].text.endswith("[1] user: My locker is 41.")
    assert grows(*model.prompts)


def test_a_search_that_was_waiting_to_run_finds_what_the_stored_cut_hid():
    state, _ = stored_thread("window", "window.json")
    *history, reply, _ = state["messages"]
    reply.tool_calls = [{**call("search_scratchpad", query="message 1"), "id": "1"}]
    graph = agent(scripted("ok"), window=1000, checkpointer=InMemorySaver())
    graph.update_state(THREAD, {**state, "messages": [*history, reply]}, as_node="model")
    assert graph.invoke(None, THREAD)["messages"][-2].text.endswith("user: My locker is 41.")


class Claude(ScriptedChatModel):
    model: str = "claude-opus-5-5"


def thought():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    return AIMessage([thinking, {"type": "text", "text": "ok"}])


def thinker(guidance="Take notes."):
    model = Claude(script=[thought()])
    return model, create_agent(
        model, middleware=[ScratchpadMiddleware(tools=[], guidance=guidance, initial={"k": 1})]
    )


def test_the_fresh_start_leaves_out_thinking_that_would_be_refused():
    model, graph = thinker()
    graph.invoke(stored_thread("thinking")[0])
    assert model.prompts[0][2].content == thought().content[-1:]
