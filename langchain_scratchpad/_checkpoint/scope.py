"""Scoped thread ids, and listing and erasing the threads of one scope.

An id reads `scoped:1:org_id=acme,user_id=7:<thread>`, with each part percent-encoded.
"""

import enum
import functools
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib import parse

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

from langchain_scratchpad._checkpoint.guards import erase_thread, unstored_threads
from langchain_scratchpad._crdt.fold import forget_folds
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._steps import Steps, ask, scan

_CONFIG_KEYS = frozenset(RunnableConfig.__annotations__)
_ENUM_NAME = re.compile(r"_?[A-Z]\w*\.[A-Za-z_]\w*")
_MARK = "scoped:1:"
_PART = "[A-Za-z0-9_.~%-]"
_SCOPED_ID = re.compile(rf"({_MARK}((?:{_PART}+={_PART}+,)*{_PART}+={_PART}+):)({_PART}*)")

OWNER = "scratchpad_scope"
"""Stored in each scoped checkpoint's metadata, so that a saver can filter by owner."""

_PAGE = 50
_DELETES = 3  # A checkpoint that was on its way can land between a delete and its check.
_KEEP_A_LIST = (
    "Keep your own list of each user's thread ids, and delete each with "
    "`saver.delete_thread(saver.scoped_thread_id(config))`."
)


class TrustedId(str):
    """A stored id that a saver has handed out, and that needs no scope keys beside it.

    LangGraph drops custom keys from the configs that it derives, as for a subgraph's state, so
    the mark has to be on the id. It is the type, which no text from a client can have.
    """

    __slots__ = ()

    def __str__(self) -> str:
        return self  # LangGraph calls `str` on a thread's id.


def split_id(stored_id: str) -> tuple[dict[str, str], str]:
    """Return the scope, empty for a plain id, and the thread id that the user knows."""
    if not (found := _SCOPED_ID.fullmatch(stored_id)):
        return {}, stored_id
    pairs = (pair.split("=") for pair in found[2].split(","))
    return {_decode(name): _decode(value) for name, value in pairs}, _decode(found[3])


def prefix_of(stored_id: str) -> str:
    """Return the part of a scoped id that all of its owner's threads share."""
    return stored_id[: stored_id.rindex(":") + 1]


class Scope:
    """The keys of `config["configurable"]` that say whose a thread is. There may be none."""

    def __init__(self, keys: Sequence[str]) -> None:
        if isinstance(keys, str) or not all(isinstance(key, str) and key for key in keys):
            raise ScratchpadError(
                f'scope takes a tuple of config keys, such as ("user_id",), not {quote(keys)}.'
            )
        self.keys = sorted(set(keys))

    def prefix(self, config: RunnableConfig | None, *, by_name: bool = False) -> str:
        """Return how the ids of the caller's threads start, or refuse a call without its scope.

        Args:
            by_name: Write an enum's member as `Org.ACME`, as format version 1 did.
        """
        if not self.keys:
            raise ScratchpadError(
                'This needs a scope: `ScratchpadSaver(saver, scope=("user_id",))`.'
            )
        given = configurable_of(config)
        if missing := [key for key in self.keys if _is_missing(given.get(key))]:
            raise ScratchpadError(
                f"This saver is scoped, and the call has no {' or '.join(missing)}. Pass "
                f'config={{"configurable": {{{", ".join(f"{k!r}: ..." for k in self.keys)}, '
                "'thread_id': ...}}, with ids from your own authentication.".replace("'", '"')
            )
        pairs = (f"{_encode(key)}={_encode(_as_id(key, given[key], by_name))}" for key in self.keys)
        return f"{_MARK}{','.join(pairs)}:"

    def stored_id(self, config: RunnableConfig | None) -> str:
        """Return the id that the inner saver knows the thread by."""
        given = configurable_of(config)
        thread_id = given.get("thread_id")
        if isinstance(thread_id, TrustedId):
            thread_id = thread_id[:]  # The inner saver gets plain text.
            if given.keys().isdisjoint(self.keys) and self.is_scoped(thread_id):
                return thread_id
        prefix = self.prefix(config) if self.keys else ""
        if thread_id is None:
            raise ScratchpadError(
                'The config names no thread. Add {"configurable": {"thread_id": ...}}.'
            )
        if not self.keys:
            return str(thread_id)
        if not _SCOPED_ID.fullmatch(str(thread_id)):
            return prefix + _encode(str(thread_id))
        if prefix_of(thread_id) not in (prefix, self.prefix(config, by_name=True)):
            raise ScratchpadError("This thread id belongs to another scope than the caller's.")
        return str(thread_id)

    def trusted(self, config: RunnableConfig) -> RunnableConfig:
        """Return a config from the inner saver, marked so that a caller can pass it back."""
        if not self.keys:
            return config
        where = config["configurable"]
        return {**config, "configurable": {**where, "thread_id": TrustedId(where["thread_id"])}}

    def id_by_name(self, config: RunnableConfig | None) -> str | None:
        """Return the other id that the thread may be stored under, if its scope has an enum."""
        given = configurable_of(config)
        if not any(isinstance(given.get(key), enum.Enum) for key in self.keys):
            return None
        thread_id = given.get("thread_id")
        if thread_id is None or _SCOPED_ID.fullmatch(str(thread_id)):
            return None
        return self.prefix(config, by_name=True) + _encode(str(thread_id))

    def ids(self, config: RunnableConfig) -> dict[str, Any]:
        """Return the caller's ids, as a checkpoint's metadata has them."""
        given, ids = configurable_of(config), {}
        for key in self.keys:
            value = given.get(key)
            if isinstance(value, str):  # PostgreSQL rejects a lone surrogate in metadata.
                ids[key] = value.encode(errors="replace").decode()
        return ids

    def metadata(self, config: RunnableConfig, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return `given` metadata plus the caller's ids. It cannot override an id `owns` reads."""
        ids = self.ids(config)
        stored, _ = split_id(config["configurable"]["thread_id"])
        trusted = {
            key: ids.get(key, name) for key, name in stored.items() if _ENUM_NAME.fullmatch(name)
        }
        return {**ids, **given, **trusted}

    def owns(self, config: RunnableConfig, stored_id: str, metadata: Mapping[str, Any]) -> bool:
        """Tell whether a thread is the caller's. An enum's name in its id matches by `metadata`."""
        stored, _ = split_id(stored_id)
        wanted, _ = split_id(self.prefix(config))
        if stored.keys() != wanted.keys():
            return False
        return all(
            stored[key] == value
            or (_ENUM_NAME.fullmatch(stored[key]) and metadata.get(key) == value)
            for key, value in wanted.items()
        )

    def is_scoped(self, thread_id: object) -> bool:
        """Tell whether `thread_id` is a stored id under these keys."""
        found = _SCOPED_ID.fullmatch(thread_id) if isinstance(thread_id, str) else None
        names = [pair.split("=")[0] for pair in found[2].split(",")] if found else None
        return names == list(map(_encode, self.keys))

    def require_stored(self, thread_ids: Sequence[str]) -> None:
        """Raise unless these are stored ids, for methods that get no config to scope them by."""
        if not self.keys:
            return
        if isinstance(thread_ids, str):
            raise ScratchpadError(f"Expected a list of thread ids, not {quote(thread_ids)}.")
        for thread_id in thread_ids:
            if not self.is_scoped(thread_id):
                raise ScratchpadError(
                    f"This saver is scoped, so {quote(thread_id)} does not say whose thread is "
                    "meant. Pass `saver.scoped_thread_id(config)`."
                )


def configurable_of(config: RunnableConfig | None) -> Mapping[str, Any]:
    """Return `config["configurable"]`, with custom top-level keys merged in as a graph does."""
    given: Mapping[str, Any] = config or {}
    extras = {key: value for key, value in given.items() if key not in _CONFIG_KEYS}
    return {**(given.get("configurable") or {}), **extras}


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _as_id(key: str, value: object, by_name: bool) -> str:
    # The text of any other object might be shared by different users, or differ between runs.
    if isinstance(value, bool) or not isinstance(value, str | int | uuid.UUID):
        raise ScratchpadError(f"{key} must be a string, integer or UUID, not {quote(value)}.")
    return str(value.value if isinstance(value, enum.Enum) and not by_name else value)


@functools.lru_cache(maxsize=1024)  # Every step of a run encodes the same few ids.
def _encode(text: str) -> str:
    return parse.quote(text, safe="", errors="surrogatepass")


def _decode(text: str) -> str:
    try:
        return parse.unquote(text, errors="surrogatepass")
    except UnicodeDecodeError:  # Not an id that `_encode` made.
        return text


def thread_of(saved: CheckpointTuple) -> str:
    """Return the stored id of a checkpoint's thread."""
    return str(saved.config["configurable"]["thread_id"])


@dataclass(frozen=True)
class Threads:
    """The threads of the scope that `config` gives."""

    scope: Scope
    config: RunnableConfig
    saver_type: type

    def listed(self) -> Steps[list[str]]:
        """Return their ids as the user knows them, most recent first."""
        return _plain_ids((yield from self._stored_ids()))

    def erase(self) -> Steps[list[str]]:
        """Delete them and return their ids, or say why that cannot be done."""
        # Before the listing, or a first checkpoint that lands during it could escape both.
        unstored = unstored_threads(self.scope.prefix(self.config))
        stored_ids = yield from self._stored_ids()
        if not stored_ids:
            yield from self._require_listing()
        for thread_id in [*stored_ids, *unstored.difference(stored_ids)]:
            yield from self._delete(thread_id)
        forget_folds()
        return _plain_ids(stored_ids)

    def _stored_ids(self) -> Steps[list[str]]:
        prefix = self.scope.prefix(self.config)
        newest: dict[str, str] = {}

        def take(saved: CheckpointTuple) -> None:
            thread_id = thread_of(saved)
            if thread_id in newest or self.scope.owns(self.config, thread_id, saved.metadata):
                newest[thread_id] = max(newest.get(thread_id, ""), saved.checkpoint["id"])

        yield from self._scan(take, {OWNER: prefix})
        if ids := self.scope.ids(self.config):  # Finds those stored under an enum's name.
            yield from self._scan(take, ids)
        return sorted(newest, key=newest.__getitem__, reverse=True)

    def _scan(self, take: Callable[[CheckpointTuple], None], wanted: dict[str, Any]) -> Steps[None]:
        """Call `take` with each checkpoint whose metadata has `wanted`, a page at a time."""
        last: list[RunnableConfig] = []

        def each(saved: CheckpointTuple) -> None:
            last[:] = [saved.config]
            take(saved)

        # Only PostgreSQL is paged: it fetches a whole result at once. Others may not page in order.
        names = " ".join(kind.__name__ for kind in self.saver_type.__mro__)
        limit = _PAGE if "Postgres" in names and "Shallow" not in names else None
        try:
            count = yield scan(each, None, filter=wanted, limit=limit)
            while count == limit:
                count = yield scan(each, None, filter=wanted, limit=limit, before=last[0])
        except Exception as error:  # Each saver raises its own kind.
            raise ScratchpadError(
                f"{self.saver_type.__name__} could not list a scope's threads ({_cause(error)}), "
                f"and nothing was changed. If it never can: {_KEEP_A_LIST}"
            ) from error

    def _require_listing(self) -> Steps[None]:
        """Raise if the saver cannot list across threads. A probe thread is stored to find out."""
        prefix = self.scope.prefix(self.config) + "probe-"
        thread_id = prefix + uuid.uuid4().hex
        where = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        yield ask("put", where, empty_checkpoint(), {"step": -1, OWNER: prefix}, {})
        found: list[CheckpointTuple] = []
        try:
            yield from self._scan(found.append, {OWNER: prefix})
        finally:
            yield from self._delete(thread_id)
        if thread_id not in map(thread_of, found):
            raise ScratchpadError(
                f"{self.saver_type.__name__} cannot list across threads, so nothing was erased. "
                + _KEEP_A_LIST
            )

    def _delete(self, thread_id: str) -> Steps[None]:
        failure = f"{self.saver_type.__name__} did not delete thread {split_id(thread_id)[1]!r}"
        remedy = (
            f"Try again or, if it cannot delete, remove {thread_id!r} from its storage yourself."
        )
        for _ in range(_DELETES):
            try:
                yield from erase_thread(thread_id)
            except Exception as error:
                raise ScratchpadError(f"{failure} ({_cause(error)}). {remedy}") from error
            if not (yield ask("get_tuple", {"configurable": {"thread_id": thread_id}})):
                return
        raise ScratchpadError(f"{failure}: it is still there. {remedy}")


def _plain_ids(stored_ids: list[str]) -> list[str]:
    return list(dict.fromkeys(split_id(thread_id)[1] for thread_id in stored_ids))


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
