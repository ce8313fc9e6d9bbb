"""One suite for the adapter, over memory, SQLite and PostgreSQL."""

import asyncio
import contextlib
import copy
import inspect
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import ShallowPostgresSaver
from langgraph.graph import MessagesState
from langgraph.types import Command, Overwrite, interrupt

from langchain_scratchpad import (
    Scratchpad,
    ScratchpadError,
    ScratchpadSaver,
    ScratchpadValue,
    delta_scratchpad,
)
from tests.helpers import (
    ASK,
    THREAD,
    DeltaState,
    agent,
    edit,
    node,
    noting,
    pad_of,
    scripted,
    stages,
    state_class,
    stored,
    write,
)
from tests.savers import open_async_saver, open_saver
from tests.unit_tests.test_merge import CHANGES


class Frequent(MessagesState):
    scratchpad: Annotated[ScratchpadValue, delta_scratchpad(snapshot_every=3)]


STATES = {"default": state_class(False), "delta": DeltaState, "snapshots": Frequent}
each_state = pytest.mark.parametrize("state", STATES.values(), ids=STATES)


async def test_conformance(new_location, request):
    @checkpointer_test(name="ScratchpadSaver")
    async def factory():
        async with open_async_saver(new_location()) as inner:
            yield ScratchpadSaver(inner)

    results = (await validate(factory)).results
    expected = {"put", "put_writes", "get_tuple", "list", "delete_thread"}
    expected |= {"prune"} if "postgres" in request.node.name else set()
    assert {name for name, result in results.items() if result.detected} == expected
    assert {name: results[name].failures for name in expected} == {name: [] for name in expected}
    assert all(results[name].tests_passed for name in expected)


def test_every_method_of_the_base_class_is_forwarded():
    inherited = {
        name
        for name, member in inspect.getmembers(BaseCheckpointSaver)
        if name[0] != "_" and getattr(ScratchpadSaver, name) is member
    }
    assert inherited == {"get", "aget"}  # These call `get_tuple`.


def test_what_the_inner_saver_lacks_is_still_lacking(inner):
    with pytest.raises(NotImplementedError):
        ScratchpadSaver(inner).copy_thread("a", "b")


@pytest.mark.parametrize("method", ["copy_thread", "prune", "delete_for_runs", "delete_thread"])
def test_a_caller_that_looks_for_an_override_finds_what_the_inner_saver_has(inner, method):
    def supports(saver, name):
        return getattr(type(saver), name) is not getattr(BaseCheckpointSaver, name)

    for name in (method, f"a{method}"):
        assert supports(ScratchpadSaver(inner), name) == supports(inner, name)


def test_existing_threads_open_unchanged(inner, delta):
    stages(state_class(delta), noting("a"), checkpointer=inner).invoke(ASK, THREAD)
    graph = stages(state_class(delta), noting("b"), checkpointer=ScratchpadSaver(inner))
    assert pad_of(graph.invoke(ASK, THREAD)).notes == ["a", "b"]
    assert list(ScratchpadSaver(inner).list(THREAD)) == list(inner.list(THREAD))


def asks(state):
    interrupt("go on?")


@each_state
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_get_pad_equals_get_state_at_every_checkpoint(inner, state, durability):
    saver = ScratchpadSaver(inner)
    layers = (
        noting("a"),
        [noting("b"), stages(state, noting("c"), asks)],
        node(lambda p: p.delete_note(1)),
    )
    graph = stages(state, *layers, checkpointer=saver)

    def check():
        assert saver.get_pad(THREAD) == stored(graph)
        for snapshot in graph.get_state_history(THREAD):
            assert saver.get_pad(snapshot.config) == stored(graph, snapshot.config)

    check()
    graph.invoke(ASK, THREAD, durability=durability)
    assert saver.get_pad(THREAD).notes == ["a", "b"]
    assert "b" not in [change.value for change in saver.history(THREAD)]  # Not committed yet.
    check()
    extra = Scratchpad().set("k", 1).to_update()
    graph.invoke(Command(resume=True, update=extra), THREAD, durability=durability)
    check()
    graph.update_state(THREAD, {"scratchpad": Overwrite({})}, as_node="n2_0")
    graph.invoke(ASK, THREAD, durability=durability)
    check()


@each_state
async def test_the_async_methods_equal_the_sync_ones(new_location, state):
    async with open_async_saver(new_location()) as inner:
        saver = ScratchpadSaver(inner, scope=("user_id",))
        config = {"configurable": {"user_id": 0, "thread_id": "t"}}
        graph = stages(state, *map(noting, "ab"), checkpointer=saver)
        for _ in range(2):
            await graph.ainvoke(ASK, config)
        assert (await saver.aget_pad(config)).notes == list("abab")
        assert [change.value for change in await saver.ahistory(config)] == list("abab")

        # An async saver answers its sync methods from any other thread.
        pad, history = await saver.aget_pad(config), await saver.ahistory(config)
        assert await asyncio.to_thread(saver.get_pad, config) == pad
        assert await asyncio.to_thread(saver.history, config) == history
        assert await asyncio.to_thread(saver.get_tuple, config) == await saver.aget_tuple(config)
        listed = [each async for each in saver.alist(config)]
        assert await asyncio.to_thread(lambda: list(saver.list(config))) == listed
        assert await asyncio.to_thread(saver.list_threads, config) == ["t"]

        assert await saver.alist_threads(config) == await saver.aerase_threads(config) == ["t"]
        assert [each async for each in inner.alist(None)] == []
        with pytest.raises(ScratchpadError, match="user_id"):
            await anext(saver.alist(None))
        with pytest.raises(ScratchpadError, match="scoped_thread_id"):
            await saver.adelete_thread("t")


def test_history_says_what_changed_when_and_by_whom(inner, delta):
    saver = ScratchpadSaver(inner)
    model = scripted([write("a\0😀"), edit("append", "l", "x")], edit("delete_note", "1"), "ok")
    graph = agent(model, checkpointer=saver, delta=delta)
    graph.invoke({**ASK, **Scratchpad().set("k", 1).to_input()}, THREAD)
    graph.update_state(THREAD, stored(graph).clear().to_update())
    history = saver.history(THREAD)
    assert [(c.step, c.op, c.key, c.value, c.node, c.tool) for c in history] == [
        (0, "set", "k", 1, "__start__", None),
        (2, "add_note", "", "a\0😀", "tools", "write_to_scratchpad"),
        (2, "append", "l", "x", "tools", "edit_scratchpad"),
        (4, "delete_note", "", None, "tools", "edit_scratchpad"),
        (6, "clear", "", None, "update_state", None),
    ]
    at = graph.get_state(
        {"configurable": {"thread_id": "t", "checkpoint_id": history[1].checkpoint_id}}
    )
    assert (pad_of(at.values).notes, at.created_at) == (["a\0😀"], history[1].time.isoformat())


@each_state
def test_history_puts_a_late_note_in_its_place_beside_a_changed_key(state):
    saver = ScratchpadSaver(InMemorySaver())
    graph = stages(state, node(lambda pad: pad), checkpointer=saver)
    older = Scratchpad().add_note("older").set("k", 1).to_input()
    graph.invoke({**ASK, **Scratchpad().add_note("newer").set("k", 2).to_input()}, THREAD)
    graph.invoke({**ASK, **older}, THREAD)
    graph.update_state(THREAD, stored(graph).add_note("last").set("k", 3).to_update())
    notes = [(c.value, c.number) for c in saver.history(THREAD) if c.op == "add_note"]
    assert notes == [("newer", None), ("older", 1), ("last", None)]


@each_state
def test_history_follows_the_current_branch(inner, state):
    saver = ScratchpadSaver(inner)
    graph = stages(state, *map(noting, "abc"), checkpointer=saver)
    graph.invoke(ASK, THREAD)
    tip, _, after_a, *_ = graph.get_state_history(THREAD)
    graph.update_state(after_a.config, pad_of(after_a.values).add_note("fork").to_update())
    assert [(c.value, c.node) for c in saver.history(THREAD)] == [
        ("a", "n0_0"),
        ("fork", "update_state"),
    ]
    assert [change.value for change in saver.history(tip.config)] == list("abc")


@settings(max_examples=60)
@given(
    st.lists(
        st.lists(st.lists(st.sampled_from(CHANGES), max_size=3), min_size=1, max_size=3),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(list(STATES.values())),
)
def test_an_exported_history_replays_to_the_pad_of_each_step(tmp_path_factory, layers, state):
    def making(changes):
        def change(pad):
            for each in changes:
                with contextlib.suppress(ScratchpadError):
                    each(pad)
            return pad.add_note(f"{id(changes)}") if len(changes) == 2 else pad

        return stages(state, node(change))

    saver, path = ScratchpadSaver(InMemorySaver()), tmp_path_factory.mktemp("export") / "log"
    graph = stages(state, *[list(map(making, layer)) for layer in layers], checkpointer=saver)
    graph.invoke(ASK, THREAD)
    saver.history(THREAD).save(path)
    for snapshot in graph.get_state_history(THREAD):
        assert Scratchpad.replay(path, step=snapshot.metadata["step"]) == pad_of(snapshot.values)


def drop(inner, table, checkpoint_ids):
    """Lose rows, as expiry would."""
    for each in checkpoint_ids:
        if isinstance(inner, InMemorySaver):
            rows = inner.storage["t"][""] if table == "checkpoints" else inner.writes
            rows.pop(each if table == "checkpoints" else ("t", "", each), None)
        elif "Sqlite" in type(inner).__name__:
            inner.conn.execute(f"DELETE FROM {table} WHERE checkpoint_id = ?", [each])
        else:
            name = "checkpoint_writes" if table == "writes" else table
            inner.conn.execute(f"DELETE FROM {name} WHERE checkpoint_id = %s", [each])


@pytest.mark.parametrize("table", ["checkpoints", "writes"])
@pytest.mark.parametrize("state", [DeltaState, Frequent])
def test_lost_history_gives_the_whole_pad_or_an_error(new_location, state, table):
    outcomes = set()
    for lost in [*(slice(0, n) for n in range(1, 7)), *(slice(n, n + 1) for n in range(6))]:
        with open_saver(new_location()) as inner:
            saver = ScratchpadSaver(inner)
            graph = stages(state, *map(noting, "abcde"), checkpointer=saver)
            graph.invoke(ASK, THREAD)
            drop(inner, table, [each.checkpoint["id"] for each in inner.list(THREAD)][::-1][lost])
            for read in (saver.get_pad, lambda config, graph=graph: stored(graph, config)):
                try:
                    outcomes.add("".join(read(THREAD).notes))
                except ScratchpadError as error:
                    outcomes.add("pruned or expired" in str(error))
    assert outcomes == {"abcde", True}


def test_many_writes_in_one_step_do_not_hide_pruning(inner):
    saver = ScratchpadSaver(inner)
    graph = stages(DeltaState, noting("a"), list(map(noting, "bcdef")), checkpointer=saver)
    graph.invoke(ASK, THREAD)
    drop(inner, "checkpoints", [each.checkpoint["id"] for each in inner.list(THREAD)][2:])
    for read in (saver.get_pad, saver.history, lambda config: graph.invoke(ASK, config)):
        with pytest.raises(ScratchpadError, match="pruned"):
            read(THREAD)


def test_a_pad_added_to_an_older_thread_is_not_taken_for_a_loss(inner):
    stages(MessagesState, lambda state: {}, checkpointer=inner).invoke(ASK, THREAD)
    graph = stages(DeltaState, noting("a"), checkpointer=ScratchpadSaver(inner))
    graph.invoke(ASK, THREAD)
    assert stored(graph).notes == ["a"]


@pytest.mark.filterwarnings("ignore:ShallowPostgresSaver is deprecated")
def test_a_shallow_saver_takes_default_state_and_refuses_delta(postgres):
    with ShallowPostgresSaver.from_conn_string(postgres.new_database()) as shallow:
        saver = ScratchpadSaver(shallow)
        saver.setup()
        stages(state_class(False), *map(noting, "ab"), checkpointer=saver).invoke(ASK, THREAD)
        assert saver.get_pad(THREAD).notes == [c.value for c in saver.history(THREAD)] == ["a", "b"]

        other = {"configurable": {"thread_id": "delta"}}
        with pytest.raises(ScratchpadError, match="shallow"):
            stages(DeltaState, *map(noting, "ab"), checkpointer=saver).invoke(ASK, other)
        stages(DeltaState, *map(noting, "ab"), checkpointer=shallow).invoke(ASK, other)
        with pytest.raises(ScratchpadError, match="shallow"):
            saver.get_pad(other)


def test_pruning_keeps_a_default_pad_and_refuses_a_delta_one(postgres, delta):
    with open_saver(postgres.new_database()) as inner:
        saver = ScratchpadSaver(inner, scope=("user_id",))
        config = {"configurable": {"user_id": "u", "thread_id": "t"}}
        stages(state_class(delta), *map(noting, "ab"), checkpointer=saver).invoke(ASK, config)
        with pytest.raises(ScratchpadError, match="scoped_thread_id"):
            saver.prune(["t"])
        with pytest.raises(ScratchpadError, match="delta") if delta else contextlib.nullcontext():
            saver.prune([saver.scoped_thread_id(config)])
        assert len(list(saver.list(config))) == (4 if delta else 1)
        assert saver.get_pad(config).notes == ["a", "b"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_time_travel_and_copies_are_not_taken_for_overlaps(durability, run):
    saver = ScratchpadSaver(InMemorySaver())
    graph = stages(DeltaState, noting("a"), noting("b"), checkpointer=saver)
    graph.invoke(ASK, THREAD)
    run(graph, None, list(graph.get_state_history(THREAD))[1].config, durability=durability)
    run(graph, ASK, THREAD, durability=durability)
    graph.update_state(THREAD, None, "__copy__")
    graph.bulk_update_state(THREAD, [[({}, "n0_0", None)], [({}, "n1_0", None)]])
    assert pad_of(run(graph, ASK, THREAD, durability=durability)).notes == list("ababab")


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("by", ["a run", "update_state"])
def test_a_run_that_was_overtaken_raises_and_drops_nothing_of_the_other(by, durability, delta, run):
    saver, state = ScratchpadSaver(InMemorySaver()), state_class(delta)
    other = stages(state, noting("other"), checkpointer=saver)
    other.invoke(ASK, THREAD)
    changes = {
        "a run": lambda: other.invoke(ASK, THREAD),
        "update_state": lambda: other.update_state(THREAD, noting("other")({}), "n0_0"),
    }

    def overtake(_):
        while durability != "exit" and saver.inner.get_tuple(THREAD).metadata["step"] < 3:
            time.sleep(0.01)  # Until this run's checkpoints so far are stored.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(changes[by]).result()
        return noting("late")({})

    graph = stages(state, overtake, noting("later"), checkpointer=saver)
    with pytest.raises(ScratchpadError, match="changed thread 't' during this run"):
        run(graph, ASK, THREAD, durability=durability)
    assert stored(other).notes == ["other", "other"]
    assert pad_of(other.invoke(ASK, THREAD)).notes == ["other"] * 3


def meeting(runs):
    """A node at which two runs wait for each other, and which notes the last message."""
    both = threading.Barrier(2, timeout=30)

    def meet(state):
        if (text := state["messages"][-1].text) in runs:
            both.wait()
        return noting(text)({})

    return meet


def ends_of(graph):
    return sorted(
        pad_of(each.values).notes for each in graph.get_state_history(THREAD) if not each.next
    )


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_forks_of_one_thread_run_side_by_side(durability, delta, inner):
    steps = meeting("xy"), noting("end")
    graph = stages(state_class(delta), *steps, checkpointer=ScratchpadSaver(inner))
    graph.invoke(ASK, THREAD)
    start = {**graph.get_state(THREAD).config, "metadata": {"kind": "trial"}}
    graph.batch([{"messages": text} for text in "xy"], start, durability=durability)
    assert ends_of(graph) == [["go", "end"], *(["go", "end", text, "end"] for text in "xy")]


def test_a_fork_does_not_drop_a_change_to_the_thread():
    saver = ScratchpadSaver(InMemorySaver())
    other = stages(DeltaState, noting("other"), checkpointer=saver)
    other.invoke(ASK, THREAD)

    def overtake(_):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(other.invoke, ASK, THREAD).result()

    graph = stages(DeltaState, overtake, checkpointer=saver)
    with pytest.raises(ScratchpadError, match="during this run"):
        graph.invoke(ASK, other.get_state(THREAD).config, durability="sync")


def test_two_answers_to_one_pause_are_refused_only_where_their_writes_would_mix(delta):
    both = threading.Barrier(2, timeout=30)

    def ask(_):
        answer = interrupt("Which?")
        both.wait()
        return noting(answer)({})

    graph = stages(state_class(delta), ask, checkpointer=ScratchpadSaver(InMemorySaver()))
    graph.invoke(ASK, THREAD)
    answers, pause = [Command(resume=text) for text in "xy"], graph.get_state(THREAD).config
    results = graph.batch(answers, pause, durability="sync", return_exceptions=True)
    assert sum(isinstance(each, ScratchpadError) for each in results) == delta
    assert delta or ends_of(graph) == [["x"], ["y"]]


def test_of_two_first_runs_that_store_only_at_their_end_one_raises(delta):
    saver = ScratchpadSaver(InMemorySaver())
    graph = stages(state_class(delta), meeting("xy"), checkpointer=saver)
    inputs = [{"messages": text} for text in "xy"]
    results = graph.batch(inputs, THREAD, durability="exit", return_exceptions=True)
    assert sum(isinstance(each, ScratchpadError) for each in results) == 1
    assert [pad_of(each).notes for each in results if isinstance(each, dict)] == [
        stored(graph).notes
    ]
    saver.delete_thread("t")
    assert pad_of(graph.invoke(ASK, THREAD, durability="exit")).notes == ["go"]


def test_bad_arguments_name_the_fix():
    with pytest.raises(ScratchpadError, match="enter it first"):
        ScratchpadSaver(open_saver(None))
    with pytest.raises(ScratchpadError, match="tuple"):
        ScratchpadSaver(InMemorySaver(), scope="user_id")
    saver = ScratchpadSaver(InMemorySaver())
    with pytest.raises(ScratchpadError, match="thread_id"):
        saver.get_pad({})
    with pytest.raises(ScratchpadError, match="no checkpoint 'x'"):
        saver.get_pad({"configurable": {"thread_id": "t", "checkpoint_id": "x"}})
    with pytest.raises(ScratchpadError, match="needs a scope"):
        saver.erase_threads(THREAD)


def test_a_method_is_known_by_its_public_name():
    saver = ScratchpadSaver(InMemorySaver())
    agent(scripted("ok"), checkpointer=saver).invoke({"messages": "Hi."}, THREAD)
    assert (saver.aput.__name__, saver.delete_thread.__name__) == ("aput", "delete_thread")
    assert pickle.loads(pickle.dumps(ScratchpadSaver.put)) is ScratchpadSaver.put
    copy.copy(saver.delete_thread)(THREAD["configurable"]["thread_id"])  # A copy goes by name.
    assert saver.get_tuple(THREAD) is None
