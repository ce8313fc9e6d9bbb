"""Tenants: scoped thread ids, listing and erasing a scope's threads, and keeping them erased.

A stored id reads `scoped:1:org_id=acme,user_id=7:<thread>`, with each part percent-encoded. All
that comes before `<thread>` is the scope's prefix.
"""

import enum
import functools
import re
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib import parse

from cachetools import FIFOCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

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

MAX_THREADS = 4096
"""How many recent threads or runs the checks on writes remember."""

_MAX_CHECKPOINTS = 1024
_PAGE = 50
_DELETES = 3  # A checkpoint that was on its way can land between a delete and its check.
_ERASED = "This thread was erased while it was running, so the run is not stored."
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
        self._old_ids: set[str] = set()  # Threads that `look_for_old_id` has found.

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
            if given.keys().isdisjoint(self.keys) and self._is_stored_id(thread_id):
                return thread_id
        prefix = self.prefix(config) if self.keys else ""
        if thread_id is None:
            raise ScratchpadError(
                'The config names no thread. Add {"configurable": {"thread_id": ...}}.'
            )
        thread_id = str(thread_id)
        if not self.keys:
            return thread_id
        if not _SCOPED_ID.fullmatch(thread_id):
            old_id = self._old_id(config)
            return old_id if old_id in self._old_ids else prefix + _encode(thread_id)
        if prefix_of(thread_id) not in (prefix, self.prefix(config, by_name=True)):
            raise ScratchpadError("This thread id belongs to another scope than the caller's.")
        return thread_id

    def scoped(self, config: RunnableConfig) -> RunnableConfig:
        """Return a caller's config as the inner saver should get it."""
        if not self.keys:
            return config
        where = {**configurable_of(config), "thread_id": self.stored_id(config)}
        return {**config, "configurable": where}

    def trusted(self, config: RunnableConfig) -> RunnableConfig:
        """Return a config from the inner saver, marked so that a caller can pass it back."""
        if not self.keys:
            return config
        where = config["configurable"]
        return {**config, "configurable": {**where, "thread_id": TrustedId(where["thread_id"])}}

    def require_stored(self, thread_ids: Sequence[str]) -> None:
        """Raise unless these are stored ids, for methods that get no config to scope them by."""
        if not self.keys:
            return
        if isinstance(thread_ids, str):
            raise ScratchpadError(f"Expected a list of thread ids, not {quote(thread_ids)}.")
        for thread_id in thread_ids:
            if not self._is_stored_id(thread_id):
                raise ScratchpadError(
                    f"This saver is scoped, so {quote(thread_id)} does not say whose thread is "
                    "meant. Pass `saver.scoped_thread_id(config)`."
                )

    def _is_stored_id(self, thread_id: object) -> bool:
        """Tell whether `thread_id` is a scoped id with exactly these keys."""
        return isinstance(thread_id, str) and list(split_id(thread_id)[0]) == self.keys

    # Old ids. Format version 1 put an enum's name (`Org.ACME`) in an id, where its value (`acme`)
    # goes now. Such a thread keeps its old id. A call that passes the enum opens it, and a listing
    # finds it by the value, which its checkpoints have in their metadata.

    def look_for_old_id(self, config: RunnableConfig | None) -> Steps[None]:
        """Ask the saver whether the thread is stored under an old id, for `stored_id` to use."""
        old_id = self._old_id(config)
        if not old_id:
            return
        if (yield ask("get_tuple", {"configurable": {"thread_id": old_id}})):
            self._old_ids.add(old_id)
        else:
            self._old_ids.discard(old_id)

    def _old_id(self, config: RunnableConfig | None) -> str:
        """Return the id that format version 1 gave the thread, or "" if it is no different."""
        given = configurable_of(config)
        if not any(isinstance(given.get(key), enum.Enum) for key in self.keys):
            return ""
        thread_id = given.get("thread_id")
        if thread_id is None or _SCOPED_ID.fullmatch(str(thread_id)):
            return ""
        old_prefix = self.prefix(config, by_name=True)
        return "" if old_prefix == self.prefix(config) else old_prefix + _encode(str(thread_id))

    def values(self, config: RunnableConfig) -> dict[str, Any]:
        """Return those of the caller's scope values that are text, as metadata holds them."""
        given, values = configurable_of(config), {}
        for key in self.keys:
            value = given.get(key)
            if isinstance(value, str):  # PostgreSQL rejects a lone surrogate in metadata.
                values[key] = value.encode(errors="replace").decode()
        return values

    def metadata(self, config: RunnableConfig, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the metadata to store: `given`, with an owner that `given` cannot forge."""
        stored_id, values = config["configurable"]["thread_id"], self.values(config)
        stored, _ = split_id(stored_id)
        read_by_owns = {
            key: values.get(key, name) for key, name in stored.items() if _ENUM_NAME.fullmatch(name)
        }
        return {**values, **given, **read_by_owns, OWNER: prefix_of(stored_id)}


def _owns(prefix: str, saved: CheckpointTuple) -> bool:
    """Tell whether a checkpoint is in the scope with this prefix, under a new id or an old one."""
    stored, _ = split_id(thread_of(saved))
    wanted, _ = split_id(prefix)
    return stored.keys() == wanted.keys() and all(
        stored[key] == value
        or (_ENUM_NAME.fullmatch(stored[key]) and saved.metadata.get(key) == value)
        for key, value in wanted.items()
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


class Threads:
    """Lists and erases the threads of the scope that `config` gives."""

    def __init__(self, scope: Scope, config: RunnableConfig, saver_type: type) -> None:
        self._prefix = scope.prefix(config)
        self._filters = [{OWNER: self._prefix}]
        if values := scope.values(config):  # This one finds the threads that have old ids.
            self._filters.append(values)
        self._saver_name = saver_type.__name__
        # Only PostgreSQL is paged: it fetches a whole result at once. Others may not page in order.
        names = " ".join(kind.__name__ for kind in saver_type.__mro__)
        self._page = _PAGE if "Postgres" in names and "Shallow" not in names else None

    def listed(self) -> Steps[list[str]]:
        """Return the threads' ids as the user knows them, most recent first."""
        return _plain_ids((yield from self._find(self._filters)))

    def erase(self) -> Steps[list[str]]:
        """Delete the threads and return their ids, or raise to say why that cannot be done."""
        # Before the listing, or a first checkpoint that lands during it could escape both.
        unstored = _unstored_threads(self._prefix)
        stored_ids = yield from self._find(self._filters)
        if not stored_ids:
            yield from self._require_listing()
        for thread_id in [*stored_ids, *unstored.difference(stored_ids)]:
            yield from self._delete(thread_id)
        forget_folds()
        return _plain_ids(stored_ids)

    def _find(self, filters: list[dict[str, Any]]) -> Steps[list[str]]:
        """Return the stored ids of the scope's threads that match a filter, most recent first."""
        newest: dict[str, str] = {}  # Checkpoint ids, which sort by time.
        last: RunnableConfig | None

        def take(saved: CheckpointTuple) -> None:
            nonlocal last
            last, thread_id = saved.config, thread_of(saved)
            if thread_id in newest or _owns(self._prefix, saved):
                newest[thread_id] = max(newest.get(thread_id, ""), saved.checkpoint["id"])

        try:
            for wanted in filters:
                last, count = None, self._page
                while count == self._page:
                    count = yield scan(take, None, filter=wanted, limit=self._page, before=last)
        except Exception as error:  # Each saver raises its own kind.
            raise ScratchpadError(
                f"{self._saver_name} could not list a scope's threads ({_cause(error)}), "
                f"and nothing was changed. If it never can: {_KEEP_A_LIST}"
            ) from error
        return sorted(newest, key=newest.__getitem__, reverse=True)

    def _require_listing(self) -> Steps[None]:
        """Raise if the saver cannot list across threads. A probe thread is stored to find out."""
        owner = self._prefix + "probe-"
        thread_id = owner + uuid.uuid4().hex
        where = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        yield ask("put", where, empty_checkpoint(), {"step": -1, OWNER: owner}, {})
        try:
            found = yield from self._find([{OWNER: owner}])
        finally:
            yield from self._delete(thread_id)
        if thread_id not in found:
            raise ScratchpadError(
                f"{self._saver_name} cannot list across threads, so nothing was erased. "
                + _KEEP_A_LIST
            )

    def _delete(self, thread_id: str) -> Steps[None]:
        """Erase one thread, and raise unless it is then gone."""
        failure = f"{self._saver_name} did not delete thread {split_id(thread_id)[1]!r}"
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


# Keeping a thread erased. A run that began before the erasure would store its state again, so its
# writes are refused. Such a run is known by the checkpoint that it builds on or, if it has stored
# none, by `run_of`. All savers in a process share the records, as a service may make a saver for
# each request.


@dataclass
class _Erasure:
    """The latest erasure of a thread."""

    time_id: str  # A checkpoint id made at that time. Checkpoint ids sort by time.
    was_loaded: bool = False  # Whether the thread has been loaded since, as a new run does first.
    stale: FIFOCache[str, bool] = field(default_factory=lambda: FIFOCache(_MAX_CHECKPOINTS))

    def is_stale(self, checkpoint_id: str) -> bool:
        """Tell whether a checkpoint belongs to a run that began before the erasure."""
        return self.stale.get(checkpoint_id, checkpoint_id < self.time_id or not self.was_loaded)


@dataclass
class _NewRun:
    """A run that found its thread empty, and has not stored a checkpoint yet."""

    run: object  # Held so that its `id` is not reused.
    thread_id: str
    was_erased: bool = False


_erasures: FIFOCache[str, _Erasure] = FIFOCache(MAX_THREADS)  # By thread id.
_new_runs: FIFOCache[int, _NewRun] = FIFOCache(MAX_THREADS)  # By `id(run)`.
_lock = threading.Lock()


def run_of(config: RunnableConfig) -> object:
    """Return an object that stands for the calling run, or `None` if no run is calling.

    LangGraph does not tell a saver which run is calling. But a graph makes one `config["metadata"]`
    for each run, and passes that very object with each call.
    """
    return config.get("metadata")


def erase_thread(thread_id: str) -> Steps[None]:
    """Delete a thread, and refuse all further writes from the runs that are on it now."""
    _record_erasure(thread_id)
    yield ask("delete_thread", thread_id)
    _record_erasure(thread_id)  # A load during the delete would have marked a checkpoint as fresh.


def record_load(config: RunnableConfig, saved: CheckpointTuple | None) -> None:
    """Record that a caller has loaded `saved`, and so may write until the next erasure."""
    where, run = config["configurable"], run_of(config)
    thread_id = str(where["thread_id"])
    with _lock:
        if erasure := _erasures.get(thread_id):
            erasure.was_loaded = True
            if saved:
                erasure.stale[saved.checkpoint["id"]] = False
        if run is not None and not saved and not where.get("checkpoint_ns"):
            _new_runs[id(run)] = _NewRun(run, thread_id)


def refuse_if_erased(config: RunnableConfig, new_id: str | None = None) -> None:
    """Raise before a write to an erased thread. `new_id` is the checkpoint being stored, if any."""
    if _was_erased(config, new_id):
        raise ScratchpadError(_ERASED)


def undo_if_erased(config: RunnableConfig, new_id: str | None = None) -> Steps[None]:
    """Delete the thread again, and raise, if it was erased while a write was on its way."""
    if _was_erased(config, new_id):
        yield ask("delete_thread", config["configurable"]["thread_id"])
        raise ScratchpadError(_ERASED)
    if new_id:
        with _lock:
            _new_runs.pop(id(run_of(config)), None)


def _unstored_threads(prefix: str) -> set[str]:
    """Return the ids, starting with `prefix`, of threads whose first run has stored nothing yet."""
    with _lock:
        waiting = {new.thread_id for new in _new_runs.values() if not new.was_erased}
    return {thread_id for thread_id in waiting if thread_id.startswith(prefix)}


def _record_erasure(thread_id: str) -> None:
    with _lock:
        _erasures[thread_id] = _Erasure(empty_checkpoint()["id"])
        for new in _new_runs.values():
            new.was_erased |= new.thread_id == thread_id


def _was_erased(config: RunnableConfig, new_id: str | None) -> bool:
    """Tell whether a write comes from a run that began before its thread was erased."""
    where = config["configurable"]
    thread_id = str(where["thread_id"])
    with _lock:
        erasure = _erasures.get(thread_id)
        if erasure is None:
            return False
        # A subgraph's first checkpoint builds on that of the root graph.
        base = where.get("checkpoint_id") or (where.get("checkpoint_map") or {}).get("")
        is_stale = bool(base) and erasure.is_stale(str(base))
        if new := _new_runs.get(id(run_of(config))):
            is_stale |= new.was_erased and new.thread_id == thread_id
        if new_id:  # The run's next write will build on this checkpoint.
            erasure.stale[new_id] = is_stale
        return is_stale
