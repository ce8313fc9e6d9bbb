import pytest

from langchain_scratchpad import Scratchpad, SearchScratchPad

NOTES = [
    "The Café in Łódź opens at nine",
    "STRASSE closed",
    "東京の人口は約1400万人です",
    "กรุงเทพเป็นเมืองหลวง",
    "Ёлка στην Αθήνα",
    "the cat sat",
    "concatenate the files in C++",
    "भारत की राजधानी दिल्ली है",
]


def search(query, pad=None):
    if pad is None:
        pad = Scratchpad().set("papers", ["Shor 1994", "Grover 1996"]).set("due_date", "Friday")
        for note in NOTES:
            pad.add_note(note)
    return SearchScratchPad(pad=pad).invoke({"query": query}).splitlines()


@pytest.mark.parametrize(
    ("query", "number"),
    [
        ("CAFE", 1),
        ("cafe\u0301", 1),
        ("lodz", 1),
        ("when does the cafe open?", 1),
        ("straße", 2),
        ("東京人口", 3),
        ("京", 3),
        ("１４００万", 3),
        ("เมืองหลวง", 4),
        ("елка", 5),
        ("ΑΘΗΝΑ", 5),
        ("cat", 6),
        ("c++", 7),
        ("दिल्ली", 8),
        ("note 2", 2),
        (6, 6),
    ],
)
def test_the_best_match_comes_first_under_its_number(query, number):
    assert search(query)[1] == f"{number}. {NOTES[number - 1]}"


def pad_with(*notes):
    pad = Scratchpad()
    for note in notes:
        pad.add_note(note)
    return pad


def test_a_rare_word_counts_for_more_than_a_common_one():
    pad = pad_with("heron seen", "duck seen", "duck heard", "duck fed")
    assert search("duck heron", pad)[1] == "1. heron seen"


def test_words_in_the_order_asked_for_come_first():
    pad = pad_with("red wine, white cup", "white wine, red cup")
    assert search("red wine", pad)[1] == "1. red wine, white cup"
    assert search("red cup", pad)[1] == "2. white wine, red cup"


def test_keys_and_list_items_are_found():
    assert search("grover")[1:] == ["papers:", "  - Grover 1996"]
    assert search("Papers")[1:] == ["papers:", "  - Shor 1994", "  - Grover 1996"]
    assert search("date")[1:] == ["due_date: Friday"]


def test_no_match_and_no_query():
    assert search("(.*") == ["Nothing on your scratchpad matches. Try other words."]
    assert "`query`" in search(" ")[0]


def test_replies_stay_small_and_a_number_gets_the_whole_note():
    pad = Scratchpad()
    for _ in range(30):
        pad.add_note("é " * 5000 + "needle" + " b" * 4000)
    header, *found = search("needle", pad)
    assert header == "The best 10 of 30 matches:"
    assert [("needle" in line, len(line) < 1100) for line in found] == [(True, True)] * 10
    assert search("7", pad)[1] == f"7. {pad.notes[6]}"


@pytest.mark.parametrize(
    ("query", "note"),
    [
        ("degraded", "degradation"),
        ("batteries", "battery"),
        ("the", "the end"),
        ("🐕", "a 🐕 barks"),
    ],
)
def test_word_forms_common_words_and_symbols_are_found(query, note):
    assert search(query, pad_with("other", note))[1] == f"2. {note}"


@pytest.mark.parametrize(
    ("query", "note"),
    [
        ("IT contact", "Ask IT"),
        ("Will phone", "Call Will"),
        ("€ cost", "40 €"),
        ("C++", "C++ builds"),
        ("東北", "あ" * 399 + "東北"),
    ],
)
def test_short_words_and_symbols_find_their_note_and_no_other(query, note):
    assert search(query, pad_with("a contract, with a witty city", note))[1:] == [f"2. {note}"]


def test_among_very_many_words_only_those_of_the_query_match():
    pad = Scratchpad().add_note(" ".join(f"a{number}" for number in range(50_000)))
    absent = " ".join(f"b{number}" for number in range(60))
    assert search(absent, pad) == ["Nothing on your scratchpad matches. Try other words."]


def test_the_first_letters_of_long_notes_words_are_not_taken_for_a_language():
    pad = Scratchpad().add_note("Room booked.")
    for start in ("le", "la", "les", "des", "du", "un", "une", "et"):
        pad.add_note(f"{'x' * (299 - len(start))} {start}xxxx")
    assert search("booking", pad)[1:] == ["1. Room booked."]
