"""A model request that keeps its pads, whatever later middleware overrides.

Middleware cannot know whether it is the last. So every request that we hand on is ready to send,
and its `override` takes the provider's adjustments off, mends the pads, and adjusts it again.

Later middleware may make many versions, and send none, one or several. So each version but the
first carries its number in a message's metadata, and the callbacks pair that with the reply.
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
from langchain_scratchpad._middleware.placement import Override, Placed, Source
from langchain_scratchpad._window.plan import Plan

VERSION = "scratchpad_version"  # On requests only.


class VersionNumber(int):
    """Metadata that came from a client is never of this class."""


class SentVersions(BaseCallbackHandler):
    """The number of the version that led to each reply of one model call."""

    run_inline = True

    def __init__(self) -> None:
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
        numbers = (each.response_metadata.get(VERSION) for each in messages[0])
        self.by_run[run_id] = next((each for each in numbers if isinstance(each, VersionNumber)), 0)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        for generation in response.generations[0]:
            if isinstance(generation, ChatGeneration) and generation.message.id:
                self.by_reply[generation.message.id] = self.by_run.get(run_id, 0)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hear of the model calls that are made within this block."""
        token = _listener.set(self)
        try:
            yield
        finally:
            _listener.reset(token)


_listener: ContextVar[SentVersions | None] = ContextVar("scratchpad_sent", default=None)
register_configure_hook(_listener, inheritable=False)


_Message = TypeVar("_Message", bound=BaseMessage)
_FIELDS = [field.name for field in dataclasses.fields(ModelRequest)]


@dataclasses.dataclass(frozen=True)
class Version:
    """One form of a call's request, ready to send."""

    call: "ModelCall"
    request: ModelRequest[Any]
    draft: Draft
    pads: Sequence[Placed] = ()
    before_the_window: "Version | None" = None

    def plan_of(self, source: Source) -> Plan | None:
        """Return the plan that a pad's window made for this request."""
        pads = (pad for pad in self.pads if pad.source is source)
        return next((pad.inline.plan for pad in pads if pad.inline and source.window), None)


class ModelCall:
    """One model call. Retries and fallbacks may make many versions of its request."""

    def __init__(self) -> None:
        self.versions: list[Version] = []
        self.sent = SentVersions()

    def version_for(self, response: ModelResponse[Any]) -> Version:
        """Return what led to a response. If its id does not say, take the last that was sent."""
        numbers = [self.sent.by_reply.get(reply.id) for reply in response.result]
        numbers += reversed(self.sent.by_run.values())
        return self.versions[next((number for number in numbers if number is not None), -1)]

    def with_records(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """Return a response with what later requests need to know."""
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
        """Stamp this call's replies: several, if middleware continues a paused turn."""
        stamped = list(messages)
        for position, reply in enumerate(messages):
            if reply.id in self.sent.by_reply and isinstance(reply, AIMessage):
                stamp = thinking.stamp_for(reply, self.versions[self.sent.by_reply[reply.id]].draft)
                stamped[position] = with_metadata(messages[position], stamp)
        return stamped


@dataclasses.dataclass(init=False, repr=False, eq=False)
class KeptRequest(ModelRequest[Any]):
    """Mends its pads after `override`, `dataclasses.replace` or an assignment."""

    scratchpad_version: Version = dataclasses.field(kw_only=True)

    def __init__(self, *, scratchpad_version: Version, **fields: Any) -> None:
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

    def _become(self, version: Version) -> None:
        vars(self).update(_fields(version.request), scratchpad_version=version)


def with_pad(request: ModelRequest[Any], source: Source) -> KeptRequest:
    """Return `request` with a pad in it, beside any that it has already."""
    if isinstance(request, KeptRequest):
        version = request.scratchpad_version
    else:
        version = Version(ModelCall(), request, Draft(Provider(), []))
    if version.before_the_window is None:
        return KeptRequest(scratchpad_version=_with_source(version, source))
    # A window has to count every pad's reminders, so it goes last, whatever the order given.
    without_window = _with_source(version.before_the_window, source)
    return KeptRequest(scratchpad_version=_with_source(without_window, version.pads[-1].source))


def _with_source(version: Version, source: Source) -> Version:
    draft, pads = _unadjusted(version.request), list(version.pads)
    pads.append(Placed.add_to(draft, source, pads))
    if source.window is None:
        return _ready(version, version.request, draft, pads)
    override = Override(draft.system_text, changed_messages=True, changed_tools=False)
    if len(pads) > 1 and (window := pads[-1].inline):
        # The others mend theirs first, so that the order is the same as in the next request.
        window.take_from(draft)
        for at, pad in enumerate(pads[:-1]):
            pads[at] = pad.keep_in(draft, override, pads)
        window.put_back(draft)
    return dataclasses.replace(
        _ready(version, version.request, draft, pads), before_the_window=version
    )


def _changed(version: Version, overrides: dict[str, Any]) -> Version:
    """Return the version that later middleware asks for, with its pads mended."""
    before, pads = version.request.messages, list(version.pads)
    request = version.request.override(**overrides)
    draft = _unadjusted(request)
    draft.messages = version.call.stamped(draft.messages)
    override = Override(draft.system_text, "messages" in overrides, "tools" in overrides)
    if override.changed_messages and any(pad.texts for pad in pads):
        _keep_the_turn(draft, before)

    for at, pad in enumerate(pads):
        pads[at] = pad.keep_in(draft, override, pads)
    if override.changed_messages and any(pad.inline for pad in pads):
        genuine = {text for pad in pads for text in pad.texts}
        draft.messages = [
            each if goes_to_code(draft.messages, at) else without_imitations(each, genuine)
            for at, each in enumerate(draft.messages)
        ]
    for at, pad in enumerate(pads):
        if pad.turns_inline(draft):
            pads[at] = pad.turn_inline(draft, pads)
    return _ready(version, request, draft, pads)


def _unadjusted(request: ModelRequest[Any]) -> Draft:
    messages = list(map(_plain, request.messages))
    provider = provider_of(request.model, messages)
    settings = providers.without_the_default(request.model_settings)
    system = request.system_message and providers.unmark(request.system_message)
    return Draft(provider, messages, list(request.tools), system, settings)


def _plain(message: AnyMessage) -> AnyMessage:
    if VERSION in message.response_metadata:
        message = without_metadata(message, VERSION)
    return thinking.restore(providers.unmark(message))


def _ready(
    last: Version, request: ModelRequest[Any], draft: Draft, pads: Sequence[Placed]
) -> Version:
    """Adjust a draft to its provider, and make it the version to hand on."""
    for pad in pads:
        pad.warn_if_unfit(draft)
    thinking.withhold_stale(draft)
    call = last.call
    if any(pad.source.window for pad in pads):
        providers.turn_on(draft)
    providers.drop_a_surplus(draft)

    messages = list(draft.messages)
    if messages and call.versions:
        messages[0] = with_metadata(messages[0], {VERSION: VersionNumber(len(call.versions))})
    fields = _fields(request)
    fields.update(system_message=draft.system, messages=messages, model_settings=draft.settings)
    call.versions.append(Version(call, ModelRequest(**fields), draft, pads))
    return call.versions[-1]


def _keep_the_turn(draft: Draft, before: Sequence[AnyMessage]) -> None:
    """Bring back the user's question, and what followed it, if a trimmer has left nothing.

    Our text counts towards its limit.
    """
    if not all(isinstance(each, SystemMessage) for each in draft.messages):
        return
    history = [_plain(each) for each in before]
    questions = [at for at, each in enumerate(history) if isinstance(each, HumanMessage)]
    if questions:
        draft.messages += history[questions[-1] :]


def _fields(request: ModelRequest[Any]) -> dict[str, Any]:
    return {name: getattr(request, name) for name in _FIELDS}
