"""What the tools' argument schemas share."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from langchain_core.tools import InjectedToolArg
from langgraph.prebuilt import ToolRuntime
from pydantic import Field, GetPydanticSchema, ValidationError
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticCustomError

from langchain_scratchpad._text.escape import escape

BROKEN_JSON = "invalid_json"
"""The one argument of a call whose own could not be parsed. See `_agent/broken.py`."""

_REFUSED = "scratchpad_refusal"

# `ToolNode` injects the runtime only if the schema declares it as well as `_run`. Pydantic is
# told to pass it through: validating it would walk the whole state on every call.
RuntimeField = Annotated[
    ToolRuntime[Any, Any],
    InjectedToolArg,
    GetPydanticSchema(lambda _, handler: handler(Any)),
    SkipJsonSchema(),
    Field(default=None, exclude=True),
]


def as_text(sent: object) -> str:
    """Return what a model sent for a text argument as text, whatever its JSON type."""
    if sent is None or isinstance(sent, str):
        return sent or ""
    return json.dumps(sent, ensure_ascii=False, default=str)


def given(sent: Mapping[str, Any], outcome: str) -> dict[str, Any]:
    """Return the arguments that say something, or refuse a call that could not be parsed."""
    if BROKEN_JSON in sent:
        raise refusal(f"{outcome}: the arguments were not valid JSON. Send the call again.")
    return {
        name: value for name, value in sent.items() if name != "runtime" and value not in (None, "")
    }


def take(sent: dict[str, Any], *names: str) -> Any:
    """Remove and return an argument, by the first of its names that was sent, and any copies."""
    values = [sent[name] for name in names if name in sent]
    for name in names:
        if name in sent and as_text(sent[name]) == as_text(values[0]):
            del sent[name]
    return values[0] if values else None


def refusal(reply: str) -> Exception:
    """Return the error for an argument schema to raise, to give the model this reply."""
    return PydanticCustomError(_REFUSED, "{reply}", {"reply": reply})


def explain(fallback: str, error: ValidationError) -> str:
    """Return the reply to arguments that a schema refused."""
    replies = [each["msg"] for each in error.errors() if each["type"] == _REFUSED]
    return escape(replies[0]) if replies else fallback
