"""Markdown tables."""

from collections.abc import Iterable, Sequence


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a heading and a table, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def share_with_interval(right: int, total: int) -> str:
    """Return a count with its 95% Wilson interval."""
    if not total:
        return "0 of 0"
    z, share = 1.96, right / total
    middle = (share + z**2 / (2 * total)) / (1 + z**2 / total)
    spread = z * (share * (1 - share) / total + z**2 / (4 * total**2)) ** 0.5 / (1 + z**2 / total)
    return f"{right} of {total} ({max(middle - spread, 0):.0%} to {middle + spread:.0%})"
