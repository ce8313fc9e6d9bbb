"""The processes that `test_processes.py` starts and kills."""

import sys

from langgraph.graph import END, START, StateGraph

from langchain_scratchpad import ScratchpadSaver
from tests.helpers import THREAD, pad_of, stages, state_class
from tests.savers import open_saver


def counting_graph(saver, delta, rounds):
    """Each round, two parallel nodes write, one of them in a subgraph."""

    def side(name):
        def write(state):
            pad = pad_of(state)
            return pad.add_note(f"{name}{pad.get(name, 0)}").increment(name).to_update()

        return write

    state = state_class(delta)
    builder = StateGraph(state).add_node("join", lambda state: None).add_edge(START, "join")
    builder.add_node("a", side("a")).add_node("b", stages(state, side("b")))
    builder.add_conditional_edges(
        "join", lambda state: END if pad_of(state).get("a") == rounds else ["a", "b"]
    )
    return builder.add_edge(["a", "b"], "join").compile(saver)


def count(location, delta, rounds=1000):
    """Start or resume, printing how many rounds are known to be checkpointed."""
    with open_saver(location) as inner:
        graph = counting_graph(ScratchpadSaver(inner), delta == "True", int(rounds))
        start = None if inner.get_tuple(THREAD) else {"messages": []}
        for update in graph.stream(start, THREAD, durability="sync", stream_mode="updates"):
            if "join" in update:
                print(graph.checkpointer.get_pad(THREAD).get("a", 0), flush=True)


def tenant_config(conversation):
    tenant, thread = conversation % 20, conversation // 20
    return {"configurable": {"org_id": tenant // 4, "user_id": tenant % 4, "thread_id": thread}}


def serve(location, worker):
    """For each round that is announced, take a different quarter of the conversations."""

    def take_turn(state):
        return pad_of(state).add_note(state["messages"][-1].text).increment("turns").to_update()

    with open_saver(location) as inner:
        saver = ScratchpadSaver(inner, scope=("org_id", "user_id"))
        graphs = [stages(state_class(d), take_turn, checkpointer=saver) for d in (False, True)]
        for turn in map(int, sys.stdin):
            for each in range((int(worker) + turn) % 4, 200, 4):
                graphs[each % 2].invoke({"messages": f"{each}/{turn}"}, tenant_config(each))
            print("done", flush=True)


if __name__ == "__main__":
    {"count": count, "serve": serve}[sys.argv[1]](*sys.argv[2:])
