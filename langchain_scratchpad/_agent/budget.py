"""Chooses what to show of a pad that is over its budget."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_scratchpad._core.text import key_entry, key_label, note_entry


class Selection(NamedTuple):
    """The entries to show, and how many are missing or cut."""

    entries: list[str]
    keys_left_out: int = 0
    notes_left_out: int = 0
    shortened: int = 0


class _Fitted(NamedTuple):
    text: str
    cost: int
    shortened: bool


def select(
    values: Mapping[str, Any], notes: Sequence[str], room: int, cost: Callable[[str], int]
) -> Selection:
    """Pick keyed values and the newest notes whose costs add up to at most `room`."""
    # An entry may take a quarter of the room, or half if everything else still fits.
    modest = _select(values, notes, room, room // 4, cost)
    if modest.keys_left_out or modest.notes_left_out:
        return modest
    roomy = _select(values, notes, room, room // 2, cost)
    return modest if roomy.keys_left_out or roomy.notes_left_out else roomy


def _select(
    values: Mapping[str, Any], notes: Sequence[str], room: int, cap: int, cost: Callable[[str], int]
) -> Selection:
    keys = {key: _fit_key(key, value, cap, cost) for key, value in values.items()}
    recent = _take((_fit_note(n, notes[n - 1], cap, cost) for n in range(len(notes), 0, -1)), room)
    # Keys may have all that the notes do not need, and half in any case. Small ones go first.
    by_size = sorted(keys, key=lambda key: (keys[key].cost, key))
    small = _take((keys[key] for key in by_size), max(room // 2, room - _total(recent)))
    recent = _take(recent, room - _total(small))
    shown = [keys[key] for key in sorted(by_size[: len(small)])] + recent[::-1]
    return Selection(
        [entry.text for entry in shown],
        len(values) - len(small),
        len(notes) - len(recent),
        sum(entry.shortened for entry in shown),
    )


def _total(entries: Iterable[_Fitted]) -> int:
    return sum(entry.cost for entry in entries)


def _take(entries: Iterable[_Fitted], room: int) -> list[_Fitted]:
    taken = []
    for entry in entries:
        if (room := room - entry.cost) < 0:
            break
        taken.append(entry)
    return taken


def _fit_note(number: int, text: str, cap: int, cost: Callable[[str], int]) -> _Fitted:
    whole = note_entry(number, text)
    if (size := cost(whole)) <= cap:  # Nearly always, and on every model call.
        return _Fitted(whole, size, False)
    return _fit(lambda size: note_entry(number, _cut(text, size)), len(text), cap, cost)


def _fit_key(key: str, value: Any, cap: int, cost: Callable[[str], int]) -> _Fitted:
    if isinstance(value, list) and value:
        whole = key_entry(key, value)
        if (size := cost(whole)) <= cap:
            return _Fitted(whole, size, False)
        items = [_cut(str(item), cap // 2) for item in value]  # One item must not hide the rest.

        def last_items(count: int) -> str:
            lines = key_entry(key, items[len(items) - count :])
            header = f"{key_label(key)}:"
            note = f" [{len(items) - count:,} earlier item(s) left out]"
            return lines if count == len(items) else header + note + lines.removeprefix(header)

        fitted = _fit(last_items, len(items), cap, cost)
        return fitted._replace(shortened=fitted.text != whole)
    text = str(value)
    return _fit(lambda size: key_entry(key, _cut(text, size)), len(text), cap, cost)


def _cut(text: str, size: int) -> str:
    return text if size >= len(text) else f"{text[:size]}… [{len(text) - size:,} more characters]"


def _fit(render: Callable[[int], str], full: int, cap: int, cost: Callable[[str], int]) -> _Fitted:
    """Render the largest size up to `full` that costs at most `cap`."""
    whole = _Fitted(text := render(full), cost(text), False)
    if whole.cost <= cap:
        return whole
    limit = 64  # Search upwards, so that a huge entry is not counted again and again.
    while limit < full and cost(render(limit)) <= cap:
        limit *= 2
    too_large = bisect_left(range(min(limit, full)), True, key=lambda n: cost(render(n)) > cap)
    cut = _Fitted(text := render(max(too_large - 1, 0)), cost(text), True)
    return cut if cut.cost < whole.cost else whole
