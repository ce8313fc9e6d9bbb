"""`remember`, `conversations`, `forget` and `erase`."""

import argparse
import json
import shlex
from collections import Counter
from collections.abc import Callable

from langgraph.store.memory import InMemoryStore

from langchain_scratchpad._cli.sources import open_store
from langchain_scratchpad._cli.stored import items_under
from langchain_scratchpad._cli.traces import Conversation, files_in, read_conversations
from langchain_scratchpad._conversations.items import Shelf
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._graph.store import ScratchpadStore
from langchain_scratchpad._store.namespaces import labels_of
from langchain_scratchpad._text.layout import indent


def run_on_conversations(args: argparse.Namespace, say: Callable[[str], None]) -> None:
    """Run one of the four commands."""
    namespace = labels_of(args.namespace)
    # The list is read without changing the database, which also shows that it has a store.
    heads, copy = Shelf.of(namespace).heads, InMemoryStore()
    for _, key, value in items_under(args.source, ".".join(heads)):
        copy.put(heads, key, value)
    ids = ScratchpadStore(copy).conversations(namespace)
    if args.command == "conversations":
        listed = "\n".join(indent(shlex.quote(each)) for each in ids) or "No conversations."
        say(json.dumps(ids, indent=2) if args.json else listed)
        return

    chats = _chats_in(args) if args.command == "remember" else []
    with open_store(args.source) as store:
        stored = ScratchpadStore(store)
        for name, messages in chats:
            stored.remember(namespace, name, messages)
            say(f"{'Replaced' if name in ids else 'Remembered'} {name!r}.")
        if args.command == "forget":
            stored.forget(namespace, args.conversation)
            if args.conversation not in ids:
                raise ScratchpadError(
                    f"There was no conversation {args.conversation!r}. `conversations` lists them."
                )
            say(f"Forgot {args.conversation!r}.")
        if args.command == "erase":
            had = "the pad" if len(stored.get_pad(namespace)) else "no pad"
            stored.erase(namespace)
            say(f"Erased {had} and {len(ids)} conversation(s).")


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
