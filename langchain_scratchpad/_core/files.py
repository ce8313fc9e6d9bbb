"""Reading and writing files as people save them, with errors that name the file and the cause."""

import codecs
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from langchain_scratchpad._core.errors import ScratchpadError, quote
from langchain_scratchpad._core.values import MAX_DEPTH

MAX_FILE_BYTES = 256 * 2**20
PathLike = str | os.PathLike[str]

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


# Programs written for `agent-scratchpad` catch the built-in errors, so these are both kinds.
class FileError(ScratchpadError, OSError):
    """A file could not be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class FormatError(ScratchpadError, ValueError):
    """A file or text is not a snapshot or log."""


def as_path(path: PathLike) -> Path:
    """Return an absolute path, so that a later change of directory does not move the file."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ScratchpadError(f"Expected a file's path, not {quote(path)}.")
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - `Path`'s can raise.


@contextmanager
def os_errors(verb: str, path: Path) -> Iterator[None]:
    """Raise the operating system's errors as ours."""
    try:
        yield
    except ScratchpadError:
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"Cannot {verb} {path}: {error.strerror or error}.") from error


def check_size(size: int, name: object) -> None:
    """Refuse a file that could not be read back."""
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


def detect_encoding(data: bytes) -> str:
    """Tell the Unicode encodings apart, by a byte-order mark or by how JSON starts."""
    for mark, encoding in _BOMS:
        if data.startswith(mark):
            return encoding
    zeros = [byte == 0 for byte in data[:4]]
    if zeros == [True, False, True, False]:
        return "utf-16-be"
    return "utf-16-le" if zeros == [False, True, False, True] else "utf-8"


def decode(data: bytes, encoding: str, name: object, first_line: int = 1) -> tuple[str, int]:
    """Return the text, and how many bytes at the end are an unfinished character."""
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
