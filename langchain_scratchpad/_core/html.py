"""Tables for Jupyter."""

from collections.abc import Iterable, Sequence
from html import escape

_MAX_ROWS = 500
_MAX_CELL_CHARS = 2000
_STYLE = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'


def table(caption: str, header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    """Return an escaped table of the last rows."""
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
    texts = (str(cell) for cell in cells)
    short = (text[:_MAX_CELL_CHARS] + "…" * (len(text) > _MAX_CELL_CHARS) for text in texts)
    return "<tr>" + "".join(f"<{tag} {_STYLE}>{escape(text)}</{tag}>" for text in short) + "</tr>"
