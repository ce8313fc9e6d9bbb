"""What a model has seen of a pad, going by the records and receipts in its history."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from langchain_scratchpad._pad.entries import Entries, Entry
from langchain_scratchpad._pad.text import key_label
from langchain_scratchpad._pad_view.parts import parts_of
from langchain_scratchpad._pad_view.record import (
    Line,
    PadRecord,
    Receipt,
    label_of,
    read_receipt,
)
from langchain_scratchpad._pad_view.shortened import continued, is_a_view
from langchain_scratchpad._text.measure import digest
from langchain_scratchpad._text.redaction import Redact, redacted
from langchain_scratchpad._transcript.servers import compacts, results_cleared
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.record import Chain


@dataclass
class SeenPad:
    """What the reminders since the last fresh start add up to."""

    records: dict[int, PadRecord] = field(default_factory=dict)
    """By the position of the reply that keeps each."""

    lines: dict[str | int, Line] = field(default_factory=dict)
    """The pad as the model believes it to be."""

    wrote: bool = False
    """Whether the model has written since the last reminder."""

    renumbered: bool = False
    """Whether it has deleted a note since a user's message last carried the whole pad."""

    is_hidden: bool = False
    """Whether the provider may have taken a reminder out of view since the last whole one."""

    # All that any of the reminders shows, less what the model itself has since taken off the pad.
    exposed_notes: set[str] = field(default_factory=set)
    exposed_keys: dict[str, set[str]] = field(default_factory=dict)
    _texts_under: dict[str | int, list[str]] = field(default_factory=dict)

    @property
    def latest(self) -> PadRecord:
        return next(reversed(self.records.values()))

    def take_record(self, position: int, record: PadRecord) -> None:
        """Add a reminder."""
        self.records[position] = record
        self.wrote = False
        if record.whole:
            self.is_hidden = False
            self.lines.clear()
            self._texts_under.clear()
        for line in record.lines:
            before = self.lines.get(line.label)
            text = continued(before.text, line.text) if before else line.text
            self.lines[line.label] = line._replace(text=text)
            self._texts_under.setdefault(line.label, []).append(line.text)
            if isinstance(line.label, int):
                self.exposed_notes.add(line.digest)
            else:
                self.exposed_keys.setdefault(line.label, set()).update(line.parts)

    def take_receipt(self, receipt: Receipt) -> None:
        """Allow for a change that the model made, which is no reason for a fresh start."""
        self.wrote = True
        self.renumbered |= receipt.action == "delete_note"
        if receipt.action in ("revise_note", "delete_note"):
            self.exposed_notes.discard(receipt.target)
        elif receipt.action == "delete":
            self.exposed_keys.pop(receipt.target, None)
        elif receipt.action in ("set", "remove") and receipt.target in self.exposed_keys:
            self.exposed_keys[receipt.target] = set()

    def line_for(self, entry: Entry) -> Line | None:
        """Return what the model was last shown under this entry's number or key."""
        return self.lines.get(label_of(entry))

    def has_current(self, entry: Entry) -> bool:
        """Tell whether the model was shown this entry since it last changed."""
        line = self.line_for(entry)
        return line is not None and line.digest == digest(entry.value)

    def believed(self, entries: Entries) -> list[Entry]:
        """Return the entries under whose number or key the model was shown something."""
        numbers = (label for label in self.lines if isinstance(label, int))
        notes = [
            entries.notes[number - 1] for number in numbers if 0 < number <= len(entries.notes)
        ]
        return [*filter(self.line_for, entries.keys), *notes]

    def shows_deleted_text(self, entries: Entries) -> bool:
        """Tell whether code has deleted something that a reminder shows."""
        missing = set(self.exposed_notes)
        for note in reversed(entries.notes):  # Of a long pad, it is the newest that were shown.
            if not missing:
                break
            missing.discard(digest(note.value))
        keys = {digest(entry.id): entry for entry in entries.keys}
        return bool(missing) or any(
            label not in keys
            or (not self.has_current(keys[label]) and not parts <= parts_of(keys[label].value))
            for label, parts in self.exposed_keys.items()
        )

    def shows_other_text(self, entries: Entries, redact: Redact | None) -> bool:
        """Tell whether a line is not the pad's own: it is forged, or was redacted otherwise."""
        for entry in self.believed(entries):
            visible, label = entry.redacted(redact), label_of(entry)
            if not all(_is_under(visible, text) for text in self._texts_under[label]):
                return True
            is_other = self.has_current(entry) and not is_a_view(self.lines[label].text, visible)
            # A `redact` that gives another text each time cannot be held to this.
            if is_other and entry.redacted(redact) == visible:
                return True
        again = ((each, redacted(each.text, redact)) for each in self.records.values() if redact)
        return any(now != each.text and digest(now) != each.redacted for each, now in again)


def read_seen(
    chain: Chain,
    transcript: Transcript,
    state_key: str,
    read: Callable[[dict[str, Any]], PadRecord | None],
) -> SeenPad | None:
    """Return what a chain of reminders has shown, or `None` if one cannot be `read`."""
    seen, links = SeenPad(), {link.reply: link for link in chain.links if link.record.pad}
    cleared = 0
    for position in range(min(links, default=chain.since), len(transcript)):
        message = transcript.messages[position]
        if link := links.get(position):
            if (record := read(link.record.pad)) is None:
                return None
            seen.take_record(position, record)
            seen.renumbered &= not record.whole or transcript.messages[link.host].type == "tool"
        elif message.type == "tool" and (receipt := read_receipt(message, state_key)):
            seen.take_receipt(receipt)
        if message.type == "ai" and seen.records:
            cleared_before, cleared = cleared, results_cleared(message)
            seen.is_hidden |= compacts(message) or cleared > cleared_before
    return seen


def _is_under(entry: Entry, text: str) -> bool:
    """Tell whether a line has an entry's label. With another's, it would speak for that one."""
    label = f"{entry.label}." if entry.is_note else f"{key_label(str(entry.label))}:"
    return f"{text} ".startswith((f"{label} ", f"{label}\n"))
