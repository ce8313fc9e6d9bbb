"""A message's metadata, which no provider is sent: our own fields, and times."""

import re
from datetime import UTC, datetime
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage

_Message = TypeVar("_Message", bound=BaseMessage)
PAD_FIELD = "scratchpad:"  # With a state key, the field of that pad's record or receipt.
WINDOW_FIELD = "scratchpad_window"  # The field of a wrapped model's record.
_PER_SECOND = (1, 10**3, 10**6, 10**9)
_LATEST_SECONDS = 10**10  # The year 2286. As milliseconds, it would be April 1970.
# How a reply that quotes a pad starts, for those that were stored with no mark or have lost it.
_UNMARKED = re.compile(
    r"(?:Your scratchpad notes|Matches, best first|The best \d+ of \d+ matches"
    r"(?: in earlier messages, oldest first)?):\n|Saved\. You now have "
)


def with_metadata(message: _Message, added: dict[str, Any], **fields: Any) -> _Message:
    """Return a copy of a message with more metadata, and any other `fields` replaced."""
    metadata = {**message.response_metadata, **added}
    return message.model_copy(update={"response_metadata": metadata, **fields})


def without_metadata(message: _Message, name: str, **fields: Any) -> _Message:
    """Return a copy of a message without one field of its metadata."""
    metadata = {key: value for key, value in message.response_metadata.items() if key != name}
    return message.model_copy(update={"response_metadata": metadata, **fields})


def marked_as_the_pads(result: _Message, state_key: str) -> _Message:
    """Return a reply of one of the pad's tools, marked so that `is_the_pads` knows it."""
    return with_metadata(result, {PAD_FIELD + state_key: {"v": 1}, **result.response_metadata})


def is_the_pads(result: BaseMessage) -> bool:
    """Tell whether a result is from a tool of any pad, whichever tools the model has now."""
    if any(str(name).startswith(PAD_FIELD) for name in result.response_metadata):
        return True
    return isinstance(result.content, str) and _UNMARKED.match(result.content) is not None


def as_time(value: object) -> datetime | None:
    """Read ISO text, or epoch time in any unit. Years that cannot be a message's are no time."""
    try:
        if isinstance(value, str):
            text = value.strip().replace(" UTC", "Z")
            is_epoch = len(text.partition(".")[0]) > 8 and text.replace(".", "", 1).isdecimal()
            value = float(text) if is_epoch else datetime.fromisoformat(text)
        if isinstance(value, int | float) and value > 1:
            seconds = (value / unit for unit in _PER_SECOND if value / unit < _LATEST_SECONDS)
            value = datetime.fromtimestamp(next(seconds, value), UTC)
    except (OSError, OverflowError, ValueError):
        return None
    return value if isinstance(value, datetime) and 1900 < value.year < 3000 else None
