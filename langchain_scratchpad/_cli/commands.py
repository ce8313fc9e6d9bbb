"""The commands on stored pads and conversations."""

import argparse
import json
import re
import shlex
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from warnings import warn

from langchain_core.messages import AnyMessage, messages_to_dict
from langgraph.store.memory import InMemoryStore

from langchain_scratchpad._backends import labels_of
from langchain_scratchpad._cli.sources import (
    Database,
    flags_for,
    is_sqlite,
    is_url,
    items_under,
    list_namespaces,
    open_database,
    open_store,
    read_namespace,
    require_thread,
    threads_of,
)
from langchain_scratchpad._cli.traces import Conversation, files_in, read_conversations
from langchain_scratchpad._conversations.items import Shelf
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files import as_path, decode, is_log, read_file
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._pad.history import COLUMNS, ScratchpadHistory, cells, fields_of
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._store import ScratchpadStore
from langchain_scratchpad._text import indent

_PROSE = ("", ".md", ".markdown", ".mdc", ".txt")
Say = Callable[[str], None]


def run_command(args: argparse.Namespace, say: Say) -> None:
    """Run `show`, `history` or `export`."""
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
    """Tell whether a file is a snapshot or a log, even a damaged one, by its content."""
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
    from langchain_scratchpad._checkpoint.saver import ScratchpadSaver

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


def run_on_conversations(args: argparse.Namespace, say: Callable[[str], None]) -> None:
    """Run `remember`, `conversations`, `forget` or `erase`."""
    namespace = labels_of(args.namespace)
    ids = _read_only(args.source, Shelf.of(namespace).heads).conversations(namespace)
    name = getattr(args, "conversation", None)
    missing = ScratchpadError(f"There was no conversation {name!r}. `conversations` lists them.")
    if args.command == "conversations" and name is None:
        listed = "\n".join(indent(shlex.quote(each)) for each in ids) or "No conversations."
        say(json.dumps(ids, indent=2) if args.json else listed)
        return
    if args.command == "conversations":
        if name not in ids:
            raise missing
        copy = _read_only(args.source, *Shelf.of(namespace)[:2])
        say(_printed(name, copy.get_conversation(namespace, name), as_json=args.json))
        return

    if args.command == "remember":
        for each in _remember(args, namespace):
            say(f"{'Replaced' if each in ids else 'Remembered'} {each!r}.")
        return
    with open_store(args.source) as store:
        stored = ScratchpadStore(store)
        if args.command == "forget":
            count = stored.forget(namespace, name, text=args.text)
            if name is not None and not count:
                raise missing
            say(
                f"Forgot {count} turn(s) and pad entry(s)." if name is None else f"Forgot {name!r}."
            )
        if args.command == "erase":
            had = "the pad" if len(stored.get_pad(namespace)) else "no pad"
            stored.erase(namespace)
            say(f"Erased {had} and {len(ids)} conversation(s).")


def _read_only(source: str, *namespaces: tuple[str, ...]) -> ScratchpadStore:
    """Copy some items without changing the database, which also shows that it has a store."""
    copy = InMemoryStore()
    for namespace in namespaces:
        for _, key, value in items_under(source, ".".join(namespace)):
            copy.put(namespace, key, value)
    return ScratchpadStore(copy)


def _printed(name: str, messages: list[AnyMessage], *, as_json: bool) -> str:
    if as_json:
        return json.dumps({"id": name, "messages": messages_to_dict(messages)}, indent=2)
    chat = Transcript(messages)
    rows = ((chat.time(event.position), event.speaker, indent(event.text)) for event in chat.events)
    return "\n".join(
        f"{f'{at:%Y-%m-%d %H:%M} ' if at else ''}{who}: {text}" for at, who, text in rows
    )


def _remember(args: argparse.Namespace, namespace: tuple[str, ...]) -> list[str]:
    """Store every chat or, if one is refused, none. Return their ids."""
    chats, matched = _chats_in(args), set()

    def redact(text: str) -> str:
        for pattern in args.redact:
            text, count = pattern.subn("[redacted]", text)
            matched.update([pattern] * bool(count))
        return text

    for name, messages, *_ in chats:
        ScratchpadStore(InMemoryStore()).remember(namespace, name, messages, redact=redact)
    for pattern in (each for each in args.redact if each not in matched):
        warn(f"--redact {shlex.quote(pattern.pattern)} matched nothing.", RuntimeWarning, 1)
    with open_store(args.source) as store:
        for name, messages, *_ in chats:
            ScratchpadStore(store).remember(namespace, name, messages, redact=redact)
    return [chat.name for chat in chats]


def _chats_in(args: argparse.Namespace) -> list[Conversation]:
    """Read every file, and keep the chats of those whose namespace it is."""
    paths = {path.resolve(): path for source in args.files for path in files_in(source)}
    found = [chat for path in paths.values() for chat in read_conversations(path)]
    users = sorted({chat.user for chat in found} - {""})
    some = ", ".join(map(repr, users[:5])) or "none"
    if len(users) > 1 and not args.user:
        raise ScratchpadError(
            f"These are the chats of {len(users)} users, such as {some}, and a namespace recalls "
            "all that it is given. Say whose to bring in, with --user ID."
        )
    for user in (each for each in args.user if each not in users):
        raise ScratchpadError(f"No chat is of the user {user!r}. The files name {some}.")
    chats = [chat for chat in found if not args.user or chat.user in args.user]
    if unowned := [chat.name for chat in found if args.user and not chat.user]:
        left = f"{len(unowned)} chat(s), such as {unowned[0]!r}, name no user and are left out."
        warn(left, RuntimeWarning, 1)
    if args.id is not None:
        if len(chats) > 1:
            raise ScratchpadError(f"--id names one conversation, and there are {len(chats)}.")
        return [chats[0]._replace(name=args.id)]
    ((name, count),) = Counter(chat.name for chat in chats).most_common(1)
    if count > 1:
        raise ScratchpadError(
            f"{count} conversations would have the id {name!r}. Bring each in with its own --id."
        )
    return chats
