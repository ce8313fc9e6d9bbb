"""A pad's notes and keyed values as others see them: as text, in Jupyter, and in a web API."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from html import escape
from operator import methodcaller
from typing import Any, NamedTuple

from langchain_scratchpad._crdt.fold import View
from langchain_scratchpad._text import LINE_BREAK, Redact, indent, redacted

_MISLEADING_KEY = re.compile(r"""^$|^[\s\-"\[]|^\d+\.(\s|$)|: |\s$""")
_MAX_ROWS = 500
_MAX_CELL_CHARS = 2000
_STYLE = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'
_to_dict = methodcaller("to_dict")


def key_label(key: str) -> str:
    """Return `key`, in quotes if it could be read as a note, a list item or two entries."""
    if not (_MISLEADING_KEY.search(key) or LINE_BREAK.search(key)):
        return key
    # JSON lets three of the line breaks through unescaped.
    return LINE_BREAK.sub(lambda found: ascii(found[0])[1:-1], json.dumps(key, ensure_ascii=False))


class Entry(NamedTuple):
    """One note or one keyed value."""

    id: str
    """The key, or the id of the note's first version. Edits and renumbering leave it alone."""

    label: str | int
    """The key, or the note's number."""

    value: Any
    """The value, or the note's text. It is shared with the pad, so never change it."""

    version: str = ""
    """A tag that changes with the entry, and holds none of its text. Notes' tags sort by age."""

    @property
    def is_note(self) -> bool:
        return isinstance(self.label, int)

    @property
    def text(self) -> str:
        """The entry's lines, label included."""
        label, value = self.label, self.value
        if isinstance(label, int):
            return f"{label}. {indent(value)}"
        if isinstance(value, list):
            return "\n  - ".join([f"{key_label(label)}:", *map(indent, value)])
        return f"{key_label(label)}: {indent(value)}"

    def is_changed_by(self, redact: Redact | None) -> bool:
        """Tell whether `redact` hides anything of the entry."""
        return redact is not None and self.redacted(redact).text != self.text

    def redacted(self, redact: Redact | None) -> "Entry":
        """Return the entry as a model may see it.

        This comes before any indenting or cutting, either of which could hide a secret from
        `redact` and still show part of it.
        """
        if redact is None:
            return self
        if self.is_note:
            return self._replace(value=redacted(self.value, redact))

        label = redacted(self.id, redact)

        def beside_its_key(value: object) -> str:
            # A rule such as `password: \S+` needs the key to find the value.
            return redacted(f"{self.id}: {value}", redact).removeprefix(f"{label}: ")

        if isinstance(self.value, list):
            return Entry(self.id, label, [beside_its_key(item) for item in self.value])
        return Entry(self.id, label, beside_its_key(self.value))


class Entries(NamedTuple):
    """All of a pad at one moment: its keys in sorted order, and its notes in theirs."""

    keys: list[Entry]
    notes: list[Entry]

    @property
    def all(self) -> list[Entry]:
        return self.keys + self.notes

    def redacted(self, redact: Redact | None) -> "Entries":
        """Return the entries as a model may see them."""
        if redact is None:
            return self
        return Entries(*([entry.redacted(redact) for entry in entries] for entries in self))

    def to_text(self, title: str | None) -> str:
        """Return the title, if any, and the entries' lines; `""` if there are no entries."""
        lines = [entry.text for entry in self.all]
        if title and lines:
            lines.insert(0, f"{indent(title)}:")
        return "\n".join(lines)

    def to_html(self) -> str:
        """Return the entries as a table for Jupyter."""
        rows = []
        for key in self.keys:
            content = key.value
            if isinstance(content, list):
                content = "\n".join(f"• {item}" for item in content)
            rows.append((key.label, content))
        rows += [(f"{note.label}.", note.value) for note in self.notes]
        caption = f"Scratchpad: {len(self.keys):,} key(s), {len(self.notes):,} note(s)"
        return table(caption, ("entry", "content"), rows)


def entries_of(view: View) -> Entries:
    """Return the keyed values and the notes that a view holds."""
    values = view.values()
    keys = [Entry(key, key, values[key], view.version_of(key)) for key in sorted(values)]
    return Entries(keys, view.numbered(_note_entry))


def _note_entry(number: int, note: Sequence[Any]) -> Entry:
    op_id, _, first_id, text = note
    return tuple.__new__(Entry, (first_id or op_id, number, text, op_id))  # Faster than `Entry`.


def table(caption: str, header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    """Return an HTML table of the last 500 rows, with all text escaped."""
    if len(rows) > _MAX_ROWS:
        caption += f" (the last {_MAX_ROWS} of {len(rows):,} rows)"
    body = [_row("th", header)] if rows else []
    body += [_row("td", row) for row in rows[-_MAX_ROWS:]]
    # The classes stop Jupyter from typesetting the text between two dollar signs.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f'<caption style="caption-side:top;text-align:left;white-space:nowrap">{escape(caption)}'
        f"</caption>{''.join(body)}</table>"
    )


def _row(tag: str, cells: Iterable[object]) -> str:
    html = ""
    for cell in cells:
        text = str(cell)
        if len(text) > _MAX_CELL_CHARS:
            text = text[:_MAX_CELL_CHARS] + "…"
        html += f"<{tag} {_STYLE}>{escape(text)}</{tag}>"
    return f"<tr>{html}</tr>"


def pydantic_schema(kind: type) -> Any:
    """Return pydantic's schema for the pad class `kind`: it takes a pad, and dumps `to_dict()`."""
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
    """Make FastAPI, if it is loaded, encode the pad class `kind` as `to_dict()`.

    A route with no return type ignores the pydantic schema. It would take a pad, which has `keys`,
    for a mapping, and so fail or leave out the notes.
    """
    table = getattr(sys.modules.get("fastapi.encoders"), "ENCODERS_BY_TYPE", {})
    table.setdefault(kind, _to_dict)
