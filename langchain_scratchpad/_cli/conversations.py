"""`remember`, `conversations`, `forget` and `erase`."""

import argparse
import json
import shlex
from collections import Counter
from collections.abc import Callable
from warnings import warn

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
