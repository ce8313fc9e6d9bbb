"""Changes, the operations that they become, and their ids. `docs/files.md` has the format.

An operation set is `{"v": 1, "ops": [[id, kind, target, payload], ...], "retired": [id, ...]}`,
with both lists sorted by id. It is never changed in place.
"""

import hashlib
import os
import re
import time
from binascii import a2b_base64, b2a_base64
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

VERSION = 1
LIST_KINDS = ("append", "prepend", "extend")
KEY_ACTIONS = ("set", "append", "prepend", "extend", "remove", "increment", "delete")
NOTE_ACTIONS = ("add_note", "edit_note", "delete_note")
ACTIONS = (*KEY_ACTIONS, "clear", *NOTE_ACTIONS)
VALUELESS_ACTIONS = ("delete", "clear", "delete_note")
ALL_BEFORE = -1
"""In a `remove`, in place of an item's index: all of the key's operations before the named one."""

OpSet = dict[str, Any]
WireOp = list[Any]
"""An operation as an operation set holds it. `read_ops` gives its fields their names."""

id_of, kind_of, target_of, payload_of = map(itemgetter, range(4))

_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_SORTABLE = b"-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz"
_ENCODE = bytes.maketrans(_BASE64, _SORTABLE)
_DECODE = bytes.maketrans(_SORTABLE, _BASE64)
# The first character is held to the lower half, which leaves any clock room to advance.
_ID = re.compile(r"[-0-9A-U][-0-9A-Z_a-z]{17}")
_INSERTED = "zz"  # Ends the ids that `id_between` makes. A chance match does no harm.
_NARROW_STEP = 2**34
_MAX_LEAD = 2**53  # About 70 years.
_SURELY_EARLY = "7"  # Ids that sort before this have a clock below `_MAX_LEAD`.

# The calls of one model turn all see the same clock. Each starts this many ticks after the one
# before it, so their writes keep call order without seeing each other.
_TICKS_PER_CALL = 1024
_head_start: ContextVar[int] = ContextVar("scratchpad_head_start", default=0)


class Op(NamedTuple):
    """One operation: an immutable change to a note or a key, with a unique id."""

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


def read_ops(wire_ops: Iterable[WireOp | Op]) -> Iterator[Op]:
    """Give stored operations their fields' names."""
    return map(tuple.__new__, repeat(Op), wire_ops)  # As `Op._make`, at a third of the cost.


def make_op_set(ops: list[WireOp], retired: list[str]) -> OpSet:
    """Build an operation set from sorted lists."""
    return {"v": VERSION, "ops": ops, "retired": retired}


def holds(ops: list[WireOp], wanted: str) -> bool:
    """Tell whether one of these operations, sorted by id, has the id `wanted`."""
    index = bisect_left(ops, wanted, key=id_of)
    return index < len(ops) and id_of(ops[index]) == wanted


def contains(ids: list[str], wanted: str) -> bool:
    """Tell whether a sorted list of ids has `wanted`."""
    index = bisect_left(ids, wanted)
    return index < len(ids) and ids[index] == wanted


def newest_id(op_set: OpSet) -> str:
    """Return the latest id, live or retired, or `""` if there is none."""
    last_ids = [*map(id_of, op_set["ops"][-1:]), *op_set["retired"][-1:]]
    return max(last_ids, default="")


def has_seen(op_set: OpSet, wanted: str) -> bool:
    """Tell whether an id is live or retired in `op_set`. The empty id counts as seen."""
    return not wanted or holds(op_set["ops"], wanted) or contains(op_set["retired"], wanted)


class Change(NamedTuple):
    """One change. The key and the value are already plain JSON."""

    action: str
    key: str = ""
    value: Any = None
    number: int | None = None


def make_id(clock: int, tail: bytes | None = None) -> str:
    """Return an id at `clock`. `tail` is 7 bytes to use in place of random ones."""
    raw = clock.to_bytes(7) + (tail or os.urandom(7))
    return b2a_base64(raw)[:18].translate(_ENCODE).decode()


def twin_of(op_id: str) -> str:
    """Return another id at the same clock, and always the same one."""
    return make_id(clock_of(op_id), hashlib.blake2b(op_id.encode(), digest_size=7).digest())


def clock_of(op_id: str) -> int:
    """Return the clock that an id was made at."""
    return int.from_bytes(a2b_base64(op_id[:12].encode().translate(_DECODE))[:7])


def id_between(lower: str | None, upper: str) -> str | None:
    """Return a random id between two, or `None` if they are too close to be sure of a new one."""
    low, high = _as_number(lower) if lower else 0, _as_number(upper)
    # Notes are often inserted one after another, at either side of the last. A narrow step from
    # an id that was made here leaves room for many more, where halving the gap would not.
    step = min(_NARROW_STEP, (high - low) // 2)
    if step < 2**20:
        return None
    jitter = step // 2 + int.from_bytes(os.urandom(8)) % (step // 2)
    if lower and lower.endswith(_INSERTED):
        number = low + jitter
    elif upper.endswith(_INSERTED):
        number = high - jitter
    else:
        number = (low + high) // 2 + jitter // 2
    raw = (number << 4).to_bytes(14)
    return make_id(int.from_bytes(raw[:7]), raw[7:])[: -len(_INSERTED)] + _INSERTED


def _as_number(op_id: str) -> int:
    return int.from_bytes(a2b_base64(op_id.encode().translate(_DECODE) + b"AA")) >> 12


def is_id(candidate: object) -> bool:
    """Tell whether `candidate` has the form of an id."""
    return isinstance(candidate, str) and _ID.fullmatch(candidate) is not None


def wall_clock() -> int:
    """Return the time, in ticks so short that a turn's head starts do not run ahead of it."""
    return time.time_ns() // 250


def leaves_room(op_id: str) -> bool:
    """Tell whether later ids can follow this one.

    The limit moves with the time. At a fixed one, the last id allowed would have no successor.
    """
    return op_id < _SURELY_EARLY or clock_of(op_id) < wall_clock() + _MAX_LEAD


def head_start() -> int:
    """Return the ticks to skip because of the running tool call's place in its turn."""
    return _head_start.get()


@contextmanager
def at_call_position(position: int) -> Iterator[None]:
    """Order the writes of pads opened in this block after those of the turn's earlier calls."""
    token = _head_start.set(position * _TICKS_PER_CALL)
    try:
        yield
    finally:
        _head_start.reset(token)
