"""The pad's channel in graph state. It is apart from `homes.py`, as channels load slowly."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired

from langgraph.channels import BaseChannel, BinaryOperatorAggregate
from langgraph.types import Overwrite
from typing_extensions import TypedDict

from langchain_scratchpad._crdt.operations import OpSet, check_op_set
from langchain_scratchpad._reducer import ScratchpadValue, as_merged, check_whole, merge_scratchpad


class PadChannel(BaseChannel[Any, Any, Any]):
    """Keeps a channel's value merged, even after an `Overwrite` has skipped the reducer."""

    __slots__ = ()

    def get(self) -> OpSet:
        return as_merged(super().get())  # type: ignore[safe-super]

    def update(self, values: Sequence[Any]) -> bool:
        for value in values:
            if isinstance(value, Overwrite):
                check_whole(value.value)
            elif isinstance(value, dict) and "__overwrite__" in value:
                check_whole(value["__overwrite__"])
        changed = super().update(values)  # type: ignore[safe-super]
        if changed:
            self.value = check_op_set(self.get())  # type: ignore[misc]
        return changed

    def __eq__(self, other: object) -> bool:
        # A node's annotation may name either form of the pad. The graph's own state decides.
        return isinstance(other, PadChannel) or getattr(other, "operator", None) is merge_scratchpad


class _Channel(PadChannel, BinaryOperatorAggregate[Any]):
    __slots__ = ()


def plain_scratchpad() -> BaseChannel[Any, Any, Any]:
    """Return the channel that stores the whole pad in each checkpoint."""
    return _Channel(ScratchpadValue, merge_scratchpad)


class ScratchpadState(TypedDict):
    """A mixin that adds the `scratchpad` key to a graph's state.

    Example:
        >>> class State(MessagesState, ScratchpadState): ...
        >>> builder = StateGraph(State).add_edge(START, "note")
        >>> _ = builder.add_node("note", lambda _: Scratchpad().add_note("Gate 12.").to_update())
        >>> Scratchpad.from_state(builder.compile().invoke({"messages": []})).notes
        ['Gate 12.']
    """

    scratchpad: NotRequired[Annotated[ScratchpadValue, plain_scratchpad()]]
