"""What a model may send: how the tools read its arguments, and the `Rules` that then bind it.

`Rules` holds the limits, the read-only keys and the pad's schema. It is also how a middleware hands
its tools what they cannot import, such as the messages that a window has cut.
"""

import functools
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from langchain_core.messages import AnyMessage
from langchain_core.tools import InjectedToolArg, ToolException
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, Field, GetPydanticSchema, TypeAdapter, ValidationError
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticCustomError

from langchain_scratchpad._backends import Incognito
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._pad.entries import key_label
from langchain_scratchpad._search.ranking import Hit, Search
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._text import Redact, both, escape, indent

BROKEN_JSON = "invalid_json"
"""The argument that replaces a call's unparsable ones. See `_middleware/handoff.py`."""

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

MAX_NOTE_CHARS = 20_000
MAX_NOTES = 10_000
_DEFAULT_LIMITS = {"max_note_chars": MAX_NOTE_CHARS, "max_notes": MAX_NOTES}


def as_text(sent: object) -> str:
    """Return what a model sent for a text argument as text, whatever its JSON type."""
    if sent is None or isinstance(sent, str):
        return sent or ""
    return json.dumps(sent, ensure_ascii=False, default=str)


def given(sent: Mapping[str, Any], outcome: str) -> dict[str, Any]:
    """Return the arguments that are not empty, or refuse a call whose JSON was broken.

    Args:
        outcome: The words that start a refusal, such as "Not saved".
    """
    if BROKEN_JSON in sent:
        raise refusal(f"{outcome}: the arguments were not valid JSON. Send the call again.")
    return {
        name: value for name, value in sent.items() if name != "runtime" and value not in (None, "")
    }


def take(sent: dict[str, Any], *names: str) -> Any:
    """Pop an argument that models send under several `names`. Equal duplicates are dropped."""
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


class _SearchableMessages(Protocol):
    """The messages that a window has cut, as `open_archive` in `_window/record.py` gives them."""

    def texts(self, asked: Search) -> list[str]:
        """Return the texts to search, of the period asked for."""

    def quote(self, asked: Search, hits: Sequence[Hit]) -> list[str]:
        """Return a reply's lines for `hits` in `texts(asked)`."""

    def fetch(self, number: int, part: int) -> str:
        """Return one part of a message, or raise `ToolException`."""


_OpenArchive = Callable[
    [Sequence[AnyMessage], Collection[str], Redact | None], _SearchableMessages | None
]
"""Takes a history, the names of the pad's tools and the search tool's `redact`."""


@dataclass(frozen=True)
class Rules:
    """The options under which a tool runs. A limit that nobody has set is `None`."""

    max_note_chars: int | None = None
    max_notes: int | None = None
    read_only: frozenset[str] = frozenset()
    schemas: tuple[type[BaseModel], ...] = ()
    redact: Redact | None = None

    open_archive: _OpenArchive | None = None
    """Gives the search tool the messages that a window has cut."""

    vectors: Vectors | None = None
    """The embeddings with which the search tool also ranks by meaning."""

    incognito: Incognito = False
    """For which runs a pad with a namespace lives in the thread."""

    remembers: bool = False
    """Whether the window follows a search's reply with matches from other conversations."""

    @classmethod
    def of(cls, tool: BaseModel) -> "Rules":
        """Return the rules that a tool's own options make."""
        options = options_of(tool)
        schema = options.get("key_schema")
        return cls(
            max_note_chars=options.get("max_note_chars"),
            max_notes=options.get("max_notes"),
            read_only=frozenset(options.get("read_only", ())),
            schemas=(schema,) if schema else (),
            redact=options["redact"],
        )

    @property
    def named_keys(self) -> frozenset[str]:
        """The keys that the rules speak of, whether or not the pad has them."""
        return self.read_only.union(*(schema.model_fields for schema in self.schemas))

    def plus(self, other: "Rules") -> "Rules":
        """Return both sets of rules in one. The stricter limit wins, and both `redact`s apply."""
        return Rules(
            max_note_chars=_stricter(self.max_note_chars, other.max_note_chars),
            max_notes=_stricter(self.max_notes, other.max_notes),
            read_only=self.read_only | other.read_only,
            schemas=tuple(dict.fromkeys(self.schemas + other.schemas)),
            redact=both(self.redact, other.redact),
            open_archive=other.open_archive or self.open_archive,
            vectors=other.vectors or self.vectors,
            incognito=other.incognito or self.incognito,
            remembers=self.remembers or other.remembers,
        )

    def describe_keys(self) -> list[str]:
        """Return what the model should know about the keys, a paragraph for each rule."""
        for schema in self.schemas:
            if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
                raise ScratchpadError(f"schema takes a pydantic model class, not {schema!r}.")
        described = [_describe(schema) for schema in self.schemas]
        if self.read_only:
            described.append(f"Keys that you may read but not change: {_names(self.read_only)}.")
        return described

    @property
    def note_limit(self) -> int:
        """The most characters that a note or a value may have."""
        return self.max_note_chars or MAX_NOTE_CHARS

    def check_length(self, text: str, what: str) -> None:
        """Refuse a note or a value that is too long."""
        if len(text) > self.note_limit:
            raise ToolException(
                f"Not saved: the {what} has {len(text):,} characters and the limit is "
                f"{self.note_limit:,}. Shorten it or split it."
            )

    def check_key(self, key: str) -> None:
        """Refuse a key that the model may not change."""
        if key in self.read_only:
            raise ToolException(f"Not changed: {key!r} is read-only.")
        if not self._allows(key):
            allowed = _names(filter(self._allows, self.named_keys - self.read_only))
            raise ToolException(f"Not changed: there is no key {key!r}. The keys are: {allowed}.")

    def typed(self, key: str, value: Any, *, item: bool) -> list[Any]:
        """Return a value, or a list's item, converted to its type in each schema."""
        return [_coerce(schema, key, value, item=item) for schema in self.schemas] or [value]

    def complaint(self, key: str, values: Mapping[str, Any]) -> str | None:
        """Say what a schema finds wrong with `key` among `values`.

        Errors in other keys are ignored, as those may be unset, or not the model's to change.
        """
        for schema in self.schemas:
            fields = schema.model_fields
            known = {name: values[name] for name in values if name in fields or name == key}
            try:
                schema.model_validate_json(json.dumps(known), by_name=True)
            except ValidationError as error:
                names = (key, fields[key].validation_alias if key in fields else key)
                for each in error.errors():
                    if not each["loc"] or each["loc"][0] in names:
                        where = ".".join(map(str, each["loc"])) or key
                        return indent(f"{where}: {each['msg']}")[:300]
        return None

    def _allows(self, key: str) -> bool:
        return all(
            key in schema.model_fields or schema.model_config.get("extra") == "allow"
            for schema in self.schemas
        )


def options_of(owner: BaseModel) -> dict[str, Any]:
    """Return a tool's or a toolkit's fields, without any limit that is only the default.

    A default must not pass for a chosen limit, or it would override a middleware's higher one.
    """
    kinds = type(owner).__mro__  # A user's subclass may add a field of its own with a rule's name.
    ours: list[Any] = [each for each in kinds if each.__module__.startswith(f"{__package__}.")]
    options = {name: getattr(owner, name) for each in ours for name in each.model_fields}
    for name, default in _DEFAULT_LIMITS.items():
        if name not in owner.model_fields_set and options.get(name) == default:
            del options[name]
    return options


def read_only_keys(keys: Collection[str]) -> frozenset[str]:
    """Return the `read_only=` option as a set, refusing a bare string."""
    if isinstance(keys, str):
        raise ScratchpadError(f"read_only takes a list of keys. Write `read_only=[{keys!r}]`.")
    return frozenset(keys)


def _stricter(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def _names(keys: Iterable[str]) -> str:
    return ", ".join(map(key_label, sorted(keys)))


@functools.lru_cache(maxsize=64)
def _describe(schema: type[BaseModel]) -> str:
    """Return what the model should know about a schema's keys."""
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


def _coerce(schema: type[BaseModel], key: str, value: Any, *, item: bool) -> Any:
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
