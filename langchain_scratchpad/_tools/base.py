"""What the four tools share: from a model's call to the pad, and back in a reply.

`PadTool._serve` is the way of one call. The reply to a write carries a `Receipt` in its metadata,
so that later code knows what changed without reading the reply's words.
"""

import asyncio
import inspect
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime
from langgraph.store.base import BaseStore
from langgraph.types import Command
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
)

from langchain_scratchpad._backends import NamespaceOption, arun_on, check_option, run_on
from langchain_scratchpad._errors import FileError, FormatError, ScratchpadError
from langchain_scratchpad._graph.homes import Given, Home, InState, InStore, Opened, Visit
from langchain_scratchpad._metadata import PAD_FIELD, marked_as_the_pads
from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._text import digest, escape, redacted
from langchain_scratchpad._tools.rules import MAX_NOTE_CHARS, MAX_NOTES, Rules
from langchain_scratchpad._tools.turn import ToolTurn, turn_of

_NUMBERING = "scratchpad_numbering:"

NOT_YET_LISTED = "Writes made in this same turn are not yet listed."
_logger = logging.getLogger("langchain_scratchpad")
_BESIDE_A_HANDOFF = (
    "%s saved nothing: it was called beside %s, and LangGraph drops the other results of a turn "
    "that hands off. Turn off parallel tool calls, or give the agent ScratchpadMiddleware."
)
_ALREADY_SAVED = "Saved."
_DEFAULT_LIMITS = {"max_note_chars": MAX_NOTE_CHARS, "max_notes": MAX_NOTES}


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
    reply = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    tag = reply.response_metadata.get(_NUMBERING + state_key) if reply else None
    if not isinstance(tag, dict) or tag.get("v") != 1 or not isinstance(tag.get("count"), int):
        return False
    return tag not in numbering_tag(notes[: tag["count"]], state_key).values()


@dataclass(frozen=True)
class Call:
    """One tool call: the pad as last committed, and the calls that run beside this one."""

    pad: Scratchpad
    rules: Rules
    turn: ToolTurn
    tools: Sequence[BaseTool]
    home: Home

    is_shared: bool = False
    """Whether a change lands at once in the store, among those of other conversations."""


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
    def _answer(self, call: Call, args: Any) -> str:
        """Read or change `call.pad`, and return the reply. A model's mistake is a ToolException."""

    def _receipt(self, pad: Scratchpad, args: Any) -> Receipt | None:
        """Return the receipt for what a call will do to `pad`, or `None` if it only reads."""
        return None

    def _home(self) -> Home:
        """Return where this tool's pad lives: in `pad`, in graph state or in the store."""
        if self.pad is not None and self.namespace is not None:
            raise ScratchpadError(f"{self.name} has both pad= and namespace=. Give it one of them.")
        if self.pad is not None:
            return Given(self.pad)
        if self.namespace is None:
            return InState(self.state_key)
        return InStore(self.namespace, self._outer_rules.incognito)

    def _own_rules(self) -> Rules:
        """Return the rules from this tool's own options, without a middleware's."""
        return Rules(redact=self.redact)

    def _rules(self) -> Rules:
        return self._own_rules().plus(self._outer_rules)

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

    def _limit(self, name: str) -> int | None:
        """Return a limit's value, unless it is only the default."""
        value: int = getattr(self, name)
        is_default = name not in self.model_fields_set and value == _DEFAULT_LIMITS[name]
        return None if is_default else value

    def _run(
        self,
        text: str | None = None,
        /,
        runtime: Annotated[ToolRuntime[Any, Any] | None, InjectedToolArg] = None,
        **sent: Any,
    ) -> str | Command[Any]:
        return run_on(store_of(runtime), self._serve(text, runtime, sent))

    async def _arun(
        self,
        text: str | None = None,
        /,
        runtime: Annotated[ToolRuntime[Any, Any] | None, InjectedToolArg] = None,
        **sent: Any,
    ) -> str | Command[Any]:
        if self.pad is not None:  # It may have a log to wait for.
            return await asyncio.to_thread(self._run, text, runtime, **sent)
        return await arun_on(store_of(runtime), self._serve(text, runtime, sent))

    def _open(
        self, text: str | None, runtime: Any, sent: dict[str, Any]
    ) -> Steps[tuple[Opened, Call, Any]]:
        """Read a call's arguments, find its turn, and open its pad."""
        args = self._parse(sent if text is None else {"input": text})
        home, turn, tools = self._home(), ToolTurn(), []
        if home.is_in_graph and isinstance(runtime, ToolRuntime):
            turn, tools = (
                turn_of(runtime, lambda other: self._args_of(other) == args),
                runtime.tools,
            )
        is_incognito = isinstance(home, InStore) and home.is_incognito(runtime)
        place = InState(self.state_key) if is_incognito else home
        opened = yield from place.open(
            Visit(self, runtime, turn.position, bool(turn.siblings), str(args.model_dump()))
        )
        return opened, Call(opened.pad, self._rules(), turn, tools, home, place.is_shared), args

    def _serve(
        self, text: str | None, runtime: Any, sent: dict[str, Any]
    ) -> Steps[str | Command[Any]]:
        """Answer one call. A write is returned as a state update, or lands in the store at once."""
        opened, call, args = yield from self._open(text, runtime, sent)
        receipt = self._receipt(call.pad, args) if call.home.is_in_graph else None
        if receipt is None:
            return self._reply(call, args)
        reply, update = _ALREADY_SAVED, {}
        if not opened.was_done:
            reply = self._reply(call, args)
            update = yield from opened.commit()
        message = ToolMessage(
            reply,
            name=self.name,
            tool_call_id=runtime.tool_call_id,
            response_metadata=receipt.to_metadata(self.state_key),
        )
        return Command(update={**update, call.turn.messages_key: [message]})

    def _reply(self, call: Call, args: Any) -> str:
        """Answer a call. A reply may quote the pad, so it is escaped. An error is also redacted."""
        try:
            return escape(self._answer(call, args))
        except ToolException as refused:
            raise ToolException(escape(redacted(str(refused), call.rules.redact))) from None

    def _parse(self, sent: Mapping[str, Any]) -> BaseModel:
        schema: Any = self.args_schema
        args: BaseModel = schema.model_validate(sent)
        return args

    def _args_of(self, other: ToolCall) -> Any:
        """Return another call's arguments as this tool would read them, or `None`."""
        if other["name"] != self.name:
            return None
        try:
            return self._parse(other["args"])
        except ValidationError:
            return None


class WritingTool(PadTool):
    """A tool that puts the model's text on the pad."""

    max_note_chars: int = Field(default=MAX_NOTE_CHARS, ge=1)
    """The longest note, or value, that the model may send."""

    writes: ClassVar[bool] = True

    def _own_rules(self) -> Rules:
        return replace(super()._own_rules(), max_note_chars=self._limit("max_note_chars"))


def store_of(runtime: object) -> BaseStore | None:
    """Return the graph's store, if there is a graph and it has one."""
    return runtime.store if isinstance(runtime, ToolRuntime) else None


def refuse_if_doomed(call: Call, outcome: str) -> None:
    """Refuse a write that the output limit cut off, or that a handoff would make LangGraph drop."""
    may_be_dropped = not call.turn.has_middleware and not call.is_shared
    if may_be_dropped and (handoff := _handoff_beside(call)):
        _logger.warning(_BESIDE_A_HANDOFF, call.turn.tool_name, handoff)
        raise ToolException(f"{outcome}: send this in a turn of its own, before {handoff}.")
    # Clients close the JSON of a call that the output limit ended, so it looks whole.
    if call.turn.is_cut_off:
        raise ToolException(
            f"{outcome}: your reply reached its length limit in the middle of this call. "
            "Send it again, shorter or in pieces."
        )


def _handoff_beside(call: Call) -> str | None:
    """Return a sibling that langgraph-supervisor or langgraph-swarm has marked as a handoff."""
    names = {sibling["name"] for sibling in call.turn.siblings}
    for tool in call.tools:
        if tool.name in names and "__handoff_destination" in (tool.metadata or {}):
            return tool.name
    return None


@contextmanager
def blaming_the_model(outcome: str) -> Iterator[None]:
    """Turn the pad's refusal of a value into a tool error. A failing log file still raises."""
    try:
        yield
    except (FileError, FormatError):
        raise
    except ScratchpadError as error:
        raise ToolException(f"{outcome}: {error}") from error


def is_beside_writes(call: Call) -> bool:
    """Tell whether another call of this turn might change the pad."""
    return not call.turn.found or any_may_write(call.turn.siblings, call.tools, call.home)


def any_may_write(calls: Sequence[ToolCall], tools: Sequence[BaseTool], home: Home) -> bool:
    """Tell whether any of `calls` might change the pad in `home`."""
    if not calls:
        return False
    by_name = {tool.name: tool for tool in tools}
    for call in calls:
        tool = by_name.get(call["name"])
        if isinstance(tool, PadTool):
            if tool.writes and tool._home() == home:
                return True
        elif tool is None or _may_update_state(tool):
            return True
    return False


def _may_update_state(tool: BaseTool) -> bool:
    """Tell whether someone else's tool could return a state update.

    An update needs the call's id for its reply. A function that takes only the model's arguments
    has no way to get it.
    """
    if not isinstance(tool, StructuredTool):
        return True
    functions = filter(None, (tool.func, tool.coroutine))
    return any(inspect.signature(each).parameters.keys() - tool.args.keys() for each in functions)
