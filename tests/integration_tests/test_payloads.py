"""What each provider's own LangChain package puts on the wire."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langchain_scratchpad import Scratchpad, ScratchpadMiddleware
from tests.helpers import write
from tests.providers import recording_providers


@pytest.fixture(scope="module")
def providers():
    with recording_providers() as recording:
        yield recording


ARGUMENTS = {
    "write_to_scratchpad": ["notes"],
    "read_from_scratchpad": [],
    "edit_scratchpad": ["action", "key", "value"],
    "search_scratchpad": ["query", "after", "before"],
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("openai", {}),
        ("openai", {"strict": True}),
        ("anthropic", {}),
        ("anthropic", {"strict": True}),
        ("gemini", {}),
    ],
)
def test_tool_schemas_show_only_the_models_arguments(providers, name, options):
    getattr(providers, name).bind_tools(ScratchpadMiddleware().tools, **options).invoke("go")
    sent = providers.requests[-1]["tools"]
    assert "runtime" not in json.dumps(sent).lower()
    declared = sent[0]["functionDeclarations"] if name == "gemini" else sent
    shown = {}
    for each in declared:
        each = each.get("function", each)
        schema = each.get("parameters") or each.get("input_schema") or {}
        shown[each["name"]] = list(schema.get("properties", {}))
        is_optional = each["name"] == "search_scratchpad" and not options
        assert schema.get("required", []) == ([] if is_optional else shown[each["name"]])
        assert all(p["type"].lower() == "string" for p in schema.get("properties", {}).values())
        if options:
            assert (each["strict"], schema["additionalProperties"]) == (True, False)
    assert shown == ARGUMENTS


MID_RUN = {
    "messages": [
        HumanMessage("go"),
        AIMessage("", tool_calls=[{**write("the note"), "id": "call_1"}]),
        ToolMessage("Saved.", tool_call_id="call_1"),
    ],
    **Scratchpad().add_note("the note").to_input(),
}
MARK = {"type": "ephemeral"}


def payload(providers, name, *middleware, system="Be brief."):
    agent = create_agent(getattr(providers, name), system_prompt=system, middleware=middleware)
    result = agent.invoke(MID_RUN)
    assert result["messages"][:-1] == MID_RUN["messages"]
    assert result["messages"][2].content == "Saved."
    return providers.requests[-1]


def system():
    return ScratchpadMiddleware(placement="system")


def test_the_system_prompt_keeps_its_blocks_and_cache_markers(providers):
    block = {"type": "text", "text": "Be brief.", "cache_control": MARK}
    sent = payload(providers, "anthropic", system(), system=SystemMessage([block]))
    own, added = sent["system"]
    assert own == block
    assert "1. the note" in added["text"]


@pytest.mark.parametrize(
    ("name", "field"), [("openai", "messages"), ("gemini", "systemInstruction")]
)
def test_the_system_placement_ends_the_system_prompt(providers, name, field):
    sent = payload(providers, name, system())[field]
    text = sent[0]["content"] if name == "openai" else sent["parts"][0]["text"]
    assert text.startswith("Be brief.")
    assert text.endswith("1. the note\n</scratchpad>")
