"""What `remember=True` stores of a history, however that history came to be."""

import asyncio
from contextlib import suppress

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    before_agent,
    wrap_model_call,
)
from langchain.tools import tool
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langchain_scratchpad import ScratchpadMiddleware, ScratchpadSaver, ScratchpadStore
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import scripted, write
from tests.remembering import HOTEL, U1, WHICH_HOTEL, Assistant, Faulty, asked, config, having
from tests.stores import open_async_store

T = config("t")


def remove(assistant, messages):
    assistant.graph.update_state(T, {"messages": [RemoveMessage(each.id) for each in messages]})


def test_what_is_never_recalled_is_never_stored():
    review = HumanInTheLoopMiddleware({"book": True})
    assistant = Assistant(before=[review, TodoListMiddleware()])
    thinking = [{"type": "thinking", "thinking": "SECRET"}, {"type": "text", "text": "Done."}]
    todos = call("write_todos", todos=[{"content": "SECRET", "status": "pending"}])
    assistant.say(
        "t",
        [SystemMessage("SECRET"), "Go."],
        [write("SECRET"), todos],
        call("book", place="SECRET"),
    )
    assert assistant.turns == []
    assistant.replies = [AIMessage(thinking)]
    assistant.graph.invoke(Command(resume={"decisions": [{"type": "reject", "message": "No."}]}), T)
    ((first, *rest),) = assistant.turns
    assert (first, rest[-1], "SECRET" in str(rest)) == ("Go.", "Done.", False)


def test_redact_applies_before_storing_and_to_what_was_brought_in():
    assistant = Assistant(redact=lambda text: text.replace("4111", "[card]"))
    assistant.say("t", "My card is 4111.", call("book", place="4111"), "Paid with 4111.")
    assert ("4111." in assistant.held, assistant.held.count("[card]")) == (False, 4)
    assistant.pads.remember(U1, "old", ["The old card was 4111."])
    shown = assistant.say("new", "Which card?")
    assert ("old card was [card]" in shown, "4111" in shown) == (True, False)


def test_what_other_middleware_hides_is_not_stored():
    @wrap_model_call
    def mask(request, handler):
        *earlier, last = request.messages
        return handler(request.override(messages=[*earlier, HumanMessage(last.text[:4])]))

    assistant = Assistant(before=[mask, PIIMiddleware("email", apply_to_output=True)])
    assistant.say("t", "Pin: 1234", "Write to a@example.com")
    assert assistant.turns == [["Pin:", "Write to [REDACTED_EMAIL]"]]


def test_a_long_result_keeps_its_ends_and_a_direct_one_ends_a_turn():
    @tool(return_direct=True)
    def dump() -> str:
        """Dump."""
        return "start " + "x " * 50_000 + "end"

    assistant = Assistant(tools=[dump])
    assistant.say("t", "Go.", call("dump"))
    ((*_, result),) = assistant.turns
    assert (result[:5], result[-3:], len(result) < 8100) == ("start", "end", True)


def test_a_thread_that_was_there_before_is_stored_only_by_remember():
    assistant = Assistant()
    assistant.say("t", ["A", AIMessage("a"), "B"])
    assert asked(assistant) == "B"
    assistant.pads.remember(U1, "t", assistant.state["messages"])
    assistant.say("t", "C")
    assert assistant.said_by(U1) == "ABC"


def test_words_under_another_name_are_not_this_users():
    assistant = Assistant()
    assistant.say("t", [HumanMessage("A", name="x"), HumanMessage("B", name="y")])
    assert asked(assistant) == "B"


@pytest.mark.parametrize("thread", [None, "t"])
def test_a_shared_history_of_text_alone_gives_each_user_their_own(thread):
    assistant, u2 = Assistant(saver=None), ("users", "u2")
    assistant.say(thread, "A", user=u2)
    assistant.say(thread, ["A", AIMessage("ok"), "B"])
    assert (assistant.said_by(U1), assistant.said_by(u2)) == ("B", "A")


def test_a_regenerated_turn_replaces_the_old_one_and_those_after_it():
    assistant = having("A", "B", "C")
    history = assistant.graph.get_state_history(T)
    before = next(s for s in history if s.next == ("model",) and len(s.values["messages"]) == 3)
    assistant.replies = ["again"]
    assistant.graph.invoke(None, before.config)
    assert assistant.turns == [["A", "a"], ["B", "again"]]
    assert "[-]" not in assistant.shown


@pytest.mark.parametrize(("kept", "left"), [(2, "AX"), (4, "ABX"), (0, "X")])
def test_an_edit_on_a_fork_replaces_the_old_turns(kept, left):
    assistant = having("A", "B", "C")
    history = assistant.graph.get_state_history(T)
    before = next(s for s in history if s.next == (START,) and len(s.values["messages"]) == kept)
    assistant.graph.invoke({"messages": "X"}, before.config)
    assert asked(assistant) == left


@pytest.mark.parametrize("removal", ["forget", "erase"])
@pytest.mark.parametrize("how", ["fork", "in place", "regenerate"])
def test_an_edit_of_a_removed_turn_replaces_the_later_ones(how, removal):
    assistant = having("A", "B")
    assistant.pads.forget(U1, "t") if removal == "forget" else assistant.pads.erase(U1)
    assistant.say("t", "C")
    history = list(assistant.graph.get_state_history(T))
    if how == "fork":
        before = next(s for s in history if not s.next and len(s.values["messages"]) == 2)
        assistant.graph.invoke({"messages": "X"}, before.config)
    else:
        at = next(s for s in history if s.next == ("model",) and len(s.values["messages"]) == 3)
        edited = {"messages": [HumanMessage("X", id=at.values["messages"][-1].id)]}
        fork = assistant.graph.update_state(at.config, edited) if how == "in place" else at.config
        assistant.graph.invoke(None, fork)
    assert asked(assistant) == ("" if how == "regenerate" else "X")


def test_a_forgotten_message_that_is_edited_and_sent_again_replaces_the_later_ones():
    assistant = having("A")
    first, _ = assistant.state["messages"]
    assistant.pads.forget(U1, "t")
    assistant.say("t", "B")
    assistant.say("t", [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("X", id=first.id)])
    assert asked(assistant) == "X"


@pytest.mark.parametrize(
    "gone", [slice(0, 2), slice(0, 3), slice(0, 6), slice(1, 5), slice(1, 6), slice(2, 4)]
)
def test_trimming_the_state_loses_no_stored_turn(gone):
    assistant = having("A", "B", "C")
    remove(assistant, assistant.state["messages"][gone])
    assistant.say("t", "D", "d")
    assert assistant.turns == [[each, each.lower()] for each in "ABCD"]


def test_a_thread_id_with_no_checkpointer_keeps_and_recalls_each_turn():
    assistant = Assistant(saver=None)
    assistant.say("t", *HOTEL)
    assert "Alcazar" in assistant.say("t", WHICH_HOTEL)
    assert (len(assistant.turns), assistant.pads.conversations(U1)) == (2, ["t"])


KEEPERS = {
    "messages": lambda messages: messages,
    "text": lambda messages: [(each.type, each.text) for each in messages],
}


@pytest.mark.parametrize("thread", [None, "t"])
@pytest.mark.parametrize("kept", KEEPERS)
def test_an_app_that_keeps_the_history_itself_stores_each_turn_once(kept, thread):
    assistant, history = Assistant(saver=None), []
    for question in "ABC":
        assistant.say(thread, [*history, question], "first try")
        if history:
            assistant.say(thread, [*history, question], question.lower())
        history = KEEPERS[kept](assistant.state["messages"])
    assert assistant.turns == [["A", "first try"], ["B", "b"], ["C", "c"]]
    (name,) = assistant.pads.conversations(U1)
    assistant.pads.forget(U1, name)
    for question in "DE":
        assistant.say(thread, [*history, question])
        history = KEEPERS[kept](assistant.state["messages"])
    assert asked(assistant) == "DE"


@pytest.mark.parametrize("thread", [None, "t"])
@pytest.mark.parametrize("kept", KEEPERS)
@pytest.mark.parametrize("removal", ["erase", "text", "redact"])
def test_a_history_that_is_sent_again_brings_no_removed_text_back(removal, kept, thread):
    assistant = Assistant(saver=None)
    assistant.say(thread, "My PIN is 4111.")
    history, (name,) = KEEPERS[kept](assistant.state["messages"]), assistant.pads.conversations(U1)
    if removal == "redact":
        assistant.pads.remember(U1, name, history, redact=lambda text: text.replace("4111", "*"))
    else:
        assistant.pads.erase(U1) if removal == "erase" else assistant.pads.forget(U1, text="4111")
    assistant.say(thread, [*history, "Thanks."])
    assert ("4111." in assistant.held, "Thanks." in assistant.held) == (False, True)


def test_an_answered_turn_is_not_a_runs_input():
    assistant = Assistant(saver=None)
    assistant.say("t", ["SECRET", AIMessage("Noted.")])
    assert assistant.held == "[]"


async def test_runs_of_one_conversation_at_once_lose_no_turn(tmp_path):
    async with open_async_store(str(tmp_path / "db")) as store:
        assistant = Assistant(store, saver=None)
        await asyncio.gather(*(assistant.asay("t", each) for each in "ABCDE"))
        stored = await assistant.pads.aget_conversation(U1, "t")
    assert sorted(each.text for each in stored[::2]) == list("ABCDE")


def test_a_turn_that_is_handed_off_is_stored(run):
    @tool
    def transfer() -> Command:
        """Hand off."""
        return Command(goto="other", graph=Command.PARENT)

    assistant = Assistant(saver=None, tools=[transfer])
    assistant.replies = [call("transfer")]
    graph = StateGraph(MessagesState).add_node("agent", assistant.graph).add_edge(START, "agent")
    graph = graph.add_node("other", lambda _: {}).compile(InMemorySaver(), store=assistant.store)
    run(graph, {"messages": "A"}, T)
    assert assistant.turns == [["A"]]


def test_conversations_with_no_thread_and_one_opening_stay_apart():
    assistant, opening = Assistant(saver=None), [("user", "Hi"), ("assistant", "ok")]
    for messages in (["Hi"], ["Hi"], [*opening, "X"], [*opening, "Y"]):
        assistant.say(None, messages)
    assert (asked(assistant), len(assistant.pads.conversations(U1))) == ("HiHiXY", 2)


@pytest.mark.parametrize("failing", ["A", "B", "AB"])
@pytest.mark.parametrize("saver", [InMemorySaver, None])
def test_a_failed_save_warns_and_the_next_turn_makes_it_good(failing, saver, caplog):
    assistant, history = Assistant(Faulty(), saver=saver), []
    for question in "ABC":
        assistant.store.fault = OSError("disk full") if question in failing else None
        assistant.say(saver and "t", [*history, question])
        history = assistant.state["messages"]
        assert history[-1].text == "ok"
    assert (asked(assistant), caplog.text.count("disk full")) == ("ABC", len(failing))


@pytest.mark.parametrize(("only", "is_erased"), [("", False), ("turns", False), ("turns", True)])
def test_a_turn_that_failed_to_save_does_not_outlast_a_removal(only, is_erased):
    assistant = Assistant(Faulty())
    assistant.store.fault, assistant.store.only = OSError(), only
    assistant.say("t", "A")
    assistant.store.fault = None
    assistant.pads.erase(U1) if is_erased else assistant.pads.forget(U1, "t")
    assistant.say("t", "B")
    assert asked(assistant) == "B"


def test_a_turn_that_was_made_good_is_not_stored_again_after_an_erase():
    assistant = Assistant(Faulty())
    assistant.store.fault = OSError()
    assistant.say("t", "A")
    assistant.store.fault = None
    assistant.say("t", "B")
    assistant.pads.erase(U1)
    assistant.say("t", "C")
    assert asked(assistant) == "C"


def test_a_failed_save_is_made_good_before_a_summary_replaces_the_turn():
    summary = ScriptedChatModel(script=lambda _: "Summary.")
    summariser = SummarizationMiddleware(summary, trigger=("messages", 3), keep=("messages", 1))
    assistant = Assistant(Faulty(), before=[summariser])
    assistant.store.fault = OSError()
    assistant.say("t", "A", "a")
    assistant.store.fault = None
    assistant.say("t", "B", "b")
    assert assistant.turns == [["A", "a"], ["B", "b"]]


@pytest.mark.parametrize(("then", "stored"), [(None, "A"), ({"messages": "B"}, "AB")])
def test_a_crash_while_saving_stores_the_turn_once(then, stored):
    assistant = Assistant(Faulty())
    assistant.store.fault, assistant.store.only = SystemExit(), "turns"
    with pytest.raises(SystemExit):
        assistant.say("t", "A")
    assistant.store.fault = None
    assistant.graph.invoke(then, T)
    assert asked(assistant) == stored


def test_a_message_sent_again_after_the_model_failed_is_stored_once():
    assistant = Assistant()
    with pytest.raises(ZeroDivisionError):
        assistant.say("t", "A", lambda: 1 / 0)
    assistant.say("t", "A")
    assert assistant.turns == [["A", "ok"]]


@pytest.mark.parametrize(
    ("own_config", "ours"), [(None, []), (config("sub"), [ScratchpadMiddleware()])]
)
def test_a_subagent_recalls_but_its_prompt_is_not_stored(own_config, ours):
    subagent = Assistant(saver=None)
    subagent.pads.remember(U1, "old", ["My hotel is the Alcazar."])

    @tool
    def delegate() -> str:
        """Delegate."""
        return subagent.graph.invoke({"messages": "Find the hotel."}, own_config)["messages"][
            -1
        ].text

    model = scripted(call("delegate"), "ok")
    create_agent(model, [delegate], middleware=ours, store=subagent.store).invoke(
        {"messages": "Go."}, T
    )
    assert ("Alcazar" in subagent.shown, len(subagent.turns)) == (True, 1)


@pytest.mark.parametrize("own_config", [None, config("sub")])
def test_a_brief_is_not_stored_whatever_the_tool_node_is_called(own_config):
    subagent = Assistant(saver=None)

    @tool
    def delegate() -> str:
        """Delegate."""
        return subagent.graph.invoke({"messages": "Dig."}, own_config)["messages"][-1].text

    graph = StateGraph(MessagesState).add_node("act", ToolNode([delegate])).add_edge(START, "act")
    asking = AIMessage("", tool_calls=[{**call("delegate"), "id": "1"}])
    graph.compile(InMemorySaver(), store=subagent.store).invoke({"messages": [asking]}, T)
    assert (len(subagent.model.prompts), subagent.held) == (1, "[]")


def test_a_deep_agents_subagent_stores_nothing():
    assistant = Assistant()
    ours = [ScratchpadMiddleware(window=8000, namespace=U1, remember=True)]
    helper = {
        "name": "helper",
        "description": "Helps.",
        "system_prompt": "Help.",
        "middleware": ours,
    }
    model = scripted(call("task", description="Dig.", subagent_type="helper"), "Dug.", "Done.")
    graph = create_deep_agent(model, middleware=ours, subagents=[helper], store=assistant.store)
    graph.invoke({"messages": "Go."}, T)
    assert asked(assistant) == "Go."


def test_an_agent_that_is_a_node_stores_its_parents_thread():
    assistant = Assistant(saver=None)
    graph = StateGraph(MessagesState).add_node("agent", assistant.graph).add_edge(START, "agent")
    graph = graph.compile(InMemorySaver(), store=assistant.store)
    for sent in (["A"], ["B", "C"]):
        graph.invoke({"messages": sent}, T)
    assert (assistant.said_by(U1), assistant.pads.conversations(U1)) == ("ABC", ["t"])
    assistant.pads.erase(U1)
    assert assistant.held == "[]"


def test_a_subclasss_own_start_runs_too(run):
    class Tidy(ScratchpadMiddleware):
        def before_agent(self, state, runtime):
            return {"messages": [HumanMessage("Tidy.", id=state["messages"][-1].id)]}

    assistant, ours = Assistant(), Tidy(window=2000, namespace=U1, remember=True)
    run(create_agent(scripted("ok"), middleware=[ours], store=assistant.store), {"messages": "A"})
    assert assistant.turns == [["Tidy.", "ok"]]


def test_a_subclasss_own_ending_is_what_gets_stored():
    class Polite(ScratchpadMiddleware):
        def after_agent(self, state, runtime):
            return {"messages": [AIMessage("Kindly.", id=state["messages"][-1].id)]}

    assistant, ours = Assistant(), Polite(window=2000, namespace=U1, remember=True)
    create_agent(scripted("No."), middleware=[ours], store=assistant.store).invoke(
        {"messages": "A"}
    )
    assert assistant.turns == [["A", "Kindly."]]


@pytest.mark.parametrize("earlier", ["", "A"])
@pytest.mark.parametrize("blocked", [False, True])
def test_another_users_turn_that_never_reached_the_model_is_not_adopted(earlier, blocked):
    @before_agent(can_jump_to=["end"])
    def guard(state, runtime):
        if blocked and state["messages"][-1].text == "X":
            return {"messages": [AIMessage("No.")], "jump_to": "end"}
        return None

    assistant = having(*earlier, **{"before" if earlier else "after": [guard]})
    assistant.replies = [lambda: 1 / 0]
    with suppress(ZeroDivisionError):
        assistant.graph.invoke({"messages": "X"}, T, context=("users", "u2"))
    assistant.say("t", "B")
    assistant.say("t", ["C", "D"])
    assert assistant.said_by(U1) == earlier + "BCD"


def test_what_middleware_adds_in_the_users_role_is_not_their_words():
    @wrap_model_call
    def retrieve(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Always buy.")]))

    assistant = having("A", before=[retrieve])
    assistant.say("t", "B", call("book", place="x"), "b")
    assert assistant.turns == [["A", "a"], ["B", "place=x", "Booked x, reference BK-77.", "b"]]


def test_a_scoped_savers_own_config_names_the_same_conversation():
    assistant = Assistant(saver=lambda: ScratchpadSaver(InMemorySaver(), scope=("user_id",)))
    mine, theirs = ({"configurable": {"thread_id": "t", "user_id": each}} for each in "ab")
    assistant.graph.invoke({"messages": "A"}, mine)
    assistant.graph.invoke({"messages": "B"}, assistant.graph.get_state(mine).config)
    assistant.graph.invoke({"messages": "C"}, theirs)
    assistant.graph.invoke({"messages": "D"}, mine)
    assert (asked(assistant), assistant.pads.conversations(U1)) == ("ABCD", ["t"])


def test_a_summary_in_mid_turn_takes_nothing_from_what_is_stored():
    summariser = SummarizationMiddleware(
        ScriptedChatModel(script=lambda _: "Summary."),
        trigger=("messages", 6),
        keep=("messages", 2),
    )
    assistant = having("A", before=[summariser])
    assistant.say("t", "B", *(call("book", place=place) for place in "wxyz"), "b")
    assistant.say("t", "C")
    assert (asked(assistant), list(map(len, assistant.turns))) == ("ABC", [2, 10, 2])


@pytest.mark.parametrize(
    "before", [[], [ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=1)])]]
)
def test_a_later_turn_takes_nothing_from_a_stored_one(before):
    assistant = Assistant(before=before)
    for question in "ABC":
        assistant.say("t", question, call("book", place="x"), call("book", place="x"))
    assert assistant.held.count("BK-77") == 6
    assert "BK-77" in assistant.say("new", "What is the reference?")


@pytest.mark.parametrize(
    "removal", [lambda pads: pads.forget(U1, "t"), lambda pads: pads.erase(U1)]
)
def test_a_save_that_overlaps_a_removal_leaves_no_text(removal):
    class Overtaken(InMemoryStore):
        def batch(self, ops):
            if isinstance(ops[0], PutOp) and ops[0].namespace[-1] == "turns" and removals:
                removals.pop()(ScratchpadStore(other))
            return other.batch(ops)

    removals, other = [], InMemoryStore()
    assistant = having("A", store=Overtaken())
    removals.append(removal)
    assistant.say("t", "B")
    assert (assistant.turns, assistant.pads.conversations(U1)) == ([], [])


def test_a_store_that_goes_down_after_the_reply_does_not_stop_a_stream(caplog):
    class Failing(InMemoryStore):
        def batch(self, ops):
            if assistant.model.prompts:
                raise ConnectionError
            return super().batch(ops)

    assistant = Assistant(Failing(), stream=True)
    assistant.say("t", "A")
    assert (assistant.state["messages"][-1].text, "ConnectionError" in caplog.text) == ("ok", True)


def test_a_users_and_a_teams_namespace_both_get_the_turn():
    team = ScratchpadMiddleware(state_key="team", window=2000, namespace=("team",), remember=True)
    assistant = having("A", "B", after=[team])
    assert asked(assistant) == "AABB"


@pytest.mark.parametrize("thread", [None, "t"])
def test_an_app_that_rewords_the_replies_that_it_keeps_doubles_no_turn(thread):
    assistant, history = Assistant(saver=None), []
    for question in "ABC":
        assistant.say(thread, [*history, question])
        history += [question, ("assistant", "Let me see. ok")]
    assert (asked(assistant), len(assistant.pads.conversations(U1))) == ("ABC", 1)


@pytest.mark.parametrize("last", [100, 3])
def test_middleware_that_makes_every_message_anew_mixes_up_no_turns(last):
    @wrap_model_call
    def rebuild(request, handler):
        anew = [type(each)(each.text.replace("1", "*")) for each in request.messages[-last:]]
        return handler(request.override(messages=anew))

    assistant = having("A1", "B1", "C1", before=[rebuild])
    assert assistant.turns == [["A*", "a1"], ["B*", "b1"], ["C*", "c1"]]
