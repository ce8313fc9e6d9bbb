"""Splits a history into turns, and reads each into what is stored of it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import pairwise
from typing import Literal, TypeVar

from langchain_core.messages import AnyMessage, BaseMessage
from pydantic import BaseModel, ValidationError

from langchain_scratchpad._conversations.items import Entry, Head, Line, Tombstone
from langchain_scratchpad._text.measure import digest
from langchain_scratchpad._transcript.blocks import is_question
from langchain_scratchpad._transcript.events import TO_DO_TOOL, Event
from langchain_scratchpad._transcript.metadata import with_metadata
from langchain_scratchpad._transcript.transcript import Transcript

MARK_FIELD = "scratchpad_turn:"  # With a state key.
_MAX_STEP_CHARS = 8000
_MAX_UNSAVED = 5  # How many turns in a row the store may have missed.
_Message = TypeVar("_Message", bound=BaseMessage)


class Mark(BaseModel):
    """What a reply keeps of the conversation that it was made in. It holds no text."""

    v: Literal[1]
    owner: str

    turn: str
    """Its turn's key, which a summary may take out of the history."""

    id: str = ""
    """The conversation's, where there is no thread."""

    era: str = ""

    first: bool = False
    """Whether the store had no earlier turn of this history."""

    after_forgotten: bool = False
    """Whether this history, which has no id, has turns of a conversation that was forgotten."""

    replaces: bool = False
    """Whether this history was forked from before all the stored turns of its thread."""

    altered: bool = False
    """Whether earlier middleware had changed the request's messages."""

    unsaved: bool = False
    """Whether saving a first turn failed. Without this, it would seem to have been erased."""

    unseen: bool = False
    """Whether the turn ended with no reply of the model's, as when a guard refused it."""

    def on(self, reply: _Message, field: str) -> _Message:
        """Return a reply with this mark."""
        return with_metadata(reply, {field: self.model_dump(exclude_defaults=True)})


def _mark_of(message: BaseMessage, field: str) -> Mark | None:
    """Return a reply's mark. A damaged one counts as absent."""
    with suppress(ValidationError):
        if field in message.response_metadata:
            return Mark.model_validate(message.response_metadata[field])
    return None


@dataclass
class Turn:
    """A user's message and all that followed it, up to their next."""

    transcript: Transcript
    positions: range
    events: list[Event]
    field: str

    @cached_property
    def key(self) -> str:
        first = self.positions[0]
        return digest(self.transcript.messages[first].id or [first, self.words])

    @cached_property
    def words(self) -> str:
        """What tells the turn when its messages come back with other ids."""
        asked = next((each.text for each in self.events if each.kind == "user"), "")
        replies = (each.text for each in reversed(self.events) if each.kind == "assistant")
        return "-".join(digest(each.strip())[:8] for each in (asked, next(replies, "")))

    @property
    def messages(self) -> Sequence[AnyMessage]:
        return self.transcript.messages[self.positions.start : self.positions.stop]

    @property
    def opening(self) -> BaseMessage:
        return self.transcript.messages[self.positions[0]]

    @cached_property
    def marks(self) -> list[Mark]:
        """Those of the model's replies."""
        return [each for each in self._all_marks if not each.unseen]

    @property
    def is_unseen(self) -> bool:
        return bool(self._all_marks) and not self.marks

    @cached_property
    def _all_marks(self) -> list[Mark]:
        return list(filter(None, (_mark_of(each, self.field) for each in self.messages)))

    @property
    def is_finished(self) -> bool:
        """Whether it ends in an answer."""
        last = self.transcript.messages[self.positions[-1]]
        return last.type == "ai" and not getattr(last, "tool_calls", None)

    @property
    def is_intact(self) -> bool:
        """Whether it ends in the model's answer to its own first message."""
        mark = _mark_of(self.transcript.messages[self.positions[-1]], self.field)
        return self.is_finished and mark is not None and mark.turn == self.key

    @cached_property
    def lines(self) -> list[Line]:
        return list(_lines_of(self.events))

    @cached_property
    def entry(self) -> Entry:
        time = next(filter(None, map(self.transcript.time, self.positions)), None)
        chars = sum(len(line.text) for line in self.lines)
        return Entry(
            self.key, self.words, digest(self.lines), chars, time.isoformat() if time else ""
        )


def asked_in(words: str) -> str:
    """Return the user's half of a turn's words. An app may keep a reply in another form."""
    return words.partition("-")[0]


def turns_of(transcript: Transcript, field: str = "") -> list[Turn]:
    """Return a history's turns. What stands before the user's first message is one too."""
    starts = [at for at, each in enumerate(transcript.messages) if not at or is_question(each)]
    turns = [
        Turn(transcript, range(*each), [], field) for each in pairwise([*starts, len(transcript)])
    ]
    owners = [turn for turn in turns for _ in turn.positions]
    for event in transcript.events:
        owners[event.position].events.append(event)
    return turns


def key_before_the_last(transcript: Transcript) -> str:
    """Return the key of the last turn but one, without reading the history."""
    at = transcript.question_before(transcript.question or 0)
    return "" if at is None else digest(transcript.messages[at].id)


def matched(turns: list[Turn], entries: list[Entry]) -> dict[int, int]:
    """Return, by the index of each turn that is stored, the index of its entry.

    A turn is known by its first message's id or, unless it is the last, by the user's words.
    """
    shared = {turn.key for turn in turns}.intersection(entry.key for entry in entries)
    shared.update(turn.key for turn in turns[-1:])
    mine = [each.key if each.key in shared else asked_in(each.words) for each in turns]
    theirs = [each.key if each.key in shared else asked_in(each.words) for each in entries]
    runs = SequenceMatcher(None, mine, theirs, autojunk=False).get_matching_blocks()
    return {first + at: second + at for first, second, size in runs for at in range(size)}


def name_for(
    turns: list[Turn], owner: str, found: Mapping[str, tuple[Head | None, Tombstone]]
) -> str:
    """Return the id of a conversation that has no thread.

    A reply's mark has it. If the app keeps only the text, the history is matched to a stored one.
    """
    marks = (mark for turn in reversed(turns) for mark in turn.marks if mark.owner == owner)
    if name := next((mark.id for mark in marks if mark.id), ""):
        return name
    earlier = [turn for turn in turns[:-1] if turn.lines]
    heads = [head for head, _ in found.values() if head]
    forgotten = forgotten_in(found)
    for end in range(len(earlier), max(len(earlier) - _MAX_UNSAVED - 1, 0), -1):
        if end < len(earlier) and asked_in(earlier[end].words) in forgotten:
            break
        following = [*earlier, turns[-1]][end]
        if fitting := list(_ending_as(earlier[:end], following, heads)):
            return max(fitting)[-1]
    return "chat-" + digest([(turn.key, asked_in(turn.words)) for turn in turns[-1:]])


def _ending_as(
    earlier: list[Turn], following: Turn, heads: list[Head]
) -> Iterator[tuple[int, bool, bool, float, str]]:
    """Yield the id of each conversation that ends as these turns do, after how well it fits."""
    asked = [asked_in(turn.words) for turn in earlier]
    for head in heads:
        words = [entry.words for entry in head.turns]
        is_regenerated = len(words) > 1 and asked_in(words[-1]) == asked_in(following.words)
        for stored in [words, words[:-1]][: 1 + is_regenerated]:
            size = min(len(stored), len(asked))
            if size and list(map(asked_in, stored[-size:])) == asked[-size:]:
                yield size, stored[-1] == earlier[-1].words, stored is words, head.since, head.id


def forgotten_in(found: Mapping[str, tuple[Head | None, Tombstone]]) -> set[str]:
    """Return the user's half of the words of each turn that was forgotten."""
    return {asked_in(words) for _, tombstone in found.values() for words in tombstone.words}


def _lines_of(events: list[Event]) -> Iterator[Line]:
    """Leave out what was meant for that conversation alone."""
    for event, following in zip(events, [*events[1:], None], strict=False):
        result = following if event.kind == "call" and following else event
        if event.kind == "notice" or event.tool == TO_DO_TOOL or result.lasts:
            continue
        text = event.text
        if event.tool and len(text) > _MAX_STEP_CHARS:
            text = f"{text[: _MAX_STEP_CHARS * 3 // 4]}\n…\n{text[-_MAX_STEP_CHARS // 4 :]}"
        yield Line(event.kind, text, event.name, event.files, event.tool, event.outcome)
