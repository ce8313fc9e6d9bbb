"""Recovers, from two values of one pad, the writes that lead from the first to the second."""

import json
from collections.abc import Iterator

from langchain_scratchpad._core.errors import ScratchpadError
from langchain_scratchpad._core.fold import Entry, View, place_of
from langchain_scratchpad._core.ledger import Ledger, Write
from langchain_scratchpad._core.merge import Op, Value, make_value

# A write, and the id that was added or retired for it, by which its author can be found.
Traced = tuple[Write, str]


def writes_between(before: Value, after: Value) -> list[Traced]:
    """Return writes that, made in order on a pad like `before`, give one like `after`."""
    old, new = before["ops"], after["ops"]
    if new[: len(old)] == old:
        added = new[len(old) :]
        if all(op[1:3] == ["note", None] for op in added):  # The usual step needs no fold.
            return [(Write("add_note", "", op[3]), op[0]) for op in added]
        gone = []
    else:
        old_ids, new_ids = {op[0] for op in old}, {op[0] for op in new}
        added = [op for op in new if op[0] not in old_ids]
        gone = [op for op in old if op[0] not in new_ids]

    writes: list[Traced] = []
    entries = set(map(_entry_of, old)) if len(gone) == len(old) else set()
    if len(entries) > 1 and entries.isdisjoint(map(_entry_of, new)):
        writes, old, gone = [(Write("clear"), gone[0][0])], [], []
    changed = added + gone
    if any(op[1] == "note" for op in changed):
        writes += _note_writes(*([op for op in ops if op[1] == "note"] for ops in (old, new)))
    for key in dict.fromkeys(op[2] for op in changed if op[1] != "note"):
        ours = ([op for op in ops if op[2] == key and op[1] != "note"] for ops in (old, new))
        writes += _key_writes(key, *ours)
    return writes


def _entry_of(op: Op) -> tuple[bool, str]:
    return (True, place_of(op)) if op[1] == "note" else (False, op[2])


def _note_writes(old: list[Op], new: list[Op]) -> Iterator[Traced]:
    was, now = ({place_of(each[-1]): each[-1] for each in View(ops).notes} for ops in (old, new))
    for number, place in reversed(list(enumerate(was, 1))):
        if place not in now:
            yield Write("delete_note", number=number), was[place][0]
    count = len(was.keys() & now.keys())
    for number, (place, op) in enumerate(now.items(), 1):
        if place not in was:
            count += 1
            yield Write("add_note", "", op[3], number if number < count else None), op[0]
        elif was[place][0] != op[0]:
            yield Write("edit_note", "", op[3], number), op[0]


def _key_writes(key: str, old: list[Op], new: list[Op]) -> list[Traced]:
    was, now = Entry(old), Entry(new)
    added = [op for op in new if op[0] not in was.ops]
    gone = [op for op in old if op[0] not in now.ops]
    if not now.exists:
        return [(Write("delete", key), (gone + added)[0][0])] if was.exists else []

    sets = [op for op in added if op[1] == "set"]
    writes: list[Traced] = [(Write("set", key, op[3]), op[0]) for op in sets]
    if was.exists and not sets and len(gone) == len(old) and not now.anchored:
        writes.append((Write("delete", key), gone[0][0]))
    elif was.is_list and now.is_list and not sets:
        kept = {item[:2] for item in now.state}
        removers = {tuple(op[3]): op[0] for op in added if op[1] == "remove"}
        writes += [
            (Write("remove", key, item.value), removers.get(item[:2], item.source))
            for item in was.state
            if item[:2] not in kept
        ]
    writes += [
        (Write(op[1], key, op[3]), op[0])
        for op in added
        if op[1] not in ("set", "remove")
        and op not in now.conflicts
        and not (op[1] == "extend" and not op[3] and was.is_list)  # Only keeps the list alive.
    ]

    # Branches do not always merge as they would run in order. Then the result is what counts.
    if _result(key, old, writes) != json.dumps(now.value):
        return [(Write("set", key, now.value), (added + gone)[0][0] if len(added) < 2 else "")]
    return writes


def _result(key: str, old: list[Op], writes: list[Traced]) -> str | None:
    ledger = Ledger(make_value(old, []))
    try:
        for write, _ in writes:
            ledger.check(write)
            ledger.apply(write)
    except ScratchpadError:
        return None
    entry = ledger.view.find(key)
    return json.dumps(entry.value) if entry else None
