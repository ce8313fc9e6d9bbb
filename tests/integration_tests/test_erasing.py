"""Listing and erasing a user's threads: on weak savers, under a run, and by an enum's value."""

import enum
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langchain_scratchpad import ScratchpadError, ScratchpadSaver
from tests.helpers import ASK, PlainState, noting, pad_of, stages, state_class
from tests.integration_tests.test_scope import SCOPE, who


class ListsNothing(InMemorySaver):
    def list(self, config, **options):
        return super().list(config, **options) if config else iter(())


class CannotList(InMemorySaver):
    def list(self, config, **options):
        raise KeyError("thread_id")


class CannotDelete(InMemorySaver):
    def delete_thread(self, thread_id):
        raise NotImplementedError


class DeletesNothing(InMemorySaver):
    def delete_thread(self, thread_id):
        pass


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (ListsNothing, "cannot list across threads.*scoped_thread_id"),
        (CannotList, "could not list.*KeyError.*scoped_thread_id"),
        (CannotDelete, "did not delete thread 't'.*NotImplementedError"),
        (DeletesNothing, "still there"),
    ],
)
async def test_a_saver_that_cannot_erase_says_so(kind, advice):
    saver = ScratchpadSaver(kind(), scope=SCOPE)
    stages(PlainState, noting("a"), checkpointer=saver).invoke(ASK, who())
    with pytest.raises(ScratchpadError, match=advice):
        saver.erase_threads(who())
    with pytest.raises(ScratchpadError, match=advice):
        await saver.aerase_threads(who())
    assert [name for name, kept in saver.inner.storage.items() if any(kept.values())] == [
        saver.scoped_thread_id(who())
    ]


def test_erasing_a_user_with_no_threads_leaves_nothing(inner):
    assert ScratchpadSaver(inner, scope=SCOPE).erase_threads(who()) == []
    assert list(inner.list(None)) == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_run_in_flight_cannot_write_an_erased_thread_back(inner, delta, durability, nested):
    state, saver = state_class(delta), ScratchpadSaver(inner, scope=SCOPE)
    quiet = stages(state, noting("new"), checkpointer=saver)
    quiet.invoke(ASK, who())

    def erase(_):
        another = ScratchpadSaver(inner, scope=SCOPE)
        assert another.erase_threads(who()) == ["t"]
        another.get_tuple(who())

    steps = noting("old"), erase, noting("older"), noting("oldest")
    busy = stages(state, *([stages(state, *steps)] if nested else steps), checkpointer=saver)
    with pytest.raises(ScratchpadError, match="erased while it was running"):
        busy.invoke(ASK, who(), durability=durability)
    assert list(inner.list(None)) == []
    quiet.invoke(ASK, who(), durability=durability)
    assert pad_of(quiet.invoke(ASK, who())).notes == ["new", "new"]


@pytest.mark.parametrize("nested", [False, True])
def test_a_new_thread_that_has_stored_nothing_is_erased_too(inner, delta, nested):
    state, saver = state_class(delta), ScratchpadSaver(inner, scope=SCOPE)

    def erase(_):
        assert ScratchpadSaver(inner, scope=SCOPE).erase_threads(who()) == []
        saver.get_tuple(who())

    steps = noting("old"), erase, noting("older")
    busy = stages(state, *([stages(state, *steps)] if nested else steps), checkpointer=saver)
    with pytest.raises(ScratchpadError, match="erased while it was running"):
        busy.invoke(ASK, who(), durability="exit")
    assert list(inner.list(None)) == []
    stages(state, noting("new"), checkpointer=saver).invoke(ASK, who(), durability="exit")
    assert saver.get_pad(who()).notes == ["new"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_first_checkpoint_that_was_on_its_way_is_taken_back(durability, run, monkeypatch):
    saver = ScratchpadSaver(inner := InMemorySaver(), scope=SCOPE)
    graph = stages(PlainState, noting("a"), noting("b"), checkpointer=saver)

    def erase_first(_, *args):
        monkeypatch.undo()
        saver.erase_threads(who())
        return inner.put(*args)

    monkeypatch.setattr(InMemorySaver, "put", erase_first)
    with pytest.raises(ScratchpadError, match="erased"):
        run(graph, ASK, {**who(), "metadata": {"source_app": "web"}}, durability=durability)
    assert (list(inner.list(None)), any(inner.writes.values())) == ([], False)


def test_erasing_spares_another_users_new_thread_and_one_that_was_only_looked_at():
    saver, config = ScratchpadSaver(InMemorySaver(), scope=SCOPE), {**who(), "metadata": {}}
    steps = noting("a"), lambda _: saver.erase_threads(who(user="2")) or None
    graph = stages(PlainState, *steps, checkpointer=saver)
    graph.get_state(config)
    assert saver.erase_threads(who()) == []
    graph.invoke(ASK, config, durability="exit")
    assert saver.get_pad(who()).notes == ["a"]


@pytest.mark.parametrize("method", ["put", "put_writes"])
def test_a_write_that_was_on_its_way_is_taken_back(method, monkeypatch):
    saver = ScratchpadSaver(inner := InMemorySaver(), scope=SCOPE)
    graph = stages(PlainState, noting("a"), checkpointer=saver)
    graph.invoke(ASK, who())

    def erase_first(_, *args):
        monkeypatch.undo()
        saver.erase_threads(who())
        return getattr(inner, method)(*args)

    monkeypatch.setattr(InMemorySaver, method, erase_first)
    with pytest.raises(ScratchpadError, match="erased"):
        graph.update_state(who(), noting("b")({}))
    assert (list(inner.list(None)), any(inner.writes.values())) == ([], False)


def test_a_checkpoint_that_lands_just_after_the_delete_is_erased_too(monkeypatch):
    saver = ScratchpadSaver(inner := InMemorySaver(), scope=SCOPE)
    stages(PlainState, noting("a"), checkpointer=saver).invoke(ASK, who())
    late = saver.get_tuple(who())

    def delete_too_early(_, thread_id):
        monkeypatch.undo()
        inner.delete_thread(thread_id)
        inner.put(late.parent_config, late.checkpoint, late.metadata, {})

    monkeypatch.setattr(InMemorySaver, "delete_thread", delete_too_early)
    assert saver.erase_threads(who()) == ["t"]
    assert list(inner.list(None)) == []


def test_a_run_from_before_the_erasure_leaves_a_new_conversation_alone():
    saver = ScratchpadSaver(InMemorySaver(), scope=SCOPE)

    def start_again(_):
        saver.erase_threads(who())
        with ThreadPoolExecutor(1) as pool:
            pool.submit(stages(PlainState, noting("new"), checkpointer=saver).invoke, ASK, who())

    busy = stages(PlainState, noting("old"), start_again, noting("older"), checkpointer=saver)
    with pytest.raises(ScratchpadError, match="erased"):
        busy.invoke(ASK, who(), durability="sync")
    assert saver.get_pad(who()).notes == ["new"]


class Counted(list):
    """Something that can be seen to be alive."""


def test_listing_holds_few_checkpoints_at_a_time_and_misses_no_thread(inner, monkeypatch):
    saver = ScratchpadSaver(inner, scope=SCOPE)
    for name in "abc":
        stages(PlainState, *[noting("n")] * 40, checkpointer=saver).invoke(ASK, who(thread=name))
    real, seen, most, limits = inner.list, [], [0], set()

    def watching(*args, **options):
        limits.add(options["limit"])
        for saved in real(*args, **options):
            writes = Counted()
            seen.append(weakref.ref(writes))
            most[0] = max(most[0], sum(each() is not None for each in seen))
            yield saved._replace(pending_writes=writes)

    monkeypatch.setattr(inner, "list", watching)
    assert saver.list_threads(who()) == list("cba")
    assert (len(seen) >= 126, most[0] <= 3) == (True, True)
    assert limits == {50 if "Postgres" in type(inner).__name__ else None}


def test_scope_keys_at_the_top_level_count_as_they_do_in_a_graph():
    saver = ScratchpadSaver(InMemorySaver(), scope=SCOPE)
    stages(PlainState, noting("secret"), checkpointer=saver).invoke(ASK, who())
    stolen = {"configurable": {"thread_id": saver.scoped_thread_id(who())}}
    for call in (saver.get_pad, saver.history, saver.get_tuple, saver.list, saver.scoped_thread_id):
        with pytest.raises(ScratchpadError, match="another scope"):
            call({**stolen, "org_id": "acme", "user_id": "2"})
    assert saver.get_pad(who()["configurable"]).notes == ["secret"]


class Org(str, enum.Enum):  # noqa: UP042 - Unlike `StrEnum`, this prints as `Org.ACME`.
    ACME = "acme"


def test_an_enum_stands_for_its_value(inner):
    saver = ScratchpadSaver(inner, scope=SCOPE)
    stages(PlainState, noting("a"), checkpointer=saver).invoke(ASK, who(Org.ACME))
    assert saver.get_pad(who("acme")).notes == ["a"]
    assert saver.erase_threads(who("acme")) == ["t"]


def test_metadata_cannot_give_a_thread_to_another_user():
    saver = ScratchpadSaver(InMemorySaver(), scope=SCOPE)
    by_id = {"thread_id": saver.scoped_thread_id(who(user="Team.Blue"))}
    graph = stages(PlainState, noting("a"), checkpointer=saver)
    for where in (by_id, who(user="Team.Blue")["configurable"]):
        graph.invoke(ASK, {"configurable": where, "metadata": {"org_id": "acme", "user_id": "2"}})
    assert saver.erase_threads(who(user="2")) == []


def test_deleting_one_scoped_thread_also_stops_its_run():
    saver = ScratchpadSaver(InMemorySaver(), scope=SCOPE)
    steps = noting("a"), lambda _: saver.delete_thread(saver.scoped_thread_id(who())), noting("b")
    with pytest.raises(ScratchpadError, match="erased"):
        stages(PlainState, *steps, checkpointer=saver).invoke(ASK, who(), durability="sync")
    assert list(saver.inner.list(None)) == []
