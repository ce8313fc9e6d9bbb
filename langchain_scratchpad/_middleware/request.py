"""A model request that keeps its pads, whatever later middleware overrides.

Middleware cannot know whether it is the last. So `with_pad` returns a request that is ready to
send, and each change to it makes a new *version* in three steps: undo what was done for the
provider (`_draft_of`), put back any pad that is gone (`_changed`), and adapt it again (`_ready`).

Later middleware may make many versions, and send none, one or several. A reply must get the record
of the one that it answers. So each version but the first carries its number in a message's
metadata, and a callback (`_Versions`) pairs that number with the reply.
"""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import UUID

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook

from langchain_scratchpad._messages import providers, thinking
from langchain_scratchpad._messages.providers import Draft, Provider, provider_of
from langchain_scratchpad._messages.reading import goes_to_code
from langchain_scratchpad._messages.transcript import without_imitations
from langchain_scratchpad._metadata import with_metadata, without_metadata
from langchain_scratchpad._middleware.placement import Placed, Source, reminders_of
from langchain_scratchpad._window.plan import Plan

_VERSION = "scratchpad_version"  # A key of `response_metadata`, on requests only.
_Message = TypeVar("_Message", bound=BaseMessage)
_FIELDS = [field.name for field in dataclasses.fields(ModelRequest)]
_listener: ContextVar[BaseCallbackHandler | None] = ContextVar("scratchpad_sent", default=None)
register_configure_hook(_listener, inheritable=False)


class _VersionNumber(int):
    """A version's number. Its class tells it from metadata that arrived with the input."""


@dataclasses.dataclass(frozen=True)
class _Version:
    """One form of a model call's request, ready to send.

    Attributes:
        call: All the versions of this model call.
        request: What the model gets.
        draft: The same request, in the form that the providers' rules work on.
        pads: The pads in it, in the order in which they were added.
        before_the_window: If the last pad has a window, the version without that pad.
    """

    call: "_Versions"
    request: ModelRequest[Any]
    draft: Draft
    pads: Sequence[Placed] = ()
    before_the_window: "_Version | None" = None

    def plan_of(self, source: Source) -> Plan | None:
        """Return the plan that `source`'s window made for this request, if it has a window."""
        pads = (pad for pad in self.pads if pad.source is source)
        return next((pad.inline.plan for pad in pads if pad.inline and source.window), None)


class _Versions(BaseCallbackHandler):
    """The versions of one model call's request, and which of them each run of the model got."""

    run_inline = True

    def __init__(self) -> None:
        self.versions: list[_Version] = []
        self.by_reply: dict[str | None, int] = {}
        self.by_run: dict[UUID, int] = {}

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        **_: Any,
    ) -> None:
        numbers = (each.response_metadata.get(_VERSION) for each in messages[0])
        self.by_run[run_id] = next(
            (each for each in numbers if isinstance(each, _VersionNumber)), 0
        )

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        for generation in response.generations[0]:
            if isinstance(generation, ChatGeneration) and generation.message.id:
                self.by_reply[generation.message.id] = self.by_run.get(run_id, 0)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Attach this callback to every model that runs within the block."""
        token = _listener.set(self)
        try:
            yield
        finally:
            _listener.reset(token)

    def version_for(self, response: ModelResponse[Any]) -> _Version:
        """Return the version that a response answers, or failing that the last one sent."""
        numbers = [self.by_reply.get(reply.id) for reply in response.result]
        numbers += reversed(self.by_run.values())
        return self.versions[next((number for number in numbers if number is not None), -1)]

    def with_records(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """Return a response whose reply carries each pad's record and its thinking's stamp."""
        sent, replies = self.version_for(response), self.stamped(response.result)
        for position, reply in enumerate(replies):
            if isinstance(reply, AIMessage):
                metadata: dict[str, Any] = thinking.stamp_for(reply, sent.draft)
                for pad in sent.pads:
                    metadata |= pad.inline.to_metadata() if pad.inline else {}
                replies[position] = with_metadata(reply, metadata) if metadata else reply
                break
        return dataclasses.replace(response, result=replies)

    def stamped(self, messages: Sequence[_Message]) -> list[_Message]:
        """Return `messages` with a thinking stamp on each reply that this call has had.

        There are several if later middleware continues a paused turn.
        """
        stamped = list(messages)
        for position, reply in enumerate(messages):
            if reply.id in self.by_reply and isinstance(reply, AIMessage):
                stamp = thinking.stamp_for(reply, self.versions[self.by_reply[reply.id]].draft)
                stamped[position] = with_metadata(messages[position], stamp)
        return stamped


@dataclasses.dataclass(init=False, repr=False, eq=False)
class KeptRequest(ModelRequest[Any]):
    """A request that puts its pads back after `override`, `dataclasses.replace` or assignment."""

    scratchpad_version: _Version = dataclasses.field(kw_only=True)

    def __init__(self, *, scratchpad_version: _Version, **fields: Any) -> None:
        version, before = scratchpad_version, _fields(scratchpad_version.request)
        changed = {name: value for name, value in fields.items() if value is not before.get(name)}
        self._become(_changed(version, changed) if changed else version)

    def __setattr__(self, name: str, value: Any) -> None:
        version = self.scratchpad_version
        setattr(copy.copy(version.request), name, value)  # For LangChain's own warning.
        if name == "system_prompt" or name in _FIELDS:
            self._become(_changed(version, {name: value}))
        else:
            vars(self)[name] = value

    def __repr__(self) -> str:
        return repr(self.scratchpad_version.request)

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        return KeptRequest(scratchpad_version=_changed(self.scratchpad_version, overrides))

    def _become(self, version: _Version) -> None:
        vars(self).update(_fields(version.request), scratchpad_version=version)


def with_pad(request: ModelRequest[Any], source: Source) -> KeptRequest:
    """Return `request` ready to send: with this pad, cut to its window, fit for its provider."""
    if isinstance(request, KeptRequest):
        version = request.scratchpad_version
    else:
        version = _Version(_Versions(), request, Draft(Provider(), []))
    if version.before_the_window is None:
        return KeptRequest(scratchpad_version=_with_source(version, source))
    # A window has to count every pad's reminders, so it goes last, whatever the order given.
    without_window = _with_source(version.before_the_window, source)
    return KeptRequest(scratchpad_version=_with_source(without_window, version.pads[-1].source))


def _with_source(version: _Version, source: Source) -> _Version:
    """Return a version with one more pad."""
    draft, others = _draft_of(version.request), list(version.pads)
    new = Placed.add_to(draft, source, others)
    pads = [*others, new]
    if source.window is None:
        return _ready(version.call, version.request, draft, pads)
    if others and new.inline:
        # A cut may have removed the other pads' reminders. They go back ahead of the window's,
        # which is the order that the next request will have.
        with new.inline.set_aside(draft):
            for at, pad in enumerate(others):
                pads[at] = pad.keep_in_messages(draft, pads)
    ready = _ready(version.call, version.request, draft, pads)
    return dataclasses.replace(ready, before_the_window=version)


def _changed(version: _Version, overrides: dict[str, Any]) -> _Version:
    """Return the version that later middleware asks for, with its pads put back."""
    request = version.request.override(**overrides)
    draft = _draft_of(request)
    draft.messages = version.call.stamped(draft.messages)
    given, changed_tools = draft.system_text, "tools" in overrides
    pads = [pad.keep_in_system(draft, given, changed_tools=changed_tools) for pad in version.pads]
    if "messages" in overrides and any(pad.inline for pad in pads):
        if reminders_of(pads):
            _keep_the_turn(draft, version.request.messages)
        for at, pad in enumerate(pads):
            pads[at] = pad.keep_in_messages(draft, pads)
        _escape_imitations(draft, reminders_of(pads))
    for at, pad in enumerate(pads):
        pads[at] = pad.follow_the_model(draft, pads)
    return _ready(version.call, request, draft, pads)


def _escape_imitations(draft: Draft, genuine: set[str]) -> None:
    """Escape text that looks like a reminder but is not among the `genuine` ones."""
    draft.messages = [
        message if goes_to_code(draft.messages, at) else without_imitations(message, genuine)
        for at, message in enumerate(draft.messages)
    ]


def _draft_of(request: ModelRequest[Any]) -> Draft:
    """Return a request as a draft, with all that `_ready` did for its provider undone."""
    messages = list(map(_plain, request.messages))
    provider = provider_of(request.model, messages)
    settings = providers.without_our_setting(request.model_settings)
    system = request.system_message and providers.unmark(request.system_message)
    return Draft(provider, messages, list(request.tools), system, settings)


def _plain(message: AnyMessage) -> AnyMessage:
    """Undo `_ready` on a message: restore its thinking, drop our breakpoints and version number."""
    if _VERSION in message.response_metadata:
        message = without_metadata(message, _VERSION)
    is_text = isinstance(message.content, str)  # Most of a long history. It has no blocks to undo.
    return message if is_text else thinking.restore(providers.unmark(message))


def _ready(
    call: _Versions, request: ModelRequest[Any], draft: Draft, pads: Sequence[Placed]
) -> _Version:
    """Adapt a draft to its provider, and add it to the call as its newest version."""
    for pad in pads:
        pad.warn_if_unfit(draft)
    thinking.withhold_stale(draft)
    if any(pad.source.window for pad in pads):
        providers.add_breakpoints(draft)
    providers.drop_surplus_breakpoint(draft)

    messages = list(draft.messages)
    if messages and call.versions:
        messages[0] = with_metadata(messages[0], {_VERSION: _VersionNumber(len(call.versions))})
    fields = _fields(request)
    fields.update(system_message=draft.system, messages=messages, model_settings=draft.settings)
    call.versions.append(_Version(call, ModelRequest(**fields), draft, pads))
    return call.versions[-1]


def _keep_the_turn(draft: Draft, before: Sequence[AnyMessage]) -> None:
    """Bring back the user's question, and what followed it, if a trimmer has left nothing.

    Reminders count towards a trimmer's limit, so they can push out a question that would fit.
    """
    if not all(isinstance(each, SystemMessage) for each in draft.messages):
        return
    history = [_plain(each) for each in before]
    questions = [at for at, each in enumerate(history) if isinstance(each, HumanMessage)]
    if questions:
        draft.messages += history[questions[-1] :]


def _fields(request: ModelRequest[Any]) -> dict[str, Any]:
    return {name: getattr(request, name) for name in _FIELDS}
