"""The name under which earlier releases pickled a history's changes."""

from langchain_scratchpad._files.log import ScratchpadChange

__all__ = ["ScratchpadChange"]
