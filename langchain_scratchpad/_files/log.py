"""The log: one JSON line for each change, safe against crashes and other processes."""

import codecs
import functools
import json
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from langchain_scratchpad._crdt.checks import (
    check_version,
    clean,
    clean_key,
    clean_stored,
    clean_text,
    is_number,
)
from langchain_scratchpad._crdt.operations import (
    ACTIONS,
    KEY_ACTIONS,
    NOTE_ACTIONS,
    VALUELESS_ACTIONS,
    Change,
)
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._files.snapshot import (
    LINE_START,
    FileError,
    FormatError,
    check_size,
    decode,
    looks_like_line,
    os_errors,
    parse_json,
    read_file,
    read_rest,
)

if sys.platform != "win32":
    import fcntl

# Not `splitlines`, which also breaks at characters that JSON allows in a string, such as U+2028.
_LINE = re.compile(r"([^\r\n]*)(\r\n|\n|\r|\Z)")
_PADDING = "\ufeff \t"
_SOURCE_FIELDS = ("checkpoint_id", "node", "tool")


@dataclass(frozen=True, kw_only=True, slots=True)
class ScratchpadChange:
    """One change to a pad, from a log or from a thread's checkpoints.

    Example:
        >>> _ = Scratchpad("pad.jsonl").set("gate", 12)
        >>> change = ScratchpadHistory.load("pad.jsonl")[0]
        >>> change.step, change.op, change.key, change.value
        (1, 'set', 'gate', 12)
    """

    time: datetime
    op: str
    """The action: `set`, `append`, `prepend`, `extend`, `remove`, `increment`, `delete`, `clear`,
    `add_note`, `edit_note` or `delete_note`."""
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


Take = Callable[[ScratchpadChange], None]
"""A callback for each change read. A `ScratchpadError` that it raises gets the line's number."""


class Log:
    """A log file, and how far into it a pad has read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0  # In bytes. A torn last line starts here.
        self._line = 1
        self._step = 0
        self._encoding = "utf-8"
        self._needs_newline = False
        self._inode: int | None = None
        self._torn_at: int | None = None
        self._damage: str | None = None

    def is_at(self, path: Path) -> bool:
        """Tell whether `path` leads to this log."""
        return os.path.realpath(path) == os.path.realpath(self.path)

    def read(self, take: Take) -> None:
        """Pass each change in the file to `take`. The file is not changed."""
        with os_errors("read", self.path), self.path.open("rb") as file:
            _lock(file, exclusive=False)
            self._read_new(file, take)

    @contextmanager
    def appending(self, take: Take) -> Iterator[Callable[[Sequence[Change]], None]]:
        """Lock the log, and yield a function that appends changes: all of them or none.

        First, `take` gets each change that other writers have logged since the last read.
        """
        if self._damage:
            raise FormatError(self._damage)
        with os_errors("write", self.path):
            if self._inode is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b", buffering=0) as file:
                _lock(file, exclusive=True)
                self._read_new(file, take)
                yield functools.partial(self._append, file)

    def _append(self, file: IO[bytes], changes: Sequence[Change]) -> None:
        now = time.time()
        text = "".join(to_line(_make_fields(now, change)) for change in changes)
        if self._needs_newline:
            text = "\n" + text
        data = text.encode(self._encoding)
        check_size(self._offset + len(data), self.path)
        try:
            if self._torn_at is not None:
                file.truncate(self._offset)
            done = 0
            while done < len(data):
                done += file.write(data[done:])
        except BaseException:
            with suppress(OSError):
                file.truncate(self._offset)
            raise
        self._offset += len(data)
        self._line += text.count("\n")
        self._needs_newline, self._torn_at = False, None

    def _read_new(self, file: IO[bytes], take: Take) -> None:
        status = os.fstat(file.fileno())
        if self._offset:
            if status.st_ino != self._inode or status.st_size < self._offset:
                raise FileError(
                    f"{self.path} was deleted, replaced or cut short while a pad was using it. "
                    "Open it again with Scratchpad(path)."
                )
            file.seek(self._offset)
        elif file.seekable():
            file.seek(0)
        self._inode = status.st_ino
        if status.st_size == self._offset and file.seekable():
            self._torn_at = None
            return

        data = read_rest(file, self.path)
        if not self._offset:
            self._encoding = _encoding_to_continue_in(data)
        try:
            torn_bytes = self._parse(data, take)
        except FormatError as error:  # A retry would pass `take` the earlier lines again.
            self._damage = str(error)
            raise
        self._offset += len(data) - torn_bytes
        if not self._offset:  # Zeros left by a power cut would be taken for UTF-32.
            self._encoding = "utf-8"
        if torn_bytes and self._torn_at != self._offset:
            warnings.warn(
                f"{self.path}, line {self._line}: ignored an unfinished last line, as a crash "
                "leaves. The next write replaces it.",
                RuntimeWarning,
                stacklevel=5,
            )
        self._torn_at = self._offset if torn_bytes else None

    def _parse(self, data: bytes, take: Take) -> int:
        """Pass on each change in `data`, and return the size of a torn last line."""
        text, unfinished = decode(data, self._encoding, self.path, self._line)
        for line, ending in _lines(text):
            try:
                if content := line.strip(_PADDING):
                    change = _from_fields(parse_json(content), self._step + 1)
                    take(change)
                    self._step = change.step
            except json.JSONDecodeError as error:
                if not ending and _could_be_torn(content):
                    return len(line.removeprefix("\ufeff").encode(self._encoding)) + unfinished
                raise FormatError(
                    f"{self.path}, line {self._line}: not JSON ({error.msg}, column "
                    f"{error.colno}). A log holds one change on each line; for a snapshot, use "
                    "Scratchpad.load()."
                ) from None
            except ScratchpadError as error:
                raise FormatError(f"{self.path}, line {self._line}: {error}") from None
            self._line += bool(ending)
            self._needs_newline = not ending and bool(content)
        return unfinished


def read_up_to(path: Path, take: Take, step: int | None, until: datetime | float | None) -> None:
    """Pass `take` a log's changes, up to a step or a time."""
    if step is not None and type(step) is not int:
        raise ScratchpadError(f"step must be a whole number, not {quote(step)}.")
    end = None if until is None else as_time(until, "until")
    stopped = False

    def take_until_the_end(change: ScratchpadChange) -> None:
        nonlocal stopped
        stopped |= step is not None and change.step > step
        stopped |= end is not None and change.time > end
        if not stopped:
            take(change)

    Log(path).read(take_until_the_end)


def is_log(path: Path) -> bool:
    """Tell a log from a snapshot by its first line. An empty or torn file is a log."""
    data = read_file(path)
    text, _ = decode(data, json.detect_encoding(data), path)
    lines = filter(None, (line.strip(_PADDING) for line, _ in _lines(text)))
    first = next(lines, "")
    try:
        fields = parse_json(first)
    except ValueError:
        return not first or first.startswith(LINE_START)
    return looks_like_line(fields, alone=not any(lines))


def _encoding_to_continue_in(data: bytes) -> str:
    """Return the file's encoding, as a codec that neither expects nor writes a byte-order mark."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-le" if data.startswith(codecs.BOM_LE) else "-be")
    return encoding


def _lines(text: str) -> Iterator[tuple[str, str]]:
    for found in _LINE.finditer(text):
        line, ending = found.groups()
        if line or ending:
            yield line, ending


def _could_be_torn(content: str) -> bool:
    """Tell whether `content` starts like a log's line, so that a write may safely replace it."""
    start = content.rstrip("\0")[: len(LINE_START)]  # A power cut can leave zeros.
    return LINE_START.startswith(start)


def _lock(file: IO[bytes], *, exclusive: bool) -> None:
    """Lock the file against other processes until it is closed. Does nothing on Windows."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)


def fields_of(dated: ScratchpadChange) -> dict[str, Any]:
    """Return the JSON object that an exported log holds for a change."""
    change = Change(dated.op, dated.key, dated.value, dated.number)
    fields = _make_fields(dated.time.timestamp(), change)
    for name in ("step", *_SOURCE_FIELDS):
        if getattr(dated, name) is not None:
            fields[name] = getattr(dated, name)
    return fields


def _make_fields(ts: float, change: Change) -> dict[str, Any]:
    """Return the JSON object that a pad's own log holds for a change."""
    fields = {"ts": ts, "op": change.action, "key": change.key, "value": change.value}
    if change.number is not None:
        fields["number"] = change.number
    return fields


def to_line(fields: dict[str, Any]) -> str:
    """Return a change's fields as a line of a log."""
    return json.dumps(fields, ensure_ascii=False) + "\n"


def _from_fields(fields: Any, step: int) -> ScratchpadChange:
    """Validate a parsed line and return its change. `step` is used if the line has none."""
    if not isinstance(fields, dict):
        raise ScratchpadError(f"Expected a JSON object on each line, not {quote(fields)}.")
    check_version(fields.get("v"), "This line")
    action = _action_of(fields)
    value = _value_of(fields, action)
    number = _number_of(fields, action)
    if type(fields.get("step")) is int:
        step = fields["step"]

    source = {}
    for name in _SOURCE_FIELDS:
        if isinstance(fields.get(name), str):
            source[name] = clean_text(fields[name], name)
    return ScratchpadChange(
        time=as_time(fields.get("ts"), '"ts"'),
        op=action,
        key=clean_key(fields.get("key")) if action in KEY_ACTIONS else "",
        value=value,
        number=number,
        step=step,
        **source,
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


def _action_of(fields: dict[str, Any]) -> str:
    if "op" not in fields:
        raise ScratchpadError('It has no "op". If the file is a snapshot, use Scratchpad.load().')
    if fields["op"] not in ACTIONS:
        raise ScratchpadError(
            f"Unknown operation {quote(fields['op'])}. If a newer release wrote it, upgrade; "
            "if the file is a snapshot, use Scratchpad.load()."
        )
    return str(fields["op"])


def _value_of(fields: dict[str, Any], action: str) -> Any:
    if action in VALUELESS_ACTIONS:
        return None
    if "value" not in fields:
        raise ScratchpadError(f'{action} needs a "value".')
    value = fields["value"]
    if action in NOTE_ACTIONS:
        return clean_text(value, "A note")
    if action == "extend" and not isinstance(value, list):
        raise ScratchpadError(f"extend needs a list, not {quote(value)}.")
    if action == "increment" and not is_number(value):
        raise ScratchpadError(f"increment needs a number, not {quote(value)}.")
    if action in ("set", "extend"):
        return clean_stored(value)
    return clean(value, depth=1)


def _number_of(fields: dict[str, Any], action: str) -> int | None:
    number = fields.get("number")
    if action not in NOTE_ACTIONS or (action == "add_note" and number is None):
        return None
    if type(number) is not int:
        raise ScratchpadError(f'{action} needs a note\'s "number", not {quote(number)}.')
    return number
