"""Keeps the pad's lines out of replies, which an application may send to its clients.

Later requests must repeat each reminder, though the pad drops old values. So a reminder's lines
go in a private state key, and the reply's record only refers to them.
"""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr

from langchain_scratchpad._pad_view.record import REFERENCE, without_content
from langchain_scratchpad._transcript.metadata import PAD_FIELD, with_metadata
from langchain_scratchpad._window.record import read_record

SHOWN = "scratchpad_shown"
_Shown = dict[str, dict[str, Any]]
"""By reference: the `pad` part of a record, its `field`, and whether it is a chain's `first`."""


def shown_fields(*, delta: bool) -> dict[str, Any]:
    """Return the state key, which all of an agent's pads share."""
    if not delta:
        return {SHOWN: NotRequired[Annotated[Any, PrivateStateAttr, _add]]}
    from langgraph.channels import DeltaChannel

    return {SHOWN: NotRequired[Annotated[_Shown, PrivateStateAttr, DeltaChannel(_add_all)]]}


def shown_in(state: Mapping[str, Any], field: str) -> _Shown:
    """Return what state keeps of one pad's records, by reference."""
    kept = state.get(SHOWN) or {}
    return {name: each["pad"] for name, each in kept.items() if each["field"] == field}


def withhold(
    response: ModelResponse[Any], state: Mapping[str, Any]
) -> tuple[ModelResponse[Any], dict[str, Any]]:
    """Return a response without its pads' lines, and the state update that keeps them."""
    result, shown = list(response.result), {}
    for at, message in enumerate(result):
        for field, fields in message.response_metadata.items():
            record = read_record(message, field) if str(field).startswith(PAD_FIELD) else None
            if record is None or REFERENCE in record.pad:
                continue
            name = os.urandom(8).hex()
            is_first = record.count == record.has_reminder + (record.recap is not None)
            # A fresh start on an erased pad shows no lines, and the earlier ones must still go.
            if record.pad or (is_first and any(shown_in(state, field).values())):
                shown[name] = {"field": field, "first": is_first, "pad": record.pad}
            if record.pad:
                public = {**fields, "pad": without_content(record.pad, name)}
                result[at] = with_metadata(result[at], {field: public})
    return dataclasses.replace(response, result=result), {SHOWN: shown} if shown else {}


def _add(kept: _Shown, new: _Shown) -> _Shown:
    """A fresh start withdraws a pad's earlier reminders, so their lines go."""
    restarted = {each["field"] for each in new.values() if each["first"]}
    return {name: each for name, each in kept.items() if each["field"] not in restarted} | new


def _add_all(kept: _Shown, updates: Sequence[_Shown]) -> _Shown:
    return functools.reduce(_add, updates, kept)
