from typing import Literal

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from pydantic import BaseModel, Field, SecretStr, StrictInt, field_validator, model_validator

from langchain_scratchpad import (
    EditScratchPad,
    Scratchpad,
    ScratchpadError,
    ScratchpadMiddleware,
    ScratchpadToolkit,
    reply_with_pad,
)
from langchain_scratchpad.testing import call
from tests.helpers import ASK, agent, edit, pad_of, replies, scripted, tool_messages, write

VALUES = {"list": ["a", 1, "2"], "n": 5, "text": "t"}


def start():
    return Scratchpad().update(VALUES).add_note("one").add_note("two")


def in_one_turn(*calls, pad=None, tools=(), **options):
    pad = start() if pad is None else pad
    result = agent(scripted(list(calls), "ok"), tools, **options).invoke({**ASK, **pad.to_input()})
    return pad_of(result), tool_messages(result)


@pytest.mark.parametrize(
    ("action", "key", "value", "expected"),
    [
        ("set", "k", "plain text", "plain text"),
        ("set", "k", "42", 42),
        ("set", "k", 42, 42),
        ("set", "k", '"42"', "42"),
        ("set", "k", "1.10", "1.10"),
        ("set", "k", "007", "007"),
        ("set", "k", "NaN", "NaN"),
        ("set", "k", "1" * 30, "1" * 30),
        ("set", "k", "[" * 5000, "[" * 5000),
        ("set", "k", '{"a": [true]}', {"a": [True]}),
        (" SET ", "k", ["x"], ["x"]),
        ("append", "list", "b", ["a", 1, "2", "b"]),
        ("prepend", "list", "0", [0, "a", 1, "2"]),
        ("remove", "list", "1", ["a", "2"]),
        ("remove", "list", "2", ["a", 1]),
        ("increment", "n", "", 6),
        ("increment", "n", "+2", 7),
        ("increment", "n", "-0.50", 4.5),
        ("delete", "n", None, None),
    ],
    ids=lambda each: str(each)[:12],
)
def test_keyed_edits(action, key, value, expected):
    pad, (reply,) = in_one_turn(edit(action, key, value))
    assert (reply.status, pad.get(key)) == ("success", expected)


def test_note_numbers_mean_what_the_model_saw():
    pad, _ = in_one_turn(edit("delete_note", 1), edit("revise_note", "#2", "TWO"), write("three"))
    assert pad.notes == ["TWO", "three"]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (call("edit_scratchpad"), "one of set, append"),
        (edit("shout", "k"), "one of set, append"),
        (edit("set", "", "v"), "`key`"),
        (edit("set", "k" * 201, "v"), "`key`"),
        (edit("set", "$scratchpad", "v"), "reserved"),
        (edit("set", "k"), "needs a `value`"),
        (edit("set", "k", "x" * 20_001), "Shorten"),
        (edit("append", "text", "v"), "not a list"),
        (edit("increment", "text"), "not a number"),
        (edit("increment", "n", "many"), "by a number"),
        (edit("remove", "list", "z"), "no such item"),
        (edit("delete", "k"), "no key"),
        (edit("revise_note", "3", "v"), "1 to 2"),
        (edit("delete_note", "one"), "note's number"),
    ],
)
def test_a_mistake_is_a_short_error_that_changes_nothing(mistake, advice):
    pad, (reply,) = in_one_turn(mistake)
    assert (reply.status, pad) == ("error", start())
    assert advice in reply.text
    assert len(reply.text) < 200


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([("append", "x"), ("append", "y"), ("prepend", "w")], ["w", "x", "y"]),
        ([("increment", "0.1"), ("increment", "0.2")], 0.1 + 0.2),
        ([("set", "1"), ("set", "2"), ("increment", "3")], 5),
        ([("set", "[1]"), ("append", "2")], [1, 2]),
    ],
)
def test_edits_of_one_key_in_one_turn_apply_in_order(calls, expected):
    pad, sent = in_one_turn(*(edit(action, "k", value) for action, value in calls))
    assert ({reply.status for reply in sent}, pad.get("k")) == ({"success"}, expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (edit("set", "k", "secret"), edit("append", "k", "x")),
        (edit("append", "list", "secret"), edit("set", "list", "text")),
        (edit("increment", "n"), edit("delete", "n")),
        (edit("set", "list", '["a"]'), edit("remove", "list", "a")),
        (edit("revise_note", "1", "secret"), edit("delete_note", "1")),
    ],
)
def test_an_edit_that_an_earlier_one_would_defeat_is_refused(first, second):
    pad, (_, refusal) = in_one_turn(first, second)
    assert pad == in_one_turn(first)[0]
    assert refusal.status == "error"
    assert "Send this edit again" in refusal.text
    assert "secret" not in refusal.text


class Source(BaseModel):
    title: str


class Plan(BaseModel):
    goal: str
    stage: Literal["draft", "final"] = "draft"
    zip_code: str = Field("", alias="zipCode", description="Where to ship.")
    budget: float = Field(0, le=10)
    pages: list[int] = Field([], max_length=2)
    sources: list[Source] = []

    @field_validator("goal")
    @classmethod
    def short(cls, goal):
        if len(goal) > 9:
            raise ValueError("too wordy")
        return goal

    @model_validator(mode="after")
    def final_needs_pages(self):
        if self.stage == "final" and not self.pages:
            raise ValueError("a final plan needs pages")
        return self


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (edit("set", "zip_code", "12345"), "12345"),
        (edit("set", "budget", "2.50"), 2.5),
        (edit("append", "pages", '"3"'), [3]),
        (edit("append", "sources", '{"title": "T"}'), [{"title": "T"}]),
    ],
)
def test_a_schema_gives_values_their_types_on_a_partly_filled_pad(change, expected):
    pad, _ = in_one_turn(change, schema=Plan)
    assert pad.get(change["args"]["key"]) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (edit("set", "other", "1"), "The keys are: budget, goal"),
        (edit("set", "stage", "done"), "'draft' or 'final'"),
        (edit("set", "stage", "final"), "needs pages"),
        (edit("set", "goal", "far too many words"), "too wordy"),
        (edit("increment", "budget", "11"), "less than or equal to 10"),
        (edit("append", "pages", "x"), "valid integer"),
        (edit("delete", "goal"), "required"),
    ],
)
def test_a_schema_refuses_what_does_not_fit(change, cause):
    before = Scratchpad().set("goal", "g")
    pad, (reply,) = in_one_turn(change, pad=before, schema=Plan)
    assert (reply.status, pad) == ("error", before)
    assert cause in reply.text


def test_parallel_edits_cannot_get_around_a_schema():
    pad, sent = in_one_turn(*(edit("append", "pages", n) for n in "123"), schema=Plan)
    assert (pad.get("pages"), sent[2].status) == ([1, 2], "error")


@pytest.mark.parametrize("tools", [[], ScratchpadToolkit().get_tools()], ids=["own", "passed too"])
def test_the_guard_rails_hold_for_any_instance_of_the_tools(tools):
    calls = [
        *(edit(action, "list", "a") for action in ("set", "append", "remove", "delete")),
        edit("set", " n ", "1"),
        edit("set", "unknown", "1"),
        write("x" * 6),
        edit("revise_note", "1", "x" * 6),
    ]
    rails = {"read_only": ["list", "n"], "schema": Plan, "max_note_chars": 5}
    pad, sent = in_one_turn(*calls, tools=tools, **rails)
    assert (pad, {reply.status for reply in sent}) == (start(), {"error"})
    assert all("read-only" in reply.text for reply in sent[:5])

    pad, sent = in_one_turn(*map(write, "abc"), tools=tools, max_notes=4)
    assert (pad.notes, sent[2].status) == (["one", "two", "a", "b"], "error")


@pytest.mark.parametrize("passed_to", ["middleware", "agent"])
@pytest.mark.parametrize(
    ("outer", "own", "limit"), [(1, 9999, 1), (9999, 1, 1), (2, None, 2), (None, 2, 2)]
)
def test_the_stricter_limit_binds(outer, own, limit, passed_to):
    def limits(number):
        return {"max_notes": number, "max_note_chars": number} if number else {}

    tools = ScratchpadToolkit(**limits(own)).get_tools()
    model = scripted(write("x" * (limit + 1)), *map(write, "abc"), "ok")
    middleware = ScratchpadMiddleware(
        **limits(outer), tools=tools if passed_to == "middleware" else None
    )
    graph = create_agent(model, tools if passed_to == "agent" else [], middleware=[middleware])
    assert pad_of(graph.invoke(ASK)).notes == list("abc")[:limit]


@pytest.mark.parametrize("raised_on", ["middleware", "toolkit"])
def test_a_default_limit_yields_to_a_higher_one(raised_on):
    high = {"max_note_chars": 30_000}
    tools = ScratchpadToolkit(**(high if raised_on == "toolkit" else {})).get_tools()
    options = high if raised_on == "middleware" else {}
    pad, _ = in_one_turn(write("x" * 30_000), write("y" * 30_001), tools=tools, **options)
    assert pad.notes[2:] == ["x" * 30_000]


def test_a_toolkits_subclass_passes_its_own_defaults_to_the_tools():
    class Small(ScratchpadToolkit):
        max_notes: int = 1
        max_note_chars: int = 5
        read_only: frozenset[str] = frozenset({"goal"})

    pad = Scratchpad()
    note, _, change, _ = Small(pad=pad).get_tools()
    assert "the limit is 5" in note.invoke({"notes": "Too long."})
    assert note.invoke({"notes": "One."}).startswith("Saved.")
    assert "limited to 1 notes" in note.invoke({"notes": "Two."})
    assert "the limit is 5" in change.invoke(edit("set", "plan", "Too long.")["args"])
    assert "read-only" in change.invoke(edit("set", "goal", "Rest.")["args"])
    assert pad.to_dict() == {"values": {}, "notes": ["One."]}


class Frugal(BaseModel):
    budget: float = Field(0, ge=2)
    other: str = ""


def test_a_tools_schema_and_read_only_keys_bind_beside_the_middlewares():
    own = EditScratchPad(schema=Frugal, read_only=["other"])
    attempts = [edit("set", "budget", amount) for amount in ("1", "11", "5")]
    attempts += [edit("set", key, "x") for key in ("goal", "other", "stage")]
    model = scripted(*attempts, "ok")
    middleware = ScratchpadMiddleware(schema=Plan, read_only=["stage"], tools=[own])
    result = create_agent(model, middleware=[middleware]).invoke(ASK)
    assert pad_of(result).snapshot() == {"budget": 5}
    causes = ["equal to 2", "equal to 10", "Updated", "keys are: budget.", "read-only", "read-only"]
    assert [cause in text for cause, text in zip(causes, replies(result), strict=True)] == [
        True
    ] * 6
    assert "Where to ship." in model.prompts[0][0].text


class Whole(BaseModel):
    budget: StrictInt = 0


@pytest.mark.parametrize(("outer", "own"), [(Plan, Whole), (Whole, Plan)])
def test_a_value_that_two_schemas_accept_is_stored_whichever_has_which(outer, own):
    pad, _ = in_one_turn(
        edit("set", "budget", "3"), tools=[EditScratchPad(schema=own)], schema=outer
    )
    assert repr(pad.get("budget")) == "3"


def test_the_toolkit_shares_one_pad_and_tells_the_model_its_keys():
    pad = Scratchpad()
    tools = ScratchpadToolkit(pad=pad, schema=Plan, read_only=["goal"]).get_tools()
    add, read, change, search = tools
    add.invoke("a note")
    change.invoke({"action": "set", "key": "budget", "value": "3"})
    assert "read-only" in change.invoke({"action": "set", "key": "goal", "value": "g"})
    assert read.invoke({}) == "Your scratchpad notes:\n1. a note\nbudget: 3.0"
    assert search.invoke("note") == "Matches, best first:\n1. a note"
    assert "Where to ship." in change.description


def test_read_only_given_as_an_iterator_still_binds():
    pad, (reply,) = in_one_turn(edit("set", "n", "1"), read_only=iter(["n"]))
    assert (reply.status, pad) == ("error", start())


def test_read_only_given_as_one_string_is_refused():
    with pytest.raises(ScratchpadError, match=r"read_only=\['goal'\]"):
        EditScratchPad(read_only="goal")


class Loose(BaseModel):
    tags: set[int] = set()
    source: Source | None = None
    token: SecretStr | None = None
    low: int = 0
    high: int = 10

    @model_validator(mode="after")
    def in_order(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


def test_a_schema_never_alters_what_was_sent():
    source = {"title": "T", "page": 3}
    calls = edit("append", "tags", "1"), edit("set", "source", source), edit("set", "token", "abc")
    pad, _ = in_one_turn(*calls, pad=Scratchpad().set("tags", [5]), schema=Loose)
    assert pad.snapshot() == {"tags": [5, 1], "source": source, "token": "abc"}


def test_parallel_edits_cannot_get_around_a_rule_that_spans_keys():
    calls = edit("set", "low", "8"), edit("set", "high", "3")
    pad, sent = in_one_turn(*calls, pad=Scratchpad(), schema=Loose)
    assert (pad.snapshot(), sent[1].status) == ({"low": 8}, "error")


def test_entries_can_be_sent_back_as_they_are_shown():
    before = Scratchpad().update({"todo": [{"done": False}], "Step 1: plan": True})
    calls = edit("remove", "todo", "{'done': False}"), edit("set", '"Step 1: plan"', "False")
    assert in_one_turn(*calls, pad=before)[0].snapshot() == {"todo": [], "Step 1: plan": False}


def test_an_edit_after_someone_elses_write_comes_last_and_says_to_check():
    @tool
    def busy(runtime: ToolRuntime):
        """Write a lot."""
        pad = pad_of(runtime.state)
        for step in range(500):
            pad.append("steps", step)
        return reply_with_pad(runtime, "ok", pad.set("status", "busy"))

    pad, sent = in_one_turn(call("busy"), edit("set", "status", "done"), tools=[busy])
    assert pad.get("status") == "done"
    assert sent[1].text.endswith("so check the result.")


class Open(BaseModel, extra="allow"):
    count: int = 0


def test_a_schema_that_allows_extras_checks_only_its_own_keys():
    pad, _ = in_one_turn(edit("set", "count", "many"), edit("set", "other", "x"), schema=Open)
    assert (pad.get("count"), pad.get("other")) == (None, "x")
