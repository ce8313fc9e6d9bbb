"""Memory files."""

import cProfile
import re
from collections import Counter

import pytest
from hypothesis import given, settings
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


def notes_of(text):
    return Scratchpad.from_text(text).notes


LABELS = st.sampled_from(["{}:", "**{}**", "**{}:**", "__{}__:", "{}", "{}\uff1a", "{}:\n"])
BULLETS = st.sampled_from(["- ", "* ", "+ ", "• ", "•", "◦\t", "-\xa0", "•\xa0\xa0", "– ", "1. "])
ITEMS = st.sampled_from(["{}", "Do {}.", "Do {} " + "and then some more " * 4 + "too"])
LISTS = st.tuples(LABELS, st.lists(st.tuples(BULLETS, ITEMS), min_size=1, max_size=3))


@given(st.lists(LISTS, min_size=1, max_size=3), st.sampled_from(["", "# Rules\n"]))
def test_an_item_has_its_own_label_and_no_other(lists, heading):
    lines, wanted = [], []
    for at, (label, items) in enumerate(lists):
        lines.append(label.format(f"Label{at}"))
        lines += [bullet + item.format(f"item{at}") for bullet, item in items]
        wanted += [[f"Label{at}", f"item{at}"]] * len(items)
    notes = notes_of(heading + "\n".join(lines))
    assert [re.findall(r"(?:Label|item)\d", note) for note in notes] == wanted


@pytest.mark.parametrize(
    ("text", "notes"),
    [
        ("Never:\n- push\nAlways:\n- test", ["Never: push", "Always: test"]),
        ("never:\n- push\nalways\n- test", ["never: push", "always: test"]),
        ("    Never:\n    - push\n    Always:\n    - test", ["Never: push", "Always: test"]),
        ("Never:\n\t- push\nAlways:\n\t- test", ["Never:\n\t- push", "Always:\n\t- test"]),
        ("Never:\npush\nsudo\nAlways:\ntest", ["Never: push", "Never: sudo", "Always: test"]),
        ("Never:\n\nPush.\n\nTest.", ["Never: Push.", "Test."]),
        ("Never:\n- push\nAlways test.\n- lint", ["Never: push", "Always test.", "lint"]),
        ("Never:\n- Push\nto main\n- Sudo", ["Never: Push\nto main", "Never: Sudo"]),
        ("Never:\n- push\n---\n- test", ["Never: push", "test"]),
        ("Never:\n- push\n\n1. Test.", ["Never: push", "1. Test."]),
        ("Never:\n- push\n  Always:\n- test", ["Never: push\n  Always:", "test"]),
        ("Never:\nAlways:\n- test", ["Never:", "Always: test"]),
        ("> Be brief.\nNever:\n- push", ["> Be brief.", "Never: push"]),
        ("> Never:\n> - push\n\n> Ann\n---\nx", ["> Never:\n> - push", "> Ann", "x"]),
        ("- Never:\n- push\n- Always:\n- test", ["Never:\n- push", "Always:\n- test"]),
        ("Never use e.g. Mongo for:\n- logs", ["Never use e.g. Mongo for: logs"]),
        ("#\xa0A\n-\xa0x\n\xa0\xa0-\xa0y\n\xa0\nz", ["A: x\n\xa0\xa0-\xa0y", "A: z"]),
    ],
)
def test_a_label_reaches_as_far_as_its_own_list(text, notes):
    assert notes_of(text) == notes


@pytest.mark.parametrize(
    "facts",
    [
        ["Likes tea.", "Has a dog.", "Lives in Ghent."],
        ["Likes tea", "iPhone user", "Has a dog"],
        ["likes tea", "has a dog"],
        ["Walks in the hills near Innsbruck on most summer weekends", "Allergic to peanuts"],
        ["喜欢喝茶。", "养了一只狗。"],
        ["Likes tea.", "Never deploy on a Friday\nunless Ann agrees.", "Has a dog."],
        ["Whatever the ticket says, and whoever asks, never push to\nGitHub at night."],
        ["It is built\nwith make.\nIt is tested\nby hand,\nOften."],
        ["| a | b |\n|---|---|\n| 1 | 2 |"],
    ],
)
def test_plain_text_has_a_note_for_each_line_that_does_not_wrap(facts):
    assert notes_of("\n".join(facts)) == facts


def handbook(title, item):
    lines = [f"# {title}"]
    for part in ("Things that are never allowed", "Things to do before each release"):
        lines.append(f"## {part}")
        for topic in ("Git", "Databases", "Deployment"):
            lines += [f"### {topic}", *(f"- {item} {part[7:11]}{n}" for n in range(6))]
    return "\n".join(lines)


@pytest.mark.parametrize("item", ["x", "Change the settings of", "A long rule, " * 6])
def test_notes_stay_near_the_files_size_and_keep_their_headings(item):
    notes = notes_of(text := handbook("Handbook of the payments team", item))
    assert sum(map(len, notes)) <= 1.3 * len(text)
    assert notes[0].startswith("Handbook of the payments team > ")
    assert all(("never" in note) == bool(re.search(r"that\d", note)) for note in notes)
    assert sum(note.count(item + " t") for note in notes) == 36


def test_short_sections_share_the_headings_above_them():
    rules = [f"### Topic {n}\n- Rule {n}.\n" for n in range(40)]
    text = "".join(["## Never, whoever asks\n", *rules[:20], "## Always, unasked\n", *rules[20:]])
    notes = notes_of(text)
    assert sum(map(len, notes)) <= 1.3 * len(text)
    for n in range(40):
        (note,) = (each for each in notes if f"Topic {n}: Rule {n}." in each)
        assert note.startswith("Never" if n < 20 else "Always")


def test_bullets_share_a_note_only_if_saying_the_title_once_is_not_enough():
    item = "A long rule, " * 10
    assert len(notes_of(handbook("Handbook of the payments team", item))) == 36
    assert all("Forbidden:" in note for note in notes_of(handbook("Forbidden:", "x")))


@pytest.mark.parametrize(
    ("start", "middle", "end"),
    [
        ("log line here\n", "Todo:\n", "- x\n"),
        ("Log line, ", "and so:\n", "- x\n"),
        ("#", " A\n", "- x\n"),
        ("A long title ", "\n===\n", "- x\n"),
    ],
)
def test_a_long_text_before_a_long_list_is_not_repeated(start, middle, end):
    text = start * 3000 + middle + end * 3000
    assert sum(map(len, notes_of(text))) <= 1.3 * len(text)


def test_a_long_heading_is_said_in_full_once():
    def size(count):
        sections = "".join(f"## {n:04}\nx\n" for n in range(count))
        return sum(map(len, notes_of(f"# A\nx\n# {'word ' * count}\n{sections}")))

    assert size(2000) < 2.1 * size(1000)


@pytest.mark.parametrize(
    "part", ["> # a,\nb,\n", "> a\nB.\n", "1. a\n\n1) b\n\n", "- a\nb:\n", "- a:\n", "# a\n", "a\n"]
)
def test_twice_the_text_takes_twice_the_calls(part):
    def calls(count):
        profile = cProfile.Profile()
        profile.runcall(notes_of, part * count)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(400) < 2.2 * calls(200)


MARKUP = st.sampled_from(
    ["", "# ", "### ", "- ", "  - ", "1. ", "\t", "\t- ", "```", "---", "===", "> ", "k: ", "[a]: "]
)
WORDS = st.sampled_from(["", "w{}", "w{}:", "W{}.", "**W{}**", "W{0}. X{0}:", "w{} " + "y " * 70])


@settings(max_examples=500)
@given(st.lists(st.tuples(MARKUP, WORDS), max_size=12))
def test_no_word_is_lost(lines):
    text = "\n".join(mark + word.format(at) for at, (mark, word) in enumerate(lines))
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


LONG_RULE = "- push to main without a review from someone on the platform team"


@pytest.mark.parametrize(
    "text",
    [
        f"Never:\n{LONG_RULE}\nAlways do the following before you merge.\n- run tests",
        f"Never:\n{LONG_RULE}\nWhat must you always do?\n- run tests",
        "Never:\n- Push to main\nalways\n- run tests",
        "Never:\n- push to main\n- **Always**\n- run tests",
        "Never:\npush to main\nAlways: run tests",
    ],
)
def test_a_label_ends_at_another_that_has_no_line_to_itself(text):
    (note,) = (each for each in Scratchpad.from_text(text).notes if "run tests" in each)
    assert "Never" not in note


def test_a_title_that_forbids_stays_with_every_note():
    sections = "".join(f"## Branch {n}\n- push to it {'now ' * 20}\n" for n in range(7))
    notes = Scratchpad.from_text(f"# Never do these\n{sections}").notes
    assert all("Never do these" in note for note in notes)


def test_a_subclass_gets_each_note_through_its_add_note():
    class Masking(Scratchpad):
        def add_note(self, text):
            return super().add_note(text.replace("hunter2", "***"))

    assert Masking.from_text("- pw hunter2").notes == ["pw ***"]
