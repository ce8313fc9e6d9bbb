"""A pad's two homes (`InState`, `InStore`), its `initial=` seed, and its items in a store.

In a store, each commit is a new item, and a read merges them all. Compacting puts the merged item
first, and then deletes only what it read, so every operation is in some item at every moment.

A read is always one search that reaches the end. Paging by offset would lose items, as a store
need not keep one order, and others write between two pages.
"""

import hashlib
import json
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, ClassVar, NamedTuple

from cachetools import TTLCache

from langchain_scratchpad._backends import (
    Incognito,
    Labels,
    NamespaceOption,
    ask_the_runtime,
    conversation_key,
    delete_all,
    get_items,
    resolve,
    search_once,
    stored_namespace,
)
from langchain_scratchpad._crdt.fold import forget_folds
from langchain_scratchpad._crdt.merge import difference, union
from langchain_scratchpad._crdt.operations import (
    VERSION,
    OpSet,
    at_call_position,
    check_op_set,
    check_version,
    clock_of,
    contains,
    has_seen,
    id_of,
    make_id,
    make_op_set,
    read_ops,
)
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY, as_update
from langchain_scratchpad._steps import Steps, ask, at_once

SNAPSHOT_EVERY = 1000

# Marks a pad that has had its `initial=`. As a retired id, it outlasts `clear()`.
_SEEDED = make_id(0, bytes(7))
_FORGOTTEN = "Not saved: the user has had this conversation forgotten. Do not write it again."

_MAX_ITEMS = 16  # A commit compacts a pad that has this many items.
_MAX_ROUNDS = 3
_turns_lock = threading.Lock()
_turns: TTLCache[tuple[Labels, str], "_TurnBase"] = TTLCache(maxsize=256, ttl=60)


@dataclass(frozen=True)
class InState:
    """The home of a pad in a key of the graph's state, which the checkpointer stores."""

    key: str

    is_shared: ClassVar[bool] = False


class Author(NamedTuple):
    """The conversation that a stored pad's writes are credited to."""

    conversation: str

    was_forgotten: Callable[[], Steps[bool]] = lambda: at_once(False)
    """Tells whether it was forgotten since its run began. Its writes are then refused."""


_author: ContextVar[Author | None] = ContextVar("scratchpad_author", default=None)


@contextmanager
def writing_for(author: Author) -> Iterator[None]:
    """Credit a stored pad's writes in this block, a subagent's too, to a conversation."""
    token = _author.set(_author.get() or (author if author.conversation else None))
    try:
        yield
    finally:
        _author.reset(token)


class Opened(NamedTuple):
    """A pad from the store, as one tool call sees it."""

    pad: Scratchpad

    commit: Callable[[], Steps[None]]
    """Stores the changes that the call has made to `pad`."""

    was_done: bool
    """Whether this very call has committed before, and is only being run again."""


@dataclass(frozen=True)
class InStore:
    """The home of a pad in the graph's store, where other threads see each commit at once."""

    namespace: NamespaceOption
    incognito: Incognito = field(default=False, compare=False)

    is_shared: ClassVar[bool] = True

    def is_incognito(self, runtime: Any) -> bool:
        """Tell whether this run is to leave the namespace alone."""
        option = self.incognito
        return bool(ask_the_runtime("incognito", option, runtime) if callable(option) else option)

    def labels(self, runtime: Any) -> Labels:
        """Return this run's namespace, or say what the run lacks."""
        if runtime.store is None:
            raise ScratchpadError(
                "namespace= keeps the pad in the graph's store, and this graph has none. Pass "
                "`store=` to create_agent or to compile()."
            )
        return resolve(self.namespace, runtime)

    def read(self, runtime: Any, seed: OpSet | None) -> Steps[OpSet]:
        """Return the pad for a model call. One that has not had its `initial=` gets it now."""
        labels = self.labels(runtime)
        stored = yield from read_stored(labels)
        if seed is None or is_seeded(stored.op_set):
            return stored.op_set
        yield from commit_stored(labels, seed, stored)
        return union(stored.op_set, [seed])

    def open(
        self, runtime: Any, name: str, arguments: str, position: int, *, has_siblings: bool
    ) -> Steps[Opened]:
        """Return the pad for a call of the tool `name`, which has this `position` in its turn."""
        labels = self.labels(runtime)
        stored = yield from read_stored(labels)
        # Call ids repeat. A task's id is the same only when that task is run again.
        info = runtime.execution_info
        step = info.checkpoint_id if info else uuid.uuid4().hex
        identity = [step, info and info.task_id, position, runtime.tool_call_id, name, arguments]
        call = hashlib.blake2b(json.dumps(identity).encode(), digest_size=8).hexdigest()

        turn = _turn_base(labels, step, stored.op_set) if has_siblings else None
        base = turn.without_siblings(stored.op_set) if turn else stored.op_set
        with at_call_position(position):
            pad = Scratchpad.from_state({DEFAULT_KEY: base})

        def commit() -> Steps[None]:
            author = _author.get() or Author(str((info and info.thread_id) or ""))
            if (yield from author.was_forgotten()):
                from langchain_core.tools import ToolException  # It is slow to load.

                raise ToolException(_FORGOTTEN)
            update = pad.to_update()[DEFAULT_KEY]
            if turn:
                turn.add(update)
            key = author.conversation and conversation_key(author.conversation)
            yield from commit_stored(labels, update, stored, call, key)

        return Opened(pad, commit, was_done=call in stored.calls)


def make_seed(initial: Scratchpad | Mapping[str, Any]) -> OpSet:
    """Return the update that starts a thread from `initial`.

    Its ids come from its content, so parallel agents and other processes that each seed a thread
    add the same operations. They are at clock 0, so every other write comes after them.
    """
    if isinstance(initial, Mapping):
        initial = Scratchpad().update(initial)
    if not isinstance(initial, Scratchpad):
        raise ScratchpadError(f"initial takes a Scratchpad or a dict, not {quote(initial)}.")
    contents: list[list[Any]] = [["set", *entry] for entry in sorted(initial.snapshot().items())]
    contents += [["note", None, text] for text in initial.notes]
    digest = hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).digest()[:3]
    ops = []
    for number, content in enumerate(contents, 1):
        tail = digest + (number << 4).to_bytes(4)  # An id keeps only the tail's first 52 bits.
        ops.append([make_id(0, tail), *content])
    return as_update(make_op_set(ops, [_SEEDED]))


def is_seeded(value: OpSet | None) -> bool:
    """Tell whether a thread has had its starting pad."""
    return contains(check_op_set(value)["retired"], _SEEDED)


@dataclass(frozen=True)
class _StoredPad:
    """What one read of a namespace found."""

    op_set: OpSet
    keys: list[str]
    calls: str
    """The digests of the tool calls whose changes it holds, joined by spaces."""

    authors: Mapping[str, list[str]]
    """By a conversation's key, the ids of the operations that it wrote."""

    has_dead_text: bool
    """Whether an item still holds an operation that another has retired."""


def read_stored(labels: Labels) -> Steps[_StoredPad]:
    """Return the pad under a namespace. This usually takes one call of the store."""
    return _merge_items((yield from _all_items(labels)))


def commit_stored(
    labels: Labels, update: OpSet, seen: _StoredPad, call: str = "", author: str = ""
) -> Steps[None]:
    """Store an update, and then compact if there are many items or something was deleted.

    Args:
        seen: The latest read.
        call: The digest of the tool call that made the update, by which a repeat is known.
        author: The key of the conversation that the call was made in.
    """
    if update["ops"] or update["retired"]:
        outranked = _outranked(union(seen.op_set, [update]))
        update = make_op_set(update["ops"], sorted({*update["retired"], *outranked}))
        # A revised note still holds the words of those who wrote its earlier versions.
        revised = [op.id for op in read_ops(update["ops"]) if op.is_note and op.target]
        earlier = (each for each, ids in seen.authors.items() if set(ids) & set(update["retired"]))
        authors = dict.fromkeys(earlier if revised else (), revised)
        authors |= {author: list(map(id_of, update["ops"]))} if author else {}
        yield _put_item(labels, call or uuid.uuid4().hex, update, call, authors)
    if update["retired"] or seen.has_dead_text or len(seen.keys) >= _MAX_ITEMS:
        yield from _compact(labels)


def erase_stored(labels: Labels) -> Steps[None]:
    """Delete every item, also any that a compaction puts meanwhile."""
    yield from delete_all(stored_namespace(labels))
    forget_folds()


def _merge_items(items: Mapping[str, Any]) -> _StoredPad:
    """Return the pad that items, by their keys, add up to."""
    bodies = [body_of(key, value) for key, value in items.items()]
    parts = [check_op_set(make_op_set(body["ops"], body["retired"])) for body in bodies]
    # As in state, what has been merged before is not checked again.
    largest, *rest = sorted(parts, key=lambda part: -len(part["ops"])) or [make_op_set([], [])]
    op_set = union(largest, rest)
    retired = set(op_set["retired"])
    authors: dict[str, list[str]] = {}
    for body in bodies:
        for author, ids in body.get("authors", {}).items():
            authors.setdefault(author, []).extend(ids)
    return _StoredPad(
        op_set=op_set,
        keys=list(items),
        calls=" ".join(body["calls"] for body in bodies),
        authors=authors,
        has_dead_text=any(not retired.isdisjoint(map(id_of, part["ops"])) for part in parts),
    )


def body_of(key: str, value: Any) -> dict[str, Any]:
    """Parse an item's value, or refuse it. To skip it would show part of a pad as all of it."""
    try:
        check_version(value.get("v"), "This stored scratchpad")
        body: dict[str, Any] = json.loads(value["json"])
        if isinstance(body["calls"], str) and body.keys() >= {"namespace", "ops", "retired"}:
            return body
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise ScratchpadError(
        f"The store's item {quote(key)} is damaged, or is not part of a scratchpad. Delete that "
        "item, or erase the pad."
    )


def _all_items(labels: Labels) -> Steps[dict[str, Any]]:
    """Return all of a pad's items from one search, merging some first if there are too many."""
    namespace = stored_namespace(labels)
    while True:
        items, is_whole = yield from search_once(namespace)
        if is_whole:
            return items
        if len(items) < 2:
            raise ScratchpadError(
                f"The store did not list all of the pad under {namespace}. Try again, and keep "
                "other items out of that namespace."
            )
        yield from _replace(labels, _merge_items(items), get_items(namespace, items))


def _compact(labels: Labels) -> Steps[None]:
    """Replace a pad's items with one, which holds no deleted text."""
    pad = yield from read_stored(labels)
    if len(pad.keys) < 2:
        return
    for _ in range(_MAX_ROUNDS):
        left = yield from _replace(labels, pad, _all_items(labels))
        # Someone may have deleted text between our read and our put, which brought it back.
        if len(left) < 2 or not (pad := _merge_items(left)).has_dead_text:
            return


def _replace(labels: Labels, pad: _StoredPad, read: Steps[dict[str, Any]]) -> Steps[dict[str, Any]]:
    """Put one item that holds all of `pad`, and delete the items that `pad` was read from.

    Args:
        read: Steps that read at least those items again. They run after the put. If they show that
            the pad was erased meanwhile, the new item would bring it back, and is deleted instead.

    Returns:
        The other items that `read` found, or none if the pad was erased.
    """
    namespace, key = stored_namespace(labels), uuid.uuid4().hex
    calls = " ".join(sorted(set(pad.calls.split())))
    yield _put_item(labels, key, pad.op_set, calls, pad.authors)

    items = yield from read
    others = {name: value for name, value in items.items() if name != key}
    if not others.keys() >= set(pad.keys) and _was_erased(pad, _merge_items(others)):
        yield ask("delete", namespace, key)
        return {}
    for name in pad.keys:
        if items.pop(name, None) is not None:
            yield ask("delete", namespace, name)
    return items


def _put_item(
    labels: Labels, key: str, op_set: OpSet, calls: str, authors: Mapping[str, list[str]]
) -> Any:
    """Return the request that stores an item, as one ASCII string that no store alters."""
    body = {"namespace": labels, "ops": op_set["ops"], "retired": op_set["retired"], "calls": calls}
    live = set(map(id_of, op_set["ops"]))
    written = {author: sorted(live.intersection(ids)) for author, ids in authors.items()}
    body["authors"] = {author: ids for author, ids in written.items() if ids}
    value = {"v": VERSION, "json": json.dumps(body, separators=(",", ":"))}
    # Items that expired one by one would leave part of a pad, so none has a lifetime.
    return ask("put", stored_namespace(labels), key, value, index=False, ttl=None)


def _outranked(op_set: OpSet) -> list[str]:
    """Return the `set` operations that lost to a later one which had not seen them."""
    sets = [(target, op_id) for op_id, kind, target, _ in op_set["ops"] if kind == "set"]
    latest = dict(sets)
    return [op_id for target, op_id in sets if op_id != latest[target]]


def _was_erased(read: _StoredPad, now: _StoredPad) -> bool:
    """Tell whether the pad was erased between two reads. Nothing else makes an id vanish."""
    ids = chain(map(id_of, read.op_set["ops"]), read.op_set["retired"])
    return not all(has_seen(now.op_set, op_id) for op_id in ids)


class _TurnBase:
    """Lets each tool call of one model turn see the pad without the other calls' changes.

    The model numbered the notes as it saw them. If a call saw an earlier call's delete, its own
    number would name another note.
    """

    def __init__(self, first_read: OpSet) -> None:
        self._first_read = first_read
        self._own = make_op_set([], [])

    def add(self, update: OpSet) -> None:
        """Record a call's update. Do so before storing it, or another call could read it first."""
        with _turns_lock:
            self._own = union(self._own, [update])

    def without_siblings(self, now: OpSet) -> OpSet:
        """Return the pad with everyone's changes but this turn's."""
        base = self._first_read
        # A sibling's read may be a little newer than this one. If nothing at all of it is left, the
        # pad has been erased.
        written = [id_of(op) for op in base["ops"] if clock_of(id_of(op))]  # Not from `initial=`.
        if written and not any(has_seen(now, op_id) for op_id in written):
            base = make_op_set([], [])
        others = difference(difference(now, base), self._own)
        return union(base, [others])


def _turn_base(labels: Labels, step: str, now: OpSet) -> _TurnBase:
    """Return what the tool calls in one graph step share. `now` is the pad as just read."""
    with _turns_lock:
        return _turns.setdefault((labels, step), _TurnBase(now))
