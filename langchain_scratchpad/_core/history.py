"""`ScratchpadHistory`."""

from typing import Self

from langchain_scratchpad._core.change import VALUELESS_OPS, ScratchpadChange, to_line, to_record
from langchain_scratchpad._core.files import PathLike, as_path, write_atomically
from langchain_scratchpad._core.log import Log
from langchain_scratchpad._core.text import key_label


class ScratchpadHistory(list[ScratchpadChange]):
    """A list of changes, oldest first, from a log or from `ScratchpadSaver.history`."""

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the changes in a log, which is left as it is."""
        history = cls()
        Log(as_path(path)).read(history.append)
        return history

    def save(self, path: PathLike) -> None:
        """Write the changes as a log for `Scratchpad.replay`, replacing the file atomically."""
        write_atomically(as_path(path), "".join(to_line(to_record(each)) for each in self).encode())

    def _repr_html_(self) -> str:
        from langchain_scratchpad._core.html import table

        return table(f"{len(self):,} change(s)", COLUMNS, [cells(each) for each in self])


COLUMNS = ("time (UTC)", "step", "by", "change", "value")


def cells(change: ScratchpadChange) -> tuple[str, ...]:
    """Return a change as a person reads it, in the order of `COLUMNS`."""
    keyed = not (change.op == "clear" or change.op.endswith("_note"))
    target = key_label(change.key) if keyed else str(change.number or "")
    return (
        f"{change.time:%Y-%m-%d %H:%M:%S}",
        str(change.step),
        change.tool or change.node or "",
        f"{change.op} {target}".rstrip(),
        "" if change.op in VALUELESS_OPS else str(change.value),
    )
