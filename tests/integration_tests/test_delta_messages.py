"""`DeltaMessagesState` gives what `add_messages` gives, live and when a thread opens again."""

import copy
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite
from pydantic import BaseModel

from langchain_scratchpad import (
    DeltaMessagesState,
    ScratchpadError,
    ScratchpadMiddleware,
    ScratchpadSaver,
)
from langchain_scratchpad.testing import call
from tests.helpers import THREAD, scripted, stages
from tests.integration_tests.test_saver import drop
from tests.savers import open_saver

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
TEXT = st.sampled_from(["a", "b"])
MESSAGE = st.one_of(
    TEXT,
    st.tuples(st.sampled_from(["user", "assistant"]), TEXT),
    st.fixed_dictionaries({"role": st.just("user"), "content": TEXT}),
    st.builds(AIMessage, TEXT),
    st.builds(AIMessageChunk, content=TEXT),
)


def idle(state: MessagesState):
    return {}


def chat(state, saver):
    return stages(state, idle, checkpointer=saver)


def said(state):
    return [(type(each), each.text) for each in state["messages"]]


@st.composite
def updates(draw, count):
    """Return a function from a thread's messages to an update, which names them by position."""
    form = draw(st.sampled_from(["one", "several", "afresh", "overwrite"]))
    new = draw(st.lists(MESSAGE, min_size=1, max_size=3))
    changes = st.tuples(st.booleans(), st.integers(0, max(count - 1, 0)))
    edits = draw(st.lists(changes, max_size=3 if count else 0))

    def update(messages):
        fresh = copy.deepcopy(new)
        if form == "one":
            return fresh[0]
        if form == "overwrite":
            return Overwrite([HumanMessage("x"), *messages[1:]])
        if form == "afresh":
            return [RemoveMessage(REMOVE_ALL_MESSAGES), *fresh, *messages[::-1][:2]]
        ids = [(is_removal, messages[at].id) for is_removal, at in edits]
        return [RemoveMessage(id) if gone else AIMessage("edit", id=id) for gone, id in ids] + fresh

    return update


@given(st.data())
def test_any_updates_give_what_add_messages_gives(data):
    graphs = [chat(state, InMemorySaver()) for state in (MessagesState, DeltaMessagesState)]
    states = [{"messages": []}] * 2
    for _ in range(data.draw(st.integers(1, 5))):
        update = data.draw(updates(len(states[0]["messages"])))
        states = [
            graph.invoke({"messages": update(state["messages"])}, THREAD)
            for graph, state in zip(graphs, states, strict=True)
        ]
        assert said(states[1]) == said(states[0])
        assert graphs[1].get_state(THREAD).values == states[1]


def test_text_gets_a_new_id_after_the_same_message():
    graph = chat(DeltaMessagesState, InMemorySaver())
    first, second = graph.invoke({"messages": ["a", "b"]}, THREAD)["messages"]
    turned = [RemoveMessage(REMOVE_ALL_MESSAGES), second, first, "b"]
    assert [text for _, text in said(graph.invoke({"messages": turned}, THREAD))] == list("bab")


def test_removing_a_message_that_is_not_there_is_refused_and_the_thread_goes_on(run):
    graph = chat(DeltaMessagesState, InMemorySaver())
    run(graph, {"messages": "a"}, THREAD)
    with pytest.raises(ValueError, match="'missing'"):
        run(graph, {"messages": [RemoveMessage("missing")]}, THREAD)
    assert [text for _, text in said(run(graph, {"messages": "b"}, THREAD))] == ["a", "b"]


def test_it_serves_as_an_agents_whole_state(run):
    class Gate(BaseModel):
        number: int

    model, middleware = scripted(call("Gate", number=12)), [ScratchpadMiddleware()]
    options = {"state_schema": DeltaMessagesState, "response_format": Gate}
    result = run(create_agent(model, middleware=middleware, **options), {"messages": "Which?"})
    assert result["structured_response"] == Gate(number=12)


def test_storage_grows_with_the_thread_and_not_its_square():
    def stored_bytes(turns):
        graph = chat(DeltaMessagesState, saver := InMemorySaver())
        for _ in range(turns):
            graph.invoke({"messages": "x" * 5000}, THREAD)
        return len(repr([saver.blobs, saver.writes]))

    assert stored_bytes(20) < 2.2 * stored_bytes(10)


def test_a_thread_with_plain_messages_carries_on(inner):
    before = chat(MessagesState, inner).invoke({"messages": ["a", "b"]}, THREAD)["messages"]
    graph = chat(DeltaMessagesState, ScratchpadSaver(inner))
    graph.invoke({"messages": [RemoveMessage(before[0].id), "c"]}, THREAD)
    kept, added = graph.get_state(THREAD).values["messages"]
    assert (kept, added.text) == (before[1], "c")


def test_a_thread_from_the_released_recipe_opens(tmp_path):
    """Never regenerate the fixture. It removes a text input by its id, and an unknown id."""
    with open_saver(str(shutil.copy(FIXTURES / "messages_as_changes.db", tmp_path))) as inner:
        graph = chat(DeltaMessagesState, ScratchpadSaver(inner))
        texts = [text for _, text in said(graph.invoke({"messages": "new"}, THREAD))]
    assert texts == ["Hi.", "Hello.", "Noted.", "new"]


def test_lost_history_is_an_error(inner):
    graph = chat(DeltaMessagesState, ScratchpadSaver(inner))
    for text in "abc":
        graph.invoke({"messages": text}, THREAD)
    drop(inner, "checkpoints", [each.checkpoint["id"] for each in inner.list(THREAD)][3:])
    for read in (graph.get_state, lambda config: graph.invoke({"messages": "d"}, config)):
        with pytest.raises(ScratchpadError, match=r"'messages'.*pruned"):
            read(THREAD)


def test_pruning_is_refused():
    class Pruning(InMemorySaver):
        def prune(self, thread_ids, *, strategy):
            raise AssertionError("must not be reached")

    saver = ScratchpadSaver(Pruning())
    chat(DeltaMessagesState, saver).invoke({"messages": "a"}, THREAD)
    with pytest.raises(ScratchpadError, match="Nothing was pruned"):
        saver.prune(["t"])
