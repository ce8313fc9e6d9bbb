"""What each provider's own LangChain package puts on the wire."""

import json

import pytest

from langchain_scratchpad import ScratchpadMiddleware
from tests.providers import recording_providers


@pytest.fixture(scope="module")
def providers():
    with recording_providers() as recording:
        yield recording


ARGUMENTS = {"write_to_scratchpad": ["notes"], "read_from_scratchpad": []}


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
        assert schema.get("required", []) == shown[each["name"]]
        assert all(p["type"].lower() == "string" for p in schema.get("properties", {}).values())
        if options:
            assert (each["strict"], schema["additionalProperties"]) == (True, False)
    assert shown == ARGUMENTS
