"""`schema=`: a pydantic model that says which keys there are, and what each may hold."""

import functools
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._pad.text import key_label
from langchain_scratchpad._text.layout import indent


def describe_schema(schema: type[BaseModel]) -> str:
    """Return what the model should know about a schema's keys."""
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        raise ScratchpadError(f"schema takes a pydantic model class, not {schema!r}.")
    return _describe(schema)


@functools.lru_cache(maxsize=64)
def _describe(schema: type[BaseModel]) -> str:
    spec = _untitled(schema.model_json_schema(by_alias=False))
    definitions = spec.get("$defs", {})
    fields = spec.get("properties")
    if not fields:  # A model that refers to itself has its own fields among the definitions.
        fields = definitions.get(schema.__name__, {}).get("properties", {})
    lines = ["The keys, with the JSON schema of each value:"]
    lines += [f"- {key_label(key)}: {_compact(field)}" for key, field in fields.items()]
    if definitions:
        lines.append(f"$defs: {_compact(definitions)}")
    return "\n".join(lines)


def allows_key(schema: type[BaseModel], key: str) -> bool:
    """Tell whether a schema has room for a key."""
    return key in schema.model_fields or schema.model_config.get("extra") == "allow"


def coerce(schema: type[BaseModel], key: str, value: Any, *, item: bool) -> Any:
    """Return a number or boolean that was sent in another form as the key's type, as 3 for "3".

    Anything else stays as it was sent: a validator's output may be sorted, masked or incomplete.
    """
    field = schema.model_fields.get(key)
    if field is None or isinstance(value, list | dict):
        return value
    annotation: Any = field.annotation
    try:
        typed = TypeAdapter(annotation).validate_json(json.dumps([value] if item else value))
    except ValidationError:
        return value
    if item and isinstance(typed, list | set | tuple | frozenset):
        typed = next(iter(typed), value)
    return typed if type(typed) in (int, float, bool) else value


def problem(schema: type[BaseModel], key: str, values: Mapping[str, Any]) -> str | None:
    """Say what is wrong with `key` among `values`. Other keys may be unset, or not the model's."""
    known = {name: values[name] for name in values if name in schema.model_fields or name == key}
    try:
        schema.model_validate_json(json.dumps(known), by_name=True)
    except ValidationError as error:
        field = schema.model_fields.get(key)
        names = (key, field.validation_alias if field else key)
        for each in error.errors():
            if not each["loc"] or each["loc"][0] in names:
                where = ".".join(map(str, each["loc"])) or key
                return indent(f"{where}: {each['msg']}")[:300]
    return None


def _compact(spec: object) -> str:
    return json.dumps(spec, ensure_ascii=False, separators=(",", ":"))


def _untitled(spec: Any) -> Any:
    """Drop the titles that pydantic derives from names: they cost tokens and say nothing new."""
    if not isinstance(spec, dict):
        return spec
    kept = {}
    for name, part in spec.items():
        if name != "title" or not isinstance(part, str):
            kept[name] = _untitled(part)
    return kept
