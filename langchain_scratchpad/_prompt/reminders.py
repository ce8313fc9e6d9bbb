"""Decides what the next reminder says."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from langchain_core.messages import AnyMessage, ToolMessage

from langchain_scratchpad._crdt.operations import OpSet, has_seen, newest_id
from langchain_scratchpad._pad.entries import Entries, Entry
from langchain_scratchpad._pad.redaction import redacted
from langchain_scratchpad._prompt.budget import Display, Selection, Shown, fit, last_items
from langchain_scratchpad._prompt.frame import (
    AFTER_A_RESULT,
    BEFORE_A_QUESTION,
    frame_entries,
    frame_reminder,
)
from langchain_scratchpad._prompt.hosts import last_host
from langchain_scratchpad._prompt.known import Known, starts_with
from langchain_scratchpad._prompt.parts import parts_shown
from langchain_scratchpad._prompt.quotes import Quoted
from langchain_scratchpad._prompt.records import Outline, Record, digest, label_of
from langchain_scratchpad._prompt.relevance import relevant_entries
from langchain_scratchpad._prompt.transcript import latest_question, query_of
from langchain_scratchpad._search.vectors import Vectors

# A shorter list is repeated when it grows, which spares the model piecing it together.
_LONG_LIST_CHARS = 400
# Middleware that summarises cannot count reminders, so they must not grow without end.
_MAX_SURPLUS_BYTES = 32_000
_NO_QUOTES = Quoted()


@dataclass(frozen=True)
class Reminders:
    """Writes reminders of one pad, as it is for one model call."""

    state_key: str
    value: OpSet
    entries: Entries
    display: Display
    vectors: Vectors | None = None
    footer: str = ""
    query: str = ""
    is_new_question: bool = False

    def for_request(self, messages: Sequence[AnyMessage]) -> "Reminders":
        """Return a writer of reminders that suit these messages, and their latest question."""
        host, question = last_host(messages), latest_question(messages)
        is_after_a_result = host is not None and isinstance(messages[host], ToolMessage)
        return replace(
            self,
            footer=AFTER_A_RESULT if is_after_a_result else BEFORE_A_QUESTION,
            query="" if question is None else query_of(messages[question], self.display.redact),
            is_new_question=host == question,
        )

    def need_fresh_start(self, known: Known, agent: str) -> bool:
        """Tell whether the earlier reminders must be withdrawn."""
        if known.is_broken:
            return True
        if not known.reminders:
            return False
        _, latest = known.reminders[-1]
        return (
            not has_seen(self.value, latest.newest)
            or known.shows_deleted_text(self.entries)
            or known.was_redacted_otherwise(self.entries, self.display.redact, agent)
        )

    def fresh_start(self, quoted: Quoted = _NO_QUOTES) -> Record:
        """Return a whole reminder, to stand in place of all earlier ones."""
        return self._record(self._whole, quoted, Known(), whole=True)

    def following(self, known: Known, quoted: Quoted = _NO_QUOTES) -> Record:
        """Return the reminder that brings `known` up to date. Its text is empty if none is due."""
        count = len(known.reminders)
        if not count:
            has_news = self.entries.all or known.wrote or quoted.text
            return self.fresh_start(quoted) if has_news else Record(count=0)

        changed = self._changed(known)
        # A write that left no trace was undone by someone else, and the model must learn that.
        was_undone = known.wrote and not changed
        # A small model goes by the list that stands nearest to the user's words.
        needs_repeating = known.renumbered and self.is_new_question
        if was_undone or needs_repeating or self._misleads(known, changed):
            return self._record(self._whole, quoted, known, whole=True)

        _, latest = known.reminders[-1]
        if changed or latest.entries != len(self.entries.all):
            return self._record(self._update(known, changed), quoted, known, whole=False)
        if quoted.text:
            return self._record(None, quoted, known, whole=False)
        return Record(count=count)

    def _changed(self, known: Known) -> list[Shown]:
        """Return what has changed, and what a new question makes relevant."""
        selection = self._whole if self.is_new_question else self._select(tuple)
        changed = [shown for shown in selection.shown if _is_news(shown, known)]
        if not selection.notes_left_out:
            return changed
        # An old note that only fills the budget is not worth a reminder.
        _, latest = known.reminders[-1]
        wanted = set()
        if self.is_new_question:
            redact = self.display.redact
            relevant = relevant_entries(
                self.entries, self.query, redact, self.vectors, lenient=False
            )
            wanted = {entry.label for entry in relevant}
        return [
            shown
            for shown in changed
            if not shown.entry.is_note
            or shown.entry.version > latest.newest
            or shown.entry.label in wanted
            or known.has_label(shown.entry)
        ]

    def have_piled_up(self, known: Known) -> bool:
        """Tell whether the reminders are far larger than one whole reminder would be."""
        size = sum(len(record.text.encode()) for _, record in known.reminders)
        if size <= _MAX_SURPLUS_BYTES:
            return False
        return size - len(self.fresh_start().text.encode()) > _MAX_SURPLUS_BYTES

    @cached_property
    def _relevant(self) -> list[Entry]:
        return relevant_entries(self.entries, self.query, self.display.redact, self.vectors)

    @cached_property
    def _whole(self) -> Selection:
        return self._select(lambda: self._relevant)

    def _select(self, relevant: Callable[[], Sequence[Entry]]) -> Selection:
        def frame(selection: Selection) -> str:
            # An update is part of this selection, and has the longer heading.
            entries = frame_entries(selection, self.state_key, whole=False)
            return frame_reminder(self.state_key, entries, "", self.footer)

        return fit(self.entries, self.display, frame, relevant)

    def _misleads(self, known: Known, changed: list[Shown]) -> bool:
        """Tell whether the model believes something that an update would not put right."""
        corrected = {shown.entry.label for shown in changed}
        believed = [entry for entry in self.entries.all if known.has_label(entry)]
        if len(believed) < len(known.notes) + len(known.keys):
            return True
        return any(
            entry.label not in corrected and not known.has_current(entry) for entry in believed
        )

    def _update(self, known: Known, changed: list[Shown]) -> Selection:
        new = [shown.entry for shown in changed if not known.has_label(shown.entry)]
        new_notes = sum(entry.is_note for entry in new)
        new_keys = len(new) - new_notes
        return Selection(
            [self._only_new_items(shown, known) for shown in changed],
            keys_left_out=len(self.entries.keys) - len(known.keys) - new_keys,
            notes_left_out=len(self.entries.notes) - len(known.notes) - new_notes,
        )

    def _only_new_items(self, shown: Shown, known: Known) -> Shown:
        """Leave out the part of a long, growing list that the model has had already."""
        entry = shown.entry
        if not isinstance(entry.value, list) or len(shown.text) < _LONG_LIST_CHARS:
            return shown
        before = known.keys.get(digest(entry.id))
        if before is None or not starts_with(entry.value, before):
            return shown
        added = len(entry.value) - before.items
        text = last_items(entry.redacted(self.display.redact), added, "as before")
        return shown._replace(text=text) if len(text) < len(shown.text) else shown

    def _record(
        self, selection: Selection | None, quoted: Quoted, known: Known, *, whole: bool
    ) -> Record:
        redact = self.display.redact
        entries = ""
        # A pad that was never written to is not worth a line beside quotes.
        if selection is not None and (newest_id(self.value) or not quoted.text):
            entries = frame_entries(selection, self.state_key, whole=whole)
        text = frame_reminder(self.state_key, entries, quoted.text, self.footer)
        again = redacted(text, redact)
        notes, keys, hidden, shortened = {}, {}, [], []
        for shown in selection.shown if selection else ():
            label = label_of(shown.entry)
            if shown.entry.is_note:
                notes[label] = digest(shown.entry.value)
            else:
                keys[label] = _outline(shown, known.exposed_keys.get(label, set()))
            if shown.entry.is_changed_by(redact):
                hidden.append(label)
            if shown.shortened:
                shortened.append(label)
        return Record(
            count=len(known.reminders) + 1,
            text=text,
            whole=whole,
            notes=notes,
            keys=keys,
            hidden=hidden,
            shortened=shortened,
            entries=len(self.entries.all),
            newest=newest_id(self.value),
            quoted=dict(quoted.sources),
            redacted="" if again == text else digest(again),
        )


def _is_news(shown: Shown, known: Known) -> bool:
    """Tell whether an entry has changed, or can now be shown whole."""
    if not known.has_current(shown.entry):
        return True
    return label_of(shown.entry) in known.shortened and not shown.shortened


def _outline(shown: Shown, exposed: set[str]) -> Outline:
    value = shown.entry.value
    items = len(value) if isinstance(value, list) else 0
    return Outline(digest(value), items, sorted(parts_shown(shown) - exposed))
