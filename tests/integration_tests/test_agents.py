"""Review, caches, handoffs, subagents and users' own tools."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.caches import InMemoryCache
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send
from langgraph_swarm import SwarmState, create_handoff_tool, create_swarm

from langchain_scratchpad import (
    DeltaScratchpadState,
    Scratchpad,
    ScratchpadError,
    ScratchpadMiddleware,
    ScratchpadState,
    ScratchpadStore,
    WriteToScratchPad,
    reply_with_pad,
)
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import (
    ASK,
    READ,
    THREAD,
    agent,
    edit,
    noting,
    pad_of,
    replies,
    scripted,
    stages,
    state_class,
    stored,
    text_of,
    tool_graph,
    tool_messages,
    write,
)
from tests.savers import open_saver

TRANSFER = call("transfer_to_second")
APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "No."}
EDIT = {"type": "edit", "edited_action": {"name": "write_to_scratchpad", "args": {"notes": "B"}}}


def review(mode="batched"):
    return HumanInTheLoopMiddleware({"write_to_scratchpad": True}, interrupt_mode=mode)


def resume(paused, decisions):
    """Answer a review, whichever way it was asked. `decisions` is keyed by the note's text."""
    answers = {}
    for asked in paused["__interrupt__"]:
        if requests := asked.value.get("action_requests"):
            answers[asked.id] = {"decisions": [decisions[r["args"]["notes"]] for r in requests]}
        else:
            answers[asked.id] = decisions[asked.value["args"]["notes"]]
    return Command(resume=answers)


def every_stored_pad(saver):
    return repr(
        [
            (saved.checkpoint["channel_values"].get("scratchpad"), pending)
            for saved in saver.list(None)
            for pending in [[w for w in saved.pending_writes if w[1] == "scratchpad"]]
        ]
    )


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_review_approves_edits_and_rejects(mode, delta, run):
    model, saver = scripted([write("a"), write("b"), write("secret"), READ], "ok"), InMemorySaver()
    graph = agent(model, checkpointer=saver, after=[review(mode)], delta=delta)
    paused = run(graph, ASK, THREAD)
    result = run(graph, resume(paused, {"a": APPROVE, "b": EDIT, "secret": REJECT}), THREAD)
    assert pad_of(result).notes == stored(graph).notes == ["a", "B"]
    assert "secret" not in every_stored_pad(saver) + text_of(model.prompts[-1])


def test_a_cached_model_reply_is_still_a_new_write(delta, run):
    model = ScriptedChatModel(script=[write("same"), "ok"], cache=InMemoryCache())
    # The script never sees the pad or the replies, so each turn repeats ids and all from the cache.
    blind = RunnableLambda(lambda messages: f"{len(messages)} messages") | model
    graph = tool_graph(state_class(delta), blind, [WriteToScratchPad()])
    state = {}
    for _ in range(3):
        state = run(graph, {**state, **ASK})
    assert len(model.prompts) == 2
    assert pad_of(state).notes == ["same"] * 3


def swarm(first, second, delta, saver, after=()):
    class Shared(SwarmState, DeltaScratchpadState if delta else ScratchpadState):
        pass

    def to(*names):
        return [create_handoff_tool(agent_name=name) for name in names]

    agents = [
        agent(first, to("second", "third"), name="first", after=after, delta=delta),
        agent(second, to("first"), name="second", delta=delta),
        agent(scripted("ok"), name="third", delta=delta),
    ]
    return create_swarm(agents, default_active_agent="first", state_schema=Shared).compile(saver)


def test_a_swarm_carries_the_pad_there_and_back(delta, run):
    first = scripted(write("a"), edit("increment", "n"), TRANSFER, write("c"), "ok", "ok")
    second = scripted(edit("revise_note", "1", "A"), write("b"), call("transfer_to_first"))
    graph = swarm(first, second, delta, InMemorySaver())
    run(graph, ASK, THREAD)
    expected = Scratchpad().set("n", 1).add_note("A").add_note("b").add_note("c")
    assert pad_of(run(graph, ASK, THREAD)) == stored(graph) == expected
    assert "n: 1\n1. a" in second.prompts[0][0].text


@pytest.mark.parametrize("turn", [[write("a"), TRANSFER], [TRANSFER, write("a")]])
def test_a_handoff_waits_for_a_write_of_its_turn(turn, delta, run):
    second = scripted("ok")
    graph = swarm(scripted(turn), second, delta, InMemorySaver())
    assert len(replies(run(graph, ASK, THREAD))) == 2
    assert stored(graph).notes == ["a"]
    assert "1. a" in second.prompts[0][0].text
    assert [each.type for each in second.prompts[0][1:]] == ["human", "ai", "tool", "tool"]


def test_the_first_of_two_handoffs_is_taken_and_both_are_answered(run):
    graph = swarm(scripted([call("transfer_to_third"), TRANSFER]), scripted(), False, None)
    result = run(graph, ASK)
    assert result["active_agent"] == "third"
    assert [each.status for each in tool_messages(result)] == ["error", "success"]


def desk(script, tools=(), *, checkpointer=None, inner_saver=None, store=None, **options):
    """A graph whose first agent can open a ticket, which hands off. Also returns the tickets."""
    tickets = []

    @tool(return_direct=any(each.return_direct for each in tools))
    def escalate(runtime: ToolRuntime):
        """Open a ticket, and hand over."""
        tickets.append(runtime.tool_call_id)
        reply = ToolMessage("Opened.", tool_call_id=runtime.tool_call_id)
        return up(goto="second", update={"messages": [*runtime.state["messages"], reply]})

    first = agent(scripted(*script), [escalate, *tools], checkpointer=inner_saver, **options)
    builder = StateGraph(state_class(False)).add_edge(START, "first").add_node("first", first)
    builder.add_node("second", noting("escalated"))
    return builder.compile(checkpointer, store=store), tickets


ESCALATE = call("escalate")


@pytest.mark.parametrize(
    "before",
    [
        [],
        [ModelCallLimitMiddleware(run_limit=2)],
        [ModelRetryMiddleware(), ScratchpadMiddleware(state_key="private")],
    ],
    ids=["alone", "after a hook", "within others"],
)
@pytest.mark.parametrize("concurrency", [1, None])
def test_a_handoff_beside_a_write_runs_once(before, concurrency, run):
    graph, tickets = desk([[ESCALATE, write("a")]], before=before)
    result = run(graph, ASK, {"max_concurrency": concurrency})
    assert (pad_of(result).notes, len(tickets)) == (["a", "escalated"], 1)


@tool
def contact() -> str:
    """Look up the customer."""
    return "Mail a@example.com."


def test_results_that_are_handed_on_pass_the_agents_hooks_first(run):
    before = [PIIMiddleware("email", apply_to_tool_results=True)]
    graph, _ = desk([[ESCALATE, call("contact")]], [contact], before=before)
    assert replies(run(graph, ASK)) == ["Mail [REDACTED_EMAIL].", "Opened."]


def test_a_hook_that_ends_the_run_first_leaves_every_call_answered(run):
    before = [ModelCallLimitMiddleware(run_limit=1)]
    graph, _ = desk([[ESCALATE, write("a")]], before=before)
    result = run(graph, ASK)
    assert (pad_of(result).notes, len(replies(result))) == (["a"], 2)


def test_a_handoff_runs_once_across_a_pause(inner):
    options = {"checkpointer": inner, "after": [review("per_call")]}
    graph, tickets = desk([[ESCALATE, write("a")]], **options)
    paused = graph.invoke(ASK, THREAD)
    graph, later = desk([], **options)
    result = graph.invoke(resume(paused, {"a": APPROVE}), THREAD)
    assert (pad_of(result).notes, len(tickets + later)) == (["a", "escalated"], 1)


def test_a_stored_thread_that_holds_a_handoff_takes_it(tmp_path):
    """Never regenerate the fixture."""
    fixture = Path(__file__).parents[1] / "fixtures" / "v1" / "held_handoff.db"
    with open_saver(str(shutil.copy(fixture, tmp_path))) as saver:
        graph, tickets = desk([], checkpointer=saver, after=[review("per_call")])
        result = graph.invoke(Command(resume=APPROVE), THREAD)
    assert (pad_of(result).notes, tickets) == (["a", "escalated"], [])


def test_a_held_handoff_is_not_taken_again_by_an_agent_with_its_own_memory(run):
    script = [[ESCALATE, write("a")], "Anything else?"]
    graph, _ = desk(script, checkpointer=InMemorySaver(), inner_saver=True)
    run(graph, ASK, THREAD)
    result = run(graph, ASK, THREAD)
    assert (result["messages"][-1].text, len(replies(result))) == ("Anything else?", 2)
    assert stored(graph).notes == ["a", "escalated"]


def test_a_handoff_is_taken_when_its_whole_turn_returns_directly(run):
    direct = look_up.model_copy(update={"return_direct": True})
    graph, _ = desk([[ESCALATE, call("look_up", query="a")]], [direct])
    assert pad_of(run(graph, ASK)).notes == ["a", "a again", "escalated"]


def test_a_handoff_that_returns_directly_is_taken_beside_a_call_of_no_tool(run):
    direct = look_up.model_copy(update={"return_direct": True})
    graph, _ = desk([[ESCALATE, call("misspelt")]], [direct])
    assert pad_of(run(graph, ASK)).notes == ["escalated"]


def test_a_handoff_is_taken_beside_a_structured_answer(run):
    @dataclass
    class Verdict:
        urgent: bool

    @tool
    def leave():
        """Hand over."""
        return up(goto="second")

    first = create_agent(
        scripted([call("leave"), write("a"), call("Verdict", urgent=True)]),
        [leave],
        middleware=[ScratchpadMiddleware()],
        response_format=ToolStrategy(Verdict),
    )
    builder = StateGraph(state_class(False)).add_edge(START, "first").add_node("first", first)
    graph = builder.add_node("second", noting("escalated")).compile()
    assert pad_of(run(graph, ASK)).notes == ["a", "escalated"]


@pytest.mark.parametrize("return_direct", [False, True])
def test_a_turn_whose_handoff_waited_is_remembered(return_direct, run):
    store, options = InMemoryStore(), {"namespace": ("u",), "remember": True, "window": 4000}
    tools = [contact.model_copy(update={"return_direct": return_direct})]
    script = [[ESCALATE, call("contact")]]
    graph, _ = desk(script, tools, store=store, checkpointer=InMemorySaver(), **options)
    assert pad_of(run(graph, ASK, THREAD)).notes == ["escalated"]
    kept = ScratchpadStore(store).get_conversation(("u",), "t")
    assert [each.text for each in kept if each.type == "human"] == ["go"]


def test_a_handoff_waits_for_a_write_to_the_store(run):
    store = InMemoryStore()
    turn = [ESCALATE, *(call("write_to_user", notes=text) for text in "abc")]
    graph, tickets = desk([turn], store=store, namespace=("u",), state_key="user")
    assert len(replies(run(graph, ASK, {"max_concurrency": 1}))) == 4
    assert (ScratchpadStore(store).get_pad(("u",)).notes, len(tickets)) == (list("abc"), 1)


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize(("decision", "kept"), [(APPROVE, ["secret"]), (EDIT, ["B"]), (REJECT, [])])
def test_a_handoff_takes_only_what_review_lets_through(decision, kept, mode, delta, run):
    first, second = scripted([write("secret"), TRANSFER]), scripted("ok")
    graph = swarm(first, second, delta, saver := InMemorySaver(), after=[review(mode)])
    run(graph, resume(run(graph, ASK, THREAD), {"secret": decision}), THREAD)
    assert stored(graph).notes == kept
    seen = every_stored_pad(saver) + second.prompts[0][0].text
    assert ("secret" in seen) == (decision is APPROVE)


@dataclass
class Update:
    messages: list


def up(**fields):
    return Command(graph=Command.PARENT, **fields)


HANDOFFS = {
    "no update": lambda reply: up(goto="second"),
    "pairs": lambda reply: up(goto="second", update=(("messages", [reply]),)),
    "dataclass": lambda reply: up(goto=["second"], update=Update([reply])),
    "one Send": lambda reply: up(goto=Send("second", ASK)),
    "list of Send": lambda reply: up(goto=[Send("second", ASK)]),
    "list of results": lambda reply: [reply, up(goto="second")],
}


@pytest.mark.parametrize("handoff", HANDOFFS.values(), ids=HANDOFFS)
@pytest.mark.parametrize("script", [[write("a"), call("leave")], [[write("a"), call("leave")]]])
def test_any_form_of_handoff_carries_the_pad(handoff, script, delta, run):
    @tool
    def leave(runtime: ToolRuntime):
        """Hand over."""
        return handoff(ToolMessage("left", tool_call_id=runtime.tool_call_id))

    second = scripted(write("b"), "ok")
    builder = StateGraph(state_class(delta)).add_edge(START, "first")
    builder.add_node("first", agent(scripted(*script), [leave], delta=delta))
    graph = builder.add_node("second", agent(second, delta=delta)).compile(InMemorySaver())
    assert pad_of(run(graph, ASK, THREAD)).notes == stored(graph).notes == ["a", "b"]
    assert "1. a" in second.prompts[0][0].text


def test_a_handoff_that_writes_keeps_both():
    @tool
    def leave(runtime: ToolRuntime):
        """Hand over."""
        return up(goto="second", update=pad_of(runtime.state).add_note("b").to_update())

    builder = StateGraph(state_class(False)).add_edge(START, "first")
    builder.add_node("first", agent(scripted(write("a"), call("leave")), [leave]))
    graph = builder.add_node("second", lambda state: {}).compile()
    assert pad_of(graph.invoke(ASK)).notes == ["a", "b"]


@pytest.mark.parametrize("change", [write("a"), edit("set", "k", "v"), edit("increment", "n")])
def test_a_parent_without_the_key_is_reported(caplog, change):
    @wrap_tool_call
    def rewrite(request, handler):
        command = handler(request)
        (reply,) = command.update["messages"]
        reply.content = "D'accord."
        return command

    inner = agent(scripted(change, "ok", "ok"), before=[rewrite])
    graph = stages(MessagesState, inner, checkpointer=InMemorySaver())
    graph.invoke(ASK, THREAD)
    assert caplog.messages == []
    graph.invoke(ASK, THREAD)
    (warning,) = caplog.messages
    assert "add ScratchpadState to the parent" in warning


def test_deepagents_parallel_subagents_share_the_pad(delta, run):
    def helper(prompt):
        task = next(message.text for message in prompt if isinstance(message, HumanMessage))
        if isinstance(prompt[-1], ToolMessage):
            return "done"
        assert "2. two" in prompt[0].text
        return [write(f"by {task}"), edit("revise_note", task, task), edit("increment", "n")]

    tasks = [call("task", description=n, subagent_type="helper") for n in "12"]
    spec = {"name": "helper", "description": "Helps.", "system_prompt": "Help."}
    spec |= {
        "model": ScriptedChatModel(script=helper),
        "middleware": [ScratchpadMiddleware(delta=delta)],
    }
    graph = create_deep_agent(
        scripted([write("one"), write("two")], tasks, "ok"),
        middleware=[ScratchpadMiddleware(delta=delta)],
        subagents=[spec],
        checkpointer=InMemorySaver(),
    )
    pad = pad_of(run(graph, ASK, THREAD))
    assert pad == stored(graph)
    assert (pad.notes[:2], sorted(pad.notes[2:]), pad.get("n")) == (["1", "2"], ["by 1", "by 2"], 2)
    assert isinstance(graph.channels["messages"], DeltaChannel)


@tool
def look_up(query: str, runtime: ToolRuntime) -> Command:
    """Search, and record it."""
    pad = pad_of(runtime.state).add_note(query).add_note(f"{query} again").increment("searches")
    return reply_with_pad(runtime, "found", pad)


def test_a_users_own_tools_keep_call_order_too(delta, run):
    turn = [call("look_up", query="a"), write("b"), call("look_up", query="c"), write("d")]
    graph = agent(scripted(turn, "ok"), [look_up], checkpointer=InMemorySaver(), delta=delta)
    run(graph, ASK, THREAD)
    assert stored(graph).notes == ["a", "a again", "b", "c", "c again", "d"]
    assert stored(graph).get("searches") == 2


def test_a_users_own_tool_is_refused_where_its_write_would_be_dropped():
    with pytest.raises(ScratchpadError, match="ScratchpadMiddleware"):
        create_agent(scripted(call("look_up", query="a")), [look_up]).invoke(ASK)


def test_an_agent_called_from_a_tool(delta, run):
    helper = agent(scripted(edit("delete_note", "1"), write("inner"), "done"), delta=delta)

    @tool
    def delegate(runtime: ToolRuntime) -> Command:
        """Ask the helper."""
        result = helper.invoke({**ASK, **pad_of(runtime.state).to_input()})
        return reply_with_pad(runtime, result["messages"][-1].text, pad_of(result))

    model = scripted([write("stale"), write("kept")], call("delegate"), "ok")
    graph = agent(model, [delegate], checkpointer=InMemorySaver(), delta=delta)
    assert replies(run(graph, ASK, THREAD))[-1] == "done"
    assert stored(graph).notes == ["kept", "inner"]


def test_a_private_pad_beside_a_shared_one(delta, run):
    first = scripted([write("ours"), call("write_to_private", notes="mine")], "ok")
    second = scripted("ok")
    private = ScratchpadMiddleware(state_key="private", delta=delta)
    members = agent(first, after=[private], delta=delta), agent(second, after=[private])
    result = run(stages(state_class(delta), *members), ASK)
    assert replies(result) == ["Saved. You now have 1 note(s)."] * 2
    assert '<scratchpad name="private">\n1. mine' in first.prompts[1][0].text
    assert "1. ours" in second.prompts[0][0].text
    assert "mine" not in second.prompts[0][0].text
    assert (pad_of(result).notes, "private" in result) == (["ours"], False)
