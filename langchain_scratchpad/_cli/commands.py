"""`show`, `history` and `export`."""

import argparse
import json
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from langchain_scratchpad._cli.sources import Database, is_sqlite, is_url, open_database
from langchain_scratchpad._cli.stored import list_namespaces, read_namespace
from langchain_scratchpad._cli.threads import flags_for, require_thread, threads_of
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files.log import fields_of, is_log
from langchain_scratchpad._files.snapshot import as_path, decode, read_file
from langchain_scratchpad._pad.history import COLUMNS, ScratchpadHistory, cells
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._text.layout import indent

_PROSE = ("", ".md", ".markdown", ".mdc", ".txt")
Say = Callable[[str], None]


def run_command(args: argparse.Namespace, say: Say) -> None:
    """Run one of the three commands."""
    wants_history = args.command == "history"
    if args.command == "export":
        output = as_path(args.output)
        wants_history = _export_format(output) == "log"
        if output.exists() and not args.force:
            raise ScratchpadError(f"{output} exists. Pass --force to replace it.")
        if output.exists() and is_sqlite(output):
            raise ScratchpadError(f"{output} is a database. Export to another file.")

    found: Scratchpad | ScratchpadHistory
    if args.namespace == [] and args.command == "show":
        say(list_namespaces(args))
        return
    if args.namespace is not None:
        found = read_namespace(args, wants_history)
    elif not is_url(args.source) and not is_sqlite(as_path(args.source)):
        found = _from_file(as_path(args.source), args, wants_history)
    else:
        with open_database(args.source) as database:
            if args.thread is None and args.command != "export":
                _list_threads(database, args, say)
                return
            found = _from_database(database, args, wants_history)

    if args.command == "export":
        found.save(output)
        say(f"Wrote the {_export_format(output)} {args.output}")
    elif isinstance(found, Scratchpad):
        shown = {**found.to_dict(), "conflicts": found.conflicts}
        say(
            json.dumps(shown, indent=2, sort_keys=True)
            if args.json
            else found.to_text() or "The pad is empty."
        )
    elif args.json:
        say(json.dumps([fields_of(change) for change in found], indent=2))
    else:
        say(_table([COLUMNS, *map(cells, found)]) if found else "No changes.")


def _export_format(output: Path) -> str:
    formats = {".json": "snapshot", ".jsonl": "log"}
    if output.suffix.lower() not in formats:
        raise ScratchpadError("Name the output NAME.json for a snapshot, or NAME.jsonl for a log.")
    return formats[output.suffix.lower()]


def _from_file(
    path: Path, args: argparse.Namespace, wants_history: bool
) -> Scratchpad | ScratchpadHistory:
    if args.thread is not None or args.scope:
        raise ScratchpadError(
            f"{path} is not a database, so it has no threads. Give only the file."
        )
    if text := _prose_in(path):
        if wants_history:
            raise ScratchpadError(f"{path} is a memory file, which has no history. Use `show`.")
        return Scratchpad.from_text(text)
    if is_log(path):
        return ScratchpadHistory.load(path) if wants_history else Scratchpad.replay(path)
    pad = Scratchpad.load(path)
    if wants_history:
        raise ScratchpadError(f"{path} is a snapshot, which has no history. Use `show`.")
    return pad


def _prose_in(path: Path) -> str:
    """Return the text of a memory file, or `""` for any other."""
    if path.suffix.lower() not in _PROSE:
        return ""
    data = read_file(path)
    text, unfinished = decode(data, json.detect_encoding(data), path)
    if _is_json(text) or not text.strip("\0"):  # A power cut can leave a log as zeros.
        return ""
    if unfinished:
        raise ScratchpadError(f"{path} ends in part of a character. Save it as UTF-8.")
    return text


def _is_json(text: str) -> bool:
    """A snapshot or a log, even a damaged one, is read as such whatever its file is called."""
    try:
        _, end = json.JSONDecoder().raw_decode(text := text.strip())
    except (ValueError, RecursionError):
        return re.match(r'\{\s*"', text) is not None
    return text.startswith("{") and not text[end:].lstrip()[:1].isalpha()


def _list_threads(database: Database, args: argparse.Namespace, say: Say) -> None:
    wanted = dict(args.scope).items()
    threads = [(scope, thread) for scope, thread in threads_of(database) if wanted <= scope.items()]
    if args.json:
        say(json.dumps([{"thread_id": each, "scope": scope} for scope, each in threads], indent=2))
    else:
        lines = (indent(shlex.join([thread, *flags_for(scope)])) for scope, thread in threads)
        say("\n".join(lines) or "No threads.")


def _from_database(
    database: Database, args: argparse.Namespace, wants_history: bool
) -> Scratchpad | ScratchpadHistory:
    from langchain_scratchpad._saver.saver import ScratchpadSaver

    scope, threads = dict(args.scope), threads_of(database)
    if args.thread is None:
        raise ScratchpadError("Name the thread to export. `show` without a thread lists them.")
    require_thread(threads, scope, args.thread, "Leave the thread out to list them.")

    saver = ScratchpadSaver(database.saver, scope=tuple(scope), state_key=args.state_key)
    config: Any = {"configurable": {**scope, "thread_id": args.thread}}
    return saver.history(config) if wants_history else saver.get_pad(config)


def _table(rows: list[tuple[str, ...]]) -> str:
    rows = [tuple(map(indent, row)) for row in rows]
    widths = [max(len(row[at]) for row in rows) for at in range(len(COLUMNS) - 1)]
    return "\n".join(
        "  ".join([*map(str.ljust, row[:-1], widths), row[-1]]).rstrip() for row in rows
    )
