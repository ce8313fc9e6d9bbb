"""`ScratchpadHistory`: a pad's changes as a list, as a log file and as a table."""

from typing import Any, Self

from langchain_scratchpad import _files
from langchain_scratchpad._crdt.operations import KEY_ACTIONS, VALUELESS_ACTIONS, Change
from langchain_scratchpad._files import PathLike, ScratchpadChange, as_path
from langchain_scratchpad._pad.entries import key_label, table

COLUMNS = ("time (UTC)", "step", "by", "change", "value")


class ScratchpadHistory(list[ScratchpadChange]):
    """A list of changes, oldest first, from a log or from `ScratchpadSaver.history`.

    Example:
        >>> _ = Scratchpad("pad.jsonl").set("gate", 12).add_note("Boards early.")
        >>> [change.op for change in ScratchpadHistory.load("pad.jsonl")]
        ['set', 'add_note']
    """

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the changes in a log, which is left as it is.

        Example:
            >>> _ = Scratchpad("pad.jsonl").increment("visits")
            >>> len(ScratchpadHistory.load("pad.jsonl"))
            1
        """
        history = cls()
        _files.Log(as_path(path)).read(history.append)
        return history

    def save(self, path: PathLike) -> None:
        """Write the changes as a log for `Scratchpad.replay`, replacing the file atomically.

        Example:
            >>> _ = Scratchpad("pad.jsonl").add_note("Gate 12.")
            >>> ScratchpadHistory.load("pad.jsonl").save("copy.jsonl")
            >>> Scratchpad.replay("copy.jsonl").notes
            ['Gate 12.']
        """
        text = "".join(_files.to_line(exported_fields(change)) for change in self)
        _files.write_atomically(as_path(path), text.encode())

    def _repr_html_(self) -> str:
        return table(f"{len(self):,} change(s)", COLUMNS, [cells(each) for each in self])


def exported_fields(dated: ScratchpadChange) -> dict[str, Any]:
    """Return the JSON object that an exported log holds for a change."""
    change = Change(dated.op, dated.key, dated.value, dated.number)
    fields = _files.line_fields(dated.time.timestamp(), change)
    for name in ("step", *_files.SOURCE_FIELDS):
        if getattr(dated, name) is not None:
            fields[name] = getattr(dated, name)
    return fields


def cells(change: ScratchpadChange) -> tuple[str, ...]:
    """Return a change as a person reads it, in the order of `COLUMNS`."""
    target = key_label(change.key) if change.op in KEY_ACTIONS else str(change.number or "")
    return (
        f"{change.time:%Y-%m-%d %H:%M:%S}",
        str(change.step),
        change.tool or change.node or "",
        f"{change.op} {target}".rstrip(),
        "" if change.op in VALUELESS_ACTIONS else str(change.value),
    )
