"""`ScratchpadHistory`: a pad's changes as a list, as a log file and as a table."""

from typing import Self

from langchain_scratchpad._crdt.operations import KEY_ACTIONS, VALUELESS_ACTIONS
from langchain_scratchpad._files.log import Log, ScratchpadChange, fields_of, to_line
from langchain_scratchpad._files.snapshot import PathLike, as_path, write_atomically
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
        Log(as_path(path)).read(history.append)
        return history

    def save(self, path: PathLike) -> None:
        """Write the changes as a log for `Scratchpad.replay`, replacing the file atomically.

        Example:
            >>> _ = Scratchpad("pad.jsonl").add_note("Gate 12.")
            >>> ScratchpadHistory.load("pad.jsonl").save("copy.jsonl")
            >>> Scratchpad.replay("copy.jsonl").notes
            ['Gate 12.']
        """
        text = "".join(to_line(fields_of(change)) for change in self)
        write_atomically(as_path(path), text.encode())

    def _repr_html_(self) -> str:
        return table(f"{len(self):,} change(s)", COLUMNS, [cells(each) for each in self])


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
