"""`Scratchpad`: numbered notes and keyed values."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any, Self

from langchain_scratchpad import _reducer
from langchain_scratchpad._crdt.operations import Change, OpSet, clean_change, is_number
from langchain_scratchpad._crdt.writer import Writer
from langchain_scratchpad._errors import MissingFileError, ScratchpadError, quote
from langchain_scratchpad._pad.entries import Entries, entries_of, pydantic_schema, tell_fastapi
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._text import copy_json

# `_files` would be most of the import time, so each method that needs it imports it.
if TYPE_CHECKING:
    from datetime import datetime

    from langchain_scratchpad._files import Log, PathLike, ScratchpadChange


class Scratchpad:
    """An agent's working memory: numbered notes and keyed JSON values.

    Each change returns the pad, so calls chain. Values are copied in and out. A change that is
    refused raises `ScratchpadError` and does nothing. A pad is safe to share between threads.

    Example:
        >>> pad = Scratchpad().set("gate", 12).add_note("Boards early.")
        >>> print(pad.to_text())
        gate: 12
        1. Boards early.
    """

    _origin: object = None  # The store and the namespace that it came from, if any.
    _saw_no_key = False  # Whether it came from a state that has other keys, but not its own.

    def __init__(self, path: PathLike | None = None) -> None:
        """Start an empty pad or, given `path`, one that logs each change and resumes its log."""
        self._lock = threading.RLock()
        self._writer = Writer()
        self._log: Log | None = None
        if path:
            from langchain_scratchpad._files import Log, as_path

            self._log = Log(as_path(path))
            with suppress(MissingFileError):
                self._log.read(self._take_logged)
        self._state_key: str | None = None  # Set when the pad came from graph state.
        self._has_deleted = False
        tell_fastapi(type(self))

    def set(self, key: str, value: Any) -> Self:
        """Store `value` under `key`. Tuples become lists; pydantic models and dates, JSON.

        Example:
            >>> Scratchpad().set("seats", (14, 15)).get("seats")
            [14, 15]
        """
        return self._change(clean_change("set", key, value))

    def update(self, mapping: Mapping[str, Any]) -> Self:
        """Set several keys: all of them, or none if one is refused.

        Example:
            >>> Scratchpad().update({"gate": 12, "seat": "14A"}).keys()
            ['gate', 'seat']
        """
        if not isinstance(mapping, Mapping):
            raise ScratchpadError(f"update() takes a dict, not {quote(mapping)}.")
        return self._change(*(clean_change("set", key, value) for key, value in mapping.items()))

    def get(self, key: str, default: Any = None) -> Any:
        """Return a copy of the value under `key`, or `default`.

        Example:
            >>> Scratchpad().get("gate", "unknown")
            'unknown'
        """
        with self._lock:
            found = self._writer.view.find(key)
            return copy_json(found.value if found else default)

    def has(self, key: str) -> bool:
        """Tell whether `key` is set.

        Example:
            >>> Scratchpad().set("gate", None).has("gate")
            True
        """
        with self._lock:
            return self._writer.view.find(key) is not None

    def delete(self, key: str) -> Self:
        """Remove `key`. A missing key is fine.

        Example:
            >>> Scratchpad().set("gate", 12).delete("gate").keys()
            []
        """
        return self._change(clean_change("delete", key))

    def clear(self) -> Self:
        """Remove every key and note.

        Example:
            >>> len(Scratchpad().set("gate", 12).add_note("Boards early.").clear())
            0
        """
        return self._change(Change("clear"))

    def keys(self) -> list[str]:
        """Return the keys, sorted.

        Example:
            >>> Scratchpad().set("seat", "14A").set("gate", 12).keys()
            ['gate', 'seat']
        """
        with self._lock:
            return self._writer.view.keys()

    def snapshot(self) -> dict[str, Any]:
        """Return a copy of the keyed values.

        Example:
            >>> Scratchpad().set("gate", 12).add_note("Boards early.").snapshot()
            {'gate': 12}
        """
        with self._lock:
            return dict(copy_json(self._writer.view.values()))

    def append(self, key: str, value: Any) -> Self:
        """Add `value` to the end of a list. A missing key, or `None`, starts one.

        Example:
            >>> Scratchpad().append("stops", "Ghent").append("stops", "Lille").get("stops")
            ['Ghent', 'Lille']
        """
        return self._change(clean_change("append", key, value))

    def prepend(self, key: str, value: Any) -> Self:
        """Add `value` to the front of a list. A missing key, or `None`, starts one.

        Example:
            >>> Scratchpad().set("stops", ["Lille"]).prepend("stops", "Ghent").get("stops")
            ['Ghent', 'Lille']
        """
        return self._change(clean_change("prepend", key, value))

    def extend_list(self, key: str, values: Iterable[Any]) -> Self:
        """Add each of `values` to the end of a list. A missing key, or `None`, starts one.

        Example:
            >>> Scratchpad().extend_list("pages", range(3)).get("pages")
            [0, 1, 2]
        """
        return self._change(clean_change("extend", key, values))

    def remove(self, key: str, value: Any) -> Self:
        """Remove the first item equal to `value` from a list. A missing item is fine.

        Example:
            >>> Scratchpad().set("pages", [1, 2, 1]).remove("pages", 1).get("pages")
            [2, 1]
        """
        return self._change(clean_change("remove", key, value))

    def increment(self, key: str, by: float = 1) -> Self:
        """Add `by` to a number. A missing key starts at 0.

        Example:
            >>> Scratchpad().increment("visits").increment("visits", 2).get("visits")
            3
        """
        return self._change(clean_change("increment", key, by))

    def decrement(self, key: str, by: float = 1) -> Self:
        """Subtract `by` from a number. A missing key starts at 0.

        Example:
            >>> Scratchpad().set("stock", 10).decrement("stock", 3).get("stock")
            7
        """
        return self.increment(key, -by if is_number(by) else by)

    @property
    def notes(self) -> list[str]:
        """The notes in order. `notes[0]` is note 1.

        Example:
            >>> Scratchpad().add_note("Gate 12.").notes
            ['Gate 12.']
        """
        with self._lock:
            return self._writer.view.texts()

    def add_note(self, text: str) -> Self:
        """Add a note after the others.

        Example:
            >>> Scratchpad().add_note("Gate 12.").add_note("Seat 14A.").notes
            ['Gate 12.', 'Seat 14A.']
        """
        return self._change(clean_change("add_note", value=text))

    def edit_note(self, number: int, text: str) -> Self:
        """Replace the text of a note, which keeps its place. Numbers start at 1.

        Example:
            >>> Scratchpad().add_note("Gate 12.").edit_note(1, "Gate 14.").notes
            ['Gate 14.']
        """
        return self._change(clean_change("edit_note", value=text, number=number))

    def delete_note(self, number: int) -> Self:
        """Remove a note. Later notes move up by one.

        Example:
            >>> Scratchpad().add_note("Gate 12.").add_note("Seat 14A.").delete_note(1).to_text()
            '1. Seat 14A.'
        """
        return self._change(clean_change("delete_note", number=number))

    def to_text(self, title: str | None = None) -> str:
        """Return the title, the sorted keys and the numbered notes; `""` for an empty pad.

        Example:
            >>> print(Scratchpad().append("stops", "Ghent").to_text("Trip"))
            Trip:
            stops:
              - Ghent
        """
        return entries_in(self).to_text(title)

    @classmethod
    def from_text(cls, text: str) -> Self:
        r"""Build a pad from Markdown or plain text, with a note for each bullet or paragraph.

        Each note starts with the headings that it is under, and its list's label. No text is lost.
        Short bullets share a note where repeating those would outgrow the file.

        Example:
            >>> Scratchpad.from_text("# Trip\n- Gate 12.\n- Seat 14A.").notes
            ['Trip: Gate 12.', 'Trip: Seat 14A.']
        """
        from langchain_scratchpad._pad.markdown import notes_in

        pad = cls()
        for note in notes_in(text):
            pad.add_note(note)
        return pad

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of the keyed values and the notes, as plain JSON for a front end.

        Example:
            >>> Scratchpad().set("gate", 12).add_note("Boards early.").to_dict()
            {'values': {'gate': 12}, 'notes': ['Boards early.']}
        """
        values, notes = self._contents()
        return {"values": copy_json(dict(sorted(values.items()))), "notes": notes}

    @classmethod
    def from_state(cls, state: object, *, state_key: str = DEFAULT_KEY) -> Self:
        """Open the pad in a graph's state: a mapping, dataclass, pydantic model or `GraphOutput`.

        The state itself is never changed: return `to_update()` to keep what you write. A mapping
        without the key, such as a new thread's state, gives an empty pad.

        Example:
            >>> state = Scratchpad().set("gate", 12).to_input()
            >>> Scratchpad.from_state(state).get("gate")
            12
        """
        op_set, lacks_key = _reducer.find_pad(state, state_key)
        pad = cls()
        pad._writer = Writer(op_set)
        pad._state_key, pad._saw_no_key = state_key, lacks_key
        return pad

    def to_update(self, *, state_key: str | None = None) -> dict[str, Any]:
        """Return the changes since `from_state`, for a node to return or for `update_state`.

        Args:
            state_key: The key to write to, by default the one that the pad came from.

        Raises:
            ScratchpadError: After `delete` or `clear` on a pad that did not come from a state
                with its key.

        Example:
            >>> def count(state):
            ...     return Scratchpad.from_state(state).increment("visits").to_update()
            >>> list(count({}))
            ['scratchpad']
        """
        with self._lock:
            if self._has_deleted and (self._state_key is None or self._saw_no_key):
                raise _reducer.nothing_to_delete(self._state_key)
            # In a node, what this pad has not seen may be the write of a parallel branch.
            return self._export(state_key, whole=False, replacing=not _reducer.is_in_a_node())

    def to_input(self, *, state_key: str | None = None) -> dict[str, Any]:
        """Return the whole pad, as input to a graph. The run starts with each value that it sets.

        Notes, items and increments are added to the thread's, once however often they are passed.

        Args:
            state_key: The key to write to, by default the one that the pad came from.

        Example:
            >>> given = {"messages": "Which gate?", **Scratchpad().set("gate", 12).to_input()}
            >>> Scratchpad.from_state(given).get("gate")
            12
        """
        with self._lock:
            self._writer.set_again()
            return self._export(state_key, whole=True, replacing=True)

    @property
    def conflicts(self) -> list[dict[str, Any]]:
        """Parallel changes that do not fit their key's value, each as `op`, `key` and `value`.

        An append that raced a set to a string is one. Setting or deleting the key drops them.

        Example:
            >>> left = Scratchpad().set("plan", "none").to_update()["scratchpad"]
            >>> right = Scratchpad().append("plan", "pack").to_update()["scratchpad"]
            >>> Scratchpad.from_state({"scratchpad": merge_scratchpad(left, right)}).conflicts
            [{'op': 'append', 'key': 'plan', 'value': 'pack'}]
        """
        with self._lock:
            return [
                {"op": op.kind, "key": op.target, "value": copy_json(op.payload)}
                for op in self._writer.view.conflicts()
            ]

    def to_json(self) -> str:
        """Return the pad's snapshot: a JSON object of the keyed values, and any notes.

        Example:
            >>> Scratchpad().set("gate", 12).to_json()
            '{"gate": 12}'
        """
        from langchain_scratchpad._files import to_snapshot

        return to_snapshot(*self._contents())

    @classmethod
    def from_json(cls, text: str | bytes, path: PathLike | None = None) -> Self:
        """Build a pad from a snapshot's text. Given `path`, it logs there, from this content on.

        Example:
            >>> Scratchpad.from_json('{"gate": 12}').get("gate")
            12
        """
        from langchain_scratchpad._files import from_snapshot

        changes = from_snapshot(text, "The JSON text")
        pad = cls(path)
        if len(pad):
            changes.insert(0, Change("clear"))
        pad._change(*changes)
        pad._has_deleted = False
        return pad

    def save(self, path: PathLike) -> None:
        """Write the pad's snapshot. The file is replaced whole or not at all.

        Example:
            >>> Scratchpad().set("gate", 12).save("pad.json")
            >>> Path("pad.json").read_text()
            '{"gate": 12}'
        """
        from langchain_scratchpad._files import as_path, write_atomically

        target = as_path(path)
        if self._log and os.path.realpath(target) == os.path.realpath(self._log.path):
            raise ScratchpadError(f"{target} is this pad's log. Save the snapshot to another file.")
        with self._lock:  # Or an older snapshot could replace a newer one.
            write_atomically(target, self.to_json().encode())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a snapshot. The new pad has no log, and never changes the file.

        Example:
            >>> Scratchpad().add_note("Gate 12.").save("pad.json")
            >>> Scratchpad.load("pad.json").notes
            ['Gate 12.']
        """
        from langchain_scratchpad._files import as_path, from_snapshot, read_file

        source = as_path(path)
        return cls()._change(*from_snapshot(read_file(source), source))

    @classmethod
    def replay(
        cls, path: PathLike, *, step: int | None = None, until: datetime | float | None = None
    ) -> Self:
        """Rebuild a pad from a log. The new pad has no log, and never changes the file.

        Args:
            path: The log. `ScratchpadHistory.load(path)` lists its changes.
            step: Stop after this step: the number of changes or, in a log exported from a
                thread, the graph's step.
            until: Stop after this time, as a datetime or in seconds since 1970.

        Example:
            >>> _ = Scratchpad("pad.jsonl").set("gate", 12).set("gate", 14)
            >>> Scratchpad.replay("pad.jsonl", step=1).get("gate")
            12
        """
        from langchain_scratchpad._files import as_path, read_up_to

        pad = cls()
        read_up_to(as_path(path), pad._take_logged, step, until)
        return pad

    def _repr_html_(self) -> str:
        return entries_in(self).to_html()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        return pydantic_schema(cls)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.has(key)

    def __len__(self) -> int:
        with self._lock:
            view = self._writer.view
            return len(view.keys()) + len(view.notes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Scratchpad):
            return NotImplemented
        return self._contents() == other._contents()

    def __repr__(self) -> str:
        values, notes = self._contents()
        count = f", notes={len(notes)}" if notes else ""
        return f"Scratchpad(keys={sorted(values)}{count})"

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = {name: value for name, value in vars(self).items() if name != "_lock"}
            return copy.deepcopy(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_ledger" in state:  # See `_core.py`.
            state["_writer"] = state.pop("_ledger")
        vars(self).update(state, _lock=threading.RLock())
        tell_fastapi(type(self))

    def _contents(self) -> tuple[dict[str, Any], list[str]]:
        """Return the keyed values, uncopied, and the notes, both as of one moment."""
        with self._lock:
            return self._writer.view.values(), self._writer.view.texts()

    def _export(self, state_key: str | None, *, whole: bool, replacing: bool) -> dict[str, Any]:
        update = _reducer.as_update(self._writer.export(whole=whole, replacing=replacing))
        return {state_key or self._state_key or DEFAULT_KEY: update}

    def _change(self, *changes: Change) -> Self:
        """Check the changes, log them, and then make them: all, or none."""
        # Opening the log takes in other writers' lines, so the checks see the latest pad.
        log = self._log.appending(self._take_logged) if self._log else nullcontext(None)
        with self._lock:
            with log as append:
                for change in changes:
                    self._writer.check(change)
                if append:
                    append(changes)
            for change in changes:
                self._writer.apply(change)
                self._has_deleted |= change.action in ("delete", "clear")
        return self

    def _take_logged(self, logged: ScratchpadChange) -> None:
        change = Change(logged.op, logged.key, logged.value, logged.number)
        self._writer.check(change)
        self._writer.apply(change)


def entries_in(pad: Scratchpad) -> Entries:
    """Return a pad's keyed values and notes, all as of one moment."""
    with pad._lock:
        return entries_of(pad._writer.view)


def op_set_of(pad: Scratchpad, *, replacing: bool) -> OpSet:
    """Return all of a pad's operations. Unlike `to_input`, each call gives the same ids."""
    with pad._lock:
        return pad._writer.export(whole=True, replacing=replacing)
