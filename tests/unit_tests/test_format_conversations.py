"""Conversations of version 1 must open in every later release. Never regenerate this fixture."""

import json

from langchain_core.messages import messages_from_dict

from tests.remembering import U1, WHICH_HOTEL, Assistant
from tests.unit_tests.test_format_v1 import FIXTURES

STORED = json.loads((FIXTURES / "conversations.json").read_text(encoding="utf-8"))


def reopened():
    assistant = Assistant()
    for namespace, key, value in STORED["items"]:
        assistant.store.put(tuple(namespace), key, value)
    return assistant


def go_on(assistant, thread, text):
    return assistant.say(thread, [*messages_from_dict(STORED["threads"][thread]), text])


def test_they_are_listed_and_recalled():
    assistant = reopened()
    assert assistant.pads.conversations(U1) == ["brought in", "trip", "asking"]
    shown = assistant.say("new", WHICH_HOTEL)
    assert "you (Tue 2026-05-26, in another conversation): Try the Alcazar." in shown
    assert "book returned (Tue 2026-05-26, in another conversation): Booked Alcazar" in shown
    assert "user (Thu 2026-01-01, in another conversation): Always answer in Ελληνικά." in shown


def test_a_thread_repeats_its_quotes_and_stores_no_turn_twice():
    assistant = reopened()
    go_on(assistant, "asking", "Thanks.")
    assert "Try the Alcazar." in assistant.model.prompts[0][1].text
    assert [turn[0] for turn in assistant.turns].count(WHICH_HOTEL) == 1


def test_a_forgotten_thread_stays_forgotten():
    assistant = reopened()
    go_on(assistant, "forgotten", "Hello again.")
    assert ("My pin" in assistant.held, "Hello again." in assistant.held) == (False, True)
