"""Stored conversations must open in every later release. Never regenerate these fixtures."""

import json

import pytest
from langchain_core.messages import messages_from_dict

from tests.remembering import HOTEL, U1, WHICH_HOTEL, Assistant
from tests.unit_tests.test_format_v1 import FIXTURES


class Reopened(Assistant):
    def __init__(self, version):
        super().__init__()
        path = FIXTURES.parent / version / "conversations.json"
        self.fixture = json.loads(path.read_text(encoding="utf-8"))
        for namespace, key, value in self.fixture["items"]:
            self.store.put(tuple(namespace), key, value)

    def go_on(self, thread, text):
        return self.say(thread, [*messages_from_dict(self.fixture["threads"][thread]), text])


@pytest.fixture(params=["v1", "v2"])
def assistant(request):
    return Reopened(request.param)


def test_they_are_listed_shown_and_recalled(assistant):
    assert assistant.pads.conversations(U1) == ["brought in", "trip", "asking"]
    chats = [assistant.pads.get_conversation(U1, each) for each in ("brought in", "trip")]
    assert [[each.text for each in chat] for chat in chats] == [
        ["Always answer in Ελληνικά."],
        [HOTEL[0], "", "Booked Alcazar, reference BK-77.", HOTEL[1]],
    ]
    shown = assistant.say("new", WHICH_HOTEL)
    assert shown.index("on Tue 2026-05-26:") < shown.index("you replied: Try the Alcazar.")
    assert "Ελληνικά" not in shown


def test_a_thread_goes_on_and_stores_no_turn_twice(assistant):
    assert "Ελληνικά" not in assistant.go_on("asking", "Thanks.")
    asked = [each.text for each in assistant.pads.get_conversation(U1, "asking")[::2]]
    assert asked == [WHICH_HOTEL, "Thanks."]


def test_a_forgotten_thread_stays_forgotten(assistant):
    assistant.go_on("forgotten", "Hello again.")
    assert ("My pin" in assistant.held, "Hello again." in assistant.held) == (False, True)


def test_a_turn_that_was_due_is_stored():
    assistant = Reopened("v2")
    assistant.go_on("unsaved", "Hello again.")
    assert assistant.turns.count(["My locker is 41.", "ok"]) == 1


def test_a_note_is_forgotten_with_the_conversation_that_wrote_it():
    pads = Reopened("v2").pads
    assert pads.get_pad(U1).notes == ["Likes Seville."]
    pads.forget(U1, "trip")
    assert pads.get_pad(U1).notes == []
