"""The fold: from live operations to the notes and keyed values that they add up to."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from langchain_scratchpad._core.merge import Op, not_a_pad
from langchain_scratchpad._core.values import in_range, is_number

LIST_KINDS = ("append", "prepend", "extend")
_MISSING: Any = ...  # Unlike `object()`, this is still itself after a copy or a pickle.


class Item(NamedTuple):
    """A list item, and where it came from, so that `remove` can name exactly this one."""

    source: str
    offset: int
    value: Any


class Entry:
    """One key's live operations and their result."""

    __slots__ = ("anchored", "conflicts", "ops", "removals", "state")

    def __init__(self, ops: Iterable[Op] = ()) -> None:
        self.ops = {op[0]: op for op in ops}
        self.state: Any = _MISSING  # A list is held as a deque of `Item`.
        self.anchored = False  # Whether the key stays a list when its last item goes.
        self.conflicts: list[Op] = []
        self.removals: dict[str, list[str]] = {}  # Ids of `remove` operations, by item source.

        live = self.ops.values()
        sets = [op for op in live if op[1] == "set"]
        # One set wins and the rest applies on top. Increments go last, so that a key that one
        # branch made a list and another a counter is a list whatever their ids.
        for op in sets[-1:] + [op for op in live if op[1] in LIST_KINDS]:
            self.apply(op)
        for op in live:
            if op[1] == "increment":
                self.apply(op)
        self._hide([op for op in live if op[1] == "remove"])

    @property
    def exists(self) -> bool:
        return self.state is not _MISSING

    @property
    def is_list(self) -> bool:
        return isinstance(self.state, deque)

    @property
    def value(self) -> Any:
        """The key's value. It shares its parts with the operations, so never change it."""
        return [item.value for item in self.state] if self.is_list else self.state

    def takes_items(self) -> bool:
        return self.is_list or self.state is None or not self.exists

    def total_after(self, amount: float) -> float | None:
        """Return the counter plus `amount`, or `None` if the key holds something else."""
        current = self.state if self.exists else 0
        return current + amount if is_number(current) else None

    def apply(self, op: Op) -> None:
        """Apply an operation on top of the result so far, or record that it does not fit."""
        source, kind, _, payload = op
        if kind == "set" and not isinstance(payload, list):
            self.state = payload
        elif kind == "increment":
            total = self.total_after(payload)
            if total is not None and in_range(total):
                self.state = total
            else:
                self.conflicts.append(op)
        elif not self.takes_items():
            self.conflicts.append(op)
        else:
            if not self.is_list:
                self.state = deque()
            if kind == "prepend":
                self.state.appendleft(Item(source, 0, payload))
            elif kind == "append":
                self.state.append(Item(source, 0, payload))
            else:
                self.state.extend(Item(source, *pair) for pair in enumerate(payload))
                self.anchored |= kind == "set" or not payload

    def _hide(self, removals: list[Op]) -> None:
        if removals and self.is_list:
            for op in removals:
                self.removals.setdefault(op[3][0], []).append(op[0])
            hidden = {tuple(op[3]) for op in removals}
            self.state = deque(item for item in self.state if item[:2] not in hidden)


def place_of(note: Op) -> str:
    """Return the id that fixes a note's position: that of its first version."""
    place: str = note[2] or note[0]
    return place


class View:
    """All that a pad shows. Operations that do not fit are set aside, never raised."""

    def __init__(self, ops: Iterable[Op] = ()) -> None:
        by_place: dict[str, list[Op]] = {}
        by_key: dict[str, list[Op]] = {}
        try:
            for op in ops:
                _, kind, target, _ = op
                if kind == "note":
                    by_place.setdefault(target or op[0], []).append(op)
                else:
                    by_key.setdefault(target, []).append(op)
            # Parallel edits leave several versions of a note. The last is the one shown.
            self.notes = [by_place[place] for place in sorted(by_place)]
            self.entries = {key: Entry(key_ops) for key, key_ops in by_key.items()}
        except (TypeError, ValueError, LookupError) as error:  # It never met the reducer.
            raise not_a_pad(ops) from error

    def texts(self) -> list[str]:
        return [versions[-1][3] for versions in self.notes]

    def keys(self) -> list[str]:
        return sorted(key for key, entry in self.entries.items() if entry.exists)

    def values(self) -> dict[str, Any]:
        """Return the keyed values, uncopied."""
        return {key: entry.value for key, entry in self.entries.items() if entry.exists}

    def find(self, key: str) -> Entry | None:
        entry = self.entries.get(key)
        return entry if entry is not None and entry.exists else None
