"""The pad's section of a reminder: all of the pad, or what has changed on it.

A counter or a status is overwritten at every step, and must not cost a fresh start. So a value is
taken as a set of *parts*, each a field or a list item that holds something. A value has lost
something only if one of its parts is gone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from langchain_scratchpad._crdt.operations import OpSet, has_seen, newest_id
from langchain_scratchpad._messages.reading import compacts, results_cleared
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._pad.entries import Entries, Entry, key_label
from langchain_scratchpad._pad.showing import (
    Display,
    Selection,
    Shown,
    continued,
    fit,
    frame_entries,
    is_a_view,
    last_items,
    relevant_entries,
    reminder_name,
    texts_to_rank,
)
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._text import Redact, digest, redacted
from langchain_scratchpad._tools.base import (
    REFERENCE,
    Line,
    PadRecord,
    Receipt,
    label_of,
    place_of,
    read_pad_record,
    read_receipt,
)
from langchain_scratchpad._window import render
from langchain_scratchpad._window.plan import PadLines
from langchain_scratchpad._window.record import Chain


def parts_of(value: object) -> set[str]:
    """Return a digest for each part of a value."""
    return set(map(digest, _paths(value, "")))


def parts_shown(shown: Shown) -> set[str]:
    """Return the parts that a reminder shows, and perhaps a few more if it shortens the value."""
    value = shown.entry.value
    if not shown.shortened:
        return parts_of(value)
    if isinstance(value, list):
        lines = shown.text.count("\n")
        value = value[::-1][:lines]
    most = len(shown.text) // 2  # A part takes at least two characters to show.
    paths = list(_paths(value, ""))
    return set(map(digest, paths[:most] + paths[-most:]))


def _paths(value: object, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _paths(inner, f"{path}\0{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}\1{_name_of(item)}")
    elif value is not None and value != "":
        yield path


def _name_of(item: object) -> str:
    """Name a list item by its longest text, which ticking a step of a plan leaves alone."""
    if isinstance(item, dict):
        return max(
            (field for field in item.values() if isinstance(field, str)), key=len, default=""
        )
    return "" if isinstance(item, list) else str(item)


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


# A shorter list is repeated when it grows, which spares the model piecing it together.
_LONG_LIST_CHARS = 400
# Middleware that summarises cannot count reminders, so they must not grow without end.
_MAX_SURPLUS_BYTES = 32_000


@dataclass(frozen=True)
class PadNow:
    """One pad as it is for one model call."""

    state_key: str
    owner: str
    value: OpSet
    entries: Entries
    display: Display
    vectors: Vectors | None

    shown: Mapping[str, dict[str, Any]]
    """The records that private state keeps, by reference."""


class Section:
    """Writes a pad's lines for one request, within `tokens` if a window gives it a budget."""

    def __init__(self, pad: PadNow, transcript: Transcript, tokens: int | None) -> None:
        self._pad, self._entries, self._transcript = pad, pad.entries, transcript
        self._has_window = tokens is not None
        budgets = filter(None, (pad.display.max_tokens, tokens))
        self._display = replace(pad.display, max_tokens=min(budgets, default=None))

    def whole(self) -> PadLines:
        """Return its lines for a fresh start. A pad that was never written to is not worth any."""
        return (
            self._lines(self._whole, SeenPad(), whole=True)
            if newest_id(self._pad.value)
            else PadLines()
        )

    def texts_to_rank(self) -> list[str]:
        """Return the entries' texts if they come near the budget."""
        budget = self._display.max_tokens
        totals = accumulate(self._display.count(entry.text) for entry in self._entries.all)
        is_near = budget and any(total > budget // 2 for total in totals)
        return texts_to_rank(self._entries, self._display.redact) if is_near else []

    def carry_on(self, chain: Chain, host: int | None, agent: str) -> list[PadLines] | None:
        """Return its lines for each earlier reminder and a new one, or `None` to start afresh."""
        seen = read_seen(chain, self._transcript, self._pad.state_key, self._read)
        if seen is None or self._must_withdraw(seen):
            return None
        # Another agent's reminders hold earlier values too, whose redaction cannot be checked.
        if self._display.redact and any(link.record.agent != agent for link in chain.links):
            return None
        if host is None and self._cannot_wait(seen):
            return None
        records = (seen.records[link.reply] if link.record.pad else None for link in chain.links)
        earlier = [PadLines(self._text_of(each)) if each else PadLines() for each in records]
        if self._have_piled_up(earlier):
            return None
        return [*earlier, PadLines() if host is None else self._news(seen, host)]

    def _read(self, fields: dict[str, Any]) -> PadRecord | None:
        """Return a reply's record with its lines, which only an earlier release left in it."""
        if REFERENCE not in fields:
            return read_pad_record(fields)
        if kept := self._pad.shown.get(str(fields[REFERENCE])):
            return read_pad_record(kept)
        # Private state is not handed to another agent, or to a subgraph's next run.
        record = read_pad_record(fields)
        if record is None or not all(version in self._by_place for version in record.versions):
            return None
        entries = (self._by_place[version] for version in record.versions)
        shown = [Shown(entry, entry.redacted(self._display.redact).text) for entry in entries]
        return self._with_lines(record, shown, SeenPad())

    @cached_property
    def _by_place(self) -> dict[str, Entry]:
        return {place_of(entry): entry for entry in self._entries.all}

    def _must_withdraw(self, seen: SeenPad) -> bool:
        return bool(seen.records) and (
            any(record.owner != self._pad.owner for record in seen.records.values())
            or not has_seen(self._pad.value, seen.latest.newest)
            or seen.shows_deleted_text(self._entries)
            or seen.shows_other_text(self._entries, self._display.redact)
        )

    def _have_piled_up(self, earlier: list[PadLines]) -> bool:
        frame = len(render.frame("", "", "", render.AFTER_A_RESULT))
        surplus = (
            sum(frame + len(each.text.encode(errors="replace")) for each in earlier)
            - _MAX_SURPLUS_BYTES
        )
        return (
            not self._has_window
            and surplus > 0
            and surplus > len(self.whole().text.encode(errors="replace"))
        )

    def _news(self, seen: SeenPad, host: int) -> PadLines:
        """Return the lines that bring the model up to date, if any are due."""
        if not seen.records:
            is_due = self._entries.keys or self._entries.notes or seen.wrote
            return self._lines(self._whole, seen, whole=True) if is_due else PadLines()

        is_new_question = host == self._transcript.question
        changed = self._changed(seen, is_new_question=is_new_question)
        # A write that left no trace was undone by someone else, and the model must learn that.
        was_undone = seen.wrote and not changed
        # A small model goes by the list that stands nearest to the user's words.
        needs_repeating = seen.renumbered and is_new_question
        if was_undone or needs_repeating or seen.is_hidden or self._misleads(seen, changed):
            return self._lines(self._whole, seen, whole=True)
        if changed or seen.latest.entries != len(self._entries.all):
            return self._lines(self._update(seen, changed), seen, whole=False)
        return PadLines()

    def _changed(self, seen: SeenPad, *, is_new_question: bool) -> list[Shown]:
        """Return what has changed, and what a new question makes relevant."""
        selection = self._whole if is_new_question else self._select(tuple)
        changed = [shown for shown in selection.shown if _is_news(shown, seen)]
        if not selection.notes_left_out:
            return changed
        # An old note that only fills the budget is not worth a reminder.
        wanted = (
            {entry.label for entry in self._ranked(lenient=False)}
            if is_new_question and changed
            else ()
        )
        return [
            shown
            for shown in changed
            if not shown.entry.is_note
            or shown.entry.version > seen.latest.newest
            or shown.entry.label in wanted
            or seen.line_for(shown.entry)
        ]

    def _ranked(self, *, lenient: bool = True) -> list[Entry]:
        query, redact = self._transcript.query, self._display.redact
        return relevant_entries(self._entries, query, redact, self._pad.vectors, lenient=lenient)

    @cached_property
    def _whole(self) -> Selection:
        return self._select(self._ranked)

    def _select(self, relevant: Callable[[], Sequence[Entry]]) -> Selection:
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
            return render.frame(name, entries, "", render.BEFORE_A_QUESTION)

        return fit(self._entries, self._display, frame, relevant)

    def _misleads(self, seen: SeenPad, changed: list[Shown]) -> bool:
        """Tell whether the model believes something that these lines would not put right."""
        corrected = {shown.entry.label for shown in changed}
        believed = seen.believed(self._entries)
        return len(believed) < len(seen.lines) or any(
            entry.label not in corrected and not seen.has_current(entry) for entry in believed
        )

    def _cannot_wait(self, seen: SeenPad) -> bool:
        """Tell whether a wrong belief may be forged, or is of a key that the developer has set."""
        believed = seen.believed(self._entries)
        stale = {entry.label for entry in believed if not seen.has_current(entry)}
        if len(believed) < len(seen.lines) or stale & self._display.read_only:
            return True
        return bool(stale) and self._transcript.is_reply(len(self._transcript) - 1)

    def _update(self, seen: SeenPad, changed: list[Shown]) -> Selection:
        labels = {*seen.lines, *(label_of(shown.entry) for shown in changed)}
        notes = sum(isinstance(label, int) for label in labels)
        return Selection(
            [self._only_new_items(shown, seen) for shown in changed],
            keys_left_out=len(self._entries.keys) - (len(labels) - notes),
            notes_left_out=len(self._entries.notes) - notes,
        )

    def _only_new_items(self, shown: Shown, seen: SeenPad) -> Shown:
        """Leave out the part of a long, growing list that the model has had already."""
        items, before = shown.entry.value, seen.line_for(shown.entry)
        if not isinstance(items, list) or not before or len(shown.text) < _LONG_LIST_CHARS:
            return shown
        if not 0 < before.items < len(items) or digest(items[: before.items]) != before.digest:
            return shown
        visible = shown.entry.redacted(self._display.redact)
        text = last_items(visible, len(items) - before.items, "as before")
        return shown._replace(text=text) if len(text) < len(shown.text) else shown

    def _lines(self, selection: Selection, seen: SeenPad, *, whole: bool) -> PadLines:
        record = PadRecord(
            owner=self._pad.owner,
            newest=newest_id(self._pad.value),
            entries=len(self._entries.all),
            whole=whole,
            versions=[self._version_of(shown) for shown in selection.shown],
            keys_left_out=selection.keys_left_out,
            notes_left_out=selection.notes_left_out,
        )
        record = self._with_lines(record, selection.shown, seen)
        return PadLines(
            self._text_of(record), record.model_dump(mode="json", exclude_defaults=True)
        )

    def _version_of(self, shown: Shown) -> str:
        is_whole = (
            not shown.shortened and shown.text == shown.entry.redacted(self._display.redact).text
        )
        return place_of(shown.entry) if is_whole else ""

    def _with_lines(self, record: PadRecord, shown: list[Shown], seen: SeenPad) -> PadRecord:
        text = Selection(shown).text
        again = redacted(text, self._display.redact)
        lines = [_line_of(each, seen) for each in shown]
        return record.model_copy(
            update={"lines": lines, "redacted": "" if again == text else digest(again)}
        )

    def _text_of(self, record: PadRecord) -> str:
        in_part = sum(line.shortened for line in record.lines)
        left_out = record.notes_left_out, record.keys_left_out, in_part
        return frame_entries(
            record.text, left_out, self._pad.state_key, whole=record.whole, lasts=bool(record.owner)
        )


def _is_news(shown: Shown, seen: SeenPad) -> bool:
    """Tell whether an entry has changed, or can now be shown whole."""
    line = seen.line_for(shown.entry)
    return not line or not seen.has_current(shown.entry) or (line.shortened and not shown.shortened)


def _line_of(shown: Shown, seen: SeenPad) -> Line:
    entry, label = shown.entry, label_of(shown.entry)
    line = Line(label, shown.text, digest(entry.value), shown.shortened)
    if isinstance(label, int):
        return line
    parts = parts_shown(shown) - seen.exposed_keys.get(label, set())
    items = len(entry.value) if isinstance(entry.value, list) else 0
    return line._replace(items=items, parts=tuple(sorted(parts)))
