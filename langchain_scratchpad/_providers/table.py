"""What each provider takes, worked out without importing its package."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableBinding


class Breakpoint(NamedTuple):
    """How a cache breakpoint is written, and on which messages it may stand."""

    marker: Literal["cache_control", "cachePoint", "prompt_cache_breakpoint"]
    field: tuple[str, str]
    hosts: tuple[type, ...] = (HumanMessage, ToolMessage)
    takes_a_lifetime: bool = True
    only_if_asked: bool = False


@dataclass(frozen=True)
class Provider:
    """The facts that decide how a request has to be laid out."""

    caches: bool = False
    breakpoint: Breakpoint | None = None

    cache_expires: bool = False
    """An entry is gone when its lifetime is over. Elsewhere the lifetime is only a minimum."""

    price_step: int = 0
    """The size above which every token of a request costs more."""

    may_be_a_gateway: bool = True
    """Asked for `cache_control`, it is taken to pass Anthropic's breakpoints on."""

    keeps_history: bool = False
    """The server holds the conversation, so that only new messages are sent."""

    binds_thinking: bool = False
    """The model refuses its thinking back once anything before that has changed."""

    thinks_first: bool = False
    """The model thinks only at the start of a tool loop, and wants the loop to start with that."""

    parses_results: bool = False
    """The client parses a tool's result that is JSON, so added text has to be a field of it."""

    takes_user_after_result: bool = True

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
ANTHROPIC = Breakpoint("cache_control", ("type", "ephemeral"))
CONVERSE = Breakpoint("cachePoint", ("type", "default"))
OPENAI = Breakpoint("prompt_cache_breakpoint", ("mode", "explicit"), takes_a_lifetime=False)
_NOVA = CONVERSE._replace(hosts=(HumanMessage,), takes_a_lifetime=False, only_if_asked=True)
# This client leaves a result's marker inside the result, where Claude refuses it.
_INVOKE = ANTHROPIC._replace(hosts=(HumanMessage, AIMessage), takes_a_lifetime=False)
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
    ("Anthropic", "", {"breakpoint": ANTHROPIC}),
    ("ChatBedrock", "", {"may_be_a_gateway": False}),
    ("ChatBedrock", "claude", {"breakpoint": _INVOKE}),
    ("ChatBedrockConverse", "", {"may_be_a_gateway": False}),
    ("ChatBedrockConverse", "nova", {"breakpoint": _NOVA}),
    ("ChatBedrockConverse", "claude", {"breakpoint": CONVERSE}),
    ("ChatBedrockConverse", "llama", {"takes_user_after_result": False}),
    ("ChatOpenAI", "", {"breakpoint": OPENAI}),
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
    """Describe a model. Its last reply may tell what stands behind an alias."""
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
