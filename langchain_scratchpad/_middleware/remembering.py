"""`remember=True`: recalls other conversations for a model call, and stores each finished turn.

A run stores its own turn, for its own user. It puts a due item in the store when it begins, and
deletes that when it is stored. A later run stores an earlier turn only if that is still due.
Forgetting and erasing delete the items, so no history that is sent again brings their text back.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, NotRequired

from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.runnables import ensure_config
from langgraph.graph import add_messages
from langgraph.store.base import PutOp
from langgraph.types import Command

from langchain_scratchpad._backends import conversation_key, get_items, lifetime_of, write_items
from langchain_scratchpad._checkpoint.scope import split_id
from langchain_scratchpad._conversations.items import (
    ROOT,
    Past,
    Run,
    Shelf,
    Stored,
    list_conversations,
)
from langchain_scratchpad._conversations.saving import Finished, PendingCalls, save_runs
from langchain_scratchpad._conversations.turns import (
    Turn,
    conversation_for,
    in_view,
    input_of,
    place_of,
    turns_from,
    turns_of,
    without_input,
)
from langchain_scratchpad._graph.homes import Author, InStore
from langchain_scratchpad._messages.content import is_question
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._metadata import with_metadata
from langchain_scratchpad._middleware.state import Hook, fields_of
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._text import Redact, digest
from langchain_scratchpad._tools.turn import is_within_a_tool

_logger = logging.getLogger("langchain_scratchpad")
_NOT_SAVED = "A turn could not be stored (%s: %s). This conversation's next turn will store it."
# A parent graph keeps the message of a run that failed, and none of our state. So a node's input
# has an item here, with no text and no owner, until it is answered.
_TAKEN = (ROOT, "taken")
_RECENT_TURNS = 6  # How many earlier turns a run checks for due items.
_SCANNED_TURNS = 100  # How many it checks for replies that are marked unsaved.


class Recalled(NamedTuple):
    """What a model call may recall, the run that it is part of, and any update of state."""

    past: Past | None
    run: Run | None = None
    update: Mapping[str, Any] = {}


class Remembering:
    """Begins each run, recalls stored turns for its model calls, and stores it when it ends."""

    def __init__(self, home: InStore, redact: Redact | None, state_key: str) -> None:
        self._home, self._redact = home, redact
        self._field, self._key = f"scratchpad_turn:{state_key}", f"{state_key}_run"
        self.shown = PendingCalls(self._field)

    def state_fields(self) -> dict[str, Any]:
        """Declare the private state key for the latest run's record."""
        return {self._key: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]}

    def author_of(self, state: Mapping[str, Any], runtime: Any) -> Author | None:
        """Return the conversation that a run's tools write for, if the run has one."""
        run = Run.read(state.get(self._key))
        if run is None or not run.id:
            return None

        def was_forgotten() -> Steps[bool]:
            if not run.owner or run.owner != self._owner(runtime):
                return False
            stored = yield from self._shelf(runtime).read(conversation_key(run.id), run.keys)
            return stored.tombstone is not None and not stored.expects(run)

        return Author(run.id, was_forgotten)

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
        step = self.end if hook == "after_agent" else self._begin
        ours = yield from step(read(messages), state, runtime)
        if not ours:
            return update
        if "messages" in ours:
            ours["messages"] = [*theirs, *ours["messages"]]
        merged = {**fields, **ours}
        return replace(update, update=merged) if isinstance(update, Command) else merged

    def recall(self, history: Transcript, state: Any, runtime: Any) -> Steps[Recalled]:
        """Read the stored turns that are not part of this history. An incognito run reads none."""
        run, update = yield from self._running(history, state, runtime)
        owner = self._owner(runtime)
        run = run if run and run.owner in (owner, "") else None
        if not owner:
            return Recalled(None, run, update)
        shelf, name = self._shelf(runtime), run.id if run else _thread_of(runtime)
        conversations = yield from list_conversations(shelf)
        own = [each for each in conversations if each.key == conversation_key(name)]
        hidden = {row for each in own for row in in_view(each, turns_of(history), run)}
        past = Past(shelf, self._redact)
        yield from past.fetch(conversations, hidden)
        return Recalled(past, run, update)

    def marked(self, result: list[BaseMessage], run: Run) -> list[BaseMessage]:
        """Return a response's messages, with the run's record on its reply."""
        self.shown.replied(run)
        if not result or not isinstance(result[0], AIMessage):
            return result
        return [with_metadata(result[0], {self._field: run.to_json()}), *result[1:]]

    def end(
        self, history: Transcript, state: Any, runtime: Any, *, answered: bool = True
    ) -> Steps[dict[str, Any]]:
        """Store the run that has ended, and return a state update.

        Args:
            answered: False if the model has failed, or the agent has handed off.
        """
        run, update = yield from self._running(history, state, runtime)
        if run is None:
            return {}
        turns = turns_of(history)
        own = turns_from(turns, run)
        earlier = turns[: -len(own)]
        run.keys = list(dict.fromkeys([*run.keys, *(turn.key for turn in own)]))
        update = {**update, self._key: run.model_copy(update={"stage": "ended"}).to_json()}
        is_theirs = run.owner and run.owner == self._owner(runtime)
        finished = self.shown.finished(run, own, is_over=answered) if is_theirs else None
        if _forked_at() and own[-1].asked != run.asked:  # An edit is new, even of a forgotten turn.
            run.unlisted = ""
        try:
            if finished:
                stored = yield from self._read(run, earlier, runtime)
                runs = [*self._due(stored, earlier, run.owner), finished]
                yield from save_runs(
                    self._shelf(runtime), run.id, stored, runs, _checkpoint(runtime)
                )
                update |= self._as_saved(earlier, run.owner)
            if own[-1].run(self._field) and _is_a_node(runtime):
                yield from write_items([PutOp(_TAKEN, key, None) for key in run.keys])
        except Exception as error:  # Each store raises its own kinds.
            _logger.warning(_NOT_SAVED, type(error).__name__, error)
            record = {self._field: run.model_copy(update={"stage": "unsaved"}).to_json()}
            replies = [each for turn in own for each in turn.messages if each.type == "ai"]
            return {**update, "messages": [with_metadata(each, record) for each in replies[-1:]]}
        if answered:
            self.shown.drop(run)
        return update

    def _begin(self, history: Transcript, state: Any, runtime: Any) -> Steps[dict[str, Any]]:
        """Make the run's record, and store any earlier run that is due. Return a state update."""
        turns, owner = turns_of(history), self._owner(runtime)
        if not turns or _is_a_subagent():
            return {}
        last, is_a_node = Run.read(state.get(self._key)), _is_a_node(runtime)
        if run := without_input(turns[-1], self._field, last, owner, is_a_node=is_a_node):
            return {self._key: run.model_copy(update={"stage": "begun"}).to_json()}

        own = input_of(turns, last.keys if last else ())
        if is_a_node and len(own) > 1:
            own = input_of(turns, (yield from get_items(_TAKEN, (each.key for each in own))))
        keys, update = [turn.key for turn in own], dict[str, Any]()
        name = _thread_of(runtime) or f"chat-{digest(keys)}"
        run = Run(v=2, owner=owner, id=name, keys=keys, asked=own[-1].asked, unlisted="")
        if last:  # The default, for an incognito run or a store that fails.
            run.branch, run.number = last.branch, last.number + 1
        taken = PutOp(_TAKEN, keys[-1], {}, index=False, ttl=lifetime_of(runtime.store)[0])
        puts = [taken] * is_a_node
        try:
            if owner:
                update = yield from self._place(run, turns, last, runtime)
                puts.append(self._shelf(runtime).put_due(conversation_key(run.id), run))
            yield from write_items(puts)
            run.unlisted = None
        except Exception:  # Each store raises its own kinds. The run's end tries again, and warns.
            _logger.debug("A run could not be listed as due.", exc_info=True)
        return {**update, self._key: run.to_json()}

    def _place(
        self, run: Run, turns: list[Turn], last: Run | None, runtime: Any
    ) -> Steps[dict[str, Any]]:
        """Set a run's conversation, branch and number, and store earlier runs that are due."""
        shelf, own = self._shelf(runtime), turns[-len(run.keys) :]
        if not _thread_of(runtime):
            run.id = (yield from self._name_for(run, turns[: -len(own)], shelf)) or run.id
        stored = yield from self._read(run, turns[: -len(own)], runtime)
        own = input_of(own, stored.keys)  # A trim may have taken a stored turn's reply.
        run.keys, earlier = [turn.key for turn in own], turns[: -len(own)]
        last = last or next((each.run(self._field) for each in earlier[-1:]), None)
        run.branch, run.number = place_of(own, earlier, last, stored, _forked_at())
        run.unlisted = stored.generation
        if not (due := list(self._due(stored, earlier, run.owner))):
            return {}
        stored = yield from save_runs(shelf, run.id, stored, due, _checkpoint(runtime))
        run.unlisted = stored.generation
        return self._as_saved(earlier, run.owner)

    def _read(self, run: Run, earlier: Sequence[Turn], runtime: Any) -> Steps[Stored]:
        """Read a run's conversation, with the due items of the run and of those before it."""
        keys = [*run.keys, *(turn.key for turn in earlier[-_RECENT_TURNS:])]
        keys += (key for _, each in self._unsaved(earlier, run.owner) for key in each.keys[:1])
        return self._shelf(runtime).read(conversation_key(run.id), keys)

    def _running(
        self, history: Transcript, state: Any, runtime: Any
    ) -> Steps[tuple[Run | None, dict[str, Any]]]:
        """Return the run's record and a state update. Begin the run if a jump skipped our hook."""
        run = Run.read(state.get(self._key))
        if run and run.stage != "ended":
            return run, {}
        update = yield from self._begin(history, state, runtime)
        return Run.read(update.get(self._key)), update

    def _due(self, stored: Stored, earlier: Sequence[Turn], owner: str) -> Iterator[Finished]:
        """Yield the earlier runs that have a due item, or whose replies are marked unsaved."""
        runs = [*stored.due, *(run for _, run in self._unsaved(earlier, owner))]
        for run in {tuple(each.keys[:1]): each for each in runs}.values():
            if turns := [turn for turn in earlier if turn.key in run.keys]:
                finished = self.shown.finished(run, turns, is_over=run.stage == "unsaved")
                yield finished._replace(replaces=False) if finished else Finished(run, {})

    def _unsaved(self, turns: Sequence[Turn], owner: str) -> Iterator[tuple[AnyMessage, Run]]:
        for message in (each for turn in turns[-_SCANNED_TURNS:] for each in turn.messages):
            fields = message.response_metadata.get(self._field)
            is_unsaved = isinstance(fields, dict) and fields.get("stage") == "unsaved"
            if is_unsaved and (run := Run.read(fields)) and run.owner == owner:
                yield message, run

    def _as_saved(self, turns: Sequence[Turn], owner: str) -> dict[str, Any]:
        """Return the state update that clears the `unsaved` mark from these turns' replies."""
        replies = [
            with_metadata(reply, {self._field: {**run.to_json(), "stage": "ended"}})
            for reply, run in self._unsaved(turns, owner)
        ]
        return {"messages": replies} if replies else {}

    def _name_for(self, run: Run, earlier: Sequence[Turn], shelf: Shelf) -> Steps[str]:
        """Find the conversation's id for a history with no thread, from its records or text."""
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


def _thread_of(runtime: Any) -> str:
    """Return the run's thread id, without the prefix that a scoped saver adds, or `""`."""
    thread = runtime.execution_info and runtime.execution_info.thread_id
    return "" if thread is None else split_id(str(thread))[1]


def _checkpoint(runtime: Any) -> str:
    return str(runtime.execution_info.checkpoint_id) if runtime.execution_info else ""


def _forked_at() -> str:
    """Return the checkpoint that the run was told to start from. Their ids rise with time."""
    return str(ensure_config()["metadata"].get("checkpoint_id") or "")


def _is_a_node(runtime: Any) -> bool:
    """Tell whether the agent is a node of a parent graph that has a thread and a store."""
    return (
        bool(_thread_of(runtime) and runtime.store) and "|" in runtime.execution_info.checkpoint_ns
    )


def _is_a_subagent() -> bool:
    """Tell whether the agent runs in a tool, and so was asked by a model."""
    return "lc_tool_call_id" in ensure_config()["metadata"] or is_within_a_tool()
