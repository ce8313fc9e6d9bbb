"""Opens the files and databases that a command names, and finds their threads and pads."""

import argparse
import json
import logging
import re
import shlex
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

from langgraph.store.base import BaseStore

from langchain_scratchpad._backends import ROOT, labels_of, stored_namespace
from langchain_scratchpad._cli.traces import Conversation
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._files import as_path, os_errors
from langchain_scratchpad._graph.stored import body_of, merge_items
from langchain_scratchpad._messages.formats import as_messages
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._text import indent

# Savers can list threads only by loading every checkpoint.
_THREADS = "SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id"
# Read directly, as a store sets up its tables when it is first used.
_STORED_PADS = "SELECT prefix, key, value FROM store WHERE prefix LIKE {} ORDER BY prefix"
_NO_STORE = "holds no LangGraph store. Give the database that your store uses."
_NO_CHECKPOINTS = "holds no LangGraph checkpoints. Give the database that your checkpointer uses."

Thread = tuple[dict[str, str], str]
"""Its scope and its id."""


class Database(NamedTuple):
    """A read-only saver, and the ids of its threads as stored."""

    saver: Any
    thread_ids: list[str]

    items: Sequence[tuple[str, str, Any]] = ()
    """If a store was asked for instead: the namespace, key and value of each item."""


def is_url(source: str) -> bool:
    """Tell a URL from a path."""
    return re.match(r"[A-Za-z][\w+.-]+://", source) is not None


def is_sqlite(path: Path) -> bool:
    """Tell a SQLite database from a snapshot or log."""
    if not path.exists():
        raise ScratchpadError(f"{path} does not exist. Give a file or a postgresql:// URL.")
    with os_errors("read", path), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def open_database(source: str, namespaces: str | None = None) -> AbstractContextManager[Database]:
    """Open a database's checkpoints or, given a LIKE pattern of `namespaces`, its store."""
    if is_url(source):
        return _open_postgres(source, namespaces)
    if not is_sqlite(as_path(source)):
        raise ScratchpadError(f"{source} is not a database, so it has no store.")
    return _open_sqlite(as_path(source), namespaces)


@contextmanager
def _open_sqlite(path: Path, namespaces: str | None) -> Iterator[Database]:
    with _extra("sqlite"):
        from langgraph.checkpoint.sqlite import SqliteSaver

    # Even a read-only connection creates side files, unless told that nobody is writing.
    path = path.resolve()
    in_use = any(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
    uri = f"{path.as_uri()}?mode=ro" + ("" if in_use else "&immutable=1")
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            if namespaces is not None:
                if not connection.execute("PRAGMA table_info(store)").fetchall():
                    raise ScratchpadError(f"{path} {_NO_STORE}")
                rows = connection.execute(_STORED_PADS.format("?"), [namespaces])
                yield Database(None, [], [(at, key, json.loads(value)) for at, key, value in rows])
                return
            if not connection.execute("PRAGMA table_info(checkpoints)").fetchall():
                raise ScratchpadError(f"{path} {_NO_CHECKPOINTS}")
            saver = SqliteSaver(connection, serde=_serializer())
            try:
                saver.setup()  # Cannot write here, but finds out which columns there are.
            except sqlite3.OperationalError:
                saver.is_setup = True
            yield Database(saver, [row[0] for row in connection.execute(_THREADS)])
    except sqlite3.Error as error:
        raise ScratchpadError(f"Cannot read {path}: {error}.") from error


@contextmanager
def _open_postgres(url: str, namespaces: str | None) -> Iterator[Database]:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ScratchpadError(f"{url.split('://')[0]}:// is not supported. Use postgresql://.")
    with _extra("postgres"):
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
        from psycopg.rows import dict_row

    try:
        with psycopg.connect(
            url, autocommit=True, row_factory=dict_row, connect_timeout=10
        ) as link:
            link.execute("SET default_transaction_read_only = on")
            if namespaces is not None:
                rows = link.execute(_STORED_PADS.format("%s"), [namespaces])
                yield Database(
                    None, [], [(row["prefix"], row["key"], row["value"]) for row in rows]
                )
                return
            thread_ids = [row["thread_id"] for row in link.execute(_THREADS)]
            yield Database(PostgresSaver(link, serde=_serializer()), thread_ids)
    except psycopg.errors.UndefinedTable as error:
        missing = _NO_CHECKPOINTS if namespaces is None else _NO_STORE
        raise ScratchpadError(f"That database {missing}") from error
    except psycopg.ProgrammingError as error:
        if error.sqlstate is None:  # The message about a malformed URL would quote its password.
            raise ScratchpadError(
                "The URL is malformed. Use postgresql://user@host/name."
            ) from None
        raise ScratchpadError(f"Cannot read the database: {_first_line(error)}.") from error
    except psycopg.Error as error:
        raise ScratchpadError(
            f"Cannot read the database: {_first_line(error)}. Check the URL and the server."
        ) from error


@contextmanager
def open_store(source: str) -> Iterator[BaseStore]:
    """Open the store of a database that is known to have one."""
    opening: Any
    if is_url(source):
        from langgraph.store.postgres import PostgresStore
        from psycopg import Error

        opening, failure = PostgresStore.from_conn_string(source), cast(type[Exception], Error)
    else:
        with _extra("sqlite"):
            from langgraph.store.sqlite import SqliteStore

        opening, failure = SqliteStore.from_conn_string(str(as_path(source))), sqlite3.Error
    try:
        with opening as store:
            yield store
    except failure as error:
        raise ScratchpadError(f"Cannot change the database: {_first_line(error)}.") from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ScratchpadError(
            f"This needs the {name} extra. In the project's folder, run: pip install '.[{name}]'"
        ) from error


def _serializer() -> Any:
    """Return a serializer that imports nothing that a database names. A pad is plain data."""
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    logging.getLogger("langgraph.checkpoint.serde").setLevel(logging.ERROR)  # It reports each one.

    class Serializer(JsonPlusSerializer):
        def loads_typed(self, data: tuple[str, bytes]) -> Any:
            try:
                return super().loads_typed(data)
            except NotImplementedError as error:
                raise ScratchpadError(
                    f"This database is encrypted, or has its own serializer ({quote(data[0])}). "
                    "Read it in Python, with `ScratchpadSaver(your_saver).get_pad(config)`."
                ) from error

    return Serializer(allowed_msgpack_modules=None)


def list_namespaces(args: argparse.Namespace) -> str:
    """Return each stored pad, as the arguments that open it."""
    one_item_each = {namespace: (key, value) for namespace, key, value in _items(args, f"{ROOT}.%")}
    found = sorted(body_of(*item)["namespace"] for item in one_item_each.values())
    if args.json:
        return json.dumps([{"namespace": labels} for labels in found], indent=2)
    lines = (indent(shlex.join(_flags(labels))) for labels in found)
    return "\n".join(lines) or "No stored pads."


def read_namespace(args: argparse.Namespace, wants_history: bool) -> Scratchpad:
    """Return the pad that `--namespace` names."""
    if wants_history:
        raise ScratchpadError("A pad in the store has no history. Use `show`, or export NAME.json.")
    items = _items(args, ".".join(stored_namespace(labels_of(args.namespace))))
    if not items:
        raise ScratchpadError(
            "No pad is stored there. `show --namespace`, with no ids, lists them."
        )
    stored = merge_items({key: value for _, key, value in items})
    return Scratchpad.from_state({DEFAULT_KEY: stored.op_set})


def _flags(labels: list[str]) -> list[str]:
    if any(label.startswith("-") for label in labels):  # It would be taken for an option.
        return [f"--namespace={label}" for label in labels]
    return ["--namespace", *labels]


def _items(args: argparse.Namespace, pattern: str) -> Sequence[tuple[str, str, Any]]:
    if args.thread is not None or args.scope:
        raise ScratchpadError("A pad in the store has no thread or scope. Give only --namespace.")
    return items_under(args.source, pattern)


def items_under(source: str, pattern: str) -> Sequence[tuple[str, str, Any]]:
    """Return the namespace, key and value of each item whose namespace is like a pattern."""
    with open_database(source, pattern) as database:
        return database.items


def threads_of(database: Database) -> list[Thread]:
    """Return a database's threads, in the order of their stored ids."""
    from langchain_scratchpad._checkpoint.scope import split_id

    return [split_id(stored) for stored in database.thread_ids]


def flags_for(scope: dict[str, str]) -> list[str]:
    """Return the arguments that name a scope."""
    return [part for name, value in scope.items() for part in ("--scope", f"{name}={value}")]


def require_thread(threads: list[Thread], scope: dict[str, str], wanted: str, fix: str) -> None:
    """Refuse a thread that is not there."""
    if (scope, wanted) not in threads:
        if owners := [other for other, thread in threads if thread == wanted]:
            flags = shlex.join(flags_for(dict.fromkeys(owners[0], "ID")))
            fix = f"It is in another scope: pass {flags or 'no --scope'}."
        raise ScratchpadError(f"There is no thread {wanted!r} here. {fix}")


def read_threads(
    source: str, wanted: str | None, scope: dict[str, str], complain: Callable[[str], None]
) -> list[Conversation]:
    """Return one thread's messages or, given no thread, those of all in a scope."""
    errors = []
    with open_database(source) as database:
        threads, graph, found = threads_of(database), _reader(database.saver), []
        if wanted is not None:
            require_thread(threads, scope, wanted, "`show` with no thread lists them.")
        for stored, (owner, thread) in zip(database.thread_ids, threads, strict=True):
            if (
                scope.items() <= owner.items()
                if wanted is None
                else (owner, thread) == (scope, wanted)
            ):
                try:
                    state = graph.get_state({"configurable": {"thread_id": stored}}).values
                    name = shlex.join([thread, *flags_for(owner)]) if owner != scope else thread
                    found.append(Conversation(name, as_messages(state.get("messages", []))))
                except (NotImplementedError, ScratchpadError, TypeError, ValueError) as error:
                    errors.append(f"Cannot read the thread {thread!r}: {error}")
    if errors and not found:
        raise ScratchpadError(errors[0])
    for each in errors:
        complain(each)
    if not any(each.messages for each in found):
        raise ScratchpadError(
            "No thread that was asked for has `messages` in its state. A subgraph's are not read."
        )
    return found


def _reader(saver: Any) -> Any:
    """Return a graph that opens messages, whether they were stored whole or as changes."""
    from langgraph.graph import START, StateGraph

    from langchain_scratchpad._graph.delta import DeltaMessagesState

    return (
        StateGraph(DeltaMessagesState)
        .add_node("read", lambda state: None)
        .add_edge(START, "read")
        .compile(saver)
    )
