"""Reads rows of messages: whose they are, and in what order they were sent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._messages.formats import Remark, as_messages, field_in
from langchain_scratchpad._messages.reading import stated_time

Row = tuple[str, Any]
"""Its place in a file, and its JSON."""

_CHATS = ("threadid", "conversationid", "chatid")
_OWNERS = (("tenantid",), ("orgid",), ("accountid",), ("customerid",), ("userid", "user"))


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


def chat_in(row: object) -> str:
    """Return the id of a row's conversation or else of its session, which may hold several."""
    return _id_in(_holders(row), _CHATS) or _session_in(row)


def user_in(*rows: object) -> str:
    """Return whose a row is, such as `u1` or `shop/u1`, if it says."""
    holders = [each for row in rows for each in _holders(row)]
    return "/".join(filter(None, (_id_in(holders, names) for names in _OWNERS)))


def by_chat(rows: list[Row]) -> Iterator[tuple[str, str, list[Row]]]:
    """Yield each chat's id, its user and its rows. A row with no id goes with the one before."""
    chats: dict[str, list[Row]] = defaultdict(list)
    ids, latest = [], dict[str, str]()
    for _, value in rows:  # One that names only its session is of that session's latest chat.
        session = _session_in(value)
        ids.append(_id_in(_holders(value), _CHATS) or (session and latest.get(session, session)))
        latest[session] = ids[-1]
    chat = next(filter(None, ids), "")
    for own, row in zip(ids, rows, strict=True):
        chats[chat := own or chat].append(row)
    for chat, group in chats.items():
        for user, some in _by_user(group).items():
            yield chat, user, some


def _by_user(rows: list[Row]) -> dict[str, list[Row]]:
    """Part the rows of users who have the same chat id. A reply may carry the id of a bot."""
    owners = [user_in(row) for _, row in rows]
    asking = [user for user, (_, row) in zip(owners, rows, strict=True) if _is_asked(row)]
    users = list(dict.fromkeys(filter(None, asking or owners)))
    if len(users) < 2:
        return {"".join(users): rows}
    parted: dict[str, list[Row]] = {user: [] for user in users}
    for user, row in zip(owners, rows, strict=True):
        if user not in parted:
            raise ScratchpadError(
                f"{row[0]}: the users {users[0]!r} and {users[1]!r} have the same chat id, and "
                "this row names neither. Give each row its user's id, or none in a group chat."
            )
        parted[user].append(row)
    return parted


def _session_in(row: object) -> str:
    return _id_in(_holders(row), ("sessionid",))


def _is_asked(row: object) -> bool:
    return str(field_in(row, "role", "type")).strip().lower() in ("user", "human")


def _holders(row: object) -> list[object]:
    """Return a row, and the parts of it in which apps and LangGraph put ids."""
    parts = row, field_in(row, "metadata"), field_in(field_in(row, "config"), "configurable")
    return list(filter(None, parts))


def _id_in(holders: list[object], names: Sequence[str]) -> str:
    for holder in holders:
        found = field_in(holder, *names)
        if isinstance(found, dict):  # A joined record, or MongoDB's id.
            found = _id_in([found], ("id", "$oid", "email", "username", "name")) or found or None
        if found is not None:
            return str(found)
    return ""
