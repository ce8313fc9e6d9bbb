"""Every write lands once, however a graph is put together."""

import itertools
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents.middleware import AgentState
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt

from langchain_scratchpad import (
    Scratchpad,
    ScratchpadError,
    ScratchpadValue,
    WriteToScratchPad,
    delta_scratchpad,
    merge_scratchpad,
)
from tests.helpers import (
    ASK,
    THREAD,
    node,
    noting,
    pad_of,
    scripted,
    stages,
    state_class,
    stored,
    tool_graph,
    write,
)

NAMES = "abc"


def starting_pad():
    pad = Scratchpad().set("todo", list(NAMES))
    for name in NAMES:
        pad.add_note(f"edit {name}").add_note(f"delete {name}").set(f"old {name}", 1)
    return {**ASK, **pad.to_input()}


def worker(name):
    """A node that makes one write of every kind."""

    def change(pad):
        pad.edit_note(pad.notes.index(f"edit {name}") + 1, f"edited {name}")
        pad.delete_note(pad.notes.index(f"delete {name}") + 1)
        pad.add_note(f"new {name}").append("done", name).remove("todo", name).increment("n")
        return pad.set(f"key {name}", name).delete(f"old {name}")

    return node(change)


def assert_all_landed(pad):
    assert pad.notes[:3] == [f"edited {name}" for name in NAMES]
    assert sorted(pad.notes[3:]) == [f"new {name}" for name in NAMES]
    values = pad.snapshot()
    assert sorted(values.pop("done")) == list(NAMES)
    assert values == {"todo": [], "n": 3, **{f"key {name}": name for name in NAMES}}
    assert pad.conflicts == []


def hand_back(state):
    return state


def shapes(state):
    a, b, c = map(worker, NAMES)

    def sub(*layers, **options):
        return stages(state, *layers, **options)

    return {
        "parallel nodes": [[a, b, c]],
        "subgraphs in sequence": [sub(a), sub(b), sub(c), *[sub(hand_back)] * 3],
        "subgraphs side by side": [[sub(a), sub(b), c]],
        "nested subgraphs": [sub([sub(sub(a), hand_back), sub(b)], c)],
        "own checkpointer": [[sub(a, checkpointer=True), sub(b, checkpointer=InMemorySaver())], c],
        "whole state handed back": [[a, hand_back], [hand_back, b], c, hand_back],
    }


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("shape", shapes(state_class(False)))
def test_every_kind_of_write_lands_once(shape, durability, delta, run):
    state = state_class(delta)
    graph = stages(state, *shapes(state)[shape], checkpointer=InMemorySaver())
    result = run(graph, starting_pad(), THREAD, durability=durability)
    assert_all_landed(pad_of(result))
    assert stored(graph) == pad_of(result)


def test_parent_and_subgraph_may_store_the_pad_differently(delta, run):
    class ByHand(MessagesState):
        scratchpad: Annotated[ScratchpadValue, merge_scratchpad]

    inner = [stages(state_class(not delta), worker("a")), stages(ByHand, worker("b"))]
    graph = stages(state_class(delta), inner, worker("c"), checkpointer=InMemorySaver())
    run(graph, starting_pad(), THREAD)
    assert_all_landed(stored(graph))


@pytest.mark.parametrize("with_state", [True, False])
def test_send_to_100_workers(with_state, delta, run):
    def work(task):
        pad = pad_of(task).add_note(str(task["i"])).append("seen", task["i"]).increment("n")
        return pad.to_update()

    builder = StateGraph(state_class(delta)).add_node("work", work)
    builder.add_conditional_edges(
        START, lambda s: [Send("work", {**(s if with_state else {}), "i": i}) for i in range(100)]
    )
    graph = builder.compile(InMemorySaver())
    run(graph, ASK, THREAD)
    pad = pad_of(run(graph, ASK, THREAD))
    assert pad == stored(graph)
    assert sorted(map(int, pad.notes)) == sorted(pad.get("seen")) == sorted([*range(100)] * 2)
    assert pad.get("n") == 200


def test_a_subgraph_with_its_own_memory_brings_nothing_back_from_the_dead(delta, run):
    state = state_class(delta)
    inner = stages(state, node(lambda p: p.increment("n").add_note("x")), checkpointer=True)
    graph = stages(state, node(Scratchpad.clear), inner, checkpointer=InMemorySaver())
    for _ in range(3):
        run(graph, ASK, THREAD)
    assert stored(graph) == Scratchpad().set("n", 1).add_note("x")


def test_a_parallel_note_survives_a_clear(delta, run):
    state = state_class(delta)
    graph = stages(state, [stages(state, node(Scratchpad.clear)), noting("new"), hand_back])
    assert pad_of(run(graph, starting_pad())) == Scratchpad().add_note("new")


def test_a_client_hands_back_a_stale_state(delta, run):
    graph = stages(state_class(delta), hand_back, checkpointer=InMemorySaver())
    stale = run(graph, starting_pad(), THREAD)
    for name in NAMES:
        graph.update_state(THREAD, worker(name)(graph.get_state(THREAD).values))
    graph.update_state(THREAD, stale)
    assert_all_landed(pad_of(run(graph, stale, THREAD)))
    assert_all_landed(stored(graph))


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("nested", [False, True])
def test_interrupt_and_resume(nested, durability, delta, run):
    def asks(state):
        update = worker("b")(state)
        interrupt("go on?")
        return update

    state = state_class(delta)
    layer = [worker("a"), stages(state, worker("c"), asks)] if nested else [worker("a"), asks]
    graph = stages(state, layer, hand_back if nested else worker("c"), checkpointer=InMemorySaver())
    assert "__interrupt__" in run(graph, starting_pad(), THREAD, durability=durability)
    assert "new b" not in stored(graph).notes
    assert_all_landed(pad_of(run(graph, Command(resume=True), THREAD, durability=durability)))
    assert_all_landed(stored(graph))


def test_retries_and_reruns_after_a_failure(delta, run):
    attempts = itertools.count(1)

    def flaky(state):
        update = worker("b")(state)
        if next(attempts) < 4:
            raise ConnectionError
        return update

    state = state_class(delta)
    retry = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)
    builder = StateGraph(state).add_node("a", worker("a")).add_edge(START, "a")
    builder.add_node("sub", stages(state, worker("c"), flaky), retry_policy=retry)
    graph = builder.add_edge(START, "sub").compile(InMemorySaver())
    with pytest.raises(ConnectionError):
        run(graph, starting_pad(), THREAD)
    run(graph, None, THREAD)
    assert_all_landed(stored(graph))


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_time_travel_and_forks(durability, delta, run):
    graph = stages(state_class(delta), *map(noting, "abc"), checkpointer=InMemorySaver())
    run(graph, ASK, THREAD)
    tip, _, after_a, *_ = graph.get_state_history(THREAD)

    assert pad_of(run(graph, None, after_a.config, durability=durability)).notes == list("abc")
    assert stored(graph).notes == list("abc")
    fork = graph.update_state(after_a.config, pad_of(after_a.values).edit_note(1, "A").to_update())
    assert pad_of(run(graph, None, fork, durability=durability)).notes == list("Abc")
    assert stored(graph).notes == list("Abc")
    assert stored(graph, tip.config).notes == list("abc")


@pytest.mark.parametrize(
    ("value", "kept"),
    [({}, []), (None, []), (Scratchpad().add_note("start").to_input()["scratchpad"], ["start"])],
)
def test_overwrite_resets_the_pad(value, kept, delta, run):
    model = scripted(write("a"), "ok", write("b"), "ok", write("c"), "ok")
    graph = tool_graph(state_class(delta), model, [WriteToScratchPad()], InMemorySaver())
    run(graph, ASK, THREAD)
    graph.update_state(THREAD, {"scratchpad": Overwrite(value)})
    assert pad_of(run(graph, ASK, THREAD)).notes == stored(graph).notes == [*kept, "b"]
    result = run(graph, {**ASK, "scratchpad": Overwrite(value)}, THREAD)
    assert pad_of(result).notes == stored(graph).notes == [*kept, "c"]


@pytest.mark.parametrize("wrong", ["a note", {"topic": "x"}, Overwrite("a note")])
def test_a_bad_update_is_refused_and_loses_nothing(wrong, delta, run):
    graph = stages(state_class(delta), noting("a"), checkpointer=InMemorySaver())
    run(graph, ASK, THREAD)
    with pytest.raises(ScratchpadError, match="to_update"):
        run(graph, {"scratchpad": wrong}, THREAD)
    assert pad_of(run(graph, ASK, THREAD)).notes == stored(graph).notes == ["a", "a"]
    with pytest.raises(ScratchpadError, match="to_update"):
        graph.update_state(THREAD, {"scratchpad": wrong})
    assert pad_of(run(graph, ASK, THREAD)).notes == stored(graph).notes == ["a", "a", "a"]


def test_a_thread_can_change_its_storage_and_cadence(run):
    class Frequent(AgentState):
        scratchpad: Annotated[ScratchpadValue, delta_scratchpad(snapshot_every=2)]

    saver = InMemorySaver()
    states = [state_class(False), Frequent, Frequent, state_class(True), state_class(False)]
    for turn, state in enumerate(states):
        graph = stages(state, noting(f"{turn}"), checkpointer=saver)
        run(graph, ASK, THREAD)
    assert stored(graph).notes == list("01234")


# A shape is a leaf, or a subgraph: a list of layers, each a list of shapes.
SHAPES = st.recursive(
    st.sampled_from(["write", "write", "take back", "hand back"]),
    lambda inner: st.lists(st.lists(inner, min_size=1, max_size=3), min_size=1, max_size=3),
    max_leaves=10,
)


@settings(max_examples=40)
@given(SHAPES, st.booleans(), st.sampled_from(["sync", "async", "exit"]))
def test_random_graphs_agree_with_an_independent_count(shape, delta, durability):
    written, taken_back, serial = [], [], itertools.count()

    def add(pad):
        written.append(name := str(next(serial)))
        return pad.add_note(name).append("names", name).increment("count").set(name, True)

    def take_back(pad):
        if pad.notes:
            taken_back.append(name := pad.notes[-1])
            pad.delete_note(len(pad.notes)).remove("names", name).delete(name)
        return pad

    leaves = {"write": node(add), "take back": node(take_back), "hand back": hand_back}

    def build(part, depth):
        if isinstance(part, str):
            return leaves[part]
        layers = [[build(member, depth + 1) for member in layer] for layer in part]
        return stages(state_class(delta ^ (depth == 2)), *layers)

    graph = stages(state_class(delta), build(shape, 1), checkpointer=InMemorySaver())
    for _ in range(2):
        pad = pad_of(graph.invoke(ASK, THREAD, durability=durability))
    live = sorted(set(written) - set(taken_back))
    assert sorted(pad.notes) == sorted(pad.get("names", [])) == live
    assert [key for key in pad.snapshot() if key.isdigit() and key not in live] == []
    assert all(name in pad for name in live)
    assert pad.get("count", 0) == len(written)
    assert stored(graph) == pad
