"""Small builders that the tests share. Every model here is scripted."""

import json
from itertools import pairwise
from os.path import commonprefix

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from langchain_scratchpad import (
    DeltaScratchpadState,
    Scratchpad,
    ScratchpadMiddleware,
    ScratchpadState,
)
from langchain_scratchpad.testing import ScriptedChatModel, call

THREAD = {"configurable": {"thread_id": "t"}}
ASK = {"messages": [{"role": "user", "content": "go"}]}
READ = call("read_from_scratchpad")


class PlainState(MessagesState, ScratchpadState):
    pass


class DeltaState(MessagesState, DeltaScratchpadState):
    pass


def state_class(delta):
    return DeltaState if delta else PlainState


def write(text):
    return call("write_to_scratchpad", notes=text)


def edit(action, key, value=""):
    return call("edit_scratchpad", action=action, key=key, value=value)


def scripted(*replies):
    return ScriptedChatModel(script=replies)


def agent(model, tools=(), *, checkpointer=None, before=(), after=(), name=None, **options):
    middleware = [*before, ScratchpadMiddleware(**options), *after]
    return create_agent(
        model, list(tools), middleware=middleware, checkpointer=checkpointer, name=name
    )


def tool_graph(state, model, tools, checkpointer=None):
    def think(current):
        messages = current["messages"] if isinstance(current, dict) else current.messages
        return {"messages": [model.invoke(messages)]}

    builder = StateGraph(state)
    builder.add_node("think", think)
    builder.add_node("tools", ToolNode(tools))
    builder.add_edge(START, "think")
    builder.add_conditional_edges("think", tools_condition)
    builder.add_edge("tools", "think")
    return builder.compile(checkpointer)


def node(change):
    """A node that makes `change` to the pad."""
    return lambda state: change(Scratchpad.from_state(state)).to_update()


def noting(text):
    return node(lambda pad: pad.add_note(text))


def stages(state, *layers, checkpointer=None):
    """A graph that runs each layer in turn. A layer is one node, or a list to run side by side."""
    builder = StateGraph(state)
    previous = START
    for depth, layer in enumerate(layers):
        members = layer if isinstance(layer, list) else [layer]
        names = [f"n{depth}_{at}" for at in range(len(members))]
        for name, member in zip(names, members, strict=True):
            builder.add_node(name, member)
            builder.add_edge(previous, name)
        previous = names if len(names) > 1 else names[0]
    return builder.compile(checkpointer)


def pad_of(state):
    return Scratchpad.from_state(state)


def stored(graph, config=THREAD):
    return pad_of(graph.get_state(config).values)


def tool_messages(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def replies(state):
    return [message.text for message in tool_messages(state)]


def text_of(prompt):
    return "\n".join(message.text for message in prompt)


def repeated_share(model):
    """The share of a model's prompt characters that repeat the previous request's prefix."""
    prompts = [
        "".join(each.text + json.dumps(getattr(each, "tool_calls", "")) for each in prompt)
        for prompt in model.prompts
    ]
    repeated = sum(len(commonprefix(pair)) for pair in pairwise(prompts))  # noqa: RUF071
    return repeated / sum(map(len, prompts))
