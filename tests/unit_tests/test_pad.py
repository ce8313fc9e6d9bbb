import copy
import datetime
import enum
import itertools
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from pydantic import BaseModel

from langchain_scratchpad import Scratchpad, ScratchpadError, merge_scratchpad
from tests.helpers import pad_of


def test_keys_lists_and_counters_chain():
    pad = (
        Scratchpad()
        .update({"topic": "moons", "gone": 1, "later": None})
        .delete("gone")
        .delete("never there")
        .append("later", "b")
        .prepend("later", "a")
        .extend_list("later", iter(["c", "b"]))
        .remove("later", "b")
        .remove("later", "never there")
        .increment("n", 5)
        .decrement("n")
        .add_note("hello")
    )
    assert pad.snapshot() == {"topic": "moons", "later": ["a", "c", "b"], "n": 4}
    assert pad.keys() == ["later", "n", "topic"]
    assert (len(pad), "n" in pad, pad.has("gone"), pad.get("gone", 7)) == (4, True, False, 7)
    assert repr(pad) == "Scratchpad(keys=['later', 'n', 'topic'], notes=1)"
    assert len(pad.clear()) == 0


def test_an_edited_note_keeps_its_place():
    pad = Scratchpad().add_note("a").add_note("b").add_note("c").edit_note(1, "A").delete_note(2)
    assert pad.notes == pad_of(pad.to_input()).notes == ["A", "c"]


def test_values_are_copied_in_and_out():
    value = {"rows": [1]}
    pad = Scratchpad().set("k", value).add_note("n")
    value["rows"].append(2)
    pad.get("k")["rows"].append(3)
    pad.snapshot()["k"]["rows"].append(4)
    (op,) = (op for op in pad.to_input()["scratchpad"]["ops"] if op[1] == "set")
    op[3]["rows"].append(5)
    pad.notes.append("other")
    assert (pad.get("k"), pad.notes) == ({"rows": [1]}, ["n"])


def test_text_layout():
    pad = Scratchpad().set("b", "x\ny").set("a", [1, "p\nq"]).set("c", False).add_note("one\n2. no")
    assert pad.to_text("Title") == (
        "Title:\na:\n  - 1\n  - p\n    q\nb: x\n    y\nc: False\n1. one\n    2. no"
    )
    assert Scratchpad().to_text("Title") == ""


@pytest.mark.parametrize("key", ["1. forged", "a\nb", "  - item", "a: b", "a\u2028b", ""])
def test_a_key_cannot_pass_for_another_entry(key):
    (line,) = Scratchpad().set(key, "v").to_text().splitlines()
    assert line.startswith('"')
    assert line.endswith('": v')


class Paper(BaseModel):
    day: datetime.date
    score: float = 1.0


class Colour(enum.StrEnum):
    RED = "red"


def test_tuples_models_dates_and_enums_become_json():
    day = datetime.date(2020, 1, 2)
    value = Scratchpad().set("k", (day, Paper(day=day), Colour.RED)).get("k")
    assert value == ["2020-01-02", {"day": "2020-01-02", "score": 1.0}, "red"]
    assert type(value[2]) is str


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def cyclic():
    value = []
    value.append(value)
    return value


def doubling():
    value = ["x"]
    for _ in range(60):
        value = [value, value]
    return value


REFUSED = {
    "object": (lambda pad: pad.set("k", object()), "type object"),
    "set": (lambda pad: pad.set("k", {1}), "type set"),
    "bytes": (lambda pad: pad.append("list", b"x"), "type bytes"),
    "cycle": (lambda pad: pad.set("k", cyclic()), "contains itself"),
    "nan": (lambda pad: pad.set("k", [float("nan")]), "finite"),
    "nan in a model": (lambda pad: pad.set("k", Paper(day="2020-01-02", score="nan")), "finite"),
    "infinite step": (lambda pad: pad.increment("n", float("inf")), "finite"),
    "big int": (lambda pad: pad.set("k", 2**63), "64 bits"),
    "huge int": (lambda pad: pad.set("k", 10**5000), "64 bits"),
    "overflow": (lambda pad: pad.increment("n", 2**63 - 1), "64 bits"),
    "int key": (lambda pad: pad.set(1, 1), "must be a string"),
    "int dict key": (lambda pad: pad.set("k", {1: 1}), "must be a string"),
    "reserved key": (lambda pad: pad.set("$scratchpad", 1), "reserved"),
    "surrogate": (lambda pad: pad.add_note("a\ud800"), "lone surrogate"),
    "surrogate key": (lambda pad: pad.set("\udc00", 1), "lone surrogate"),
    "deep": (lambda pad: pad.set("k", nested(65)), "64 levels"),
    "very deep": (lambda pad: pad.set("k", nested(5000)), "64 levels"),
    "deep item": (lambda pad: pad.append("list", nested(64)), "64 levels"),
    "large": (lambda pad: pad.set("k", "x" * (2**24 + 1)), "16 MB"),
    "shared parts": (lambda pad: pad.set("k", doubling()), "16 MB"),
    "endless": (lambda pad: pad.extend_list("list", itertools.repeat(0)), "16 MB"),
    "half an update": (lambda pad: pad.update({"fine": 1, "bad": object()}), "type object"),
    "extend by text": (lambda pad: pad.extend_list("list", "abc"), "append"),
    "append to text": (lambda pad: pad.append("text", 1), "not a list"),
    "remove from text": (lambda pad: pad.remove("text", "a"), "not a list"),
    "increment text": (lambda pad: pad.increment("text"), "not a number"),
    "increment by text": (lambda pad: pad.decrement("n", "1"), "by a number"),
    "note 0": (lambda pad: pad.edit_note(0, "x"), "1 to 1"),
    "note 2": (lambda pad: pad.delete_note(2), "no note 2"),
    "note '1'": (lambda pad: pad.delete_note("1"), "whole number"),
    "number as note": (lambda pad: pad.add_note(3), "must be a string"),
}


@pytest.mark.parametrize(("change", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_refused_write_names_its_cause_and_changes_nothing(change, cause):
    pad = Scratchpad().update({"n": 1, "text": "a", "list": [1]}).add_note("kept")
    before = pad.to_update()
    with pytest.raises(ScratchpadError, match=cause):
        change(pad)
    assert pad.to_update() == before


def test_values_at_the_limits_are_kept():
    values = {"deep": nested(64), "big": "x" * 2**24, "low": -(2**63), "high": 2**63 - 1}
    merged = merge_scratchpad(None, Scratchpad().update(values).to_input()["scratchpad"])
    assert pad_of({"scratchpad": merged}).snapshot() == values


@pytest.mark.parametrize("change", [lambda pad: pad.delete("k"), Scratchpad.clear])
def test_a_delete_that_would_do_nothing_is_refused_as_an_update(change):
    with pytest.raises(ScratchpadError, match="from_state"):
        change(Scratchpad()).to_update()


def test_from_state_reads_attributes_and_other_keys():
    @dataclass
    class State:
        private: dict

    state = State(**Scratchpad().add_note("a").to_input(state_key="private"))
    pad = Scratchpad.from_state(state, state_key="private")
    assert pad.notes == ["a"]
    assert list(pad.to_update()) == ["private"]
    for wrong in (state, state.private, None):
        with pytest.raises(ScratchpadError, match="whole state"):
            Scratchpad.from_state(wrong)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pad: pickle.loads(pickle.dumps(pad))])
def test_a_copy_is_a_branch_that_merges_back(clone):
    first = Scratchpad().increment("n").set("k", "old")
    second = clone(first)
    first.increment("n").set("k", "new")
    second.increment("n")
    merged = merge_scratchpad(first.to_update()["scratchpad"], second.to_update()["scratchpad"])
    assert pad_of({"scratchpad": merged}).snapshot() == {"n": 3, "k": "new"}


def test_threads_can_share_a_pad():
    pad = Scratchpad()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: pad.increment("n").append("l", i).add_note(str(i)), range(2000)))
    assert (pad.get("n"), sorted(pad.get("l")), len(pad.notes)) == (2000, [*range(2000)], 2000)


class Stalling(str):
    """A key that stops its thread, the first time that it is looked up, until it is released."""

    def __new__(cls, text):
        key = super().__new__(cls, text)
        key.reached, key.released = threading.Event(), threading.Event()
        return key

    def __hash__(self):
        self.reached.set()
        self.released.wait(10)
        return super().__hash__()


@pytest.mark.parametrize(
    "use",
    [
        lambda pad: pad.set("k", 2),
        lambda pad: pad.get("k"),
        lambda pad: pad.has("k"),
        lambda pad: pad.notes,
        lambda pad: pad.conflicts,
        *(Scratchpad.keys, Scratchpad.snapshot, Scratchpad.to_text, Scratchpad.to_json),
        *(Scratchpad.to_input, Scratchpad.to_update, len, copy.deepcopy),
    ],
)
def test_a_thread_waits_while_another_is_inside_the_pad(use):
    pad, key = Scratchpad().set("k", 1), Stalling("k")
    with ThreadPoolExecutor(2) as pool:
        pool.submit(pad.get, key)
        assert key.reached.wait(10)
        second = pool.submit(use, pad)
        finished_early = wait([second], timeout=0.05).done
        key.released.set()
        second.result()
    assert not finished_early


def test_memory_follows_live_content():
    pad = Scratchpad().add_note("a")
    tracemalloc.start()
    for i in range(3000):
        pad.set("k", i).increment("n", 0.5).edit_note(1, str(i))
        pad.extend_list("queue", [i, -i]).remove("queue", i).remove("queue", -i)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 50_000


KEYS = st.sampled_from("abc")
SMALL = st.integers(0, 3)
VALUES = st.none() | SMALL | st.text(max_size=2) | st.lists(SMALL, max_size=4)


class AgainstADictAndAList(RuleBasedStateMachine):
    """The pad, and the state that it is committed to now and then, both follow a plain model."""

    def __init__(self):
        super().__init__()
        self.pad, self.state, self.values, self.notes = Scratchpad(), None, {}, []

    @rule(key=KEYS, value=VALUES)
    def set(self, key, value):
        self.pad.set(key, value)
        self.values[key] = copy.copy(value)

    @rule(key=KEYS)
    def delete(self, key):
        self.pad.delete(key)
        self.values.pop(key, None)

    @rule(key=KEYS, item=SMALL, how=st.sampled_from(["append", "prepend", "extend_list", "remove"]))
    def change_list(self, key, item, how):
        current = self.values.get(key)
        argument = [item, 0] if how == "extend_list" else item
        if current is not None and not isinstance(current, list):
            with pytest.raises(ScratchpadError):
                getattr(self.pad, how)(key, argument)
            return
        getattr(self.pad, how)(key, argument)
        if how == "remove":
            if current and item in current:
                current.remove(item)
        elif how == "prepend":
            self.values[key] = [item, *(current or [])]
        else:
            self.values[key] = (current or []) + (argument if how == "extend_list" else [item])

    @rule(key=KEYS, by=SMALL | st.sampled_from([0.1, -0.7]))
    def increment(self, key, by):
        if isinstance(self.values.get(key, 0), int | float):
            self.pad.increment(key, by)
            self.values[key] = self.values.get(key, 0) + by
        else:
            with pytest.raises(ScratchpadError):
                self.pad.increment(key, by)

    @rule(text=st.text(max_size=2))
    def add_note(self, text):
        self.pad.add_note(text)
        self.notes.append(text)

    @precondition(lambda self: self.notes)
    @rule(at=SMALL, text=st.none() | st.text(max_size=2))
    def edit_or_delete_note(self, at, text):
        at %= len(self.notes)
        if text is None:
            self.pad.delete_note(at + 1)
            del self.notes[at]
        else:
            self.pad.edit_note(at + 1, text)
            self.notes[at] = text

    @precondition(lambda self: len(self.pad) > 4)
    @rule()
    def clear(self):
        self.pad.clear()
        self.values, self.notes = {}, []

    @rule(reopen=st.booleans())
    def commit(self, reopen):
        self.state = merge_scratchpad(self.state, self.pad.to_input()["scratchpad"])
        committed = pad_of({"scratchpad": self.state})
        assert committed == self.pad
        assert committed.conflicts == []
        if reopen:
            self.pad = pad_of({"scratchpad": self.state})

    @invariant()
    def matches(self):
        assert (self.pad.snapshot(), self.pad.notes) == (self.values, self.notes)


TestAgainstADictAndAList = AgainstADictAndAList.TestCase
