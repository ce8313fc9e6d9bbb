"""One recorded change, and its form as a line of a log."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from langchain_scratchpad._core.errors import ScratchpadError, quote
from langchain_scratchpad._core.ledger import Write
from langchain_scratchpad._core.merge import check_version
from langchain_scratchpad._core.values import (
    RESERVED_KEY,
    clean,
    clean_key,
    clean_stored,
    clean_text,
    is_number,
)

_KEY_OPS = ("set", "append", "prepend", "extend", "remove", "increment", "delete")
_OPS = (*_KEY_OPS, "clear", "add_note", "edit_note", "delete_note")
VALUELESS_OPS = ("delete", "clear", "delete_note")
LINE_START = '{"ts"'  # How `to_line` starts each record from `make_record`.


@dataclass(frozen=True, kw_only=True, slots=True)
class ScratchpadChange:
    """One change to a pad, from a log or from a thread's checkpoints."""

    time: datetime
    op: str
    """`set`, `append`, `prepend`, `extend`, `remove`, `increment`, `delete`, `clear`, `add_note`,
    `edit_note` or `delete_note`."""
    key: str = ""
    value: Any = None
    number: int | None = None
    """The note's number just before the change. For `add_note`, set only if it is not the last."""
    step: int
    """The graph's step or, in a pad's own log, the change's position from 1."""
    checkpoint_id: str | None = None
    node: str | None = None
    """The node that made the change, where the checkpoints tell."""
    tool: str | None = None
    """The tool that made the change, where the checkpoints tell."""


def write_of(change: ScratchpadChange) -> Write:
    """Return what a change does, without when or by whom."""
    return Write(change.op, change.key, change.value, change.number)


def to_record(change: ScratchpadChange) -> dict[str, Any]:
    """Return the JSON object that a log holds for a change."""
    extra = {name: getattr(change, name) for name in ("step", "checkpoint_id", "node", "tool")}
    return make_record(change.time.timestamp(), write_of(change), **extra)


def make_record(ts: float, write: Write, **extra: Any) -> dict[str, Any]:
    """Return the JSON object for a write. Optional fields that are unset are left out."""
    optional = {k: v for k, v in {"number": write.number, **extra}.items() if v is not None}
    return {"ts": ts, "op": write.op, "key": write.key, "value": write.value, **optional}


def to_line(record: dict[str, Any]) -> str:
    """Return a record as a line of a log."""
    return json.dumps(record, ensure_ascii=False) + "\n"


def looks_like_record(value: object, *, alone: bool = True) -> bool:
    """Tell whether a JSON value reads as a line of a log.

    Alone in its file it could be a snapshot with those keys, so its operation must be known too.
    """
    if not (isinstance(value, dict) and value.keys() >= {"ts", "op", "key"}):
        return False
    return RESERVED_KEY not in value and (not alone or value["op"] in _OPS)


def from_record(record: Any, step: int) -> ScratchpadChange:
    """Check a parsed line. `step` is used if the line does not state its own."""
    if not isinstance(record, dict):
        raise ScratchpadError(f"Expected a JSON object on each line, not {quote(record)}.")
    check_version(record.get("v"), "This line")
    if "op" not in record:
        raise ScratchpadError('It has no "op". If the file is a snapshot, use Scratchpad.load().')
    op, value, number = record["op"], record.get("value"), record.get("number")
    if op not in _OPS:
        raise ScratchpadError(
            f"Unknown operation {quote(op)}. If a newer release wrote it, upgrade; "
            "if the file is a snapshot, use Scratchpad.load()."
        )

    if op in VALUELESS_OPS:
        value = None
    elif "value" not in record:
        raise ScratchpadError(f'{op} needs a "value".')
    elif op.endswith("_note"):
        value = clean_text(value, "A note")
    elif op == "extend" and not isinstance(value, list):
        raise ScratchpadError(f"extend needs a list, not {quote(value)}.")
    elif op == "increment" and not is_number(value):
        raise ScratchpadError(f"increment needs a number, not {quote(value)}.")
    else:
        value = clean_stored(value) if op in ("set", "extend") else clean(value, depth=1)
    if not op.endswith("_note"):
        number = None
    elif type(number) is not int and (op, number) != ("add_note", None):
        raise ScratchpadError(f'{op} needs a note\'s "number", not {quote(number)}.')

    return ScratchpadChange(
        time=as_time(record.get("ts"), '"ts"'),
        op=op,
        key=clean_key(record.get("key")) if op in _KEY_OPS else "",
        value=value,
        number=number,
        step=record["step"] if type(record.get("step")) is int else step,
        **{
            name: clean_text(record[name], name)
            for name in ("checkpoint_id", "node", "tool")
            if isinstance(record.get(name), str)
        },
    )


def as_time(moment: Any, what: str) -> datetime:
    """Return epoch seconds or a datetime, local if it is naive, as a UTC datetime."""
    try:
        if isinstance(moment, datetime):
            return moment.astimezone(UTC)
        if is_number(moment):
            return datetime.fromtimestamp(moment, UTC)
    except (ValueError, OverflowError, OSError):
        pass
    raise ScratchpadError(f"{what} must be a time in seconds since 1970, not {quote(moment)}.")
