"""What is kept of a pad's use: a reminder's lines, and a receipt on a tool's result."""

from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError, field_serializer

from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._text.measure import digest
from langchain_scratchpad._transcript.metadata import PAD_FIELD

REFERENCE = "ref"
"""The field of a reply's record that names its lines in private state."""


class Line(NamedTuple):
    """One entry as a reminder showed it."""

    label: str | int
    """A note's number, or the digest of a key."""

    text: str
    digest: str
    shortened: bool = False

    items: NonNegativeInt = 0
    """A list's length."""

    parts: tuple[str, ...] = ()
    """The parts of a value that this reminder shows and no earlier one did: see `parts.py`."""


class PadRecord(BaseModel):
    """The pad's part of a record. It holds text, as the pad drops old values."""

    model_config = ConfigDict(frozen=True)

    owner: str = ""
    """The digest of the namespace, for a pad in the store."""

    newest: str = ""
    """The pad's newest id. Another pad under the same state key does not hold it."""

    entries: NonNegativeInt
    """How many entries the pad had."""

    whole: bool = False
    """Whether it replaces all that the earlier reminders said."""

    lines: list[Line] = []

    versions: list[str] = []
    """For each line, its entry's `place_of`, or `""` if it shows only part of the entry."""

    keys_left_out: NonNegativeInt = 0
    notes_left_out: NonNegativeInt = 0

    redacted: str = ""
    """The digest of what `redact` made of the lines, if that was not the lines themselves."""

    @field_serializer("lines")
    def _without_defaults(self, lines: list[Line]) -> list[tuple[Any, ...]]:
        return [line[:] if any(line[3:]) else line[:3] for line in lines]

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)


class Receipt(BaseModel):
    """What one of our tools did to the pad."""

    model_config = ConfigDict(frozen=True)

    action: str
    """`add_note`, or one of the edit tool's actions."""

    target: str = ""
    """The digest of the key or, for a note that was there before, of its old text."""

    def to_metadata(self, state_key: str) -> dict[str, Any]:
        return {PAD_FIELD + state_key: {"v": 1, **self.model_dump(exclude_defaults=True)}}


def label_of(entry: Entry) -> str | int:
    """Return what stands for an entry in a record."""
    return entry.label if entry.is_note else digest(entry.id)


def place_of(entry: Entry) -> str:
    """Return what finds an entry again, as long as it has not changed or moved."""
    return f"{entry.label}.{entry.version}" if entry.is_note else entry.version


def without_content(fields: dict[str, Any], reference: str) -> dict[str, Any]:
    """Return what a reply may keep of a record. A digest would give away a short value."""
    public = {name: value for name, value in fields.items() if name not in ("lines", "redacted")}
    return {**public, REFERENCE: reference}


def read_pad_record(fields: dict[str, Any]) -> PadRecord | None:
    """Return the pad's part of a record, unless it is damaged or a line could pass for two."""
    try:
        record = PadRecord.model_validate(fields)
    except ValidationError:
        return None
    further = (each for line in record.lines for each in line.text.splitlines()[1:])
    return record if all(each.startswith(("    ", "  - ")) for each in further) else None


def read_receipt(result: BaseMessage, state_key: str) -> Receipt | None:
    """Return the receipt that a tool's result holds for one pad."""
    fields = result.response_metadata.get(PAD_FIELD + state_key)
    if not isinstance(fields, dict) or fields.get("v") != 1:
        return None
    try:
        return Receipt.model_validate(fields)
    except ValidationError:
        return None
