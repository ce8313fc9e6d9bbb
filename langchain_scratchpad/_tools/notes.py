"""`WriteToScratchPad` and `ReadFromScratchPad`."""

import functools
from dataclasses import replace
from typing import Any

from langchain_core.tools import ArgsSchema, ToolException
from pydantic import BaseModel, Field, model_validator

from langchain_scratchpad._pad.scratchpad import Scratchpad, entries_in
from langchain_scratchpad._pad.showing import sameness
from langchain_scratchpad._text import redacted
from langchain_scratchpad._tools.base import (
    NOT_YET_LISTED,
    Call,
    PadTool,
    Receipt,
    WritingTool,
    blaming_the_model,
    is_beside_writes,
    refuse_if_doomed,
)
from langchain_scratchpad._tools.rules import (
    MAX_NOTES,
    Rules,
    RuntimeField,
    as_text,
    explain,
    given,
    take,
)

_EMPTY = "Your scratchpad is empty. Start taking notes on what you find and decide."


class _ReadArgs(BaseModel):
    runtime: RuntimeField

    @model_validator(mode="before")
    @classmethod
    def _ignore_what_models_send(cls, sent: dict[str, Any]) -> dict[str, Any]:
        return {}


class ReadFromScratchPad(PadTool):
    """Lets the model read the whole pad: its notes, then its keyed values.

    It finds the pad as `WriteToScratchPad` does.

    Example:
        >>> print(ReadFromScratchPad(pad=Scratchpad().add_note("Gate 12.")).invoke({}))
        Your scratchpad notes:
        1. Gate 12.
    """

    name: str = "read_from_scratchpad"
    description: str = "Read all of your scratchpad."
    args_schema: ArgsSchema | None = _ReadArgs

    def _answer(self, call: Call, args: _ReadArgs) -> str:
        return _listing(call, pending=is_beside_writes(call))


def _listing(call: Call, *, pending: bool = False) -> str:
    """Return the whole pad as a reply shows it. `pending` adds that writes are under way."""
    keys, notes = entries_in(call.pad)
    lines = [entry.redacted(call.rules.redact).text for entry in notes + keys]
    lines.insert(0, "Your scratchpad notes:" if lines else _EMPTY)
    if pending:
        lines.append(NOT_YET_LISTED)
    return "\n".join(lines)


class _WriteArgs(BaseModel):
    notes: str = Field(description="Full sentences.")
    runtime: RuntimeField

    @model_validator(mode="before")
    @classmethod
    def _accept_what_models_send(cls, sent: dict[str, Any]) -> dict[str, Any]:
        rest = {
            name: value for name, value in given(sent, "Not saved").items() if value not in ([], {})
        }
        note = as_text(take(rest, "notes", "note", "content", "text", "input", "value"))
        # Whatever else was sent, such as a source, is part of what the model wants to remember.
        extras = "; ".join(f"{name}: {as_text(value)}" for name, value in rest.items())
        if note.strip() and extras:
            return {"notes": f"{note} ({extras})"}
        return {"notes": extras or note}


class WriteToScratchPad(WritingTool):
    """Lets the model add a numbered note.

    In a graph the note goes into state, which needs `ScratchpadMiddleware` or one of the state
    classes. Outside a graph, pass `pad=`. With neither, a call raises `ScratchpadError`.

    Example:
        >>> WriteToScratchPad(pad=Scratchpad()).invoke({"notes": "Gate 12."})
        'Saved. You now have 1 note(s).'
    """

    name: str = "write_to_scratchpad"
    description: str = "Note something on your scratchpad, with exact names and figures."
    args_schema: ArgsSchema | None = _WriteArgs
    handle_validation_error: Any = functools.partial(
        explain, "Not saved: send the text in `notes`."
    )

    return_history: bool = False
    """Whether the reply also lists the pad."""

    max_notes: int = Field(default=MAX_NOTES, ge=1)
    """The number of notes at which the model's writes are refused."""

    def _own_rules(self) -> Rules:
        return replace(super()._own_rules(), max_notes=self._limit("max_notes"))

    def _receipt(self, pad: Scratchpad, args: _WriteArgs) -> Receipt:
        return Receipt(action="add_note")

    def _answer(self, call: Call, args: _WriteArgs) -> str:
        if not args.notes.strip():
            raise ToolException("Not saved: the note is empty. Send its text in `notes`.")
        refuse_if_doomed(call, "Not saved")
        call.rules.check_length(args.notes, "note")
        earlier = [other.notes for other in map(self._args_of, call.turn.earlier) if other]
        ahead = sum(len(text) <= call.rules.note_limit for text in earlier if text.strip())
        notes = call.pad.notes
        call.rules.check_room(len(notes) + ahead)
        remark = self._remark_on_a_repeat(call, args.notes, notes, earlier)

        if is_beside_writes(call):
            # Neither the count nor this note's number is known yet.
            before = f"\n{_listing(call, pending=True)}" if self.return_history else ""
            _add_note(call.pad, args.notes)
            return f"Saved.{remark}{before}"
        _add_note(call.pad, args.notes)
        after = f"\n{_listing(call)}" if self.return_history else ""
        return f"Saved. You now have {len(call.pad.notes)} note(s).{remark}{after}"

    def _remark_on_a_repeat(
        self, call: Call, text: str, notes: list[str], earlier: list[str]
    ) -> str:
        wanted = sameness(text)
        for number, note in enumerate(notes, 1):
            # To confirm a guess at what is hidden would give it away.
            if sameness(note) == wanted and redacted(note, call.rules.redact) == note:
                return f" It repeats note {number}, so there was no need to write it."
        if wanted in map(sameness, earlier):
            return " It repeats an earlier call of this turn."
        return ""


def _add_note(pad: Scratchpad, text: str) -> None:
    with blaming_the_model("Not saved"):
        pad.add_note(text)
