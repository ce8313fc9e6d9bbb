"""The pad's section of a reminder: the difference between the lines shown and the pad now.

`Section.carry_on` adds up the earlier reminders, repeats them unchanged, and adds the lines that
differ. It gives up, for a fresh start, if a reminder shows text that must not be sent again: code
has deleted it, `redact` has changed, or it is from another pad.

Only lines from private state are trusted, because a client may have written a reply's metadata.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError, field_serializer

from langchain_scratchpad._crdt.operations import has_seen, newest_id
from langchain_scratchpad._messages.reading import compacts, results_cleared
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._middleware.placement import PadNow
from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._pad.showing import (
    Selection,
    Shown,
    fit,
    frame_entries,
    last_items,
    parts_of,
    parts_shown,
    relevant_entries,
    reminder_name,
    texts_to_rank,
)
from langchain_scratchpad._text import digest, digest_of, redacted
from langchain_scratchpad._tools.base import Receipt, read_receipt
from langchain_scratchpad._window.quotes import AFTER_A_RESULT, BEFORE_A_QUESTION, PadLines, framed
from langchain_scratchpad._window.record import Chain

REFERENCE = "ref"
"""The field of a reply's record that names its lines in private state."""

# A shorter list is repeated when it grows, which spares the model piecing it together.
_LONG_LIST_CHARS = 400
# Middleware that summarises cannot count reminders, so they must not grow without end.
_MAX_SURPLUS_BYTES = 32_000

_Label = str | int
"""A note's number, or the digest of a key."""


class _ShownLine(NamedTuple):
    """One entry as a reminder showed it."""

    label: _Label
    text: str
    digest: str
    shortened: bool = False

    items: NonNegativeInt = 0
    """A list's length."""

    parts: tuple[str, ...] = ()
    """The parts of a value that this reminder shows and no earlier one did: see `parts_of`."""

    redacted: str = ""
    """The digest of the whole entry's text after `redact`, if that changed it."""


class _PadRecord(BaseModel):
    """The pad's part of a reply's record. It holds text, because the pad drops old values."""

    model_config = ConfigDict(frozen=True)

    owner: str = ""
    """The digest of the namespace, for a pad in the store."""

    newest: str = ""
    """The pad's newest id. Another pad under the same state key does not hold it."""

    entries: NonNegativeInt
    """How many entries the pad had."""

    whole: bool = False
    """Whether the reminder replaces all that the earlier ones said."""

    lines: list[_ShownLine] = []

    versions: list[str] = []
    """For each line, its entry's `_version_of`, or `""` if it shows only part of the entry."""

    keys_left_out: NonNegativeInt = 0
    notes_left_out: NonNegativeInt = 0

    redacted: str = ""
    """The digest of what `redact` made of the lines, if that was not the lines themselves."""

    @field_serializer("lines")
    def _without_defaults(self, lines: list[_ShownLine]) -> list[tuple[Any, ...]]:
        return [line[: 7 if line.redacted else 6 if any(line[3:]) else 3] for line in lines]

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)


@dataclass
class _Seen:
    """What the reminders since the last fresh start add up to."""

    records: dict[int, _PadRecord] = field(default_factory=dict)
    """By the position of the reply that keeps each."""

    lines: dict[_Label, _ShownLine] = field(default_factory=dict)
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

    @property
    def latest(self) -> _PadRecord:
        return next(reversed(self.records.values()))

    def take_record(self, position: int, record: _PadRecord) -> None:
        """Add the reminder that the reply at `position` was shown."""
        self.records[position] = record
        self.wrote = False
        if record.whole:
            self.is_hidden = False
            self.lines.clear()
        for line in record.lines:
            self.lines[line.label] = line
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


class Section:
    """Writes a pad's lines for one request, within `tokens` if a window gives it a budget."""

    def __init__(self, pad: PadNow, transcript: Transcript, tokens: int | None) -> None:
        self._pad, self._entries, self._transcript = pad, pad.entries, transcript
        self._has_window = tokens is not None
        budgets = filter(None, (pad.display.max_tokens, tokens))
        self._display = replace(pad.display, max_tokens=min(budgets, default=None))

    def whole(self) -> PadLines:
        """Return the lines for a fresh start, or none for a pad that was never written to."""
        if not newest_id(self._pad.value):
            return PadLines()
        return self._lines(self._whole, _Seen(), whole=True)

    def texts_to_rank(self) -> list[str]:
        """Return the entries' texts to embed, if the pad is large enough to need ranking."""
        budget = self._display.max_tokens
        totals = accumulate(self._display.count(entry.text) for entry in self._entries.all)
        is_near = budget and any(total > budget // 2 for total in totals)
        return texts_to_rank(self._entries, self._display.redact) if is_near else []

    def carry_on(self, chain: Chain, host: int | None, agent: str) -> list[PadLines] | None:
        """Return the lines of each earlier reminder and of a new one, or `None` to start afresh.

        Args:
            host: The position of the message that can take a new reminder, if there is one.
            agent: What tells this agent from another on a shared history.
        """
        seen = self._add_up(chain)
        if seen is None:
            return None
        stale = {label for label, line in seen.lines.items() if not self._is_current(line)}
        if self._must_withdraw(seen, stale) or (host is None and self._cannot_wait(stale)):
            return None
        # Another agent's reminders hold earlier values too, whose redaction cannot be checked.
        if self._display.redact and any(link.record.agent != agent for link in chain.links):
            return None
        records = (seen.records[link.reply] if link.record.pad else None for link in chain.links)
        earlier = [PadLines(self._text_of(each)) if each else PadLines() for each in records]
        if self._have_piled_up(earlier):
            return None
        return [*earlier, PadLines() if host is None else self._news(seen, stale, host)]

    def _add_up(self, chain: Chain) -> _Seen | None:
        """Return what a chain of reminders has shown, or `None` if one of them cannot be read."""
        seen, links = _Seen(), {link.reply: link for link in chain.links if link.record.pad}
        messages, cleared = self._transcript.messages, 0
        for position in range(min(links, default=chain.since), len(messages)):
            message = messages[position]
            if link := links.get(position):
                if (record := self._read(link.record.pad)) is None:
                    return None
                seen.take_record(position, record)
                seen.renumbered &= not record.whole or messages[link.host].type == "tool"
            elif message.type == "tool" and (receipt := read_receipt(message, self._pad.state_key)):
                seen.take_receipt(receipt)
            if message.type == "ai" and seen.records:
                cleared_before, cleared = cleared, results_cleared(message)
                seen.is_hidden |= compacts(message) or cleared > cleared_before
        return seen

    def _read(self, fields: dict[str, Any]) -> _PadRecord | None:
        """Return a reply's record with its lines, or `None` if they cannot be had."""
        private = self._pad.shown.get(str(fields.get(REFERENCE)))
        try:
            record = _PadRecord.model_validate(private or fields)
        except ValidationError:
            return None
        if private:
            return record
        if REFERENCE not in fields:  # An earlier release kept the lines on the reply.
            return record if all(map(self._is_credible, record.lines)) else None
        # Private state is not handed to another agent, or to a subgraph's next run.
        if not all(version in self._by_version for version in record.versions):
            return None
        entries = (self._by_version[version] for version in record.versions)
        shown = [Shown(entry, self._visible(entry)) for entry in entries]
        return self._with_lines(record, shown, _Seen())

    def _is_credible(self, line: _ShownLine) -> bool:
        """Tell whether an untrusted line is its entry's text, or an old value of that one entry."""
        if not all(each.startswith(("    ", "  - ")) for each in line.text.splitlines()[1:]):
            return False
        if (entry := self._entry(line.label)) is None:
            return True  # The next reminder is then a whole one, which replaces it.
        if self._is_current(line):
            return line.text == self._visible(entry)
        label = entry.redacted(self._display.redact)._replace(value="").text.rstrip()
        return f"{line.text} ".startswith((f"{label} ", f"{label}\n"))

    @cached_property
    def _by_version(self) -> dict[str, Entry]:
        return {_version_of(entry): entry for entry in self._entries.all}

    @cached_property
    def _keys(self) -> dict[_Label, Entry]:
        return {_label_of(entry): entry for entry in self._entries.keys}

    def _entry(self, label: _Label) -> Entry | None:
        """Return the entry that the pad now has under a label."""
        notes = self._entries.notes
        if isinstance(label, int) and 0 < label <= len(notes):
            return notes[label - 1]
        return self._keys.get(label)

    def _is_current(self, line: _ShownLine) -> bool:
        entry = self._entry(line.label)
        return entry is not None and digest(entry.value) == line.digest

    def _visible(self, entry: Entry) -> str:
        """Return all of an entry's text, as the model may see it."""
        return entry.redacted(self._display.redact).text

    def _redaction_of(self, entry: Entry) -> str:
        """Return the digest of an entry's text after `redact`, or `""` if that changes nothing."""
        if self._display.redact is None:
            return ""
        visible = self._visible(entry)
        return "" if visible == entry.text else digest(visible)

    def _must_withdraw(self, seen: _Seen, stale: set[_Label]) -> bool:
        """Tell whether the earlier reminders show text that must not be sent again."""
        return bool(seen.records) and (
            any(record.owner != self._pad.owner for record in seen.records.values())
            or not has_seen(self._pad.value, seen.latest.newest)
            or self._shows_deleted_text(seen, stale)
            or self._was_redacted_otherwise(seen, stale)
        )

    def _shows_deleted_text(self, seen: _Seen, stale: set[_Label]) -> bool:
        """Tell whether code has deleted a note, a key or a part of one that a reminder shows."""
        missing = set(seen.exposed_notes)
        for note in reversed(self._entries.notes):  # Of a long pad, the newest were shown.
            if not missing:
                break
            missing.discard(digest_of(note.value))
        current = seen.lines.keys() - stale
        return bool(missing) or any(
            label not in self._keys or not parts <= parts_of(self._keys[label].value)
            for label, parts in seen.exposed_keys.items()
            if label not in current
        )

    def _was_redacted_otherwise(self, seen: _Seen, stale: set[_Label]) -> bool:
        """Tell whether `redact` now hides more, or less, than it did in the reminders."""
        for label, line in seen.lines.items():
            if label in stale or (entry := self._entry(label)) is None:
                continue
            now = self._redaction_of(entry)
            is_whole = line.text == self._visible(entry)
            is_alike = is_whole or (now == line.redacted and (line.shortened or line.items))
            # A `redact` that gives another text each time cannot be held to this.
            if not is_alike and now == self._redaction_of(entry):
                return True
        redact = self._display.redact
        again = ((each, redacted(each.text, redact)) for each in seen.records.values() if redact)
        return any(now != each.text and digest(now) != each.redacted for each, now in again)

    def _cannot_wait(self, stale: set[_Label]) -> bool:
        """Tell whether stale lines must be put right now, though no message can take a reminder."""
        entries = map(self._entry, stale)
        if any(entry is None or entry.label in self._display.read_only for entry in entries):
            return True
        return bool(stale) and self._transcript.is_reply(len(self._transcript) - 1)

    def _have_piled_up(self, earlier: list[PadLines]) -> bool:
        """Tell whether, with no window to cut them, the reminders have outgrown their limit."""
        if self._has_window:
            return False
        frame = len(framed("", "", "", AFTER_A_RESULT))
        surplus = sum(frame + _bytes_in(each) for each in earlier) - _MAX_SURPLUS_BYTES
        return surplus > 0 and surplus > _bytes_in(self.whole())

    def _news(self, seen: _Seen, stale: set[_Label], host: int) -> PadLines:
        """Return the lines that bring the model up to date, if any are due."""
        if not seen.records:
            is_due = self._entries.keys or self._entries.notes or seen.wrote
            return self._lines(self._whole, seen, whole=True) if is_due else PadLines()

        is_new_question = host == self._transcript.question
        changed = self._changed(seen, stale, is_new_question=is_new_question)
        labels = {_label_of(shown.entry) for shown in changed}
        # A write that left no trace was undone by someone else, and the model must learn that.
        was_undone = seen.wrote and not changed
        # A small model goes by the list that stands nearest to the user's words.
        needs_repeating = seen.renumbered and is_new_question
        if stale - labels or was_undone or needs_repeating or seen.is_hidden:
            return self._lines(self._whole, seen, whole=True)
        if not changed and seen.latest.entries == len(self._entries.all):
            return PadLines()
        labels.update(seen.lines)
        notes = sum(isinstance(label, int) for label in labels)
        update = Selection(
            [self._only_new_items(shown, seen) for shown in changed],
            keys_left_out=len(self._entries.keys) - (len(labels) - notes),
            notes_left_out=len(self._entries.notes) - notes,
        )
        return self._lines(update, seen, whole=False)

    def _changed(self, seen: _Seen, stale: set[_Label], *, is_new_question: bool) -> list[Shown]:
        """Return the entries within the budget that are new, changed, or can now be shown whole."""

        def differs(shown: Shown) -> bool:
            line = seen.lines.get(_label_of(shown.entry))
            return not line or line.label in stale or (line.shortened and not shown.shortened)

        selection = self._whole if is_new_question else self._select(tuple)
        changed = list(filter(differs, selection.shown))
        if not selection.notes_left_out:
            return changed
        # An old note that only fills the budget is not worth a reminder, unless it is asked about.
        wanted = set(seen.lines)
        if is_new_question and changed:
            relevant, matches_well = self._ranked
            wanted.update(entry.label for entry in relevant if matches_well)
        return [
            shown
            for shown in changed
            if not shown.entry.is_note
            or shown.entry.version > seen.latest.newest
            or shown.entry.label in wanted
        ]

    @cached_property
    def _ranked(self) -> tuple[list[Entry], bool]:
        query, redact = self._transcript.query, self._display.redact
        return relevant_entries(self._entries, query, redact, self._pad.vectors)

    @cached_property
    def _whole(self) -> Selection:
        return self._select(lambda: self._ranked[0])

    def _select(self, relevant: Callable[[], Sequence[Entry]]) -> Selection:
        """Return as much of the pad as fits in a reminder, preferring the `relevant` entries."""

        def frame(selection: Selection) -> str:
            # An update is part of this selection, and has the longer heading.
            entries = frame_entries(
                selection.text,
                selection.left_out,
                self._pad.state_key,
                whole=False,
                lasts=bool(self._pad.owner),
            )
            name = reminder_name(self._pad.state_key)
            return framed(name, entries, "", BEFORE_A_QUESTION)

        return fit(self._entries, self._display, frame, relevant)

    def _only_new_items(self, shown: Shown, seen: _Seen) -> Shown:
        """Leave out the part of a long, growing list that the model has had already."""
        items, before = shown.entry.value, seen.lines.get(_label_of(shown.entry))
        if not isinstance(items, list) or not before or len(shown.text) < _LONG_LIST_CHARS:
            return shown
        if not 0 < before.items < len(items) or digest(items[: before.items]) != before.digest:
            return shown
        visible = shown.entry.redacted(self._display.redact)
        text = last_items(visible, len(items) - before.items, "as before")
        return shown._replace(text=text) if len(text) < len(shown.text) else shown

    def _lines(self, selection: Selection, seen: _Seen, *, whole: bool) -> PadLines:
        """Return a new reminder's text, and the record from which later requests repeat it."""
        record = _PadRecord(
            owner=self._pad.owner,
            newest=newest_id(self._pad.value),
            entries=len(self._entries.all),
            whole=whole,
            versions=[
                "" if shortened or text != self._visible(entry) else _version_of(entry)
                for entry, text, shortened, _ in selection.shown
            ],
            keys_left_out=selection.keys_left_out,
            notes_left_out=selection.notes_left_out,
        )
        record = self._with_lines(record, selection.shown, seen)
        fields = record.model_dump(mode="json", exclude_defaults=True)
        return PadLines(self._text_of(record), fields)

    def _with_lines(self, record: _PadRecord, shown: list[Shown], seen: _Seen) -> _PadRecord:
        text = Selection(shown).text
        again = redacted(text, self._display.redact)
        lines = [self._line_of(each, seen) for each in shown]
        return record.model_copy(
            update={"lines": lines, "redacted": "" if again == text else digest(again)}
        )

    def _line_of(self, shown: Shown, seen: _Seen) -> _ShownLine:
        entry, label = shown.entry, _label_of(shown.entry)
        line = _ShownLine(label, shown.text, digest(entry.value), shown.shortened)
        if isinstance(label, str):
            parts = parts_shown(shown) - seen.exposed_keys.get(label, set())
            items = len(entry.value) if isinstance(entry.value, list) else 0
            line = line._replace(items=items, parts=tuple(sorted(parts)))
        return line._replace(redacted=self._redaction_of(entry))

    def _text_of(self, record: _PadRecord) -> str:
        in_part = sum(line.shortened for line in record.lines)
        left_out = record.notes_left_out, record.keys_left_out, in_part
        return frame_entries(
            record.text, left_out, self._pad.state_key, whole=record.whole, lasts=bool(record.owner)
        )


def without_content(fields: dict[str, Any], reference: str) -> dict[str, Any]:
    """Return what a reply may keep of a record. A digest would give away a short value."""
    public = {name: value for name, value in fields.items() if name not in ("lines", "redacted")}
    return {**public, REFERENCE: reference}


def _label_of(entry: Entry) -> _Label:
    return entry.label if entry.is_note else digest(entry.id)


def _version_of(entry: Entry) -> str:
    """Return what finds an entry again, as long as it has not changed or moved."""
    return f"{entry.label}.{entry.version}" if entry.is_note else entry.version


def _bytes_in(lines: PadLines) -> int:
    return len(lines.text.encode(errors="replace"))
