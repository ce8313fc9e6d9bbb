"""Messages on LangGraph's `DeltaChannel`. That is beta, so this is imported on first use."""

from collections.abc import Sequence
from typing import Annotated, Any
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

_ROLES = ("user", "human", "assistant", "ai", "system", "developer")
_ById = dict[str, BaseMessage]


def _add_all(messages: Any, updates: Sequence[Any], *, strict: bool = False) -> list[BaseMessage]:
    """Do what `add_messages` does for each update, in one pass and with ids that repeat."""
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
