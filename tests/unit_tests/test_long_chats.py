"""Questions about a long chat: rules, dates, languages and embeddings."""

import asyncio
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage

from langchain_scratchpad import ScratchpadError, Window
from langchain_scratchpad.testing import call
from tests.helpers import text_of
from tests.plans import chatter, quotes, remarks, said
from tests.reading import Thread, grows
from tests.unit_tests.test_plan import ask
from tests.unit_tests.test_recall import Topics, newest_reminder

TUESDAY_THE_30TH = datetime(2023, 5, 30, 12, tzinfo=UTC)


def test_a_question_on_the_past_fills_the_window_with_the_users_words():
    games = [f"I spent {n} hours on a game. {'It was long and slow. ' * 8}" for n in range(60)]
    history = [each for text in games for each in said(text)]
    plan = ask("How many hours of games in all?", *history, size=4000)
    assert plan.tokens > 0.75 * 4000
    assert sum("I spent" in text for text in quotes(plan)) > 35


def test_a_message_that_carries_the_talk_on_leaves_room_to_grow():
    assert ask("Does cloud 19 bring much rain?", *remarks(300), size=4000).tokens < 0.65 * 4000


def test_a_reply_with_the_questions_word_brings_the_message_that_it_answered():
    flew = f"I flew with KLM. {'It was long and slow. ' * 8}"
    reply = f"{'Well, well. ' * 200}That airline is a fine one. {'So, so. ' * 200}"
    assert flew.strip() in quotes(ask("Which airline?", *said(flew, reply), size=4000))


@pytest.mark.parametrize(
    "rule",
    [
        "Always use metric units.",
        "We must not email customers.",
        "For this project don't use pandas.",
        "I don't want you to touch the tests.",
        "Ask me before deleting anything.",
        "Hold all mail until I approve it.",
        "The production database is off limits.",
        "End all file names with '_v2'.",
        "I'm vegetarian.",
        "I prefer aisle seats.",
        "Antworte immer auf Deutsch.",
        "以后请用中文回答。",
    ],
)
@pytest.mark.parametrize("question", ["Carry on.", "Plan my weekend."])
def test_a_rule_or_a_preference_comes_back_whatever_the_question(rule, question):
    assert rule in quotes(ask(question, *said(rule), *remarks(300), size=2000))


@pytest.mark.parametrize(
    "rule", ["I prefer aisle seats.", "Only use the stove.", "Could you always add units?"]
)
def test_so_does_one_inside_a_longer_message(rule):
    padding = "It was a long day at the depot, all told. "
    assert rule in quotes(
        ask("Plan my weekend.", *said(f"{padding * 2}{rule} {padding}"), size=2000)
    )


def test_a_rule_comes_with_the_change_of_mind_that_ends_it():
    history = [*said("Always answer in French."), *chatter(8), *said("Switch back to English.")]
    assert "Switch back to English." in quotes(ask("Carry on.", *history, *remarks(300)))


def test_a_rule_comes_in_its_latest_form_though_that_has_no_cue():
    padding = "It was a long day at the depot, all told. " * 4
    first = said(f"{padding}From now on, invoice numbers get the prefix Alpha.")
    second = said(f"{padding}Invoice numbers get the prefix Beta.")
    others = [each for _ in range(5) for each in said(f"{padding}An invoice, numbers, a prefix?")]
    plan = ask("Carry on.", *first, *others, *second, size=2000)
    assert quotes(plan, "rule")[0] == "Invoice numbers get the prefix Beta."


def test_a_preference_that_was_stated_in_passing_comes_for_a_request_that_it_bears_on():
    passing = f"{'The depot was busy. ' * 30}Window seats make me queasy. {'It was late. ' * 30}"
    shown = text_of(ask("Pick a seat on the train.", *said(passing), *remarks(300)).messages)
    assert " Window seats make me queasy. " in shown


def on(time, text, field="additional_kwargs"):
    return [HumanMessage(text, **{field: {"created_at": time}}), AIMessage("Noted.")]


def shown_on_the_30th(question, *history, **options):
    return text_of(
        ask(question, *history, **{"clock": lambda: TUESDAY_THE_30TH, **options}).messages
    )


@pytest.mark.parametrize("field", ["additional_kwargs", "response_metadata"])
@pytest.mark.parametrize(
    "time",
    ["2023-05-02T09:00:00Z", "2023-05-03T01:00+09:00", "2023-05-02", 1683018000, "1683018000.5"],
)
def test_a_quote_from_another_day_says_which_and_the_reminder_says_today(time, field):
    shown = shown_on_the_30th("Which locker?", *on(time, "My locker is 41.", field))
    assert "user (Tue 2023-05-02): My locker is 41." in shown
    assert "Today is Tue 2023-05-30." in shown


@pytest.mark.parametrize(
    "time", [None, "soon", 0, True, 1e30, [], "0001-01-01", "2023-05-30T08:00"]
)
def test_a_time_that_is_unknown_or_today_is_left_out(time):
    shown = shown_on_the_30th("Which locker?", *on(time, "My locker is 41."))
    assert ("user: My locker is 41." in shown, "2023" in shown) == (True, False)


def test_days_are_those_of_the_clocks_zone():
    tokyo = TUESDAY_THE_30TH.astimezone(ZoneInfo("Asia/Tokyo"))
    history = on("2023-05-02T20:00:00Z", "My locker is 41.")
    assert "(Wed 2023-05-03)" in shown_on_the_30th("Which locker?", *history, clock=lambda: tokyo)


def test_a_summer_day_is_right_in_winter():
    winter = datetime(2023, 12, 1, tzinfo=ZoneInfo("America/New_York"))
    history = on("2023-07-02T00:30-04:00", "My locker is 41.")
    assert "(Sun 2023-07-02)" in shown_on_the_30th("Which locker?", *history, clock=lambda: winter)


def test_records_date_a_thread_and_its_request_only_grows_over_midnight():
    now = [datetime(2023, 5, 2, 9, tzinfo=UTC)]
    thread = Thread(window=Window(1500, clock=lambda: now[0]))
    thread.say("My locker is 41.", "Fine. " * 2000)
    now[0] = TUESDAY_THE_30TH
    assert "user (Tue 2023-05-02): My locker is 41." in thread.say("Which locker?")
    now[0] = TUESDAY_THE_30TH.replace(day=31)
    thread.say("Thanks.")
    assert "Today is Wed 2023-05-31." in newest_reminder(thread)
    thread.say("Thanks.", call("search_scratchpad", query="locker"))
    assert all(grows(*pair) for pair in pairwise(thread.model.prompts[1:]))
    assert text_of(thread.prompt).count("Today is") == 2
    assert "(Tue 2023-05-02): My locker" in thread.prompt[-1].text


@pytest.mark.parametrize("clock", [TUESDAY_THE_30TH, lambda: 5])
def test_a_wrong_clock_is_refused_with_the_fix(clock):
    with pytest.raises(ScratchpadError, match="ZoneInfo"):
        Window(500, clock=clock).plan(["Hello."])


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("我养了一只猫", "猫叫什么名字？"),
        ("Wir haben zwei Häuser gekauft.", "Wo ist denn mein Haus?"),
        ("Mis hijos cantaban en el coro.", "¿Y cuándo van a cantar los dos?"),
        ("Я купила новую машину.", "Какого цвета моя машина?"),
        ("Mon nom est Luc.", "Quel est mon nom ?"),
        ("ねこを飼っています", "ねこの名前は？"),
        ("저는 개를 키워요", "내 개는 어때?"),
        ("Nous avons mangé des huîtres.", "Que vais-je manger avec elle ?"),
    ],
)
def test_word_forms_match_in_other_languages(fact, question):
    assert fact in quotes(ask(question, *said(fact), *remarks(300)), "question")


@pytest.mark.parametrize(
    ("earlier", "go_on"),
    [
        ("好的方案需要继续讨论。", "好的，继续"),
        ("Хорошо бы продолжать стройку.", "Хорошо, продолжай"),
        ("Es ist gut, wenn wir mit dem Bau weiter sind.", "Gut, mach bitte weiter"),
        ("工事を続けてお願いします。", "はい、続けてお願いします"),
        ("Go on to the depot, OK?", "OK, go on"),
    ],
)
def test_going_on_recalls_nothing_in_any_language(earlier, go_on):
    assert quotes(ask(go_on, *said(earlier), *remarks(300)), "question") == []


class Strict(Topics):
    """Scripted: a server that takes 32 texts at a time, and none with a certain word."""

    def _embed(self, how, texts):
        if len(texts) > 32 or any("forbidden" in each for each in texts):
            self.calls.append(("refused", texts))
            raise ValueError("413")
        return super()._embed(how, texts)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_small_batch_limit_is_learnt_and_one_refused_passage_costs_only_itself(mode, caplog):
    server = Strict()
    window = Window(1200, embeddings=server)
    plan = window.plan if mode == "sync" else lambda given: asyncio.run(window.aplan(given))
    history = [*remarks(300), *said("A forbidden word."), *said("I bought a poodle."), *chatter(9)]
    assert "I bought a poodle." in quotes(plan([*history, "Have I a dog?"]), "question")
    assert sum(len(texts) > 32 for _, texts in server.calls) <= 3
    assert len(caplog.messages) == 1
    server.calls.clear()
    plan([*history, "Have I a dog?"])
    assert server.calls == []


def test_a_server_at_its_quota_is_not_flooded_and_what_it_missed_is_asked_again():
    class AtItsQuota(Topics):
        is_spent = True

        def _embed(self, how, texts):
            if self.is_spent and texts not in (["Hello."], ["Have I a dog?"]):
                self.calls.append(("refused", texts))
                raise ValueError("429")
            return super()._embed(how, texts)

    server = AtItsQuota()
    window = Window(1200, embeddings=server)
    history = [*remarks(300), *said("I bought a poodle."), *chatter(9), "Have I a dog?"]
    window.plan(history)
    assert len(server.calls) < 70
    server.is_spent = False
    assert "I bought a poodle." in quotes(window.plan(history), "question")


def test_many_long_chats_keep_their_vectors():
    class Counting(Embeddings):
        texts = 0

        def embed_documents(self, texts):
            self.texts += len(texts)
            return [[1, 0]] * len(texts)

        def embed_query(self, text):
            return [0, 1]

    counting = Counting()
    window = Window(500, embeddings=counting)
    chats = [[AIMessage(f"{chat} {n}") for n in range(1400)] + ["Which?"] for chat in range(16)]
    for each in chats * 2:
        window.plan(each)
    assert counting.texts == 16 * 1400
