"""`replay` and `explain`, on conversations in each form that people keep."""

import gzip
import json
import re

import pytest
from deepagents import create_deep_agent
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    SystemMessage,
    convert_to_openai_messages,
    messages_to_dict,
)

from langchain_scratchpad import ScratchpadSaver
from langchain_scratchpad._cli import replaying, ways
from langchain_scratchpad._cli.main import main
from langchain_scratchpad._cli.traces import read_conversations
from langchain_scratchpad._cli.ways import Figures, replay
from langchain_scratchpad.testing import ScriptedChatModel
from tests.helpers import THREAD, agent, scripted
from tests.plans import chatter, said, small_talk, step
from tests.reading import contents
from tests.savers import open_saver

CHAT = [
    SystemMessage("You are a porter."),
    *said("Never send mail. My locker is 41."),
    HumanMessage("Open the café ticket."),
    *step("open_ticket", "Opened TCK-9917.", title="Café"),
    AIMessage("It is open."),
    *small_talk(40),
    HumanMessage("Close it."),
    *step("close_ticket", "Closed.", ticket="TCK-9917"),
    AIMessage("Done."),
]
CALLS = 45


def anthropic(messages):
    system, *rest = messages
    shown = []
    for each in rest:
        blocks = [{"type": "text", "text": each.text}]
        if each.type == "tool":
            blocks = [{"type": "tool_result", "tool_use_id": each.tool_call_id, "content": blocks}]
        for call in getattr(each, "tool_calls", ()):
            blocks = [
                {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
            ]
        shown.append({"role": "assistant" if each.type == "ai" else "user", "content": blocks})
    return {"system": system.text, "messages": shown}


def responses(messages):
    items = []
    for each in convert_to_openai_messages(messages):
        if each["role"] == "tool":
            items.append(
                {
                    "type": "function_call_output",
                    "call_id": each["tool_call_id"],
                    "output": each["content"],
                }
            )
        elif "tool_calls" in each:
            items.append({"type": "reasoning", "summary": []})
            items += [
                {"type": "function_call", "call_id": c["id"], **c["function"]}
                for c in each["tool_calls"]
            ]
        else:
            content = [{"type": "output_text", "text": each["content"]}]
            items.append({"type": "message", "role": each["role"], "content": content})
    return items


def langsmith(messages, last=1000):
    """Runs, the latest first. The app sends its system prompt and its `last` messages."""
    yield {"run_type": "chain", "inputs": {}, "outputs": None}
    for at in reversed([at for at, each in enumerate(messages) if each.type == "ai"]):
        yield {
            "run_type": "llm",
            "start_time": f"2026-05-26T10:00:00.{at:06}",
            "extra": {"metadata": {"thread_id": "t1"}},
            "inputs": {"messages": [list(map(dumpd, [messages[0], *messages[1:at][-last:]]))]},
            "outputs": {"generations": [[{"message": dumpd(messages[at])}]]},
        }


def lines(values):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in values)


OPENAI = convert_to_openai_messages(CHAT)
FORMS = {
    "openai lines": lines(OPENAI),
    "openai with nulls": json.dumps(
        [{"tool_calls": None, **each, "content": each["content"] or None} for each in OPENAI]
    ),
    "a request": json.dumps({"model": "m", "messages": OPENAI}, indent=2),
    "a state": json.dumps({"values": {"messages": [each.model_dump() for each in CHAT]}}),
    "dumpd": json.dumps(dumpd(CHAT)),
    "messages_to_dict": json.dumps(messages_to_dict(CHAT)),
    "anthropic": json.dumps(anthropic(CHAT)),
    "responses": json.dumps(responses(CHAT)),
    "langsmith": lines(langsmith(CHAT)),
    "langsmith of a trimmed agent": lines(langsmith(CHAT, 5)),
    "a log of requests": lines(
        {"messages": OPENAI[:at]} for at in range(2, len(OPENAI) + 1) if at % 2 or at == len(OPENAI)
    ),
    "a state's history": json.dumps(
        [{"values": {"messages": OPENAI[:at]} if at else {}} for at in range(len(OPENAI), -1, -1)]
    ),
    "windows": lines(OPENAI).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "roles in capitals": lines({**each, "role": each["role"].upper()} for each in OPENAI),
    "powershell": lines(OPENAI).encode("utf-16"),
}


@pytest.fixture
def save(tmp_path):
    def write(content, name="chat.json"):
        content = (
            json.dumps(convert_to_openai_messages(content))
            if isinstance(content, list)
            else content
        )
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def figures(cli):
    return lambda *args: json.loads(cli("replay", *args, "--json", "--window", 1000))


def test_the_figures_are_those_of_a_worked_example(save, figures):
    text = "x" * 2368  # With a message's own 8, that is 600 tokens.
    found = figures(save([HumanMessage(text), AIMessage(text), HumanMessage(text), AIMessage("")]))
    whole, trim = found["whole_history"], found["windows"][0]["trim"]
    assert (whole["priced_input"], whole["largest_request"]) == (1.25 * 1800 + 0.1 * 600, 1800)
    assert (trim["priced_input"], trim["largest_request"]) == (1.25 * 600 + 0.1 * 600, 600)
    assert trim["in_view"] == {
        "users_words": 0,
        "answered_reply": 0,
        "latest_results": None,
        "values": None,
    }


def test_the_system_prompt_and_tools_are_priced_or_said_to_be_missing(save, figures, cli):
    path = save([HumanMessage("x" * 368), AIMessage("y" * 368), HumanMessage("z" * 368)])
    whole = (found := figures(path, "--system-tokens", "20,000"))["whole_history"]
    assert whole["priced_input"] == 1.25 * 20_300 + 0.1 * 20_100
    assert (whole["largest_request"], "warning" in found) == (20_300, False)
    sent = found["windows"][0]["largest_request"]
    assert f"is sent {sent:,} tokens" in cli("explain", path, "--system-tokens", 20_000)
    assert "leaves out the system prompt of 1 conversation(s), so" in cli("replay", path)
    assert "warning" not in figures(path, "--system-tokens", 0)

    without = figures(save(CHAT))
    tools = [{"name": "open_ticket", "description": "x" * 4000}]
    given = figures(save(json.dumps({"messages": OPENAI, "tools": tools})))
    assert ("leaves out the tools of 1" in without["warning"], "warning" in given) == (True, False)
    sizes = [each["whole_history"]["largest_request"] for each in (given, without)]
    assert sizes[0] - sizes[1] == pytest.approx(1000, abs=20)


def test_auto_is_among_the_sizes(save, cli):
    found = json.loads(cli("replay", save(CHAT[:9]), "--json"))
    assert [each["window"] for each in found["windows"]] == [2000, "auto"]
    path = save([HumanMessage("Read."), *(each for n in range(60) for each in reading(n))])
    assert cli("replay", path, "--window", "auto").endswith('Middleware(window="auto")\n')
    assert "cut: " in cli("explain", path, "--window", "auto")


def reading(page):
    return step("read", "word " * 4000, page=page)


def test_losses_are_named_with_the_call_that_needed_them(save, figures, cli):
    listed = step("list", " ".join(f"TCK-{n} DESK-{n}" for n in range(1000, 1600)))
    closing = step("close", "word " * 2000 + "The end.", ticket="TCK-1300", desk="DESK-1301")
    prompt, asked = SystemMessage("You sit at DESK-1301."), HumanMessage("Go on.")
    talk = [*small_talk(60), *chatter(5), HumanMessage("Close one.")]
    path = save([prompt, asked, *listed, AIMessage("Listed."), *talk, *closing])
    losses = figures(path)["windows"][0]["losses"]
    (value,) = (each for each in losses if each["measure"] == "values")
    assert (value["text"], value["call"], value["message"]) == ("TCK-1300", 68, 3)
    results = [each for each in losses if each["measure"] == "latest_results"]
    assert [each["call"] for each in results] == [2, 69]
    assert ("TCK-1000" in results[0]["text"], "TCK-1" in results[0]["text"]) == (False, True)
    words = next(each for each in losses if each["text"].startswith("Describe cloud"))
    where = cli("explain", path, "--window", 1000, "--call", words["call"], "--find", words["text"])
    assert "is not in this request" in where


def test_a_cache_expires_between_distant_calls(save, figures):
    def price(minute):
        asked = [
            {"role": "user", "content": "x" * 368, "created_at": f"2026-05-26T10:{each}"}
            for each in ("00", minute)
        ]
        chat = json.dumps([asked[0], {"role": "assistant", "content": "y" * 368}, asked[1]])
        return figures(save(chat))["whole_history"]["priced_input"]

    assert (price("04"), price("06")) == (1.25 * 300 + 10, 1.25 * 400)


def test_the_requests_are_those_of_the_middleware():
    model = ScriptedChatModel(script=lambda _: "ok")
    graph, history = agent(model, window=1000), []
    for message in CHAT[1:]:
        if message.type == "ai":
            reply = graph.invoke({"messages": history})["messages"][-1]
            message = message.model_copy(update={"response_metadata": reply.response_metadata})
        history.append(message.model_copy())
    replayed = [contents(call.request.messages) for call in replay(CHAT, ways.window(1000))]
    assert replayed == [contents(prompt[1:]) for prompt in model.prompts]


def test_it_says_what_is_kept_and_ends_with_the_line_to_paste(save, cli):
    path = save([*CHAT[:-4], *small_talk(150), *CHAT[-4:]])
    (window,) = (found := json.loads(cli("replay", path, "--json", "--window", 4000)))["windows"]
    assert (window["in_view"]["values"], window["trim"]["in_view"]["values"]) == (1, 0)
    assert window["cuts"] > 5
    assert window["largest_request"] < 5500 < found["whole_history"]["largest_request"]
    text = cli("replay", path, "--window", "4,000")
    assert f"window=4000 {window['price']:.2f}" in re.sub(" +", " ", text)
    assert text.endswith("    ScratchpadMiddleware(window=4000)\n")


def test_it_recommends_the_cheapest_size_that_keeps_enough(save, cli):
    found = json.loads(
        cli("replay", save(list(small_talk(100))), "--json", "--window", 500, 4000, 8000)
    )
    small, middle, large = (each["price"] for each in found["windows"])
    assert (small < middle < large < 1, found["recommended"]["window"]) == (True, 4000)


def test_it_says_when_the_whole_history_is_cheaper(save, cli):
    text = cli("replay", save(CHAT[:9]))
    assert ("The whole history is cheaper" in text, "ScratchpadMiddleware(" in text) == (
        True,
        False,
    )


def test_a_very_long_history_takes_a_short_cut_unless_told_not_to(save, figures):
    long = [each for n in range(8) for each in step("read", f"{n} " + "word " * 20_000, page=n)]
    path = save([*CHAT[:6], *long, *CHAT[-3:]])
    quick, exact = figures(path), figures(path, "--exact")
    assert ("--exact" in quick["note"], "note" in exact) == (True, False)
    assert [each["windows"][0]["in_view"]["values"] for each in (quick, exact)] == [0, 1]
    assert quick["windows"][0]["in_view"]["users_words"] == 1


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_same_conversation(form, save, figures):
    clean, found = figures(save(CHAT)), figures(save(FORMS[form], "other.jsonl"))
    (window,), (expected,) = found["windows"], clean["windows"]
    assert (found["conversations"], found["calls"]) == (1, CALLS)
    assert (window["in_view"]["values"], window["trim"]["in_view"]["values"]) == (1, 0)
    assert window["priced_input"] == pytest.approx(expected["priced_input"], rel=0.03)


def test_a_folder_a_pattern_and_a_file_of_many(save, figures, cli, tmp_path):
    save(CHAT, "a.json")
    save(
        gzip.compress(lines([{"messages": OPENAI}, {"id": "x", "messages": OPENAI[:3]}]).encode()),
        "b.jsonl.gz",
    )
    save("Not read.", "notes.txt")
    assert (figures(tmp_path)["calls"], figures(tmp_path / "*.gz")["calls"]) == (
        2 * CALLS + 1,
        CALLS + 1,
    )
    assert "such as 'a', 'b#1', 'x'" in cli("explain", tmp_path, status=1)
    assert cli("explain", tmp_path, "x").startswith("Call 1 of 1 in 'x'")


@pytest.mark.parametrize("column", ["conversation_id", "threadId", "session_id", "chat_id"])
@pytest.mark.parametrize("names", [[0, "b"], ["b"]])
def test_rows_are_taken_apart_and_named_by_their_ids(column, names, save):
    rows = lines({column: name, **each} for each in OPENAI for name in names)
    found = [(name, len(messages)) for name, messages, *_ in read_conversations(save(rows))]
    assert found == [(str(name), len(CHAT)) for name in names]


@pytest.mark.parametrize(
    ("minutes", "read"), [("3210", "3210"), ("0123", "0123"), ("1111", "0123")]
)
def test_rows_that_are_listed_from_the_latest_are_turned_round(minutes, read, save):
    rows = [
        {"role": "user", "content": str(number), "created_at": f"2026-05-26T10:0{minute}"}
        for number, minute in enumerate(minutes)
    ]
    (found,) = read_conversations(save(lines(rows)))
    assert "".join(each.text for each in found.messages) == read


def talk(tag, length):
    return [{"role": ("user", "assistant")[n % 2], "content": f"{tag}{n}"} for n in range(length)]


def log_of(tag, length, keep=99, **fields):
    return [{"messages": talk(tag, end)[-keep:], **fields} for end in range(1, length + 1, 2)]


def timed(log):
    now = ({"role": "system", "content": f"It is {n}."} for n in range(len(log)))
    return [{"messages": [next(now), *each["messages"]]} for each in log]


ONE_OFFS = [{"messages": talk(tag, 1)} for tag in "vwxyz"]
STATES = [
    {"values": {"messages": talk("a", end)[start:]}}
    for start, ends in {0: (1, 2, 3, 4, 5), 2: (5, 6, 7), 4: (7, 8)}.items()
    for end in ends
]
REQUEST_LOGS = {
    "two requests": (log_of("a", 3), {"a": 3}),
    "among one-offs": (log_of("a", 7) + ONE_OFFS, {"a": 7, **dict.fromkeys("vwxyz", 1)}),
    "with the time in the prompt": (timed(log_of("a", 7)), {"a": 7}),
    "trimmed": (log_of("a", 11, keep=5) + log_of("b", 9, keep=5), {"a": 11, "b": 9}),
    "with an id for each request": (
        [{"id": f"r{n}", **each} for n, each in enumerate(log_of("a", 7))],
        {"a": 7},
    ),
    "with replies, under one id": (
        [{"chat_id": "c", "messages": talk("a", end)} for end in (2, 4)],
        {"a": 4},
    ),
    "trimmed states, from the latest": ([*STATES[::-1], {"values": {"files": {}}}], {"a": 8}),
}


@pytest.mark.parametrize("log", REQUEST_LOGS)
def test_a_log_adds_up_to_its_conversations(log, save):
    entries, lengths = REQUEST_LOGS[log]
    found = read_conversations(save(lines(entries)))
    texts = [[each.text for each in messages if each.type != "system"] for _, messages, *_ in found]
    assert texts == [[f"{tag}{n}" for n in range(length)] for tag, length in lengths.items()]


@pytest.mark.parametrize("column", ["conversation_id", "id"])
def test_conversations_that_start_alike_are_kept_apart_by_their_ids(column, save):
    chats = [{column: name, "messages": talk("a", 6 if name == "z" else 2)} for name in "vwxyz"]
    assert [each.name for each in read_conversations(save(lines(chats)))] == list("vwxyz")


def test_a_custom_tools_call_is_read(save):
    custom = {"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}
    (found,) = read_conversations(save(lines([{"role": "assistant", "tool_calls": [custom]}])))
    (read,) = found.messages[0].tool_calls
    assert (read["name"], read["args"], read["id"]) == ("sh", {"arguments": "ls"}, "c")


def test_a_pattern_that_the_shell_expanded_is_told_from_a_name(save, cli):
    assert "in quotes" in cli("replay", save(CHAT, "a.json"), save(CHAT, "b.json"), status=1)


def test_one_bad_file_does_not_stop_the_others(save, tmp_path, capsys):
    save(CHAT, "a.json")
    save("{", "b.json")
    assert main(["replay", str(tmp_path), "--window", "1000"]) == 1
    out, err = capsys.readouterr()
    assert (out.startswith("1 conversation(s)"), "b.json, line 1" in err) == (True, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no messages"),
        ("[]", "has no messages"),
        (lines(OPENAI[:2]) + '{"role": "us', "line 3, column 10: this is not JSON"),
        (lines([OPENAI[1], {"role": "robot", "content": "x"}]), "line 2 cannot be read: 'robot'"),
        (
            json.dumps([OPENAI[1], {"role": "tool", "content": "x"}]),
            "item 2 cannot be read: it has no 'tool_call_id'",
        ),
        (lines([{"type": "user", "message": OPENAI[1]}]), "it has no 'content'"),
        (lines([{"request": {"messages": OPENAI[:2]}}]), "a list under 'messages'"),
        (
            lines([{"type": "ai", "data": {"content": "", "tool_calls": [{"args": {}}]}}]),
            "do not suit the role 'ai'",
        ),
        (json.dumps({"messages": [OPENAI[1], 5]}), "line 1, message 2 cannot be read: 5 is not"),
        (lines([{"messages": OPENAI[:2]}, 5]), "line 2: 5 is not a conversation"),
        (lines([{"inputs": 5, "outputs": {}}]), "line 1: this run's messages"),
        ('["caf\xe9"]'.encode("latin-1"), "Save it as UTF-8"),
        ("[" * 100_000, "too deep"),
        (json.dumps(OPENAI[:1]), "no model call"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_file_that_cannot_be_read_gets_one_line(content, cause, save, cli):
    assert cause in cli("replay", save(content), status=1)


@pytest.mark.parametrize("new_location", ["sqlite", "postgres"], indirect=True)
def test_threads_in_a_database(new_location, figures, cli):
    with open_saver(location := new_location()) as saver:
        scoped = ScratchpadSaver(saver, scope=("user_id",))
        config = {"configurable": {"thread_id": "mine", "user_id": "u1"}}
        agent(scripted("Done."), checkpointer=scoped, window=1000).invoke(
            {"messages": CHAT[1:-1]}, config
        )
        deep = create_deep_agent(scripted("a", "b"), checkpointer=saver)  # It stores only changes.
        for text in "AB":
            deep.invoke({"messages": text}, THREAD)
    assert figures(location, "mine", "--scope", "user_id=u1")["calls"] == CALLS
    assert (figures(location, "t")["calls"], figures(location)["calls"]) == (2, CALLS + 2)
    assert "pass --scope user_id=ID" in cli("explain", location, "mine", status=1)


def test_the_page_must_be_named_as_one(save, cli):
    assert "NAME.html" in cli("replay", save(CHAT), "--html", save(CHAT), status=1)


def test_explain_prints_the_plan_of_any_call(save, cli):
    path = save(CHAT)
    assert "user: 'Never send mail." in cli("explain", path, "--window", 1000)
    assert "1  kept: 17 tokens" in cli("explain", path, "--call", 1)
    assert f"This conversation has {CALLS}" in cli("explain", path, "--call", 99, status=1)


THOUGHT = AIMessage(
    [{"type": "thinking", "thinking": "Hunch."}, {"type": "text", "text": "A stoat."}]
)
ASKED = [
    *CHAT[:7],
    HumanMessage("Name a beast."),
    THOUGHT,
    *chatter(30),
    *said("Which locker?", "Later."),
]


@pytest.mark.parametrize(
    ("text", "verdicts"),
    [
        ("never  SEND mail", ["is in this request", "1  user:", "it is quoted, because"]),
        ("Which locker", ["is in this request", "kept whole"]),
        ("porter", ["is in this request", "system prompt"]),
        ("number 9.", ["is not in this request", "27  user:", "not shown: it was cut"]),
        ("Hunch", ["is not in this request", "never recalled"]),
        ("Later.", ["is not in this request", "after this call, first in message 70"]),
        ("(nowhere", ["is not in this conversation"]),
    ],
)
def test_find_says_where_a_text_is_and_why(text, verdicts, save, cli):
    answer = cli("explain", save(json.dumps(dumpd(ASKED))), "--window", 1000, "--find", text)
    assert [each for each in verdicts if each not in answer] == []


def run(*messages, reply=None, thread=None):
    generations = [[{"message": dumpd(reply)}] if reply else []]
    shown = [HumanMessage(each) if isinstance(each, str) else each for each in messages]
    return {
        "run_type": "llm",
        "extra": {"metadata": {"thread_id": thread}},
        "inputs": {"messages": [dumpd(shown)]},
        "outputs": {"generations": generations},
    }


A, B, DONE = AIMessage("a"), AIMessage("b"), AIMessage("Done.")
REQUEST = {"role": "user", "content": "1"}
LOGS = {
    "streamed": ([run("1", reply=AIMessageChunk("a")), run("1", A, "2", reply=B)], ["1a2b"]),
    "failed": (
        [run("1", thread="t"), run("1", reply=A, thread="t"), run("1", A, "2", thread="t")],
        ["1a2"],
    ),
    "context added": ([run("1+", reply=A), run("1", A, "2+", reply=B)], ["1+a2+b"]),
    "two users": (
        [run("1", reply=DONE), run("2", reply=DONE), run("1", DONE, "3", reply=A)],
        ["1Done.3a", "2Done."],
    ),
    "responses": (
        [
            {"run_type": "chain"},
            {
                "run_type": "llm",
                "inputs": {"input": "1"},
                "outputs": {
                    "output": [{"type": "web_search_call"}, {"role": "assistant", "content": "a"}]
                },
            },
        ],
        ["1a"],
    ),
    "requests": (
        [{"model": "m", "messages": [REQUEST, ("assistant", "a"), "2"][:n]} for n in (1, 3)],
        ["1a2"],
    ),
}


@pytest.mark.parametrize("log", LOGS)
def test_runs_add_up_to_their_conversations(log, save):
    runs, expected = LOGS[log]
    found = read_conversations(save(lines(runs)))
    assert ["".join(each.text for each in messages) for _, messages, *_ in found] == expected


def test_openais_older_calls_are_calls(save):
    asked = {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "{"}}
    ((_, (_, reply, result), *_),) = read_conversations(
        save(lines([REQUEST, asked, {"role": "function", "name": "f", "content": "x"}]))
    )
    assert (reply.tool_calls[0]["args"], result.tool_call_id) == ({"arguments": "{"}, "f")


def test_a_size_that_clips_every_result_is_not_chosen(save, cli):
    steps = [each for n in range(40) for each in step("read", "word " * 2000, page=n)]
    found = json.loads(
        cli("replay", save([HumanMessage("Read."), *steps]), "--json", "--window", 1000, 8000)
    )
    small, large = (each["in_view"]["latest_results"] for each in found["windows"])
    assert (small < 0.3, large, found["recommended"]["window"]) == (True, 1, 8000)


def test_a_large_loss_is_not_recommended_for_a_small_saving(save, cli):
    path = save([HumanMessage("Read."), *(each for n in range(6) for each in reading(n))])
    found = json.loads(cli("replay", path, "--json", "--window", 1000, "--system-tokens", 200_000))
    assert 0.75 < found["windows"][0]["price"] < 1
    assert found["recommended"]["why"].startswith("Keep the whole history")


def test_the_tip_for_a_model_with_no_cache_weighs_losses(save, cli):
    path = save([HumanMessage("Read."), *(each for n in range(3) for each in reading(n))])
    assert "no prompt cache, window=8000 " in cli("replay", path, "--window", 1000, 8000)
    text = cli("replay", path, "--window", 500)
    assert ("Keep the whole history" in text, "no prompt cache" in text) == (True, False)


def report_of(windows):
    figures = {f"window={size}": each for size, each in windows.items()}
    figures[replaying.WHOLE] = Figures(price=100, sent=100)
    return replaying.format_summary(
        replaying.summary({"conversations": 1, "calls": 1}, figures, list(windows))
    )


def test_the_line_to_paste_follows_its_own_size_and_not_the_tip():
    text = report_of({2000: Figures(price=60, sent=20), 8000: Figures(price=50, sent=40)})
    assert text.index("Middleware(window=8000)") < text.index("no prompt cache, window=2000")


def test_a_share_with_a_loss_is_not_rounded_up_to_all():
    window = Figures(price=50, sent=50)
    window.wanted["values"], window.shown["values"] = 5000, 4999
    assert "99.9%" in report_of({2000: window})


def test_the_losses_of_the_recommended_size_are_printed(save, cli):
    listed = step("list", " ".join(f"TCK-{n}" for n in range(1000, 2500)))
    work = [each for _ in range(30) for each in step("read", "word " * 4000, path="src/a.py")]
    chat = [HumanMessage("Work."), *listed, *work, *step("close", "Closed.", ticket="TCK-1700")]
    text = cli("replay", save(chat), "--window", 16_000)
    assert "window=16000:\n  value 'TCK-1700', at call 32 of 'chat'\n" in text


@pytest.mark.parametrize("text", ["open_ticket", '"title": "Café"', "Zürich"])
def test_find_looks_in_calls_and_in_escaped_json(text, save, cli):
    path = save([*CHAT[:7], *step("where", json.dumps("Zürich"))])
    assert "is in this request" in cli("explain", path, "--find", text)
