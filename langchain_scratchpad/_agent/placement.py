"""Puts text into a model request, and keeps it there whatever later middleware does."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import HumanMessage, SystemMessage

from langchain_scratchpad._agent.caching import move_breakpoint


class Placed(NamedTuple):
    """One pad's text for the system prompt, and for a trailing message."""

    system: str = ""
    tail: str = ""


@dataclasses.dataclass(frozen=True)
class _Pin:
    key: str
    render: Callable[[ModelRequest[Any]], Placed]
    placed: Placed


class _PinnedRequest(ModelRequest[Any]):
    """A request that gets its pads back when a later middleware overrides what held them.

    Without this, `dynamic_prompt` or a trimmer listed after the scratchpad would remove it.
    """

    pins: tuple[_Pin, ...] = ()

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        request = _unpinned(self).override(**overrides)
        return _apply(request, self.pins, render="tools" in overrides)


def pin(
    request: ModelRequest[Any], key: str, render: Callable[[ModelRequest[Any]], Placed]
) -> ModelRequest[Any]:
    """Return `request` with the text from `render`, which runs again if the tools change."""
    pins = (*getattr(request, "pins", ()), _Pin(key, render, render(request)))
    return _apply(_unpinned(request), pins, render=False)


def _fields(request: ModelRequest[Any]) -> dict[str, Any]:
    return {field.name: getattr(request, field.name) for field in dataclasses.fields(ModelRequest)}


def _unpinned(request: ModelRequest[Any]) -> ModelRequest[Any]:
    return ModelRequest(**_fields(request)) if isinstance(request, _PinnedRequest) else request


def _apply(
    request: ModelRequest[Any], pins: tuple[_Pin, ...], *, render: bool
) -> ModelRequest[Any]:
    fields, current, tails = _fields(request), [], []
    for each in pins:
        placed = each.render(request) if render else each.placed
        fields["system_message"] = _place(
            fields["system_message"], each.placed.system, placed.system
        )
        if placed.tail:
            tails.append(HumanMessage(placed.tail, id=f"scratchpad:{each.key}"))
        current.append(_Pin(each.key, each.render, placed))
    if tails:
        ids = {tail.id for tail in tails}
        history = [message for message in request.messages if message.id not in ids]
        history, fields["model_settings"] = move_breakpoint(request, history)
        fields["messages"] = [*history, *tails]

    pinned = _PinnedRequest(**fields)
    object.__setattr__(pinned, "pins", tuple(current))  # Plain assignment warns on a request.
    return pinned


def _place(system: SystemMessage | None, old: str, new: str) -> SystemMessage | None:
    """Put `new` where `old` is or, failing that, at the end. Other blocks stay as they are."""
    if not new:
        return system
    if system is None or not system.content:
        return SystemMessage(new)
    content: Any = system.content
    if old and old in system.text:
        if old == new:
            return system
        if isinstance(content, str):
            content = content.replace(old, new)
        else:
            content = [_replace(block, old, new) for block in content]
    elif isinstance(content, str):
        content = f"{content}\n\n{new}"
    else:
        content = [*content, {"type": "text", "text": f"\n\n{new}"}]
    return system.model_copy(update={"content": content})


def _replace(block: str | dict[str, Any], old: str, new: str) -> str | dict[str, Any]:
    if isinstance(block, str):
        return block.replace(old, new)
    return {**block, "text": block["text"].replace(old, new)} if "text" in block else block
