"""What the command line reads from a file, as `remember` stores it and `explain` shows it."""

import json
import os
from datetime import UTC, datetime

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage

from langchain_scratchpad._cli.main import main
from langchain_scratchpad._cli.traces import read_conversations
from tests.stores import open_store

WHOSE = ("--namespace", "users", "u1")
NOON = datetime(2026, 5, 26, 12, tzinfo=UTC).timestamp()


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def reply(text, **fields):
    return {"role": "assistant", "content": text, **fields}


@pytest.fixture
def save(tmp_path):
    def write(rows, name="chat.jsonl"):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(each) + "\n" for each in rows))
        return path

    return write


@pytest.fixture
def database(tmp_path):
    with open_store(location := str(tmp_path / "store.db")) as store:
        store.setup()
    return location


@pytest.fixture
def stored(database, cli):
    def read():
        names = json.loads(cli("conversations", database, *WHOSE, "--json"))
        return {each: cli("conversations", database, each, *WHOSE).splitlines() for each in names}

    return read


@pytest.fixture
def remember(database, stored, capsys):
    def run(path, *flags, warning=None):
        assert main(["remember", database, str(path), *WHOSE, *flags]) == 0
        warnings = capsys.readouterr().err.splitlines()
        assert [warning in each for each in warnings] == [True] * bool(warning), warnings
        return stored()

    return run


STREAMS = {"stdout": "a.py", "stderr": "no b", "outcome": {"type": "exit", "exit_code": 1}}
PATCH = {"type": "update_file", "path": "a.py", "diff": "+x"}
SCREEN = {"type": "computer_screenshot", "image_url": "data:image/png;base64," + "A" * 40_000}
STEPS = {
    "shell": ({"action": {"commands": ["ls"]}}, {"output": [STREAMS]}, "['ls']", "failed", "no b"),
    "local_shell": ({"action": {"command": ["pwd"]}}, {"id": "c", "output": "/app"}, "pwd", "/app"),
    "apply_patch": ({"operation": PATCH}, {"status": "completed"}, "path=a.py", "completed"),
    "computer": ({"actions": [{"type": "click", "x": 71}]}, {"output": SCREEN}, "71"),
    "function": ({"name": "function", "arguments": ""}, {"output": {"sum": 7}}, '{"sum": 7}'),
}


@pytest.mark.parametrize("tool", STEPS)
def test_a_responses_tool_is_a_call_and_its_result(tool, save, remember, cli):
    call, result, *texts = STEPS[tool]
    ids = {} if "id" in result else {"call_id": "c"}
    path = save(
        [
            user("Go."),
            {"type": "reasoning", "summary": [], "encrypted_content": "x" * 40_000},
            {"type": f"{tool}_call", "call_id": "c", **call},
            {"type": f"{tool}_call_output", **ids, **result},
            reply("Done."),
        ]
    )
    text = "\n".join(remember(path)["chat"])
    assert [each for each in (tool, *texts) if each not in text] == []
    found = json.loads(cli("replay", path, "--json", "--window", 2000))
    assert (found["calls"], found["whole_history"]["largest_request"] < 1000) == (2, True)


def test_what_ran_on_openais_side_is_counted(save, cli):
    ran = {"type": "mcp_call", "id": "m", "name": "wiki", "output": "word " * 1000}
    path = save([user("Go."), ran, reply("Done."), user("Thanks.")])
    found = json.loads(cli("replay", path, "--json", "--window", 2000))
    assert (found["calls"], found["whole_history"]["largest_request"] > 1250) == (2, True)


@pytest.mark.parametrize(
    "item",
    [{"type": "compaction", "encrypted_content": "x"}, {"type": "item_reference", "id": "m"}],
)
def test_an_item_with_no_text_is_left_out_and_named(item, save, remember):
    path = save([user("Hi."), item, reply("Hello."), item])
    warning = f"line 2: the {item['type']} item has no text to read, and is left out. The same"
    assert remember(path, warning=warning) == {"chat": ["user: Hi.", "you: Hello."]}


def response(number):
    text = [{"type": "output_text", "text": f"a{number}"}]
    return {"id": f"resp_{number}", "output": [reply(text, type="message", id=f"msg_{number}")]}


def request(number, **fields):
    return {"model": "m", "instructions": "Be a porter.", "input": f"q{number}", **fields}


def after(number):
    return {"previous_response_id": f"resp_{number - 1}"} if number else {}


def langchains(number):
    message = dumpd(AIMessage(f"a{number}", response_metadata={"id": f"resp_{number}"}))
    return {
        "run_type": "llm",
        "extra": {"invocation_params": {"instructions": "Be a porter.", **after(number)}},
        "inputs": {"messages": [[dumpd(HumanMessage(f"q{number}"))]]},
        "outputs": {"generations": [[{"type": "ChatGeneration", "message": message}]]},
    }


def referring(number):
    pairs = [(user(f"q{n}"), {"type": "item_reference", "id": f"msg_{n}"}) for n in range(3)]
    items = [item for pair in pairs for item in pair][: 2 * number + 1]
    return request(number, input=items, response=response(number))


CHAINS = {
    "wrap_openai": lambda n: {
        "run_type": "llm",
        "session_id": "the project",
        "inputs": request(n, **after(n)),
        "outputs": response(n),
    },
    "traceable": lambda n: {
        "run_type": "llm",
        "inputs": request(n, **after(n)),
        "outputs": {"output": response(n)},
    },
    "ChatOpenAI": langchains,
    "a log": lambda n: request(n, **after(n), **response(n)),
    "a stored conversation": lambda n: request(
        n, conversation={"id": "conv_1"}, response=response(n)
    ),
    "references": referring,
}


@pytest.mark.parametrize("chain", CHAINS)
def test_requests_that_name_an_earlier_response_are_one_conversation(chain, save, remember, cli):
    path = save([{**CHAINS[chain](n), "start_time": NOON + 60 * n} for n in (2, 0, 1)])
    (lines,) = remember(path).values()
    assert lines == [
        f"2026-05-26 12:0{n} {who}{n}" for n in range(3) for who in ("user: q", "you: a")
    ]
    assert "system prompt" in cli("explain", path, "--find", "porter")


def test_a_missing_response_is_named_and_a_branch_is_kept(save, remember):
    log = [request(n, **after(n), response=response(n)) for n in (1, 2)]
    found = remember(
        save([*log, request(3, **after(2), response=response(3))]),
        warning="line 1: it goes on from a response that is not in this file",
    )
    assert [[line[-2:] for line in each] for each in found.values()] == [
        ["q1", "a1", "q2", "a2"],
        ["q1", "a1", "q3", "a3"],
    ]


def test_an_edit_replaces_the_rest_and_says_so(save, remember):
    start = [user("1"), reply("a")]
    asked = {"a": start[:1], "b": [*start, user("2")], "c": [*start, user("3")]}
    log = [{"chat_id": "t", "messages": each, "response": text} for text, each in asked.items()]
    found = remember(save(log), warning="line 3: it edits its conversation")
    assert found == {"t": ["user: 1", "you: a", "user: 3", "you: c"]}
    back = [*log[:2], {"chat_id": "t", "messages": start}]
    timed = [{**each, "time": NOON + n} for n, each in enumerate(back)]
    assert len(remember(save(timed), warning="line 3: it edits its conversation")["t"]) == 2


@pytest.mark.parametrize(
    ("entry", "warning"),
    [
        ({"messages": []}, "line 2: it has no messages"),
        ({"messages": [user("x")], "response": {"body": 1}}, "line 2: its reply is not a message"),
        ({"messages": [user("x", timestamp="5/6/26")]}, "line 2, message 1: its time is neither"),
        (
            {"messages": [user("x", time=NOON + 1), reply("y", time=NOON)]},
            "line 2, message 2: its time is before",
        ),
    ],
)
def test_what_is_read_around_is_named(entry, warning, save, remember):
    found = remember(save([{"messages": [user("Hi.")]}, entry]), warning=warning)
    assert all("user: " in lines[0] for lines in found.values())


def test_a_run_that_is_not_read_is_named(save, remember):
    runs = [{**CHAINS["wrap_openai"](n), "trace_id": "a"} for n in (0, 1)]
    del runs[1]["run_type"]
    path = save([*runs, {"run_type": "chain", "trace_id": "b", "inputs": {"input": "Lost?"}}])
    found = remember(path, warning="line 3: its trace has no model run")
    assert found == {"chat": ["user: q0", "you: a0", "user: q1", "you: a1"]}


OBSERVATION = {"traceId": "t", "type": "GENERATION", "input": [user("Hi.")], "output": reply("Yo.")}
TRACE = {"projectId": "p", "timestamp": "2026-05-26", "input": {"messages": []}}


@pytest.mark.parametrize(
    "export", [OBSERVATION, TRACE, {"data": [OBSERVATION]}, {"trace": {}, "observations": []}]
)
def test_a_langfuse_export_is_refused_by_name(export, save, cli):
    assert "line 1: this is a Langfuse export" in cli("replay", save([export]), status=1)


def test_an_item_of_a_list_is_refused_with_its_line(tmp_path, cli):
    (path := tmp_path / "a.json").write_text(json.dumps([user("Hi."), {"role": "x"}], indent=1))
    assert "line 6, item 2 cannot be read" in cli("replay", path, status=1)


TIMES = {
    "timestamp": lambda seconds: seconds,
    "createdAt": lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat(),
    "created_at": lambda seconds: int(seconds * 1000),
    "Timestamp": lambda seconds: str(int(seconds * 10**6)),
    "create_time": lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC",
}


@pytest.mark.parametrize("field", TIMES)
def test_times_order_rows_and_chats(field, save, remember):
    def at(minutes):
        return {field: TIMES[field](NOON + 60 * minutes)}

    save([user("Third.", **at(7)), reply("Second.", **at(6)), user("First.", **at(6))], "a.jsonl")
    path = save([{"messages": [user("Earlier.")], **at(1)}], "b.jsonl")
    assert list(remember(path.parent).items()) == [
        ("b", ["2026-05-26 12:01 user: Earlier."]),
        (
            "a",
            [
                "2026-05-26 12:06 user: First.",
                "2026-05-26 12:06 you: Second.",
                "2026-05-26 12:07 user: Third.",
            ],
        ),
    ]


def of_two_users(form):
    chats = {name: [user(f"I am {name}."), reply("Hello.")] for name in ("ann", "bob")}
    if form == "rows":
        return [{"chat_id": 1, "userId": u, **chats[u][n]} for n in (0, 1) for u in chats]
    if form == "chats":
        return [{"chat_id": 1, "user_id": name, "messages": chats[name]} for name in chats]
    return [
        {
            "run_type": "llm",
            "extra": {"metadata": {"thread_id": 1, "user_id": name}},
            "inputs": {"messages": [asked]},
            "outputs": answer,
        }
        for name, (asked, answer) in chats.items()
    ]


@pytest.mark.parametrize("form", ["rows", "chats", "runs"])
def test_two_users_with_one_chat_id_are_kept_apart(form, save, remember, database, stored, cli):
    path = save(of_two_users(form))
    assert "is not in this conversation" in cli("explain", path, "bob/1", "--find", "I am ann")
    assert "--user ID" in cli("remember", database, path, *WHOSE, status=1)
    assert "'ann', 'bob'" in cli("remember", database, path, *WHOSE, "--user", "cy", status=1)
    assert stored() == {}
    assert remember(path, "--user", "bob") == {"1": ["user: I am bob.", "you: Hello."]}


def test_a_row_of_neither_user_is_refused_but_a_bots_id_is_no_user(save, remember, cli):
    rows = [user("Hi.", user_id="ann"), reply("Hello.", user_id="bot")]
    assert list(remember(save(rows))) == ["chat"]
    refusal = cli("replay", save([*rows, user("Hi.", user_id="bob")]), status=1)
    assert "line 2: the users 'ann' and 'bob' have the same chat id" in refusal


def test_a_message_that_requests_repeat_is_read_once(save):
    history = [user("q0", timestamp="5/6/26"), reply("a0"), user("q1"), reply("a0"), user("q2")]
    log = [{"model": "m", "messages": history[:end]} for end in (1, 3, 5)]
    with pytest.warns(RuntimeWarning, match="line 1, message 1: .* is left out.$"):
        (found,) = read_conversations(save(log))
    assert len({id(each) for each in found.messages}) == 5


@pytest.mark.parametrize("form", ["rows", "messages_to_dict"])
def test_a_chat_that_opens_with_a_greeting_is_turned_round(form, save, remember):
    rows = [
        {"type": ("ai", "human")[n % 2], "content": str(n), "additional_kwargs": {"time": NOON + n}}
        for n in (3, 2, 1, 0)
    ]
    rows = rows if form == "rows" else [{"type": each["type"], "data": each} for each in rows]
    assert [line[-1] for line in remember(save(rows))["chat"]][-3:] == ["1", "2", "3"]


WHERE_IDS_ARE = {
    "an object": lambda name: {"chat_id": 1, "user": {"id": name, "plan": "free"}},
    "MongoDB": lambda name: {"chatId": {"$oid": "1"}, "userId": {"$oid": name}},
    "apart": lambda name: {"org_id": "shop", "metadata": {"user_id": name, "chat_id": 1}},
    "a config": lambda name: {"config": {"configurable": {"thread_id": 1, "user_id": name}}},
}


@pytest.mark.parametrize("where", WHERE_IDS_ARE)
def test_ids_are_found_where_apps_put_them(where, save):
    rows = [user(name, **WHERE_IDS_ARE[where](name)) for name in ("ann", "bob")]
    found = [(each.name, each.user[-3:]) for each in read_conversations(save(rows))]
    assert found == [("1", "ann"), ("1", "bob")]


def test_the_ids_on_a_conversations_own_messages_count(save, remember, database, cli):
    ann, bob = ([user(name, user_id=name), reply("Hi.", user_id="bot")] for name in ("ann", "bob"))
    path = save([{"messages": ann}, {"messages": bob}])
    assert "--user ID" in cli("remember", database, path, *WHOSE, status=1)
    refusal = cli("remember", database, save([{"messages": ann + bob}]), *WHOSE, status=1)
    assert "line 1: its messages are of the users 'ann' and 'bob'" in refusal
    path = save([{"messages": [user("x", chat_id=1), user("y", chat_id=2)]}])
    assert list(remember(path, warning="line 1: its messages have several chat ids")) == ["chat"]


def test_two_people_who_got_the_same_reply_are_not_joined(save):
    later = [user("I am Bob."), reply("Hello!"), user("My pin is 77.")]
    log = [{"messages": each, "response": "Hello!"} for each in ([user("I am Ann.")], later)]
    found = [[each.text for each in chat.messages] for chat in read_conversations(save(log))]
    assert found == [["I am Ann.", "Hello!"], ["I am Bob.", "Hello!", "My pin is 77.", "Hello!"]]


@pytest.mark.parametrize(
    "failure",
    [
        {"response": {"status": 429, "message": "Wait."}},
        {"response": {"type": "rate_limit_error", "message": "Wait."}},
        {"status_code": 503, "response": "Wait."},
    ],
)
def test_an_error_is_not_a_reply(failure, save, remember):
    answers = failure, {"response": {"status": 200, "error": None, "message": "Yo."}}
    path = save([{"messages": [user("Hi.")], **each} for each in answers])
    found = remember(path, warning="line 1: its reply is not a message or is an error")
    assert found == {"chat": ["user: Hi.", "you: Yo."]}


@pytest.mark.parametrize("answer", ["Yo.", {"choices": [{"message": reply("Yo.")}]}])
def test_a_field_that_may_hold_the_reply_is_named(answer, save, remember):
    asked = request(0, requestId="r", time="2026-05-26", temperature=1, metadata={"a": "b"})
    remember(save([asked, request(1, env="test", response="a1")]))
    warning = "line 1: it has no reply under `response`, `output` or `choices`, and `completion` is"
    remember(save([{**asked, "completion": answer}]), warning=warning)


def asking(*texts, **fields):
    *messages, last = ((user, reply)[n % 2](text) for n, text in enumerate(texts))
    return {"messages": messages, "response": last, **fields}


@pytest.mark.parametrize(
    ("log", "fields"),
    [(["qa", "qarb", "qarc", "qarcsd"], {}), (["qb", "qa", "qarc"], {"chat_id": 1})],
)
def test_a_request_that_is_sent_again_replaces_its_reply(log, fields, save, remember):
    path = save([asking(*each, **fields) for each in log])
    (lines,) = remember(path, warning="it edits its conversation").values()
    assert "".join(line[-1] for line in lines) == log[-1]


@pytest.mark.parametrize("log", [["qa", "qb"], ["qa", "qa", "qarb", "qarc"]])
def test_two_people_may_send_the_same_first_message(log, save, remember):
    found = remember(save([asking(*each) for each in log]), warning="line 2: it repeats a request")
    assert sorted("".join(line[-1] for line in each) for each in found.values()) == log[-2:]


def test_a_request_with_another_prompt_is_no_retry(save, remember):
    log = [asking("q", text, system=f"Say {text}.", chat_id=1) for text in "ab"]
    assert len(remember(save(log))) == 2


@pytest.mark.parametrize("ids", [lambda n: {"chat_id": n}, lambda n: {"metadata": {"chat_id": n}}])
def test_two_chats_in_one_session_are_kept_apart(ids, save, remember):
    rows = [row for n in "12" for row in (user(f"q{n}", **ids(n)), reply(f"a{n}"))]
    found = remember(save([{"session_id": 2, **each} for each in rows]))
    assert found == {n: [f"user: q{n}", f"you: a{n}"] for n in "12"}


@pytest.mark.parametrize(
    ("order", "named"), [((2, 0, 3, 1), ()), (range(4), (0,)), (range(4), (0, 2))]
)
def test_a_chain_needs_no_times_and_only_its_first_user(order, named, save):
    log = [{**CHAINS["a log"](n), "user": "ann" if n in named else None} for n in order]
    (found,) = read_conversations(save(log))
    assert [each.text for each in found.messages[1:]] == [f"{x}{n}" for n in range(4) for x in "qa"]
    assert found.user == "ann" * bool(named)


def test_a_chain_is_not_carried_on_by_another_user(save):
    log = [{**CHAINS["a log"](n), "user": name} for n, name in enumerate(["ann", "bob"])]
    with pytest.warns(RuntimeWarning, match="line 2: .* or is another user's"):
        assert [each.user for each in read_conversations(save(log))] == ["ann", "bob"]


def test_a_reply_may_be_logged_as_its_blocks(save, remember):
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yo."}]
    path = save([{"messages": [user("Hi.")], "response": blocks}])
    assert remember(path) == {"chat": ["user: Hi.", "you: Yo."]}


def test_a_run_whose_output_is_only_the_reply_keeps_its_question(save, remember):
    path = save([{"inputs": {"messages": [user("Hi.")]}, "outputs": {"messages": [reply("Yo.")]}}])
    assert remember(path) == {"chat": ["user: Hi.", "you: Yo."]}


def test_a_file_with_nothing_to_read_says_where_and_why(save, cli):
    path = save([{"run_type": "chain", "inputs": {"question": "Hi."}, "outputs": {"answer": "Yo"}}])
    refusal = cli("replay", path, status=1)
    assert "line 1: it has no messages under `messages` or `input`" in refusal


def test_hidden_folders_are_not_read(save, remember):
    save([user("Old.")], ".app/.ipynb_checkpoints/a-checkpoint.json")
    assert remember(save([user("New.")], ".app/a.json").parent) == {"a": ["user: New."]}


def test_no_chat_is_stored_if_one_is_refused(save, database, stored, cli):
    save([user("Fine.")], "a.json")
    path = save([{"role": "system", "content": "Only a prompt."}], "b.json")
    assert "'b' has nothing to remember" in cli("remember", database, path.parent, *WHOSE, status=1)
    assert stored() == {}


def test_remember_redacts(save, remember, database, capsys):
    path = save([user("Card 4111-1111, pin 77.")])
    found = remember(
        path, r"--redact=\d{4}-\d+", "--redact=77", "--redact=x+", warning="x+ matched"
    )
    assert found == {"chat": ["user: Card [redacted], pin [redacted]."]}
    for pattern, cause in ("(", "not a regular expression"), (r"\d*", "matches an empty text"):
        with pytest.raises(SystemExit):
            main(["remember", database, str(path), *WHOSE, "--redact", pattern])
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_page_does_not_replace_an_input(link, save, cli):
    page = source = save([user("Hi.")], "chat.json" if link else "out.html")
    if link:
        link(source, page := source.with_name("out.html"))
    assert "one of the files to read" in cli("replay", source, "--html", page, status=1)
    assert json.loads(source.read_text()) == user("Hi.")


def test_explain_can_pick_each_of_the_conversations_that_have_one_name(save, cli):
    save([{"id": "x", "messages": [user(text)]} for text in ("one", "two")], "a/log.jsonl")
    save([{"id": "x", "messages": [user("three")]}], "b/log.jsonl")
    folder = save([{"id": "x", "messages": [user("four")]}], "b/more.jsonl").parent.parent
    names = {"a/log.jsonl/x": "one", "x#2": "two", "b/log.jsonl/x": "three"}
    assert ", ".join(map(repr, names)) in cli("explain", folder, status=1)
    for name, text in {**names, "b/more.jsonl/x": "four"}.items():
        assert "is in this request" in cli("explain", folder, name, "--find", text)


def test_equal_rows_are_messages_of_their_own(save):
    rows = [{"messages": [user("Go."), reply("Done."), user("Go.")], "id": name} for name in "ab"]
    messages = [message for chat in read_conversations(save(rows)) for message in chat.messages]
    assert len(set(map(id, messages))) == len(messages) == 6


@pytest.mark.parametrize("field", ["threadId", "chat_id", "session_id", "org_id", "user"])
def test_any_one_id_parts_rows_wherever_it_is_kept(field, save):
    for put in (
        dict,
        lambda **ids: {"metadata": ids},
        lambda **ids: {"config": {"configurable": ids}},
    ):
        rows = [user("Hi.", **put(**{field: name})) for name in "aba"]
        assert [len(chat.messages) for chat in read_conversations(save(rows))] == [2, 1]


def test_a_request_that_repeats_a_history_and_more_before_it_is_another_conversation(save):
    end = [reply("Done."), user("Go on.")]
    rows = [{"model": "m", "messages": each} for each in (end, [user("Go."), *end, reply("Ok.")])]
    rows = [{**row, "created": NOON + at} for at, row in enumerate(rows)]
    assert len(read_conversations(save(rows))) == 2


def test_a_log_with_no_ids_is_joined_beside_a_chat_that_has_one(save):
    chat = [each for n in range(5) for each in (user(f"Ask {n}."), reply(f"Reply {n}."))]
    rows = [{"messages": chat[:size]} for size in range(2, 11, 2)]
    found = read_conversations(save([*rows, {"messages": [user("Hi.")], "chat_id": "c"}]))
    assert [len(each.messages) for each in found] == [10, 1]


def test_of_two_ids_the_same_one_counts_in_any_order_unless_it_is_empty(save):
    ids = {"chat_id": "c", "thread_id": "t"}
    rows = [user("Hi.", **each) for each in (ids, dict(reversed(ids.items())))]
    found = read_conversations(save([*rows, user("Hi.", chat_id="c", thread_id="")]))
    assert [(each.name, len(each.messages)) for each in found] == [("t", 2), ("c", 1)]
