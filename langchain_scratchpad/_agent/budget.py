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
    # No entry may take more than half of the room, or a quarter if others would not fit then.
    for cap in (room // 2, room // 4):
        keys = {key: _fit_key(key, value, cap, cost) for key, value in values.items()}
        newest = (_fit_note(n, notes[n - 1], cap, cost) for n in range(len(notes), 0, -1))
        recent = _take(newest, room)
        # Keys may have all that the notes do not need, and half in any case. Small ones go first.
        key_room = max(room // 2, room - _total(recent))
        by_size = sorted(keys, key=lambda key: (keys[key].cost, key))
        kept = by_size[: len(_take((keys[key] for key in by_size), key_room))]
        shown = [keys[key] for key in sorted(kept)]
        recent = _take(recent, room - _total(shown))
        shown += reversed(recent)
        shortened = sum(entry.shortened for entry in shown)
        if len(shown) == len(values) + len(notes):
            break
    return Selection(
        [entry.text for entry in shown],
        len(values) - len(kept),
        len(notes) - len(recent),
        shortened,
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
    return _fit(lambda size: note_entry(number, _cut(text, size)), len(text), cap, cost)


def _fit_key(key: str, value: Any, cap: int, cost: Callable[[str], int]) -> _Fitted:
    if isinstance(value, list) and value:

        def last_items(count: int) -> str:
            lines = key_entry(key, value[len(value) - count :])
            header = f"{key_label(key)}:"
            note = f" [{len(value) - count:,} earlier item(s) left out]"
            return lines if count == len(value) else header + note + lines.removeprefix(header)

        return _fit(last_items, len(value), cap, cost)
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
