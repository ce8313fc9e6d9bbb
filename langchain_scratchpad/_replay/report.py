"""A replay's figures, what each size lost, and the size that they speak for."""

import json
import textwrap
from collections.abc import Iterable, Mapping
from itertools import groupby, islice
from typing import Any, Literal

from langchain_scratchpad._replay.figures import MEASURES, Figures

Size = int | Literal["auto"]
Row = Mapping[str, Any]
WHOLE = "whole history"
COLUMNS = {
    "Price": "The input's price with Claude's prompt cache, where the whole history is 1.",
    "No cache": "The same, for a model that has no cache.",
    "Largest": "The tokens of the largest request, with the system prompt and tools.",
    "Cuts": "How often the window dropped old messages. Each cut writes the cache anew.",
    "User's words": "The share in view of what the user had said before.",
    "Reply": "The share in view of the reply that the user was answering.",
    "Results": "The share in view of the tool results that had just come in.",
    "Values": "The share in view of the earlier ids, paths and names that the next call used.",
}
METHOD = (
    "The trim slides at every call, as trim_messages does, so it seldom hits the cache. "
    "Tokens are estimated, and the replies are the recorded ones."
)
KINDS = {
    "values": "value",
    "latest_results": "result",
    "answered_reply": "reply",
    "users_words": "user's words",
}
"""The kinds of loss. Those that a call surely needed come first."""

_SIZES = (2000, 4000, 8000, 16_000, 32_000)
_ENOUGH = 0.95  # Of each measure.
_WORTH_A_LOSS = 0.75  # The most that a size which keeps less may cost.
_MARGIN = 0.05  # Of the price. A smaller gain is within the error of estimated tokens.
_NAMES = {
    "users_words": "the user's earlier words",
    "answered_reply": "the replies that the user answered",
    "latest_results": "the results that had just come in",
    "values": "the values that calls used",
}
_NO_WINDOW = "The whole history is cheaper here. Add a window only to stay within a model's limit."
_NOT_WORTH_IT = "Keep the whole history: these sizes save too little for what they leave out."
_PRINTED_OF_A_KIND = 3
_WIDTH = 100


def sizes_for(largest: int) -> list[Size]:
    """Return `"auto"`, and a few sizes that would cut a history of so many tokens."""
    return [*([size for size in _SIZES if size < largest][-3:] or _SIZES[:1]), "auto"]


def in_order(sizes: Iterable[Size]) -> list[Size]:
    """Return each size once, from the smallest to `"auto"`."""
    return sorted(set(sizes), key=lambda size: (size == "auto", size))


def summary(
    counts: Mapping[str, int], figures: Mapping[str, Figures], sizes: list[Size]
) -> dict[str, Any]:
    """Return all that a replay found, as JSON."""
    whole = figures[WHOLE]

    def row(way: Figures) -> dict[str, Any]:
        shares = {name: way.in_view(name) for name in MEASURES}
        return {
            "priced_input": round(way.price),
            "price": round(way.price / whole.price, 3),
            "price_with_no_cache": round(way.sent / whole.sent, 3),
            "largest_request": way.largest_sent,
            "in_view": {name: _rounded(share) for name, share in shares.items()},
        }

    windows = []
    for size in sizes:
        window, trim = figures[f"window={size}"], figures.get(f"trim to {size}")
        losses = sorted(window.losses.values(), key=lambda loss: list(KINDS).index(loss["measure"]))
        own = {"cuts": window.cuts, "trim": trim and row(trim), "losses": losses}
        windows.append({"window": size, **row(window), **own})
    recommended = _advice(windows)
    return {**counts, "whole_history": row(whole), "windows": windows, "recommended": recommended}


def rows_of(found: Row) -> list[tuple[str, ...]]:
    """Return a summary's table, with its header."""

    def cells(name: str, row: Row) -> tuple[str, ...]:
        shares = ("-" if each is None else f"{each:.1%}" for each in row["in_view"].values())
        prices = f"{row['price']:.2f}", f"{row['price_with_no_cache']:.2f}"
        return name, *prices, f"{row['largest_request']:,}", str(row.get("cuts", "-")), *shares

    rows = [("", *COLUMNS), cells(WHOLE, found["whole_history"])]
    for each in found["windows"]:
        rows += [cells(f"trim to {each['window']}", each["trim"])] if each["trim"] else []
        rows.append(cells(f"window={each['window']}", each))
    return rows


def as_text(found: Row) -> str:
    """Return a summary for a terminal."""
    rows, advice = rows_of(found), found["recommended"]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
    above = "In view".center(sum(widths[-4:]) + 6, "-").rjust(len(table[0]))
    parts = [
        ["{conversations:,} conversation(s), {calls:,} model call(s)".format_map(found)],
        [above, *table],
        [f"{name:14}{meaning}" for name, meaning in COLUMNS.items()],
        textwrap.wrap(f"{METHOD} {found.get('note', '')}", _WIDTH),
        *(_losses(each) for each in found["windows"] if each["window"] == advice["window"]),
        textwrap.wrap(found.get("warning", ""), _WIDTH, break_on_hyphens=False),
        [advice["why"]],
        [f"    {advice['line']}"] if advice["line"] else [],
        [advice["tip"]] if advice["tip"] else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _rounded(share: float | None) -> float | None:
    """Keep 100% for a way that lost nothing."""
    return share and (min(round(share, 3), 0.999) if share < 1 else 1.0)


def _losses(row: Row) -> list[str]:
    lines = [
        f"  {KINDS[loss['measure']]} {loss['text'][:50]!r}, at call {loss['call']} "
        f"of {loss['conversation']!r}"
        for _, some in groupby(row["losses"], lambda loss: loss["measure"])
        for loss in islice(some, _PRINTED_OF_A_KIND)
    ]
    more = len(row["losses"]) - len(lines)
    rest = [f"  and {more:,} more, which --html and --json list"] * bool(more)
    return [f"Out of view with window={row['window']}:", *lines, *rest] if lines else []


def _advice(windows: list[dict[str, Any]]) -> dict[str, Any]:
    lines = [_NOT_WORTH_IT if any(row["price"] < 1 for row in windows) else _NO_WINDOW]
    if best := _best(windows, "price"):
        size = '"auto"' if best["window"] == "auto" else f"{best['window']:,} tokens"
        lines = [f"Recommended: {size}, at {best['price']:.2f} of the whole history's price."]
        lines += _caveat(best)
    tips = []
    if (uncached := _best(windows, "price_with_no_cache")) and uncached is not best:
        form = "If your model has no prompt cache, window={window} costs {price_with_no_cache:.2f}."
        tips = [form.format_map(uncached), *_caveat(uncached)]
    line = best and f"ScratchpadMiddleware(window={json.dumps(best['window'])})"
    why, tip = "\n".join(lines), " ".join(tips) or None
    return {"window": best and best["window"], "line": line, "why": why, "tip": tip}


def _best(windows: list[dict[str, Any]], price: str) -> dict[str, Any] | None:
    """Choose the cheapest size that keeps enough in view, or else the one that keeps most.

    Any size must save a larger share of the price than it loses of a measure.
    """
    worthwhile = [
        row
        for row in windows
        if row[price] <= _least(row)[0] - _MARGIN
        and (_least(row)[0] >= _ENOUGH or row[price] <= _WORTH_A_LOSS)
    ]
    return max(
        worthwhile, key=lambda row: (min(_least(row)[0], _ENOUGH), -row[price]), default=None
    )


def _caveat(row: Row) -> list[str]:
    share, name = _least(row)
    return [f"It keeps only {share:.1%} of {_NAMES[name]} in view."] if share < _ENOUGH else []


def _least(row: Row) -> tuple[float, str]:
    shares = ((share, name) for name, share in row["in_view"].items() if share is not None)
    return min(shares, default=(1, ""))
