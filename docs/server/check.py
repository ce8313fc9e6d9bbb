"""Talks to the agents through the SDK: `python check.py <the URL that the server prints>`."""

import sys

from langgraph_sdk import get_sync_client

from langchain_scratchpad import Scratchpad

client = get_sync_client(url=sys.argv[1], api_key=None)
for graph in ("agent", "delta_agent"):
    thread = client.threads.create()["thread_id"]
    first = client.runs.wait(thread, graph, input={"messages": "one"})
    client.threads.update_state(
        thread, Scratchpad.from_state(first).edit_note(1, "ONE").to_update()
    )
    # Hand back the stale pad, as a front end might.
    turn = {"messages": "two", "scratchpad": first["scratchpad"]}
    *_, last = client.runs.stream(thread, graph, input=turn, stream_mode="values")
    for state in (last.data, client.threads.get_state(thread)["values"]):
        notes = Scratchpad.from_state(state).notes
        if notes != ["ONE", "two"]:
            sys.exit(f"{graph} has the wrong notes: {notes}")
    print(graph, notes)
