"""What `remember=True` makes of a turn that failed, was refused, or was left on another branch."""

import pytest
from langchain.agents.middleware import (
    ModelRetryMiddleware,
    after_agent,
    after_model,
    before_agent,
    before_model,
    wrap_model_call,
)
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langchain_scratchpad.testing import call
from tests.remembering import U1, Assistant, Faulty, asked, config, having

T, U2 = config("t"), ("users", "u2")


def fail():
    raise ConnectionError


def guard(*refusal):
    @before_agent(can_jump_to=["end"])
    def refuse(state, runtime):
        if state["messages"][-1].text == "X":
            return {"messages": list(map(AIMessage, refusal)), "jump_to": "end"}
        return None

    return refuse


def as_a_node(**options):
    assistant = Assistant(saver=None, **options)
    graph = StateGraph(MessagesState).add_node("agent", assistant.graph).add_edge(START, "agent")
    assistant.graph = graph.compile(InMemorySaver(), store=assistant.store)
    return assistant


@pytest.mark.parametrize("earlier", ["", "A"])
@pytest.mark.parametrize("make", [Assistant, as_a_node])
def test_another_users_failed_turn_is_not_this_users(make, earlier):
    assistant = make()
    for question in earlier:
        assistant.say("t", question)
    with pytest.raises(ConnectionError):
        assistant.say("t", "X", fail, user=U2)
    assistant.say("t", "B")
    assert (assistant.said_by(U1), assistant.said_by(U2)) == (earlier + "B", "X")


@pytest.mark.parametrize("refusal", [["No."], []])
@pytest.mark.parametrize(("user", "sent"), [(U1, ["X"]), (U2, ["X"]), (U2, ["W", "X"])])
@pytest.mark.parametrize("make", [Assistant, as_a_node])
def test_a_first_turn_that_a_guard_ended_is_nobodys(make, user, sent, refusal):
    assistant = make(before=[guard(*refusal)])
    state = assistant.graph.invoke({"messages": sent}, T, context=user)
    assert [each.text for each in state["messages"]] == sent + refusal
    assistant.say("t", "B")
    assert asked(assistant) == "B"


@pytest.mark.parametrize("make", [Assistant, as_a_node])
@pytest.mark.parametrize(
    ("said", "reply", "stored"), [("x@example.com", "ok", []), ("A", "x@example.com", [["A"]])]
)
def test_what_a_guard_blocked_by_raising_is_not_stored(make, said, reply, stored):
    def block(state, runtime):
        if "@" in state["messages"][-1].text:
            raise PermissionError

    assistant = make(before=[before_model(block, name="a"), after_model(block, name="b")])
    with pytest.raises(PermissionError):
        assistant.say("t", said, reply)
    assistant.say("t", "B")
    assert assistant.turns == [*stored, ["B", "ok"]]


def test_a_reply_that_a_guard_replaced_is_stored_as_the_user_saw_it():
    @after_agent
    def withhold(state, runtime):
        return {"messages": [AIMessage("Withheld.", id=state["messages"][-1].id)]}

    assistant = Assistant(after=[withhold])
    assistant.say("t", "A", "SECRET")
    assert assistant.turns == [["A", "Withheld."]]


def test_the_notice_of_a_model_call_that_failed_in_mid_turn_is_not_the_reply():
    assistant = Assistant(before=[ModelRetryMiddleware(max_retries=0)])
    assistant.say("t", "A", call("book", place="x"), fail)
    assert assistant.turns == [["A", "place=x", "Booked x, reference BK-77."]]


def test_a_failed_regeneration_leaves_the_old_answer():
    assistant = having("A", "B")
    history = assistant.graph.get_state_history(T)
    first = next(s for s in history if s.next == ("model",) and len(s.values["messages"]) == 1)
    assistant.replies = [fail]
    with pytest.raises(ConnectionError):
        assistant.graph.invoke(None, first.config)
    assert assistant.turns == [["A", "a"], ["B", "b"]]


def test_the_notice_of_a_failed_model_call_is_not_stored():
    assistant = Assistant(before=[ModelRetryMiddleware(max_retries=0)])
    assistant.say("t", "A", fail)
    assistant.say("t", "A")
    assert assistant.turns == [["A", "ok"]]


@pytest.mark.parametrize(("then", "stored"), [("A", "A"), ("B", "AB")])
def test_a_message_sent_again_after_a_failure_in_mid_turn_is_stored_once(then, stored):
    assistant = Assistant()
    with pytest.raises(ConnectionError):
        assistant.say("t", "A", call("book", place="x"), fail)
    assistant.say("t", then)
    assert asked(assistant) == stored


@pytest.mark.parametrize(("is_erased", "stored"), [(False, "ABCD"), (True, "CD")])
def test_a_message_whose_run_failed_is_stored_unless_erased(is_erased, stored):
    assistant = having("A")
    with pytest.raises(ConnectionError):
        assistant.say("t", "B", fail)
    if is_erased:
        assistant.pads.erase(U1)
    assistant.say("t", "C")
    assistant.say("t", "D")
    assert asked(assistant) == stored


def test_a_message_that_is_said_twice_and_answered_twice_is_stored_twice():
    assistant = Assistant(Faulty())
    assistant.store.fault = OSError()
    assistant.say("t", "A")
    assistant.store.fault = None
    assistant.say("t", "A")
    assert asked(assistant) == "AA"


def trim(state, runtime):
    return {"messages": [RemoveMessage(each.id) for each in state["messages"][2:-1]]}


keep_the_first_exchange = before_model(trim)


@pytest.mark.parametrize(
    ("make", "hook"),
    [(Assistant, before_model), (as_a_node, before_model), (Assistant, before_agent)],
)
def test_a_trim_that_keeps_only_the_first_exchange_is_no_edit(make, hook):
    assistant = make(before=[hook(trim)])
    for question in "ABCD":
        assistant.say("t", question, question.lower())
    assert asked(assistant) == "ABCD"


def test_an_edit_still_replaces_its_turns_under_such_a_trim():
    assistant = having("A", "B", "C", "D", before=[keep_the_first_exchange])
    history = assistant.graph.get_state_history(T)
    after_b = next(s for s in history if not s.next and s.values["messages"][-1].text == "b")
    assistant.graph.invoke({"messages": "X"}, after_b.config)
    assert asked(assistant) == "ABX"


@wrap_model_call
def shout(request, handler):
    *earlier, last = request.messages
    loud = last.model_copy(update={"content": last.text + "!"})
    return handler(request.override(messages=[*earlier, loud]))


@pytest.mark.parametrize("before", [[], [shout]])
@pytest.mark.parametrize("later", ["", "C"])
def test_going_back_to_an_earlier_branch_stores_its_new_turns(later, before):
    assistant = having("A", "B", *later, before=before)
    first_branch = assistant.graph.get_state(T).config
    history = assistant.graph.get_state_history(T)
    fork = next(s for s in history if s.next == ("model",) and len(s.values["messages"]) == 3)
    assistant.replies = ["other"]
    assistant.graph.invoke(None, fork.config)
    assistant.say("t", "Y")
    assistant.replies = ["d"]
    assistant.graph.invoke({"messages": "D"}, first_branch)
    assert assistant.said_by(U1).replace("!", "") == ("ABYD" if later else "ABD")


def with_text_alone(assistant, questions, failing=""):
    history = []
    for question in questions:
        assistant.store.fault = OSError() if question in failing else None
        assistant.say(None, [*history, question], question.lower())
        history += [question, ("assistant", question.lower())]
    return history


@pytest.mark.parametrize("failing", ["B", "BC"])
def test_a_failed_save_does_not_split_a_conversation_that_is_kept_as_text(failing):
    assistant = Assistant(Faulty(), saver=None)
    with_text_alone(assistant, "ABCD", failing)
    stored = "".join(each for each in "ABCD" if each not in failing)  # Text has no record.
    assert (asked(assistant), len(assistant.pads.conversations(U1))) == (stored, 1)


def test_a_forgotten_history_does_not_join_a_conversation_that_opens_as_it_did():
    assistant = Assistant(Faulty(), saver=None)
    history = with_text_alone(assistant, "AB")
    assistant.pads.forget(U1, *assistant.pads.conversations(U1))
    with_text_alone(assistant, "A")
    assistant.say(None, [*history, "C"])
    assert asked(assistant) == "AC"
