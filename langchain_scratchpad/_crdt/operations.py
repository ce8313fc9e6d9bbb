"""Operations, and the set of them that graph state holds. `docs/files.md` has the format.

An operation set is `{"v": 1, "ops": [[id, kind, target, payload], ...], "retired": [id, ...]}`,
with both lists sorted by id. It is never changed in place.
"""

import functools
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

VERSION = 1
LIST_KINDS = ("append", "prepend", "extend")
ALL_BEFORE = -1
"""In a `remove`, in place of an item's index: all of the key's operations before the named one."""

OpSet = dict[str, Any]
WireOp = list[Any]
"""An operation as an operation set holds it. `read_ops` gives its fields their names."""

id_of = itemgetter(0)
payload_of = itemgetter(3)


class Op(NamedTuple):
    """One small, unchanging step that any reader can apply."""

    id: str
    kind: str

    target: Any
    """The key. For a note, the id of its first version, or `None` if this is the first."""

    payload: Any

    @property
    def is_note(self) -> bool:
        return self.kind == "note"

    @property
    def place(self) -> str:
        """The id that fixes a note's position: that of its first version."""
        return self.target or self.id


_as_op = functools.partial(tuple.__new__, Op)  # As `Op._make`, at a third of the cost.


def read_ops(wire_ops: Iterable[WireOp | Op]) -> Iterator[Op]:
    """Give stored operations their fields' names."""
    return map(_as_op, wire_ops)


def make_op_set(ops: list[WireOp], retired: list[str]) -> OpSet:
    """Build an operation set from sorted lists."""
    return {"v": VERSION, "ops": ops, "retired": retired}


def holds(ops: list[WireOp], wanted: str) -> bool:
    """Search sorted operations for an id."""
    index = bisect_left(ops, wanted, key=id_of)
    return index < len(ops) and id_of(ops[index]) == wanted


def contains(ids: list[str], wanted: str) -> bool:
    """Search a sorted list of ids."""
    index = bisect_left(ids, wanted)
    return index < len(ids) and ids[index] == wanted


def newest_id(op_set: OpSet) -> str:
    """Return the latest id, live or retired, or `""` if there is none."""
    last_ids = [*map(id_of, op_set["ops"][-1:]), *op_set["retired"][-1:]]
    return max(last_ids, default="")


def has_seen(op_set: OpSet, wanted: str) -> bool:
    """Tell whether an id, unless it is `""`, is live or retired."""
    return not wanted or holds(op_set["ops"], wanted) or contains(op_set["retired"], wanted)
