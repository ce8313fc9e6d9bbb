"""`Window.plan`: what is chosen, and how the plan accounts for it."""

import asyncio
import copy
import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate

from langchain_scratchpad import ScratchpadError, Window
from langchain_scratchpad.testing import call
from tests.helpers import scripted, text_of
from tests.plans import chatter, quotes, reading, remarks, said, small_talk, step
from tests.reading import Thread, contents
from tests.unit_tests.test_recall import Topics


def ask(question, *history, size=1200, **options):
    messages = [*chatter(2), *history, *chatter(20), HumanMessage(question)]
    return Window(size, **options).plan(messages)


def mixed_history():
    return [
        SystemMessage("Be brief."),
        *said("Refund order A-1009, but never by cheque."),
        *said("My locker is 41."),
        *said("Sorry, I meant 58."),
        HumanMessage("Go on."),
        *step("open_case", "Nothing yet. " * 30 + "\nYour ticket is TCK-88213.", customer="c_77"),
        *step("refund", "The card has expired.", "error", order="A-1009"),
        *reading(6),
        AIMessage("That is all read."),
        HumanMessage("Fetch the report for my locker."),
        *step("report", "A line of the report. " * 900),
    ]


def test_a_history_that_fits_is_sent_as_it_is():
    history = [*said("Hello."), HumanMessage("Bye.")]
    assert Window(500).plan(history).messages == history


def test_the_wording_of_a_request_and_of_its_explanation(snapshot):
    plan = Window(1500).plan(mixed_history())
    assert "\n---\n".join(each.text for each in plan.messages) == snapshot
    assert plan.explain() == snapshot


def test_planning_changes_nothing_and_gives_the_same_in_either_mode():
    history = mixed_history()
    before = copy.deepcopy(history)
    plans = Window(1500).plan(history), asyncio.run(Window(1500).aplan(history))
    assert contents(plans[0].messages) == contents(plans[1].messages)
    assert history == before


@pytest.mark.parametrize("size", [600, 1500, 4000])
def test_the_explanation_accounts_for_every_token_message_and_quote(size):
    history = mixed_history()
    plan = Window(size).plan(history)
    _, tokens, messages, why, *_ = plan.explain().split("\n\n")
    assert sum(int(n.replace(",", "")) for n in re.findall(r"[\d,]*\d", tokens)) == size
    fates = re.findall(r"(\d+)(?:-(\d+))?  (\w+)", messages)
    each = [fate for first, last, fate in fates for _ in range(int(first), int(last or first) + 1)]
    assert (len(each), each[0], each[1], each[-1]) == (len(history), "kept", "cut", "clipped")
    assert len(each) - each.count("cut") == len(plan.messages)
    assert why.count("because") == len(quotes(plan)) > 0


def test_the_explanation_puts_no_control_character_on_a_terminal():
    assert "\x1b" not in ask("Which locker?", *said("locker \x1b[2J")).explain()


def test_the_best_passage_is_taken_first():
    weak = [each for n in range(30) for each in said(f"The gym shuts on day {n}. " * 3)]
    plan = ask("What is the code of my gym locker?", *said("My gym locker has code 7731."), *weak)
    assert quotes(plan, "question")[0] == "My gym locker has code 7731."


def test_of_equal_matches_the_users_comes_before_the_assistants():
    echo = said("Hm.", "The locker is green.")
    plan = ask("Which locker?", *said("The locker is blue.", "Hm."), *small_talk(3), *echo)
    assert quotes(plan, "question")[0] == "The locker is blue."


def test_between_cuts_a_passage_far_weaker_than_the_best_is_left_out():
    best, weak = (
        said("Zebra quartz locker 41."),
        said("Hm.", "Some words on a locker, among others."),
    )
    history = [*chatter(1), *best, *small_talk(3), *weak, *remarks(200), HumanMessage("Thanks.")]
    history.append(Window(2500).wrap(scripted("ok")).invoke(history))
    chosen = quotes(Window(2500).plan([*history, "Zebra quartz locker?"]), "question")
    assert "Zebra quartz locker 41." in chosen
    assert "Some words on a locker, among others." not in chosen


def test_an_answer_beside_the_matching_words_comes_too():
    plan = ask("Which hotel?", *said("Hm.", "Name the hotel."), *said("The Alcazar."))
    assert "The Alcazar." in quotes(plan, "next")


def test_the_latest_calls_are_the_ones_that_are_kept():
    plan = Window(1500).plan([HumanMessage("Read."), *reading(200)])
    topics = [text for text in quotes(plan, "call") if text.startswith("topic=")]
    assert topics[0] == "topic=" + "g" * 25
    assert min(map(len, topics)) > len("topic=") + 15


def test_a_cut_keeps_the_latest_steps_and_leaves_room_to_grow():
    plan = Window(4000).plan([HumanMessage("Read."), *reading(40)])
    assert 2 <= sum(each.type == "tool" for each in plan.messages) <= 4
    assert plan.tokens < 0.7 * 4000


def test_the_options_count_redact_and_rank():
    options = {"redact": lambda text: text.replace("Pip", "[pet]"), "token_counter": len}
    plan = ask(
        "Have I a dog?", *said("Pip is a poodle."), size=3000, embeddings=Topics(), **options
    )
    assert "[pet] is a poodle." in quotes(plan, "question")
    assert len(text_of(plan.messages)) <= 3000


def test_under_the_middleware_an_option_is_the_windows_or_else_the_middlewares():
    def shown(window, **options):
        thread = Thread(window=window, **options)
        thread.replies = [call("search_scratchpad", query="locker")]
        history = [*said("My locker is 41."), *small_talk(12), "Which locker?"]
        thread.graph.invoke({"messages": history}, {"configurable": {"thread_id": "t"}})
        return text_of(thread.prompt)

    def hide(text):
        return text.replace("41", "[n]")

    assert shown(Window(1500)) == shown(1500)
    for text in (
        shown(Window(1500, redact=hide)),
        shown(Window(1500), redact=hide),
        shown(Window(1500, redact=str.strip), redact=hide),
        shown(Window(1500, redact=hide), redact=str.strip),
    ):
        assert (text.count("locker is [n]"), text.count("41")) == (2, 0)


@pytest.mark.parametrize(
    "given",
    [
        "Hello.",
        [("user", "Hello.")],
        [{"role": "user", "content": "Hello."}],
        ChatPromptTemplate([("user", "Hello.")]).invoke({}),
    ],
)
def test_it_takes_what_a_chat_model_takes(given):
    assert Window(500).plan(given).messages == [HumanMessage("Hello.")]


@pytest.mark.parametrize(
    ("system", "user", "blamed"),
    [(900, 1, "The system message"), (1, 900, "The user's latest message"), (1, 330, None)],
)
def test_a_warning_names_what_took_a_request_over_the_window(system, user, blamed, caplog):
    Window(500).plan([SystemMessage("word " * system), HumanMessage("word " * user)])
    assert [each.partition(" leaves")[0] for each in caplog.messages] == [blamed] * bool(blamed)


def test_an_empty_history_gives_an_empty_request():
    plan = Window(500).plan([])
    assert (plan.messages, "0 tokens" in plan.explain()) == ([], True)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Window(0), "window must be"),
        (lambda: Window(500, token_counter=4), "token_counter takes"),
        (lambda: Window(500, embeddings="openai:small"), "init_embeddings"),
        (lambda: Window(500).plan({"messages": []}), r'state\["messages"\]'),
        (lambda: Window(500).wrap("openai:gpt-5"), "init_chat_model"),
    ],
)
def test_a_mistake_is_refused_with_the_fix(mistake, cause):
    with pytest.raises(ScratchpadError, match=cause):
        mistake()
