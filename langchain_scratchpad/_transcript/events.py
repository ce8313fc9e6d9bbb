"""An event: who said or did what, in which message."""

import re
from datetime import datetime
from typing import Literal, NamedTuple

from langchain_scratchpad._text.escape import as_read

Kind = Literal["user", "assistant", "call", "result", "notice"]
Outcome = Literal["returned", "failed", "edited", "answered", "rejected"]
"""How a call ended. The last three are a reviewer's doing."""

PAST = -(10**9)  # The position of the first event from another conversation.
TO_DO_TOOL, ASKING_TOOL = "write_todos", "ask_user"
_OUTDATED = " (outdated: it ran again later)"
_CALLS = {
    "edited": "a reviewer changed the call, and {tool} ran with",
    "answered": "{who} asked for {tool}, which did not run",
}
_RESULTS = {
    "failed": "{tool} failed",
    "answered": "a reviewer answered in place of {tool}",
    "rejected": "a reviewer rejected a call of {tool}, so it did not run",
}
_ANSWERS = {
    "answered": "user (in place of {tool})",
    "rejected": "user (rejecting a call of {tool}, which did not run)",
}


class Origin(NamedTuple):
    """A stored turn of another conversation."""

    conversation: str
    turn: str
    time: datetime | None


class Event(NamedTuple):
    """A message's text, or one of its tool calls."""

    position: int
    part: int
    """0 for the text, and from 1 for the calls."""

    kind: Kind
    text: str

    name: str = ""
    """The user's name, another agent's, or where a notice is from."""

    files: str = ""
    """What the user sent beside the text."""

    tool: str = ""
    outcome: Outcome = "returned"

    result_at: int = 0
    """For a call, the position of its result."""

    lasts: bool = False
    """Whether it is meant for the rest of the conversation, as a summary or a skill is."""

    outdated: bool = False
    """For a result, whether the same call has run again since."""

    origin: Origin | None = None
    """If it is from another conversation. `position` then counts from `PAST`, `part` in a turn."""

    by_user: bool = False
    """For a result, whether it is the user's answer to a tool, or their reason for a rejection."""

    @property
    def is_the_users(self) -> bool:
        return self.kind == "user" or self.by_user

    @property
    def order(self) -> tuple[int, bool]:
        """What sorts events by time, with each call just before its result."""
        return self.result_at or self.position, not self.result_at

    @property
    def speaker(self) -> str:
        """Its label in a quote. Only that of the user, in this conversation, starts with "user"."""
        name = as_a_word(self.name)
        if self.kind == "user":
            who = f"user {name}".strip()
            who = f"the {who} wrote" if self.origin else who
            return f"{who} (sent {self.files})" if self.files else who
        if self.kind == "notice":
            return f"notice from {name}" if name else "notice"
        who, tool = f"agent {name}" if name else "you", as_a_word(self.tool) or "a tool"
        if self.kind == "assistant":
            return f"{who} replied" if self.origin else who
        if self.kind == "call":
            return _CALLS.get(self.outcome, "{who} called {tool}").format(who=who, tool=tool)
        if self.by_user:
            return _ANSWERS.get(self.outcome, "user (answering {tool})").format(tool=tool)
        if not tool.isascii() or as_read(tool).strip("_.-").startswith("user"):
            tool = f"the tool {tool}"
        label = _RESULTS.get(self.outcome, "{tool} returned").format(tool=tool)
        return label + _OUTDATED * self.outdated

    @property
    def ending(self) -> str:
        """A result's label on the line of its call."""
        return self.outcome + _OUTDATED * self.outdated


def as_a_word(name: str) -> str:
    """Return a name in a form that cannot break out of a label."""
    return name and re.sub(r"[^\w.-]", "_", name[:64])
