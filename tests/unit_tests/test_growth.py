"""The shortcuts that keep large pads linear give what the long way does."""

import contextlib
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from langchain_scratchpad import Scratchpad, ScratchpadError, ScratchpadValue, render_scratchpad
from langchain_scratchpad import merge_scratchpad as merge
from tests.helpers import edit, pad_of
from tests.unit_tests.test_edit import in_one_turn
from tests.unit_tests.test_merge import CHANGES


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(CHANGES[:-1]), min_size=1, max_size=3), max_size=10))
def test_a_large_pad_merges_and_reads_as_a_small_one(steps):
    ballast = Scratchpad()
    for number in range(250):
        ballast.append("ballast", number)
    small = merge(ScratchpadValue(), Scratchpad().add_note("first").to_input()["scratchpad"])
    small = merge(small, pad_of({"scratchpad": small}).set("z", 0).to_update()["scratchpad"])
    extra = ballast.to_input()["scratchpad"]
    small = merge(small, {**extra, "ops": [], "retired": [extra["ops"][-1][0]]})

    def read(value):
        pad = pad_of({"scratchpad": value})
        return pad.notes, pad.get("a", "unset"), pad.conflicts

    for branches in steps:
        large, before = merge(small, extra), read(small)
        for change in branches:
            pad = pad_of({"scratchpad": large})
            with contextlib.suppress(ScratchpadError):
                change(pad)
            small = merge(small, pad.to_update()["scratchpad"])
        assert read(large) == before
        assert read(merge(small, extra)) == read(small)


@pytest.mark.parametrize("position", [lambda n: 1, lambda n: 2, lambda n: n // 2 + 1, lambda n: n])
def test_a_log_may_put_notes_anywhere(position, tmp_path):
    expected, lines = ["a", "b"], [{"value": "a"}, {"value": "b"}]
    for text in map(str, range(300)):
        number = position(len(expected))
        expected.insert(number - 1, text)
        lines.append({"value": text, "number": number})
    log = tmp_path / "log"
    log.write_text(
        "\n".join(json.dumps({"ts": 1, "op": "add_note", "key": "", **each}) for each in lines)
    )
    pad = Scratchpad.replay(log).add_note("last")
    assert pad.notes == pad_of(pad.to_input()).notes == [*expected, "last"]


def test_remove_takes_the_first_equal_item_from_either_end():
    pad = Scratchpad().set("k", [[1], 1.0, {"a": [2]}, "1"]).remove("k", 9).prepend("k", True)
    pad.append("k", 1).remove("k", 1).remove("k", {"a": [2.0]})
    assert repr(pad.get("k")) == repr(pad_of(pad.to_input()).get("k")) == "[[1], 1.0, '1', 1]"


ITEMS = st.sampled_from([0, False, 1, 1.0, "1", None, [], {}, [1], {"a": [1]}])


@given(
    st.lists(ITEMS), st.lists(st.tuples(st.sampled_from(["append", "prepend", "remove"]), ITEMS))
)
@example([0, 1], [("remove", "1"), ("remove", "1"), ("prepend", 1), ("remove", 1)])
def test_the_first_removal_and_later_ones_take_what_a_plain_list_would(expected, changes):
    pad = Scratchpad().set("k", expected)
    for action, item in changes:
        getattr(pad, action)("k", item)
        if action != "remove":
            expected.insert(0 if action == "prepend" else len(expected), item)
        elif item in expected:
            expected.remove(item)
        assert repr(pad.get("k")) == repr(expected)


@given(st.lists(st.tuples(st.sampled_from(CHANGES[-4:-1]), st.booleans()), max_size=8))
def test_a_large_pad_lists_its_own_notes_whatever_was_listed_before(changes):
    pad = Scratchpad()
    for number in range(250):
        pad.add_note(f"n{number}")
    start = pad.to_input()
    for change, starts_again in changes:
        pad = change(pad_of(start) if starts_again else pad)
        assert pad.to_text() == "\n".join(f"{n}. {text}" for n, text in enumerate(pad.notes, 1))


class Bounded(BaseModel):
    items: list[int] = Field([], max_length=25)


@pytest.mark.parametrize(("schema", "kept"), [(None, 40), (Bounded, 25)])
def test_many_parallel_appends_land_in_order_within_the_schema(schema, kept):
    calls = [edit("append", "items", str(number)) for number in range(40)]
    pad, sent = in_one_turn(*calls, schema=schema)
    assert pad.get("items") == list(range(kept))
    assert [reply.status for reply in sent] == ["success"] * kept + ["error"] * (40 - kept)


@pytest.mark.parametrize("kind", ["keys", "notes"])
def test_the_counter_is_given_no_more_for_a_pad_ten_times_the_size(kind):
    def characters_counted(size):
        counted, pad = [], Scratchpad()
        for number in range(size):
            text = f"{number} " + "word " * 10 * size
            pad.set(f"k{number}", text) if kind == "keys" else pad.add_note(text)
        render_scratchpad(
            pad, token_counter=lambda text: counted.append(len(text)) or len(text) // 4
        )
        return sum(counted)

    assert characters_counted(600) < 1.5 * characters_counted(60)
