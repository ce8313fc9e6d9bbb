"""Memory files."""

import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_scratchpad import Scratchpad, ScratchpadError
from langchain_scratchpad._cli.main import main

MEMORY = """\
Read this first.
It wraps.

# Project
## Build
- Use make.
  - Never sudo.

  Really.
* [x] C# is gone
2. Then test.

Run it so:

```sh
# not a heading

- not a bullet
```

---
## Ideas
People
======
Ask the desk.
"""
NOTES = [
    "Read this first.\nIt wraps.",
    "Project > Build: Use make.\n  - Never sudo.\n\n  Really.",
    "Project > Build: [x] C# is gone",
    "Project > Build: 2. Then test.",
    "Project > Build: Run it so:\n\n```sh\n# not a heading\n\n- not a bullet\n```",
    "Project > Ideas",
    "People: Ask the desk.",
]


@pytest.mark.parametrize("text", [MEMORY, "\ufeff" + MEMORY.replace("\n", "\r\n")])
def test_each_bullet_or_paragraph_is_a_note_under_its_headings(text):
    assert Scratchpad.from_text(text).notes == NOTES


@pytest.mark.parametrize(
    ("text", "notes"),
    [
        ("Never:\n- push\n- sudo", ["Never: push", "Never: sudo"]),
        (
            "# A\nBe brief. Never, e.g. at night:\n\n1. push",
            ["A: Be brief.", "A: Never, e.g. at night: 1. push"],
        ),
        ("**Rejected**\n- Mongo\n\nDone.", ["**Rejected**: Mongo", "Done."]),
        ("It is built.\n- Use make.", ["It is built.", "Use make."]),
        (
            "---\nname: build\n\n# c\ntags: x\n---\n\nUse make.",
            ["name: build\n\n# c\ntags: x", "Use make."],
        ),
        (
            "1. ```\n   make\n   ```\n2. Test.\n\n# B\nx",
            ["1. ```\n   make\n   ```", "2. Test.", "B: x"],
        ),
        ("Bought milk.\n---\nCalled Bob.\n---\nPaid.", ["Bought milk.", "Called Bob.", "Paid."]),
        ("# A\n\t- x\n\t- y", ["A: x", "A: y"]),
        ("• x\n• y", ["x", "y"]),
        ("Run:\n\n    if x:\n        y()\n    # z", ["Run:\n\n    if x:\n        y()\n    # z"]),
        ("## Build ##\nx\n##\n-\n", ["Build: x"]),
        (
            "[docs]: https://example.com\n\n<!-- old -->",
            ["[docs]: https://example.com", "<!-- old -->"],
        ),
        (" \n\t\f", []),
    ],
)
def test_common_layouts_keep_their_meaning(text, notes):
    assert Scratchpad.from_text(text).notes == notes


MARKUP = st.sampled_from(
    ["", "# ", "### ", "- ", "  - ", "1. ", "\t", "\t- ", "```", "---", "===", "> ", "k: ", "[a]: "]
)


@given(st.lists(st.tuples(MARKUP, st.booleans()), max_size=12))
def test_no_word_is_lost(lines):
    text = "\n".join(mark + f"w{at}" * has_word for at, (mark, has_word) in enumerate(lines))
    kept = Counter(re.findall(r"\w+", " ".join(Scratchpad.from_text(text).notes)))
    assert Counter(re.findall(r"\w+", text)) <= kept


def test_a_path_is_not_taken_for_text_and_load_points_here(tmp_path):
    (path := tmp_path / "MEMORY.md").write_text(MEMORY)
    with pytest.raises(ScratchpadError, match="read_text"):
        Scratchpad.from_text(path)
    with pytest.raises(ScratchpadError, match="from_text"):
        Scratchpad.load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command_line_converts_one_and_still_reads_a_snapshot_of_any_name(tmp_path, encoding):
    (path := tmp_path / "MEMORY.md").write_text(MEMORY, encoding)
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    assert main(["export", str(path), "-o", str(first)]) == 0
    assert main(["export", str(first.rename(tmp_path / "pad.txt")), "-o", str(second)]) == 0
    assert Scratchpad.load(second).notes == NOTES


def test_the_command_line_reads_text_that_only_starts_like_json(tmp_path, capsys):
    (path := tmp_path / "MEMORY.md").write_text('{"a": 1} is the default.')
    assert main(["show", str(path)]) == 0
    assert capsys.readouterr().out == '1. {"a": 1} is the default.\n'


def test_the_command_line_refuses_a_last_character_in_another_encoding(tmp_path, capsys):
    (path := tmp_path / "MEMORY.md").write_text("Meet at the café", "cp1252")
    assert main(["show", str(path)]) == 1
    assert "Save it as UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["MEMORY", ".cursorrules"])
def test_the_command_line_reads_one_with_no_extension(tmp_path, name, capsys):
    (path := tmp_path / name).write_text("- Use make.")
    assert main(["show", str(path)]) == 0
    assert capsys.readouterr().out == "1. Use make.\n"
