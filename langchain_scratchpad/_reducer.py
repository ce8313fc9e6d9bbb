"""A pad in graph state: its reducer, finding it there, and telling whether a key has the reducer.

LangGraph does not tell a tool which reducer a key has, and a write to a key without ours would
replace the pad. So the answer is kept in the data:

1. Every update carries the mark `detached`.
2. The first value of a key with our reducer is an empty pad without the mark.
3. Merging keeps the mark only if every side has it.

A key that shows the mark, or the `{}` that LangGraph gives a plain dict, is not being merged.
This module needs only the standard library, as `Scratchpad` does.
"""

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast, get_type_hints

from langchain_scratchpad._crdt.merge import union
from langchain_scratchpad._crdt.operations import (
    OpSet,
    check_op_set,
    is_blank,
    looks_like_pad,
    make_op_set,
    not_a_pad,
)
from langchain_scratchpad._errors import ScratchpadError, quote

DEFAULT_KEY = "scratchpad"
_DETACHED = "detached"

if TYPE_CHECKING:
    ScratchpadValue = dict[str, Any]
else:

    class ScratchpadValue(dict):
        """The type of a pad in graph state. Its values are plain dicts.

        Example:
            >>> class State(TypedDict):
            ...     memory: Annotated[ScratchpadValue, merge_scratchpad]
            >>> Scratchpad.from_state(State(memory=ScratchpadValue()), state_key="memory")
            Scratchpad(keys=[])
        """

        def __new__(cls, *args, **kwargs):
            # LangGraph calls the type for a key's first value. Every serializer takes a plain dict.
            return dict(*args, **kwargs) or make_op_set([], [])

        @classmethod
        def __get_pydantic_core_schema__(cls, source, handler):
            return handler(dict[str, Any])


def merge_scratchpad(
    left: ScratchpadValue | None, right: ScratchpadValue | None
) -> ScratchpadValue:
    """Merge two pads as graph state holds them: the reducer for a scratchpad state key.

    It is pure, idempotent, associative and commutative, so a subgraph or client may hand back a
    whole pad, even a stale one. `None` and `{}` change nothing.

    Raises:
        ScratchpadError: If either side is not a `ScratchpadValue`, or is from a newer release.

    Example:
        >>> update = Scratchpad().increment("visits").to_update()["scratchpad"]
        >>> Scratchpad.from_state({"scratchpad": merge_scratchpad(update, update)}).get("visits")
        1
    """
    return merge_all(left, (right,))


def merge_all(left: OpSet | None, updates: Iterable[OpSet | None]) -> OpSet:
    """Merge any number of updates into `left`: the reducer for delta state."""
    base = check_op_set(left)
    rights = [check_op_set(update) for update in updates if not is_blank(update)]
    if not rights:
        return left or {}
    try:
        merged = union(base, rights)
    except (TypeError, LookupError) as error:  # Only the outline of `left` has been checked.
        raise not_a_pad(left) from error
    if left and _DETACHED not in left:
        return merged
    return as_update(merged) if all(_DETACHED in right for right in rights) else merged


def as_update(op_set: OpSet) -> OpSet:
    """Return an operation set with the mark `detached`, which says that it is not yet merged."""
    return {**op_set, _DETACHED: True}


def as_merged(value: Any) -> OpSet:
    """Return `value` as a merged pad. It may not be one, as an `Overwrite` skips the reducer."""
    if _is_merged(value):
        return cast(OpSet, value)
    return merge_scratchpad(make_op_set([], []), value)


def check_whole(value: Any) -> None:
    """Raise unless `value` is a valid pad. Unlike `check_op_set`, this checks every operation."""
    merge_all(make_op_set([], []), [value])


def find_pad(state: object, key: str) -> tuple[OpSet | None, bool]:
    """Return the pad in a graph's state, if any, and whether the state has only other keys."""
    if type(state).__name__ == "GraphOutput":  # By name, so as not to import LangGraph.
        state = vars(state)["value"]
    if isinstance(state, Mapping) and not looks_like_pad(state):
        return (check_op_set(state[key]), False) if key in state else (None, bool(state))
    if hasattr(state, key):
        return check_op_set(getattr(state, key)), False
    raise ScratchpadError(
        f"from_state() takes a graph's whole state, with the key {key!r}, but got "
        f"{quote(state)}. Pass a node's `state`, a tool's `runtime.state` or "
        "`graph.get_state(config).values`."
    )


def nothing_to_delete(key: str | None) -> ScratchpadError:
    """Return the error for a delete on a pad whose state lacked `key`, or that had no state."""
    if key is None:
        return ScratchpadError(
            "delete() and clear() remove only what the pad has seen, and this pad did not "
            "come from state, so the update would remove nothing. "
            "Start from `Scratchpad.from_state(state)`, or from a store's `get_pad`."
        )
    return ScratchpadError(
        "delete() or clear() would remove nothing: the state that this pad came from has no "
        f"{key!r} key. A node gets only the keys of its annotation, so annotate it with a state "
        "class that has the pad. A `Send` must carry it in its payload."
    )


def is_in_a_node() -> bool:
    """Tell whether the caller is running inside a node of a graph."""
    langgraph = sys.modules.get("langgraph.config")  # Loaded if a graph runs, and slow to import.
    try:
        return langgraph is not None and "langgraph_node" in langgraph.get_config()["metadata"]
    except (RuntimeError, KeyError):
        return False


def require_reducer(tool_name: str, state: object, key: str) -> None:
    """Raise unless `state[key]` has the reducer: a write would be lost, or replace the pad."""
    if isinstance(state, Mapping):
        is_present = key in state
        if is_present and _is_merged(state[key]):
            return
    else:
        is_present = hasattr(state, key)
        if is_present and _declares_reducer(state, key):
            return

    problem, reset = f"state has no {key!r} key with the scratchpad reducer", ""
    if is_present:
        problem = f"state key {key!r} is not merged by the scratchpad reducer"
        reset = " If you have, reset it with `Overwrite(ScratchpadValue())`."
    option, mixin = f"state_key={key!r}", ""
    if key == DEFAULT_KEY:
        option, mixin = "", "use `class State(MessagesState, ScratchpadState)`, or "
    raise ScratchpadError(
        f"{tool_name} cannot keep notes: the graph's {problem}. In create_agent, add "
        f"`middleware=[ScratchpadMiddleware({option})]`. In your own graph, {mixin}declare exactly "
        f"`{key}: Annotated[ScratchpadValue, merge_scratchpad]`.{reset}"
    )


def _is_merged(value: Any) -> bool:
    return looks_like_pad(value) and _DETACHED not in value


def _declares_reducer(state: object, key: str) -> bool:
    """Read a dataclass or pydantic state's annotation: the reducer, or a channel that has it."""
    hint = get_type_hints(type(state), include_extras=True).get(key)
    for item in getattr(hint, "__metadata__", ()):
        if getattr(item, "operator", item) is merge_scratchpad:
            return True
        if getattr(item, "reducer", None) is merge_all:
            return True
    return False
