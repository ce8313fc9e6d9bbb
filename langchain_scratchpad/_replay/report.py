"""A replay's figures, and the size that they speak for."""

from collections.abc import Mapping
from typing import Any

from langchain_scratchpad._replay.figures import MEASURES, Figures

WHOLE = "whole history"
_SIZES = (2000, 4000, 8000, 16_000, 32_000)
_ENOUGH = 0.95  # Of each measure.
_WORTH_A_LOSS = 0.75  # The most that a size which keeps less may cost.
_NAMES = {
    "users_words": "the user's earlier words",
    "answered_reply": "the replies that the user answered",
    "latest_results": "the results that had just come in",
    "values": "the values that calls used",
}
_HEADER = ("", "Price", "No cache", "Largest", "Cuts", "User's words", "Reply", "Results", "Values")
_NO_WINDOW = "The whole history is cheaper here. Add a window only to stay within a model's limit."
_LEGEND = """\
Price: the input's, with a prompt cache, where the whole history is 1. No cache: the same without.
The trim slides at every call, as trim_messages does, so it seldom hits the cache.
Largest: the tokens in the largest request's messages.
In view: what the user had said, the reply that they answered, the results that had just come in,
and the ids, paths and names that the next call used.
Tokens are estimated, and the replies are the recorded ones."""


def sizes_for(largest: int) -> list[int]:
    """Return a few sizes that would cut a history of so many tokens."""
    return [size for size in _SIZES if size < largest][-3:] or [_SIZES[0]]


def summary(
    counts: Mapping[str, int], figures: Mapping[str, Figures], sizes: list[int]
) -> dict[str, Any]:
    """Return all that a replay found, as JSON."""
    whole = figures[WHOLE]

    def row(way: Figures) -> dict[str, Any]:
        shares = {name: way.in_view(name) for name in MEASURES}
        return {
            "priced_input": round(way.price),
            "price": round(way.price / whole.price, 3),
            "price_with_no_cache": round(way.sent / whole.sent, 3),
            "largest_request": way.largest,
            "in_view": {name: share and round(share, 3) for name, share in shares.items()},
        }

    windows = []
    for size in sizes:
        window, trim = figures[f"window={size}"], figures[f"trim to {size}"]
        windows.append({"window": size, **row(window), "cuts": window.cuts, "trim": row(trim)})
    best, advice = _advice(windows)
    line = best and f"ScratchpadMiddleware(window={best})"
    recommended = {"window": best, "line": line, "why": advice}
    return {**counts, "whole_history": row(whole), "windows": windows, "recommended": recommended}


def rows_of(found: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Return a summary's table, with its header."""

    def cells(name: str, row: Mapping[str, Any]) -> tuple[str, ...]:
        shares = ("-" if each is None else f"{each:.1%}" for each in row["in_view"].values())
        prices = f"{row['price']:.2f}", f"{row['price_with_no_cache']:.2f}"
        return name, *prices, f"{row['largest_request']:,}", str(row.get("cuts", "-")), *shares

    rows = [_HEADER, cells(WHOLE, found["whole_history"])]
    for each in found["windows"]:
        size = each["window"]
        rows += [cells(f"trim to {size}", each["trim"]), cells(f"window={size}", each)]
    return rows


def as_text(found: Mapping[str, Any]) -> str:
    """Return a summary for a terminal."""
    rows = rows_of(found)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
    above = "In view".center(sum(widths[-4:]) + 6, "-").rjust(len(table[0]))
    heading = "{conversations:,} conversation(s), {calls:,} model call(s)".format_map(found)
    line = found["recommended"]["line"]
    ending = [found["recommended"]["why"], *[f"\n    {line}"] * bool(line)]
    return "\n".join(
        [heading, "", above, *table, "", _LEGEND, *filter(None, [found.get("note")]), "", *ending]
    )


def _advice(windows: list[dict[str, Any]]) -> tuple[int | None, str]:
    """Choose the cheapest size that keeps enough in view, or else the one that keeps most."""
    cheaper = [row for row in windows if row["price"] < 1]
    if not cheaper:
        price, size = min((row["price_with_no_cache"], row["window"]) for row in windows)
        unless = f"\nIf your provider has no prompt cache, window={size} costs {price:.2f} of it."
        return None, _NO_WINDOW + unless * (price < 1)
    worthwhile = [
        row for row in cheaper if _least(row)[0] >= _ENOUGH or row["price"] <= _WORTH_A_LOSS
    ]
    if not worthwhile:
        return None, "Keep the whole history: these sizes save too little for what they leave out."
    best = max(worthwhile, key=lambda row: (min(_least(row)[0], _ENOUGH), -row["price"]))
    size, price, (share, name) = best["window"], best["price"], _least(best)
    advice = f"Recommended: {size:,} tokens, at {price:.2f} of the whole history's price."
    if share < _ENOUGH:
        advice += f"\nIt keeps only {share:.1%} of {_NAMES[name]} in view."
        advice += " A larger size may keep more." * (best is windows[-1])
    return size, advice


def _least(row: dict[str, Any]) -> tuple[float, str]:
    shares = ((share, name) for name, share in row["in_view"].items() if share is not None)
    return min(shares, default=(1, ""))
