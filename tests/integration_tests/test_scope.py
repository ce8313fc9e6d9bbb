import asyncio
import copy
import itertools
import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from langchain_scratchpad import ScratchpadError, ScratchpadSaver
from tests.helpers import ASK, THREAD, PlainState, noting, pad_of, stages, state_class, stored

SCOPE = ("org_id", "user_id")


def who(org="acme", user="1", thread="t"):
    return {"configurable": {"org_id": org, "user_id": user, "thread_id": thread}}


@pytest.fixture
def saver(inner):
    return ScratchpadSaver(inner, scope=SCOPE)


def test_no_two_owners_share_a_thread_whatever_their_ids(saver):
    graph = stages(PlainState, lambda s: noting(s["messages"][-1].text)(s), checkpointer=saver)
    odd = ["a", "a:b", "a,user_id=b", "a%3Ab", "\0é\ud800"]
    owners = [
        (org, user, thread) for org, user in itertools.product(odd, odd[:3]) for thread in odd[:2]
    ]
    for at, owner in enumerate(owners):
        graph.invoke({"messages": str(at)}, who(*owner))
    assert [saver.get_pad(who(*owner)).notes for owner in owners] == [[str(at)] for at in range(30)]
    assert saver.list_threads(who("a", "a")) == ["a:b", "a"]


@pytest.mark.parametrize(
    "config",
    [
        THREAD,
        who(user=""),
        who(user=None),
        who(org=" "),
        {"configurable": {"org_id": "acme", "thread_id": "t"}},
    ],
)
def test_a_call_without_its_scope_is_refused(config):
    saver = ScratchpadSaver(inner := InMemorySaver(), scope=SCOPE)
    graph = stages(PlainState, noting("a"), checkpointer=saver)
    calls = [saver.get_tuple, saver.list, saver.get_pad, saver.history, saver.erase_threads]
    for call in [
        *calls,
        graph.get_state,
        lambda c: graph.invoke(ASK, c),
        lambda _: saver.list(None),
    ]:
        with pytest.raises(ScratchpadError, match=r"scoped, and the call has no \w+_id"):
            call(config)
    assert list(inner.list(None)) == []


@pytest.mark.parametrize("user", [object(), True, 1.0])
def test_an_id_that_is_no_id_is_refused(user):
    with pytest.raises(ScratchpadError, match="string, integer or UUID"):
        ScratchpadSaver(InMemorySaver(), scope=SCOPE).get_pad(who(user=user))


def test_a_scoped_id_is_refused_under_another_scope(saver):
    graph = stages(PlainState, noting("secret"), checkpointer=saver)
    graph.invoke(ASK, who())
    stolen = graph.get_state(who()).config["configurable"]["thread_id"]
    assert saver.get_pad(who(thread=stolen)).notes == ["secret"]
    for thief in (who(user="2", thread=stolen), who(None, None, stolen)):
        for call in (graph.get_state, saver.get_pad, saver.list, lambda c: graph.invoke(ASK, c)):
            with pytest.raises(ScratchpadError, match="scope"):
                call(thief)


def test_a_stored_id_from_a_client_does_not_stand_in_for_the_scope():
    saver = ScratchpadSaver(InMemorySaver(), scope=SCOPE)
    graph = stages(PlainState, noting("secret"), checkpointer=saver)
    graph.invoke(ASK, who())
    own, saved = graph.get_state(who()).config, saver.get_tuple(who())
    calls = [saver.get_tuple, saver.list, saver.get_pad, saver.history, saver.scoped_thread_id]
    calls += [
        graph.get_state,
        lambda c: list(graph.get_state_history(c)),
        lambda c: saver.put_writes(c, [], "task"),
        lambda c: saver.get_delta_channel_history(config=c, channels=[]),
        lambda c: asyncio.run(saver.aget_pad(c)),
        lambda c: asyncio.run(graph.aget_state(c)),
        lambda c: asyncio.run(anext(saver.alist(c))),
        lambda c: graph.update_state(c, None),
        lambda c: graph.invoke(ASK, c),
        lambda c: asyncio.run(graph.ainvoke(ASK, c)),
        lambda c: saver.put(c, saved.checkpoint, saved.metadata, {}),
    ]
    for call in calls:
        with pytest.raises(ScratchpadError, match="no org_id or user_id"):
            call(json.loads(json.dumps(own)))
        call(copy.deepcopy(own))


def test_every_config_that_the_saver_hands_out_can_be_passed_back(saver):
    graph = stages(PlainState, noting("a"), checkpointer=saver)
    graph.invoke(ASK, who())
    latest, (listed, *_) = graph.get_state(who()), graph.get_state_history(who())
    configs = [latest.config, latest.parent_config, listed.config, listed.parent_config]
    configs.append(graph.update_state(who(), noting("b")(latest.values)))
    notes = [stored(graph, config).notes for config in configs]
    assert notes == [["a"], [], ["a"], [], ["a", "b"]]


def test_subgraph_state_resume_and_time_travel(saver, delta):
    state = state_class(delta)
    inside = stages(state, noting("b"), lambda s: noting(interrupt("what?"))(s))
    graph = stages(state, noting("a"), inside, checkpointer=saver)
    graph.invoke(ASK, who())
    (task,) = graph.get_state(who(), subgraphs=True).tasks
    assert pad_of(task.state.values).notes == saver.get_pad(task.state.config).notes == ["a", "b"]
    assert stored(graph, graph.get_state(who()).tasks[0].state).notes == ["a", "b"]
    assert pad_of(graph.invoke(Command(resume="c"), who())).notes == list("abc")

    before = next(each for each in graph.get_state_history(who()) if each.next == ("n1_0",))
    graph.invoke(None, graph.update_state(before.config, noting("fork")(before.values)))
    assert pad_of(graph.invoke(Command(resume="d"), who())).notes == ["a", "fork", "b", "d"]


def test_threads_are_listed_deleted_and_erased_within_their_scope(saver):
    graph = stages(PlainState, stages(PlainState, noting("a")), checkpointer=saver)
    for config in (who(), who(thread="u"), who(thread="v"), who(user="11")):
        graph.invoke(ASK, config)
    owner = {"configurable": {"org_id": "acme", "user_id": 1}}
    assert len({each.config["configurable"]["thread_id"] for each in saver.list(owner)}) == 3
    assert len(list(saver.list(owner, limit=2))) == 2
    with pytest.raises(ScratchpadError, match="scoped_thread_id"):
        saver.delete_thread("t")
    saver.delete_thread(saver.scoped_thread_id(who()))
    assert saver.erase_threads(owner) == ["v", "u"]
    left = {each.config["configurable"]["thread_id"] for each in saver.inner.list(None)}
    assert left == {saver.scoped_thread_id(who(user="11"))}


def test_copying_and_deleting_runs_cannot_cross_scopes():
    copies = []

    class Copying(InMemorySaver):
        def copy_thread(self, source_thread_id, target_thread_id):
            copies.append((source_thread_id, target_thread_id))

        def delete_for_runs(self, run_ids):
            raise AssertionError("must not be reached")

    saver = ScratchpadSaver(Copying(), scope=SCOPE)
    source, own, foreign = map(saver.scoped_thread_id, (who(), who(thread="u"), who(user="2")))
    saver.copy_thread(source, own)
    for target in (foreign, "u"):
        with pytest.raises(ScratchpadError, match="scope"):
            saver.copy_thread(source, target)
    with pytest.raises(ScratchpadError, match=r"saver\.inner"):
        saver.delete_for_runs(["run"])
    assert copies == [(source, own)]


def test_an_id_scoped_by_other_keys_is_no_way_in():
    inner = InMemorySaver()
    foreign = ScratchpadSaver(inner, scope=("team",)).scoped_thread_id(
        {"configurable": {"team": "a", "thread_id": "t"}}
    )
    with pytest.raises(ScratchpadError, match="no org_id or user_id"):
        ScratchpadSaver(inner, scope=SCOPE).get_pad({"configurable": {"thread_id": foreign}})


class Unfiltered(InMemorySaver):
    def list(self, config, *, filter=None, **options):
        return super().list(config, **options)


@pytest.mark.parametrize("kind", [InMemorySaver, Unfiltered])
def test_neither_a_forged_mark_nor_an_ignored_filter_crosses_scopes(kind):
    saver = ScratchpadSaver(kind(), scope=SCOPE)
    owner = {"configurable": {"org_id": "acme", "user_id": "1"}}
    graph = stages(PlainState, noting("a"), checkpointer=saver)
    graph.invoke(ASK, who())
    theirs = {"scratchpad_scope": "scoped:1:org_id=acme,user_id=2:"}
    graph.invoke(ASK, who(user="2", thread="theirs"))
    saved = saver.get_tuple(who())
    forged = {"configurable": {**who(thread="forged")["configurable"], "checkpoint_ns": ""}}
    saver.put(forged, saved.checkpoint, {**saved.metadata, **theirs}, {})

    listed = {each.config["configurable"]["thread_id"] for each in saver.list(owner, filter=theirs)}
    assert listed == {saver.scoped_thread_id(who(thread=name)) for name in ("t", "forged")}
    assert sorted(saver.erase_threads(owner)) == ["forged", "t"]
    assert saver.list_threads(who(user="2")) == ["theirs"]
