"""Cache breakpoints: those that a window sets, and those before a tail.

Some providers write their cache only at breakpoints, and the automatic one falls on the last block.
So the system prompt needs its own, or it is paid for again after each cut. And where the last block
is a tail, which no later request repeats, a breakpoint has to go before it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.tools import BaseTool

from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._providers.table import ANTHROPIC, CONVERSE, OPENAI, Breakpoint

Control = dict[str, Any]
_Message = TypeVar("_Message", bound=BaseMessage)

_MAX_BREAKPOINTS = 4
_MARKERS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")


class _Ours(dict[str, Any]):
    """A setting or a marker that we added. It is still known in a message rebuilt from blocks."""

    was_text = False
    """Whether the content that it marks was a string."""


def turn_on(draft: Draft, *, has_a_tail: bool = False) -> None:
    """Cache the history, and the tools and system prompt, as far as others have left room."""
    kind, chosen = draft.provider.breakpoint, {**draft.provider.settings, **draft.settings}
    if kind is None or kind.only_if_asked or not draft.provider.caches or _is_turned_off(chosen):
        return
    theirs = _breakpoints(draft)
    last_is_marked = any(_markers_in(draft.messages[-1].content if draft.messages else ""))
    is_free = not (has_a_tail or last_is_marked) and len(theirs) < _MAX_BREAKPOINTS
    if is_free and kind != OPENAI and "cache_control" not in chosen:
        if kind == CONVERSE and _longest(theirs):  # The setting would put shorter ones before it.
            add_breakpoints(draft, len(draft.messages), None)
        else:
            chosen["cache_control"] = draft.settings["cache_control"] = _Ours(type="ephemeral")

    automatic = {"mode": "implicit"} if kind == OPENAI else chosen.get("cache_control")
    if not (kind == CONVERSE and automatic):  # That client then marks the system prompt itself.
        _mark_the_system(draft, kind, [automatic] if automatic else [])


def _is_turned_off(settings: dict[str, Any]) -> bool:
    """Tell whether the user wants no cache, or only breakpoints of their own."""
    mode = (settings.get("prompt_cache_options") or {}).get("mode")
    return mode == "explicit" or not settings.get("cache_control", True)


def _mark_the_system(draft: Draft, kind: Breakpoint, automatic: list[Control]) -> None:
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


def drop_a_surplus(draft: Draft) -> None:
    """Take a breakpoint out of the system prompt, if Claude accepts the request only without it.

    Anthropic's middleware replaces the breakpoint on the prompt's last block. Once our guidance is
    that block, the user's breakpoint stays as well, and may be a fifth or have another lifetime.
    """
    system = draft.system
    automatic = {**draft.provider.settings, **draft.settings}.get("cache_control")
    if draft.provider.breakpoint != ANTHROPIC or not automatic:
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


def _is_accepted(draft: Draft, automatic: Control) -> bool:
    are_long = [bool(_longest([each])) for each in (*_breakpoints(draft), automatic)]
    return len(are_long) <= _MAX_BREAKPOINTS and are_long == sorted(are_long, reverse=True)


def lifetime_of(draft: Draft) -> timedelta | None:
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


def without_the_default(settings: dict[str, Any]) -> dict[str, Any]:
    """Undo the setting of `turn_on`. Another provider's client would refuse that setting."""
    return {name: value for name, value in settings.items() if not isinstance(value, _Ours)}


def add_breakpoints(draft: Draft, end: int, earlier: Control | None) -> Control | None:
    """Put a breakpoint at the end of the history, in place of the automatic one.

    Args:
        draft: The request.
        end: The position of the first tail.
        earlier: What this returned for the request that `draft` was made from.

    Returns:
        The `cache_control` setting that other middleware asked for.
    """
    asked = draft.settings.pop("cache_control", None)
    control = asked or earlier
    kind = draft.provider.breakpoint
    if asked and draft.provider.may_be_a_gateway:
        kind = ANTHROPIC
    if kind is None or (kind.only_if_asked and not control):
        return control

    ends, room = [end], _MAX_BREAKPOINTS
    if kind == OPENAI:
        # A prefix is read only at a breakpoint, so the previous request's end is marked as well.
        ends += [at for at in range(end) if isinstance(draft.messages[at], AIMessage)][-1:]
        room -= 1  # The implicit one.
    lifetime = _lifetime(draft, control) if kind.takes_a_lifetime else None
    for before in ends:
        at = _last(draft, before, kind.hosts)
        if at is not None and len(_breakpoints(draft)) < room:
            draft.messages[at] = _marked(draft.messages[at], kind, lifetime)
    return control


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


def _last(draft: Draft, end: int, kinds: Any) -> int | None:
    """Return the position of the last message of these kinds before `end` that is not empty."""
    for position in reversed(range(end)):
        message = draft.messages[position]
        has_content = message.text if isinstance(message, AIMessage) else message.content
        if isinstance(message, kinds) and has_content:
            return position
    return None


def _marked(message: _Message, kind: Breakpoint, lifetime: str | None) -> _Message:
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
        last = len(blocks) - 1
        while isinstance(message, AIMessage) and blocks[last].get("type") != "text":
            last -= 1
        blocks[last] = {**blocks[last], kind.marker: marker}
    return message.model_copy(update={"content": blocks})


def _longest(markers: Sequence[Control]) -> str | None:
    """Return the longest lifetime among some markers, unless that is the default."""
    return "1h" if any(each.get("ttl") == "1h" for each in markers) else None


def _lifetime(draft: Draft, control: Control | None) -> str | None:
    """Return the lifetime that was asked for, unless a shorter breakpoint comes before ours."""
    lifetime = control.get("ttl") if control else None
    return lifetime if all(each.get("ttl") == lifetime for each in _breakpoints(draft)) else None


def _breakpoints(draft: Draft) -> list[Control]:
    tools = [tool.extras if isinstance(tool, BaseTool) else tool for tool in draft.tools]
    found = list(_markers_in(tools))
    for message in filter(None, [draft.system, *draft.messages]):
        found += _markers_of(message)
    return found


def _markers_of(message: BaseMessage) -> list[Control]:
    """Return a message's breakpoints. Vertex's client also takes one from `additional_kwargs`."""
    return [*_markers_in(message.content), *_markers_in([message.additional_kwargs])]


def _markers_in(content: str | Sequence[Any]) -> Iterator[Control]:
    for block in () if isinstance(content, str) else content:
        if isinstance(block, dict):
            yield from (block[name] for name in _MARKERS if block.get(name))
