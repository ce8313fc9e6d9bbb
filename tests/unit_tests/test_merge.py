import contextlib
import copy
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_scratchpad import Scratchpad, ScratchpadError, ScratchpadValue
from langchain_scratchpad import merge_scratchpad as merge
from tests.helpers import ASK, pad_of, stages, state_class

CHANGES = [
    lambda pad: pad.set("a", [1, 2, 1]),
    lambda pad: pad.set("a", "text"),
    lambda pad: pad.set("a", 1),
    lambda pad: pad.append("a", 1),
    lambda pad: pad.prepend("a", 3),
    lambda pad: pad.extend_list("a", [1, 2]),
    lambda pad: pad.remove("a", 1),
    lambda pad: pad.remove("a", 2),
    lambda pad: pad.increment("a"),
    lambda pad: pad.delete("a"),
    lambda pad: pad.add_note("new"),
    lambda pad: pad.edit_note(1, "edited"),
    lambda pad: pad.delete_note(1),
    lambda pad: pad.clear(),
]


@st.composite
def related_values(draw):
    """Three values from one family of branches, which wrote to and merged with each other."""
    pool = [ScratchpadValue()]
    for _ in range(draw(st.integers(1, 8))):
        parents = draw(st.lists(st.integers(0, len(pool) - 1), min_size=2, max_size=2))
        pad = pad_of({"scratchpad": merge(*(pool[at] for at in parents))})
        if draw(st.booleans()):
            pool.append(draw(st.sampled_from(CHANGES[:3]))(Scratchpad()).to_input()["scratchpad"])
        for change in draw(st.lists(st.sampled_from(CHANGES), max_size=4)):
            with contextlib.suppress(ScratchpadError):
                change(pad)
        pool += [pad.to_update()["scratchpad"], pad.to_input()["scratchpad"]]
        assert pad_of(pad.to_input()) == pad
    return [pool[draw(st.integers(0, len(pool) - 1))] for _ in range(3)]


@given(related_values())
def test_the_reducer_is_idempotent_commutative_associative_and_pure(values):
    a, b, c = values
    untouched = copy.deepcopy(values)
    assert merge(a, a) == a
    assert merge(a, b) == merge(b, a)
    whole = merge(merge(a, b), c)
    assert whole == merge(a, merge(b, c)) == merge(whole, b)
    assert pad_of({"scratchpad": whole}) == pad_of(json.loads(json.dumps({"scratchpad": whole})))
    assert values == untouched


def race(*changes):
    base = Scratchpad().update({"k": "old", "l": ["x", "y"], "n": 10}).add_note("one").to_input()
    value = base["scratchpad"]
    for change in changes:
        value = merge(value, change(pad_of(base)).to_update()["scratchpad"])
    return pad_of({"scratchpad": merge(value, base["scratchpad"])})


RULES = {
    "note, note": (lambda p: p.add_note("a"), lambda p: p.add_note("a"), None, [["one", "a", "a"]]),
    "note, clear": (lambda p: p.add_note("a"), lambda p: p.clear(), None, [["a"]]),
    "edit, edit": (
        lambda p: p.edit_note(1, "a"),
        lambda p: p.edit_note(1, "b"),
        None,
        [["a"], ["b"]],
    ),
    "edit, delete": (lambda p: p.edit_note(1, "a"), lambda p: p.delete_note(1), None, [["a"]]),
    "set, set": (lambda p: p.set("k", "a"), lambda p: p.set("k", "b"), "k", ["a", "b"]),
    "set, delete": (lambda p: p.set("k", "a"), lambda p: p.delete("k"), "k", ["a"]),
    "append, prepend": (
        lambda p: p.append("l", "z"),
        lambda p: p.prepend("l", "w"),
        "l",
        [list("wxyz")],
    ),
    "append, set": (lambda p: p.append("l", "z"), lambda p: p.set("l", ["a"]), "l", [["a", "z"]]),
    "append, delete": (lambda p: p.append("l", "z"), lambda p: p.delete("l"), "l", [["z"]]),
    "remove, remove": (lambda p: p.remove("l", "x"), lambda p: p.remove("l", "y"), "l", [[]]),
    "remove the same": (lambda p: p.remove("l", "x"), lambda p: p.remove("l", "x"), "l", [["y"]]),
    "remove, append": (
        lambda p: p.remove("l", "x"),
        lambda p: p.append("l", "x"),
        "l",
        [["y", "x"]],
    ),
    "remove, set": (lambda p: p.remove("l", "x"), lambda p: p.set("l", ["x"]), "l", [["x"]]),
    "remove, delete": (lambda p: p.remove("l", "x"), lambda p: p.delete("l"), "l", [None]),
    "add, add": (lambda p: p.increment("n"), lambda p: p.increment("n"), "n", [12]),
    "add, set": (lambda p: p.increment("n"), lambda p: p.set("n", 0), "n", [1]),
    "add, delete": (lambda p: p.increment("n"), lambda p: p.delete("n"), "n", [1]),
}


@pytest.mark.parametrize(("first", "second", "key", "allowed"), RULES.values(), ids=RULES)
def test_merge_rules(first, second, key, allowed):
    for pad in (race(first, second), race(second, first)):
        assert (pad.get(key) if key else pad.notes) in allowed
        assert pad.conflicts == []


def test_writes_that_no_longer_fit_are_listed_until_the_key_is_set():
    pad = race(lambda p: p.append("l", "z"), lambda p: p.set("l", "text"))
    assert (pad.get("l"), pad.conflicts) == ("text", [{"op": "append", "key": "l", "value": "z"}])
    assert pad.set("l", []).conflicts == []

    pad = race(lambda p: p.increment("new"), lambda p: p.append("new", 1))
    assert (pad.get("new"), pad.conflicts[0]["op"]) == ([1], "increment")

    pad = race(*[lambda p: p.increment("n", 2**62)] * 2)
    assert (pad.get("n"), len(pad.conflicts)) == (2**62 + 10, 1)


def test_an_item_that_two_branches_removed_counts_once():
    start = Scratchpad().extend_list("l", ["x", "y", "z"]).to_input()
    left, right = (pad_of(start).remove("l", "x").to_input()["scratchpad"] for _ in range(2))
    pad = pad_of({"scratchpad": merge(left, right)})
    assert pad_of(pad.remove("l", "y").to_input()).get("l") == ["z"]
    assert pad_of(pad.remove("l", "z").to_input()).get("l") == []


def test_writes_keep_their_order_when_the_wall_clock_runs_backwards(monkeypatch):
    ticks = iter(range(10**18, 0, -(10**15)))
    monkeypatch.setattr(time, "time_ns", lambda: next(ticks))
    state = Scratchpad().add_note("a").add_note("b").to_input()
    for text in "cd":
        state = pad_of(state).add_note(text).to_input()
    assert pad_of(state).notes == list("abcd")


def test_a_pad_that_saw_no_state_writes_after_what_is_there():
    value = ScratchpadValue()
    for step in range(20):
        writer = Scratchpad() if step % 3 else pad_of({"scratchpad": value})
        value = merge(value, writer.set("k", step).add_note(str(step)).to_update()["scratchpad"])
        assert pad_of({"scratchpad": value}).get("k") == step
    assert pad_of({"scratchpad": value}).notes == [str(step) for step in range(20)]


def test_a_replaced_value_leaves_only_its_id():
    value = ScratchpadValue()
    for step in range(1000):
        update = pad_of({"scratchpad": value}).set("k", f"{step:2000}").to_update()
        value = merge(value, update["scratchpad"])
    assert len(json.dumps(value)) < 25_000


@pytest.mark.parametrize("nothing", [None, {}])
def test_none_and_an_empty_dict_change_nothing(nothing):
    value = Scratchpad().add_note("a").to_input()["scratchpad"]
    assert merge(value, nothing) == merge(nothing, value) == value


ID = "-" * 18


@pytest.mark.parametrize(
    "wrong",
    [
        "a note",
        "",
        0,
        [],
        ["a note"],
        {"topic": "moons"},
        Scratchpad(),
        Scratchpad().add_note("a").to_update(),
        {"v": 1, "ops": [], "retired": [], "topic": "moons"},
        {"v": 1, "ops": ["a note"], "retired": []},
        {"v": 1, "ops": [], "retired": [1]},
        {"v": 1, "ops": [["id", "note", None, "a"]], "retired": []},
        {"v": 1, "ops": [[ID, "shout", "k", 1]], "retired": []},
        {"v": 1, "ops": [[ID, "increment", "k", "1"]], "retired": []},
        {"v": 1, "ops": [[ID, "set", "k", float("nan")]], "retired": []},
    ],
)
def test_anything_else_is_refused_with_the_fix(wrong):
    with pytest.raises(ScratchpadError, match=r"to_update\(\).*to_input\(\)"):
        merge(ScratchpadValue(), wrong)


def test_a_newer_version_is_refused():
    newer = {"v": 2, "entries": []}
    for attempt in (
        lambda: merge(None, newer),
        lambda: merge(newer, None),
        lambda: pad_of({"scratchpad": newer}),
    ):
        with pytest.raises(ScratchpadError, match=r"version 2.*Upgrade"):
            attempt()


LATER = "0" * 18
GOOD = [LATER, "note", None, "fine"]


@pytest.mark.parametrize(
    ("ops", "retired"),
    [
        ([], ["no id", LATER]),
        ([[ID, "note", None], GOOD], []),
        ([["-", "note", None, "a"], GOOD], []),
        ([[ID, "note", "no id", "a"], GOOD], []),
        ([[ID, "set", 5, "a"], GOOD], []),
        ([[ID, "set", "$scratchpad", "a"], GOOD], []),
        ([[ID, "remove", "k", "an item"], GOOD], []),
    ],
)
def test_damage_before_a_good_last_item_is_refused(ops, retired):
    with pytest.raises(ScratchpadError, match="not a scratchpad value"):
        merge(ScratchpadValue(), {"v": 1, "ops": ops, "retired": retired})


def test_state_shares_nothing_with_the_update_that_it_came_from():
    update = Scratchpad().add_note("a").set("k", {"x": 1}).to_update()["scratchpad"]
    merged = merge(ScratchpadValue(), update)
    note, key = (op for op in update["ops"] if op[1] != "remove")
    note[-1], key[-1]["x"] = "changed", 2
    assert pad_of({"scratchpad": merged}).to_text() == "k: {'x': 1}\n1. a"


def test_a_write_and_its_deletion_may_arrive_in_one_step(delta):
    written = Scratchpad().add_note("gone").to_input()
    deleted = pad_of(written).delete_note(1).to_update()
    graph = stages(state_class(delta), [lambda _: written, lambda _: deleted])
    assert pad_of(graph.invoke(ASK)).notes == []


@pytest.mark.parametrize(
    "change",
    [
        lambda pad: pad.increment("sum", 0.2).increment("sum", 0.3),
        lambda pad: pad.append("list", 1).remove("list", 1),
        lambda pad: pad.delete_note(1),
    ],
    ids=["floats keep their grouping", "an emptied list stays", "a deleted note stays deleted"],
)
def test_other_readers_see_what_the_writer_sees(change):
    pad = change(pad_of(Scratchpad().set("sum", 0.1).add_note("a").to_input()))
    assert pad_of(pad.to_input()) == pad == copy.deepcopy(pad)
