"""`remember=True`: recalls other conversations for a model call, and stores each finished turn.

A run stores its own turn, for its own user. It goes on its conversation's due list when it begins,
and comes off when it is stored. A later run stores an earlier turn only if that is still due.
Forgetting and erasing empty the list, so no history that is sent again brings their text back.
"""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from typing import Annotated, Any, NamedTuple, NotRequired

from cachetools import TTLCache
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.runnables import ensure_config
from langgraph.store.base import PutOp

from langchain_scratchpad._conversations.items import ROOT, Run, Shelf, Stored
from langchain_scratchpad._conversations.past import Past, list_conversations
from langchain_scratchpad._conversations.runs import conversation_for, input_of, place_of
from langchain_scratchpad._conversations.saving import Finished, save_runs
from langchain_scratchpad._conversations.turns import Turn, turns_of
from langchain_scratchpad._graph.homes import InStore
from langchain_scratchpad._saver.scope import split_id
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._store.backends import get_items, write_items
from langchain_scratchpad._store.namespaces import conversation_key
from langchain_scratchpad._text.measure import digest
from langchain_scratchpad._text.redaction import Redact
from langchain_scratchpad._tools.turn import is_within_a_tool
from langchain_scratchpad._transcript.blocks import is_question
from langchain_scratchpad._transcript.metadata import with_metadata
from langchain_scratchpad._transcript.reading import all_text_of
from langchain_scratchpad._transcript.transcript import Transcript

_logger = logging.getLogger("langchain_scratchpad")
_NOT_SAVED = "A turn could not be stored (%s: %s). This conversation's next turn will store it."
_NOT_KNOWN = (
    "A turn was not stored: other middleware hid part of it from the model, and its request was "
    "made too long ago, or in another process."
)
# A parent graph keeps the message of a run that failed, and none of our state. So a node's input
# has an item here, with no text and no owner, until it is answered.
_TAKEN = (ROOT, "taken")
_MAX_DUE = 100


class Recalled(NamedTuple):
    """What a model call may recall, the run that it is part of, and any update of state."""

    past: Past
    run: Run | None = None
    update: Mapping[str, Any] = {}


@dataclass
class _Calls:
    """What a run's model calls leave for its end."""

    seen: dict[str, AnyMessage] = field(default_factory=dict)
    """The run's messages as the model first saw them. A summary may remove them from state."""

    altered: bool = False
    replied: bool = False


class Remembering:
    """One middleware's dealings with its namespace's conversations."""

    def __init__(self, home: InStore, redact: Redact | None, state_key: str) -> None:
        self._home, self._redact = home, redact
        self._field, self._key = f"scratchpad_turn:{state_key}", f"{state_key}_run"
        self._calls: TTLCache[tuple[str, ...], _Calls] = TTLCache(4096, ttl=3600)
        self._lock = threading.Lock()

    def state_fields(self) -> dict[str, Any]:
        """Return the key for the latest run's record."""
        return {self._key: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]}

    def conversation_in(self, state: Mapping[str, Any]) -> str:
        """Return the id of the conversation that is running, if it has begun."""
        run = Run.read(state.get(self._key))
        return run.id if run else ""

    def begin(self, history: Transcript, state: Any, runtime: Any) -> Steps[dict[str, Any]]:
        """Make the run's record, and store any earlier run that is due. Return a state update."""
        turns, owner = turns_of(history), self._owner(runtime)
        if not turns or _is_a_subagent():
            return {}
        last = Run.read(state.get(self._key))
        known = turns[-1].run(self._field) or (last if last and last.owner != owner else None)
        if known and (known is not last or turns[-1].key in known.keys):  # It has no new input.
            return {self._key: known.model_copy(update={"stage": "begun"}).to_json()}

        own = input_of(turns, last.keys if last else ())
        if _is_a_node(runtime) and len(own) > 1:
            own = input_of(turns, (yield from get_items(_TAKEN, (each.key for each in own))))
        keys, asked, name = [turn.key for turn in own], own[-1].asked, _thread_of(runtime)
        run = Run(v=2, owner=owner, id=name or f"chat-{digest(keys)}", keys=keys, asked=asked)
        if last:  # This stands if the store is not asked, or does not answer.
            run.branch, run.number = last.branch, last.number + 1
        update: dict[str, Any] = {}
        puts = [PutOp(_TAKEN, keys[-1], {}, index=False, ttl=Shelf.of((), runtime.store).ttl)]
        puts = puts if _is_a_node(runtime) else []
        try:
            if owner:
                run.unlisted, shelf = "", self._shelf(runtime)
                if not name:
                    run.id = (yield from self._name_for(run, turns[: -len(own)], shelf)) or run.id
                stored = yield from shelf.read(conversation_key(run.id))
                own = input_of(own, stored.keys)  # A trim may have taken a stored turn's reply.
                run.keys, earlier = [turn.key for turn in own], turns[: -len(own)]
                last = last or next((each.run(self._field) for each in earlier[-1:]), None)
                run.branch, run.number = place_of(own, earlier, last, stored, _forked_at())
                run.unlisted = stored.generation
                if due := list(self._due(stored, earlier, owner)):
                    stored = yield from save_runs(shelf, run.id, stored, due, _checkpoint(runtime))
                    update, run.unlisted = self._as_saved(earlier, owner), stored.generation
                listed = run.model_copy(update={"unlisted": None})
                puts.append(shelf.put_due(stored.key, [*stored.due[-_MAX_DUE:], listed]))
            yield from write_items(puts)
            run.unlisted = None
        except Exception:  # Each store raises its own kinds. The run's end tries again, and warns.
            _logger.debug("A run could not be listed as due.", exc_info=True)
        return {**update, self._key: run.to_json()}

    def recall(self, history: Transcript, state: Any, runtime: Any) -> Steps[Recalled]:
        """Read the stored turns that are not part of this history."""
        run, update = yield from self._running(history, state, runtime)
        shelf, name = self._shelf(runtime), run.id if run else _thread_of(runtime)
        conversations = yield from list_conversations(shelf)
        own = next((each for each in conversations if each.key == conversation_key(name)), None)
        turns, hidden = turns_of(history), set()
        if own:
            keys = {turn.key for turn in turns}
            others = [entry for entry in own.entries if entry.key not in keys]
            asked = {turn.asked for turn in turns[:-1]} if others else ()
            hidden = set(own.entries).difference(
                entry
                for entry in others
                if entry.asked not in asked
                and not (run and entry.branch == run.branch and entry.number >= run.number)
            )
        past = Past(shelf, self._redact)
        yield from past.fetch(conversations, hidden)
        return Recalled(past, run if run and run.owner == self._owner(runtime) else None, update)

    def sending(self, run: Run, history: Transcript, request: Sequence[AnyMessage]) -> None:
        """Take down a run's messages as the model gets them. What is hidden is not stored."""
        turns = turns_of(history)
        own = history.messages[(_turns_in(turns, run) or turns[-1:])[0].start :]
        shown = request[-len(own) :]
        if list(map(id, own)) != list(map(id, shown)):
            ids = {each.id for each in own}
            request = _without_additions(request, turns[-1])
            shown = list(dropwhile(lambda each: each.id not in ids, request))
            run.altered = list(map(all_text_of, shown)) != list(map(all_text_of, own))
        with self._lock:
            is_first = not any(self._field in each.response_metadata for each in own)
            calls = _Calls() if is_first else self._calls.get(_key_of(run), _Calls())
            self._calls[_key_of(run)] = calls
        run.altered = calls.altered = calls.altered or run.altered
        calls.replied = False
        for message in shown:
            calls.seen.setdefault(message.id or getattr(message, "tool_call_id", ""), message)

    def marked(self, result: list[BaseMessage], run: Run) -> list[BaseMessage]:
        """Return a response's messages, with the run's record on its reply."""
        with self._lock:
            self._calls.get(_key_of(run), _Calls()).replied = True
        if not result or not isinstance(result[0], AIMessage):
            return result
        return [with_metadata(result[0], {self._field: run.to_json()}), *result[1:]]

    def end(
        self, history: Transcript, state: Any, runtime: Any, *, failed: bool = False
    ) -> Steps[dict[str, Any]]:
        """Store the run that has ended, or whose model call has failed. Return a state update."""
        run, update = yield from self._running(history, state, runtime)
        if run is None:
            return {}
        turns = turns_of(history)
        start = (_turns_in(turns, run) or turns[-1:])[0].start
        earlier, own = [t for t in turns if t.start < start], [t for t in turns if t.start >= start]
        run.keys = list(dict.fromkeys([*run.keys, *(turn.key for turn in own)]))
        update = {**update, self._key: run.model_copy(update={"stage": "ended"}).to_json()}
        is_theirs = run.owner and run.owner == self._owner(runtime)
        finished = self._finished(run, own, is_over=not failed) if is_theirs else None
        if not finished:
            return update
        if _forked_at() and own[-1].asked != run.asked:  # An edit is new, even of a forgotten turn.
            run.unlisted = ""
        try:
            shelf = self._shelf(runtime)
            stored = yield from shelf.read(conversation_key(run.id))
            runs = [*self._due(stored, earlier, run.owner), finished]
            yield from save_runs(shelf, run.id, stored, runs, _checkpoint(runtime))
            if finished.replaces and _is_a_node(runtime):
                yield from write_items([PutOp(_TAKEN, key, None) for key in run.keys])
        except Exception as error:  # Each store raises its own kinds.
            _logger.warning(_NOT_SAVED, type(error).__name__, error)
            record = {self._field: run.model_copy(update={"stage": "unsaved"}).to_json()}
            replies = [each for turn in own for each in turn.messages if each.type == "ai"]
            return {**update, "messages": [with_metadata(each, record) for each in replies[-1:]]}
        if finished.replaces:
            with self._lock:
                self._calls.pop(_key_of(run), None)
        return {**update, **self._as_saved(earlier, run.owner)}

    def _running(
        self, history: Transcript, state: Any, runtime: Any
    ) -> Steps[tuple[Run | None, dict[str, Any]]]:
        """Return the run's record. It begins now if another hook has jumped past ours."""
        run = None if _is_a_subagent() else Run.read(state.get(self._key))
        if run and run.stage != "ended":
            return run, {}
        update = yield from self.begin(history, state, runtime)
        return Run.read(update.get(self._key)), update

    def _due(self, stored: Stored, earlier: Sequence[Turn], owner: str) -> Iterator[Finished]:
        """Yield the earlier runs that are on the due list, or whose replies are marked unsaved."""
        runs = [*stored.due, *(run for _, run in self._unsaved(earlier, owner))]
        for run in {tuple(each.keys[:1]): each for each in runs}.values():
            if turns := _turns_in(earlier, run):
                finished = self._finished(run, turns, is_over=run.stage == "unsaved")
                yield finished._replace(replaces=False) if finished else Finished(run, {})

    def _finished(self, run: Run, turns: list[Turn], *, is_over: bool) -> Finished | None:
        """Return what to store of a run, or `None` if it never reached the model.

        Args:
            is_over: Whether it came to its end. If not, a guard may have withheld its last reply.
        """
        with self._lock:
            calls = self._calls.get(_key_of(run))
        record = turns[-1].run(self._field)
        if not record and not (calls and turns[-1].opening.id in calls.seen):
            return None
        history = turns[0].history
        messages = list(history.messages[turns[0].start : turns[-1].end])
        if calls and (calls.altered or turns[0].key != run.keys[0]):
            replies = [at for at, each in enumerate(messages) if each.type == "ai"]
            latest = [each for at in replies[-1:] for each in messages[at:]]
            messages = [*calls.seen.values(), *(m for m in latest if m.id not in calls.seen)]
        elif record and record.altered:
            _logger.warning(_NOT_KNOWN)
            return None
        is_answered = is_over and (calls is None or calls.replied)
        while not is_answered and messages and messages[-1].type == "ai":
            messages.pop()
        stored = turns_of(replace(history, messages=messages))
        run.keys = list(dict.fromkeys([*run.keys, *(turn.key for turn in stored)]))
        entries = (turn.entry(run.branch, run.number) for turn in stored)
        lines = {
            entry._replace(failed=not is_answered): turn.lines
            for entry, turn in zip(entries, stored, strict=True)
            if turn.lines
        }
        return Finished(run, lines, replaces=is_answered)

    def _unsaved(self, turns: Sequence[Turn], owner: str) -> Iterator[tuple[AnyMessage, Run]]:
        for message in (each for turn in turns[-_MAX_DUE:] for each in turn.messages):
            fields = message.response_metadata.get(self._field)
            is_unsaved = isinstance(fields, dict) and fields.get("stage") == "unsaved"
            if is_unsaved and (run := Run.read(fields)) and run.owner == owner:
                yield message, run

    def _as_saved(self, turns: Sequence[Turn], owner: str) -> dict[str, Any]:
        """Return the update after which no reply of these turns says that it is unsaved."""
        replies = [
            with_metadata(reply, {self._field: {**run.to_json(), "stage": "ended"}})
            for reply, run in self._unsaved(turns, owner)
        ]
        return {"messages": replies} if replies else {}

    def _name_for(self, run: Run, earlier: Sequence[Turn], shelf: Shelf) -> Steps[str]:
        """Return the id that a history with no thread has had, from its records or its text."""
        records = (turn.run(self._field) for turn in reversed(earlier))
        name = next((each.id for each in records if each and each.owner == run.owner), "")
        if name or not earlier:
            return name
        spoken = [turn for turn in earlier if is_question(turn.opening)]
        return conversation_for(spoken, run.asked, (yield from list_conversations(shelf)))

    def _owner(self, runtime: Any) -> str:
        return "" if self._home.is_incognito(runtime) else digest(self._home.labels(runtime))

    def _shelf(self, runtime: Any) -> Shelf:
        return Shelf.of(self._home.labels(runtime), runtime.store)


def thread_of_the_caller() -> str:
    """Return the id of the thread that the outermost graph runs in, or `""`."""
    return split_id(str(ensure_config()["metadata"].get("thread_id", "")))[1]


def _key_of(run: Run) -> tuple[str, ...]:
    return run.owner, run.id, *run.keys[:1]


def _turns_in(turns: Sequence[Turn], run: Run) -> list[Turn]:
    return [turn for turn in turns if turn.key in run.keys]


def _without_additions(request: Sequence[AnyMessage], turn: Turn) -> list[AnyMessage]:
    """Leave out what middleware added in the user's role, unless it stands for their message."""
    stored, shown = turn.history.messages, list(request)
    known, earlier = ({each.id for each in some} for some in (stored, stored[: turn.start]))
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


def _checkpoint(runtime: Any) -> str:
    return str(runtime.execution_info.checkpoint_id) if runtime.execution_info else ""


def _forked_at() -> str:
    """Return the checkpoint that the run was told to start from. Their ids rise with time."""
    return str(ensure_config()["metadata"].get("checkpoint_id") or "")


def _is_a_node(runtime: Any) -> bool:
    return (
        bool(_thread_of(runtime) and runtime.store) and "|" in runtime.execution_info.checkpoint_ns
    )


def _is_a_subagent() -> bool:
    """Tell whether the agent runs in a tool, and so was asked by a model."""
    return "lc_tool_call_id" in ensure_config()["metadata"] or is_within_a_tool()
