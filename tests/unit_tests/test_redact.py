"""`redact=`."""

import itertools
import re

import pytest
from langchain.agents.middleware import PIIMiddleware
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_scratchpad import (
    ReadFromScratchPad,
    Scratchpad,
    ScratchpadError,
    ScratchpadMiddleware,
    ScratchpadToolkit,
    WriteToScratchPad,
    render_scratchpad,
    reply_with_pad,
)
from langchain_scratchpad.testing import call
from tests.helpers import READ, edit, pad_of, text_of, write
from tests.reading import Thread, belief

ADDRESS = "someone.private@example.org"


def hide(text):
    return re.sub(r"[\w.]+@example\.org", "[EMAIL]", text)


def shows_any_of_it(text):
    return re.search("someone|private@|example|le\\.org", text) is not None


def search(query):
    return call("search_scratchpad", query=query)


def full_pad():
    pad = Scratchpad().add_note(f"Write to {ADDRESS}.")
    pad.update({ADDRESS: 1, "list": [ADDRESS], "form": {"to": ADDRESS}})
    return pad.set("long", f"Our contact is {ADDRESS}, and after that {'x' * 90} {ADDRESS}")


@pytest.mark.parametrize("placement", ["inline", "system"])
def test_no_prompt_or_reply_shows_it_and_the_pad_keeps_it(placement):
    tools = [*ScratchpadToolkit().get_tools()[1:], WriteToScratchPad(return_history=True)]
    thread = Thread(
        tools, placement=placement, initial=full_pad(), read_only=[ADDRESS], redact=hide
    )
    steps = [
        READ,
        search("write"),
        search("form"),
        search("1"),
        write("a"),
        [write("b"), write("c")],
    ]
    text = thread.say("go", *steps, edit("increment", "long"), edit("append", "form", "x"))
    assert text.count("Write to [EMAIL].") >= 6
    assert text.count("which is not a") == 2
    assert not any(shows_any_of_it(repr(prompt)) for prompt in thread.model.prompts)
    assert not shows_any_of_it(repr(thread.messages))
    assert thread.pad.get("list") == [ADDRESS]


def test_an_address_that_pii_middleware_masks_does_not_come_back_through_the_pad():
    @tool
    def look_up(runtime: ToolRuntime):
        """Find the customer."""
        return reply_with_pad(runtime, ADDRESS, pad_of(runtime.state).set("email", ADDRESS))

    pii = [PIIMiddleware("email", apply_to_tool_results=True)]
    assert ADDRESS in Thread([look_up], before=pii).say("go", call("look_up"))
    text = Thread([look_up], before=pii, redact=hide).say("go", call("look_up"), READ)
    assert not shows_any_of_it(text)


def test_cutting_an_entry_never_shows_part_of_it():
    pad = Scratchpad().add_note(f"{ADDRESS} " * 50).set("list", [f"{ADDRESS} " * 50])
    for budget in range(60, 160):
        assert not shows_any_of_it(render_scratchpad(pad, max_tokens=budget, redact=hide))


def test_a_rule_sees_a_value_beside_its_key_and_lines_as_they_were_written():
    def rule(text):
        return re.sub(r"(?<=password: )\S+|BEGIN\nkey\nEND", "***", text)

    pad = Scratchpad().set("password", "hunter2").add_note("BEGIN\nkey\nEND")
    assert "\npassword: ***\n1. ***\n" in render_scratchpad(pad, redact=rule)


def test_search_does_not_confirm_a_guess():
    *_, searcher = ScratchpadToolkit(pad=full_pad(), redact=hide).get_tools()
    assert searcher.invoke({"query": "someone"}).startswith("Nothing")


def test_a_tools_own_function_and_the_middlewares_both_apply_once():
    reader = ReadFromScratchPad(redact=lambda text: text.replace("a", "(a)"))
    options = {"initial": Scratchpad().add_note("a b"), "redact": lambda t: t.replace("b", "(b)")}
    thread = Thread([reader], **options)
    thread.say("go", READ)
    assert thread.messages[2].text.endswith("1. (a) (b)")


def test_a_function_that_is_added_later_withdraws_the_earlier_reminders():
    saver = InMemorySaver()
    assert ADDRESS in Thread(saver=saver, initial=full_pad()).say()
    later = Thread(saver=saver, redact=hide)
    assert not shows_any_of_it(later.say())
    later.say()
    assert later.grew


def hide_internal(text):
    return "[hidden]" if text.startswith("INTERNAL") else text


def test_a_rule_for_whole_notes_applies_to_earlier_reminders_and_can_be_lifted():
    plain = Thread(initial=Scratchpad().add_note("INTERNAL margin 40%"))
    plain.say()
    assert "margin" not in Thread(saver=plain.saver, redact=hide_internal).say()
    assert belief(plain.say()) == "1. INTERNAL margin 40%"


def test_a_shortened_note_is_withdrawn_only_when_its_redaction_changes():
    def rule(text):
        return text.replace("INTERNAL", "[hidden]") if text.startswith("INTERNAL") else text

    plain = Thread(initial=Scratchpad().add_note("INTERNAL " + "word " * 200), max_tokens=150)
    assert "more characters" in plain.say()
    hiding = Thread(saver=plain.saver, redact=rule, max_tokens=150)
    assert "INTERNAL" not in hiding.say()
    hiding.say()
    assert hiding.grew
    assert "INTERNAL" in plain.say()


def test_another_agents_reminder_of_an_earlier_value_is_withdrawn():
    plain = Thread(initial={"status": "INTERNAL"})
    plain.say()
    plain.change(lambda pad: pad.set("status", "public"))
    plain.say()
    rule = {"redact": lambda text: re.sub("^status: INTERNAL", "", text), "guidance": "Be careful."}
    assert "INTERNAL" not in Thread(saver=plain.saver, **rule).say()


NUMBERS = itertools.count()


@pytest.mark.parametrize(
    "redact",
    [
        lambda text: text.replace("@", "@@"),
        lambda text: text.replace(ADDRESS, f"[person {next(NUMBERS)}]"),
    ],
    ids=["changes its own output", "gives a new answer each time"],
)
def test_the_request_grows_with_any_function(redact):
    thread = Thread(initial=Scratchpad().add_note(ADDRESS), redact=redact)
    first = belief(thread.say())
    assert belief(thread.say()) == first != f"1. {ADDRESS}"
    assert thread.grew
    assert "@@@" not in text_of(thread.prompt)


def test_a_bad_function_is_refused():
    with pytest.raises(ScratchpadError, match="redact takes a function"):
        ScratchpadMiddleware(redact=True)
    with pytest.raises(ScratchpadError, match="redact returned a NoneType"):
        render_scratchpad(full_pad(), redact=lambda text: None)
