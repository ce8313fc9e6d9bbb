"""Opens pads, histories and errors that were pickled under version 1's names."""

# ruff: noqa: F401 - Only pickles use what is imported here.
import sys
from collections import namedtuple

from langchain_scratchpad._crdt.writer import Writer as Ledger
from langchain_scratchpad._errors import FileError, FormatError, MissingFileError, ScratchpadError
from langchain_scratchpad._files import Log, ScratchpadChange
from langchain_scratchpad._pad.history import ScratchpadHistory
from langchain_scratchpad._pad.scratchpad import Scratchpad


class View:
    """Takes a stored view, which is then dropped: a writer folds its operations again."""


Entry = View
Item = namedtuple("Item", ["source", "offset", "value"])  # Part of a stored view.

for _module in ("change", "errors", "files", "fold", "history", "ledger", "log", "pad"):
    sys.modules[f"{__name__}.{_module}"] = sys.modules[__name__]
