"""The snapshot, a pad as one JSON object, and the file helpers that it shares with the log."""

import codecs
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from langchain_scratchpad._crdt.checks import (
    MAX_DEPTH,
    RESERVED_KEY,
    check_version,
    clean_key,
    clean_stored,
    clean_text,
)
from langchain_scratchpad._crdt.operations import ACTIONS, VERSION, Change
from langchain_scratchpad._errors import ScratchpadError, quote

PathLike = str | os.PathLike[str]
MAX_FILE_BYTES = 256 * 2**20
LINE_START = '{"ts"'  # How each line of a log starts.
_IS_A_LOG = "This is a log, not a snapshot. Open it with Scratchpad.replay() or Scratchpad(path)."
_IS_PROSE = "For Markdown or plain text, use from_text() or, in a shell, name the file NAME.md."


# Programs written for `agent-scratchpad` catch the built-in errors, so these are both kinds.
class FileError(ScratchpadError, OSError):
    """A file could not be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class FormatError(ScratchpadError, ValueError):
    """A file or text is not a snapshot or log."""


def to_snapshot(values: dict[str, Any], notes: list[str]) -> str:
    """Return a JSON object of the keyed values, with any notes under one reserved key."""
    if notes or looks_like_line(values):  # Without the key, it would read as a one-line log.
        values = {**values, RESERVED_KEY: {"v": VERSION, "notes": notes}}
    return json.dumps(values, ensure_ascii=False)


def read_snapshot(path: PathLike) -> list[Change]:
    """Return the changes that rebuild the snapshot in a file."""
    source = as_path(path)
    return from_snapshot(read_file(source), source)


def from_snapshot(source: str | bytes, name: object) -> list[Change]:
    """Return the changes that rebuild a snapshot. `name` says where it is from, in errors."""
    if not isinstance(source, str | bytes):
        raise ScratchpadError(f"Expected a snapshot's JSON text, not {quote(source)}.")
    check_size(len(source), name)
    if isinstance(source, bytes):
        text, unfinished = decode(source, json.detect_encoding(source), name)
        source = text + "\ufffd" * unfinished
    text = source.lstrip("\ufeff")
    try:
        return _changes(parse_json(text))
    except json.JSONDecodeError as error:
        raise FormatError(f"{name}, line {error.lineno}: {_explain(text, error)}") from None
    except ScratchpadError as error:
        raise FormatError(f"{name}: {error}") from None


def _changes(values: Any) -> list[Change]:
    if not isinstance(values, dict):
        raise ScratchpadError(f"A snapshot is a JSON object, not {quote(values)}.")
    if looks_like_line(values):
        raise ScratchpadError(_IS_A_LOG)
    notes = _notes_of(values.pop(RESERVED_KEY, {"v": VERSION}))
    changes = []
    for key, value in values.items():
        try:
            changes.append(Change("set", clean_key(key), clean_stored(value)))
        except ScratchpadError as error:
            raise ScratchpadError(f"Key {quote(key)}: {error}") from None
    return changes + [Change("add_note", "", clean_text(text, "A note")) for text in notes]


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
            if looks_like_line(parse_json(text[: error.pos]), alone=False):
                return _IS_A_LOG
        if text.startswith(LINE_START, error.pos):
            return (
                "Log lines follow the snapshot, as agent-scratchpad leaves a file that it loaded "
                "and then changed. Move them to a file of their own."
            )
    hint = "" if text.lstrip().startswith("{") else f" {_IS_PROSE}"
    return f"not JSON ({error.msg}, column {error.colno}).{hint}"


def looks_like_line(value: object, *, alone: bool = True) -> bool:
    """Tell whether a JSON value reads as a line of a log.

    A value `alone` in its file could be a snapshot with the same keys, so its `op` must be valid.
    """
    if not isinstance(value, dict) or RESERVED_KEY in value:
        return False
    return value.keys() >= {"ts", "op", "key"} and (not alone or value["op"] in ACTIONS)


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


def parse_json(text: str) -> Any:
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


def check_size(size: int, name: object) -> None:
    """Raise `FormatError` if `size`, in bytes, is over the limit for a file."""
    if size > MAX_FILE_BYTES:
        raise FormatError(f"{name}: a file is limited to 256 MB. Split it, or start a new one.")


def read_rest(file: IO[bytes], path: Path) -> bytes:
    """Read to the end of a file that is within the size limit."""
    check_size(os.fstat(file.fileno()).st_size, path)
    chunks, size = [], 0
    while chunk := file.read(2**20):  # A pipe has no size to check beforehand.
        check_size(size := size + len(chunk), path)
        chunks.append(chunk)
    return b"".join(chunks)


def read_file(path: Path) -> bytes:
    """Return a whole file."""
    with os_errors("read", path), path.open("rb") as file:
        return read_rest(file, path)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file in one step, keeping its permissions and any link to it."""
    check_size(len(data), path)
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
