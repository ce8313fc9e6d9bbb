"""A pad in LangGraph's store, on every back end."""

import multiprocessing
import random
import time
import types
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice, product

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from langchain_scratchpad import (
    Scratchpad,
    ScratchpadError,
    ScratchpadMiddleware,
    ScratchpadStore,
    ScratchpadToolkit,
)
from langchain_scratchpad._backends import delete_all, get_items, list_items, run_on, write_items
from langchain_scratchpad._cli.main import main
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import ASK, READ, THREAD, edit, pad_of, replies, scripted, text_of, write
from tests.integration_tests.store_worker import NAMESPACE, write_for_ever
from tests.reading import belief, grows
from tests.stores import open_async_store, open_store, rows

U1 = ("users", "u1")
databases = pytest.mark.parametrize("new_location", ["sqlite", "postgres"], indirect=True)
SHELF = ("shelf", "a")


def only(*kinds):
    return pytest.mark.parametrize("store", kinds, indirect=True)


@dataclass
class Context:
    user_id: str | None


def by_user(runtime):
    return ("users", runtime.context.user_id)


def build(model, store, *, before=(), saver=None, namespace=U1, **options):
    middleware = [*before, ScratchpadMiddleware(namespace=namespace, **options)]
    return create_agent(model, middleware=middleware, store=store, checkpointer=saver)


def held(store):
    return "".join(item.value["json"] for item in rows(store))


def test_it_outlives_the_thread_and_stays_with_its_user(store):
    profile = ScratchpadMiddleware(state_key="user", namespace=by_user, placement="inline")
    notes = [call("write_to_user", notes="Answer in German."), write("Order 7.")]
    model = scripted(notes, "ok", "ok", "ok")
    middleware = [ScratchpadMiddleware(), profile]
    graph = create_agent(model, middleware=middleware, store=store, checkpointer=InMemorySaver())
    state = graph.invoke(ASK, THREAD, context=Context("u1"))
    assert ("user" in state, pad_of(state).notes) == (False, ["Order 7."])
    graph.invoke(ASK, {"configurable": {"thread_id": "next"}}, context=Context("u1"))
    graph.invoke(ASK, {"configurable": {"thread_id": "next"}}, context=Context("u2"))
    again, stranger = map(text_of, model.prompts[-2:])
    assert belief(again, "user") == "1. Answer in German."
    assert "Your user scratchpad lasts beyond this conversation" in again
    assert ("Order 7" in again, "German" in stranger) == (False, False)


async def test_an_async_run_on_an_async_store(new_location):
    async with open_async_store(new_location()) as store:
        pads = ScratchpadStore(store)
        await pads.acommit(U1, Scratchpad().add_note("owls"))
        model = scripted(
            [write("a"), edit("set", "k", "1")], call("search_scratchpad", query="owl"), "ok"
        )
        assert "1. owls" in replies(await build(model, store).ainvoke(ASK))[-1]
        assert (await pads.aget_pad(U1)).to_text() == "k: 1\n1. owls\n2. a"
        await pads.aerase(U1)
        assert await store.asearch(()) == []


def test_a_turns_calls_mean_what_the_model_saw_and_land_in_order(store):
    initial = Scratchpad().set("tier", "gold").add_note("one").add_note("two").add_note("three")
    turn = [
        edit("delete_note", "1"),
        edit("delete_note", "2"),
        edit("set", "tier", "x"),
        *map(write, "abcdefgh"),
    ]
    build(scripted(turn, "ok"), store, initial=initial, read_only=["tier"]).invoke(ASK)
    build(scripted("ok"), store, initial=initial).invoke(ASK)
    pad = ScratchpadStore(store).get_pad(U1)
    assert (pad.get("tier"), pad.notes) == ("gold", ["three", *"abcdefgh"])


def test_an_operators_change_is_in_the_next_model_call(store):
    pads = ScratchpadStore(store)
    pads.commit(U1, Scratchpad().add_note("SECRET").add_note("keep").add_note("last"))

    def script(prompt):
        step = len(model.prompts)
        if step == 1:
            pads.commit(U1, pads.get_pad(U1).set("tone", "formal"))
            return call("search_scratchpad", query="tone")
        if step == 2:
            pads.commit(U1, pads.get_pad(U1).delete_note(1))
            return edit("delete_note", "2")
        return "ok"

    model = ScriptedChatModel(script=script)
    result = build(model, store, placement="inline").invoke(ASK)
    assert "tone: formal" in belief(text_of(model.prompts[1]))
    assert grows(*model.prompts[:2])
    assert "moved the notes" in replies(result)[-1]
    assert belief(text_of(model.prompts[2])) == "tone: formal\n1. keep\n2. last"
    assert "SECRET" not in text_of(model.prompts[2]) + held(store)


def test_a_hand_built_graph_and_repeated_call_ids(store):
    tools = ScratchpadToolkit(namespace=U1).get_tools()
    graph = (
        StateGraph(MessagesState)
        .add_node("tools", ToolNode(tools))
        .add_edge(START, "tools")
        .compile(store=store)
    )
    for _ in range(2):
        calls = [{**edit("increment", "n"), "id": name} for name in "ab"]
        graph.invoke({"messages": [AIMessage("", tool_calls=calls)]})
    assert ScratchpadStore(store).get_pad(U1).get("n") == 4


@pytest.mark.parametrize("how", ["retry", "interrupt", "crash"])
@pytest.mark.parametrize("change", [write("new"), edit("increment", "n"), edit("delete_note", "1")])
def test_a_call_that_runs_again_after_a_compaction_lands_once(how, change):
    store, attempts = InMemoryStore(), []
    pads = ScratchpadStore(store)
    pads.commit(U1, Scratchpad().add_note("a").add_note("b").set("x", 0))

    @wrap_tool_call
    def fail_afterwards(request, handler):
        result = handler(request)
        attempts.append(pads.get_pad(U1).delete("x"))
        pads.commit(U1, attempts[-1])
        if how == "interrupt":
            interrupt("?")
        elif len(attempts) == 1:
            raise ConnectionError
        return result

    retry = [ToolRetryMiddleware(initial_delay=0, jitter=False)] if how == "retry" else []
    graph = build(
        scripted(change, "ok"), store, before=[*retry, fail_afterwards], saver=InMemorySaver()
    )
    if how == "crash":
        with pytest.raises(ConnectionError):
            graph.invoke(ASK, THREAD)
    result = graph.invoke(None if how == "crash" else ASK, THREAD)
    if how == "interrupt":
        result = graph.invoke(Command(resume="y"), THREAD)
    first, second = attempts
    assert (first == second, len(rows(store)), replies(result)) == (True, 1, ["Saved."])


def test_one_node_may_make_several_calls_under_one_id():
    tools, store = ToolNode(ScratchpadToolkit(namespace=U1).get_tools()), InMemoryStore()

    def loop(_):
        for text in "abc":
            tools.invoke({"messages": [AIMessage("", tool_calls=[{**write(text), "id": "0"}])]})

    StateGraph(MessagesState).add_node(loop).add_edge(START, "loop").compile(store=store).invoke(
        ASK
    )
    assert ScratchpadStore(store).get_pad(U1).notes == list("abc")


@pytest.mark.parametrize("meanwhile", ["erase", "set"])
def test_a_call_that_was_paused_sees_what_happened_meanwhile(meanwhile):
    pads = ScratchpadStore(store := InMemoryStore())
    pads.commit(U1, Scratchpad().set("card", "SECRET"))

    @wrap_tool_call
    def pause_reads(request, handler):
        if request.tool_call["name"] == READ["name"]:
            interrupt("?")
        return handler(request)

    graph = build(
        scripted([write("a"), READ], "ok"), store, before=[pause_reads], saver=InMemorySaver()
    )
    graph.invoke(ASK, THREAD)
    if meanwhile == "erase":
        pads.erase(U1)
    else:
        pads.commit(U1, Scratchpad().set("card", "new"))
    assert "SECRET" not in "".join(replies(graph.invoke(Command(resume="y"), THREAD))) + held(store)


def test_a_pad_can_be_copied_to_another_store():
    old, new = ScratchpadStore(InMemoryStore()), ScratchpadStore(InMemoryStore())
    old.commit(U1, Scratchpad().add_note("a"))
    new.commit(U1, old.get_pad(U1))
    assert new.get_pad(U1).notes == ["a"]


class Full(InMemoryStore):
    def put(self, *args, **options):
        raise OSError("disk full")


def test_saved_is_not_said_if_the_store_fails():
    model = scripted(write("a"), "ok")
    with pytest.raises(OSError, match="disk full"):
        build(model, Full()).invoke(ASK)
    assert len(model.prompts) == 1


def test_a_namespace_is_private_whatever_it_holds(store):
    ids = [
        "u1",
        "u10",
        "u_",
        "U1",
        "*",
        "%",
        "a.b@example.com",
        "a\0\ud800",
        "x" * 5000,
        "u1.notes",
    ]
    namespaces = [*(("users", each) for each in ids), ("users",), (*U1, "notes"), ("langgraph", 7)]
    pads = ScratchpadStore(store)
    for number, namespace in enumerate(namespaces):
        pads.commit(namespace, Scratchpad().increment("owner", number))
    assert [pads.get_pad(each).get("owner") for each in namespaces] == list(range(13))
    pads.erase(("users",))
    pads.erase(U1)
    assert len(rows(store)) == 11


def test_values_come_back_exactly(store):
    pad = Scratchpad().set("k", {"z": 1e22, "a": -0.0, "n": "\0é😀"})
    ScratchpadStore(store).commit(U1, pad)
    assert ScratchpadStore(store).get_pad(U1).to_json() == pad.to_json()


@pytest.mark.parametrize(
    ("context", "has_store", "cause"),
    [
        (Context(None), True, "None for an id"),
        (Context(" "), True, "not blank"),
        (None, True, "context="),
        (Context("u1"), False, "store="),
    ],
)
def test_a_run_that_lacks_its_id_or_its_store_fails_before_any_model_call(
    context, has_store, cause, run
):
    graph = build(
        model := scripted("ok"), InMemoryStore() if has_store else None, namespace=by_user
    )
    with pytest.raises(ScratchpadError, match=cause):
        run(graph, ASK, context=context)
    assert model.prompts == []


@pytest.mark.parametrize(
    "options", [{"namespace": "u1"}, {"namespace": ()}, {"namespace": U1, "delta": True}]
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(ScratchpadError, match="namespace"):
        ScratchpadMiddleware(**options)


def test_items_stay_few_a_commit_counts_once_and_erasing_leaves_none(store):
    pads = ScratchpadStore(store)
    for _ in range(40):
        pad = pads.get_pad(U1).increment("n")
        pads.commit(U1, pad)
        pads.commit(U1, pad)
        assert len(rows(store)) <= 16
    stale = pads.get_pad(U1)
    assert stale.get("n") == 40
    pads.erase(U1)
    assert rows(store) == []
    pads.commit(U1, stale.add_note("only this"))
    assert pads.get_pad(U1).to_text() == "1. only this"


def scatter(store, count):
    """Leave what `count` writers do if all of them commit at once. Return their notes."""
    notes, puts = [f"n{number}" for number in range(count)], []
    for note in notes:
        ScratchpadStore(alone := InMemoryStore()).commit(U1, Scratchpad().add_note(note))
        puts += [PutOp(item.namespace, item.key, item.value) for item in rows(alone)]
    store.batch(puts)  # A database gives them one time, and so no order.
    return sorted(notes)


def limit_searches(store, most, *, silently=False):
    search = store.search

    def limited(namespace, *, limit=10, offset=0, **options):
        if limit + offset > most and not silently:
            raise ValueError(f"LIMIT exceeds maximum of {most}")
        return search(namespace, limit=min(limit, most), offset=offset, **options)

    store.search = limited


@pytest.mark.parametrize("count", [3, 100, 1001])
def test_many_items_are_read_whole_and_left_as_they_are(store, count):
    notes = scatter(store, count)
    assert sorted(ScratchpadStore(store).get_pad(U1).notes) == notes
    assert len(rows(store)) == count


@only("sqlite", "postgres")
@pytest.mark.parametrize(("most", "silently"), [(100, False), (100, True), (150, True)])
def test_more_items_than_a_store_lists_at_once_are_all_read_and_erased(store, most, silently):
    pads, notes = ScratchpadStore(store), scatter(store, 230)
    limit_searches(store, most, silently=silently)
    assert sorted(pads.get_pad(U1).notes) == notes
    scatter(store, 130)
    pads.erase(U1)
    assert store.search(()) == []


@pytest.mark.parametrize("meanwhile", ["erase", "commit"])
def test_a_reader_that_merges_items_undoes_nothing_that_happened_meanwhile(meanwhile, tmp_path):
    with open_store(str(tmp_path / "db")) as store:
        pads, notes, put = ScratchpadStore(store), scatter(store, 130), store.put
        limit_searches(store, 100)

        def slow_put(*args, **options):
            store.put = put
            pads.erase(U1) if meanwhile == "erase" else pads.commit(U1, Scratchpad().add_note("z"))
            put(*args, **options)

        store.put = slow_put
        assert sorted(pads.get_pad(U1).notes) == ([] if meanwhile == "erase" else [*notes, "z"])


@pytest.mark.parametrize("meanwhile", ["erase", "delete"])
def test_a_compaction_does_not_bring_back_what_went_meanwhile(meanwhile, tmp_path):
    with open_store(str(tmp_path / "db")) as store:
        pads, put, puts = ScratchpadStore(store), store.put, []
        pads.commit(U1, Scratchpad().set("k", "SECRET").set("n", 0))

        def slow_put(*args, **options):
            puts.append(1)
            if len(puts) == 2 and meanwhile == "erase":
                pads.erase(U1)
            elif len(puts) == 2:
                pads.commit(U1, pads.get_pad(U1).delete("k"))
            put(*args, **options)

        store.put = slow_put
        pads.commit(U1, pads.get_pad(U1).set("n", 1))
        assert "SECRET" not in held(store)
        assert pads.get_pad(U1).snapshot() == ({} if meanwhile == "erase" else {"n": 1})


class Stepped(BaseStore):
    """Pauses before each async call, so that a test decides whose call comes next."""

    def __init__(self):
        self.inner = InMemoryStore()

    def batch(self, ops):
        return self.inner.batch(ops)

    @types.coroutine
    def abatch(self, ops):
        yield "paused"
        return self.batch(ops)


def test_two_deleters_leave_no_deleted_text_however_their_compactions_overlap():
    def delete(key):
        yield from pads.acommit(U1, pads.get_pad(U1).delete(key)).__await__()

    for lead, overlap in product(range(12), repeat=2):
        pads = ScratchpadStore(store := Stepped())
        pads.commit(U1, Scratchpad().set("a", "SECRET").set("b", "SECRET").set("c", "kept"))
        first, second = delete("a"), delete("b")
        for calls in islice(first, lead), islice(second, overlap), first, second:
            list(calls)
        assert "SECRET" not in held(store), (lead, overlap)
        assert pads.get_pad(U1).snapshot() == {"c": "kept"}


# LangGraph's SQLite store writes an expiry in a way that Python 3.12 deprecates.
@pytest.mark.filterwarnings("ignore:The default datetime adapter")
@databases
def test_a_stores_lifetime_takes_no_part_of_a_pad(new_location):
    with open_store(new_location(), ttl={"default_ttl": -1}) as store:
        store.put(("other",), "expired", {"json": ""})
        ScratchpadStore(store).commit(U1, Scratchpad().add_note("a"))
        store.sweep_ttl()
        assert ScratchpadStore(store).get_pad(U1).notes == ["a"]


def expire_all(store):
    """Delete what MongoDB's TTL monitor would in a hundred years."""
    moment = datetime.now(UTC) + timedelta(days=36_500)
    store.collection.delete_many({"updated_at": {"$lt": moment}})


@only("mongodb")
async def test_mongodbs_lifetime_takes_other_items_and_no_part_of_a_pad(store):
    pads = ScratchpadStore(store)
    run_on(store, write_items([PutOp(SHELF, "k", {"n": 0})]))
    pads.commit(U1, Scratchpad().add_note("a"))
    expire_all(store)
    await pads.acommit(U1, pads.get_pad(U1).add_note("b"))
    expire_all(store)
    assert (pads.get_pad(U1).notes, store.search(SHELF)) == (["a", "b"], [])


@only("mongodb")
def test_on_mongodb_what_a_killed_writer_left_is_kept_once_it_has_been_read(store):
    pads, notes = ScratchpadStore(store), scatter(store, 3)
    pads.get_pad(U1)
    expire_all(store)
    assert sorted(pads.get_pad(U1).notes) == notes


@only("mongodb")
async def test_mongodb_with_a_vector_index_embeds_only_the_applications_items(store):
    class Embedder:
        def embed_documents(self, texts):
            calls.append(texts)
            return [[1.0] for _ in texts]

    # Only Atlas can create the index, so this sets what the constructor would.
    store.index_config, store.index_field, store.embeddings = {"dims": 1}, "json", Embedder()
    store._is_autoembedding, store._embedding_key = False, "embedding"
    calls, pads = [], ScratchpadStore(store)
    pads.commit(U1, Scratchpad().add_note("a"))
    await pads.acommit(U1, Scratchpad().add_note("b"))
    run_on(store, write_items([PutOp(SHELF, "k", {"json": "ours"}, index=False)]))
    store.put(SHELF, "other", {"json": "theirs"})
    assert (sorted(pads.get_pad(U1).notes), calls) == (["a", "b"], [["theirs"]])


def fill(store, count, namespace=SHELF):
    values = {f"k{number}": {"n": number} for number in range(count)}
    run_on(store, write_items([PutOp(namespace, *each) for each in values.items()]))
    return values


@pytest.mark.parametrize("count", [0, 10, 199, 200])
def test_one_namespaces_items_are_listed_fetched_and_deleted(store, count):
    fill(store, 1, (*SHELF, "longer"))
    values = fill(store, count)
    assert run_on(store, list_items(SHELF)) == values
    assert run_on(store, get_items(SHELF, ["absent", *values])) == values
    run_on(store, delete_all(SHELF))
    assert [item.namespace for item in rows(store)] == [(*SHELF, "longer")]


@only("redis-like")  # It keeps one order, and its `search` can be replaced.
@pytest.mark.parametrize("silently", [False, True])
def test_a_limit_of_a_hundred_hides_no_item_of_a_namespace(store, silently):
    fill(store, 100, (*SHELF, "longer"))
    values, search = fill(store, 250), store.search

    def limited(namespace, *, limit, **options):
        if limit > 100 and not silently:
            raise ValueError("LIMIT exceeds maximum of 100")
        return search(namespace, limit=min(limit, 100), **options)

    store.search = limited
    assert run_on(store, list_items(SHELF)) == values
    run_on(store, delete_all(SHELF))
    assert len(search((), limit=1000)) == 100


@only("sqlite", "mongodb")
def test_more_items_than_one_query_takes(store):
    values = fill(store, 10_050)
    assert run_on(store, list_items(SHELF)) == values


@only("redis-like")
def test_more_items_than_redis_lists_are_an_error_and_can_be_deleted(store):
    fill(store, 10_050)
    with pytest.raises(ValueError, match="LIMIT"):
        run_on(store, list_items(SHELF))
    run_on(store, delete_all(SHELF))
    assert rows(store) == []


def test_many_items_take_few_calls_of_a_bounded_size():
    class Counting(InMemoryStore):
        def batch(self, ops):
            sizes.append(len(ops))
            return super().batch(ops)

    sizes, store = [], Counting()
    values = fill(store, 5001)
    assert run_on(store, get_items(SHELF, values)) == run_on(store, list_items(SHELF)) == values
    assert sizes == [2000, 2000, 1001, 5000, 1, 1]


def test_a_model_call_reads_the_store_once_and_embeds_nothing():
    def embed(texts):
        raise AssertionError(texts)

    class Counting(InMemoryStore):
        def batch(self, ops):
            calls.update(type(op).__name__ for op in ops)
            return super().batch(ops)

    calls, store = Counter(), Counting(index={"embed": embed, "dims": 1})
    ScratchpadStore(store).commit(U1, Scratchpad().add_note("a"))
    calls.clear()
    build(scripted("ok"), store).invoke(ASK)
    assert calls == {"SearchOp": 1}


@pytest.mark.parametrize(
    ("value", "cause"), [({"v": 2}, "Upgrade"), ({"v": 1, "json": "{"}, "damaged")]
)
def test_an_item_that_cannot_be_read_is_an_error_and_can_be_erased(value, cause):
    pads = ScratchpadStore(store := InMemoryStore())
    pads.commit(U1, Scratchpad().add_note("a"))
    store.put(rows(store)[0].namespace, "odd", value)
    with pytest.raises(ScratchpadError, match=cause):
        pads.get_pad(U1)
    pads.erase(U1)
    assert rows(store) == []


@databases
def test_the_command_line_lists_shows_and_exports(new_location, capsys, tmp_path):
    pad = Scratchpad().set("k", 1).add_note("a")
    with open_store(location := new_location()) as store:
        ScratchpadStore(store).commit(("users", "a b"), pad)
    named = [location, "--namespace", "users", "a b"]
    assert [main(["show", location, "--namespace"]), main(["show", *named])] == [0, 0]
    assert capsys.readouterr().out == "--namespace users 'a b'\nk: 1\n1. a\n"
    assert main(["export", *named, "-o", str(tmp_path / "pad.json")]) == 0
    assert Scratchpad.load(tmp_path / "pad.json") == pad
    with open_store(location) as store:
        ScratchpadStore(store).commit(("ids", "-N"), pad)
    capsys.readouterr()
    main(["show", location, "--namespace"])
    assert main(["show", location, *capsys.readouterr().out.splitlines()[0].split()]) == 0
    assert [main(["history", *named]), main(["show", *named, "other"])] == [1, 1]


def test_eight_processes_that_are_killed_at_random_lose_and_double_nothing(postgres, tmp_path):
    url, chance = postgres.new_database(), random.Random(0)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([write_for_ever.__module__])

    def start(number):
        worker = context.Process(target=write_for_ever, args=(url, f"w{number}", str(tmp_path)))
        worker.start()
        return worker

    def confirmed():
        return [line for log in tmp_path.glob("w*") for line in log.read_text().split()]

    with open_store(url) as store:
        workers, started = list(map(start, range(8))), 8
        try:
            while started < 40 or (len(confirmed()) < 200 and started < 400):
                time.sleep(chance.uniform(0, 0.3))
                victim = workers.pop(chance.randrange(8))
                victim.kill()
                victim.join()
                workers.append(start(started))
                started += 1
        finally:
            for worker in workers:
                worker.kill()
                worker.join()
        while postgres.connections(url) > 1:  # A dead worker's last write may still be running.
            time.sleep(0.01)
        pad = ScratchpadStore(store).get_pad(NAMESPACE)
        assert len(confirmed()) >= 200
        assert set(confirmed()) <= set(pad.notes)
        assert pad.get("count") == len(pad.notes) == len(set(pad.notes))
        ScratchpadStore(store).commit(NAMESPACE, pad.delete("last"))
        assert len(rows(store)) == 1
