"""The middleware's state keys, optional hooks and pad stream, and its warnings about set-up.

Later requests must repeat each reminder, though the pad drops old values. So a reminder's lines
go in a private state key, and the reply's record only refers to them.
"""

import asyncio
import dataclasses
import functools
import hashlib
import inspect
import json
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NotRequired, Self, cast
from weakref import WeakKeyDictionary

from langchain.agents import AgentState
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import HumanMessage
from langgraph.channels import UntrackedValue
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command

from langchain_scratchpad._backends import arun_on, run_on
from langchain_scratchpad._crdt.operations import OpSet, check_op_set
from langchain_scratchpad._graph.channels import ScratchpadState, plain_scratchpad
from langchain_scratchpad._metadata import PAD_FIELD, with_metadata
from langchain_scratchpad._middleware.section import REFERENCE, without_content
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY, ScratchpadValue
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._tools.base import read_receipt
from langchain_scratchpad._window.record import read_record

_logger = logging.getLogger("langchain_scratchpad")

Hook = Literal["before_agent", "after_agent"]
_HOOKS: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()
"""The names of the hooks that each class's instances have asked for."""

_SHOWN = "scratchpad_shown"
_Shown = dict[str, dict[str, Any]]
"""By reference: the `pad` part of a record, its `field`, and whether it is a chain's `first`."""


class ScratchpadAgentState(AgentState[Any], ScratchpadState):
    """`AgentState` plus the `scratchpad` key, for agents given the tools without the middleware.

    Example:
        >>> script = [call("write_to_scratchpad", notes="Gate 12."), "Noted."]
        >>> model = ScriptedChatModel(script=script)
        >>> agent = create_agent(model, [WriteToScratchPad()], state_schema=ScratchpadAgentState)
        >>> Scratchpad.from_state(agent.invoke({"messages": "It is gate 12."})).notes
        ['Gate 12.']
    """


class _HookIfNeeded:
    """A hook that a class has only once an instance of it needs one.

    `create_agent` looks for hooks on the class, and makes a graph step of each. A plain method
    would add that step to every agent. The work is done by what `_add_hook` puts on the instance.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None and self._name in _HOOKS.get(owner, ()):
            return self
        return getattr(AgentMiddleware, self._name).__get__(instance, owner)


class HookedMiddleware(AgentMiddleware[Any, Any, Any]):
    """A middleware whose `before_agent` and `after_agent` steps depend on its options.

    LangChain has no way for one instance to ask for a hook: `create_agent` reads the class. So
    an instance with `stream` or `remember` is of a subclass, and plain ones get no graph step.
    """

    before_agent: Any = _HookIfNeeded()
    abefore_agent: Any = _HookIfNeeded()
    after_agent: Any = _HookIfNeeded()
    aafter_agent: Any = _HookIfNeeded()

    def __new__(cls, *_: Any, **options: Any) -> Self:
        option = next((each for each in ("remember", "stream") if options.get(each)), None)
        is_ours = HookedMiddleware in cls.__bases__  # A user's subclass keeps its exact type.
        return object.__new__(_class_for(cast(type, cls), option) if option and is_ours else cls)

    def _step(self, hook: Hook, state: Any, runtime: Runtime[Any], update: Any) -> Steps[Any]:
        """Do a hook's work and return its state update, given what a subclass's hook returned."""
        raise NotImplementedError

    def _add_hook(self, name: Hook) -> None:
        """Run `_step` in the hook of this name, after any code that a subclass has there."""
        _HOOKS.setdefault(type(self), set()).update((name, f"a{name}"))
        own, aown = getattr(self, name), getattr(self, f"a{name}")
        if self._overrides(name) and not self._overrides(f"a{name}"):
            aown = functools.wraps(own)(functools.partial(asyncio.to_thread, own))

        @functools.wraps(own)  # LangGraph passes what the signature asks for.
        def hook(state: Any, *args: Any, **kwargs: Any) -> Any:
            update, runtime = own(state, *args, **kwargs), get_runtime()
            return run_on(runtime.store, self._step(name, state, runtime, update))

        @functools.wraps(aown)
        async def ahook(state: Any, *args: Any, **kwargs: Any) -> Any:
            update, runtime = await aown(state, *args, **kwargs), get_runtime()
            return await arun_on(runtime.store, self._step(name, state, runtime, update))

        vars(self).update({name: hook, f"a{name}": ahook})

    def _overrides(self, name: str) -> bool:
        return not isinstance(inspect.getattr_static(self, name), _HookIfNeeded)


@functools.cache
def _class_for(base: type, option: str) -> Any:
    """Return the subclass, of the same name, for the instances that have an option."""
    return type(base.__name__, (base,), {"__module__": base.__module__, "__doc__": base.__doc__})


def fields_of(update: object) -> Mapping[str, Any]:
    """Return the state keys and values in a hook's result, which may be a `Command`."""
    fields = update.update if isinstance(update, Command) else update
    return fields if isinstance(fields, Mapping) else {}


def pad_field(*, delta: bool, snapshot_every: int) -> Any:
    """Return the annotation of a key that holds a pad."""
    channel = plain_scratchpad()
    if delta:
        from langchain_scratchpad._graph.delta import delta_scratchpad

        channel = delta_scratchpad(snapshot_every=snapshot_every)
    return NotRequired[Annotated[ScratchpadValue, channel]]


def shown_fields(*, delta: bool) -> dict[str, Any]:
    """Declare the private key for reminders' lines, which all of an agent's pads share."""
    if not delta:
        return {_SHOWN: NotRequired[Annotated[Any, PrivateStateAttr, _add]]}
    from langgraph.channels import DeltaChannel

    return {_SHOWN: NotRequired[Annotated[_Shown, PrivateStateAttr, DeltaChannel(_add_all)]]}


def shown_in(state: Mapping[str, Any], field: str) -> _Shown:
    """Return the reminder lines that state holds for one pad, by the reference in each record."""
    kept = state.get(_SHOWN) or {}
    return {name: each["pad"] for name, each in kept.items() if each["field"] == field}


def stash_lines(
    response: ModelResponse[Any], state: Mapping[str, Any]
) -> tuple[ModelResponse[Any], dict[str, Any]]:
    """Move the pads' lines from a reply's records to state. Return the response and the update."""
    result, shown = list(response.result), {}
    for at, message in enumerate(result):
        for field, fields in message.response_metadata.items():
            record = read_record(message, field) if str(field).startswith(PAD_FIELD) else None
            if record is None or REFERENCE in record.pad:
                continue
            name = os.urandom(8).hex()
            is_first = record.count == record.has_reminder + (record.recap is not None)
            # A fresh start on an erased pad shows no lines, and the earlier ones must still go.
            if record.pad or (is_first and any(shown_in(state, field).values())):
                shown[name] = {"field": field, "first": is_first, "pad": record.pad}
            if record.pad:
                public = {**fields, "pad": without_content(record.pad, name)}
                result[at] = with_metadata(result[at], {field: public})
    return dataclasses.replace(response, result=result), {_SHOWN: shown} if shown else {}


def _add(kept: _Shown, new: _Shown) -> _Shown:
    """Add reminders' lines to state. A pad that is shown afresh loses its earlier ones."""
    restarted = {each["field"] for each in new.values() if each["first"]}
    return {name: each for name, each in kept.items() if each["field"] not in restarted} | new


def _add_all(kept: _Shown, updates: Sequence[_Shown]) -> _Shown:
    return functools.reduce(_add, updates, kept)


class PadStream:
    """Sends one pad whenever it differs from what this run sent last."""

    def __init__(self, state_key: str) -> None:
        self._key = state_key
        self._sent_key = f"{state_key}_streamed"

    def state_fields(self) -> dict[str, Any]:
        """Return the key that remembers the last send. It lasts for one run, and is not stored."""
        return {self._sent_key: NotRequired[Annotated[str, UntrackedValue, PrivateStateAttr]]}

    def after(self, op_set: OpSet, update: Mapping[str, Any]) -> OpSet:
        """Return the pad as it will be once a hook's state update has been applied."""
        if self._key not in update:
            return op_set
        channel = plain_scratchpad().from_checkpoint(op_set)
        channel.update([update[self._key]])
        return cast(OpSet, channel.get())

    def send(
        self, op_set: OpSet, state: Mapping[str, Any], runtime: Runtime[Any]
    ) -> dict[str, str]:
        """Send the pad if it has changed, and return the update that remembers it."""
        shown = Scratchpad.from_state({DEFAULT_KEY: op_set}).to_dict()
        digest = hashlib.blake2b(json.dumps(shown).encode(), digest_size=16).hexdigest()
        if digest == state.get(self._sent_key):
            return {}
        runtime.stream_writer({self._key: shown})
        return {self._sent_key: digest}


def warn_if_lost(state: Mapping[str, Any], key: str) -> None:
    """Log a warning if a turn starts with an empty pad, though its history shows writes."""
    value, messages = check_op_set(state.get(key)), state.get("messages", [])
    starts_a_turn = bool(messages) and isinstance(messages[-1], HumanMessage)
    if value["ops"] or value["retired"] or not starts_a_turn:
        return
    replies = [message for message in messages if message.type == "tool"]
    if any(read_receipt(reply, key) for reply in replies):
        _logger.warning(
            "This conversation wrote to its pad earlier, but its %r state is empty. Unless you "
            "reset it, the pad was lost between turns: add ScratchpadState to the parent "
            "graph's state, or keep the thread with a checkpointer.",
            key,
        )


def summariser_warning(request: ModelRequest[Any], size: int | str) -> str:
    """Return a warning if deepagents has summarised a request before the window could see it."""
    summaries = {
        each.id
        for each in request.messages[:1]
        if each.additional_kwargs.get("lc_source") == "summarization"
    }
    # Other summarisers write to state, and an old summary there is no cause to warn.
    if not summaries or summaries <= {each.id for each in request.state.get("messages", [])}:
        return ""
    return (
        "deepagents has summarised the history before the window saw it. That takes a large model "
        "call, and what it summarises can no longer be recalled. To have the window take its "
        "place in every agent and subagent, put this before create_deep_agent, with your model's "
        "provider: `register_harness_profile(provider, HarnessProfile("
        f"extra_middleware=[ScratchpadMiddleware(window={size!r})], "
        'excluded_middleware={"SummarizationMiddleware"}))`.'
    )
