import gc
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langchain_scratchpad import Scratchpad, ScratchpadSaver
from langchain_scratchpad._cli.main import main
from tests.helpers import ASK, THREAD, agent, edit, scripted, write
from tests.postgres import free_port
from tests.providers import recording_providers
from tests.remembering import U1, Assistant
from tests.savers import open_saver
from tests.stores import open_store, rows

NASTY = "a\x1b[2J\x9b\u202eb"
databases = pytest.mark.parametrize("new_location", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def database(new_location):
    with open_saver(location := new_location()) as inner:
        model = scripted([write(NASTY), edit("increment", "n")], "ok", write("theirs"), "ok")
        agent(model, checkpointer=inner, delta=True).invoke(ASK, THREAD)
        scoped = ScratchpadSaver(inner, scope=("user_id",))
        config = {"configurable": {"thread_id": "my chat", "user_id": "u=1"}}
        agent(model, checkpointer=scoped).invoke(ASK, config)
    return location


@databases
def test_show_and_history(database, cli):
    assert sorted(cli("show", database).splitlines()) == ["'my chat' --scope user_id=u=1", "t"]
    assert json.loads(cli("history", database, "--scope", "user_id=u=1", "--json")) == [
        {"thread_id": "my chat", "scope": {"user_id": "u=1"}}
    ]
    assert cli("show", database, "t") == "n: 1\n1. a\\x1b[2J\\x9b\\u202eb\n"
    assert cli("show", database, "my chat", "--scope", "user_id=u=1") == "1. theirs\n"
    assert json.loads(cli("show", database, "t", "--json"))["notes"] == [NASTY]
    _, note, counter = cli("history", database, "t").splitlines()
    assert note.split()[2:] == ["2", "write_to_scratchpad", "add_note", "a\\x1b[2J\\x9b\\u202eb"]
    assert counter.split()[3:] == ["edit_scratchpad", "increment", "n", "1"]
    assert json.loads(cli("history", database, "t", "--json"))[0]["value"] == NASTY
    assert "to list them" in cli("show", database, "other", status=1)
    assert "pass --scope user_id=ID" in cli("show", database, "my chat", status=1)


@databases
def test_export_writes_files_that_the_commands_read(database, cli, tmp_path):
    log, snapshot = tmp_path / "pad.jsonl", tmp_path / "pad.json"
    cli("export", database, "t", "-o", log)
    cli("export", log, "-o", snapshot)
    assert cli("show", log) == cli("show", snapshot) == cli("show", database, "t")
    assert cli("history", log) == cli("history", database, "t")
    assert "no history" in cli("history", snapshot, status=1)
    assert "--force" in cli("export", database, "t", "-o", log, status=1)
    assert "NAME.json" in cli("export", database, "t", "-o", tmp_path / "pad.txt", status=1)


@pytest.mark.parametrize("new_location", ["sqlite"], indirect=True)
def test_a_database_is_never_created_or_changed(database, cli):
    folder = Path(database).parent
    with closing(sqlite3.connect(folder / "other #1?.db")) as other:
        other.execute("CREATE TABLE unrelated (a)")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    cli("history", database, "t")
    assert "does not exist" in cli("show", folder / "typo.db", status=1)
    assert "no LangGraph checkpoints" in cli("show", folder / "other #1?.db", status=1)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_database_that_is_in_use_is_read_as_it_is_now(cli, tmp_path):
    with open_saver(location := str(tmp_path / "live.db")) as inner:
        agent(scripted(write("fresh"), "ok"), checkpointer=inner).invoke(ASK, THREAD)
        assert cli("show", location, "t") == "1. fresh\n"


def test_postgres_mistakes_get_one_line_without_the_password(postgres, cli):
    assert "no LangGraph checkpoints" in cli("show", postgres.new_database(), status=1)
    for url in (f"postgresql://u:hunter2@127.0.0.1:{free_port()}/x", "postgresql://u:hunter2%@[/x"):
        assert "hunter2" not in cli("show", url, status=1)


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "pip install '.[postgres]'" in cli("show", "postgresql://127.0.0.1/x", status=1)


def test_a_torn_log_is_shown_with_a_warning(tmp_path, capsys):
    Scratchpad(path := tmp_path / "log").add_note("a").add_note("b")
    path.write_bytes(path.read_bytes()[:-5])
    assert main(["show", str(path)]) == 0
    out, err = capsys.readouterr()
    assert (out, err.startswith("warning: ")) == ("1. a\n", True)


def test_a_log_with_a_bad_first_line_is_still_taken_for_a_log(cli, tmp_path):
    (path := tmp_path / "log").write_text('{"ts": 1, "op": "SET", "key": "k", "value": 1}\n' * 2)
    assert "line 1: Unknown operation 'SET'" in cli("show", path, status=1)


def test_showing_a_file_loads_no_langchain(tmp_path):
    Scratchpad().add_note("a").save(path := tmp_path / "pad.json")
    command = [sys.executable, "-X", "importtime", "-m", "langchain_scratchpad", "show", path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, "langchain_core" in done.stderr) == ("1. a\n", False)


def test_the_demo_runs_without_warnings():
    command = [sys.executable, "-W", "error", "-m", "langchain_scratchpad", "demo"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert done.stdout.startswith("Model: scripted.")
    assert "    [3] user: Our probe carries 340 kg of fuel.\n" in done.stdout
    assert "    [1] user: Always give masses in kilograms.\n" in done.stdout
    assert "because it reads as a standing rule" in done.stdout
    assert "answer: Ganymede, at 5268 km.\n\nFinal pad:\n1. Io" in done.stdout
    assert done.stdout.endswith("Repeated searches: 9 without the scratchpad, 0 with it.\n")


def test_the_demo_takes_a_providers_model(cli, monkeypatch):
    with recording_providers() as providers:
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("OPENAI_API_BASE", providers.openai.openai_api_base)
        report = cli("demo", "--model", "openai:gpt-4.1")
    assert "answer: ok" in report
    assert "[3] user: Our probe carries 340 kg of fuel.\n" in report
    assert "  Answer: ok\n" in report
    assert "340 kg" in str(providers.requests[0]["messages"][-1])
    assert [len(request.get("tools", [])) for request in providers.requests] == [0, 1, 5]
    assert "Cannot load the model" in cli("demo", "--model", "nobody:nothing", status=1)


class Reversing:
    """A cipher, for the test only."""

    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, ciphername, ciphertext):
        return ciphertext[::-1]


@databases
def test_an_encrypted_database_is_named_as_the_cause(new_location, cli):
    with open_saver(location := new_location()) as inner:
        inner.serde = EncryptedSerializer(Reversing())
        agent(scripted(write("a"), "ok"), checkpointer=inner).invoke(ASK, THREAD)
    assert "is encrypted" in cli("show", location, "t", status=1)


@databases
def test_conversations_are_brought_in_listed_forgotten_and_erased(new_location, cli, tmp_path):
    (chats := tmp_path / "chats").mkdir()
    (chats / "trip.json").write_text(json.dumps([{"role": "user", "content": "Try the Alcazar."}]))
    (chats / "my pets.jsonl").write_text('{"role": "user", "content": "We got a poodle."}')
    with open_store(location := new_location()) as store:
        assistant, whose = Assistant(store), ("--namespace", *U1)
        assert (
            cli("remember", location, chats, *whose)
            == "Remembered 'my pets'.\nRemembered 'trip'.\n"
        )
        assert cli("remember", location, chats / "trip.json", *whose) == "Replaced 'trip'.\n"
        assert "there are 2" in cli("remember", location, chats, "--id", "x", *whose, status=1)
        assert cli("conversations", location, *whose) == "'my pets'\ntrip\n"
        assert "Try the Alcazar." in assistant.say("new", "Which Alcazar?")
        printed = cli("conversations", location, "trip", *whose)
        (tmp_path / "out.json").write_text(cli("conversations", location, "trip", *whose, "--json"))
        assert cli("remember", location, tmp_path / "out.json", *whose) == "Replaced 'trip'.\n"
        assert cli("conversations", location, "trip", *whose) == printed
        assert "no conversation 'x'" in cli("conversations", location, "x", *whose, status=1)
        assert cli("forget", location, "trip", *whose) == "Forgot 'trip'.\n"
        assert "no conversation 'trip'" in cli("forget", location, "trip", *whose, status=1)
        assert "Try the Alcazar." not in assistant.say("new", "Which Alcazar?")
        assert json.loads(cli("conversations", location, *whose, "--json")) == ["my pets", "new"]
        assert "Forgot 1 turn" in cli("forget", location, "--text", "POODLE", *whose)
        assert cli("erase", location, *whose) == "Erased no pad and 1 conversation(s).\n"
        assert rows(store) == []


@databases
def test_nothing_is_written_to_a_database_with_no_store(database, cli):
    assert "no LangGraph store" in cli("erase", database, "--namespace", "u", status=1)


def test_a_command_leaves_the_garbage_collector_as_it_was(tmp_path):
    before = gc.get_threshold()
    assert (main(["show", str(tmp_path / "missing")]), gc.get_threshold()) == (1, before)
