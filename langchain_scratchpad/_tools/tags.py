"""What a tool's reply means to us, which its metadata says, and not its words.

Replies stored under format version 1 have no tags. Their wording is kept here, and only here.
"""

from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._pad_view.record import read_receipt
from langchain_scratchpad._text.measure import digest

_NUMBERING = "scratchpad_numbering:"
_UNTAGGED_WRITES = ("Saved", "Updated ", "Revised note ", "Deleted ")


def numbering_tag(notes: Sequence[Entry], state_key: str) -> dict[str, Any]:
    """Return the `response_metadata` that says which notes a model's numbers stood for."""
    ids = digest([note.id for note in notes])
    return {_NUMBERING + state_key: {"v": 1, "count": len(notes), "ids": ids}}


def was_renumbered(messages: Sequence[BaseMessage], notes: Sequence[Entry], state_key: str) -> bool:
    """Tell whether someone else has moved the notes since the model was shown them."""
    reply = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    tag = reply.response_metadata.get(_NUMBERING + state_key) if reply else None
    if not isinstance(tag, dict) or tag.get("v") != 1 or not isinstance(tag.get("count"), int):
        return False
    return tag not in numbering_tag(notes[: tag["count"]], state_key).values()


def confirms_a_write(message: BaseMessage, state_key: str, tool_names: Collection[str]) -> bool:
    """Tell whether a message is the reply to a write or an edit of one pad that succeeded."""
    if not isinstance(message, ToolMessage):
        return False
    if read_receipt(message, state_key):
        return True
    return message.name in tool_names and message.text.startswith(_UNTAGGED_WRITES)
