"""`remember=True`: recalls other conversations for a model call, and stores each finished turn."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, NotRequired

from cachetools import TTLCache
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.runnables import ensure_config

from langchain_scratchpad._conversations.items import Shelf, Tombstone, conversation_key
from langchain_scratchpad._conversations.past import Past, conversations_in, list_heads
from langchain_scratchpad._conversations.saving import Ending, save_latest
from langchain_scratchpad._conversations.turns import Mark, Turn, matched, name_for, turns_of
from langchain_scratchpad._graph.homes import InStore
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._text.measure import digest
from langchain_scratchpad._text.redaction import Redact
from langchain_scratchpad._tools.turn import is_within_a_tool
from langchain_scratchpad._transcript.metadata import with_metadata
from langchain_scratchpad._transcript.transcript import Transcript

_logger = logging.getLogger("langchain_scratchpad")
_NOT_SAVED = "A turn could not be stored (%s: %s). This conversation's next turn will store it."


class Recalled(NamedTuple):
    """What a model call may recall, and the mark for its reply unless it is a subagent's."""

    past: Past
    mark: Mark | None

    turn: tuple[str, ...]
    """What tells its turn from all others: the owner, the thread, and the turn's key."""

    update: dict[str, str]


class _Call(NamedTuple):
    """What a turn's last model call leaves for the turn's end."""

    mark: Mark

    request: Sequence[AnyMessage] | None
    """The messages that it was shown, if they were not those in state."""


class Remembering:
    """One middleware's dealings with its namespace's conversations."""

    def __init__(self, home: InStore, redact: Redact | None, state_key: str) -> None:
        self._home, self._redact, self._unsaved = home, redact, f"{state_key}_unsaved"
        self._calls: TTLCache[tuple[str, ...], _Call] = TTLCache(4096, ttl=600)
        self._lock = threading.Lock()

    def state_fields(self) -> dict[str, Any]:
        """Return the key that tells a first turn that never ended from one that was erased."""
        return {self._unsaved: NotRequired[Annotated[str, PrivateStateAttr]]}

    def recall(self, history: Transcript, state: Any, runtime: Any) -> Steps[Recalled]:
        """Read the stored turns that are not part of this history."""
        labels, thread = self._home.labels(runtime), _thread_of(runtime)
        shelf, owner, turns = Shelf.of(labels), digest(labels), turns_of(history)
        found = conversations_in((yield from list_heads(shelf)))
        key = conversation_key(name := thread or name_for(turns, owner, found))
        head, tombstone = found.get(key, (None, Tombstone()))
        pairs = matched(turns, head.turns) if head else {}
        mark = Mark(v=1, owner=owner, id="" if thread else name, era=tombstone.era, first=not pairs)
        if not thread and not pairs:
            forgotten = {words for _, each in found.values() for words in each.words}
            mark.after_forgotten = any(turn.words in forgotten for turn in turns[:-1])
        # A run from a named checkpoint has it in its metadata. Their ids rise with time.
        forked_at = str(ensure_config()["metadata"].get("checkpoint_id") or "")
        mark.replaces = bool(head and not pairs and forked_at and forked_at < head.checkpoint)

        past = Past(shelf, self._redact)
        before = min(pairs.values(), default=len(head.turns) if head and not mark.replaces else 0)
        yield from past.fetch((each for each, _ in found.values() if each), key, before)
        if not turns or _is_a_subagent(runtime):
            return Recalled(past, None, (), {})
        update = (
            {self._unsaved: turns[-1].key} if mark.first and not state.get(self._unsaved) else {}
        )
        return Recalled(past, mark, (owner, thread, turns[-1].key), update)

    def marked(
        self, result: list[BaseMessage], recalled: Recalled, shown: Transcript
    ) -> list[BaseMessage]:
        """Return a response's messages, with the mark on its reply."""
        if not recalled.mark or not result or not isinstance(result[0], AIMessage):
            return result
        is_whole = len(shown) == len(shown.stored or ())
        is_as_stored = is_whole and all(map(shown.is_as_stored, range(len(shown))))
        mark = recalled.mark.model_copy(update={"altered": not is_as_stored})
        with self._lock:
            self._calls[recalled.turn] = _Call(mark, shown.messages if mark.altered else None)
        return [with_metadata(result[0], mark.to_metadata()), *result[1:]]

    def save(self, history: Transcript, state: Any, runtime: Any) -> Steps[dict[str, Any]]:
        """Store the turn that has just ended, and return any update of state."""
        labels, thread, turns = self._home.labels(runtime), _thread_of(runtime), turns_of(history)
        replies = [at for turn in turns[-1:] for at in turn.positions if history.is_reply(at)]
        if not replies or _is_a_subagent(runtime):
            return {}
        with self._lock:
            call = self._calls.pop((digest(labels), thread, turns[-1].key), None)
        reply, marks, update = history.messages[replies[-1]], turns[-1].marks, {}
        if call and not marks:  # Later middleware made the reply anew.
            marks.append(call.mark)
            update["messages"] = [with_metadata(reply, call.mark.to_metadata())]
        if not marks or (mark := marks[-1]).owner != digest(labels):
            return {}
        try:
            as_shown = _as_shown(history, replies[-1], turns, call) if mark.altered else _as_it_is
            info = runtime.execution_info
            ending = Ending(
                turns, as_shown, info.checkpoint_id if info else "", state.get(self._unsaved, "")
            )
            yield from save_latest(Shelf.of(labels), thread or mark.id, ending, self._redact)
        except Exception as error:  # Each store raises its own kinds.
            _logger.warning(_NOT_SAVED, type(error).__name__, error)
            if mark.first:  # With no checkpointer, only the messages go on to the next turn.
                unsaved = mark.model_copy(update={"unsaved": True})
                update["messages"] = [with_metadata(reply, unsaved.to_metadata())]
            return update
        return {**update, self._unsaved: ""} if state.get(self._unsaved) else update


def _as_it_is(turn: Turn) -> Turn:
    return turn


def _as_shown(
    history: Transcript, reply: int, turns: list[Turn], call: _Call | None
) -> Callable[[Turn], Turn | None]:
    """Give the turns as earlier middleware left them, since what it hides is not stored."""
    if call is None or call.request is None:
        raise LookupError("its request was made too long ago, or in another process")
    shown = turns_of(replace(history, messages=[*call.request, *history.messages[reply:]]))
    by_key = {turn.key: turn for turn in shown}
    if shown[-1].key not in {turn.key for turn in turns}:  # Its first message was made anew.
        by_key[turns[-1].key] = shown[-1]
    return lambda turn: by_key.get(turn.key)


def _thread_of(runtime: Any) -> str:
    thread = runtime.execution_info and runtime.execution_info.thread_id
    return "" if thread is None else str(thread)


def _is_a_subagent(runtime: Any) -> bool:
    """An agent that runs in a tool was asked by a model. deepagents says so itself."""
    path = runtime.execution_info.checkpoint_ns.split("|")[:-1] if runtime.execution_info else []
    is_tagged = ensure_config()["configurable"].get("ls_agent_type") == "subagent"
    return is_tagged or is_within_a_tool() or any(each.startswith("tools:") for each in path)
