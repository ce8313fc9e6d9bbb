"""`remember`, `conversations`, `forget` and `erase`."""

import argparse
import json
import shlex
from collections import Counter
from collections.abc import Callable

from langchain_core.messages import AnyMessage, messages_to_dict
from langgraph.store.memory import InMemoryStore

from langchain_scratchpad._cli.sources import open_store
from langchain_scratchpad._cli.stored import items_under
from langchain_scratchpad._cli.traces import Conversation, files_in, read_conversations
from langchain_scratchpad._conversations.items import Shelf
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._graph.store import ScratchpadStore
from langchain_scratchpad._store.namespaces import labels_of
from langchain_scratchpad._text.layout import indent
from langchain_scratchpad._transcript.transcript import Transcript


def run_on_conversations(args: argparse.Namespace, say: Callable[[str], None]) -> None:
    """Run one of the four commands."""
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

    chats = _chats_in(args) if args.command == "remember" else []
    with open_store(args.source) as store:
        stored = ScratchpadStore(store)
        for chat in chats:
            stored.remember(namespace, *chat)
            say(f"{'Replaced' if chat.name in ids else 'Remembered'} {chat.name!r}.")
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


def _chats_in(args: argparse.Namespace) -> list[Conversation]:
    """Read every file before anything is stored."""
    paths = dict.fromkeys(path for source in args.files for path in files_in(source))
    chats = [chat for path in paths for chat in read_conversations(path) if chat.messages]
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
