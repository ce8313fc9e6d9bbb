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


def test_a_users_program_passes_strict_mypy():
    assert "Success" in python("-m", "mypy", "--strict", "tests/typed_usage.py")
