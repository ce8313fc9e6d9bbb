"""What version 1 stored must open in every later release. Never regenerate these fixtures."""

import shutil
from pathlib import Path

import pytest

from langchain_scratchpad import Scratchpad, ScratchpadSaver
from tests.helpers import ASK, agent, pad_of, scripted, write
from tests.savers import open_saver

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
VALUES = {"goal": {"city": "Łódź"}, "stops": ["a", "c", "d", "e"], "n": 1.5, "emptied": []}
NOTES = ["seeded, edited", "nul \0 and 😀\nsecond line", "from the tool"]


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (Scratchpad.load, "snapshot.json"),
        (Scratchpad.replay, "log.jsonl"),
        (Scratchpad.replay, "exported.jsonl"),
    ],
)
def test_files(read, name):
    pad = read(FIXTURES / name)
    assert (pad.snapshot(), pad.notes) == (VALUES, NOTES)


@pytest.mark.parametrize("name", ["default", "delta", "scoped"])
def test_checkpoints_open_and_carry_on(name, tmp_path):
    config = {"configurable": {"thread_id": "a thread", "org_id": "é:1", "user_id": 7}}
    with open_saver(str(shutil.copy(FIXTURES / f"{name}.db", tmp_path))) as inner:
        saver = ScratchpadSaver(inner, scope=("org_id", "user_id") if name == "scoped" else ())
        pad = saver.get_pad(config)
        assert (pad.snapshot(), pad.notes) == (VALUES, NOTES)
        saver.history(config).save(tmp_path / "log")
        assert Scratchpad.replay(tmp_path / "log") == pad
        if name == "scoped":
            assert saver.list_threads(config) == ["a thread"]

        options = {"delta": name == "delta", "initial": {"must not be seeded twice": 1}}
        graph = agent(scripted(write("new"), "ok"), checkpointer=saver, **options)
        assert pad_of(graph.invoke(ASK, config)) == pad.add_note("new")
