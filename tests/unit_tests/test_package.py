import subprocess
import sys
from pathlib import Path

import langchain_scratchpad
from langchain_scratchpad import testing

ROOT = Path(__file__).parents[2]


def python(*args):
    done = subprocess.run([sys.executable, *args], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_exported_names():
    """A released name can never be withdrawn."""
    assert langchain_scratchpad.__all__ == [
        "DeltaMessagesState",
        "DeltaScratchpadState",
        "EditScratchPad",
        "ReadFromScratchPad",
        "Scratchpad",
        "ScratchpadAgentState",
        "ScratchpadChange",
        "ScratchpadError",
        "ScratchpadHistory",
        "ScratchpadMiddleware",
        "ScratchpadSaver",
        "ScratchpadState",
        "ScratchpadStore",
        "ScratchpadToolkit",
        "ScratchpadValue",
        "SearchScratchPad",
        "Window",
        "WriteToScratchPad",
        "delta_scratchpad",
        "merge_scratchpad",
        "render_scratchpad",
        "reply_with_pad",
    ]
    for name in langchain_scratchpad.__all__:
        assert getattr(langchain_scratchpad, name).__name__ == name
    assert testing.__all__ == ["ScriptedChatModel", "call"]


def test_the_pad_and_its_files_need_only_the_standard_library(tmp_path):
    code = f"""
from langchain_scratchpad import Scratchpad, ScratchpadHistory, merge_scratchpad
pad = Scratchpad({str(tmp_path / "log")!r}).add_note("a")
pad._repr_html_()
print(Scratchpad.from_state(pad.to_input()).to_text())
"""
    assert python("-S", "-c", code) == "1. a\n"  # -S hides every installed package.


def test_the_tools_the_reducer_and_the_saver_load_nothing_of_the_window():
    code = """
import sys
from langchain_scratchpad import (
    EditScratchPad, ReadFromScratchPad, Scratchpad, ScratchpadSaver, ScratchpadState,
    ScratchpadToolkit, SearchScratchPad, WriteToScratchPad, merge_scratchpad,
)
SearchScratchPad(pad=Scratchpad().add_note("a")).invoke({"query": "a", "after": "2026-01-01"})
print(*(name.split(".")[1] for name in sys.modules if name.startswith("langchain_scratchpad.")))
"""
    loaded = set(python("-c", code).split())
    assert {"_tools", "_checkpoint"} <= loaded
    assert not loaded & {"_window", "_messages", "_conversations", "_middleware"}


def test_a_users_program_passes_strict_mypy():
    assert "Success" in python("-m", "mypy", "--strict", "tests/typed_usage.py")


def test_the_store_loads_no_graph_and_no_tool():
    code = "import sys; from langchain_scratchpad import ScratchpadStore; print(*sys.modules)"
    assert not {"langgraph.channels", "langchain_core.tools"} & set(python("-c", code).split())
