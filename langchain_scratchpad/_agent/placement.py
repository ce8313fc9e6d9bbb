"""Puts text into a model request, and keeps it there whatever later middleware does."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import HumanMessage, SystemMessage

from langchain_scratchpad._agent.caching import move_breakpoint
from langchain_scratchpad._agent.prompt import join


class Placed(NamedTuple):
    """One pad's guidance, its framed text, and where that goes."""

    guidance: str
    pad: str
    in_tail: bool

    @property
    def system(self) -> str:
        return self.guidance if self.in_tail else join(self.guidance, self.pad)

    def is_edited_in(self, system: SystemMessage | None) -> bool:
        """Tell whether the frame is still there, around text that was changed, as by redaction."""
        opening = "\n".join(self.pad.split("\n", 2)[:2])
        text = system.text if system else ""
        return bool(opening) and opening in text and self.system not in text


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
    placed, fields = render(request), _fields(request)
    fields["system_message"] = _place(request.system_message, "", placed.system)
    pins = (*getattr(request, "pins", ()), _Pin(key, render, placed))
    return _apply(ModelRequest(**fields), pins, render=False)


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
        if not each.placed.is_edited_in(system := fields["system_message"]):
            fields["system_message"] = _place(system, each.placed.system, placed.system)
        if placed.in_tail and placed.pad:
            tail_id = f"scratchpad:{each.key}"
            kept = next((m for m in request.messages if m.id == tail_id), None)
            is_edited = kept is not None and kept.content != each.placed.pad
            tails.append(kept if kept and is_edited else HumanMessage(placed.pad, id=tail_id))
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
