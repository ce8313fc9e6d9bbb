"""State classes and channels that give a LangGraph graph a scratchpad key."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired

from langgraph.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel
from typing_extensions import TypedDict

from langchain_scratchpad._core.errors import require_count
from langchain_scratchpad._core.merge import (
    DETACHED,
    ScratchpadValue,
    Value,
    check_value,
    looks_like_pad,
    make_value,
    merge_all,
    merge_scratchpad,
)

SNAPSHOT_EVERY = 1000


class _Attached(BaseChannel[Any, Any, Any]):
    """Keeps a channel's value a merged pad, even after an `Overwrite` has skipped the reducer."""

    __slots__ = ()

    def get(self) -> Value:
        value: Value = super().get()  # type: ignore[safe-super]
        if looks_like_pad(value) and DETACHED not in value:
            return value
        return merge_scratchpad(make_value([], []), value)

    def update(self, values: Sequence[Any]) -> bool:
        changed = super().update(values)  # type: ignore[safe-super]
        if changed:
            self.value = check_value(self.get())  # type: ignore[misc]
        return changed


class _Channel(_Attached, BinaryOperatorAggregate[Any]):
    __slots__ = ()


class _DeltaChannel(_Attached, DeltaChannel[Any]):
    __slots__ = ()


def plain_scratchpad() -> BaseChannel[Any, Any, Any]:
    """Return the channel that stores the whole pad in each checkpoint."""
    return _Channel(ScratchpadValue, merge_scratchpad)


def delta_scratchpad(*, snapshot_every: int = SNAPSHOT_EVERY) -> DeltaChannel[Any]:
    """Return a channel that stores only changes, for `Annotated[ScratchpadValue, ...]`.

    Use it in place of `DeltaScratchpadState` to name the key or to set the cadence.

    Args:
        snapshot_every: Store the whole pad after this many updates. A smaller number loads a
            thread faster and stores more.
    """
    require_count("snapshot_every", snapshot_every)
    return _DeltaChannel(merge_all, ScratchpadValue, snapshot_frequency=snapshot_every)


class ScratchpadState(TypedDict):
    """A mixin that adds the `scratchpad` key: `class State(MessagesState, ScratchpadState)`."""

    scratchpad: NotRequired[Annotated[ScratchpadValue, plain_scratchpad()]]


class DeltaScratchpadState(TypedDict):
    """`ScratchpadState` on LangGraph's `DeltaChannel` (beta): checkpoints hold only changes.

    The pad is rebuilt from earlier checkpoints, so the saver must keep them.
    """

    scratchpad: NotRequired[Annotated[ScratchpadValue, delta_scratchpad()]]
