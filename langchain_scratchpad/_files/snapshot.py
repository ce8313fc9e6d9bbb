"""The snapshot: a JSON object of the keyed values, with notes under one reserved key."""

import json
from contextlib import suppress
from typing import Any

from langchain_scratchpad._crdt.changes import Change
from langchain_scratchpad._crdt.checks import check_version
from langchain_scratchpad._crdt.operations import VERSION
from langchain_scratchpad._crdt.plain import RESERVED_KEY, clean_key, clean_stored, clean_text
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._files.decoding import decode, parse_json
from langchain_scratchpad._files.disk import FormatError, PathLike, as_path, check_size, read_file
from langchain_scratchpad._files.lines import LINE_START, looks_like_line

_IS_A_LOG = "This is a log, not a snapshot. Open it with Scratchpad.replay() or Scratchpad(path)."
_IS_PROSE = "For Markdown or plain text, use from_text() or, in a shell, name the file NAME.md."


def to_snapshot(values: dict[str, Any], notes: list[str]) -> str:
    """Return a pad's snapshot."""
    if notes or looks_like_line(values):  # The mark also tells such keys from a one-line log.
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
