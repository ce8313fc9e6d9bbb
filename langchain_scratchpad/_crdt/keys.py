"""The fold of one key: from its live operations to its value."""

import copy
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from langchain_scratchpad._crdt.items import Item, Items
from langchain_scratchpad._crdt.operations import ALL_BEFORE, LIST_KINDS, Op
from langchain_scratchpad._crdt.plain import in_range, is_number

_MISSING: Any = ...  # Unlike `object()`, this is still itself after a copy.


class Key:
    """One key's live operations, and what they add up to."""

    __slots__ = ("_ops", "_removals", "_result", "conflicts", "is_anchored")

    def __init__(self, ops: Sequence[Op] = ()) -> None:
        self._ops = {op.id: op for op in ops}
        self._result: Any = _MISSING  # A list is held as `Items`.
        self._removals: dict[str, list[str]] = {}  # Ids of `remove` operations, by item source.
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
        for op in sets[-1:] + additions + increments:
            self._apply(op)
        self._hide(removals)

    @property
    def exists(self) -> bool:
        return self._result is not _MISSING

    @property
    def is_list(self) -> bool:
        return isinstance(self._result, Items)

    @property
    def takes_items(self) -> bool:
        return self.is_list or self._result is None or not self.exists

    @property
    def value(self) -> Any:
        """The key's value. It shares its parts with the operations, so never change it."""
        if self.is_list:
            return [item.value for item in self._result]
        return self._result

    @property
    def items(self) -> Iterable[Item]:
        return self._result if self.is_list else ()

    @property
    def ids(self) -> Collection[str]:
        return self._ops.keys()

    @property
    def last_op(self) -> Op:
        return next(reversed(self._ops.values()))

    def total_after(self, amount: float) -> float | None:
        """Return the counter plus `amount`, or `None` if the key holds something else."""
        current = self._result if self.exists else 0
        return current + amount if is_number(current) else None

    def find_item(self, value: Any) -> Item | None:
        """Return the first item equal to `value`."""
        return self._result.find(value) if self.is_list else None

    def has_own_op(self, item: Item) -> bool:
        """Tell whether the operation that added an item does nothing else."""
        return self._result.count_from(item.source) == 1 and self._ops[item.source].kind != "set"

    def extends_with(self, op: Op) -> bool:
        """Tell whether a later operation applies on top, as a new fold would have it."""
        if self.conflicts:
            return False
        if op.kind == "increment":
            total = self.total_after(op.payload)
            return total is not None and in_range(total)
        return op.kind in ("append", "prepend") and (self.is_list or not self._ops)

    def copy(self) -> "Key":
        """Return a key that can be changed without changing this one."""
        twin = copy.copy(self)
        twin._ops, twin.conflicts = self._ops.copy(), self.conflicts.copy()
        twin._removals = {source: ids.copy() for source, ids in self._removals.items()}
        if self.is_list:
            twin._result = self._result.copy()
        return twin

    # A writer reports its own operations, which spares a new fold.

    def add(self, op: Op) -> None:
        """Apply a new operation, other than a `remove`."""
        self._ops[op.id] = op
        self._apply(op)

    def add_to_last(self, amount: float) -> Op:
        """Add to the counter through its last operation, and return what that has become."""
        last = self.last_op
        grown = self._ops[last.id] = Op(last.id, last.kind, last.target, last.payload + amount)
        self._result += amount
        return grown

    def hide_item(self, item: Item, removal: Op) -> None:
        """Take an item out of the list, by a new `remove` operation."""
        self._ops[removal.id] = removal
        self._removals.setdefault(item.source, []).append(removal.id)
        self._result.discard(item.source, item.offset)

    def drop_item(self, item: Item) -> list[str]:
        """Take out an item that has its own operation. Return the ids that are now spent."""
        self._result.discard(item.source, item.offset)
        spent = [item.source, *self._removals.pop(item.source, ())]
        for op_id in spent:
            del self._ops[op_id]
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
        elif self.takes_items:
            self._add_items(op)
        else:
            self.conflicts.append(op)

    def _add_items(self, op: Op) -> None:
        if not self.is_list:
            self._result = Items()
        if op.kind == "prepend":
            self._result.prepend(Item(op.id, 0, op.payload))
        elif op.kind == "append":
            self._result.append(Item(op.id, 0, op.payload))
        else:
            for offset, value in enumerate(op.payload):
                self._result.append(Item(op.id, offset, value))
            self.is_anchored |= op.kind == "set" or not op.payload

    def _hide(self, removals: list[Op]) -> None:
        if not removals or not self.is_list:
            return
        for op in removals:
            source, offset = op.payload
            self._removals.setdefault(source, []).append(op.id)
            self._result.discard(source, offset)
