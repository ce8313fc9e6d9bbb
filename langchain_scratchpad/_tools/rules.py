"""The guard rails: what binds the model, and never the developer's own code."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import ToolException
from pydantic import BaseModel

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._pad.text import key_label
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._store.namespaces import Incognito
from langchain_scratchpad._text.redaction import Redact, both
from langchain_scratchpad._tools.schemas import allows_key, coerce, describe_schema, problem

MAX_NOTE_CHARS = 20_000
MAX_NOTES = 10_000


@dataclass(frozen=True)
class Rules:
    """A set of guard rails. A limit that nobody has set is `None`, and yields to any that is."""

    max_note_chars: int | None = None
    max_notes: int | None = None
    read_only: frozenset[str] = frozenset()
    schemas: tuple[type[BaseModel], ...] = ()
    redact: Redact | None = None

    redact_cut: Redact | None = None
    """A window's own `redact`, for the messages that it has cut."""

    user_tools: Collection[str] = ()
    """A window's, whose results are the user's own words."""

    vectors: Vectors | None = None
    """No guard rail, but it reaches the tools in the same way."""

    incognito: Incognito = False
    """For which runs a pad with a namespace lives in the thread."""

    remembers: bool = False
    """Whether the window follows a search's reply with matches from other conversations."""

    @property
    def named_keys(self) -> frozenset[str]:
        """The keys that the rules speak of, whether or not the pad has them."""
        return self.read_only.union(*(schema.model_fields for schema in self.schemas))

    def plus(self, other: "Rules") -> "Rules":
        """Return rules under which both sets bind."""
        return Rules(
            max_note_chars=_stricter(self.max_note_chars, other.max_note_chars),
            max_notes=_stricter(self.max_notes, other.max_notes),
            read_only=self.read_only | other.read_only,
            schemas=tuple(dict.fromkeys(self.schemas + other.schemas)),
            redact=both(self.redact, other.redact),
            redact_cut=other.redact_cut or self.redact_cut,
            user_tools=other.user_tools or self.user_tools,
            vectors=other.vectors or self.vectors,
            incognito=other.incognito or self.incognito,
            remembers=self.remembers or other.remembers,
        )

    def describe_keys(self) -> list[str]:
        """Return what the model should know about the keys, a paragraph for each rule."""
        described = [describe_schema(schema) for schema in self.schemas]
        if self.read_only:
            described.append(f"Keys that you may read but not change: {_names(self.read_only)}.")
        return described

    def check_length(self, text: str, what: str) -> None:
        """Refuse a note or a value that is too long."""
        limit = self.max_note_chars or MAX_NOTE_CHARS
        if len(text) > limit:
            raise ToolException(
                f"Not saved: the {what} has {len(text):,} characters and the limit is "
                f"{limit:,}. Shorten it or split it."
            )

    def check_room(self, note_count: int) -> None:
        """Refuse another note on a pad that is full."""
        limit = self.max_notes or MAX_NOTES
        if note_count >= limit:
            raise ToolException(
                f"Not saved: the scratchpad is limited to {limit:,} notes. "
                "Carry on with the notes that you have."
            )

    def check_key(self, key: str) -> None:
        """Refuse a key that the model may not change."""
        if key in self.read_only:
            raise ToolException(f"Not changed: {key!r} is read-only.")
        if not self._allows(key):
            allowed = _names(filter(self._allows, self.named_keys - self.read_only))
            raise ToolException(f"Not changed: there is no key {key!r}. The keys are: {allowed}.")

    def typed(self, key: str, value: Any, *, item: bool) -> list[Any]:
        """Return a value, or a list's item, with each type that a schema gives it."""
        return [coerce(schema, key, value, item=item) for schema in self.schemas] or [value]

    def complaint(self, key: str, values: Mapping[str, Any]) -> str | None:
        """Say what a schema finds wrong with `key` among `values`."""
        for schema in self.schemas:
            if found := problem(schema, key, values):
                return found
        return None

    def _allows(self, key: str) -> bool:
        return all(allows_key(schema, key) for schema in self.schemas)


def read_only_keys(keys: Collection[str]) -> frozenset[str]:
    """Return the `read_only=` option as a set, refusing a bare string."""
    if isinstance(keys, str):
        raise ScratchpadError(f"read_only takes a list of keys. Write `read_only=[{keys!r}]`.")
    return frozenset(keys)


def _stricter(first: int | None, second: int | None) -> int | None:
    if first is None or second is None:
        return first or second
    return min(first, second)


def _names(keys: Iterable[str]) -> str:
    return ", ".join(map(key_label, sorted(keys)))
