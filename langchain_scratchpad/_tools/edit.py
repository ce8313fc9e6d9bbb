"""`EditScratchPad`, and the check that the parallel edits of a turn do not defeat each other.

The check rehearses the turn's earlier edits on copies of the pad. Nothing of an earlier call is
kept or shown, because a reviewer may yet reject it.
"""

import functools
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

from langchain_core.tools import ArgsSchema, ToolException
from pydantic import BaseModel, Field, field_validator, model_validator

from langchain_scratchpad._crdt.operations import at_call_position
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._pad.scratchpad import Scratchpad, entries_in
from langchain_scratchpad._reducer import DEFAULT_KEY, merge_all
from langchain_scratchpad._text import digest
from langchain_scratchpad._tools.base import (
    Call,
    PadTool,
    Receipt,
    WritingTool,
    any_may_write,
    is_beside_writes,
    refuse_if_doomed,
    was_renumbered,
)
from langchain_scratchpad._tools.editing import Action, Edit, add_unchecked, make_edit
from langchain_scratchpad._tools.meaning import likeness, locate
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

_OTHER_NAMES_FOR_VALUE = ("text", "content", "item", "items", "new_value", "new_text")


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
        add_unchecked(crowded, rivals)
    alone = Scratchpad().update(pad.snapshot())
    return not _passes(crowded, edit, rules) and _passes(alone, edit, rules)


def _may_clash(other: Edit, edit: Edit, rules: Rules) -> bool:
    """Tell whether two edits touch the same note or key, or keys that one schema binds."""
    if other.number is not None or edit.number is not None:
        return other.number == edit.number
    # A schema's rule may span keys.
    return bool(rules.schemas) or _root(other.key) == _root(edit.key)


def _root(key: str) -> str:
    return likeness(re.split(r"[.\[]", key)[0])


def _passes(pad: Scratchpad, edit: Edit, rules: Rules) -> bool:
    try:
        make_edit(pad, edit, rules)
    except ToolException:
        return False
    return True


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
        self.description = "\n".join([self.description, *self._own_rules().describe_keys()])

    def _own_rules(self) -> Rules:
        schemas = () if self.key_schema is None else (self.key_schema,)
        return replace(super()._own_rules(), read_only=frozenset(self.read_only), schemas=schemas)

    def _receipt(self, pad: Scratchpad, args: _EditArgs) -> Receipt:
        number = args.edit.number
        if number is not None:
            return Receipt(
                action=args.action, target=digest("".join(pad.notes[number - 1 : number]))
            )
        key, _ = locate(args.key, pad, self._rules())
        return Receipt(action=args.action, target=digest(key))

    def _answer(self, call: Call, args: _EditArgs) -> str:
        refuse_if_doomed(call, "Not changed")
        if call.is_shared and args.edit.number is not None:
            notes = entries_in(call.pad).notes
            if was_renumbered(call.turn.messages, notes, self.state_key):
                raise ToolException(
                    "Not changed: another conversation has just moved the notes. Look at their "
                    "numbers again, then send this again."
                )
        earlier = [other.edit for other in map(self._args_of, call.turn.earlier) if other]
        if _clashes(args.edit, earlier, call.pad, call.rules):
            raise ToolException(
                "Not changed: this clashes with an earlier call in this turn. "
                "Send this edit again if you still want it."
            )
        done, now = make_edit(call.pad, args.edit, call.rules)
        # Beside other writes, what the pad will hold is not known yet.
        reply = done if is_beside_writes(call) else f"{done} {now}".rstrip()
        if args.action == "delete_note" and args.edit.number in [each.number for each in earlier]:
            reply += " An earlier call in this turn names the same note, so only one goes."

        # What someone else's tool writes cannot be rehearsed, and may outlast this edit.
        ours = {tool.name for tool in call.tools if isinstance(tool, PadTool)}
        unknown = [other for other in call.turn.earlier if other["name"] not in ours]
        if any_may_write(unknown, call.tools, call.home):
            reply += " An earlier call in this turn may also have changed it, so check the result."
        return reply
