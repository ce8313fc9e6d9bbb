"""When a message was sent, if anything says so."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._transcript.metadata import PAD_FIELD, WINDOW_FIELD
from langchain_scratchpad._transcript.reading import REPLIES, RESULTS

CLOCK_FIX = 'Write `clock=lambda: datetime.now(ZoneInfo("Europe/Paris"))`.'
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_PER_SECOND = (1, 10**3, 10**6, 10**9)
_LATEST_SECONDS = 10**10  # The year 2286. As milliseconds, it would be April 1970.


class Search(NamedTuple):
    """What the search tool was asked for: some words, within a period. Each may be left out."""

    query: str
    after: datetime | None = None
    before: datetime | None = None

    def covers(self, time: datetime | None, now: datetime | None) -> bool:
        """Tell whether a time is in the period. One without a zone is in that of `now`."""
        if time is None:
            return not (self.after or self.before)
        zone = now.tzinfo if now else UTC
        first, at, end = (
            each if each.tzinfo else each.replace(tzinfo=zone)
            for each in (self.after or time, time, self.before or time)
        )
        return first <= at and (self.before is None or at < end)


def time_now(clock: Callable[[], datetime] | None, messages: Sequence[BaseMessage]) -> datetime:
    """Return the time of a request."""
    if clock is None:
        now = (stated_time(messages[-1]) if messages else None) or datetime.now(UTC)
        now = now if now.tzinfo else now.replace(tzinfo=UTC)
    elif not isinstance(now := clock(), datetime):
        raise ScratchpadError(f"clock returned a {type(now).__name__}. {CLOCK_FIX}")
    return (now if now.tzinfo else now.astimezone()).replace(microsecond=0)


def time_of(messages: Sequence[BaseMessage], position: int) -> datetime | None:
    """Return a message's own time or, failing that, the time in the record of the reply to it."""
    if stated := stated_time(messages[position]):
        return stated
    if messages[position].type not in REPLIES:
        position += 1
        while position < len(messages) and messages[position].type in RESULTS:
            position += 1
    if position == len(messages) or messages[position].type not in REPLIES:
        return None
    for field, record in messages[position].response_metadata.items():
        is_a_record = isinstance(record, dict) and str(field).startswith((PAD_FIELD, WINDOW_FIELD))
        if is_a_record and (recorded := as_time(record.get("at"))):
            return recorded
    return None


def stated_time(message: BaseMessage) -> datetime | None:
    """Return a message's `created_at`."""
    stated = as_time(message.response_metadata.get("created_at"))
    return stated or as_time(message.additional_kwargs.get("created_at"))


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


def day_of(time: datetime, now: datetime) -> date:
    """Return a time's day in the zone of `now`. One without a zone is taken to be there."""
    return (time.astimezone(now.tzinfo) if time.tzinfo else time).date()


def as_text(day: date) -> str:
    """Return a day as a model is told it, whatever the locale."""
    return f"{_WEEKDAYS[day.weekday()]} {day.isoformat()}"
