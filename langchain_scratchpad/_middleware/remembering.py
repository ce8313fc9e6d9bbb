"""`remember=True`: recalls other conversations for a model call, and stores each finished turn.

`_HookCall.begin` puts a *due item* in the store, which marks the run as not yet saved, and `end`
saves the turn and deletes the mark. A later run saves an earlier turn only if it is still due.
Forgetting and erasing delete due items, so a history that is sent again brings no text back.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import dropwhile
from typing import Annotated, Any, NamedTuple, NotRequired

from cachetools import TTLCache
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.runnables import ensure_config
from langgraph.graph import add_messages
from langgraph.store.base import PutOp
from langgraph.types import Command

from langchain_scratchpad._backends import (
    conversation_key,
    delete_items,
    get_items,
    ttl_of,
    write_items,
)
from langchain_scratchpad._checkpoint.scope import split_id
from langchain_scratchpad._conversations.items import (
    CHATS_ROOT,
    Past,
    Run,
    Shelf,
    Stored,
    list_conversations,
)
from langchain_scratchpad._conversations.turns import (
    Finished,
    Turn,
    conversation_for,
    in_view,
    input_of,
    place_of,
    save_runs,
    turns_from,
    turns_of,
)
from langchain_scratchpad._graph.homes import Author, InStore
from langchain_scratchpad._messages.content import is_question
from langchain_scratchpad._messages.reading import all_text_of
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._metadata import with_metadata
from langchain_scratchpad._middleware.state import Hook, fields_of
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._text import Redact, digest
from langchain_scratchpad._tools.base import is_within_a_tool

_logger = logging.getLogger("langchain_scratchpad")
_NOT_SAVED = "A turn could not be stored (%s: %s). This conversation's next turn will store it."
_NOT_KNOWN = (
    "A turn was not stored: other middleware hid part of it from the model, and its request was "
    "made too long ago, or in another process."
)
# A parent graph keeps a failed run's message, and none of our state. So until a node answers its
# input, an empty item in this namespace stops the next run from taking that message as its own.
_TAKEN = (CHATS_ROOT, "taken")
_RECENT_TURNS = 6  # How many earlier turns a run checks for due items.
_SCANNED_TURNS = 100  # How many it checks for replies that are marked unsaved.


class Recalled(NamedTuple):
    """What a model call may recall, its run, any update of state, and the history's turns."""

    past: Past | None
    run: Run | None = None
    update: Mapping[str, Any] = {}
    turns: Sequence[Turn] = ()


class Remembering:
    """Begins each run, recalls stored turns for its model calls, and stores it when it ends."""

    def __init__(self, home: InStore, redact: Redact | None, state_key: str) -> None:
        self.home, self._redact = home, redact
        self.field = f"scratchpad_turn:{state_key}"  # A run's record, in a reply's metadata.
        self.key = f"{state_key}_run"  # The latest run's record, in state.
        self.pending = _PendingCalls(self.field)

    def state_fields(self) -> dict[str, Any]:
        """Declare the private state key for the latest run's record."""
        return {self.key: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]}

    def author_of(self, state: Mapping[str, Any], runtime: Any) -> Author | None:
        """Return the conversation that a run's tools write for, if the run has one."""
        call = _HookCall(self, state, runtime)
        return Author(call.last.id, call.was_forgotten) if call.last and call.last.id else None

    def after_hook(
        self,
        hook: Hook,
        update: Any,
        read: Callable[[Sequence[Any]], Transcript],
        state: Any,
        runtime: Any,
    ) -> Steps[Any]:
        """Begin or end a run, and return `update` with our changes to state added.

        Args:
            update: What a subclass's own hook returned. Its messages count as part of the run.
            read: Makes a transcript of some messages.
        """
        fields = fields_of(update)
        messages: Any = state.get("messages", [])
        theirs = fields.get("messages", [])
        theirs = theirs if isinstance(theirs, list) else [theirs]
        messages = add_messages(messages, theirs) if theirs else messages
        call, turns = _HookCall(self, state, runtime), turns_of(read(messages))
        yield from call.end(turns, answered=True) if hook == "after_agent" else call.begin(turns)
        if not call.update:
            return update
        merged = {**fields, **call.update}
        if "messages" in call.update:
            merged["messages"] = [*theirs, *call.update["messages"]]
        return replace(update, update=merged) if isinstance(update, Command) else merged

    def recall(self, history: Transcript, state: Any, runtime: Any) -> Steps[Recalled]:
        """Read the stored turns that are not part of this history. An incognito run reads none."""
        call, turns = _HookCall(self, state, runtime), turns_of(history)
        run = yield from call.running(turns)
        run = run if run and run.owner in (call.owner, "") else None
        if not call.owner:
            return Recalled(None, run, call.update)
        key = conversation_key(run.id if run else call.thread)
        conversations = yield from list_conversations(call.shelf)
        own = next((each for each in conversations if each.key == key), Stored(key))
        past = Past(call.shelf, self._redact, in_view(own, turns, run))
        yield from past.fetch(conversations)
        return Recalled(past, run, call.update, turns)

    def marked(self, result: list[BaseMessage], run: Run) -> list[BaseMessage]:
        """Return a response's messages, with the run's record on its reply."""
        self.pending.replied(run)
        if not result or not isinstance(result[0], AIMessage):
            return result
        return [with_metadata(result[0], {self.field: run.to_json()}), *result[1:]]

    def end(self, history: Transcript, state: Any, runtime: Any) -> Steps[None]:
        """Store a run for which no `after_agent` hook will be called."""
        return _HookCall(self, state, runtime).end(turns_of(history), answered=False)


class _HookCall:
    """One call of a middleware hook: whose run it is, and the state update that it builds up."""

    def __init__(self, remembering: Remembering, state: Any, runtime: Any) -> None:
        self._home, self._pending = remembering.home, remembering.pending
        self._field, self._key = remembering.field, remembering.key
        self._runtime = runtime
        self.last = Run.read(state.get(self._key))
        self.update: dict[str, Any] = {}

    @cached_property
    def owner(self) -> str:
        """The digest of the run's namespace, or `""` if the run is incognito."""
        is_incognito = self._home.is_incognito(self._runtime)
        return "" if is_incognito else digest(self._home.labels(self._runtime))

    @cached_property
    def shelf(self) -> Shelf:
        return Shelf.of(self._home.labels(self._runtime), self._runtime.store)

    @cached_property
    def thread(self) -> str:
        """The run's thread id, without the prefix that a scoped saver adds, or `""`."""
        thread = self._runtime.execution_info and self._runtime.execution_info.thread_id
        return "" if thread is None else split_id(str(thread))[1]

    @property
    def _is_a_node(self) -> bool:
        """Whether the agent is a node of a parent graph that has a thread and a store."""
        runtime = self._runtime
        return bool(self.thread and runtime.store) and "|" in runtime.execution_info.checkpoint_ns

    def was_forgotten(self) -> Steps[bool]:
        """Tell whether the latest run's conversation was forgotten since that run began."""
        run = self.last
        if not run or not run.owner or run.owner != self.owner:
            return False
        stored = yield from self.shelf.read(conversation_key(run.id), run.keys)
        return stored.tombstone is not None and not stored.expects(run)

    def running(self, turns: list[Turn]) -> Steps[Run | None]:
        """Return the record of the run under way. Begin the run if a jump skipped our hook."""
        if self.last and self.last.stage != "ended":
            return self.last
        return (yield from self.begin(turns))

    def begin(self, turns: list[Turn]) -> Steps[Run | None]:
        """Make the run's record and its due item, and store any earlier run that is due."""
        owner, last = self.owner, self.last
        if not turns or _is_a_subagent():
            return None
        if run := self._without_input(turns[-1]):
            run.stage = "begun"
            self.update[self._key] = run.to_json()
            return run

        own = input_of(turns, last.keys if last else ())
        if self._is_a_node and len(own) > 1:
            own = input_of(turns, (yield from get_items(_TAKEN, (each.key for each in own))))
        keys = [turn.key for turn in own]
        name = self.thread or f"chat-{digest(keys)}"
        run = Run(v=2, owner=owner, id=name, keys=keys, asked=own[-1].asked, unlisted="")
        if last:  # The default, for an incognito run or a store that fails.
            run.branch, run.number = last.branch, last.number + 1
        ttl, _ = ttl_of(self._runtime.store)
        puts = [PutOp(_TAKEN, keys[-1], {}, index=False, ttl=ttl)] if self._is_a_node else []
        try:
            if owner:
                yield from self._place(run, turns)
                puts.append(self.shelf.put_due(conversation_key(run.id), run))
            yield from write_items(puts)
            run.unlisted = None
        except Exception:  # Each store raises its own kinds. The run's end tries again, and warns.
            _logger.debug("A run could not be listed as due.", exc_info=True)
        self.update[self._key] = run.to_json()
        return run

    def end(self, turns: list[Turn], *, answered: bool) -> Steps[None]:
        """Store the run that has ended. If the store fails, mark the run's reply as unsaved.

        Args:
            answered: False if the model has failed, or the agent has handed off.
        """
        run = yield from self.running(turns)
        if run is None:
            return
        own = turns_from(turns, run)
        earlier = turns[: -len(own)]
        run.keys = list(dict.fromkeys([*run.keys, *(turn.key for turn in own)]))
        run.stage = "ended"
        self.update[self._key] = run.to_json()
        is_theirs = run.owner and run.owner == self.owner
        finished = self._pending.finished(run, own, is_over=answered) if is_theirs else None
        if _forked_at() and own[-1].asked != run.asked:  # An edit is new, even of a forgotten turn.
            run.unlisted = ""
        try:
            if finished:
                stored = yield from self._read(run, earlier)
                yield from self._save(run.id, stored, earlier, [finished])
            if own[-1].run(self._field) and self._is_a_node:
                yield from delete_items(_TAKEN, run.keys)
        except Exception as error:  # Each store raises its own kinds.
            _logger.warning(_NOT_SAVED, type(error).__name__, error)
            replies = [each for turn in own for each in turn.messages if each.type == "ai"]
            self.update["messages"] = [self._marked(each, run, "unsaved") for each in replies[-1:]]
            return
        if answered:
            self._pending.drop(run)

    def _without_input(self, turn: Turn) -> Run | None:
        """Return the record for a run that only carries on a history's last turn, or else `None`.

        An answered turn with no record has no known user, so its run gets no owner and is not
        stored. The exception is an agent that runs as a node, straight after another node's reply.
        """
        if known := turn.run(self._field):
            return known
        if self.last and self.last.owner != self.owner and turn.key in self.last.keys:
            return self.last
        answers = (each.type == "ai" and not each.tool_calls for each in turn.messages)
        is_old = any(answers) and (not self._is_a_node or turn.messages[-1].type == "human")
        return Run(v=2, owner="", keys=[turn.key]) if is_old else None

    def _place(self, run: Run, turns: list[Turn]) -> Steps[None]:
        """Set a run's conversation, branch and number, and store earlier runs that are due."""
        earlier, own = turns[: -len(run.keys)], turns[-len(run.keys) :]
        if earlier and not self.thread:
            run.id = (yield from self._conversation_of(earlier, run.asked)) or run.id
        stored = yield from self._read(run, earlier)
        own = input_of(own, stored.keys)  # A trim may have taken a stored turn's reply.
        run.keys, earlier = [turn.key for turn in own], turns[: -len(own)]
        last = self.last or (earlier[-1].run(self._field) if earlier else None)
        run.branch, run.number = place_of(own, earlier, last, stored, _forked_at())
        run.unlisted = stored.generation  # In case the save fails.
        stored = yield from self._save(run.id, stored, earlier, [])
        run.unlisted = stored.generation

    def _conversation_of(self, earlier: list[Turn], asked: str) -> Steps[str]:
        """Find the conversation's id for a history with no thread, from its records or text."""
        records = (turn.run(self._field) for turn in reversed(earlier))
        if name := next((each.id for each in records if each and each.owner == self.owner), ""):
            return name
        spoken = [turn for turn in earlier if is_question(turn.opening)]
        return conversation_for(spoken, asked, (yield from list_conversations(self.shelf)))

    def _read(self, run: Run, earlier: list[Turn]) -> Steps[Stored]:
        """Read a run's conversation, with the due items of the run and of those before it."""
        keys = [*run.keys, *(turn.key for turn in earlier[-_RECENT_TURNS:])]
        keys += (key for _, each in self._unsaved(earlier) for key in each.keys[:1])
        return self.shelf.read(conversation_key(run.id), keys)

    def _save(
        self, name: str, stored: Stored, earlier: list[Turn], ended: list[Finished]
    ) -> Steps[Stored]:
        """Store the earlier runs that are due, then `ended`. Return the conversation afterwards."""
        unsaved = list(self._unsaved(earlier))
        records = [*stored.due, *(run for _, run in unsaved)]
        due = []
        for run in {tuple(each.keys[:1]): each for each in records}.values():
            if turns := [turn for turn in earlier if turn.key in run.keys]:
                finished = self._pending.finished(run, turns, is_over=run.stage == "unsaved")
                due.append(Finished(run, finished.turns if finished else {}))
        if not due and not ended:
            return stored
        info = self._runtime.execution_info
        checkpoint = str(info.checkpoint_id) if info else ""
        stored = yield from save_runs(self.shelf, name, stored, [*due, *ended], checkpoint)
        if unsaved:
            self.update["messages"] = [self._marked(reply, run, "ended") for reply, run in unsaved]
        return stored

    def _unsaved(self, turns: list[Turn]) -> Iterator[tuple[AnyMessage, Run]]:
        """Yield each of the owner's replies that is marked as unsaved, with its run's record."""
        for message in (each for turn in turns[-_SCANNED_TURNS:] for each in turn.messages):
            fields = message.response_metadata.get(self._field)
            is_unsaved = isinstance(fields, dict) and fields.get("stage") == "unsaved"
            if is_unsaved and (run := Run.read(fields)) and run.owner == self.owner:
                yield message, run

    def _marked(self, reply: AnyMessage, run: Run, stage: str) -> AnyMessage:
        """Return a reply with a run's record on it, at this stage."""
        return with_metadata(reply, {self._field: {**run.to_json(), "stage": stage}})


@dataclass
class _Calls:
    """What a run's model calls were shown, kept until the run is stored."""

    seen: dict[str, AnyMessage] = field(default_factory=dict)
    """The run's messages as the model first saw them. A summary may remove them from state."""

    altered: bool = False  # Whether earlier middleware changed them on their way to the model.
    replied: bool = False  # Whether the model answered the latest request.


class _PendingCalls:
    """The model calls of the runs that this process has not stored yet."""

    def __init__(self, record_field: str) -> None:
        self._field = record_field
        self._calls: TTLCache[tuple[str, ...], _Calls] = TTLCache(4096, ttl=3600)
        self._lock = threading.Lock()

    def sending(self, run: Run, all_turns: Sequence[Turn], request: Sequence[AnyMessage]) -> None:
        """Record a run's messages as a request shows them, and set `run.altered` if they differ."""
        turns = turns_from(all_turns, run)
        own = turns[0].history.messages[turns[0].start :]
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

    def replied(self, run: Run) -> None:
        """Record that the model has answered the latest request."""
        with self._lock:
            self._calls.get(_key_of(run), _Calls()).replied = True

    def drop(self, run: Run) -> None:
        """Discard what was recorded of a run, once it is stored."""
        with self._lock:
            self._calls.pop(_key_of(run), None)

    def finished(self, run: Run, turns: list[Turn], *, is_over: bool) -> Finished | None:
        """Return what to store of a run, or `None` if it never reached the model.

        Args:
            is_over: Whether the run ended normally. If not, its last reply is left out, as a
                guard may have withheld it.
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
        rows = (turn.row(run.branch, run.number) for turn in stored)
        events = {
            row._replace(failed=not is_answered): turn.events
            for row, turn in zip(rows, stored, strict=True)
            if turn.events
        }
        return Finished(run, events, replaces=is_answered)


def _key_of(run: Run) -> tuple[str, ...]:
    return run.owner, run.id, *run.keys[:1]


def _without_additions(request: Sequence[AnyMessage], turn: Turn) -> list[AnyMessage]:
    """Drop user-role messages that middleware added, except one that replaces the user's own."""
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


def thread_of_the_caller() -> str:
    """Return the id of the thread that the outermost graph runs in, or `""`."""
    return split_id(str(ensure_config()["metadata"].get("thread_id", "")))[1]


def _forked_at() -> str:
    """Return the checkpoint that the run was told to start from. Their ids rise with time."""
    return str(ensure_config()["metadata"].get("checkpoint_id") or "")


def _is_a_subagent() -> bool:
    """Tell whether the agent runs in a tool, and so was asked by a model."""
    return "lc_tool_call_id" in ensure_config()["metadata"] or is_within_a_tool()
