"""Reads conversations from JSON and JSONL files, as apps and LangSmith write them."""

import glob
import gzip
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._cli.langsmith import is_a_run, threads_in
from langchain_scratchpad._cli.logs import Logged, joined
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._files.decoding import decode
from langchain_scratchpad._files.disk import as_path, read_file
from langchain_scratchpad._transcript.formats import as_messages
from langchain_scratchpad._transcript.times import as_time

_NAMES = re.compile(r"\.(?:jsonl?|ndjson)(?:\.gz)?$", re.IGNORECASE)
_SPACE = re.compile(r"\s*")
_HOLDERS = ("messages", "input", "traj")
_COLUMNS = [
    name + end for name in ("thread", "conversation", "session", "chat") for end in ("_id", "Id")
]
_Named = tuple[str, list[AnyMessage]]


class Conversation(NamedTuple):
    """A recorded history."""

    name: str
    messages: list[AnyMessage]


def files_in(source: str) -> list[Path]:
    """Return a file, or the files that a folder or a pattern has."""
    path = as_path(source)
    if path.is_dir():
        found = [each for each in path.rglob("*") if _NAMES.search(each.name)]
        found = [each for each in found if not each.name.startswith(".")]
    elif path.exists():
        return [Path(source).expanduser()]
    else:
        found = [Path(each) for each in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if files := sorted(each for each in found if each.is_file()):
        return files
    cause = "has no .json or .jsonl file" if path.is_dir() else "does not exist"
    raise ScratchpadError(f"{source} {cause}. Give a file of messages, a folder or a pattern.")


def read_conversations(path: Path) -> list[Conversation]:
    """Return a file's conversations. Each is named by its id or else after the file."""
    values, stem = list(_values_in(path)), _NAMES.sub("", path.name)
    if len(values) == 1 and isinstance(values[0][1], list):
        values = [(f"item {number}", each) for number, each in enumerate(values[0][1], 1)]
    if values and is_a_run(values[0][1]):
        found = list(threads_in([(f"{path}, {place}", run) for place, run in values]))
    elif values and _messages_in(values[0][1]) is not None:
        entries = [_one_of_many(value, f"{path}, {place}") for place, value in values]
        is_a_log = all(isinstance(value, dict) and "model" in value for _, value in values)
        found = [(each.name, each.messages) for each in joined(entries, is_a_log=is_a_log)]
    else:
        found = list(_of_rows([(f"{path}, {place}", row) for place, row in values]))
    if not any(messages for _, messages in found):
        raise ScratchpadError(f"{path} has no messages.")
    return [
        Conversation(name or (f"{stem}#{number}" if len(found) > 1 else stem), messages)
        for number, (name, messages) in enumerate(found, 1)
    ]


def _values_in(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each JSON value in a file with its line, whether the file has one or many."""
    data = read_file(path)
    try:
        data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    except (EOFError, OSError, zlib.error) as error:
        raise ScratchpadError(f"Cannot unpack {path}: {error}.") from error
    text, unfinished = decode(data, json.detect_encoding(data), path)
    decoder, end, line = json.JSONDecoder(strict=False), 0, 1
    counted = 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at = f"line {error.lineno}, column {error.colno}"
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise ScratchpadError(f"{path}, {at}: this is not JSON ({cause}).") from None
        except (RecursionError, ValueError):
            raise ScratchpadError(
                f"{path}, line {line}: a value is too deep or too long."
            ) from None
        yield f"line {line}", value
    if unfinished:
        raise ScratchpadError(f"{path} ends in part of a character. Save it as UTF-8.")


def _messages_in(value: Any) -> Sequence[Any] | None:
    """Return the messages of a whole conversation: a list, a request, or a graph's state."""
    if isinstance(value, list):
        return None if len(value) == 2 and isinstance(value[0], str) else value
    if not isinstance(value, dict) or "role" in value:
        return None
    if isinstance(value.get("values"), dict):
        value = {"messages": [], **value["values"]}
    messages = next((value[name] for name in _HOLDERS if isinstance(value.get(name), list)), None)
    system = value.get("system") or value.get("instructions")
    if messages is not None and system and isinstance(system, str | list):
        return [{"role": "system", "content": system}, *messages]
    return messages


def _one_of_many(value: Any, place: str) -> Logged:
    if (given := _messages_in(value)) is None:
        raise ScratchpadError(
            f"{place}: {quote(value)} is not a conversation, as the first one is."
        )
    conversation = _id_in(value)
    own = str(value.get("id") or "") if isinstance(value, dict) else ""
    places = [f"{place}, message {number}" for number in range(1, len(given) + 1)]
    return Logged(conversation or own, conversation, as_messages(given, places))


def _of_rows(rows: list[tuple[str, Any]]) -> Iterator[_Named]:
    """Yield the conversations of rows of messages. A row with no id goes with the one before."""
    groups: dict[str, list[tuple[str, Any]]] = {}
    ids = [_id_in(row) for _, row in rows]
    name = next(filter(None, ids), "")
    for own, row in zip(ids, rows, strict=True):
        groups.setdefault(name := own or name, []).append(row)
    for name, group in groups.items():
        places, given = zip(*(group[::-1] if _is_latest_first(group) else group), strict=True)
        yield name, as_messages(given, places)


def _is_latest_first(rows: list[tuple[str, Any]]) -> bool:
    times = [as_time(row.get("created_at")) for _, row in rows if isinstance(row, dict)]
    seconds = [each.timestamp() for each in times if each]
    rising = sorted(seconds)
    return len(seconds) == len(rows) and seconds != rising and seconds == rising[::-1]


def _id_in(row: Any) -> str:
    ids = map(row.get, _COLUMNS) if isinstance(row, dict) else ()
    return next((str(each) for each in ids if each is not None), "")
