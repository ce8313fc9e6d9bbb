"""An entry: one note or one keyed value, as a reader sees it."""

from typing import Any, NamedTuple

from langchain_scratchpad._crdt.view import View
from langchain_scratchpad._pad.text import key_entry, note_entry
from langchain_scratchpad._text.redaction import Redact, redacted


class Entry(NamedTuple):
    """One note or one keyed value."""

    id: str
    """The key, or the id of the note's first version. Edits and renumbering leave it alone."""

    label: str | int
    """The key, or the note's number."""

    value: Any
    """The value, or the note's text. It is shared with the pad, so never change it."""

    version: str = ""
    """Changes with the entry, and tells nothing of it. A note's later ones sort last."""

    @property
    def is_note(self) -> bool:
        return isinstance(self.label, int)

    @property
    def text(self) -> str:
        """The entry's lines, label included."""
        if isinstance(self.label, int):
            return note_entry(self.label, self.value)
        return key_entry(self.label, self.value)

    def is_changed_by(self, redact: Redact | None) -> bool:
        """Tell whether `redact` hides anything of the entry."""
        return redact is not None and self.redacted(redact).text != self.text

    def redacted(self, redact: Redact | None) -> "Entry":
        """Return the entry as a model may see it.

        This comes before any indenting or cutting, either of which could hide a secret from
        `redact` and still show part of it.
        """
        if redact is None:
            return self
        if self.is_note:
            return self._replace(value=redacted(self.value, redact))

        label = redacted(self.id, redact)

        def beside_its_key(value: object) -> str:
            # A rule such as `password: \S+` needs the key to find the value.
            return redacted(f"{self.id}: {value}", redact).removeprefix(f"{label}: ")

        if isinstance(self.value, list):
            return Entry(self.id, label, [beside_its_key(item) for item in self.value])
        return Entry(self.id, label, beside_its_key(self.value))


class Entries(NamedTuple):
    """All of a pad at one moment: its keys in sorted order, and its notes in theirs."""

    keys: list[Entry]
    notes: list[Entry]

    @property
    def all(self) -> list[Entry]:
        return self.keys + self.notes


def entries_of(view: View) -> Entries:
    """List a view's entries."""
    values = view.values()
    keys = [Entry(key, key, values[key], view.version_of(key)) for key in sorted(values)]
    notes = [
        Entry._make((first_id or op_id, number, text, op_id))
        for number, (op_id, _, first_id, text) in enumerate(view.stored_notes(), 1)
    ]
    return Entries(keys, notes)
