"""`langchain-scratchpad`: arguments, and safe output."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, TextIO

from langchain_scratchpad._cli.commands import run_command
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._reducer import DEFAULT_KEY

# What could drive a terminal, or reorder the text that it shows.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ON_CONVERSATIONS = {
    "remember": "store chats for remember=True to recall",
    "conversations": "list a namespace's conversations, or print one",
    "forget": "delete a conversation with what it wrote on the pad, or one fact everywhere",
    "erase": "delete a namespace's pad and conversations",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    args, failures = _parser().parse_args(argv), []

    def fail(cause: str) -> None:
        failures.append(cause)
        _complain(f"error: {cause}")

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", RuntimeWarning)
            warnings.showwarning = lambda message, *_: _complain(f"warning: {message}")
            if args.command == "demo":
                from langchain_scratchpad._cli.demo import run_demo

                run_demo(args.model, _say)
            elif args.command in ("replay", "explain"):
                from langchain_scratchpad._cli.replaying import run_explain, run_replay

                (run_replay if args.command == "replay" else run_explain)(args, _say, fail)
            elif args.command in _ON_CONVERSATIONS:
                from langchain_scratchpad._cli.commands import run_on_conversations

                run_on_conversations(args, _say)
            else:
                run_command(args, _say)
    except ScratchpadError as error:
        fail(str(error))
    except BrokenPipeError:  # As under `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1 if failures else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="langchain-scratchpad",
        description="See what a window would do, and manage what is stored.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="show a window and a pad at work")
    demo.add_argument("--model", metavar="PROVIDER:NAME", help="default: a scripted model")
    _add_replay_and_explain(commands)

    for name, summary in (
        ("show", "print a pad"),
        ("history", "print each change to a pad"),
        ("export", "write a pad's snapshot or log"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "source", help="a SQLite file, postgresql:// URL, snapshot, log or memory file"
        )
        _add_a_thread(command, "a thread id; leave it out to list them")
        command.add_argument(
            "--namespace",
            nargs="*",
            action="extend",
            metavar="ID",
            help="a pad in the database's store; give no ids to list them",
        )
        command.add_argument("--state-key", default=DEFAULT_KEY, help="default: %(default)s")
        if name == "export":
            command.add_argument(
                "-o",
                "--output",
                required=True,
                help="NAME.json for a snapshot, NAME.jsonl for a log",
            )
            command.add_argument("--force", action="store_true", help="replace an existing file")
        else:
            command.add_argument("--json", action="store_true", help="print JSON")

    for name, summary in _ON_CONVERSATIONS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("source", help="the store: a SQLite file or postgresql:// URL")
        command.add_argument(
            "--namespace", nargs="+", action="extend", required=True, metavar="ID", help="whose"
        )
        if name == "remember":
            command.add_argument("files", nargs="+", help="files of messages, folders or patterns")
            command.add_argument("--id", help="default: the id in the file, or the file's name")
            command.add_argument(
                "--user",
                action="append",
                default=[],
                metavar="ID",
                help="bring in only this user's chats, if the files have several users'",
            )
            command.add_argument(
                "--redact",
                action="append",
                default=[],
                type=_pattern,
                metavar="REGEX",
                help="store [redacted] in place of each match; repeat for each pattern",
            )
        elif name == "forget":
            which = command.add_mutually_exclusive_group(required=True)
            which.add_argument("conversation", nargs="?", help="its id")
            which.add_argument("--text", help="delete each turn and pad entry that holds this")
        elif name == "conversations":
            command.add_argument("conversation", nargs="?", help="an id; leave it out to list them")
            command.add_argument(
                "--json", action="store_true", help="print JSON, which remember reads"
            )
    return parser


def _add_replay_and_explain(commands: Any) -> None:
    summaries = {
        "replay": "say what a window would save and lose on recorded conversations",
        "explain": "say what a window would send in one call, and why",
    }
    replay, explain = (
        commands.add_parser(name, help=each, description=each) for name, each in summaries.items()
    )
    for command in replay, explain:
        command.add_argument(
            "source",
            help="a SQLite file, postgresql:// URL, LangSmith export, JSON or JSONL of messages, "
            "folder or quoted pattern",
        )
        _add_a_thread(command, "the id or name of one of its conversations")
        command.add_argument(
            "--system-tokens",
            type=lambda text: 0 if text == "0" else _count(text),
            metavar="TOKENS",
            help="add these to each call, for a system prompt and tools that the traces lack",
        )
    replay.add_argument(
        "--window",
        type=_size,
        nargs="+",
        action="extend",
        default=[],
        metavar="TOKENS",
        help="the sizes to try, or auto; default: auto and a few that suit the conversations",
    )
    replay.add_argument("--json", action="store_true", help="print JSON")
    replay.add_argument("--html", metavar="FILE", help="also write a page that shows each call")
    replay.add_argument("--exact", action="store_true", help="take no short cut in a long history")
    explain.add_argument(
        "--window", type=_size, default=8000, metavar="TOKENS", help="or auto; default: 8000"
    )
    explain.add_argument("--call", type=_count, metavar="N", help="from 1; default: the last")
    explain.add_argument("--find", metavar="TEXT", help="say why this text was or was not shown")


def _add_a_thread(command: argparse.ArgumentParser, summary: str) -> None:
    command.add_argument("thread", nargs="?", help=summary)
    command.add_argument(
        "--scope",
        action="append",
        default=[],
        type=_pair,
        metavar="KEY=ID",
        help="whose thread it is; repeat for each key",
    )


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", digits := re.sub("[,_]", "", text)):
        raise argparse.ArgumentTypeError(
            f"expected a whole number of at least 1, not {text!r}. The source goes first."
        )
    return int(digits)


def _size(text: str) -> int | str:
    return "auto" if text.lower() == "auto" else _count(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None
    if pattern.fullmatch(""):
        raise argparse.ArgumentTypeError(f"{text!r} matches an empty text. Use + in place of *")
    return pattern


def _pair(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not key or not value:
        raise argparse.ArgumentTypeError(f"expected KEY=ID, such as user_id=42, not {text!r}")
    return key, value


def _say(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    harmless = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    print(harmless.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _complain(text: str) -> None:
    _say(" ".join(text.split("\n")), sys.stderr)
