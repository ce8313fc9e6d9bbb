"""Where a write could be lost in silence, or a thread be blocked."""

import subprocess
import sys
import time

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.managed import RemainingSteps
from langgraph.types import Command, Overwrite, interrupt
from langgraph_supervisor import create_supervisor

from langchain_scratchpad import (
    DeltaScratchpadState,
    Scratchpad,
    ScratchpadError,
    ScratchpadSaver,
    ScratchpadState,
    WriteToScratchPad,
)
from langchain_scratchpad.testing import call
from tests.helpers import (
    ASK,
    THREAD,
    agent,
    noting,
    pad_of,
    scripted,
    stages,
    state_class,
    stored,
    write,
)


def test_clearing_from_a_node_that_cannot_see_the_pad_is_refused(delta):
    def blind(state: MessagesState):
        return pad_of(state).clear().to_update()

    graph = stages(state_class(delta), noting("a"), blind, checkpointer=InMemorySaver())
    graph.update_state(THREAD, stored(graph).clear().to_update(), as_node="n1_0")
    with pytest.raises(ScratchpadError, match="annotate it with a state class that has the pad"):
        graph.invoke(ASK, THREAD)


@pytest.mark.parametrize("annotation", [ScratchpadState, DeltaScratchpadState])
def test_a_node_may_be_typed_with_either_state_class(annotation, delta):
    def typed(state):
        return noting(f"after {pad_of(state).notes}")(state)

    typed.__annotations__["state"] = annotation
    saver = InMemorySaver()
    graph = stages(state_class(delta), noting("a"), typed, checkpointer=saver)
    assert pad_of(graph.invoke(ASK, THREAD)).notes == stored(graph).notes == ["a", "after ['a']"]
    assert ("scratchpad" in saver.get(THREAD)["channel_values"]) is not delta


def paused(delta, saver):
    graph = stages(
        state_class(delta), noting("a"), lambda s: noting(interrupt("?"))(s), checkpointer=saver
    )
    graph.invoke(ASK, THREAD)
    return graph


BAD_RESUME = Command(resume="y", update={"scratchpad": {"approved": True}})


def test_a_bad_update_beside_a_resume_is_refused_before_it_is_stored(delta, run):
    graph = paused(delta, ScratchpadSaver(InMemorySaver()))
    with pytest.raises(ScratchpadError, match="not a scratchpad value"):
        run(graph, BAD_RESUME, THREAD)
    assert stored(graph).notes == ["a"]
    assert pad_of(run(graph, Command(resume="n"), THREAD)).notes == ["a", "n"]


def test_without_the_adapter_the_error_says_how_to_recover(delta):
    graph = paused(delta, InMemorySaver())
    for given in (BAD_RESUME, Command(resume="y")):
        with pytest.raises(ScratchpadError, match='config, None, "__copy__"'):
            graph.invoke(given, THREAD)
    graph.update_state(THREAD, None, "__copy__")
    assert pad_of(graph.invoke(Command(resume="n"), THREAD)).notes == ["a", "n"]


def test_the_adapter_guards_a_pad_under_another_key_too():
    graph = paused(False, ScratchpadSaver(InMemorySaver(), state_key="other"))
    with pytest.raises(ScratchpadError):
        graph.invoke(BAD_RESUME, THREAD)
    assert stored(graph).notes == ["a"]


@pytest.mark.parametrize("given", [{"scratchpad": "old"}, {}])
def test_the_adapter_leaves_someone_elses_key_of_that_name_alone(given):
    class Foreign(MessagesState):
        scratchpad: str

    saver = ScratchpadSaver(InMemorySaver())
    graph = stages(Foreign, lambda _: interrupt("?") and None, checkpointer=saver)
    graph.invoke({**ASK, **given}, THREAD)
    graph.invoke(Command(resume="y", update={"scratchpad": "new"}), THREAD)
    assert graph.get_state(THREAD).values["scratchpad"] == "new"


LAST_ID = "U" + "z" * 17


def holding(*ops, retired=()):
    return {"v": 1, "ops": list(ops), "retired": list(retired)}


@pytest.mark.parametrize(
    "bad",
    [
        holding([LAST_ID, "note", None, "a"]),
        holding(retired=[LAST_ID]),
        Overwrite(holding([LAST_ID, "note", None, "a"])),
        Overwrite(holding(["0" * 18, "note", None, 5])),
        {"__overwrite__": holding(["0" * 18, "note", None, 5])},
    ],
)
def test_input_that_would_break_later_runs_is_refused(bad, delta):
    graph = agent(
        scripted(write("a"), "ok", write("b"), "ok"), checkpointer=InMemorySaver(), delta=delta
    )
    graph.invoke(ASK, THREAD)
    with pytest.raises(ScratchpadError, match="not a scratchpad value"):
        graph.invoke({**ASK, "scratchpad": bad}, THREAD)
    assert pad_of(graph.invoke(ASK, THREAD)).notes == stored(graph).notes == ["a", "b"]


def test_a_writer_whose_clock_is_decades_fast_blocks_nobody(monkeypatch):
    with monkeypatch.context() as patch:
        future = time.time_ns() + 60 * 365 * 86_400 * 10**9
        patch.setattr(time, "time_ns", lambda: future)
        given = Scratchpad().add_note("a").to_input()
    graph = stages(ScratchpadState, stages(ScratchpadState, noting("b")), noting("c"))
    assert pad_of(graph.invoke(given)).notes == list("abc")


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_a_write_beside_a_supervisors_handoff_is_reported(caplog):
    boss = scripted(write("alone"), [write("beside"), call("transfer_to_worker")], "ok")
    builder = create_supervisor(
        [agent(scripted("done"), name="worker")],
        model=boss,
        tools=[WriteToScratchPad()],
        state_schema=Supervised,
    )
    assert pad_of(builder.compile().invoke(ASK)).notes == ["alone"]
    (warning,) = caplog.messages
    assert "beside transfer_to_worker" in warning


class Supervised(MessagesState, ScratchpadState):
    remaining_steps: RemainingSteps


def test_a_plain_pad_needs_none_of_the_beta_parts():
    code = """
import langchain.agents, langgraph.channels, langgraph.checkpoint.base as base
from langgraph.checkpoint.memory import InMemorySaver
del langgraph.channels.DeltaChannel, base.DeltaChannelHistory
for name in {"get_transcript", "aget_transcript"} & vars(base.BaseCheckpointSaver).keys():
    delattr(base.BaseCheckpointSaver, name)
from langchain_scratchpad import ScratchpadMiddleware, ScratchpadSaver
from langchain_scratchpad.testing import ScriptedChatModel, call
saver, config = ScratchpadSaver(InMemorySaver()), {"configurable": {"thread_id": "t"}}
model = ScriptedChatModel(script=[call("write_to_scratchpad", notes="a"), "ok"])
middleware = [ScratchpadMiddleware()]
agent = langchain.agents.create_agent(model, middleware=middleware, checkpointer=saver)
agent.invoke({"messages": "go"}, config)
print(saver.get_pad(config).notes, len(saver.history(config)))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "['a'] 1\n", done.stderr


def test_a_v2_result_opens_and_gives_plain_json():
    graph = agent(scripted(write("a"), "ok"), initial={"k": [1]})
    pad = pad_of(graph.invoke(ASK, version="v2"))
    pad.to_dict()["values"]["k"].append(2)
    assert pad.to_dict() == {"values": {"k": [1]}, "notes": ["a"]}
