"""Which keys the model may change, and to what."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.tools import ToolException
from pydantic import BaseModel, TypeAdapter, ValidationError

from langchain_scratchpad._core.errors import ScratchpadError
from langchain_scratchpad._core.text import indent, key_label


def read_only_keys(keys: Collection[str]) -> frozenset[str]:
    """Return the `read_only=` option as a set, refusing a bare string."""
    if isinstance(keys, str):
        raise ScratchpadError(f"read_only takes a list of keys. Write `read_only=[{keys!r}]`.")
    return frozenset(keys)


def describe_keys(schema: type[BaseModel] | None, read_only: Collection[str]) -> str:
    """Return what the model should know about the keys, or `""`."""
    lines = []
    if schema is not None:
        if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
            raise ScratchpadError(f"schema takes a pydantic model class, not {schema!r}.")
        spec = _untitled(schema.model_json_schema(by_alias=False))
        # A model that refers to itself has its own fields among the definitions.
        fields = spec.get("properties") or spec.get("$defs", {}).get(schema.__name__, {}).get(
            "properties", {}
        )
        lines.append("The keys, with the JSON schema of each value:")
        lines += [f"- {key_label(key)}: {_compact(field)}" for key, field in fields.items()]
        if "$defs" in spec:
            lines.append(f"$defs: {_compact(spec['$defs'])}")
    if read_only:
        lines.append(f"Keys that you may read but not change: {_names(read_only)}.")
    return "\n".join(lines)


def check_key(key: str, schema: type[BaseModel] | None, read_only: Collection[str]) -> None:
    """Refuse a key that the model may not change."""
    if key in read_only:
        raise ToolException(f"Not changed: {key!r} is read-only.")
    if schema and key not in schema.model_fields and schema.model_config.get("extra") != "allow":
        allowed = _names(schema.model_fields.keys() - read_only)
        raise ToolException(f"Not changed: there is no key {key!r}. The keys are: {allowed}.")


def coerce(schema: type[BaseModel] | None, key: str, value: Any, *, item: bool) -> Any:
    """Return a number or boolean that was sent in another form as the key's type, as 3 for "3".

    Anything else stays as it was sent: a validator's output may be sorted, masked or incomplete.
    """
    field = schema.model_fields.get(key) if schema else None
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


def problem(schema: type[BaseModel] | None, key: str, values: Mapping[str, Any]) -> str | None:
    """Say what is wrong with `key` among `values`. Other keys may be unset, or not the model's."""
    if schema is None:
        return None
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


def _names(keys: Collection[str]) -> str:
    return ", ".join(map(key_label, sorted(keys)))


def _compact(spec: object) -> str:
    return json.dumps(spec, ensure_ascii=False, separators=(",", ":"))


def _untitled(spec: Any) -> Any:
    """Drop the titles that pydantic derives from names: they cost tokens and say nothing new."""
    if not isinstance(spec, dict):
        return spec
    return {k: _untitled(v) for k, v in spec.items() if not (k == "title" and isinstance(v, str))}
