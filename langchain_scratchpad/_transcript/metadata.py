"""What a message keeps for us in its `response_metadata`, which no provider is sent."""

from typing import Any, TypeVar

from langchain_core.messages import BaseMessage

_Message = TypeVar("_Message", bound=BaseMessage)
PAD_FIELD = "scratchpad:"  # With a state key, the field of that pad's record or receipt.


def with_metadata(message: _Message, added: dict[str, Any], **fields: Any) -> _Message:
    """Return a copy of a message with more metadata, and any other `fields` replaced."""
    metadata = {**message.response_metadata, **added}
    return message.model_copy(update={"response_metadata": metadata, **fields})


def without_metadata(message: _Message, name: str, **fields: Any) -> _Message:
    """Return a copy of a message without one field of its metadata."""
    metadata = {key: value for key, value in message.response_metadata.items() if key != name}
    return message.model_copy(update={"response_metadata": metadata, **fields})


def has_receipt(result: BaseMessage) -> bool:
    """Tell whether a tool's result is the reply to a change of any pad."""
    return any(str(name).startswith(PAD_FIELD) for name in result.response_metadata)
