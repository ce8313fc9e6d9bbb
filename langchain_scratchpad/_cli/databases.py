"""Reads threads, pads and conversations from a SQLite file or a PostgreSQL URL.

Only `open_store` can change a database. LangGraph is imported inside the functions, so that a
command on a plain file starts quickly.
"""

import json
import logging
import re
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._files import as_path, os_errors

if TYPE_CHECKING:
    from langchain_scratchpad._store import ScratchpadStore


class _Thread(NamedTuple):
    """A thread's id and scope, and the one id under which the saver keeps both."""

    id: str
    scope: dict[str, str]
    stored_id: str

    @property
    def arguments(self) -> str:
        """What to type to name this thread."""
        return shlex.join([self.id, *_flags_for(self.scope)])


def is_url(source: str) -> bool:
    """Tell a URL from a path."""
    return re.match(r"[A-Za-z][\w+.-]+://", source) is not None


def is_database(source: str | Path) -> bool:
    """Tell a URL or a SQLite file from any other file."""
    if is_url(str(source)):
        return True
    path = as_path(source)
    if not path.exists():
        raise ScratchpadError(f"{path} does not exist. Give a file or a postgresql:// URL.")
    with os_errors("read", path), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


@contextmanager
def open_threads(
    source: str, scope: dict[str, str], wanted: str | None
) -> Iterator[tuple[Any, list[_Thread]]]:
    """Give a read-only saver with the wanted thread or, if none is named, all within a scope."""
    from langchain_scratchpad._checkpoint.scope import split_id

    with _connect(source, "checkpoints") as connection:
        threads = []
        # Savers can list threads only by loading every checkpoint.
        for (stored_id,) in connection.execute(
            "SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id"
        ):
            owner, name = split_id(stored_id)
            threads.append(_Thread(name, owner, stored_id))
        yield _saver_on(connection), _chosen(threads, scope, wanted)


def _chosen(threads: list[_Thread], scope: dict[str, str], wanted: str | None) -> list[_Thread]:
    if wanted is None:
        return [each for each in threads if scope.items() <= each.scope.items()]
    named = [each for each in threads if each.id == wanted]
    if found := [each for each in named if each.scope == scope]:
        return found
    fix = "Use `show` with no thread to list them."
    if named:
        flags = shlex.join(_flags_for(dict.fromkeys(named[0].scope, "ID")))
        fix = f"It is in another scope: pass {flags or 'no --scope'}."
    raise ScratchpadError(f"There is no thread {wanted!r} here. {fix}")


def _flags_for(scope: dict[str, str]) -> list[str]:
    return [part for name, value in scope.items() for part in ("--scope", f"{name}={value}")]


def list_namespaces(source: str) -> list[list[str]]:
    """Return the namespace of each pad in a database's store."""
    from langchain_scratchpad._backends import PADS_ROOT
    from langchain_scratchpad._graph.homes import body_of

    one_item_each = {where: (key, value) for where, key, value in _items(source, f"{PADS_ROOT}.*")}
    return sorted(body_of(*item)["namespace"] for item in one_item_each.values())


def copy_store(source: str, namespace: list[str], *parts: str, only: str = "") -> "ScratchpadStore":
    """Copy parts of a namespace into memory, where reading them cannot change the database.

    Args:
        parts: `"pad"`, which must exist, `"heads"` to list conversations, `"turns"` to read them.
        only: The id of the one conversation to copy.
    """
    from langgraph.store.memory import InMemoryStore

    from langchain_scratchpad._backends import conversation_key, labels_of, stored_namespace
    from langchain_scratchpad._conversations.items import Shelf
    from langchain_scratchpad._store import ScratchpadStore

    labels = labels_of(namespace)
    shelf = Shelf.of(labels)
    places = {"pad": stored_namespace(labels), "heads": shelf.heads, "turns": shelf.turns}
    copy = InMemoryStore()
    for part in parts:
        items = _items(source, ".".join(places[part]), only and conversation_key(only))
        if part == "pad" and not items:
            raise ScratchpadError(
                "No pad is stored there. `show --namespace`, with no ids, lists them."
            )
        for _, key, value in items:
            copy.put(places[part], key, value)
    return ScratchpadStore(copy)


def _items(source: str, pattern: str, key_start: str = "") -> list[tuple[str, str, Any]]:
    """Return the namespace, key and value of each item whose namespace fits a glob pattern.

    The table is read directly, as a store sets up its tables when it is first used.
    """
    query = "SELECT prefix, key, value FROM store WHERE prefix {0} AND key {0} ORDER BY prefix"
    patterns = [pattern, f"{key_start}*"]
    with _connect(source, "store") as connection:
        if is_url(source):
            patterns = [each.replace("*", "%") for each in patterns]
            return list(connection.execute(query.format("LIKE %s"), patterns))
        rows = connection.execute(query.format("GLOB ?"), patterns)  # Its LIKE reads every row.
        return [(where, key, json.loads(value)) for where, key, value in rows]


@contextmanager
def open_store(source: str) -> Iterator["ScratchpadStore"]:
    """Open a store to change it, or refuse a database that has none."""
    from langchain_scratchpad._store import ScratchpadStore

    _items(source, "")
    opening: Any
    failure: type[Exception]
    if is_url(source):
        from langgraph.store.postgres import PostgresStore
        from psycopg import Error

        opening, failure = PostgresStore.from_conn_string(source), Error
    else:
        from langgraph.store.sqlite import SqliteStore

        opening, failure = SqliteStore.from_conn_string(str(as_path(source))), sqlite3.Error
    try:
        with opening as store:
            yield ScratchpadStore(store)
    except failure as error:
        raise ScratchpadError(f"Cannot change the database: {_first_line(error)}.") from error


def _connect(source: str, table: str) -> AbstractContextManager[Any]:
    """Open a read-only connection, or refuse a database that lacks one of LangGraph's tables."""
    if not is_database(source):
        raise ScratchpadError(f"{source} is not a database, so it has no {table}.")
    user = "store" if table == "store" else "checkpointer"
    missing = f"holds no LangGraph {table}. Give the database that your {user} uses."
    if is_url(source):
        return _connect_to_postgres(source, missing)
    return _connect_to_sqlite(as_path(source).resolve(), table, missing)


@contextmanager
def _connect_to_sqlite(path: Path, table: str, missing: str) -> Iterator[Any]:
    _require_extra("sqlite", "langgraph.checkpoint.sqlite")
    # Even a read-only connection creates side files, unless told that nobody is writing.
    in_use = any(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
    uri = f"{path.as_uri()}?mode=ro" + ("" if in_use else "&immutable=1")
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            if not connection.execute(f"PRAGMA table_info({table})").fetchall():
                raise ScratchpadError(f"{path} {missing}")
            yield connection
    except sqlite3.Error as error:
        raise ScratchpadError(f"Cannot read {path}: {error}.") from error


@contextmanager
def _connect_to_postgres(url: str, missing: str) -> Iterator[Any]:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ScratchpadError(f"{url.split('://')[0]}:// is not supported. Use postgresql://.")
    _require_extra("postgres", "psycopg", "langgraph.checkpoint.postgres")
    import psycopg

    try:
        with psycopg.connect(url, autocommit=True, connect_timeout=10) as connection:
            connection.execute("SET default_transaction_read_only = on")
            yield connection
    except psycopg.errors.UndefinedTable as error:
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


def _saver_on(connection: Any) -> Any:
    if not isinstance(connection, sqlite3.Connection):
        from langgraph.checkpoint.postgres import PostgresSaver

        return PostgresSaver(connection, serde=_serializer())
    from langgraph.checkpoint.sqlite import SqliteSaver

    saver = SqliteSaver(connection, serde=_serializer())
    try:
        saver.setup()  # Cannot write here, but finds out which columns there are.
    except sqlite3.OperationalError:
        saver.is_setup = True
    return saver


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


def _require_extra(name: str, *modules: str) -> None:
    try:
        for module in modules:
            import_module(module)
    except ImportError as error:
        raise ScratchpadError(
            f"This needs the {name} extra. In the project's folder, run: pip install '.[{name}]'"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
