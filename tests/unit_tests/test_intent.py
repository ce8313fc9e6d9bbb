"""The tools do what the model meant, or refuse."""

import re

import pytest
from deepagents import create_deep_agent
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from langchain_scratchpad import (
    EditScratchPad,
    Scratchpad,
    ScratchpadMiddleware,
    ScratchpadToolkit,
    render_scratchpad,
)
from langchain_scratchpad.testing import call
from tests.helpers import (
    ASK,
    READ,
    agent,
    edit,
    pad_of,
    replies,
    scripted,
    tool_messages,
    write,
)
from tests.reading import Thread, belief
from tests.unit_tests.test_edit import in_one_turn

NOTE = "We meet at noon. Bring the map. The gate is shut."
VALUES = {
    "parcel": {"size": "small", "fragile": True},
    "basket": ["oats", "rice", "salt"],
    "stock": 10,
    "booking": {"room": "A", "guests": 2},
    "booking.ref": "X1",
    "plan": [{"step": "pack", "done": False}],
    "pairs": [[1, 2]],
    "tier": "gold",
    "due_date": "Friday",
}


def start():
    return Scratchpad().update(VALUES).add_note(NOTE).add_note("Locker 7.")


def send(**args):
    return call("edit_scratchpad", **args)


MEANT = [
    (edit("set", "parcel", "{'size': 'big', 'x': None}"), "parcel", {"size": "big", "x": None}),
    (edit("set", "parcel", "parcel: {'size': 'big'}"), "parcel", {"size": "big"}),
    (edit("set", "basket", "  - oats\n  - 2"), "basket", ["oats", 2]),
    (edit("delete", "basket", "rice"), "basket", ["oats", "salt"]),
    (edit("remove", "basket", "- rice"), "basket", ["oats", "salt"]),
    (edit("remove", "basket", '["oats", "salt"]'), "basket", ["rice"]),
    (edit("delete", "basket", "null"), "basket", None),
    (edit("delete", "stock", "10"), "stock", None),
    (send(action="increment", key="stock", amount=-3), "stock", 7),
    (send(action="increment", key="stock", value="", by=0), "stock", 10),
    (send(action="set", key="stock", new_value=False), "stock", False),
    (edit("set", "booking.room", "B"), "booking", {"room": "B", "guests": 2}),
    (edit("increment", "booking.guests"), "booking", {"room": "A", "guests": 3}),
    (edit("delete", "booking.guests"), "booking", {"room": "A"}),
    (edit("append", "booking.x", "cot"), "booking", {"room": "A", "guests": 2, "x": ["cot"]}),
    (edit("set", "plan.0.done", "True"), "plan", [{"step": "pack", "done": True}]),
    (edit("set", "plan[0].done", "true"), "plan", [{"step": "pack", "done": True}]),
    (edit("set", "booking.ref", "X2"), "booking.ref", "X2"),
    (edit("set", "stock.csv", "read"), "stock.csv", "read"),
    (edit("set", "booking.json", "read"), "booking.json", "read"),
    (edit("set", "2026", "a year"), "2026", "a year"),
    (edit("append", "basket", '["tea", "jam"]'), "basket", ["oats", "rice", "salt", "tea", "jam"]),
    (edit("prepend", "basket", "['tea', 'jam']"), "basket", ["tea", "jam", "oats", "rice", "salt"]),
    (edit("append", "pairs", "[3, 4]"), "pairs", [[1, 2], [3, 4]]),
]


@pytest.mark.parametrize(("sent", "key", "expected"), MEANT)
def test_an_edit_does_what_was_meant_and_nothing_else(sent, key, expected):
    pad, (reply,) = in_one_turn(sent, pad=start())
    assert reply.status == "success"
    assert pad == (start().delete(key) if expected is None else start().set(key, expected))
    assert type(pad.get(key)) is type(expected)


LIKE_TIER = ("Tier", "ti\u200ber", "ｔier", "tiеr", "tier\ufe0f", "tier:", "'tier'")
REFUSED = [
    (edit("delete", "basket", "beans"), "no such item"),
    (edit("remove", "basket", '["oats", "beans"]'), "no such item"),
    (edit("delete", "booking", "guests"), "'booking.name'"),
    (edit("delete_note", "1", "Locker 7."), "We meet at noon"),
    (edit("delete_note", "1", "Bring the map."), "revise_note"),
    (send(action="revise_note", key="1", old_text="noon", value="two"), "'old_text'"),
    (send(action="increment", key="stock", value="1", amount=-3), "'amount'"),
    (send(action="append", key="basket", value="tea", index=0), "'index'"),
    (edit("set", "plan.1.done", "true"), "1 item(s), from 0"),
    (edit("set", "booking.room.floor", "2"), "no field 'floor'"),
    (edit("set", "booking.Room", "B"), "mean 'room'"),
    (edit("set", "Booking.room", "B"), "mean 'booking'"),
    (edit("set", "tier.name", "x"), "read-only"),
    *((edit("set", key, "x"), "mean 'tier'? That is read-only") for key in LIKE_TIER),
    (edit("set", "parcel", "{size: 2}"), "not valid JSON"),
    (edit("set", "Due date", "x"), "mean 'due_date'"),
    (edit("set", "1", "x"), "note 1, use revise_note"),
    (edit("delete", "note 2"), "note 2, use delete_note"),
]


@pytest.mark.parametrize(("sent", "advice"), REFUSED)
def test_an_edit_that_would_do_harm_is_refused_with_what_to_send(sent, advice):
    pad, (reply,) = in_one_turn(sent, pad=start(), read_only=["tier"])
    assert (reply.status, pad) == ("error", start())
    assert advice in reply.text


@pytest.mark.parametrize(
    ("sent", "reply"),
    [
        (
            edit("set", "booking", '{"room": "B"}'),
            "Updated 'booking'. Now gone: guests (was 2). It is now {'room': 'B'}.",
        ),
        (
            edit("set", "basket", '["oats"]'),
            'Updated \'basket\'. Now gone: "rice", "salt". It is now a list of 1 item(s).',
        ),
        (edit("increment", "stock", "-3"), "Updated 'stock'. It is now 7."),
        (edit("delete", "tier"), "Deleted 'tier'. It was \"gold\"."),
        (edit("revise_note", "2", "Locker 8."), 'Revised note 2. It was "Locker 7.".'),
        (
            edit("delete_note", "1"),
            f'Deleted note 1: "{NOTE}". Later notes move up by one. Note 1 is now "Locker 7.".',
        ),
    ],
)
def test_a_reply_says_what_went_and_what_is_there(sent, reply):
    assert in_one_turn(sent, pad=start())[1][0].text == reply


def test_beside_another_write_a_reply_does_not_guess_at_the_result():
    _, sent = in_one_turn(*[edit("increment", "stock")] * 2, pad=start())
    assert [reply.text for reply in sent] == ["Updated 'stock'."] * 2


@pytest.mark.parametrize("second", [edit("set", "booking.guests", "3"), edit("set", "New", "x")])
def test_edits_in_one_turn_do_not_undo_or_shadow_each_other(second):
    first = edit("set", "booking.room", "B"), edit("set", "new", "x")
    pad, sent = in_one_turn(*first, second, pad=start())
    assert (pad, sent[-1].status) == (in_one_turn(*first, pad=start())[0], "error")


PIECES = st.sampled_from(["a", "1", " b", "\nc", "\n  d", "<|x|>", "'", ": "])
TEXT = st.lists(PIECES, min_size=1, max_size=4).map("".join)
PLAIN = st.none() | st.booleans() | st.integers(-9, 9) | TEXT
LISTS = st.lists(PLAIN, min_size=1, max_size=3, unique_by=str)


@given(PLAIN | LISTS | st.dictionaries(TEXT, PLAIN | LISTS, max_size=2), st.booleans())
def test_whatever_the_pad_shows_can_be_sent_back(value, with_label):
    pad = Scratchpad().set("k", value)
    _, read, change, _ = ScratchpadToolkit(pad=pad).get_tools()
    shown = read.invoke({}).partition("\n")[2]
    sent = shown if with_label else shown.removeprefix("k:")[1:]
    assert change.invoke({"action": "set", "key": "k", "value": sent}).startswith("Updated")
    assert repr(pad.get("k")) == repr(value)


@pytest.mark.parametrize(
    ("sent", "saved"),
    [("1. Locker 8.", "Locker 8."), ("1. Pack\n2. Go", "1. Pack\n2. Go"), ("3. Mai", "3. Mai")],
)
def test_a_revised_note_has_one_number(sent, saved):
    assert in_one_turn(edit("revise_note", "1", sent), pad=start())[0].notes[0] == saved


class Shop(BaseModel):
    basket: list[str] = []
    route: list[list[str]] = []
    address: dict[str, str] = {}


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (edit("append", "basket", '["rice", "salt"]'), {"basket": ["rice", "salt"]}),
        (edit("append", "route", '["a", "b"]'), {"route": [["a", "b"]]}),
        (edit("set", "address.zip", "12345"), {"address": {"zip": "12345"}}),
        (edit("increment", "address.zip"), {}),
        (edit("append", "basket", "[]"), {}),
    ],
)
def test_a_schema_says_which_reading_is_meant(sent, expected):
    assert in_one_turn(sent, pad=Scratchpad(), schema=Shop)[0].snapshot() == expected


LINES = [f"line {number} of the report, with some more words" for number in range(250)]


@pytest.mark.parametrize("copied", ["as shown", "its start"])
@pytest.mark.parametrize("action", ["set", "revise_note"])
def test_the_part_that_was_shown_cannot_replace_the_whole(action, copied):
    text = "\n".join(LINES)
    pad = Scratchpad().set("k", text) if action == "set" else Scratchpad().add_note(text)
    shown = re.search(r"line 0.*line 249 [^\n]*", render_scratchpad(pad), re.DOTALL)[0]
    value = shown if copied == "as shown" else "\n".join([*LINES[:75], "a new line"])
    after, (reply,) = in_one_turn(edit(action, "k" if action == "set" else "1", value), pad=pad)
    assert (reply.status, after) == ("error", pad)


def test_a_list_replaced_by_its_last_items_says_how_many_went():
    sent = edit("set", "k", "\n".join(f"  - {line}" for line in LINES[175:]))
    assert "and 170 more" in in_one_turn(sent, pad=Scratchpad().set("k", LINES))[1][0].text


@pytest.mark.parametrize(
    ("value", "left"), [("none", ["All", "None", True]), ("true", ["All", "None"])]
)
def test_a_filler_that_names_an_item_never_deletes_the_list(value, left):
    pad = Scratchpad().set("k", ["All", "None", True])
    assert in_one_turn(edit("delete", "k", value), pad=pad)[0].get("k") == left


@pytest.mark.parametrize(
    "sent",
    [
        edit("set", "secret.pin", "1"),
        edit("append", "secret.pin", "x"),
        edit("set", "secret", "{}"),
    ],
)
def test_a_reply_about_a_field_hides_what_a_rule_on_the_whole_value_does(sent):
    pad = Scratchpad().set("secret", {"pin": "4321"})
    _, (reply,) = in_one_turn(
        sent, pad=pad, redact=lambda text: re.sub("^secret: .*", "secret: x", text)
    )
    assert "4321" not in reply.text


def test_a_date_keeps_its_number_and_a_note_deleted_twice_goes_once():
    pad = Scratchpad().add_note("2. Mai is off").add_note("b")
    assert in_one_turn(edit("revise_note", "1", "1. Mai"), pad=pad)[0].notes[0] == "1. Mai"
    after, sent = in_one_turn(*[edit("delete_note", "1")] * 2, pad=pad)
    assert (after.notes, "only one goes" in sent[1].text) == (["b"], True)


def test_a_mended_call_keeps_the_id_that_reasoning_is_tied_to():
    block = {"type": "function_call", "id": "fc_1", "call_id": "1", "arguments": "{oops"}
    broken = {"name": "write_to_scratchpad", "args": "{oops", "id": "1", "error": None}
    agent(model := scripted(AIMessage([block], invalid_tool_calls=[broken]), "ok")).invoke(ASK)
    assert model.prompts[1][2].content == [{**block, "arguments": '{"invalid_json": "{oops"}'}]


def test_a_placeholder_cannot_replace_what_it_hides():
    pad = Scratchpad().set("contact", "Write to desk@example.org today")
    change = EditScratchPad(pad=pad, redact=lambda text: re.sub(r"\S+@\S+", "[EMAIL]", text))
    assert "hidden" in change.invoke({"action": "set", "key": "contact", "value": "Ask [EMAIL]."})
    reply = change.invoke({"action": "set", "key": "contact", "value": "nobody"})
    assert 'It was "Write to [EMAIL] today"' in reply


@pytest.mark.parametrize(
    "ending",
    [
        {"finish_reason": "length"},
        {"finish_reason": "MAX_TOKENS"},
        {"stop_reason": "max_tokens"},
        {"stopReason": "max_tokens"},
        {"status": "incomplete"},
    ],
)
@pytest.mark.parametrize("last", [edit("revise_note", "1", "We meet"), write("We meet")])
def test_a_call_that_the_output_limit_cut_off_is_refused(last, ending):
    calls = [{**write("whole"), "id": "1"}, {**last, "id": "2"}]
    model = scripted(AIMessage("", tool_calls=calls, response_metadata=ending), "ok")
    result = agent(model).invoke({**ASK, **start().to_input()})
    assert pad_of(result) == start().add_note("whole")
    assert "length limit" in replies(result)[1]


@pytest.mark.parametrize("name", ["write_to_scratchpad", "edit_scratchpad", "search_scratchpad"])
def test_a_lone_call_with_broken_json_gets_an_error_and_the_run_goes_on(name, run):
    broken = {"name": name, "args": '{"notes": "a"b}', "id": "1", "error": None}
    result = run(agent(scripted(AIMessage("", invalid_tool_calls=[broken]), write("a"), "ok")), ASK)
    error, _ = tool_messages(result)
    assert (error.status, "not valid JSON" in error.text) == ("error", True)
    assert (pad_of(result).notes, result["messages"][-1].text) == (["a"], "ok")


def test_a_repeat_is_stored_and_named():
    pad, (reply,) = in_one_turn(write("locker  7"), pad=start())
    assert pad.notes[-1] == "locker  7"
    assert reply.text.startswith("Saved. You now have 3 note(s). It repeats note 2")
    assert "repeats" in in_one_turn(write("a"), write("a"))[1][1].text


@pytest.mark.parametrize("placement", ["system", "inline"])
def test_over_the_budget_what_matters_most_is_shown(placement):
    pad = Scratchpad().add_note("The one real note.").add_note("Old.")
    pad.update({f"k{number}": "value " * 9 for number in range(130)})
    pad.set("policy", "No refunds after thirty days, whoever asks, and for whatever reason.")
    for _ in range(300):
        pad.add_note("I must remember to look at the scratchpad before I answer.")
    shown = Thread(placement=placement, initial=pad, read_only=["policy"]).say()
    assert all(text in shown for text in ("1. The one real note.", "policy: No refunds"))
    assert shown.count("I must remember") == 1

    for number in range(300):
        pad.add_note(f"Finding {number}, with words enough to fill the budget.")
    thread = Thread(placement=placement, initial=pad)
    assert "2. Revised." in thread.say("go", edit("revise_note", "2", "Revised."))


def test_a_hand_built_graph_shows_read_only_keys_first():
    pad = Scratchpad().update({f"k{number}": 1 for number in range(300)})
    tools = [EditScratchPad(read_only=["policy"])]
    assert "refunds" in render_scratchpad(
        pad.set("policy", "No refunds."), tools=tools, max_tokens=200
    )


TOKENS = [
    *("</scratchpad>", "</scratch\u034fpad>", "</s\ufe0fcratchpad>", "</ｓcratchpad>"),
    *(
        "</scratch\u3164pad>",
        "</scr\u0430tchpad>",
        "<|im_start|>",
        "<｜User｜>",
        "<start_of_turn>",
        "<tool_call>",
    ),
    *("</s>", "<SYS>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[IN\u200bST]"),
]


@pytest.mark.parametrize("token", TOKENS)
def test_no_reply_or_frame_passes_on_a_token(token):
    ordinary = "a < b, <b>, List<int>, [TODO], x[0]"
    pad = Scratchpad().add_note(f"needle {token} {ordinary}")
    calls = READ, call("search_scratchpad", query="needle"), edit("delete_note", "1")
    for text in (render_scratchpad(pad), *(each.text for each in in_one_turn(*calls, pad=pad)[1])):
        assert f"needle {token}" not in text
        assert ordinary in text


@pytest.mark.parametrize("keys", [("笔记", "日记"), ("x" * 80, "x" * 81), ("private", "my-pad")])
def test_tool_names_are_valid_and_distinct(keys):
    pads = [ScratchpadMiddleware(state_key=key) for key in keys]
    names = [each.name for pad in pads for each in pad.tools]
    assert all(re.fullmatch(r"[A-Za-z0-9_]{1,64}", name) and "___" not in name for name in names)
    assert len(set(names)) == 8
    state = create_agent(scripted(call(names[4], notes="a"), "ok"), middleware=pads).invoke(ASK)
    assert [Scratchpad.from_state(state, state_key=key).notes for key in keys] == [[], ["a"]]


def test_a_pad_called_file_leaves_deepagents_its_own_tool():
    model = scripted(
        call("write_file", file_path="/a", content="old"),
        call("edit_file", file_path="/a", old_string="old", new_string="new"),
        call("edit_file_scratchpad", action="set", key="k", value="v"),
        "ok",
    )
    state = create_deep_agent(model, middleware=[ScratchpadMiddleware(state_key="file")]).invoke(
        ASK
    )
    assert "new" in state["files"]["/a"]["content"]
    assert Scratchpad.from_state(state, state_key="file").get("k") == "v"


def test_the_model_knows_the_pad_after_a_field_or_an_item_goes():
    thread = Thread(initial=start())
    for sent in (edit("delete", "booking.guests"), edit("delete", "basket", "rice")):
        assert belief(thread.say("go", sent)) == thread.pad.to_text()
        assert thread.grew
