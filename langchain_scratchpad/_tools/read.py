"""`ReadFromScratchPad`."""

from typing import Any

from langchain_core.tools import ArgsSchema
from pydantic import BaseModel, model_validator

from langchain_scratchpad._pad.scratchpad import entries_in
from langchain_scratchpad._tools.arguments import RuntimeField
from langchain_scratchpad._tools.base import NOT_YET_LISTED, Call, PadTool
from langchain_scratchpad._tools.siblings import is_beside_writes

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
        return listing(call, pending=is_beside_writes(call))


def listing(call: Call, *, pending: bool = False) -> str:
    """Return the whole pad as a reply shows it. `pending` adds that writes are under way."""
    keys, notes = entries_in(call.pad)
    lines = [entry.redacted(call.rules.redact).text for entry in notes + keys]
    lines.insert(0, "Your scratchpad notes:" if lines else _EMPTY)
    if pending:
        lines.append(NOT_YET_LISTED)
    return "\n".join(lines)
