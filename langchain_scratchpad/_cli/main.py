"""`langchain-scratchpad`: its arguments, its safe output, and the commands on stored data.

A command is a generator of the texts to print. It raises an error that stops it, and yields one
that does not. LangChain is imported only by the commands that need it.
"""

import argparse
import gc
import json
import os
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TextIO

from langchain_scratchpad._cli.databases import (
    copy_store,
    is_database,
    list_namespaces,
    open_store,
    open_threads,
)
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files import as_path, decode, is_log, read_file
from langchain_scratchpad._pad.history import COLUMNS, ScratchpadHistory, cells, exported_fields
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._text import indent

# What could drive a terminal, or reorder the text that it shows.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MEMORY_SUFFIXES = ("", ".md", ".markdown", ".mdc", ".txt")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    args, status, thresholds = _parser().parse_args(argv), 0, gc.get_threshold()
    gc.set_threshold(100_000)  # Most of a command's objects last until it ends.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", RuntimeWarning)
            warnings.showwarning = lambda message, *_: _complain(f"warning: {message}")
            for output in resolve_name(f"{__package__}.{args.run}")(args):
                if isinstance(output, ScratchpadError):
                    _complain(f"error: {output}")
                    status = 1
                else:
                    _say(output, sys.stdout)
    except ScratchpadError as error:
        _complain(f"error: {error}")
        status = 1
    except BrokenPipeError:  # As under `| head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        gc.set_threshold(*thresholds)
    return status


def _say(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    harmless = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    print(harmless.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _complain(text: str) -> None:
    _say(" ".join(text.split("\n")), sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="langchain-scratchpad",
        description="See what a window would do, and manage what is stored.",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(run=f"{module}:run_{name}")
        return added

    demo = command("demo", "demo", "show a window and a pad at work")
    demo.add_argument("--model", metavar="PROVIDER:NAME", help="default: a scripted model")

    replay = command(
        "replay", "replaying", "say what a window would save and lose on recorded conversations"
    )
    explain = command("explain", "replaying", "say what a window would send in one call, and why")
    for each in replay, explain:
        each.add_argument(
            "source",
            help="a SQLite file, postgresql:// URL, LangSmith export, JSON or JSONL of messages, "
            "folder or quoted pattern",
        )
        _add_a_thread(each, "the id or name of one of its conversations")
        each.add_argument(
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

    show = command("show", "main", "print a pad")
    history = command("history", "main", "print each change to a pad")
    export = command("export", "main", "write a pad's snapshot or log")
    for each in show, history, export:
        each.add_argument(
            "source", help="a SQLite file, postgresql:// URL, snapshot, log or memory file"
        )
        _add_a_thread(each, "a thread id; leave it out to list them")
        each.add_argument(
            "--namespace",
            nargs="*",
            action="extend",
            metavar="ID",
            help="a pad in the database's store; give no ids to list them",
        )
        each.add_argument("--state-key", default=DEFAULT_KEY, help="default: %(default)s")
    for each in show, history:
        each.add_argument("--json", action="store_true", help="print JSON")
    export.add_argument(
        "-o", "--output", required=True, help="NAME.json for a snapshot, NAME.jsonl for a log"
    )
    export.add_argument("--force", action="store_true", help="replace an existing file")

    remember = command("remember", "main", "store chats for remember=True to recall")
    chats = command("conversations", "main", "list a namespace's conversations, or print one")
    forget = command(
        "forget",
        "main",
        "delete a conversation with what it wrote on the pad, or one fact everywhere",
    )
    erase = command("erase", "main", "delete a namespace's pad and conversations")
    for each in remember, chats, forget, erase:
        each.add_argument("source", help="the store: a SQLite file or postgresql:// URL")
        each.add_argument(
            "--namespace", nargs="+", action="extend", required=True, metavar="ID", help="whose"
        )
    remember.add_argument("files", nargs="+", help="files of messages, folders or patterns")
    remember.add_argument("--id", help="default: the id in the file, or the file's name")
    remember.add_argument(
        "--user",
        action="append",
        default=[],
        metavar="ID",
        help="bring in only this user's chats, if the files have several users'",
    )
    remember.add_argument(
        "--redact",
        action="append",
        default=[],
        type=_pattern,
        metavar="REGEX",
        help="store [redacted] in place of each match; repeat for each pattern",
    )
    chats.add_argument("conversation", nargs="?", help="an id; leave it out to list them")
    chats.add_argument("--json", action="store_true", help="print JSON, which remember reads")
    which = forget.add_mutually_exclusive_group(required=True)
    which.add_argument("conversation", nargs="?", help="its id")
    which.add_argument("--text", help="delete each turn and pad entry that holds this")
    return parser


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


def run_show(args: argparse.Namespace) -> Iterator[str]:
    """Print a pad, or list a database's threads or stored pads."""
    if args.namespace == []:
        _refuse_a_thread(args)
        found = list_namespaces(args.source)
        listed = _lines(map(_namespace_arguments, found)) or "No stored pads."
        yield json.dumps([{"namespace": each} for each in found], indent=2) if args.json else listed
    elif _lacks_a_thread(args):
        yield _list_threads(args)
    elif args.json:
        pad = _read(args, history=False)
        yield json.dumps({**pad.to_dict(), "conflicts": pad.conflicts}, indent=2, sort_keys=True)
    else:
        yield _read(args, history=False).to_text() or "The pad is empty."


def run_history(args: argparse.Namespace) -> Iterator[str]:
    """Print each change to a pad, or list a database's threads."""
    if _lacks_a_thread(args):
        yield _list_threads(args)
        return
    changes = _read(args, history=True)
    if args.json:
        yield json.dumps([exported_fields(change) for change in changes], indent=2)
    else:
        yield _table([COLUMNS, *map(cells, changes)]) if changes else "No changes."


def run_export(args: argparse.Namespace) -> Iterator[str]:
    """Write a pad's snapshot or log."""
    output = as_path(args.output)
    kind = {".json": "snapshot", ".jsonl": "log"}.get(output.suffix.lower())
    if kind is None:
        raise ScratchpadError("Name the output NAME.json for a snapshot, or NAME.jsonl for a log.")
    if output.exists() and not args.force:
        raise ScratchpadError(f"{output} exists. Pass --force to replace it.")
    if output.exists() and is_database(output):
        raise ScratchpadError(f"{output} is a database. Export to another file.")
    if _lacks_a_thread(args):
        raise ScratchpadError("Name the thread to export. `show` without a thread lists them.")
    _read(args, history=kind == "log").save(output)
    yield f"Wrote the {kind} {args.output}"


def _lacks_a_thread(args: argparse.Namespace) -> bool:
    return args.namespace is None and args.thread is None and is_database(args.source)


def _refuse_a_thread(args: argparse.Namespace) -> None:
    if args.thread is not None or args.scope:
        raise ScratchpadError("A pad in the store has no thread or scope. Give only --namespace.")


def _read(args: argparse.Namespace, *, history: bool) -> Any:
    """Return the `Scratchpad`, or its `ScratchpadHistory`, from a store, a thread or a file."""
    if args.namespace is not None:
        if history:
            raise ScratchpadError(
                "A pad in the store has no history. Use `show`, or export NAME.json."
            )
        _refuse_a_thread(args)
        return copy_store(args.source, args.namespace, "pad").get_pad(args.namespace)

    if is_database(args.source):
        from langchain_scratchpad._checkpoint.saver import ScratchpadSaver

        scope = dict(args.scope)
        config: Any = {"configurable": {**scope, "thread_id": args.thread}}
        with open_threads(args.source, scope, args.thread) as (inner, _):
            saver = ScratchpadSaver(inner, scope=tuple(scope), state_key=args.state_key)
            return saver.history(config) if history else saver.get_pad(config)

    path = as_path(args.source)
    if args.thread is not None or args.scope:
        raise ScratchpadError(
            f"{path} is not a database, so it has no threads. Give only the file."
        )
    if text := _memory_in(path):
        kind, pad = "memory file", Scratchpad.from_text(text)
    elif is_log(path):
        return ScratchpadHistory.load(path) if history else Scratchpad.replay(path)
    else:
        kind, pad = "snapshot", Scratchpad.load(path)
    if history:
        raise ScratchpadError(f"{path} is a {kind}, which has no history. Use `show`.")
    return pad


def _memory_in(path: Path) -> str:
    """Return the text of a memory file, or `""` for any other."""
    if path.suffix.lower() not in _MEMORY_SUFFIXES:
        return ""
    data = read_file(path)
    text, unfinished = decode(data, json.detect_encoding(data), path)
    if _is_json(text) or not text.strip("\0"):  # A power cut can leave a log as zeros.
        return ""
    if unfinished:
        raise ScratchpadError(f"{path} ends in part of a character. Save it as UTF-8.")
    return text


def _is_json(text: str) -> bool:
    """Tell whether a file is a snapshot or a log, even a damaged one, by its content."""
    try:
        _, end = json.JSONDecoder().raw_decode(text := text.strip())
    except (ValueError, RecursionError):
        return re.match(r'\{\s*"', text) is not None
    return text.startswith("{") and not text[end:].lstrip()[:1].isalpha()


def _list_threads(args: argparse.Namespace) -> str:
    with open_threads(args.source, dict(args.scope), None) as (_, threads):
        found = [{"thread_id": each.id, "scope": each.scope} for each in threads]
    listed = _lines(each.arguments for each in threads) or "No threads."
    return json.dumps(found, indent=2) if args.json else listed


def _namespace_arguments(labels: list[str]) -> str:
    if any(label.startswith("-") for label in labels):  # It would be taken for an option.
        return shlex.join(f"--namespace={label}" for label in labels)
    return shlex.join(["--namespace", *labels])


def _lines(items: Iterable[str]) -> str:
    return "\n".join(map(indent, items))


def _table(rows: list[tuple[str, ...]]) -> str:
    rows = [tuple(map(indent, row)) for row in rows]
    widths = [max(len(row[at]) for row in rows) for at in range(len(COLUMNS) - 1)]
    return "\n".join(
        "  ".join([*map(str.ljust, row[:-1], widths), row[-1]]).rstrip() for row in rows
    )


def run_remember(args: argparse.Namespace) -> Iterator[str]:
    """Store every chat or, if one is refused, none."""
    from langchain_scratchpad._cli.traces import chats_to_remember
    from langchain_scratchpad._store import turns_to_remember

    ids = _conversation_ids(args)
    chats = chats_to_remember(args.files, args.user, args.id)
    matched = set()

    def redact(text: str) -> str:
        for pattern in args.redact:
            text, count = pattern.subn("[redacted]", text)
            if count:
                matched.add(pattern)
        return text

    for chat in chats:  # A trial, which raises before anything is stored.
        turns_to_remember(chat.name, chat.messages, redact)
    with open_store(args.source) as store:
        for chat in chats:
            store.remember(args.namespace, chat.name, chat.messages, redact=redact)
    for unused in (each.pattern for each in args.redact if each not in matched):
        warnings.warn(f"--redact {shlex.quote(unused)} matched nothing.", RuntimeWarning, 1)
    for chat in chats:
        yield f"{'Replaced' if chat.name in ids else 'Remembered'} {chat.name!r}."


def run_conversations(args: argparse.Namespace) -> Iterator[str]:
    """List a namespace's conversations, or print one."""
    from langchain_core.messages import messages_to_dict

    from langchain_scratchpad._messages.transcript import Transcript

    ids, name = _conversation_ids(args), args.conversation
    if name is None:
        listed = _lines(map(shlex.quote, ids)) or "No conversations."
        yield json.dumps(ids, indent=2) if args.json else listed
        return
    if name not in ids:
        raise _no_conversation(name)
    copy = copy_store(args.source, args.namespace, "heads", "turns", only=name)
    messages = copy.get_conversation(args.namespace, name)
    if args.json:
        yield json.dumps({"id": name, "messages": messages_to_dict(messages)}, indent=2)
        return
    chat = Transcript(messages)
    for event in chat.events:
        when = f"{time:%Y-%m-%d %H:%M} " if (time := chat.time(event.position)) else ""
        yield f"{when}{event.speaker}: {indent(event.text)}"


def run_forget(args: argparse.Namespace) -> Iterator[str]:
    """Delete a conversation, or one fact everywhere."""
    with open_store(args.source) as store:
        count = store.forget(args.namespace, args.conversation, text=args.text)
    if args.conversation is None:
        yield f"Forgot {count} turn(s) and pad entry(s)."
    elif count:
        yield f"Forgot {args.conversation!r}."
    else:
        raise _no_conversation(args.conversation)


def run_erase(args: argparse.Namespace) -> Iterator[str]:
    """Delete a namespace's pad and conversations."""
    ids = _conversation_ids(args)
    with open_store(args.source) as store:
        had = "the pad" if len(store.get_pad(args.namespace)) else "no pad"
        store.erase(args.namespace)
    yield f"Erased {had} and {len(ids)} conversation(s)."


def _conversation_ids(args: argparse.Namespace) -> list[str]:
    return copy_store(args.source, args.namespace, "heads").conversations(args.namespace)


def _no_conversation(name: str) -> ScratchpadError:
    return ScratchpadError(f"There was no conversation {name!r}. `conversations` lists them.")
