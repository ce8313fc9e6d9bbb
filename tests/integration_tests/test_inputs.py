"""What an input sets is what the run starts with."""

import json
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from langchain_scratchpad import Scratchpad, ScratchpadSaver, ScratchpadStore, merge_scratchpad
from tests.helpers import THREAD, node, pad_of, stages, state_class, stored

WORK = node(lambda pad: pad.increment("tries", 3).append("seen", "a").increment("total"))


def start():
    return Scratchpad().set("tries", 0).set("seen", [])


def test_each_run_starts_with_what_its_input_sets(inner, delta):
    saver, reused = ScratchpadSaver(inner), start()
    graph = stages(state_class(delta), WORK, checkpointer=saver)
    for total, pad in enumerate([start(), reused, reused, start()], 1):
        result = pad_of(graph.invoke(pad.to_input(), THREAD))
        assert result.snapshot() == {"tries": 3, "seen": ["a"], "total": total}
        assert result == stored(graph) == saver.get_pad(THREAD)
    changes = [
        (change.op, change.value) for change in saver.history(THREAD) if change.key == "tries"
    ]
    assert changes == [("set", 0), ("increment", 3)] * 4


@pytest.mark.parametrize("form", [Scratchpad.to_input, Scratchpad.to_update])
def test_update_state_and_a_resumes_update_set_too(form, delta, run):
    ask = node(lambda pad: pad.set("at the end", interrupt("?") and pad.get("tries")))
    graph = stages(state_class(delta), WORK, ask, checkpointer=InMemorySaver())
    run(graph, {"messages": []}, THREAD)
    result = run(graph, Command(resume=True, update=form(Scratchpad().set("tries", 1))), THREAD)
    assert pad_of(result).get("at the end") == 1
    run(graph, {"messages": []}, THREAD)
    graph.update_state(THREAD, form(start()))
    assert (stored(graph).get("tries"), stored(graph).get("seen")) == (0, [])


def test_a_new_pad_in_a_node_keeps_a_parallel_branchs_writes(delta, run):
    graph = stages(state_class(delta), [WORK, lambda _: start().set("tries", 10).to_update()])
    pad = pad_of(run(graph, {"messages": []}))
    assert (pad.get("tries"), pad.get("seen")) == (13, ["a"])


def test_a_pad_that_starts_every_run_does_not_grow_or_repeat_its_additions():
    pad, value = start().append("seen", "b").append("log", "x").add_note("n"), None
    inputs = [pad.to_input()["scratchpad"] for _ in range(50)]
    assert len(json.dumps(inputs[-1])) == len(json.dumps(inputs[0]))
    for each in inputs:
        value = merge_scratchpad(value, each)
    assert pad_of({"scratchpad": value}) == pad
    value = merge_scratchpad(value, pad.delete("seen").to_input()["scratchpad"])
    assert pad_of({"scratchpad": value}) == pad


def test_a_commit_sets_once():
    pads, namespace, reset = ScratchpadStore(InMemoryStore()), ("u",), start()
    for expected in (0, 3):
        pads.commit(namespace, pads.get_pad(namespace).increment("tries", 3))
        if not expected:
            reset = start()
        pads.commit(namespace, reset)
        assert pads.get_pad(namespace).get("tries") == expected


def test_stored_pads_keep_their_values():
    """Never regenerate the fixture. `before` is from a release whose inputs did not replace."""
    path = Path(__file__).parents[1] / "fixtures" / "v1" / "inputs.json"
    tries = {
        name: pad_of(state).get("tries") for name, state in json.loads(path.read_text()).items()
    }
    assert tries == {"before": 3, "replacing": 0}
