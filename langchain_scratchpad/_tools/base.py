"""One tool call: where it stands in the model's turn, the pad that it opens, and its reply.

Start at `PadTool._serve`. The reply to a write carries a `Receipt` in its metadata, so that later
code knows what changed without reading the reply's words.
"""

import asyncio
import inspect
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError

from langchain_scratchpad._backends import NamespaceOption, check_option, on_store
from langchain_scratchpad._crdt.merge import difference
from langchain_scratchpad._crdt.operations import at_call_position
from langchain_scratchpad._errors import FileError, FormatError, ScratchpadError
from langchain_scratchpad._graph.homes import InState, InStore, Opened
from langchain_scratchpad._metadata import PAD_FIELD, marked_as_the_pads
from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._pad.scratchpad import Scratchpad, op_set_of
from langchain_scratchpad._reducer import DEFAULT_KEY, as_update, require_reducer
from langchain_scratchpad._steps import Steps, arun, run
from langchain_scratchpad._text import digest, escape, redacted
from langchain_scratchpad._tools.rules import MAX_NOTE_CHARS, Rules

_Runtime = Annotated[ToolRuntime[Any, Any] | None, InjectedToolArg]

_logger = logging.getLogger("langchain_scratchpad")
_NUMBERING = "scratchpad_numbering:"
_BESIDE_A_HANDOFF = (
    "%s saved nothing: it was called beside %s, and LangGraph drops the other results of a turn "
    "that hands off. Turn off parallel tool calls, or give the agent ScratchpadMiddleware."
)
# As each provider's client reports that a reply ran out of room.
_STOP_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_OUT_OF_ROOM = (
    "length",
    "model_length",
    "max_tokens",
    "model_context_window_exceeded",
    "incomplete",
)


@dataclass(frozen=True)
class ToolTurn:
    """Where a tool call stands in the model's reply, and the unanswered calls beside it."""

    state: object = None
    call_id: str | None = None
    messages_key: str = "messages"
    position: int = 0
    earlier: Sequence[ToolCall] = ()
    later: Sequence[ToolCall] = ()
    found: bool = True  # Whether the call is in the latest reply in state.
    messages: Sequence[AnyMessage] = ()

    is_cut_off: bool = False
    """Whether the model's output limit ended its reply in this call."""

    @property
    def siblings(self) -> list[ToolCall]:
        return [*self.earlier, *self.later]


# The turn of the call that a middleware is running.
_running: ContextVar[ToolTurn | None] = ContextVar("scratchpad_running_call", default=None)


@contextmanager
def running(state: object, call: ToolCall) -> Iterator[ToolTurn]:
    """Find a call's turn for the tool that runs in this block, and keep writes in call order."""
    turn = _find_turn(state, call["id"], lambda other: other == call)
    token = _running.set(turn)
    try:
        with at_call_position(turn.position):
            yield turn
    finally:
        _running.reset(token)


def is_within_a_tool() -> bool:
    """Tell whether this code runs in a tool of an agent that has the middleware."""
    return _running.get() is not None


def _turn_of(runtime: ToolRuntime[Any, Any], is_mine: Callable[[ToolCall], bool]) -> ToolTurn:
    """Return the running call's `ToolTurn`: the middleware's if it made one, or else a new one."""
    known = _running.get()
    if known and known.state is runtime.state and known.call_id == runtime.tool_call_id:
        return known
    return _find_turn(runtime.state, runtime.tool_call_id, is_mine)


def _find_turn(state: object, call_id: str | None, is_mine: Callable[[ToolCall], bool]) -> ToolTurn:
    """Locate a call in the latest model message.

    Args:
        state: The graph state, whatever it calls its messages.
        call_id: The call's id.
        is_mine: Tells calls apart when a model has given several of them that id.
    """
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
    for key in sorted(fields, key=lambda name: name != "messages"):
        if not isinstance(fields[key], list):
            continue
        reply, results = latest_reply(fields[key])
        answered = {result.tool_call_id for result in results}
        calls = reply.tool_calls if reply else []
        places = [at for at, call in enumerate(calls) if call["id"] == call_id]
        if len(places) > 1:
            places = [at for at in places if is_mine(calls[at])] or places
        if reply and places:
            position = places[0]
            earlier = [call for call in calls[:position] if call["id"] not in answered]
            later = [call for call in calls[position + 1 :] if call["id"] not in answered]
            is_last = position == len(calls) - 1 and not reply.invalid_tool_calls
            return ToolTurn(
                state,
                call_id,
                key,
                position,
                earlier,
                later,
                messages=fields[key],
                is_cut_off=is_last and _reached_its_limit(reply),
            )
    return ToolTurn(state, call_id, found=False)


def _reached_its_limit(reply: AIMessage) -> bool:
    metadata = reply.response_metadata
    reasons = {str(metadata.get(name)).lower() for name in _STOP_FIELDS}
    return not reasons.isdisjoint(_OUT_OF_ROOM)


def latest_reply(messages: Sequence[Any]) -> tuple[AIMessage | None, list[ToolMessage]]:
    """Return the model's last message, and the tools' results that follow it."""
    results: list[ToolMessage] = []
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message, results[::-1]
        if isinstance(message, ToolMessage):
            results.append(message)
    return None, []


class Receipt(BaseModel):
    """What one of our tools did to the pad."""

    model_config = ConfigDict(frozen=True)

    action: str
    """`add_note`, or one of the edit tool's actions."""

    target: str = ""
    """The digest of the key or, for a note that was there before, of its old text."""

    def to_metadata(self, state_key: str) -> dict[str, Any]:
        return {PAD_FIELD + state_key: {"v": 1, **self.model_dump(exclude_defaults=True)}}


def read_receipt(result: BaseMessage, state_key: str) -> Receipt | None:
    """Return the receipt that a tool's result holds for one pad."""
    fields = result.response_metadata.get(PAD_FIELD + state_key)
    if not isinstance(fields, dict) or fields.get("v") != 1:
        return None
    try:
        return Receipt.model_validate(fields)
    except ValidationError:
        return None


def numbering_tag(notes: Sequence[Entry], state_key: str) -> dict[str, Any]:
    """Return the `response_metadata` that records the order of the notes that a model saw."""
    ids = digest([note.id for note in notes])
    return {_NUMBERING + state_key: {"v": 1, "count": len(notes), "ids": ids}}


def was_renumbered(messages: Sequence[BaseMessage], notes: Sequence[Entry], state_key: str) -> bool:
    """Tell whether the notes have other numbers than in the latest reply's `numbering_tag`."""
    reply, _ = latest_reply(messages)
    tag = reply.response_metadata.get(_NUMBERING + state_key) if reply else None
    if not isinstance(tag, dict) or tag.get("v") != 1 or not isinstance(tag.get("count"), int):
        return False
    return tag not in numbering_tag(notes[: tag["count"]], state_key).values()


@dataclass(frozen=True)
class Call:
    """What a tool works with in one call. Outside a graph, that is only `pad` and `rules`."""

    pad: Scratchpad
    rules: Rules
    turn: ToolTurn = ToolTurn()
    tools: Sequence[BaseTool] = ()
    home: InState | InStore | None = None

    stored: Opened | None = None
    """Set if the pad is in the store, where a change lands at once among other conversations'."""

    @property
    def is_beside_writes(self) -> bool:
        """Whether another call of this turn might change the pad."""
        return not self.turn.found or any(map(self.may_write, self.turn.siblings))

    def may_write(self, other: ToolCall) -> bool:
        """Tell whether another call might change this call's pad."""
        tool = self._by_name.get(other["name"])
        if isinstance(tool, PadTool):
            return tool.writes and tool._home() == self.home
        if not isinstance(tool, StructuredTool):
            return True
        # A state update needs the call's id for its reply. A function that takes only the model's
        # arguments has no way to get it.
        functions = filter(None, (tool.func, tool.coroutine))
        return any(inspect.signature(f).parameters.keys() - tool.args.keys() for f in functions)

    @property
    def pad_tools(self) -> set[str]:
        """The names of the model's tools that work on a pad, this one or another."""
        return {tool.name for tool in self.tools if isinstance(tool, PadTool)}

    @cached_property
    def _by_name(self) -> dict[str, BaseTool]:
        return {tool.name: tool for tool in self.tools}


class PadTool(BaseTool):
    """A tool that works on the pad in graph state, in the store or, outside a graph, on `pad`."""

    pad: Scratchpad | None = Field(default=None, exclude=True)
    """The pad to use outside a graph. Everyone who calls this instance shares it."""

    state_key: str = DEFAULT_KEY
    """The state key that holds the pad in a graph."""

    namespace: Annotated[NamespaceOption | None, PlainValidator(check_option)] = Field(
        default=None, exclude=True
    )
    """Keeps the pad in the graph's store: a tuple of ids, or a function from the runtime to one."""

    redact: Callable[[str], str] | None = Field(default=None, exclude=True)
    """Changes the pad's text before the model sees it in a reply."""

    handle_tool_error: Any = True

    writes: ClassVar[bool] = False
    _outer_rules: Rules = Rules()

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Run the tool. Its reply is marked, so that a window never quotes it."""
        return self._marked(super().run(*args, **kwargs))

    async def arun(self, *args: Any, **kwargs: Any) -> Any:
        """The async form of `run`."""
        return self._marked(await super().arun(*args, **kwargs))

    def _marked(self, reply: Any) -> Any:
        is_a_message = isinstance(reply, ToolMessage)
        return marked_as_the_pads(reply, self.state_key) if is_a_message else reply

    @abstractmethod
    def _answer(self, call: Call, args: Any) -> str | Steps[str]:
        """Read or change `call.pad`, and return the reply, or the steps of a slow one.

        A model's mistake is a `ToolException`.
        """

    def _receipt(self, call: Call, args: Any) -> Receipt | None:
        """Return the receipt for what a call will do to its pad, or `None` if it only reads."""
        return None

    def _run(self, text: str | None = None, /, runtime: _Runtime = None, **sent: Any) -> Any:
        return run(None, self._serve(runtime, self._parse(sent, text)))

    async def _arun(self, text: str | None = None, /, runtime: _Runtime = None, **sent: Any) -> Any:
        if self.pad is not None:  # It may have a log to wait for.
            return await asyncio.to_thread(self._run, text, runtime, **sent)
        return await arun(None, self._serve(runtime, self._parse(sent, text)))

    def _serve(self, runtime: Any, args: BaseModel) -> Steps[str | Command[Any]]:
        """Answer one call. A write is returned as a state update, or lands in the store at once."""
        call = yield from on_store(runtime, self._open(runtime, args))
        receipt = self._receipt(call, args) if call.home else None
        if receipt is None:
            return (yield from self._reply(call, args))
        reply, update = "Saved.", {}  # For a call that has committed before.
        if call.stored is None:
            reply = yield from self._reply(call, args)
            update = call.pad.to_update()
        elif not call.stored.was_done:
            reply = yield from self._reply(call, args)
            yield from on_store(runtime, call.stored.commit())
        message = ToolMessage(
            reply,
            name=self.name,
            tool_call_id=runtime.tool_call_id,
            response_metadata=receipt.to_metadata(self.state_key),
        )
        return Command(update={**update, call.turn.messages_key: [message]})

    def _reply(self, call: Call, args: Any) -> Steps[str]:
        """Run `_answer` and escape its text, which may quote the pad. Redact an error too."""
        try:
            answer = self._answer(call, args)
            if not isinstance(answer, str):
                answer = yield from answer
        except ToolException as refused:
            raise ToolException(escape(redacted(str(refused), call.rules.redact))) from None
        return escape(answer)

    def _open(self, runtime: Any, args: BaseModel) -> Steps[Call]:
        """Find a call's turn and open its pad. Raise if a change to the pad would be dropped."""
        home, rules = self._home(), self._rules()
        if self.pad is not None:
            return Call(self.pad, rules)
        if not isinstance(runtime, ToolRuntime):
            raise ScratchpadError(
                f"{self.name} was called outside a graph, so it has no scratchpad. Give each tool "
                f"the same one: `pad = Scratchpad()`, then `{type(self).__name__}(pad=pad)`."
            )
        turn = _turn_of(runtime, lambda other: self._args_in([other]) == [args])
        if isinstance(home, InStore) and not home.is_incognito(runtime):
            arguments, has_siblings = str(args.model_dump()), bool(turn.siblings)
            stored = yield from home.open(
                runtime, self.name, arguments, turn.position, has_siblings=has_siblings
            )
            return Call(stored.pad, rules, turn, runtime.tools, home, stored)
        require_reducer(self.name, runtime.state, self.state_key)
        with at_call_position(turn.position):
            pad = Scratchpad.from_state(runtime.state, state_key=self.state_key)
        return Call(pad, rules, turn, runtime.tools, home)

    def _home(self) -> InState | InStore | None:
        """Return where in a graph this tool's pad lives, or `None` if it was given `pad=`."""
        if self.namespace is None:
            return InState(self.state_key) if self.pad is None else None
        if self.pad is not None:
            raise ScratchpadError(f"{self.name} has both pad= and namespace=. Give it one of them.")
        return InStore(self.namespace, self._outer_rules.incognito)

    def _rules(self) -> Rules:
        return Rules.of(self).plus(self._outer_rules)

    def _under(self, outer: Rules) -> Self:
        """Return this tool, bound by a middleware's rules as well as its own."""
        if self._outer_rules is outer:
            return self
        rules = self._rules().plus(outer)
        # Copy the combined rules into the public fields, where the developer can read them.
        shown = {**vars(rules), "key_schema": next(iter(rules.schemas), None)}
        fields = type(self).model_fields
        bound = self.model_copy(update={name: shown[name] for name in fields if shown.get(name)})
        bound._outer_rules = outer if self._outer_rules == Rules() else rules
        return bound

    def _parse(self, sent: Mapping[str, Any], text: str | None = None) -> Any:
        """Return a call's arguments, which came as the mapping `sent` or as one bare `text`."""
        schema: Any = self.args_schema
        return schema.model_validate(sent if text is None else {"input": text})

    def _args_in(self, calls: Iterable[ToolCall]) -> list[Any]:
        """Return the arguments of each valid call of this tool among `calls`."""
        parsed = []
        for call in calls:
            if call["name"] == self.name:
                with suppress(ValidationError):
                    parsed.append(self._parse(call["args"]))
        return parsed


class WritingTool(PadTool):
    """A tool that puts the model's text on the pad."""

    max_note_chars: int = Field(default=MAX_NOTE_CHARS, ge=1)
    """The longest note, or value, that the model may send."""

    writes: ClassVar[bool] = True

    def _refuse_if_doomed(self, call: Call, outcome: str) -> None:
        """Refuse a write that is cut off, or that a handoff drops. `outcome` starts the error."""
        has_middleware = _running.get() is call.turn
        if not has_middleware and not call.stored:
            names = {sibling["name"] for sibling in call.turn.siblings}
            for tool in call.tools:
                # langgraph-supervisor and langgraph-swarm mark their handoffs in this way.
                if tool.name in names and "__handoff_destination" in (tool.metadata or {}):
                    _logger.warning(_BESIDE_A_HANDOFF, self.name, tool.name)
                    raise ToolException(
                        f"{outcome}: send this in a turn of its own, before {tool.name}."
                    )
        # Clients close the JSON of a call that the output limit ended, so it looks whole.
        if call.turn.is_cut_off:
            raise ToolException(
                f"{outcome}: your reply reached its length limit in the middle of this call. "
                "Send it again, shorter or in pieces."
            )


@contextmanager
def blaming_the_model(outcome: str) -> Iterator[None]:
    """Turn the pad's refusal of a value into a tool error. A failing log file still raises."""
    try:
        yield
    except (FileError, FormatError):
        raise
    except ScratchpadError as error:
        raise ToolException(f"{outcome}: {error}") from error


def reply_with_pad(runtime: ToolRuntime[Any, Any], content: str, pad: Scratchpad) -> Command[Any]:
    """Return a tool's reply together with whatever `pad` has that the graph's state lacks.

    Args:
        runtime: The tool's `runtime` argument.
        content: The reply that the model reads.
        pad: Opened from `runtime.state` and changed, or from the result of an agent that the
            tool ran.

    Raises:
        ScratchpadError: If the graph would drop the write.

    Example:
        >>> @tool
        ... def look_up(query: str, runtime: ToolRuntime):
        ...     '''Look something up.'''
        ...     pad = Scratchpad.from_state(runtime.state).append("queries", query)
        ...     return reply_with_pad(runtime, "No results.", pad)
    """
    (key,) = pad.to_update()  # Also refuses a delete that would do nothing.
    require_reducer("This tool", runtime.state, key)
    known = Scratchpad.from_state(runtime.state, state_key=key).to_input()[key]
    update = as_update(difference(op_set_of(pad, replacing=False), known))
    turn = _turn_of(runtime, lambda _: True)
    message = ToolMessage(content, tool_call_id=runtime.tool_call_id)
    return Command(update={key: update, turn.messages_key: [message]})
