"""Cache breakpoints: the default under a window, and those before a tail.

Some providers write their cache only at breakpoints, and the automatic one falls on the last block.
That would be the tail, which no later request repeats, so a breakpoint has to go before it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.tools import BaseTool

from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._providers.table import ANTHROPIC
from langchain_scratchpad._transcript.metadata import with_metadata, without_metadata

Control = dict[str, Any]

_MAX_BREAKPOINTS = 4
_MARKERS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
_MARKED = "scratchpad_breakpoint"  # On requests only. It tells whether the content was a string.
_DEFAULT = {"type": "ephemeral"}


class _Default(dict[str, Any]):
    """A setting that is ours, and not the user's."""


def turn_on(draft: Draft) -> None:
    """Ask for a cache where there is none by itself, unless someone else has chosen."""
    provider = draft.provider
    if not provider.caches_if_asked or "cache_control" in draft.settings or _breakpoints(draft):
        return
    if provider.breakpoint and ToolMessage not in provider.breakpoint.hosts:
        add_breakpoints(draft, len(draft.messages), _DEFAULT)
    else:
        draft.settings["cache_control"] = _Default(_DEFAULT)


def without_the_default(settings: dict[str, Any]) -> dict[str, Any]:
    """Undo `turn_on`. Another provider's client would refuse that setting."""
    return {name: value for name, value in settings.items() if not isinstance(value, _Default)}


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

    if kind.marker == "prompt_cache_breakpoint":
        # A prefix is read only at a breakpoint, so the previous request's end is marked as well.
        replies = [at for at in range(end) if isinstance(draft.messages[at], AIMessage)]
        for before in (end, *replies[-1:]):
            marker: Control = {kind.marker: {"mode": "explicit"}}
            _mark(draft, _last(draft, before, kind.hosts), marker, automatic=1)
    else:
        fields = _lifetime(draft, control) if kind.takes_a_lifetime else {}
        fields["type"] = "default" if kind.marker == "cachePoint" else "ephemeral"
        _mark(draft, _last(draft, end, kind.hosts), {kind.marker: fields})
    return control


def unmark(message: AnyMessage) -> AnyMessage:
    """Undo `add_breakpoints`, as later middleware may change the messages or the model."""
    was_text = message.response_metadata.get(_MARKED)
    if was_text is None:
        return message
    content: Any = message.content
    if isinstance(content, list):
        content = without_markers(content)
        if was_text and len(content) == 1 and message.text:
            content = str(message.text)
    return without_metadata(message, _MARKED, content=content)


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


def _mark(draft: Draft, position: int | None, marker: Control, *, automatic: int = 0) -> None:
    """Put a breakpoint at the end of a message, unless it has one or there is no room."""
    if position is None or len(_breakpoints(draft)) + automatic >= _MAX_BREAKPOINTS:
        return
    message = draft.messages[position]
    if any(_markers_in(message.content)):
        return

    was_text = isinstance(message.content, str)
    content = [message.content] if isinstance(message.content, str) else message.content
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    if "cachePoint" in marker:
        blocks.append(marker)
    else:
        last = len(blocks) - 1
        while isinstance(message, AIMessage) and blocks[last].get("type") != "text":
            last -= 1
        blocks[last] = {**blocks[last], **marker}
    draft.messages[position] = with_metadata(message, {_MARKED: was_text}, content=blocks)


def _lifetime(draft: Draft, control: Control | None) -> Control:
    """Return the lifetime that was asked for, unless a shorter breakpoint comes before ours."""
    lifetime = control.get("ttl") if control else None
    if lifetime and all(each.get("ttl") == lifetime for each in _breakpoints(draft)):
        return {"ttl": lifetime}
    return {}


def _breakpoints(draft: Draft) -> list[Control]:
    tools = [tool.extras if isinstance(tool, BaseTool) else tool for tool in draft.tools]
    found = list(_markers_in(tools))
    for message in filter(None, [draft.system, *draft.messages]):
        found += _markers_in(message.content)
    return found


def _markers_in(content: str | Sequence[Any]) -> Iterator[Control]:
    for block in () if isinstance(content, str) else content:
        if isinstance(block, dict):
            yield from (block[name] for name in _MARKERS if block.get(name))
