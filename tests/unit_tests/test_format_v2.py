"""Records of version 2 must open in every later release. Never regenerate these fixtures."""

from langchain_scratchpad import Window
from langchain_scratchpad.testing import call
from tests.helpers import agent, pad_of, scripted, text_of
from tests.reading import belief, reminders
from tests.unit_tests import test_format_v1 as v1


def stored_thread(name):
    return v1.stored_thread(name, folder=v1.FIXTURES.with_name("v2"))[0]


def test_the_reminders_are_repeated_in_their_places():
    state, model = stored_thread("reminders"), scripted("ok")
    agent(model).invoke(state)
    assert [len(reminders(each.text)) for each in model.prompts[0][1:]] == [1, 0, 1, 0, 1, 0, 0]
    assert belief(text_of(model.prompts[0])) == pad_of(state).to_text()


def test_a_cut_is_repeated_and_can_be_searched():
    model = scripted(call("search_scratchpad", query="message 1"), "ok")
    result = agent(model, window=1000).invoke(stored_thread("window"))
    *_, asked, _, latest = model.prompts[0]
    assert ("My locker is 41." in asked.text, "TCK-1" in asked.text) == (True, True)
    assert latest.text == "go"
    assert result["messages"][-2].text.endswith("My locker is 41.")


def test_a_wrapped_models_cut_is_repeated():
    *_, asked, _, latest = Window(1000).plan(stored_thread("wrap")["messages"]).messages
    assert ("My locker is 41." in asked.text, latest.text) == (True, "go")


def test_a_recap_on_the_users_message_is_repeated_with_what_was_outdated():
    plan = Window(1500).plan(stored_thread("recap")["messages"])
    assert (plan.tokens_before, plan.messages[-1].text) == (None, "go")
    assert "user: Never send mail." in plan.messages[0].text
    assert "(outdated: it ran again later): 1 failed" in text_of(plan.messages[1:])


def test_thinking_that_is_still_valid_is_kept():
    model, graph = v1.thinker()
    graph.invoke(stored_thread("thinking"))
    assert model.prompts[0][2].content == v1.thought().content
