"""What a process has cached from earlier calls never changes a request."""

import gc
import uuid
import weakref

import pytest
from cachetools import LRUCache
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, add_notification_metadata

from langchain_scratchpad import ScratchpadStore, Window, _text
from langchain_scratchpad._messages import reading
from langchain_scratchpad.testing import ScriptedChatModel
from tests.plans import said, small_talk, step
from tests.remembering import U1, Assistant

QUESTION = HumanMessage("Which locker, gate and ticket are mine?")


def request(history):
    return [each.text for each in Window(1500).plan([*history, QUESTION]).messages]


def as_if_never_read(history):
    return [each.model_copy(update={"id": uuid.uuid4().hex}, deep=True) for each in history]


def thread():
    return as_if_never_read(
        [
            *small_talk(4),
            *said([{"type": "text", "text": "My locker is 41."}], "Your gate is 12."),
            HumanMessage("Open a ticket."),
            *step("open_ticket", "Opened TCK-1.", title={"about": "locker"}),
            AIMessage("Done."),
            *small_talk(12),
        ]
    )


EDITS = {
    "a block": lambda h: h[8].content[0].update(text="My locker is 14."),
    "a name": lambda h: setattr(h[8], "name", "porter"),
    "a source": lambda h: h[8].additional_kwargs.update(
        add_notification_metadata(HumanMessage(""), source="bot").additional_kwargs
    ),
    "a reply": lambda h: setattr(h[9], "content", "Your gate is 21."),
    "a role": lambda h: h.__setitem__(10, AIMessage(h[10].content, id=h[10].id)),
    "an argument": lambda h: h[11].tool_calls[0]["args"]["title"].update(about="gate"),
    "a result": lambda h: setattr(h[12], "content", "Opened TCK-2."),
    "a status": lambda h: setattr(h[12], "status", "error"),
    "a call's id": lambda h: setattr(h[12], "tool_call_id", "other"),
    "a pad's mark": lambda h: h[12].response_metadata.update({"scratchpad:scratchpad": {"v": 1}}),
    "the end": lambda h: h.__delitem__(slice(-8, None)),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_in_place_reaches_the_next_request(edit):
    history = thread()
    before = request(history)
    edit(history)
    assert before != request(history) == request(as_if_never_read(history))


def test_a_history_that_was_rolled_back_quotes_nothing_of_its_old_end():
    kept = [*thread(), QUESTION]
    request([*kept, *said("My locker is 99 now."), *small_talk(2)])
    shown = "\n".join(each.text for each in Window(1500).plan(kept).messages)
    assert ("locker is 41" in shown, "locker is 99" in shown) == (True, False)


def test_a_recap_is_repeated_after_a_call_that_it_quotes_has_run_again():
    model = ScriptedChatModel(script=lambda _: "ok")
    wrapped = Window(3000).wrap(model)
    history = [*thread(), *small_talk(4), QUESTION]
    history += [wrapped.invoke(history), HumanMessage("Again.")]
    wrapped.invoke([*history, *step("open_ticket", "Opened TCK-2.", title={"about": "locker"})])
    first, second = ([each.text for each in prompt] for prompt in model.prompts)
    assert ("TCK-1" in "".join(first), second[: len(first)]) == (True, first)


def test_a_result_that_is_put_in_later_finds_its_call():
    call, result = step("ask_user", "Only the blue locker.", question="Which locker?")
    start, end = (
        [*thread(), HumanMessage("Ask me."), call],
        [AIMessage("Fine."), HumanMessage("Hm.")],
    )
    request([*start, *end])
    history = [*start, result, *end, *small_talk(6)]
    assert "user (answering ask_user)" in "".join(request(history))


class Incomparable:
    def __eq__(self, other):
        raise RuntimeError("It has more than one value.")


def test_a_message_may_hold_what_cannot_be_copied_or_compared():
    history, cycle = thread(), {}
    expected = request(history)
    cycle["self"] = cycle
    for odd in (Incomparable(), Incomparable(), cycle):
        history[8].additional_kwargs["odd"] = odd
        assert request(history) == expected


def test_the_cache_keeps_no_object_that_a_message_carried():
    history, carried = thread(), Incomparable()
    history[8].additional_kwargs["odd"], is_alive = carried, weakref.ref(carried)
    request(history)
    del history, carried
    gc.collect()
    assert is_alive() is None


def test_the_cached_histories_are_bounded_by_their_size(monkeypatch):
    monkeypatch.setattr(reading, "_histories", LRUCache(3 * 2**20, reading._histories.getsizeof))
    for _ in range(5):
        image = {"type": "image", "base64": "x" * 2**20, "mime_type": "image/png"}
        request(as_if_never_read([*said([image]), *thread()]))
    assert len(reading._histories) == 2


ADDITIONS = [
    lambda: said("My gate is 7 now."),
    lambda: step("check_ticket", "Ticket open.", ticket="mine"),
    lambda: step("check_ticket", "Ticket closed.", ticket="mine"),
    lambda: list(small_talk(3)),
]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(ADDITIONS), max_size=6))
def test_a_history_that_grows_a_message_at_a_time_reads_as_a_whole_one(additions):
    history = thread()
    for message in (each for add in additions for each in add()):
        history.append(message)
        Window(1500).plan(history)
    history += small_talk(6)
    assert request(history) == request(as_if_never_read(history))


def test_a_text_stays_cached_only_while_it_is_in_use(monkeypatch):
    monkeypatch.setattr(_text, "_GENERATION_BYTES", 10_000)
    analysed = []
    size_of = _text.by_text(lambda text: analysed.append(text) or len(text))
    size_of("unused")
    for number in range(100):
        assert (size_of("used"), size_of(f"{number:1000}")) == (4, 1000)
    size_of("unused")
    for _ in range(3):
        size_of("A text that is too large to keep pushes nothing out. " * 1000)
    size_of("used")
    assert (analysed.count("used"), analysed.count("unused")) == (1, 2)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=2, max_size=8))
def test_a_warm_process_recalls_what_a_new_one_does(changes):
    warm = Assistant()
    pads = ScratchpadStore(warm.store)
    for number, (name, day) in enumerate(changes):
        told = [
            HumanMessage(f"Locker {n}{number} is mine.", additional_kwargs={"created_at": at})
            for n, at in enumerate([f"2026-01-1{day}", f"2026-02-1{9 - day}"])
        ]
        pads.remember(U1, name, told) if day else pads.forget(U1, name)
        shown = []
        # Turns are cached for each `redact`, so a new one finds none.
        for each in warm, Assistant(warm.store, redact=lambda text: text):
            shown.append(each.say(asker := uuid.uuid4().hex, "Which locker is mine?"))
            pads.forget(U1, asker)
        assert shown[0] == shown[1]
        assert ("Locker" in shown[0]) == bool(pads.conversations(U1))
