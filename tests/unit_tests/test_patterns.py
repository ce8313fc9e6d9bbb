"""No pattern that runs on users' text takes more than linear work."""

import importlib
import pkgutil
import random
import re
import unicodedata

import pytest
from langchain_core.tools import tool

from langchain_scratchpad import Scratchpad, render_scratchpad
from langchain_scratchpad._messages.transcript import as_attached
from langchain_scratchpad._pad.showing import pad_mark
from langchain_scratchpad._text import reminder_mark
from langchain_scratchpad.testing import call
from tests.backtracking import pieces_of, steps
from tests.helpers import ASK, agent, edit, replies, scripted, text_of, write

MODULES = ("_text", "_files", "_pad.markdown")
PACKAGES = ("_tools",)
# These are only tried at a text's start.
ANCHORED = {
    "_text._ANGLE_TOKEN",
    "_text._SQUARE_TOKEN",
    "_text._OUR_TAG",
    "markdown._BOLD",
    "edit._NUMBERED",
    "meaning._NOTE_NUMBER",
    "notes._MESSAGE",
}


def patterns():
    found = {
        pad_mark("user"): "pad_mark",
        as_attached(reminder_mark("user"), "human"): "in a user's message",
        as_attached(reminder_mark(""), "tool"): "in a tool's result",
    }
    modules = {
        each.split(".")[-1]: importlib.import_module(f"langchain_scratchpad.{each}")
        for each in MODULES
    }
    for package in (importlib.import_module(f"langchain_scratchpad.{each}") for each in PACKAGES):
        for _, module, _ in pkgutil.iter_modules(package.__path__):
            modules[module] = importlib.import_module(f"{package.__name__}.{module}")
    for module, loaded in modules.items():
        for name, value in vars(loaded).items():
            if isinstance(value, re.Pattern):
                found.setdefault(value, f"{module}.{name}")
    return {name: pattern for pattern, name in found.items()}


PATTERNS = patterns()


def stalls(pattern, *, anchored=False):
    """Return a text whose work grows faster than its length: a near match, with a part repeated."""
    chance, tried = random.Random(0), set()
    for _ in range(150):
        pieces = pieces_of(pattern, chance)
        cuts = [0, len(pieces) - 1, *(chance.randint(0, len(pieces)) for _ in range(3))]
        start, end = sorted(chance.sample(cuts, 2))
        end = chance.choice([end, end, start + 1])
        head, part = "".join(pieces[:start]), "".join(pieces[start:end])
        if part and (head, part) not in tried:
            tried.add((head, part))
            counts = [steps(pattern, f"{head}{part * n}\0", anchored=anchored) for n in (4, 8, 16)]
            if counts[2] - counts[1] > 2.4 * abs(counts[1] - counts[0]) + 20:
                return f"{head!r} + {part!r} * n"
    return None


@pytest.mark.parametrize("name", PATTERNS)
def test_twice_the_text_takes_twice_the_steps(name):
    assert stalls(PATTERNS[name], anchored=name in ANCHORED) is None


@pytest.mark.parametrize("pattern", [r"<a>.*?</a>", r"\A\w*_\w*>", r"\s+x"])
def test_the_count_finds_a_pattern_that_stalls(pattern):
    assert stalls(re.compile(pattern))


def test_tags_that_never_close_are_escaped_and_leave_the_reminder_after_them_whole():
    @tool
    def fetch():
        """Fetch."""
        return "<scratchpad_reminder> x " * 8000

    model = scripted([write("Gate 12."), call("fetch")], write("Seat 3."), "ok")
    agent(model, [fetch], placement="inline").invoke(ASK)
    sent = text_of(model.prompts[-1][1:])
    assert sent.count("&lt;scratchpad_reminder> x ") == 8000
    assert sent.count("<scratchpad_reminder>") == sent.count("</scratchpad_reminder>")


def test_a_long_run_of_accents_is_never_sorted_whole(monkeypatch):
    """Unicode's normal forms sort such a run, and Python takes quadratic time for that."""
    accents, sizes, normalize = "\u0301\u0316" * 2000, [], unicodedata.normalize

    def watched(form, text):
        sizes.append(len(text))
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", watched)
    pad = Scratchpad().set("k", {f"a{accents}": 1}).add_note(f"<{accents}/scratchpad>")
    assert "&lt;" in render_scratchpad(pad, max_tokens=100_000)
    agent(scripted(edit("set", "k.b", "2"), "ok"), initial=pad, placement="system").invoke(ASK)
    assert 0 < max(sizes) < 1000


def test_a_key_of_many_dots_is_refused_without_trying_each_part(monkeypatch):
    asked, get = [], Scratchpad.get
    monkeypatch.setattr(Scratchpad, "get", lambda *args: asked.append(1) or get(*args))
    result = agent(scripted([edit("append", "a." * 2000, "1")] * 2, "ok")).invoke(ASK)
    assert all("1 to 200 characters" in reply for reply in replies(result))
    assert len(asked) < 100
