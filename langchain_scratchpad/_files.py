"""A pad in files: a snapshot is one JSON object, and a log has a JSON line for each change.

`docs/files.md` has both formats. Writes are safe against crashes and other processes.
"""

import codecs
import functools
import json
import os
import re
import stat
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from langchain_scratchpad._crdt.operations import (
    ACTIONS,
    MAX_DEPTH,
    RESERVED_KEY,
    VALUELESS_ACTIONS,
    VERSION,
    Change,
    check_version,
    clean_change,
    clean_text,
    is_number,
)
from langchain_scratchpad._errors import (
    FileError,
    FormatError,
    MissingFileError,
    ScratchpadError,
    quote,
)

if sys.platform != "win32":
    import fcntl

for _old_name in ("disk", "lines", "log"):  # Pickles name the modules that this one replaced.
    sys.modules[f"{__name__}.{_old_name}"] = sys.modules[__name__]

PathLike = str | os.PathLike[str]
SOURCE_FIELDS = ("checkpoint_id", "node", "tool")
_MAX_FILE_BYTES = 256 * 2**20
# Not `splitlines`, which also breaks at characters that JSON allows in a string, such as U+2028.
_LINE = re.compile(r"(?!\Z)([^\r\n]*)(\r\n|\n|\r|\Z)")
_LINE_START = '{"ts"'  # How each line of a log starts.
_PADDING = "\ufeff \t"
_IS_A_LOG = "This is a log, not a snapshot. Open it with Scratchpad.replay() or Scratchpad(path)."
_IS_PROSE = "For Markdown or plain text, use from_text() or, in a shell, name the file NAME.md."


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


def to_snapshot(values: dict[str, Any], notes: list[str]) -> str:
    """Return a JSON object of the keyed values, with any notes under one reserved key."""
    if notes or _looks_like_line(values):  # Without the key, it would read as a one-line log.
        values = {**values, RESERVED_KEY: {"v": VERSION, "notes": notes}}
    return json.dumps(values, ensure_ascii=False)


def from_snapshot(source: str | bytes, name: object) -> list[Change]:
    """Return the changes that rebuild a snapshot. `name` says where it is from, in errors."""
    if not isinstance(source, str | bytes):
        raise ScratchpadError(f"Expected a snapshot's JSON text, not {quote(source)}.")
    _check_size(len(source), name)
    if isinstance(source, bytes):
        text, unfinished = decode(source, json.detect_encoding(source), name)
        source = text + "\ufffd" * unfinished
    text = source.lstrip("\ufeff")
    try:
        return _snapshot_changes(_parse_json(text))
    except json.JSONDecodeError as error:
        raise FormatError(f"{name}, line {error.lineno}: {_explain(text, error)}") from None
    except ScratchpadError as error:
        raise FormatError(f"{name}: {error}") from None


def _snapshot_changes(values: Any) -> list[Change]:
    """Return the changes that rebuild a parsed snapshot, or refuse it."""
    if not isinstance(values, dict):
        raise ScratchpadError(f"A snapshot is a JSON object, not {quote(values)}.")
    if _looks_like_line(values):
        raise ScratchpadError(_IS_A_LOG)
    notes = _notes_of(values.pop(RESERVED_KEY, {"v": VERSION}))
    changes = []
    for key, value in values.items():
        try:
            changes.append(clean_change("set", key, value, stored=True))
        except ScratchpadError as error:
            raise ScratchpadError(f"Key {quote(key)}: {error}") from None
    return changes + [clean_change("add_note", value=text) for text in notes]


def _notes_of(extra: Any) -> list[Any]:
    if isinstance(extra, dict):
        check_version(extra.get("v"), "This snapshot")
        notes = extra.get("notes", [])
        if extra.get("v") == VERSION and extra.keys() <= {"v", "notes"} and isinstance(notes, list):
            return notes
    raise ScratchpadError(
        f'"{RESERVED_KEY}" must be {{"v": {VERSION}, "notes": [...]}}, not {quote(extra)}.'
    )


def _explain(text: str, error: json.JSONDecodeError) -> str:
    if not text.strip():
        return "It is empty. An empty snapshot is {}."
    if error.msg == "Extra data":
        with suppress(ValueError):
            if _looks_like_line(_parse_json(text[: error.pos]), alone=False):
                return _IS_A_LOG
        if text.startswith(_LINE_START, error.pos):
            return (
                "Log lines follow the snapshot, as agent-scratchpad leaves a file that it loaded "
                "and then changed. Move them to a file of their own."
            )
    hint = "" if text.lstrip().startswith("{") else f" {_IS_PROSE}"
    return f"not JSON ({error.msg}, column {error.colno}).{hint}"


def _looks_like_line(value: object, *, alone: bool = True) -> bool:
    """Tell whether a JSON value reads as a line of a log.

    A value `alone` in its file could be a snapshot with the same keys, so its `op` must be valid.
    """
    if not isinstance(value, dict) or RESERVED_KEY in value:
        return False
    return value.keys() >= {"ts", "op", "key"} and (not alone or value["op"] in ACTIONS)


_Take = Callable[[ScratchpadChange], None]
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
        self._torn_at: int | None = None  # Where the torn line that was warned of starts.
        self._damage: str | None = None  # The error for a bad line, which blocks all writes.

    def read(self, take: _Take) -> None:
        """Pass each change in the file to `take`. The file is not changed."""
        with os_errors("read", self.path), self.path.open("rb") as file:
            _lock(file, exclusive=False)
            self._read_new(file, take)

    @contextmanager
    def appending(self, take: _Take) -> Iterator[Callable[[Sequence[Change]], None]]:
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
        text = "".join(to_line(line_fields(now, change)) for change in changes)
        if self._needs_newline:
            text = "\n" + text
        data = text.encode(self._encoding)
        _check_size(self._offset + len(data), self.path)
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

    def _read_new(self, file: IO[bytes], take: _Take) -> None:
        """Pass `take` each change that has been added to the locked file since the last read."""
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

        data = _read_rest(file, self.path)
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

    def _parse(self, data: bytes, take: _Take) -> int:
        """Pass on each change in `data`, and return the size of a torn last line."""
        text, unfinished = decode(data, self._encoding, self.path, self._line)
        for line, ending in map(re.Match.groups, _LINE.finditer(text)):
            try:
                if content := line.strip(_PADDING):
                    change = _from_fields(_parse_json(content), self._step + 1)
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


def read_up_to(path: Path, take: _Take, step: int | None, until: datetime | float | None) -> None:
    """Pass `take` a log's changes, up to a step or a time."""
    if step is not None and type(step) is not int:
        raise ScratchpadError(f"step must be a whole number, not {quote(step)}.")
    end = None if until is None else _as_time(until, "until")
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
    lines = filter(None, (line[1].strip(_PADDING) for line in _LINE.finditer(text)))
    first = next(lines, "")
    try:
        fields = _parse_json(first)
    except ValueError:
        return not first or first.startswith(_LINE_START)
    return _looks_like_line(fields, alone=not any(lines))


def _encoding_to_continue_in(data: bytes) -> str:
    """Return the file's encoding, as a codec that neither expects nor writes a byte-order mark."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-le" if data.startswith(codecs.BOM_LE) else "-be")
    return encoding


def _could_be_torn(content: str) -> bool:
    """Tell whether `content` starts like a log's line, so that a write may safely replace it."""
    start = content.rstrip("\0")[: len(_LINE_START)]  # A power cut can leave zeros.
    return _LINE_START.startswith(start)


def _lock(file: IO[bytes], *, exclusive: bool) -> None:
    """Lock the file against other processes until it is closed. Does nothing on Windows."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)


def line_fields(ts: float, change: Change) -> dict[str, Any]:
    """Return the JSON object that a log holds for a change made at the time `ts`."""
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
    if (op := fields.get("op")) is None:
        raise ScratchpadError('It has no "op". If the file is a snapshot, use Scratchpad.load().')
    if op not in ACTIONS:
        raise ScratchpadError(
            f"Unknown operation {quote(op)}. If a newer release wrote it, upgrade; "
            "if the file is a snapshot, use Scratchpad.load()."
        )
    if op not in VALUELESS_ACTIONS and "value" not in fields:
        raise ScratchpadError(f'{op} needs a "value".')
    _, key, value, number = clean_change(
        op, fields.get("key"), fields.get("value"), fields.get("number"), stored=True
    )
    if type(fields.get("step")) is int:
        step = fields["step"]
    source = {}
    for name in SOURCE_FIELDS:
        if isinstance(fields.get(name), str):
            source[name] = clean_text(fields[name], name)
    ts = _as_time(fields.get("ts"), '"ts"')
    return ScratchpadChange(
        time=ts, op=op, key=key, value=value, number=number, step=step, **source
    )


def _as_time(moment: Any, what: str) -> datetime:
    """Return epoch seconds or a datetime, local if it is naive, as a UTC datetime."""
    try:
        if isinstance(moment, datetime):
            return moment.astimezone(UTC)
        if is_number(moment):
            return datetime.fromtimestamp(moment, UTC)
    except (ValueError, OverflowError, OSError):
        pass
    raise ScratchpadError(f"{what} must be a time in seconds since 1970, not {quote(moment)}.")


def decode(data: bytes, encoding: str, name: object, first_line: int = 1) -> tuple[str, int]:
    """Return the text in `data`, and the size in bytes of an unfinished last character."""
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        return decoder.decode(data), len(decoder.getstate()[0])
    except UnicodeDecodeError as error:
        line = first_line + data[: error.start].decode(encoding, "replace").count("\n")
        raise FormatError(
            f"{name}, line {line}: byte {data[error.start]:#04x} is not valid {encoding.upper()}, "
            "so the file is damaged or in another encoding. Save it as UTF-8."
        ) from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise FormatError(f"Duplicate key {quote(key)}. Keep one of its values.")
        found[key] = value
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_duplicates)


def _parse_json(text: str) -> Any:
    """Parse JSON. Bad syntax raises `json.JSONDecodeError`; other faults, `FormatError`."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise FormatError(f"A value is nested more than {MAX_DEPTH} levels deep.") from None
    except (json.JSONDecodeError, FormatError):
        raise
    except ValueError:  # Python will not parse an integer of thousands of digits.
        raise FormatError("An integer does not fit in 64 bits. Store it as a string.") from None


def as_path(path: PathLike) -> Path:
    """Return an absolute path, so that a later change of directory does not move the file."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ScratchpadError(f"Expected a file's path, not {quote(path)}.")
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - `Path`'s can raise.


@contextmanager
def os_errors(verb: str, path: Path) -> Iterator[None]:
    """Turn an `OSError` into a `FileError` that says "Cannot <verb> <path>" and why."""
    try:
        yield
    except ScratchpadError:
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"Cannot {verb} {path}: {error.strerror or error}.") from error


def _check_size(size: int, name: object) -> None:
    """Raise `FormatError` if `size`, in bytes, is over the limit for a file."""
    if size > _MAX_FILE_BYTES:
        raise FormatError(f"{name}: a file is limited to 256 MB. Split it, or start a new one.")


def _read_rest(file: IO[bytes], path: Path) -> bytes:
    """Read to the end of a file that is within the size limit."""
    _check_size(os.fstat(file.fileno()).st_size, path)
    chunks, size = [], 0
    while chunk := file.read(2**20):  # A pipe has no size to check beforehand.
        _check_size(size := size + len(chunk), path)
        chunks.append(chunk)
    return b"".join(chunks)


def read_file(path: Path) -> bytes:
    """Return a whole file."""
    with os_errors("read", path), path.open("rb") as file:
        return _read_rest(file, path)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file in one step, keeping its permissions and any link to it."""
    _check_size(len(data), path)
    with os_errors("write", path):
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not target.is_file():
            raise FileError(f"Cannot write {path}: it is not a regular file.")
        draft = target.with_name(f".scratchpad-{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):
                    draft.chmod(stat.S_IMODE(target.stat().st_mode))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
