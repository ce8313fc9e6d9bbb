"""`remember=True`: recalls other conversations for a model call, and stores each finished turn."""

import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Annotated, Any, NamedTuple, NotRequired

from cachetools import TTLCache
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.runnables import ensure_config

from langchain_scratchpad._conversations.due import Ending
from langchain_scratchpad._conversations.items import Shelf, Tombstone, conversation_key
from langchain_scratchpad._conversations.past import Past, conversations_in, list_heads
from langchain_scratchpad._conversations.saving import save_latest
from langchain_scratchpad._conversations.turns import (
    MARK_FIELD,
    Mark,
    Turn,
    asked_in,
    forgotten_in,
    key_before_the_last,
    matched,
    name_for,
    turns_of,
)
from langchain_scratchpad._graph.homes import InStore
from langchain_scratchpad._saver.scope import split_id
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._text.measure import digest
from langchain_scratchpad._text.redaction import Redact
from langchain_scratchpad._tools.turn import is_within_a_tool
from langchain_scratchpad._transcript.blocks import is_question
from langchain_scratchpad._transcript.transcript import Transcript

_logger = logging.getLogger("langchain_scratchpad")
_NOT_SAVED = "A turn could not be stored (%s: %s). This conversation's next turn will store it."


class Recalled(NamedTuple):
    """What a model call may recall, and the mark for its reply unless it is a subagent's."""

    past: Past
    mark: Mark | None = None
    turn: Turn | None = None
    update: Mapping[str, str] = {}


class _Calls(NamedTuple):
    """What a turn's model calls leave for its end."""

    mark: Mark

    seen: dict[str, AnyMessage]
    """The turn's messages as the model first saw them. A summary may remove them from state."""

    request: Sequence[AnyMessage]
    """The last request's messages, if earlier middleware had changed them."""


class Remembering:
    """One middleware's dealings with its namespace's conversations."""

    def __init__(self, home: InStore, redact: Redact | None, state_key: str) -> None:
        self._home, self._redact, self._field = home, redact, MARK_FIELD + state_key
        self._unsaved, self._user = f"{state_key}_unsaved", f"{state_key}_user"
        self._follows = f"{state_key}_follows"
        self._calls: TTLCache[tuple[str, str, str], _Calls] = TTLCache(4096, ttl=3600)
        self._lock = threading.Lock()

    def state_fields(self) -> dict[str, Any]:
        """Return the keys for what no reply can tell, as a turn may fail before it has one."""
        return dict.fromkeys(
            (self._unsaved, self._user, self._follows),
            NotRequired[Annotated[str, PrivateStateAttr]],
        )

    def begin(self, history: Transcript, state: Any, runtime: Any) -> dict[str, str]:
        """Note what the turn follows, whose thread it is and, if it was another's, since when."""
        owner, was = digest(self._home.labels(runtime)), state.get(self._user, "")
        update = {self._follows: key_before_the_last(history)}
        if not was.startswith(owner):
            since = [turn.key for turn in turns_of(history)[-1:]] if was else []
            update[self._user] = " ".join([owner, *since])
        return update

    def recall(self, history: Transcript, state: Any, runtime: Any) -> Steps[Recalled]:
        """Read the stored turns that are not part of this history."""
        labels, thread = self._home.labels(runtime), _thread_of(runtime)
        shelf, owner, turns = Shelf.of(labels), digest(labels), turns_of(history, self._field)
        found = conversations_in((yield from list_heads(shelf)))
        key = conversation_key(name := thread or name_for(turns, owner, found))
        head, tombstone = found.get(key, (None, Tombstone()))
        pairs = matched(turns, head.turns) if head else {}
        # A run from a named checkpoint has it in its metadata. Their ids rise with time.
        forked_at = str(ensure_config()["metadata"].get("checkpoint_id") or "")
        replaces = bool(head and not pairs and forked_at and forked_at < head.checkpoint)

        past = Past(shelf, self._redact, key)
        before = min(pairs.values(), default=len(head.turns) if head and not replaces else 0)
        yield from past.fetch((each for each, _ in found.values() if each), before)
        if not turns or _is_a_subagent(runtime):
            return Recalled(past)

        turn, era = turns[-1], tombstone.era
        mark = Mark(
            v=1, owner=owner, turn=_key_of(turn), era=era, first=not pairs, replaces=replaces
        )
        if not thread:
            forgotten = forgotten_in(found)
            mark.id = name
            mark.after_forgotten = any(asked_in(each.words) in forgotten for each in turns[:-1])
        is_the_first_unsaved = mark.first and not state.get(self._unsaved)
        return Recalled(past, mark, turn, {self._unsaved: turn.key} if is_the_first_unsaved else {})

    def marked(
        self, result: list[BaseMessage], recalled: Recalled, shown: Transcript, runtime: Any
    ) -> list[BaseMessage]:
        """Return a response's messages, with the mark on its reply."""
        _, mark, turn, _ = recalled
        if not mark or not turn or not result or not isinstance(result[0], AIMessage):
            return result
        is_whole = len(shown) == len(turn.transcript)
        mark.altered = not (is_whole and all(map(shown.is_as_stored, range(len(shown)))))
        request = _without_additions(shown.messages, turn) if mark.altered else []
        ids, key = {each.id for each in turn.messages}, (mark.owner, _thread_of(runtime), mark.turn)
        own = dropwhile(lambda each: each.id not in ids, request) if mark.altered else turn.messages
        with self._lock:
            earlier = self._calls.get(key) if turn.marks else None
            seen = dict(earlier.seen) if earlier else {}
            for message in own:
                seen.setdefault(message.id or getattr(message, "tool_call_id", ""), message)
            self._calls[key] = _Calls(mark, seen, request)
        return [mark.on(result[0], self._field), *result[1:]]

    def save(self, history: Transcript, state: Any, runtime: Any) -> Steps[dict[str, Any]]:
        """Store the turn that has just ended, and return any update of state."""
        labels, thread = self._home.labels(runtime), _thread_of(runtime)
        turns = turns_of(history, self._field)
        replies = [at for turn in turns[-1:] for at in turn.positions if history.is_reply(at)]
        if not turns or _is_a_subagent(runtime):
            return {}
        with self._lock:
            calls = self._calls.pop((digest(labels), thread, _key_of(turns[-1])), None)
        if not turns[-1].marks and not (calls and replies):
            return self._set_aside(turns[-1], state, runtime)
        reply, marks, update = history.messages[replies[-1]], turns[-1].marks, {}
        if calls and not marks:  # Later middleware made the reply anew.
            marks.append(calls.mark)
            update["messages"] = [calls.mark.on(reply, self._field)]
        if (mark := marks[-1]).owner != digest(labels):
            return {}
        try:
            shown = self._as_shown(turns, history.messages[replies[-1] :], calls)
            checkpoint = runtime.execution_info.checkpoint_id if runtime.execution_info else ""
            ending = Ending(
                turns,
                shown,
                checkpoint,
                unsaved=state.get(self._unsaved, ""),
                taken_over=state.get(self._user, "").partition(" ")[2],
                follows=state.get(self._follows, ""),
                # A parent graph keeps the message of a run that failed, and none of our keys.
                knows_each_user=not (thread and _parents_of(runtime)),
            )
            yield from save_latest(Shelf.of(labels), thread or mark.id, ending, self._redact)
        except Exception as error:  # Each store raises its own kinds.
            _logger.warning(_NOT_SAVED, type(error).__name__, error)
            if mark.first:  # With no checkpointer, only the messages go on to the next turn.
                mark.unsaved = True
                update["messages"] = [mark.on(reply, self._field)]
            return update
        return {**update, self._unsaved: ""} if state.get(self._unsaved) else update

    def _set_aside(self, turn: Turn, state: Any, runtime: Any) -> dict[str, Any]:
        """Mark a turn that the model never answered, or it would seem older than `remember`."""
        mark = Mark(v=1, owner=digest(self._home.labels(runtime)), turn=turn.key, unseen=True)
        begun = self.begin(turn.transcript, state, runtime)  # A guard may have skipped that.
        return {**begun, "messages": [mark.on(turn.messages[-1], self._field)]}

    def _as_shown(
        self, turns: list[Turn], ending: Sequence[AnyMessage], calls: _Calls | None
    ) -> dict[str, Turn] | None:
        """Return the turns as earlier middleware left them, since what it hides is not stored.

        If a summary has taken the start of the last one, that is put back in `turns`.
        """
        history, marks = turns[-1].transcript, turns[-1].marks
        is_altered = any(mark.altered for mark in marks)
        if calls is None and is_altered:
            raise LookupError("its request was made too long ago, or in another process")
        if calls is None or not (is_altered or calls.mark.turn != turns[-1].key):
            return None
        latest = turns_of(replace(history, messages=[*calls.seen.values(), *ending]), self._field)[
            -1
        ]
        if calls.mark.turn != turns[-1].key:
            latest.marks = latest.marks or marks
            turns[-1] = latest
        earlier = turns_of(replace(history, messages=calls.request))
        return {turn.key: turn for turn in earlier} | {turns[-1].key: latest}


def _key_of(turn: Turn) -> str:
    """Return a turn's key or, if a summary has taken its start, the key that it had."""
    return turn.marks[-1].turn if turn.marks and not is_question(turn.opening) else turn.key


def _without_additions(request: Sequence[AnyMessage], turn: Turn) -> list[AnyMessage]:
    """Leave out what middleware added in the user's role, unless it stands for their message."""
    stored, shown = turn.transcript.messages, list(request)
    known, earlier = (
        {each.id for each in some} for some in (stored, stored[: turn.positions.start])
    )
    if [each.type for each in shown] == [each.type for each in stored]:  # They may be made anew.
        return [
            each.model_copy(update={"id": old.id}) for each, old in zip(shown, stored, strict=True)
        ]
    if all(each.id != turn.opening.id for each in shown):
        start = max((at for at, each in enumerate(shown) if each.id in earlier), default=-1) + 1
        asked = [at for at in range(start, len(shown)) if is_question(shown[at])]
        for at in asked[:1] if start or not earlier else asked[-1:]:
            shown[at] = shown[at].model_copy(update={"id": turn.opening.id})
    return [each for each in shown if each.id in known or each.type != "human"]


def _thread_of(runtime: Any) -> str:
    """A config that a scoped saver gave out has the id as it is stored."""
    thread = runtime.execution_info and runtime.execution_info.thread_id
    return "" if thread is None else split_id(str(thread))[1]


def _parents_of(runtime: Any) -> list[str]:
    """Return the tasks of other graphs that this agent runs in."""
    return runtime.execution_info.checkpoint_ns.split("|")[:-1] if runtime.execution_info else []


def _is_a_subagent(runtime: Any) -> bool:
    """An agent that runs in a tool was asked by a model. deepagents says so itself."""
    path = _parents_of(runtime)
    is_tagged = ensure_config()["configurable"].get("ls_agent_type") == "subagent"
    return is_tagged or is_within_a_tool() or any(each.startswith("tools:") for each in path)
