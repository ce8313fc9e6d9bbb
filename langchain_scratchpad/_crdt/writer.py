"""Turns one writer's changes into new operations and retired ids."""

from collections.abc import Iterable
from typing import Any

from langchain_scratchpad._crdt.fold import View, fold
from langchain_scratchpad._crdt.operations import (
    ALL_BEFORE,
    LIST_KINDS,
    Change,
    Op,
    OpSet,
    check_op_set,
    clock_of,
    head_start,
    id_between,
    id_of,
    in_range,
    make_id,
    make_op_set,
    newest_id,
    not_a_pad,
    read_ops,
    twin_of,
    wall_clock,
)
from langchain_scratchpad._errors import ScratchpadError, quote, wrong_type
from langchain_scratchpad._text import copy_json


class Writer:
    """The operation set that a writer started from, and what it has added and retired since.

    An operation that was never handed out is known to nobody else. It is dropped without leaving
    an id, or combined with the next increment, so a lone pad's memory follows its content.
    """

    def __init__(self, base: OpSet | None = None) -> None:
        self._blind = base is None  # A blind writer started from no state, not even an empty one.
        self._base = check_op_set(base)
        self._added: dict[str, Op] = {}
        self._retired: set[str] = set()
        self._view: View | None = None
        self._shared_up_to = newest_id(self._base)  # Nobody else knows of any later id.
        self._clock = head_start()
        if self._shared_up_to:
            self._clock += clock_of(self._shared_up_to)

    @property
    def view(self) -> View:
        """The fold, made on first use: adding a note does not need it."""
        if self._view is None:
            stored = self._base["ops"]
            try:
                if self._retired or any(op.target is not None for op in self._added.values()):
                    # This writer is a copy: making these changes would have built the view.
                    ops = [*stored, *self._added.values()]
                    self._view = View(op for op in ops if id_of(op) not in self._retired)
                else:
                    self._view = fold(stored)
                    for note in self._added.values():
                        self._view.add(note)
            except (TypeError, ValueError, LookupError) as error:  # It never met the reducer.
                raise not_a_pad(stored) from error
        return self._view

    def export(self, *, whole: bool, replacing: bool = False) -> OpSet:
        """Return the operation set of this writer's changes or, if `whole`, of the whole pad.

        Args:
            replacing: A writer that saw no state cannot retire a key's earlier operations. Give
                each of its sets a `remove` that hides them.
        """
        ops = [list(op) for op in self._added.values()]
        retired = list(self._retired)
        if ops:
            self._shared_up_to = max(self._shared_up_to, id_of(ops[-1]))
        if replacing and (sets := self._blind_sets()):
            ops += [[twin_of(op.id), "remove", op.target, [op.id, ALL_BEFORE]] for op in sets]
            ops.sort(key=id_of)
        if whole:
            ops = [op for op in self._base["ops"] if id_of(op) not in self._retired] + ops
            retired += self._base["retired"]
        return make_op_set(copy_json(ops), sorted(retired))

    def set_again(self) -> None:
        """Make a blind writer's sets anew, so that they come after all that was written since.

        The old operations are not retired, as a pad that starts every run would grow without end.
        A replacing export hides them.
        """
        for op in self._blind_sets():
            key = self.view.key_to_change(op.target)
            for op_id in self.view.drop_key(op.target):
                del self._added[op_id]
            self._add_to_key("set", op.target, key.value)

    def _blind_sets(self) -> list[Op]:
        return [op for op in self._added.values() if op.kind == "set"] if self._blind else []

    def check(self, change: Change) -> None:
        """Raise if `change` does not fit the pad as it is now."""
        action, name, value, number = change
        if number is not None:
            count = len(self.view.notes)
            if not 1 <= number <= (count + 1 if action == "add_note" else count):
                held = f"Notes are numbered 1 to {count}." if count else "There are no notes."
                raise ScratchpadError(f"There is no note {quote(number)}. {held}")
        elif action == "increment" and (key := self.view.find(name)):
            total = key.total_after(value)
            if total is None:
                raise wrong_type(name, key.value, "number")
            if not in_range(total):
                raise ScratchpadError(
                    f"Adding {value} would take {quote(name)} past what 64 bits hold."
                )
        elif action in LIST_KINDS or action == "remove":
            key = self.view.find(name)
            if key and not key.takes_items:
                raise wrong_type(name, key.value, "list")

    def apply(self, change: Change) -> None:
        """Make a change that `check` has passed."""
        action, name, value, number = change
        if action == "add_note":
            self._add_note(value, number)
        elif action == "edit_note" and number is not None:
            place = self.view.note(number).place
            self._retire(self.view.drop_note(number))
            self.view.notes.insert(number - 1, self._new("note", place, value))
        elif action == "delete_note" and number is not None:
            self._retire(self.view.drop_note(number))
        elif action == "clear":
            self._retire(self.view.drop_everything())
        elif action == "delete":
            self._retire(self.view.drop_key(name))
        elif action == "set":
            self._retire(self.view.drop_key(name))
            self._add_to_key("set", name, value)
        elif action == "remove":
            self._remove(name, value)
        elif action == "increment":
            self._increment(name, value)
        else:
            self._add_to_key(action, name, value)

    def __getstate__(self) -> dict[str, Any]:
        self.export(whole=False)  # The copy will know these operations too.
        added = {op_id: list(op) for op_id, op in self._added.items()}
        return {**vars(self), "_added": added, "_view": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        added = {op.id: op for op in read_ops(state["_added"].values())}
        vars(self).update(state, _added=added, _view=None)

    def _new(self, kind: str, target: str | None, payload: Any) -> Op:
        self._clock += 1
        if self._blind:
            # With no state to take a clock from, counting from 1 would put this change before all
            # of a thread's earlier ones, and a `set` would silently lose to an older value.
            self._clock = max(self._clock, wall_clock())
        op_id = make_id(self._clock)
        op = self._added[op_id] = Op(op_id, kind, target, payload)
        return op

    def _retire(self, ids: Iterable[str]) -> None:
        for op_id in ids:
            self._added.pop(op_id, None)
            if op_id <= self._shared_up_to:
                self._retired.add(op_id)

    def _add_note(self, text: str, number: int | None) -> None:
        if number is not None and number <= len(self.view.notes):
            self._insert_note(text, number)
            return
        op = self._new("note", None, text)
        if self._view is not None:
            self._view.add(op)

    def _insert_note(self, text: str, number: int) -> None:
        """Put a note mid-list, as an exported history does with one from a parallel branch."""
        view = self.view
        before = view.note(number - 1).place if number > 1 else None
        place = id_between(before, view.note(number).place)
        if place is not None:
            view.notes.insert(number - 1, self._new("note", place, text))
            return
        # There is no room between the two, so this note and the later ones go at the end.
        later = view.texts()[number - 1 :]
        while len(view.notes) >= number:
            self._retire(view.drop_note(len(view.notes)))
        for moved in [text, *later]:
            self._add_note(moved, None)

    def _add_to_key(self, kind: str, name: str, payload: Any) -> None:
        view = self.view  # Folded before the operation exists, or it would apply twice.
        view.add(self._new(kind, name, payload))

    def _increment(self, name: str, amount: float) -> None:
        """Add to a counter, within its last operation if that was never handed out."""
        key = self.view.find(name)
        if key and key.last_op.id > self._shared_up_to:
            # Regrouping a sum of floats changes it, unless this operation is the whole sum.
            is_exact = isinstance(key.total_after(amount), int) or len(key.ops) == 1
            if is_exact and in_range(key.last_op.payload + amount):
                grown = self.view.key_to_change(name).add_to_last(amount)
                self._added[grown.id] = grown
                return
        self._add_to_key("increment", name, amount)

    def _remove(self, name: str, value: Any) -> None:
        if self.view.find(name) is None:
            return
        key = self.view.key_to_change(name)
        origin = key.items.find(value)
        if origin is None:
            return
        if spent := key.drop_item(origin):
            self._retire(spent)
        else:
            # Rewriting the list instead would undo a parallel removal of another of its items.
            key.add(self._new("remove", name, list(origin)))
        if not key.is_anchored:
            self._add_to_key("extend", name, [])
