"""Chooses and shortens the tool calls that a recap quotes, each with how it ended."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from langchain_scratchpad._messages.content import Event
from langchain_scratchpad._search.passages import (
    break_before,
    ends_within,
    line_around,
    troubles_in,
)
from langchain_scratchpad._text import by_text
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Group, Quote

# These go by the names that agents' tools and shell programs have. Any other call is an action.
_READ_TOOL = re.compile(
    r"(?:^|_)(?:read|view|grep|glob|ls|list|search|find|get|fetch)(?:_|$)(?!replace)"
)
_WRITES = re.compile(r"\bsed -i| >")
_READ_COMMAND = re.compile(
    r"(?:view|cat|head|tail|nl|ls|wc|find|grep|rg|awk|sed -n|git (?:diff|log|show))\b"
)
_COMMAND = re.compile(r"(?:^|, )(?:command|cmd)=(?:cd \S+ && )?(.*?)(?: 2>&1| \||$)", re.MULTILINE)
_COMMAND_WORDS = 3  # As in "npm run check".
QUESTION_LENGTHS = 4  # How many short texts a question to the user may fill.
_EDIT_TOOL = re.compile("edit|write|patch|replace|insert|create_file")
_PATH = re.compile(
    r"(?:^|(?<=, ))\w*(?:path|file|filename)=.+?(?=, \w+=|$)|^\*\*\* \w+ File: .+",
    re.MULTILINE | re.IGNORECASE,
)
# A subagent's tool has this name or, like no other tool, is asked in a sentence.
_SUBAGENT_TOOL = "task"
_BRIEF = re.compile(r"\w+=(?:[\w'(),-]+\.? ){5,}[^\n=|]*[.?]")


@dataclass(frozen=True)
class Step:
    """A tool's result, with its call if that may be quoted."""

    call: Event | None
    result: Event

    @cached_property
    def command(self) -> str:
        """For a shell's call, its first line without a `cd` before it or a pipe after it."""
        found = _COMMAND.search(self.call.text, 0, POLICY.short_chars) if self.call else None
        return found[1] if found else ""

    @property
    def paths(self) -> list[re.Match[str]]:
        return _paths_in(self.call.text) if self.call else []

    @cached_property
    def subject(self) -> str:
        """The call's path, command or arguments. A later call with the same supersedes this one."""
        if self.kind == "read" and self.paths and not self.command and "read" in self.result.tool:
            return self.paths[0][0]
        return self.command or (self.call or self.result).text

    @cached_property
    def kind(self) -> Literal["read", "edit", "report", "action"]:
        tool, arguments = self.result.tool.lower(), self.call.text if self.call else ""
        only_reads = all(map(_READ_COMMAND.match, re.split(" && (?!echo)", self.command)))
        if _READ_TOOL.search(tool) or (only_reads and not _WRITES.search(self.command)):
            return "read"
        if _EDIT_TOOL.search(tool) and self.paths:
            return "edit"
        is_asked = tool == _SUBAGENT_TOOL or _BRIEF.fullmatch(arguments[: 10 * POLICY.short_chars])
        return "report" if is_asked and self.result.outcome == "returned" else "action"

    @cached_property
    def has_failed(self) -> bool:
        """Whether the call failed. Many edit tools say so only in their result's first line."""
        opening = self.result.text[: POLICY.short_chars].partition("\n")[0]
        return self.result.outcome != "returned" or (
            self.kind == "edit" and bool(troubles_in(opening))
        )

    def line(self, reason: str) -> Group:
        """Return the call's start, or only an edit's paths, and how it ended."""
        return [*self.asked(reason), *self._ended(reason)]

    def asked(self, reason: str) -> list[Quote]:
        """Return the quotes of the call."""
        if self.call is None:
            return []
        text = self.call.text
        if self.result.by_user:
            ends = ends_within(text, QUESTION_LENGTHS * POLICY.short_chars)
            return [Quote(self.call, *each, reason) for each in ends]
        if self.kind == "edit":
            return [Quote(self.call, *each.span(), reason) for each in self.paths]
        end = len(text)
        if end > POLICY.short_chars:
            end = break_before(
                text, 0, text.find("\n", 0, POLICY.short_chars) + 1 or POLICY.short_chars
            )
        return [Quote(self.call, 0, end, reason)]

    def _ended(self, reason: str) -> list[Quote]:
        """Return a short result whole. Of a long one that is not a read, its errors and its end."""
        text, has_failed = self.result.text, self.has_failed
        if len(text) <= POLICY.short_chars * (1 + 2 * has_failed):
            return [Quote(self.result, 0, len(text), reason)]
        if self.kind in ("read", "edit") and not has_failed:
            return [Quote(self.result, 0, 0, reason)]
        troubles, end = sorted(troubles_in(text)), len(text.rstrip())
        # A verdict or an exit code stands on a short first line, or among the last few.
        first, last = line_around(text, 0, 0), line_around(text, end, end)
        tail = text.find("\n", end - POLICY.short_chars // 2, last[0]) + 1 or last[0]
        has_a_status = first[1] <= POLICY.short_chars // 8 or (has_failed and not troubles)
        stretches = [*[first] * has_a_status, *troubles[:2], *troubles[-1:], (tail, end)]
        return [Quote(self.result, *each, reason) for each in dict.fromkeys(stretches)]


def edits_in(steps: Sequence[Step]) -> Iterator[Group]:
    """Yield the latest edit of each path, and any that failed after it. The latest comes first."""
    done: set[str] = set()
    tried: set[str] = set()
    for step in reversed(steps):
        if step.kind == "edit":
            paths = {each[0] for each in step.paths}
            seen = tried if step.has_failed else done
            if not paths <= done | seen:
                yield step.line("edit")
            seen |= paths


def calls_in(steps: Sequence[Step], kind: str, concluded: int) -> Iterator[Group]:
    """Yield the latest call of a kind for each subject, taking turns by tool and outcome.

    So a run of like calls does not push out one payment. An earlier call of a tool comes too if it
    acted and its short result differs from the latest, as with a refund that was tried twice.

    Args:
        concluded: The position of the last reply that ended a turn. Of the steps before it, reads
            are left out unless they report trouble, and a shell command stands for all that start
            with the same words and ended the same way.
    """
    latest: dict[tuple[str, str], Step] = {}
    alike: dict[tuple[str, str, bool], Step] = {}
    chosen = []
    for step in reversed(steps):
        result, is_old = step.result, step.result.position < concluded
        if step.kind != kind or (is_old and kind == "read" and not _reports_trouble(result)):
            continue
        start = " ".join(step.command.split()[:_COMMAND_WORDS])
        later = latest.setdefault((result.tool, step.subject), step)
        if start and not _WRITES.search(step.command):
            is_bad = step.has_failed or bool(troubles_in(result.text))
            first = alike.setdefault((result.tool, start, is_bad), step)
            later = first if is_old and later is step else later
        is_brief = len(result.text) <= POLICY.short_chars and not _went_wrong(result)
        differs = kind == "action" and is_brief and not start and result.text != later.result.text
        if differs or (later is step and not result.outdated):
            chosen.append(step)
    return (step.line("call") for step in _in_turns(_in_turns(chosen, _program), _outcome))


@by_text
def _paths_in(arguments: str) -> list[re.Match[str]]:
    """Return a call's argument that is a path, or the line for each file of a patch."""
    found = list(_PATH.finditer(arguments))
    return [*found[:1], *(each for each in found[1:] if each[0].startswith("*"))]


def _went_wrong(result: Event) -> bool:
    return result.outcome != "returned" or _reports_trouble(result)


def _reports_trouble(result: Event) -> bool:
    """Tell whether a call went through, and its short result tells of a failure."""
    is_brief = result.outcome == "returned" and len(result.text) <= POLICY.short_chars
    return is_brief and bool(troubles_in(result.text))


def _outcome(step: Step) -> Hashable:
    return step.result.tool, _went_wrong(step.result)


def _program(step: Step) -> Hashable:
    return _outcome(step), *step.command.split()[:2]


def _in_turns(steps: Sequence[Step], key: Callable[[Step], Hashable]) -> list[Step]:
    """Return the first step of each key, then the second of each, and so on."""
    seen: Counter[Hashable] = Counter()

    def turn(step: Step) -> int:
        seen[group := key(step)] += 1
        return seen[group]

    return sorted(steps, key=turn)
