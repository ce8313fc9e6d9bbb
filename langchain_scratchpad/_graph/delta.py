"""The pad and messages on LangGraph's `DeltaChannel`. That is beta, so this loads on first use."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired
from uuid import NAMESPACE_OID, uuid5

from langchain.agents import AgentState
from langchain_core.messages import (
    AnyMessage,
    BaseMessage,
    RemoveMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from langgraph.channels import DeltaChannel
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from typing_extensions import TypedDict

from langchain_scratchpad._errors import require_count
from langchain_scratchpad._graph.channels import PadChannel
from langchain_scratchpad._graph.homes import SNAPSHOT_EVERY
from langchain_scratchpad._reducer import ScratchpadValue, merge_all

_ROLES = ("user", "human", "assistant", "ai", "system", "developer")
_ById = dict[str, BaseMessage]


class _DeltaChannel(PadChannel, DeltaChannel[Any]):
    __slots__ = ()


def delta_scratchpad(*, snapshot_every: int = SNAPSHOT_EVERY) -> DeltaChannel[Any]:
    """Return a channel that stores only changes, for `Annotated[ScratchpadValue, ...]`.

    Use it in place of `DeltaScratchpadState` to name the key or to set the cadence.

    Args:
        snapshot_every: Store the whole pad after this many updates. A smaller number loads a
            thread faster and stores more.

    Example:
        >>> class State(MessagesState):
        ...     memory: Annotated[ScratchpadValue, delta_scratchpad(snapshot_every=100)]
    """
    require_count("snapshot_every", snapshot_every)
    return _DeltaChannel(merge_all, ScratchpadValue, snapshot_frequency=snapshot_every)


class DeltaScratchpadState(TypedDict):
    """`ScratchpadState` on LangGraph's `DeltaChannel` (beta): checkpoints hold only changes.

    The pad is rebuilt from earlier checkpoints, so the saver must keep them.

    Example:
        >>> class State(MessagesState, DeltaScratchpadState): ...
        >>> builder = StateGraph(State).add_edge(START, "note")
        >>> _ = builder.add_node("note", lambda _: Scratchpad().add_note("Gate 12.").to_update())
        >>> Scratchpad.from_state(builder.compile().invoke({"messages": []})).notes
        ['Gate 12.']
    """

    scratchpad: NotRequired[Annotated[ScratchpadValue, delta_scratchpad()]]


def _add_all(messages: Any, updates: Sequence[Any], *, strict: bool = False) -> list[BaseMessage]:
    """Apply all updates as `add_messages` would, but give a message the same id on each replay."""
    by_id: _ById = {}
    for update in (messages, *updates):  # An `Overwrite` may have left text or dicts.
        removed: set[str] = set()
        for message in _as_messages(update):
            if not isinstance(message, RemoveMessage):
                key = message.id or _id_after(by_id, removed, message)
                by_id[key] = message if message.id else message.model_copy(update={"id": key})
                removed.discard(key)
            elif message.id == REMOVE_ALL_MESSAGES:
                by_id, removed = {}, set()
            elif message.id in by_id:
                removed.add(message.id)
            elif strict:
                raise ValueError(f"There is no message with the id {message.id!r} to remove.")
        for key in removed:
            del by_id[key]
    return list(by_id.values())


def _as_messages(update: Any) -> list[BaseMessage]:
    # A lone `("user", text)` comes back from storage as a list.
    is_a_pair = isinstance(update, list) and len(update) == 2 and update[0] in _ROLES
    several = update if isinstance(update, list) and not is_a_pair else [update]
    return [message_chunk_to_message(each) for each in convert_to_messages(several)]


def _id_after(by_id: _ById, removed: set[str], message: BaseMessage) -> str:
    """Return an id for a message that was stored without one. It is the same at each opening."""
    last = next((key for key in reversed(by_id) if key not in removed), None)
    key = str(uuid5(NAMESPACE_OID, f"{last} {message.type} {message.content!r}"))
    while key in by_id:
        key = str(uuid5(NAMESPACE_OID, key))
    return key


def _add_new(messages: Any, updates: Sequence[Any]) -> list[BaseMessage]:
    return _add_all(messages, updates, strict=True)


class _MessagesChannel(DeltaChannel[Any]):
    __slots__ = ()

    def replay_writes(self, writes: Sequence[Any]) -> None:
        # Other reducers let a needless removal be stored, and such a thread must still open.
        self.reducer = _add_all
        super().replay_writes(writes)
        self.reducer = _add_new

    def __eq__(self, other: object) -> bool:
        # A node's annotation may name either form of the messages. The graph's own state decides.
        is_plain = getattr(other, "operator", None) is add_messages
        return is_plain or isinstance(other, _MessagesChannel)


class DeltaMessagesState(AgentState[Any]):
    """State whose checkpoints hold only the changes to `messages`, on a beta `DeltaChannel`.

    Use it as an agent's `state_schema`, or in place of `MessagesState` or `AgentState` as a base.
    The messages are rebuilt from earlier checkpoints, so the saver must keep them.

    Example:
        >>> model = ScriptedChatModel(script=["Hello."])
        >>> agent = create_agent(model, state_schema=DeltaMessagesState)
        >>> [message.text for message in agent.invoke({"messages": "Hi."})["messages"]]
        ['Hi.', 'Hello.']
    """

    messages: Annotated[list[AnyMessage], _MessagesChannel(_add_new, snapshot_frequency=500)]
