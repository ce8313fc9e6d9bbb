"""What each provider accepts (`Provider`), and the cache breakpoints of a request (`Draft`).

Some providers write their cache only at breakpoints, and the automatic one falls on the last block.
So the system prompt needs its own, or it is paid for again after each cut.
"""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypeVar

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool

_Control = dict[str, Any]  # A breakpoint's value, such as `{"type": "ephemeral", "ttl": "1h"}`.
_Message = TypeVar("_Message", bound=BaseMessage)

_MAX_BREAKPOINTS = 4
_MARKERS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")


class _Breakpoint(NamedTuple):
    """How a client writes a cache breakpoint: `{marker: dict([field])}`, perhaps with a `ttl`."""

    marker: Literal["cache_control", "cachePoint", "prompt_cache_breakpoint"]
    field: tuple[str, str]
    takes_a_lifetime: bool = True


@dataclass(frozen=True)
class Provider:
    """The facts that decide how a request has to be laid out."""

    caches: bool = False
    """The provider has a prompt cache, so a request should repeat the last one's prefix."""

    breakpoint: _Breakpoint | None = None
    """How to ask for that cache, if it has to be asked for."""

    cache_expires: bool = False
    """An entry is gone when its lifetime is over. Elsewhere the lifetime is only a minimum."""

    price_step: int = 0
    """The size above which every token of a request costs more."""

    keeps_history: bool = False
    """The server holds the conversation, so that only new messages are sent."""

    binds_thinking: bool = False
    """The model refuses its thinking back once anything before that has changed."""

    thinks_first: bool = False
    """The model thinks only at the start of a tool loop, and wants the loop to start with that."""

    parses_results: bool = False
    """The client parses a tool's result that is JSON, so added text has to be a field of it."""

    takes_user_after_result: bool = True
    """A user message may directly follow a tool's result."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """What the user has chosen for the cache on the model itself."""

    name: str = ""
    max_input: int = 0
    max_output: int = 0

    @property
    def wants_inline(self) -> bool:
        """Whether a system prompt that changes would fail, or would waste a cache."""
        return self.caches or self.binds_thinking or self.keeps_history


ANY_PROVIDER = Provider()
_ANTHROPIC = _Breakpoint("cache_control", ("type", "ephemeral"))
_CONVERSE = _Breakpoint("cachePoint", ("type", "default"))
_OPENAI = _Breakpoint("prompt_cache_breakpoint", ("mode", "explicit"), takes_a_lifetime=False)
_INVOKE = _ANTHROPIC._replace(takes_a_lifetime=False)
# Part of the name of a client's class, or of a class that it extends. The first match counts.
_CLIENTS = (
    *("Anthropic", "ChatBedrockConverse", "ChatBedrock", "ChatOpenAI"),
    *("ChatGoogleGenerativeAI", "ChatVertexAI", "ChatMistralAI"),
)
# A client, a part of the model's name, and what holds for them. "" matches any.
_TABLE: list[tuple[str, str, dict[str, Any]]] = [
    ("", "claude", {"thinks_first": True, "cache_expires": True}),
    ("", "claude-haiku-5", {"price_step": 100_000}),
    ("", "gemini", {"price_step": 200_000}),
    ("", "gpt-", {"price_step": 272_000}),
    ("", "stral", {"takes_user_after_result": False}),
    ("", "qwen3", {"takes_user_after_result": False}),
    ("Anthropic", "", {"breakpoint": _ANTHROPIC}),
    ("ChatBedrock", "claude", {"breakpoint": _INVOKE}),
    ("ChatBedrockConverse", "claude", {"breakpoint": _CONVERSE}),
    ("ChatBedrockConverse", "llama", {"takes_user_after_result": False}),
    ("ChatOpenAI", "", {"breakpoint": _OPENAI}),
    ("ChatOpenAI", "", {"binds_thinking": False}),  # It sends no thinking back, even to a Claude.
    ("ChatGoogleGenerativeAI", "", {"parses_results": True}),
    ("ChatVertexAI", "", {"parses_results": True}),
    ("ChatMistralAI", "", {"takes_user_after_result": False}),
]
_NAME_ATTRIBUTES = ("base_model_id", "model_id", "model_name", "model")
_CLAUDE = re.compile(r"claude-([a-z]+)-(\d{1,9})(?:[-.](\d\d?)(?!\d))?")

# Bedrock refuses a breakpoint for these, and they have no profile to say so.
_UNCACHED_ON_BEDROCK = re.compile(r"claude-(?:v2|instant|3-(?:haiku|sonnet|opus|5-sonnet))")


def provider_of(model: Any, messages: Sequence[AnyMessage]) -> Provider:
    """Return the facts about a chat model. If its name is an alias, its last reply names it."""
    options: dict[str, Any] = {}
    if isinstance(model, RunnableBinding):
        model, options = model.bound, dict(model.kwargs)
    client = _client_of(model.__class__)
    if client == "ChatBedrock" and getattr(model, "beta_use_converse_api", False):
        client = "ChatBedrockConverse"
    names = (getattr(model, attribute, None) for attribute in _NAME_ATTRIBUTES)
    name = next((each.lower() for each in names if each and isinstance(each, str)), "")
    facts: dict[str, Any] = {"name": name}
    if "claude" not in name and (not name or client in _CLIENTS[:3]):
        replies = (each for each in reversed(messages) if isinstance(each, AIMessage))
        name += " " + next(map(author_of, replies), "")

    facts["binds_thinking"] = binds_thinking(name)
    for for_client, for_name, row in _TABLE:
        if for_client in ("", client) and for_name in name:
            facts |= row
    profile = getattr(model, "profile", None)
    profile = profile if isinstance(profile, Mapping) else {}
    facts["max_input"] = profile.get("max_input_tokens") or 0
    facts["max_output"] = getattr(model, "max_tokens", 0) or profile.get("max_output_tokens") or 0
    chosen = {"prompt_cache_options": getattr(model, "prompt_cache_options", None)}
    chosen |= {**(getattr(model, "model_kwargs", None) or {}), **options}
    facts["settings"] = {key: value for key, value in chosen.items() if "cache" in key}
    cache = profile.get("cache")
    cache = cache if isinstance(cache, Mapping) else {}
    keeps_history = getattr(model, "use_previous_response_id", False) is True
    if client == "ChatOpenAI" and (keeps_history or not cache.get("explicit")):
        del facts["breakpoint"]
    # Profiles lag behind, and nearly every API and local server caches. Only a fake has no name.
    is_too_old = client.startswith("ChatBedrock") and _UNCACHED_ON_BEDROCK.search(name)
    caches = bool(profile.get("cache", (facts["name"] or client) and not is_too_old))
    return Provider(caches=caches, keeps_history=keeps_history, **facts)


@functools.lru_cache
def _client_of(kind: type) -> str:
    """Return the entry of `_CLIENTS` that a model's class matches, or `""`."""
    classes = " ".join(each.__name__ for each in kind.__mro__)
    return next((each for each in _CLIENTS if each in classes), "")


def binds_thinking(name: str) -> bool:
    """Tell whether a model's name is that of a Claude with preserved thinking."""
    claude = _CLAUDE.search(name)
    if claude is None:
        return False
    family, major, minor = claude.groups(default="0")
    first_to_bind = (5, 1) if family in ("fable", "mythos") else (5, 5)
    return (int(major), int(minor)) >= first_to_bind


def author_of(reply: AIMessage) -> str:
    """Return the name of the model that wrote a reply, if the reply has it."""
    return str(reply.response_metadata.get("model_name", "")).lower()


@dataclass
class Draft:
    """The parts of a request that we read or change. Its messages are replaced, never changed."""

    provider: Provider
    messages: list[AnyMessage]
    tools: list[BaseTool | dict[str, Any]] = field(default_factory=list)
    system: SystemMessage | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def system_text(self) -> str:
        return str(self.system.text) if self.system else ""


class _Ours(dict[str, Any]):
    """A cache setting or marker that we added. Its class tells it from the user's own."""

    was_text = False
    """Whether the content that it marks was a string."""


def add_breakpoints(draft: Draft) -> None:
    """Add cache breakpoints after the history and the system prompt, up to the limit of four."""
    kind, chosen = draft.provider.breakpoint, {**draft.provider.settings, **draft.settings}
    if kind is None or not draft.provider.caches or _is_turned_off(chosen):
        return
    theirs = _breakpoints(draft)
    last_is_marked = any(_markers_in(draft.messages[-1].content if draft.messages else ""))
    is_free = not last_is_marked and len(theirs) < _MAX_BREAKPOINTS
    if is_free and kind != _OPENAI and "cache_control" not in chosen:
        if kind == _CONVERSE and _longest(theirs):  # The setting would put shorter ones before it.
            _mark_the_history(draft, kind)
        else:
            chosen["cache_control"] = draft.settings["cache_control"] = _Ours(type="ephemeral")

    automatic = {"mode": "implicit"} if kind == _OPENAI else chosen.get("cache_control")
    if not (kind == _CONVERSE and automatic):  # That client then marks the system prompt itself.
        _mark_the_system(draft, kind, [automatic] if automatic else [])


def _is_turned_off(settings: dict[str, Any]) -> bool:
    """Tell whether the user wants no cache, or only breakpoints of their own."""
    mode = (settings.get("prompt_cache_options") or {}).get("mode")
    return mode == "explicit" or not settings.get("cache_control", True)


def _mark_the_history(draft: Draft, kind: _Breakpoint) -> None:
    """Put a breakpoint on the last user message or tool result that is not empty."""
    for position, message in reversed(list(enumerate(draft.messages))):
        if isinstance(message, HumanMessage | ToolMessage) and message.content:
            draft.messages[position] = _marked(message, kind, None)
            return


def _mark_the_system(draft: Draft, kind: _Breakpoint, automatic: list[_Control]) -> None:
    """Put a breakpoint at the end of the system prompt, which under `wrap` is a message."""
    others = (at for at, each in enumerate(draft.messages) if not isinstance(each, SystemMessage))
    lead = next(others, len(draft.messages))
    later = [*automatic, *(m for each in draft.messages[lead:] for m in _markers_of(each))]
    if system := draft.messages[lead - 1] if lead else draft.system:
        later += _markers_in([system.additional_kwargs])  # Ours takes its place.
    lifetime = _longest(later)  # Claude refuses a breakpoint that expires before a later one.
    is_full = len(_breakpoints(draft)) + len(automatic) >= _MAX_BREAKPOINTS
    if is_full or (lifetime and not kind.takes_a_lifetime):
        return
    if lead:
        draft.messages[lead - 1] = _marked(draft.messages[lead - 1], kind, lifetime)
    elif draft.system:
        draft.system = _marked(draft.system, kind, lifetime)


def drop_surplus_breakpoint(draft: Draft) -> None:
    """Take a breakpoint out of the system prompt, if Claude accepts the request only without it.

    Anthropic's middleware replaces the breakpoint on the prompt's last block. Once our guidance is
    that block, the user's breakpoint stays as well, and may be a fifth or have another lifetime.
    """
    system = draft.system
    automatic = {**draft.provider.settings, **draft.settings}.get("cache_control")
    if draft.provider.breakpoint != _ANTHROPIC or not automatic:
        return
    if system is None or isinstance(system.content, str) or _is_accepted(draft, automatic):
        return
    blocks = system.content
    for at in reversed(range(len(blocks) - 1)):
        content = [*blocks[:at], *without_markers([blocks[at]]), *blocks[at + 1 :]]
        fewer = system.model_copy(update={"content": content})
        if _is_accepted(replace(draft, system=fewer), automatic):
            draft.system = fewer
            return


def _is_accepted(draft: Draft, automatic: _Control) -> bool:
    """Tell whether Claude accepts the breakpoints: at most four, the longest lifetimes first."""
    are_long = [bool(_longest([each])) for each in (*_breakpoints(draft), automatic)]
    return len(are_long) <= _MAX_BREAKPOINTS and are_long == sorted(are_long, reverse=True)


def cache_lifetime(draft: Draft) -> timedelta | None:
    """Return the time after which the cache has surely expired, if the provider has such a time.

    Later middleware may choose the lifetime, so only usage can show that it is the short one.
    """
    if not draft.provider.cache_expires:
        return None
    for message in reversed(draft.messages):
        usage = getattr(message, "usage_metadata", None) or {}
        written = usage.get("input_token_details") or {}
        if written.get("ephemeral_1h_input_tokens"):
            break
        if written.get("ephemeral_5m_input_tokens"):
            return timedelta(minutes=5)
    return timedelta(hours=1)


def without_our_setting(settings: dict[str, Any]) -> dict[str, Any]:
    """Return model settings without that of `add_breakpoints`, which other clients refuse."""
    return {name: value for name, value in settings.items() if not isinstance(value, _Ours)}


def unmark(message: _Message) -> _Message:
    """Take our breakpoints off, as later middleware may change the messages or the model."""
    ours = [each for each in _markers_in(message.content) if isinstance(each, _Ours)]
    if not ours:
        return message
    content: Any = []
    for block in message.content:
        is_ours = any(isinstance(each, _Ours) for each in _markers_in([block]))
        content += without_markers([block]) if is_ours else [block]
    if ours[0].was_text and len(content) == 1 and message.text:
        content = str(message.text)
    return message.model_copy(update={"content": content})


def without_markers(blocks: Sequence[Any]) -> list[Any]:
    """Return content blocks without any provider's cache markers."""
    bare = []
    for block in blocks:
        if not isinstance(block, dict):
            bare.append(block)
        elif "cachePoint" not in block:
            bare.append({key: value for key, value in block.items() if key not in _MARKERS})
    return bare


def _marked(message: _Message, kind: _Breakpoint, lifetime: str | None) -> _Message:
    """Return a message with a breakpoint at its end, unless it has one there or is empty."""
    if not message.content or any(_markers_in(message.content[-1:])):
        return message
    marker = _Ours([kind.field, *([("ttl", lifetime)] if lifetime else [])])
    marker.was_text = isinstance(message.content, str)
    content = [message.content] if isinstance(message.content, str) else message.content
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    if kind.marker == "cachePoint":
        blocks.append({kind.marker: marker})
    else:
        blocks[-1] = {**blocks[-1], kind.marker: marker}
    return message.model_copy(update={"content": blocks})


def _longest(markers: Sequence[_Control]) -> str | None:
    """Return the longest lifetime among some markers, unless that is the default."""
    return "1h" if any(each.get("ttl") == "1h" for each in markers) else None


def _breakpoints(draft: Draft) -> list[_Control]:
    """Return a request's breakpoints in the provider's order: tools, system prompt, messages."""
    tools = [tool.extras if isinstance(tool, BaseTool) else tool for tool in draft.tools]
    found = list(_markers_in(tools))
    for message in filter(None, [draft.system, *draft.messages]):
        found += _markers_of(message)
    return found


def _markers_of(message: BaseMessage) -> list[_Control]:
    """Return a message's breakpoints. Vertex's client also takes one from `additional_kwargs`."""
    return [*_markers_in(message.content), *_markers_in([message.additional_kwargs])]


def _markers_in(content: str | Sequence[Any]) -> Iterator[_Control]:
    for block in () if isinstance(content, str) else content:
        if isinstance(block, dict):
            yield from (block[name] for name in _MARKERS if block.get(name))
