"""Makes one edit that a model sent, and words the reply. `make_edit` is the way in.

A value arrives as text, which may have several readings: "3" is a number or a string. The edit
takes the likeliest reading that the pad and the rules accept.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from langchain_core.tools import ToolException

from langchain_scratchpad._errors import WrongTypeError, wrong_type
from langchain_scratchpad._pad.entries import Entry, key_label
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._pad.showing import sameness
from langchain_scratchpad._text import Redact, redacted
from langchain_scratchpad._tools.base import blaming_the_model
from langchain_scratchpad._tools.meaning import (
    MAX_KEY_CHARS,
    FieldPath,
    amount_of,
    as_written,
    locate,
    readings_of,
    refuse_a_fragment,
    refuse_a_lookalike,
    with_field,
)
from langchain_scratchpad._tools.rules import Rules

_BRIEF_CHARS = 80
_MAX_NAMED = 5

Action = Literal[
    "set", "append", "prepend", "remove", "increment", "delete", "revise_note", "delete_note"
]
_NOTE_ACTIONS = ("revise_note", "delete_note")
_NEED_NO_VALUE = ("increment", "delete", "delete_note")
_NUMBERED = re.compile(r"\d+\. ")
# What a model sends where the schema wants a value and it has none.
_FILLERS = ("", '""', "''", "null", "none", "n/a", "-", "true", "{}", "[]", "delete", "all")


class _Outcome(NamedTuple):
    """The reply to an edit: what was `done`, and what the entry holds `now`."""

    done: str
    now: str = ""
    """Left out of the reply if another call of the turn may change the pad too."""


def _brief(key: str, value: Any, redact: Redact | None) -> str:
    """Return a value on one short line. It is redacted before it is cut."""
    if isinstance(value, list):
        return f"a list of {len(value):,} item(s)"
    text = str(Entry(key, key or 1, value).redacted(redact).value)
    line = " ".join(text.split())
    size = ""
    if len(line) > _BRIEF_CHARS:
        line, size = line[:_BRIEF_CHARS] + "…", f" ({len(text):,} characters)"
    return f'"{line}"{size}' if isinstance(value, str) else line + size


def _what_went(key: str, before: Any, after: Any, redact: Redact | None) -> str:
    """Return a sentence on what replacing a value has taken away, or `""`."""
    if before == after:
        return ""
    entry = Entry(key, key, before)
    if isinstance(before, dict) and isinstance(after, dict) and entry.is_changed_by(redact):
        # A rule may need the whole value, under its key, to know what to hide.
        shown = entry.redacted(redact).text
        gone = [name if name in shown else "a hidden field" for name, _ in _dropped(before, after)]
    elif isinstance(before, dict) and isinstance(after, dict):
        gone = [
            f"{redacted(name, redact)} (was {_brief(name, was, redact)})"
            for name, was in _dropped(before, after)
        ]
    elif isinstance(before, list):
        kept = set(map(repr, after)) if isinstance(after, list) else set()
        gone = [_brief(key, item, redact) for item in before if repr(item) not in kept]
    else:
        return f"It was {_brief(key, before, redact)}."
    if not gone:
        return ""
    more = f" and {len(gone) - _MAX_NAMED:,} more" if len(gone) > _MAX_NAMED else ""
    return f"Now gone: {', '.join(gone[:_MAX_NAMED])}{more}."


def _dropped(before: dict[str, Any], after: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and old value of each field that is gone or has lost items."""
    for name, was in before.items():
        now = after.get(name)
        if name not in after or (isinstance(was, dict | list) and type(now) is not type(was)):
            yield name, was
        elif isinstance(was, dict) and isinstance(now, dict):
            yield from ((f"{name}.{inner}", value) for inner, value in _dropped(was, now))
        elif isinstance(was, list) and isinstance(now, list) and len(now) < len(was):
            yield name, was


class Edit(NamedTuple):
    """An edit as the model sent it."""

    action: Action
    key: str
    value: str

    @property
    def number(self) -> int | None:
        """The number of the note to revise or delete, or `None` for an edit of a key."""
        digits = self.key.lower().removeprefix("note").strip("#. ")
        if self.action in _NOTE_ACTIONS and digits.isdecimal() and len(digits) < 19:
            return int(digits)
        return None


def make_edit(pad: Scratchpad, edit: Edit, rules: Rules) -> _Outcome:
    """Change the pad and say what was done, or raise `ToolException` and change nothing."""
    if not edit.key or len(edit.key) > MAX_KEY_CHARS:
        raise ToolException(
            f"Not changed: `key` must be a note's number or a name of 1 to {MAX_KEY_CHARS} "
            "characters."
        )
    rules.check_length(edit.value, "value")
    if not edit.value.strip() and edit.action not in _NEED_NO_VALUE:
        raise ToolException(f"Not changed: {edit.action} needs a `value`.")
    with blaming_the_model("Not changed"):
        if edit.action in _NOTE_ACTIONS:
            return _edit_note(pad, edit, rules)
        key, path = locate(edit.key, pad, rules)
        if not path:
            refuse_a_lookalike(key, edit.action, pad, rules)
        rules.check_key(key)
        return _edit_field(pad, key, path, edit, rules) if path else _edit_key(pad, edit, rules)


def add_unchecked(pad: Scratchpad, edits: Sequence[Edit]) -> None:
    """Make the likeliest reading of appends, prepends or increments of one key, under no rules."""
    current = pad.get(edits[0].key, ...)
    for edit in edits:
        action, values = next(_readings(edit, current, Rules()))
        _apply(pad, action, edit.key, values)


def _edit_note(pad: Scratchpad, edit: Edit, rules: Rules) -> _Outcome:
    number, notes = edit.number, pad.notes
    if number is None:
        raise ToolException(f"Not changed: for {edit.action}, `key` is the note's number.")
    if not 1 <= number <= len(notes):
        pad.delete_note(number)  # Raises the pad's own error, which gives the range.
    was = notes[number - 1]
    quoted = _brief("", was, rules.redact)
    # The text may start with a number of its own, as a list or a date does.
    has_own_number = f"\n{number + 1}. " in edit.value or (
        _NUMBERED.match(was) and not _NUMBERED.match(edit.value.partition(" ")[2])
    )
    text = as_written(edit.value, "\0" if has_own_number else f"{number}. ", was)

    if edit.action == "revise_note":
        refuse_a_fragment(text, Entry("", number, was), rules.redact)
        if not text.strip():
            raise ToolException("Not changed: revise_note needs the note's new text as `value`.")
        pad.edit_note(number, text)
        return _Outcome(f"Revised note {number}. It was {quoted}.")

    if not _means_all_of(text, edit.key, redacted(was, rules.redact)):
        raise ToolException(
            f"Not changed: note {number} is {quoted}, which is not your `value`. To delete it, "
            "leave `value` empty. To take out a part, use revise_note."
        )
    pad.delete_note(number)
    if number == len(notes):
        return _Outcome(f"Deleted note {number}: {quoted}.")
    following = _brief("", notes[number], rules.redact)
    done = f"Deleted note {number}: {quoted}. Later notes move up by one."
    return _Outcome(done, f"Note {number} is now {following}.")


def _edit_field(pad: Scratchpad, key: str, path: FieldPath, edit: Edit, rules: Rules) -> _Outcome:
    """Change part of a value, by setting the key to a changed copy."""
    outcomes, inner_rules = [], Rules(redact=rules.redact)
    whole = Entry(key, key, pad.get(key, {}))
    if whole.is_changed_by(rules.redact):
        # A rule may need the whole value, under its key, to know what to hide.
        refuse_a_fragment(edit.value, whole, rules.redact)
        inner_rules = Rules(redact=lambda _: "…")

    def with_change(value: Any, inner_edit: Edit) -> Any:
        def change(field: Scratchpad) -> None:
            outcomes.append(_edit_key(field, inner_edit, inner_rules))

        return with_field(value, path, change, edit.key)

    # A schema may want as text what looks like a number.
    attempts = [edit, edit._replace(value=json.dumps(edit.value))]
    complaints = []
    for attempt in attempts if rules.schemas and edit.action == "set" else [edit]:
        value = with_change(pad.get(key, {}), attempt)
        complaint = rules.complaint(key, {**pad.snapshot(), key: value}) if rules.schemas else None
        if complaint is None:
            pad.set(key, value)
            return outcomes[-1]
        complaints.append(complaint)
    raise ToolException(f"Not changed: {complaints[0]}.")


def _edit_key(pad: Scratchpad, edit: Edit, rules: Rules) -> _Outcome:
    """Make the likeliest reading of an edit that the pad and the rules accept."""
    key, existed, before = edit.key, edit.key in pad, pad.get(edit.key)
    if edit.action in ("delete", "remove") and not existed:
        raise ToolException(f"Not changed: there is no key {key!r}.")
    complaints = []
    for action, values in _readings(edit, before if existed else ..., rules):
        if complaint := _try_out(pad, key, action, values, rules):
            complaints.append(complaint)
            continue
        _apply(pad, action, key, values)
        if action == "delete":
            return _Outcome(
                f"Deleted {key!r}. {_what_went(key, before, ..., rules.redact)}".strip()
            )
        after, went = pad.get(key), ""
        if existed and action == "set":
            went = _what_went(key, before, after, rules.redact)
        elif action == "remove":
            went = _what_went(key, values, [], rules.redact)
        now = f"It is now {_brief(key, after, rules.redact)}."
        return _Outcome(f"Updated {key!r}. {went}".strip(), now)
    raise ToolException(f"Not changed: {complaints[0]}.")


def _readings(edit: Edit, current: Any, rules: Rules) -> Iterator[tuple[str, list[Any]]]:
    """Yield what the model may have meant, as an action and its values, the likeliest first."""
    action, key, text = edit
    if action == "increment":
        yield action, [amount_of(text)]
    elif action == "set":
        if current is not ...:
            text = as_written(text, f"{key_label(key)}:", current)
            refuse_a_fragment(text, Entry(key, key, current), rules.redact)
        readings = readings_of(text, current)
        if isinstance(current, dict | list) and readings == [text] and _is_bracketed(text):
            raise ToolException(
                "Not changed: `value` is not valid JSON. Put names and text in quotes."
            )
        for value in readings:
            yield from ((action, [typed]) for typed in rules.typed(key, value, item=False))
    elif action in ("append", "prepend"):
        for items in _as_items(text, current):
            if len(items) == 1:
                yield from ((action, [typed]) for typed in rules.typed(key, items[0], item=True))
            else:
                yield action, [rules.typed(key, item, item=True)[0] for item in items]
    elif action == "remove" or (
        isinstance(current, list) and not _means_all_of(text, key, current)
    ):
        text = as_written(text, "- ", current)
        as_shown = (
            [item for item in current if str(item) == text] if isinstance(current, list) else []
        )
        for items in [
            *([value] for value in readings_of(text)),
            as_shown[:1],
            *_as_items(text, current),
        ]:
            if items:
                yield "remove", items
    elif _means_all_of(text, key, current):
        yield action, []
    else:
        field = (
            f" To delete one field, send the key {f'{key}.name'!r}."
            if isinstance(current, dict)
            else ""
        )
        raise ToolException(
            f"Not changed: your `value` is not all that {key!r} holds. To delete all of it, leave "
            f"`value` empty.{field}"
        )


def _is_bracketed(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _as_items(text: str, current: Any) -> list[list[Any]]:
    """Return the readings of a value as one item of a list, or as several."""
    readings = [[value] for value in readings_of(text)]
    (sent,) = readings[0]
    if not isinstance(sent, list):
        return readings
    readings = [[sent]]
    if not sent:
        return readings
    if isinstance(current, list) and current:
        holds_lists = any(isinstance(item, list) for item in current)
        is_several = not holds_lists or all(isinstance(item, list) for item in sent)
    else:
        is_several = all(isinstance(item, str | dict) for item in sent)
    readings.insert(0 if is_several else 1, sent)
    return readings


def _means_all_of(sent: str, key: str, current: Any) -> bool:
    """Tell whether the `value` of a delete is only a filler, or repeats what is to go."""
    if isinstance(current, list) and sameness(sent) in map(sameness, map(str, current)):
        return False
    if sent.strip().lower() in (*_FILLERS, key.lower()):
        return True
    return sameness(sent) == sameness(str(current)) or current in readings_of(sent, current)


def _try_out(pad: Scratchpad, key: str, action: str, values: list[Any], rules: Rules) -> str | None:
    """Make an edit on a copy of its key. Return what is wrong with the result, or `None`."""
    before, trial = pad.get(key), Scratchpad()
    if action in ("append", "prepend") and isinstance(before, list) and not rules.schemas:
        return None
    if key in pad:
        trial.set(key, before)
    try:
        _apply(trial, action, key, values)
    except WrongTypeError as error:
        # The error shortens the value, after which `redact` might not recognise it.
        shown = Entry(key, key, before).redacted(rules.redact)
        raise wrong_type(key, shown.value, error.wanted) from None
    if action == "remove" and len(trial.get(key) or ()) != len(before or ()) - len(values):
        return f"{key!r} has no such item. Send it exactly as listed"
    if not rules.schemas:
        return None
    others = {name: kept for name, kept in pad.snapshot().items() if name != key}
    return rules.complaint(key, others | trial.snapshot())


def _apply(pad: Scratchpad, action: str, key: str, values: list[Any]) -> None:
    if action == "delete":
        pad.delete(key)
    for value in reversed(values) if action == "prepend" else values:
        getattr(pad, action)(key, value)
