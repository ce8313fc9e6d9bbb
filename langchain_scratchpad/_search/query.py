"""What a search asks for: some words, and a period of time."""

from datetime import UTC, datetime
from typing import NamedTuple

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
