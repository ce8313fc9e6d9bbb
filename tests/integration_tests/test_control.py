"""A user's control of what is remembered: seeing it, forgetting it, incognito runs and the TTL."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from langchain_core.messages import HumanMessage, add_notification_metadata
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langchain_scratchpad import Scratchpad, ScratchpadError, ScratchpadMiddleware
from langchain_scratchpad.testing import call
from tests.helpers import READ, edit, pad_of, replies, scripted, write
from tests.integration_tests.test_unfinished_turns import as_a_node
from tests.remembering import HOTEL, U1, WHICH_HOTEL, Assistant, Faulty, config
from tests.stores import open_async_store, open_store, rows

HINT = "My PIN hint is heron."


def test_a_conversation_comes_out_as_messages_that_go_back_in(store):
    assistant = Assistant(store, before=[HumanInTheLoopMiddleware({"book": True})])
    said = {"role": "user", "content": HOTEL[0], "name": "ann", "created_at": "2026-05-26T10:00Z"}
    assistant.say("t", [said], [call("book", place=each) for each in "xy"], HOTEL[1])
    decisions = [{"type": "approve"}, {"type": "reject", "message": "Too dear."}]
    assistant.graph.invoke(Command(resume={"decisions": decisions}), config("t"))

    first, *_, last = messages = assistant.pads.get_conversation(U1, "t")
    assert (first.type, first.name, first.text, last.text) == ("human", "ann", *HOTEL)
    assert {each.additional_kwargs["created_at"][:16] for each in messages} == {"2026-05-26T10:00"}
    assistant.pads.remember(U1, "copy", messages)
    one, other = (item.value["json"] for item in rows(store) if item.namespace[-1] == "turns")
    assert (one, "Too dear." in one, "BK-77" in one) == (other, True, True)
    assert assistant.pads.get_conversation(U1, "unknown") == []


def test_forgetting_a_conversation_takes_what_it_wrote_on_the_pad(store):
    assistant = Assistant(store)
    assistant.pads.commit(U1, Scratchpad().add_note("Vegan.").set("tags", ["old", "spent"]))
    writes = [write(HINT), edit("set", "hint", "heron"), edit("append", "tags", "heron")]
    assistant.say("pin", HINT, writes, edit("remove", "tags", "spent"))
    assistant.say("other", "Hello.", *(write(f"Note {number}.") for number in range(20)))
    assert assistant.pads.forget(U1, "pin") == 4
    pad = assistant.pads.get_pad(U1)
    assert (pad.snapshot(), len(pad.notes), "heron" in assistant.held) == (
        {"tags": ["old"]},
        21,
        False,
    )


@pytest.mark.parametrize("thread", [None, "t"])
def test_a_subagents_notes_go_with_the_conversation_that_asked_it(thread):
    store = InMemoryStore()
    pad = [ScratchpadMiddleware(namespace=U1)]
    subagent = create_agent(scripted(write(HINT), "ok"), middleware=pad, store=store)

    @tool
    def delegate() -> str:
        """Delegate."""
        return subagent.invoke({"messages": "Note it."}, config("own"))["messages"][-1].text

    assistant = Assistant(store, saver=None, tools=[delegate])
    assistant.say(thread, "Go.", call("delegate"))
    assert assistant.pads.get_pad(U1).notes == [HINT]
    assistant.pads.forget(U1, *assistant.pads.conversations(U1))
    assert assistant.pads.get_pad(U1).notes == []


def test_forgetting_a_text_removes_it_everywhere_and_nothing_else(store):
    assistant = Assistant(store)
    pad = Scratchpad().add_note("Vegan.").add_note(HINT).set("Heron", 1).set("who", {"a": "HERON"})
    pad.set("birds", ["owl", "heron"]).set("seen", ["heron", "jay"]).to_update()
    assistant.pads.commit(U1, pad.remove("seen", "heron"))
    assistant.pads.remember(U1, "long", [f"{'HERON' * (n % 2)} {n}." for n in range(30)])
    assistant.say("pin", HINT)
    assistant.say("asking", "What is my PIN hint?", "It is Heron.")
    assistant.say("asking", "Thanks.")

    assert assistant.pads.forget(U1, text="heRon") == 17 + 5
    assert "heron" not in (assistant.held + assistant.say("new", "My PIN hint?")).casefold()
    assert assistant.pads.get_pad(U1).to_dict() == {
        "values": {"birds": ["owl"], "seen": ["jay"]},
        "notes": ["Vegan."],
    }
    assert assistant.pads.conversations(U1) == ["long", "asking", "new"]
    assert len(assistant.pads.get_conversation(U1, "long")) == 15


def test_a_text_is_found_behind_json_escapes():
    assistant = Assistant()
    assistant.say("t", "Book.", call("book", place=json.dumps("José Müller")))
    assert assistant.pads.forget(U1, text="MÜLLER") == 1


def test_what_is_left_of_a_list_and_a_revised_note_still_go_with_their_conversation():
    assistant = Assistant()
    items = [edit("append", "pets", each) for each in ("heron", "owl")]
    assistant.say("first", "Note it.", [*items, write("PIN 41")])
    assistant.say("second", "Tidy it.", edit("revise_note", "1", "PIN 41."))
    assistant.pads.forget(U1, text="heron")
    assert assistant.pads.get_pad(U1).to_dict() == {
        "values": {"pets": ["owl"]},
        "notes": ["PIN 41."],
    }
    assistant.pads.forget(U1, "first")
    assert len(assistant.pads.get_pad(U1)) == 0


def test_a_turn_that_was_forgotten_while_it_ran_is_not_written_even_for_a_moment():
    assistant = Assistant(Faulty())

    def forget():
        assistant.pads.forget(U1, "t")
        assistant.store.fault, assistant.store.only = SystemExit(), "turns"
        return "Noted."

    assistant.say("t", "Hello.")
    assistant.say("t", HINT, forget)
    assert "heron" not in assistant.held.lower()


def test_the_turn_that_asks_to_forget_a_text_does_not_store_it():
    @tool
    def forget(text: str) -> int:
        """Forget a fact."""
        return assistant.pads.forget(U1, text=text)

    assistant = Assistant(tools=[forget])
    assistant.say("t", HINT)
    assistant.say("t", "Forget heron.", call("forget", text="heron"))
    assistant.say("t", "Thanks.")
    assert assistant.turns == [["Thanks.", "ok"]]


@pytest.mark.parametrize("given", [{}, {"conversation": "t", "text": "a"}, {"text": " "}])
def test_forget_takes_one_id_or_some_text(given):
    assistant = Assistant()
    assistant.say("t", "a b")
    with pytest.raises(ScratchpadError, match="text="):
        assistant.pads.forget(U1, **given)
    assert len(assistant.turns) == 1


async def test_all_of_it_works_async(new_location):
    async with open_async_store(new_location()) as store:
        assistant = Assistant(store)
        await assistant.asay("t", HINT, write(HINT))
        await assistant.asay("t", "Thanks.")
        assert await assistant.pads.aforget(U1, text="HERON") == 2
        left = await assistant.pads.aget_conversation(U1, "t")
        assert [each.text for each in left] == ["Thanks.", "ok"]


class Untouchable(InMemoryStore):
    def batch(self, ops):
        raise AssertionError(ops)


def test_an_incognito_run_leaves_the_store_alone_and_keeps_its_pad_in_the_thread(run):
    def nobody(runtime):
        raise AssertionError("An anonymous user has no namespace.")

    ours = ScratchpadMiddleware(
        window=2000, namespace=nobody, remember=True, incognito=True, initial={"tier": "free"}
    )
    model = scripted([write("a"), write("b")], READ, "ok")
    graph = create_agent(
        model, middleware=[ours], store=Untouchable(), checkpointer=InMemorySaver()
    )
    state = run(graph, {"messages": "Go."}, config("t"))
    assert pad_of(state).to_text() == "tier: free\n1. a\n2. b"
    assert "2. b" in replies(state)[-1]
    assert "other conversations" not in model.prompts[0][0].text


def test_incognito_is_decided_for_each_run_and_its_turns_are_never_stored_later():
    hidden = []
    assistant = Assistant(incognito=lambda runtime: bool(hidden))
    assistant.say("t", *HOTEL[:1], write("Vegan."), HOTEL[1])
    assistant.say("old", "My hotel points are 4100.")
    held = assistant.held

    hidden.append(True)
    shown = assistant.say("t", f"SECRET. {WHICH_HOTEL}", write("SECRET"))
    with pytest.raises(ZeroDivisionError):
        assistant.say("t", "SECRET", lambda: 1 / 0)
    assert ("4100" in shown, "1. Vegan." in shown, assistant.held) == (False, False, held)

    hidden.clear()
    shown = assistant.say("t", "Thanks.")
    assert ("1. Vegan." in shown, "1. SECRET" in shown) == (True, False)
    assert ("SECRET" in assistant.held, "Thanks." in assistant.held) == (False, True)


@pytest.mark.parametrize(
    "then", [[], [add_notification_metadata(HumanMessage("Due."), source="job")]]
)
def test_no_later_run_of_a_node_takes_up_an_incognito_turn(then):
    hidden = [True]
    assistant = as_a_node(incognito=lambda runtime: bool(hidden))
    assistant.say("t", "SECRET")
    hidden.clear()
    assistant.say("t", then)
    assert assistant.held == "[]"


@pytest.mark.parametrize("options", [{"incognito": True}, {"incognito": "no", "namespace": U1}])
def test_a_bad_incognito_is_refused_at_once(options):
    with pytest.raises(ScratchpadError, match="incognito"):
        ScratchpadMiddleware(**options)


# LangGraph's SQLite store writes an expiry in a way that Python 3.12 deprecates.
@pytest.mark.filterwarnings("ignore:The default datetime adapter")
@pytest.mark.parametrize("new_location", ["sqlite", "postgres"], indirect=True)
def test_a_sweep_takes_expired_conversations_and_leaves_the_pad(new_location):
    with open_store(new_location(), ttl={"default_ttl": -60 * 24}) as store:
        assistant = Assistant(store)
        assistant.say("t", HOTEL[0], write("Vegan."), HOTEL[1])
        assistant.pads.remember(U1, "old", HOTEL)
        assistant.pads.forget(U1, "other")
        store.sweep_ttl()
        assert [item.namespace[0] for item in rows(store)] == ["scratchpad"]


@pytest.mark.filterwarnings("ignore:The default datetime adapter")
def test_an_expired_turn_is_gone_before_any_sweep_and_its_conversation_goes_on(
    tmp_path, monkeypatch
):
    now, clock = time.time(), "langchain_scratchpad._conversations.items.time.time"
    with open_store(str(tmp_path / "db"), ttl={"default_ttl": 60}) as store:
        assistant = Assistant(store)
        assistant.say("t", *HOTEL)
        monkeypatch.setattr(clock, lambda: now + 40 * 60)
        assistant.say("t", "My hotel points are 4100.")
        assert "Alcazar" in assistant.say("a", WHICH_HOTEL)
        monkeypatch.setattr(clock, lambda: now + 70 * 60)
        shown = assistant.say("b", WHICH_HOTEL)
        assert ("Alcazar" in shown, "4100" in shown) == (False, True)
        assert len(assistant.pads.get_conversation(U1, "t")) == 2


@pytest.mark.parametrize(
    ("text", "asked"),
    [("12 Elm Street\nReno", "elm street reno"), ("C:\\new\\bob", "C:\\new"), ("Mum’s", "mum's")],
)
def test_a_text_is_forgotten_however_it_was_escaped_or_typed(text, asked):
    @tool
    def look() -> dict:
        """Look it up."""
        return {"found": text}

    assistant = Assistant(tools=[look])
    assistant.say("t", "Look it up.", call("look"))
    assert (assistant.pads.forget(U1, text=asked), assistant.turns) == (1, [])


def test_a_paused_run_of_a_forgotten_conversation_writes_no_note():
    assistant = Assistant(before=[HumanInTheLoopMiddleware({"book": True})])
    assistant.say("t", HINT, [write("Hint: heron"), call("book", place="a")])
    assistant.pads.forget(U1, "t")
    approval = Command(resume={"decisions": [{"type": "approve"}]})
    state = assistant.graph.invoke(approval, config("t"))
    assert "heron" not in assistant.held
    assert replies(state)[0].startswith("Not saved")
    assistant.say("t", "I like tea.", write("Likes tea."))
    assert assistant.pads.get_pad(U1).notes == ["Likes tea."]


def test_a_text_is_found_behind_a_pair_of_json_escapes():
    (assistant := Assistant()).pads.remember(U1, "t", [json.dumps("an owl 🦉")])
    assert assistant.pads.forget(U1, text="owl 🦉") == 1


def test_forget_refuses_a_database_that_has_no_store(cli, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE other (n)")
    assert "holds no LangGraph store" in cli("forget", path, "t", "--namespace", *U1, status=1)
