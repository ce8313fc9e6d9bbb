"""Records of version 3 must open in every later release. Never regenerate these fixtures."""

import json

import pytest
from langchain_core.messages import messages_from_dict
from langgraph.checkpoint.memory import InMemorySaver

from langchain_scratchpad import Window
from tests.helpers import ASK, THREAD, agent, scripted
from tests.reading import belief, reminders
from tests.unit_tests import test_format_v1 as v1

FIXTURES = v1.FIXTURES.with_name("v3")


def test_a_recap_is_repeated_as_it_was_sent():
    state, last_request = v1.stored_thread("recap", folder=FIXTURES)
    model = scripted("ok")
    Window(1000).wrap(model).invoke(state["messages"])
    assert [each.text for each in model.prompts[0][: len(last_request)]] == last_request
    assert "path=parser.py" in last_request[0]


@pytest.mark.parametrize("has_private_state", [True, False])
def test_reminders_whose_lines_are_in_private_state_are_repeated(has_private_state):
    state = json.loads((FIXTURES / "private_lines.json").read_text())
    state["messages"] = messages_from_dict(state["messages"])
    if not has_private_state:
        del state["scratchpad_shown"]
    model = scripted("ok")
    graph = agent(model, checkpointer=InMemorySaver())
    graph.update_state(THREAD, state, as_node="model")
    graph.invoke(ASK, THREAD)
    assert [belief(each.text) for each in model.prompts[0][1:] if reminders(each.text)] == [
        "k: v",
        "1. a",
    ]
