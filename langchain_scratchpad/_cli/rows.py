"""Reads rows of messages: whose they are, and in what order they were sent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._transcript.formats import Remark, as_messages
from langchain_scratchpad._transcript.times import stated_time

Row = tuple[str, Any]
"""Its place in a file, and its JSON."""


class _Read(NamedTuple):
    messages: list[AnyMessage]
    role: str
    seconds: float | None


@dataclass
class Reader:
    """Reads one file's rows. A row that a log repeats in every request is converted once."""

    remark: Remark
    _known: dict[str, _Read] = field(default_factory=dict)

    def in_order(self, rows: Sequence[Row]) -> list[AnyMessage]:
        """Return the messages of some rows, turned round if their times show the latest first."""
        read = [(row, self._read([row])) for row in rows]
        times = [(place, each.seconds) for (place, _), each in read if each.seconds]
        steps = [(place, new - old) for (_, old), (place, new) in pairwise(times) if new != old]
        back = [place for place, step in steps if step < 0]
        is_falling = len(back) == len(steps) > 0 and 2 * len(times) > len(rows)
        # A reply's clock may be behind the user's, so the roles have a say unless every row agrees.
        ends = [each.role for _, each in (*read[:1], *read[-1:])]
        if is_falling and (ends != ["human", "ai"] or len(back) == len(rows) - 1 > 1):
            read.reverse()
        elif back:
            late = "its time is before that of the one above, but the file's order is kept"
            self.remark(back[0], late)
        messages: list[AnyMessage] = []
        for is_a_reply, group in groupby(read, lambda pair: pair[1].role == "ai"):
            some, parts = zip(*group, strict=True)
            # The Responses API has a row for each part of a reply.
            for each in [self._read(some)] if is_a_reply and len(some) > 1 else parts:
                messages += each.messages
        return messages

    def _read(self, rows: Sequence[Row]) -> _Read:
        places, values = zip(*rows, strict=True)
        if (key := repr(values)) not in self._known:
            messages = as_messages(values, places, self.remark)
            time = stated_time(messages[0]) if messages else None
            role = messages[0].type if messages else "ai"  # What is left out parts no reply.
            self._known[key] = _Read(messages, role, time.timestamp() if time else None)
        return self._known[key]
