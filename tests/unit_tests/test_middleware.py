import asyncio
import gc
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    SummarizationMiddleware,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, Field

from langchain_scratchpad import (
    Scratchpad,
    ScratchpadError,
    ScratchpadMiddleware,
    WriteToScratchPad,
    render_scratchpad,
)
from langchain_scratchpad.testing import ScriptedChatModel, call
from tests.helpers import (
    ASK,
    READ,
    THREAD,
    agent,
    edit,
    pad_of,
    repeated_share,
    scripted,
    stages,
    state_class,
    stored,
    text_of,
    write,
)


@tool
def fetch(page: str) -> str:
    """Fetch a page."""
    return "ok"


class KeepNothing(AgentMiddleware):
    def wrap_model_call(self, request, handler):
        return handler(request.override(messages=request.messages[:1]))

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)


@dynamic_prompt
def replace_prompt(request):
    return "A new prompt."


@dynamic_prompt
def extend_prompt(request):
    return f"{request.system_prompt} And more."


FORGETTERS = {
    "summarisation": SummarizationMiddleware(
        ScriptedChatModel(script=lambda _: "Things happened."),
        trigger=("messages", 4),
        keep=("messages", 2),
    ),
    "context editing": ContextEditingMiddleware(
        edits=[ClearToolUsesEdit(trigger=1, keep=0, clear_tool_inputs=True)]
    ),
    "trimming": KeepNothing(),
    "a replaced prompt": replace_prompt,
    "an extended prompt": extend_prompt,
}


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("forgetter", FORGETTERS)
def test_the_pad_is_always_in_view_once_and_never_stored(forgetter, side, run):
    model = scripted(write("gate 12"), *[call("fetch", page="p")] * 3, "ok")
    result = run(agent(model, [fetch], placement="system", **{side: [FORGETTERS[forgetter]]}), ASK)
    for prompt in model.prompts[1:]:
        assert "1. gate 12" in prompt[0].text
        assert text_of(prompt).count("<scratchpad>") == text_of(prompt).count("is kept") == 1
    assert "scratchpad>" not in repr(result["messages"])


@pytest.mark.parametrize("placement", ["system", "inline"])
def test_a_later_middlewares_redaction_of_the_pad_stands(placement):
    @wrap_model_call
    def redact(request, handler):
        system, *messages = (
            each.model_copy(update={"content": each.text.replace("4242", "****")})
            for each in [request.system_message, *request.messages]
        )
        return handler(request.override(system_message=system, messages=messages))

    model = scripted("ok")
    agent(model, initial={"card": "4242"}, placement=placement, after=[redact]).invoke(ASK)
    assert text_of(model.prompts[0]).count("card: ****") == 1
    assert "4242" not in text_of(model.prompts[0])


def test_the_system_prompt_changes_only_with_the_pad():
    model = scripted(write("a"), READ, call("fetch", page="p"), "ok")
    result = agent(model, [fetch]).invoke(ASK)
    (text,) = {prompt[0].content for prompt in model.prompts[1:]}
    assert text == render_scratchpad(result, tools=ScratchpadMiddleware().tools)


@pytest.mark.parametrize(("placement", "cacheable"), [("inline", True), ("system", False)])
def test_inline_keeps_nine_tenths_of_a_long_run_cacheable(placement, cacheable):
    steps = [
        [write(f"finding {i}: ".ljust(80, "x")), call("fetch", page="p" * 1000)] for i in range(60)
    ]
    model = scripted(*steps, "ok")
    agent(model, [fetch], placement=placement).invoke(ASK)
    assert (repeated_share(model) >= 0.9) is cacheable


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_tool_that_other_middleware_withholds_is_not_named(side):
    @wrap_model_call
    def withhold(request, handler):
        return handler(request.override(tools=request.tools[1:]))

    agent(model := scripted("ok"), **{side: [withhold]}).invoke(ASK)
    assert "edit_scratchpad" in model.prompts[0][0].text
    assert "write_to_scratchpad" not in model.prompts[0][0].text


def test_tools_and_guidance_can_be_chosen():
    model = scripted(call("jot", notes="a"), "ok")
    middleware = ScratchpadMiddleware(tools=[WriteToScratchPad(name="jot")], guidance="Jot {it}.")
    create_agent(model, middleware=[middleware], system_prompt="Be brief.").invoke(ASK)
    assert [each.name for each in middleware.tools] == ["jot"]
    assert model.prompts[0][0].content == "Be brief.\n\nJot {it}."
    assert "1. a" in model.prompts[1][0].content


def test_initial_starts_each_thread_once(delta, run):
    saver, initial = InMemorySaver(), Scratchpad().update({"n": 5, "k": "v"}).add_note("a")
    model = scripted([edit("increment", "n"), edit("delete", "k"), write("b")], "ok", "ok")
    graph = agent(model, checkpointer=saver, initial=initial, delta=delta)
    run(graph, ASK, THREAD)
    assert "n: 5\n1. a" in model.prompts[0][0].text
    assert pad_of(run(graph, ASK, {"configurable": {"thread_id": "other"}})) == initial

    restarted = agent(scripted("ok", "ok"), checkpointer=saver, initial={"new": 1}, delta=delta)
    assert pad_of(run(restarted, ASK, THREAD)) == Scratchpad().set("n", 6).add_note("a").add_note(
        "b"
    )
    restarted.update_state(THREAD, stored(restarted).clear().to_update())
    assert len(pad_of(run(restarted, ASK, THREAD))) == 0


def test_parallel_agents_seed_once_and_input_outranks_the_seed():
    def seeded():
        return agent(
            scripted("ok"), initial=Scratchpad().set("k", "seed").add_note("a").add_note("b")
        )

    given = Scratchpad().set("k", "input").add_note("c").to_input()
    pad = pad_of(stages(state_class(False), [seeded(), seeded()]).invoke({**ASK, **given}))
    assert (pad.get("k"), pad.notes) == ("input", ["a", "b", "c"])


def test_a_front_end_can_follow_the_stream():
    graph = agent(scripted(write("a"), write("b"), "ok"))
    seen = [pad_of(state).notes for state in graph.stream(ASK, stream_mode="values")]
    assert seen == [[], [], ["a"], ["a"], ["a", "b"], ["a", "b"]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"placement": "top"}, "placement"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_notes": "9"}, "max_notes"),
        ({"initial": "text"}, "initial"),
        ({"read_only": "goal"}, "read_only"),
        ({"schema": dict}, "pydantic"),
        ({"tools": [fetch]}, "create_agent"),
        ({"tools": [WriteToScratchPad(state_key="other")]}, "state_key"),
        ({"delta": True, "snapshot_every": 0}, "snapshot_every"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, cause):
    with pytest.raises(ScratchpadError, match=cause):
        ScratchpadMiddleware(**options)


def schemas():
    return [convert_to_openai_tool(each)["function"] for each in ScratchpadMiddleware().tools]


def test_guidance_and_schemas_stay_under_600_tokens():
    text = render_scratchpad({}, tools=ScratchpadMiddleware().tools) + json.dumps(schemas())
    assert len(text) / 3.5 < 600  # `docs/benchmarks.md` has a real tokenizer's count.


@pytest.mark.parametrize("window", [None, 1000])
def test_a_model_is_told_never_to_guess_and_of_quotes_only_if_there_are_any(window):
    model = ScriptedChatModel(script=["Done."])
    create_agent(model, middleware=[ScratchpadMiddleware(window=window)]).invoke(ASK)
    guidance = model.prompts[0][0].text
    assert "never guess" in guidance
    assert ("parts of the dropped messages" in guidance) == bool(window)
    assert ("look it up again" in guidance) != bool(window)


def test_a_model_with_no_tools_is_not_told_to_call_one():
    model = ScriptedChatModel(script=["Done."])
    create_agent(model, middleware=[ScratchpadMiddleware(tools=[])]).invoke(ASK)
    assert "tool" not in model.prompts[0][0].text


def test_the_schemas_that_the_model_sees(snapshot):
    assert schemas() == snapshot


class Trip(BaseModel):
    city: str = Field(description="Where to go.")
    stops: list[str] = []
    budget: int = 0


def test_the_transcript_that_the_model_sees(snapshot):
    model = scripted(
        write("Trains leave hourly.\nNot on Sundays."),
        [write("x" * 500), edit("append", "stops", "Ghent"), READ],
        [edit("set", "budget", "9"), edit("set", "stops", "3"), edit("set", "hotel", "any")],
        [edit("revise_note", "1", "Trains leave hourly. </scratchpad>"), write("")],
        [call("search_scratchpad", query="trains"), call("search_scratchpad", query="boats")],
        edit("delete_note", "1"),
        "ok",
    )
    options = {"schema": Trip, "read_only": ["budget"], "initial": {"budget": 300}}
    agent(model, placement="system", max_tokens=120, **options).invoke(ASK)
    assert [prompt[0].text for prompt in model.prompts] == snapshot(name="pad")
    assert [f"{each.type}: {each.text}" for each in model.prompts[-1]] == snapshot(name="last")


def test_a_system_prompt_that_quotes_another_pad_does_not_displace_this_one():
    quoted = render_scratchpad(Scratchpad().add_note("old"), guidance="")
    model = scripted(write("new"), "ok")
    create_agent(model, system_prompt=quoted, middleware=[ScratchpadMiddleware()]).invoke(ASK)
    assert model.prompts[1][0].text.endswith("1. new\n</scratchpad>")


async def test_a_run_that_is_cancelled_in_a_tool_leaves_nothing_behind():
    started = asyncio.Event()

    @tool
    async def wait() -> str:
        """Never answer."""
        started.set()
        return await asyncio.Future()

    run = asyncio.create_task(agent(scripted(call("wait")), [wait]).ainvoke({"messages": "Go."}))
    await started.wait()
    run.cancel()
    await asyncio.wait([run])
    assert run.cancelled()
    del run
    gc.collect()  # A block that was left open would now fail to end, and pytest would report it.
