"""`EditScratchPad`: it checks an edit against the turn's earlier ones, makes it, and replies.

`_clashes` rehearses the earlier edits on copies of the pad. Nothing of an earlier call is kept or
shown, because a reviewer may yet reject it. `_make_edit` then takes the likeliest of the edit's
readings (see `meaning.py`) that the pad and the rules accept.
"""

import functools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, get_args

from langchain_core.tools import ArgsSchema, ToolException
from pydantic import BaseModel, Field, field_validator, model_validator

from langchain_scratchpad._crdt.operations import at_call_position, make_id, make_op_set
from langchain_scratchpad._errors import ScratchpadError, WrongTypeError, quote, wrong_type
from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._pad.scratchpad import Scratchpad, entries_in
from langchain_scratchpad._reducer import DEFAULT_KEY, merge_all
from langchain_scratchpad._text import Redact, by_text, digest, redacted
from langchain_scratchpad._tools.base import (
    Call,
    Receipt,
    WritingTool,
    blaming_the_model,
    was_renumbered,
)
from langchain_scratchpad._tools.meaning import (
    MAX_KEY_CHARS,
    NOTE_ACTIONS,
    Action,
    Edit,
    as_written,
    find_field,
    likeness,
    locate,
    means_all_of,
    readings_of,
    refuse_a_fragment,
    refuse_a_lookalike,
)
from langchain_scratchpad._tools.rules import (
    Rules,
    RuntimeField,
    as_text,
    explain,
    given,
    read_only_keys,
    refusal,
    take,
)

_FEW = 8  # With more rivals than this, rehearsing each in every call takes too long.
_BRIEF_CHARS = 80
_MAX_NAMED = 5
_NEED_NO_VALUE = ("increment", "delete", "delete_note")
_NUMBERED = re.compile(r"\d+\. ")
_OTHER_NAMES_FOR_VALUE = ("text", "content", "item", "items", "new_value", "new_text")


class _EditArgs(BaseModel):
    action: Action
    key: str = Field(description="A key, or a note's number.")
    value: str = Field(description="Text, JSON or empty.")
    runtime: RuntimeField

    @model_validator(mode="before")
    @classmethod
    def _accept_what_models_send(cls, sent: dict[str, Any]) -> dict[str, Any]:
        rest = given(sent, "Not changed")
        action = as_text(take(rest, "action", "op", "operation")).strip().lower()
        key = as_text(take(rest, "key", "number", "note_number", "name", "path")).strip()
        with suppress(ValueError):  # A key that could mislead is shown in quotes.
            key = json.loads(key) if key.startswith('"') else key
        names = ("amount", "by", "delta") if action == "increment" else _OTHER_NAMES_FOR_VALUE
        value = as_text(take(rest, "value", *names))
        if rest and action in get_args(Action):
            raise refusal(
                f"Not changed: there is no argument {quote(next(iter(rest)))}. Send only `action`, "
                "`key` and `value`. For set and revise_note, `value` is the whole new text."
            )
        return {"action": action, "key": key, "value": value}

    @property
    def edit(self) -> Edit:
        return Edit(self.action, self.key, self.value)


class EditScratchPad(WritingTool):
    """Lets the model change one key, or revise or delete one note.

    It finds the pad as `WriteToScratchPad` does. A refused edit changes nothing.

    Example:
        >>> pad = Scratchpad()
        >>> _ = EditScratchPad(pad=pad).invoke({"action": "set", "key": "gate", "value": "12"})
        >>> pad.get("gate")
        12
    """

    name: str = "edit_scratchpad"
    description: str = "Change a note, list, counter or key on your scratchpad."
    args_schema: ArgsSchema | None = _EditArgs
    handle_validation_error: Any = functools.partial(
        explain,
        f"Not changed: send `action` (one of {', '.join(get_args(Action))}), `key` and `value`.",
    )

    read_only: Collection[str] = frozenset()
    """Keys that the model may not change."""

    key_schema: type[BaseModel] | None = Field(default=None, alias="schema")
    """A pydantic model whose fields are the keys that the model may change. Pass `schema=`."""

    _check_read_only = field_validator("read_only", mode="plain")(read_only_keys)

    def model_post_init(self, context: Any, /) -> None:
        """Tell the model about the keys, as it may see nothing else of the pad."""
        super().model_post_init(context)
        self.description = "\n".join([self.description, *Rules.of(self).describe_keys()])

    def _receipt(self, call: Call, args: _EditArgs) -> Receipt:
        number = args.edit.number
        if number is None:
            target, _ = locate(args.key, call.pad, call.rules)
        else:
            target = "".join(call.pad.notes[number - 1 : number])
        return Receipt(action=args.action, target=digest(target))

    def _answer(self, call: Call, args: _EditArgs) -> str:
        self._refuse_if_doomed(call, "Not changed")
        if call.stored and args.edit.number is not None:
            notes = entries_in(call.pad).notes
            if was_renumbered(call.turn.messages, notes, self.state_key):
                raise ToolException(
                    "Not changed: another conversation has just moved the notes. Look at their "
                    "numbers again, then send this again."
                )
        earlier = [other.edit for other in self._args_in(call.turn.earlier)]
        if _clashes(args.edit, earlier, call.pad, call.rules):
            raise ToolException(
                "Not changed: this clashes with an earlier call in this turn. "
                "Send this edit again if you still want it."
            )
        done, now = _make_edit(call.pad, args.edit, call.rules)
        # Beside other writes, what the pad will hold is not known yet.
        reply = done if call.is_beside_writes else f"{done} {now}".rstrip()
        if args.action == "delete_note" and args.edit.number in [each.number for each in earlier]:
            reply += " An earlier call in this turn names the same note, so only one goes."

        # What someone else's tool writes cannot be rehearsed, and may outlast this edit.
        ours = call.pad_tools
        if any(call.may_write(other) for other in call.turn.earlier if other["name"] not in ours):
            reply += " An earlier call in this turn may also have changed it, so check the result."
        return reply


def _clashes(edit: Edit, earlier: Sequence[Edit], pad: Scratchpad, rules: Rules) -> bool:
    """Tell whether an edit, merged with the `earlier` ones, differs from running them in order."""
    rivals = [other for other in earlier if _may_clash(other, edit, rules)]
    if not rivals:
        return False
    if edit.number is not None:
        return any(rival.action != edit.action for rival in rivals)

    if _only_add([*rivals, edit], pad, rules):
        if not rules.schemas:
            return False
        if len(rivals) > _FEW:
            return _fails_only_after(rivals, edit, pad, rules)

    start = pad.to_input(state_key=DEFAULT_KEY)
    in_order, updates = Scratchpad.from_state(start), []
    for position, each in enumerate([*rivals, edit]):
        with at_call_position(position):
            alone = Scratchpad.from_state(start)
        passes_alone = _passes(alone, each, rules)
        passes_in_order = _passes(in_order, each, rules)
        updates.append(alone.to_update()[DEFAULT_KEY])
    if not (passes_alone and passes_in_order):
        return passes_alone != passes_in_order  # If it fails either way, its own error is best.
    merged = Scratchpad.from_state({DEFAULT_KEY: merge_all(start[DEFAULT_KEY], updates)})
    return merged != in_order or merged.conflicts != in_order.conflicts


def _only_add(edits: Sequence[Edit], pad: Scratchpad, rules: Rules) -> bool:
    """Tell whether edits all add items to one list, or all count. Those merge in call order."""
    keys, actions = {edit.key for edit in edits}, {edit.action for edit in edits}
    if len(keys) > 1 or not (actions <= {"append", "prepend"} or actions == {"increment"}):
        return False
    _, path = locate(keys.pop(), pad, rules)
    return not path


def _fails_only_after(rivals: Sequence[Edit], edit: Edit, pad: Scratchpad, rules: Rules) -> bool:
    """Check an edit against a schema once, as if the many additions before it had all passed."""
    crowded = Scratchpad().update(pad.snapshot())
    with suppress(ScratchpadError):
        current = crowded.get(edit.key, ...)
        for rival in rivals:
            action, values = next(readings_of(rival, current, Rules()))
            _apply(crowded, action, rival.key, values)
    alone = Scratchpad().update(pad.snapshot())
    return not _passes(crowded, edit, rules) and _passes(alone, edit, rules)


def _may_clash(other: Edit, edit: Edit, rules: Rules) -> bool:
    """Tell whether two edits touch the same note or key, or keys that one schema binds."""
    if other.number is not None or edit.number is not None:
        return other.number == edit.number
    # A schema's rule may span keys.
    return bool(rules.schemas) or _root(other.key) == _root(edit.key)


@by_text
def _root(key: str) -> str:
    return likeness(re.split(r"[.\[]", key)[0])


def _passes(pad: Scratchpad, edit: Edit, rules: Rules) -> bool:
    """Make an edit on a rehearsal's pad, and tell whether it was accepted."""
    try:
        _make_edit(pad, edit, rules)
    except ToolException:
        return False
    return True


class _Outcome(NamedTuple):
    """The reply to an edit: what was `done`, and what the entry holds `now`."""

    done: str
    now: str = ""
    """Left out of the reply if another call of the turn may change the pad too."""


def _make_edit(pad: Scratchpad, edit: Edit, rules: Rules) -> _Outcome:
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
        if edit.action in NOTE_ACTIONS:
            return _edit_note(pad, edit, rules)
        key, path = locate(edit.key, pad, rules)
        if not path:
            refuse_a_lookalike(key, edit.action, pad, rules)
        rules.check_key(key)
        return _edit_field(pad, key, path, edit, rules) if path else _edit_key(pad, edit, rules)


def _edit_note(pad: Scratchpad, edit: Edit, rules: Rules) -> _Outcome:
    """Revise or delete one note."""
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

    if not means_all_of(text, edit.key, redacted(was, rules.redact)):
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


def _edit_field(pad: Scratchpad, key: str, path: list[str], edit: Edit, rules: Rules) -> _Outcome:
    """Change part of a value. The field is edited as the one key of a pad, and then put back."""
    whole, inner_rules = Entry(key, key, pad.get(key, {})), Rules(redact=rules.redact)
    if whole.is_changed_by(rules.redact):
        # A rule may need the whole value, under its key, to know what to hide.
        refuse_a_fragment(edit.value, whole, rules.redact)
        inner_rules = Rules(redact=lambda _: "…")

    attempts, complaints = [edit], []
    if rules.schemas and edit.action == "set":  # A schema may want "12" as text.
        attempts.append(edit._replace(value=json.dumps(edit.value)))
    for attempt in attempts:
        value, field = pad.get(key, {}), Scratchpad()
        parent, place = find_field(value, path, edit.key)
        if isinstance(parent, list) or place in parent:
            field.set(edit.key, parent[place])
        outcome = _edit_key(field, attempt, inner_rules)
        if edit.key in field:
            parent[place] = field.get(edit.key)
        else:
            del parent[place]
        complaint = rules.complaint(key, {**pad.snapshot(), key: value}) if rules.schemas else None
        if complaint is None:
            pad.set(key, value)
            return outcome
        complaints.append(complaint)
    raise ToolException(f"Not changed: {complaints[0]}.")


def _edit_key(pad: Scratchpad, edit: Edit, rules: Rules) -> _Outcome:
    """Make the likeliest reading of an edit that the pad and the rules accept."""
    key, existed, before = edit.key, edit.key in pad, pad.get(edit.key)
    if edit.action in ("delete", "remove") and not existed:
        raise ToolException(f"Not changed: there is no key {key!r}.")
    complaints = []
    for action, values in readings_of(edit, before if existed else ..., rules):
        if complaint := _try_out(pad, key, action, values, rules):
            complaints.append(complaint)
            continue
        _apply(pad, action, key, values)
        if action == "delete":
            went = _what_went(key, before, ..., rules.redact)
            return _Outcome(f"Deleted {key!r}. {went}".strip())
        after, went = pad.get(key), ""
        if existed and action == "set":
            went = _what_went(key, before, after, rules.redact)
        elif action == "remove":
            went = _what_went(key, values, [], rules.redact)
        now = f"It is now {_brief(key, after, rules.redact)}."
        return _Outcome(f"Updated {key!r}. {went}".strip(), now)
    raise ToolException(f"Not changed: {complaints[0]}.")


def _try_out(pad: Scratchpad, key: str, action: str, values: list[Any], rules: Rules) -> str | None:
    """Make an edit on a copy of its key. Return what is wrong with the result, or `None`."""
    before = pad.get(key)
    if action in ("append", "prepend") and isinstance(before, list) and not rules.schemas:
        return None
    held = [[make_id(0), "set", key, before]] if key in pad else []  # `set` would check it again.
    trial = Scratchpad.from_state({DEFAULT_KEY: make_op_set(held, [])})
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
