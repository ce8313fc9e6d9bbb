"""Changes, the operations that they become, their ids, and the checks that each is valid.

An operation set is `{"v": 1, "ops": [[id, kind, target, payload], ...], "retired": [id, ...]}`,
with both lists sorted by id. It is never changed in place. `docs/files.md` has the format.
Its values are plain JSON, which every saver returns unchanged.
"""

import datetime
import hashlib
import math
import os
import re
import time
from binascii import a2b_base64, b2a_base64
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from langchain_scratchpad._errors import ScratchpadError, quote

VERSION = 1
LIST_KINDS = ("append", "prepend", "extend")
KEY_ACTIONS = ("set", "append", "prepend", "extend", "remove", "increment", "delete")
_NOTE_ACTIONS = ("add_note", "edit_note", "delete_note")
ACTIONS = (*KEY_ACTIONS, "clear", *_NOTE_ACTIONS)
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

MAX_DEPTH = 64
_MAX_VALUE_BYTES = 16 * 2**20
RESERVED_KEY = "$scratchpad"

_FIELDS = frozenset({"v", "ops", "retired", "detached"})
_TOO_LARGE = "Cannot store a value larger than 16 MB. Store a summary or a reference to it."
_TOO_DEEP = f"Cannot store a value nested more than {MAX_DEPTH} levels deep. Flatten it."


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


def is_number(value: object) -> bool:
    """Tell whether `value` can be a counter. `True` and `False` cannot."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def in_range(number: float) -> bool:
    """Tell whether a number is finite and, if whole, fits in 64 signed bits."""
    return -(2**63) <= number < 2**63 if isinstance(number, int) else math.isfinite(number)


class Change(NamedTuple):
    """One change. The key and the value are already plain JSON."""

    action: str
    key: str = ""
    value: Any = None
    number: int | None = None


def clean_change(
    action: str, key: Any = "", value: Any = None, number: Any = None, *, stored: bool = False
) -> Change:
    """Return a change with a plain copy of each field that its action uses, or refuse it.

    Args:
        stored: The change was read from a file, so a list in it may be past the size limit.
    """
    key = _clean_key(key) if action in KEY_ACTIONS else ""
    if action not in _NOTE_ACTIONS or (action == "add_note" and number is None):
        number = None
    elif not isinstance(number, int) or isinstance(number, bool):
        raise ScratchpadError(f'A note\'s "number" is a whole number from 1, not {quote(number)}.')

    if action in VALUELESS_ACTIONS:
        return Change(action, key, None, number)
    if action in _NOTE_ACTIONS:
        return Change(action, key, clean_text(value, "A note"), number)
    if action in ("append", "prepend"):
        return Change(action, key, clean(value, depth=1))
    if action == "increment" and not is_number(value):
        raise ScratchpadError(f"A counter changes by a number, not by {quote(value)}.")
    if action == "extend":
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise ScratchpadError(
                f"Extending needs a list of items, not {quote(value)}. "
                "Use append() to add one item."
            )
        # An endless iterator is cut at a length that `clean` refuses as too large.
        value = value if stored else list(islice(value, _MAX_VALUE_BYTES // 2))
    return Change(action, key, _clean_stored(value) if stored else clean(value))


def clean_text(text: object, what: str) -> str:
    """Return `text` as a plain string, or refuse it. `what` names it in the error."""
    if not isinstance(text, str):
        raise ScratchpadError(f"{what} must be a string, not {quote(text)}.")
    _text_size(text)
    return str.__str__(text)


def _clean_key(key: object) -> str:
    """Return `key` as a plain string, or refuse it."""
    if (text := clean_text(key, "A key")) == RESERVED_KEY:
        raise ScratchpadError(f"The key {RESERVED_KEY!r} is reserved. Choose another name.")
    return text


def clean(value: object, *, depth: int = 0) -> Any:
    """Return a plain JSON copy of a value that will be `depth` containers deep, or refuse it."""
    return _walk(value, depth, {})[0]


def _clean_stored(value: object) -> Any:
    """Like `clean`, for a value read back: appends may have grown a list past the size limit."""
    if isinstance(value, list):
        return [clean(item, depth=1) for item in value]
    return clean(value)


def _text_size(text: str) -> int:
    """Return a text's size in UTF-8, or refuse it as too large or not valid Unicode."""
    size = len(text)
    if size <= _MAX_VALUE_BYTES and not text.isascii():
        try:
            size = len(text.encode())
        except UnicodeEncodeError as error:
            raise ScratchpadError(
                f"Cannot store text with a lone surrogate ({text[error.start]!a} at position "
                f"{error.start}): it is half of a character. Remove or replace it."
            ) from None
    if size > _MAX_VALUE_BYTES:
        raise ScratchpadError(_TOO_LARGE)
    return size


# A walk gives a value's plain copy, its size in bytes and its depth.
_Walked = tuple[Any, int, int]
# Containers by id. Holding the container keeps its id from being reused; `None` marks one that
# is still being walked. With this, a value built from shared parts is measured, not expanded.
_Seen = dict[int, tuple[object, _Walked | None]]


def _walk(value: object, depth: int, seen: _Seen) -> _Walked:
    if isinstance(value, str):
        return str.__str__(value), _text_size(value), 0
    if value is None or isinstance(value, bool):
        return value, 4, 0
    if isinstance(value, int | float):
        if not in_range(value):
            raise ScratchpadError(
                f"Cannot store the number {quote(value)}: numbers must be finite, and integers "
                "must fit in 64 bits. Store it as a string."
            )
        number = int(value) if isinstance(value, int) else float(value)
        return number, len(repr(number)), 0
    if isinstance(value, list | tuple | Mapping):
        return _walk_container(value, depth, seen)
    if isinstance(value, datetime.date | datetime.time):
        return _walk(value.isoformat(), depth, seen)
    if hasattr(type(value), "__pydantic_serializer__"):
        return _walk(_dump_model(value), depth, seen)
    raise ScratchpadError(
        f"Cannot store {quote(value)}, of type {type(value).__name__}. Convert it to a string, "
        "number, boolean, None, list or dict."
    )


def _dump_model(model: Any) -> object:
    try:
        return model.__pydantic_serializer__.to_python(model, mode="json")
    except ValueError as error:
        raise ScratchpadError(
            f"Cannot store this {type(model).__name__}: it has no JSON form ({error})."
        ) from error


def _walk_container(
    value: list[Any] | tuple[Any, ...] | Mapping[Any, Any], depth: int, seen: _Seen
) -> _Walked:
    if id(value) in seen:
        known = seen[id(value)][1]
        if known is None:
            raise ScratchpadError("Cannot store a value that contains itself. Break the cycle.")
        if depth + known[2] > MAX_DEPTH:
            raise ScratchpadError(_TOO_DEEP)
        return known
    if depth >= MAX_DEPTH:
        raise ScratchpadError(_TOO_DEEP)
    seen[id(value)] = (value, None)

    size, height = 2 + len(value), 0
    keys = None
    if isinstance(value, Mapping):
        keys = [clean_text(key, "A dict key") for key in value]
        size += sum(map(_text_size, keys))
    if size + len(value) > _MAX_VALUE_BYTES:
        raise ScratchpadError(_TOO_LARGE)
    items = []
    for item in value.values() if isinstance(value, Mapping) else value:
        plain, item_size, item_height = _walk(item, depth + 1, seen)
        items.append(plain)
        height = max(height, item_height)
        if (size := size + item_size) > _MAX_VALUE_BYTES:
            raise ScratchpadError(_TOO_LARGE)

    walked = (items if keys is None else dict(zip(keys, items, strict=True)), size, height + 1)
    seen[id(value)] = (value, walked)
    return walked


def is_blank(value: object) -> bool:
    """Tell whether `value` is `None` or `{}`, which both stand for no pad and no change."""
    return value is None or (isinstance(value, dict) and not value)


def looks_like_pad(value: object) -> bool:
    """Tell whether `value` has a pad's fields, without checking what they hold."""
    return isinstance(value, dict) and "v" in value and "ops" in value and "retired" in value


def check_version(version: object, what: str) -> None:
    """Refuse a format version that this release does not know."""
    if type(version) is int and version > VERSION:
        raise ScratchpadError(
            f"{what} has format version {quote(version)}, from a newer release; this one reads "
            f"version {VERSION}. Upgrade langchain-scratchpad."
        )


def check_op_set(value: Any) -> OpSet:
    """Return `value` if it has the outline of an operation set. This takes constant time."""
    if is_blank(value):
        return make_op_set([], [])
    if not isinstance(value, dict):
        raise not_a_pad(value)
    check_version(value.get("v"), "This scratchpad")
    if value.get("v") != VERSION or not value.keys() <= _FIELDS:
        raise not_a_pad(value)

    ops, retired = value.get("ops"), value.get("retired")
    if not isinstance(ops, list) or not isinstance(retired, list):
        raise not_a_pad(value)
    if ops and not (has_op_outline(ops[-1]) and is_id(id_of(ops[-1]))):
        raise not_a_pad(value)
    if retired and not is_id(retired[-1]):
        raise not_a_pad(value)
    return value


def has_op_outline(op: object) -> bool:
    """Tell whether `op` has four fields, and text for an id."""
    return isinstance(op, list) and len(op) == 4 and isinstance(id_of(op), str)


def check_op(op: WireOp) -> WireOp:
    """Return a clean copy of an operation that has the right outline, or refuse it."""
    op_id, kind, target, payload = op
    if not is_id(op_id) or not leaves_room(op_id):
        raise not_a_pad(op)
    if kind == "note" and target is None and type(payload) is str and payload.isascii():
        return op.copy()  # Most operations, and loading delta state checks hundreds.
    if not _suits_its_kind(kind, target, payload):
        raise not_a_pad(op)
    try:
        if kind != "note":
            target = _clean_key(target)
        return [op_id, kind, target, _clean_stored(payload)]
    except ScratchpadError as error:
        raise not_a_pad(op) from error


def not_a_pad(value: object) -> ScratchpadError:
    """Return the error for something that was passed off as a pad or as part of one."""
    return ScratchpadError(
        f"{quote(value)} is not a scratchpad value. Return `pad.to_update()` from a node, or pass "
        "`pad.to_input()` as input; each gives a dict that already holds the state key. If "
        "this came from a `Command(update=...)` and now blocks the thread, call "
        '`graph.update_state(config, None, "__copy__")`, then resume again.'
    )


def _suits_its_kind(kind: object, target: object, payload: object) -> bool:
    match kind, payload:
        case "note", str():
            return target is None or is_id(target)
        case "increment", _:
            return is_number(payload)
        case ("set" | "append" | "prepend", _) | ("extend", list()) | ("remove", [str(), int()]):
            return True
        case _:
            return False
