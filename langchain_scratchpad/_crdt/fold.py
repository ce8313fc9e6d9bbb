"""The fold: from live operations to the notes and keyed values that they add up to."""

import copy
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import chain, count
from typing import Any, cast

from langchain_scratchpad._crdt.operations import (
    ALL_BEFORE,
    LIST_KINDS,
    Op,
    WireOp,
    id_of,
    in_range,
    is_number,
    payload_of,
    read_ops,
)

_MIN_OPS = 200  # A smaller pad is folded anew.
_MAX_PADS = 16
_MISSING: Any = ...  # Unlike `object()`, this is still itself after a copy.

_ItemId = tuple[str, int]
"""The operation that added a list item, and its offset there. By this a `remove` names the item."""


class _Items:
    """A list's items. Prepended ones are held in reverse, so both ends grow at a dict's end."""

    def __init__(self) -> None:
        self._front: dict[_ItemId, Any] = {}
        self._back: dict[_ItemId, Any] = {}
        self._by_value: dict[Hashable, deque[_ItemId]] | None = None  # Made for the second `find`.
        self._was_searched = False

    def origins(self) -> list[_ItemId]:
        return [*reversed(self._front), *self._back]

    def values(self) -> list[Any]:
        return [*reversed(self._front.values()), *self._back.values()]

    def add(self, op: Op) -> None:
        """Add the item of an `append` or a `prepend`, or the items of a `set` or an `extend`."""
        op_id, kind, _, payload = op
        end = self._front if kind == "prepend" else self._back
        for offset, value in enumerate(payload if kind in ("set", "extend") else [payload]):
            end[op_id, offset] = value
            if self._by_value is not None:
                equal = self._by_value.setdefault(_hashable(value), deque())
                equal.insert(0 if kind == "prepend" else len(equal), (op_id, offset))

    def find(self, value: Any) -> _ItemId | None:
        """Return the origin of the first item equal to `value`."""
        if not self._was_searched:  # One scan costs far less than the index.
            self._was_searched = True
            values = self.values()
            return self.origins()[values.index(value)] if value in values else None
        if self._by_value is None:
            self._by_value = {}
            for origin, held in zip(self.origins(), self.values(), strict=True):
                self._by_value.setdefault(_hashable(held), deque()).append(origin)
        equal = self._by_value.get(_hashable(value))
        return equal[0] if equal else None

    def discard(self, origin: _ItemId) -> bool:
        """Take an item out, and tell whether it was there."""
        held = (self._back if origin in self._back else self._front).pop(origin, _MISSING)
        if held is not _MISSING and self._by_value is not None:
            value = _hashable(held)
            self._by_value[value].remove(origin)
            if not self._by_value[value]:
                del self._by_value[value]
        return held is not _MISSING

    def copy(self) -> "_Items":
        twin = _Items()
        twin._front, twin._back = self._front.copy(), self._back.copy()
        return twin


def _hashable(value: Any) -> Hashable:
    """Return a stand-in that equals another's exactly when the two values are equal."""
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    if isinstance(value, dict):
        return frozenset((name, _hashable(field)) for name, field in value.items())
    return cast(Hashable, value)


class Key:
    """One key's live operations, and what they add up to."""

    __slots__ = ("_removals", "_result", "conflicts", "is_anchored", "ops")

    def __init__(self, ops: Sequence[Op] = ()) -> None:
        self.ops = {op.id: op for op in ops}
        self._result: Any = _MISSING  # A list is held as `_Items`.
        # For each operation that has lost items, the id of the `remove` that hid each of them.
        self._removals: dict[str, list[str]] = {}
        self.conflicts: list[Op] = []
        self.is_anchored = False  # Whether the key stays a list when its last item goes.

        removals = [op for op in ops if op.kind == "remove"]
        if starts := [op.payload[0] for op in removals if op.payload[1] == ALL_BEFORE]:
            start = max(starts)
            ops = [op for op in ops if op.id >= start]

        # One set wins and the rest applies on top. Increments go last, so that a key that one
        # branch made a list and another a counter is a list whatever their ids.
        sets = [op for op in ops if op.kind == "set"]
        additions = [op for op in ops if op.kind in LIST_KINDS]
        increments = [op for op in ops if op.kind == "increment"]
        for op in sets[-1:] + additions + increments + removals:
            self._apply(op)

    @property
    def exists(self) -> bool:
        return self._result is not _MISSING

    @property
    def is_list(self) -> bool:
        return isinstance(self._result, _Items)

    @property
    def takes_items(self) -> bool:
        return self.is_list or self._result is None or not self.exists

    @property
    def value(self) -> Any:
        """The key's value. It shares its parts with the operations, so never change it."""
        return self._result.values() if self.is_list else self._result

    @property
    def items(self) -> _Items:
        return self._result if self.is_list else _Items()

    @property
    def last_op(self) -> Op:
        return next(reversed(self.ops.values()))

    def total_after(self, amount: float) -> float | None:
        """Return the counter plus `amount`, or `None` if the key holds something else."""
        current = self._result if self.exists else 0
        return current + amount if is_number(current) else None

    def extends_with(self, op: Op) -> bool:
        """Tell whether `add(op)`, for a later operation, gives the same result as a new fold."""
        if self.conflicts:
            return False
        if op.kind == "increment":
            total = self.total_after(op.payload)
            return total is not None and in_range(total)
        return op.kind in ("append", "prepend") and (self.is_list or not self.ops)

    def copy(self) -> "Key":
        """Return a key that can be changed without changing this one."""
        twin = copy.copy(self)
        twin.ops, twin.conflicts = self.ops.copy(), self.conflicts.copy()
        twin._removals = {source: ids.copy() for source, ids in self._removals.items()}
        if self.is_list:
            twin._result = self._result.copy()
        return twin

    # A writer applies its new operations through these methods, to avoid a new fold.

    def add(self, op: Op) -> None:
        """Apply a new operation."""
        self.ops[op.id] = op
        self._apply(op)

    def add_to_last(self, amount: float) -> Op:
        """Add to the counter through its last operation, and return what that has become."""
        last = self.last_op
        grown = self.ops[last.id] = Op(last.id, last.kind, last.target, last.payload + amount)
        self._result += amount
        return grown

    def drop_item(self, origin: _ItemId) -> list[str]:
        """Take out an item with the operation that added it, and return the ids to retire.

        If that operation is a `set`, or has other items left, change nothing and return `[]`.
        """
        source, _ = origin
        op, hidden = self.ops[source], len(self._removals.get(source, ()))
        if op.kind == "set" or (op.kind == "extend" and len(op.payload) - hidden > 1):
            return []
        self._result.discard(origin)
        spent = [source, *self._removals.pop(source, ())]
        for op_id in spent:
            del self.ops[op_id]
        return spent

    def _apply(self, op: Op) -> None:
        """Apply an operation on top of the result so far, or record that it does not fit."""
        if op.kind == "set" and not isinstance(op.payload, list):
            self._result = op.payload
        elif op.kind == "increment":
            total = self.total_after(op.payload)
            if total is not None and in_range(total):
                self._result = total
            else:
                self.conflicts.append(op)
        elif op.kind == "remove":
            source, offset = op.payload
            if self.items.discard((source, offset)):
                self._removals.setdefault(source, []).append(op.id)
        elif self.takes_items:
            if not self.is_list:
                self._result = _Items()
            self._result.add(op)
            self.is_anchored |= op.kind == "set" or (op.kind == "extend" and not op.payload)
        else:
            self.conflicts.append(op)


_NO_KEY = Key()


class View:
    """A pad's notes and keys. An operation that does not fit is listed in `conflicts`."""

    def __init__(self, ops: Iterable[WireOp | Op] = ()) -> None:
        by_place: dict[str, WireOp | Op] = {}
        by_key: dict[str, list[WireOp | Op]] = {}
        # Parallel edits leave several versions of a note. The last is shown; these are the others.
        self._older_ids: dict[str, list[str]] = {}
        for op in ops:
            op_id, kind, target, _ = op
            if kind == "note":
                place = target or op_id
                if place in by_place:
                    self._older_ids.setdefault(place, []).append(id_of(by_place[place]))
                by_place[place] = op
            else:
                by_key.setdefault(target, []).append(op)
        # A pad may have thousands of notes, so each stays as it is stored until it is asked for.
        self.notes = [by_place[place] for place in sorted(by_place)]
        self._keys = {name: Key(list(read_ops(key_ops))) for name, key_ops in by_key.items()}
        self._borrowed: set[str] = set()  # Keys that another view has too. A change copies them.
        # The notes that `numbered` last saw, and its results. A view shares this with its copies.
        self._numbered: list[tuple[list[WireOp | Op], list[Any]]] = [([], [])]

    def note(self, number: int) -> Op:
        return Op(*self.notes[number - 1])

    def texts(self) -> list[str]:
        return list(map(payload_of, self.notes))

    def numbered(self, make: Callable[[int, Sequence[Any]], Any]) -> list[Any]:
        """Return `make(number, note)` for each note. Always pass the same function.

        If notes have only been added since the last call, it is called only for those.
        """
        seen, made = self._numbered[0]
        if self.notes[: len(seen)] != seen:
            made = []
        made = [*made, *map(make, count(len(made) + 1), self.notes[len(made) :])]
        self._numbered[0] = self.notes.copy(), made
        return made.copy()

    def keys(self) -> list[str]:
        return sorted(name for name, key in self._keys.items() if key.exists)

    def values(self) -> dict[str, Any]:
        """Return the keyed values, uncopied."""
        return {name: key.value for name, key in self._keys.items() if key.exists}

    def find(self, name: str) -> Key | None:
        key = self._keys.get(name)
        return key if key is not None and key.exists else None

    def version_of(self, name: str) -> str:
        """Return a text that changes when a key is written to."""
        key = self._keys[name]
        return f"{key.last_op.id}{len(key.ops)}"

    def conflicts(self) -> list[Op]:
        return [op for key in self._keys.values() for op in key.conflicts]

    def copy(self) -> "View":
        """Return a copy that can be changed. It shares keys with this view, so change only it."""
        twin = View()
        twin.notes, twin._older_ids = self.notes.copy(), self._older_ids.copy()
        twin._keys, twin._borrowed = self._keys.copy(), set(self._keys)
        twin._numbered = self._numbered
        return twin

    def extend(self, later: Iterable[Op]) -> bool:
        """Add later operations. Stop, and return `False`, at the first that takes a new fold."""
        for op in later:
            if op.is_note:
                is_an_addition = op.target is None
            else:
                is_an_addition = self._keys.get(op.target, _NO_KEY).extends_with(op)
            if not is_an_addition:
                return False
            self.add(op)
        return True

    # A writer applies its new operations through these methods, to avoid a new fold. Those that
    # remove something return the ids to retire.

    def add(self, op: Op) -> None:
        """Apply a new note, or a new operation on a key."""
        if op.is_note:
            self.notes.append(op)
        else:
            self.key_to_change(op.target).add(op)

    def key_to_change(self, name: str) -> Key:
        """Return the key `name`, made or copied if need be, so that no other view has it."""
        if name not in self._keys:
            self._keys[name] = Key()
        elif name in self._borrowed:
            self._keys[name] = self._keys[name].copy()
        self._borrowed.discard(name)
        return self._keys[name]

    def drop_note(self, number: int) -> list[str]:
        note = Op(*self.notes.pop(number - 1))
        return [*self._older_ids.pop(note.place, ()), note.id]

    def drop_key(self, name: str) -> Collection[str]:
        return self._keys.pop(name, _NO_KEY).ops.keys()

    def drop_everything(self) -> list[str]:
        spent = [id_of(note) for note in self.notes]
        spent += chain.from_iterable(self._older_ids.values())
        spent += [op_id for key in self._keys.values() for op_id in key.ops]
        self.notes, self._older_ids, self._keys = [], {}, {}
        return spent


# The latest fold of a few pads, by their first id. A view in here is never changed.
_latest: OrderedDict[str, tuple[list[WireOp], View]] = OrderedDict()
_lock = threading.Lock()


def fold(ops: list[WireOp]) -> View:
    """Return a view of these operations, for the caller to keep and to change."""
    if len(ops) < _MIN_OPS:
        return View(ops)
    name = id_of(ops[0])
    with _lock:
        earlier = _latest.pop(name, None)
    view = (earlier and _extended(*earlier, ops)) or View(ops)
    with _lock:
        _latest[name] = ops.copy(), view
        if len(_latest) > _MAX_PADS:
            _latest.popitem(last=False)
    return view.copy()


def forget_folds() -> None:
    """Drop what is cached, which may hold the text of a pad that has been erased."""
    with _lock:
        _latest.clear()


def _extended(before: list[WireOp], view: View, ops: list[WireOp]) -> View | None:
    """Return the view of `ops` from the `view` of `before`, or `None` if it takes a new fold."""
    if ops[: len(before)] != before:
        return None
    added = ops[len(before) :]
    view = view.copy() if added else view
    return view if view.extend(read_ops(added)) else None
