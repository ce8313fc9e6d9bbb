"""Lets pydantic and FastAPI write a pad as JSON, in the form of `to_dict`. Neither is imported."""

import sys
from operator import methodcaller
from typing import Any

_to_dict = methodcaller("to_dict")


def pydantic_schema(kind: type) -> Any:
    """Return the schema of a field that takes only a pad, and keeps it as it is."""
    from pydantic_core import core_schema as schema

    values = schema.dict_schema(schema.str_schema(), schema.any_schema())
    notes = schema.list_schema(schema.str_schema())
    shape = schema.typed_dict_schema(
        {"values": schema.typed_dict_field(values), "notes": schema.typed_dict_field(notes)}
    )
    as_json = schema.plain_serializer_function_ser_schema(
        _to_dict, return_schema=shape, when_used="json"
    )
    return schema.is_instance_schema(kind, serialization=as_json)


def tell_fastapi(kind: type) -> None:
    """Cover a route with no return type, whose encoder has a table of types and no hook.

    It would take anything with `keys` for a mapping, and so fail, or leave out the notes.
    """
    table = getattr(sys.modules.get("fastapi.encoders"), "ENCODERS_BY_TYPE", {})
    table.setdefault(kind, _to_dict)
