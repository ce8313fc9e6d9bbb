"""The fold: from live operations to the notes and keyed values that they add up to."""

from collections.abc import Collection, Iterable, Iterator
from operator import itemgetter
from typing import Any

from langchain_scratchpad._crdt.keys import Key
from langchain_scratchpad._crdt.operations import Op, WireOp, id_of, payload_of, read_ops

_NO_KEY = Key()


class View:
    """All that a pad shows. Operations that do not fit are set aside, never raised."""

    def __init__(self, ops: Iterable[WireOp | Op] = ()) -> None:
        # A pad may have thousands of notes, so each stays as it is stored until it is asked for.
        by_place: dict[str, list[WireOp | Op]] = {}
        by_key: dict[str, list[WireOp | Op]] = {}
        for op in ops:
            op_id, kind, target, _ = op
            if kind == "note":
                by_place.setdefault(target or op_id, []).append(op)
            else:
                by_key.setdefault(target, []).append(op)
        # Parallel edits leave several versions of a note. The last is the one shown.
        self._notes = [by_place[place] for place in sorted(by_place)]
        self._keys = {name: Key(list(read_ops(key_ops))) for name, key_ops in by_key.items()}
        self._borrowed: set[str] = set()  # Keys that another view has too. A change copies them.

    @property
    def note_count(self) -> int:
        return len(self._notes)

    def notes(self, first: int = 1) -> Iterator[Op]:
        """Return the version that is shown of each note, from number `first` on."""
        return read_ops([versions[-1] for versions in self._notes[first - 1 :]])

    def stored_notes(self) -> Iterator[WireOp | Op]:
        """As `notes`, for a caller that unpacks every one."""
        return map(itemgetter(-1), self._notes)

    def note(self, number: int) -> Op:
        return Op(*self._notes[number - 1][-1])

    def texts(self) -> list[str]:
        return [payload_of(versions[-1]) for versions in self._notes]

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
        return f"{key.last_op.id}{len(key.ids)}"

    def conflicts(self) -> list[Op]:
        return [op for key in self._keys.values() for op in key.conflicts]

    def copy(self) -> "View":
        """Return a view that can be changed, as long as this one no longer is."""
        twin = View()
        twin._notes, twin._keys = self._notes.copy(), self._keys.copy()
        twin._borrowed = set(self._keys)
        return twin

    def extends_with(self, op: Op) -> bool:
        """Tell whether `add` gives what a new fold would, for the latest operation."""
        if op.is_note:
            return op.target is None
        return self._keys.get(op.target, _NO_KEY).extends_with(op)

    # A writer reports its own operations, which spares a new fold. Where something goes, it gets
    # back the ids to retire.

    def add(self, op: Op) -> None:
        """Apply a new note, or a new operation on a key."""
        if op.is_note:
            self._notes.append([op])
            return
        self.key_to_change(op.target).add(op)

    def key_to_change(self, name: str) -> Key:
        if name not in self._keys:
            self._keys[name] = Key()
        elif name in self._borrowed:
            self._keys[name] = self._keys[name].copy()
        self._borrowed.discard(name)
        return self._keys[name]

    def insert_note(self, number: int, op: Op) -> None:
        self._notes.insert(number - 1, [op])

    def replace_note(self, number: int, op: Op) -> list[str]:
        spent = [id_of(version) for version in self._notes[number - 1]]
        self._notes[number - 1] = [op]
        return spent

    def drop_note(self, number: int) -> list[str]:
        return [id_of(version) for version in self._notes.pop(number - 1)]

    def drop_key(self, name: str) -> Collection[str]:
        key = self._keys.pop(name, None)
        return key.ids if key else ()

    def drop_everything(self) -> list[str]:
        spent = [id_of(version) for versions in self._notes for version in versions]
        spent += [op_id for key in self._keys.values() for op_id in key.ids]
        self._notes, self._keys = [], {}
        return spent
