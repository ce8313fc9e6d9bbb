"""A checkpointer and a store that share one SQLite file, as most local set-ups have them."""

import asyncio

from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from langchain_scratchpad import ScratchpadMiddleware, ScratchpadStore
from langchain_scratchpad.testing import ScriptedChatModel
from tests.helpers import write
from tests.remembering import U1, config
from tests.stores import open_async_store, open_store


def noting_agent(saver, store):
    def script(prompt):
        return "ok" if prompt[-1].type == "tool" else [write("a"), write("b")]

    middleware = [ScratchpadMiddleware(window=8000, namespace=U1, remember=True)]
    model = ScriptedChatModel(script=script)
    return create_agent(model, middleware=middleware, checkpointer=saver, store=store)


def test_every_turn_and_note_is_stored(tmp_path, caplog):
    path = str(tmp_path / "app.db")
    with SqliteSaver.from_conn_string(path) as saver, open_store(path) as store:
        agent, stored = noting_agent(saver, store), ScratchpadStore(store)
        for number in range(40):
            agent.invoke({"messages": f"Parcel {number}."}, config(f"t{number}"))
        assert (len(stored.conversations(U1)), len(stored.get_pad(U1).notes)) == (40, 80)
    assert caplog.text == ""


async def test_every_turn_and_note_of_concurrent_runs_is_stored(tmp_path, caplog):
    path = str(tmp_path / "app.db")
    async with AsyncSqliteSaver.from_conn_string(path) as saver, open_async_store(path) as store:
        await saver.setup()
        agent, stored = noting_agent(saver, store), ScratchpadStore(store)

        async def chat(first):
            for number in range(first, 40, 4):
                await agent.ainvoke({"messages": f"Parcel {number}."}, config(f"t{number}"))

        await asyncio.gather(*map(chat, range(4)))
        ids, pad = await stored.aconversations(U1), await stored.aget_pad(U1)
        assert (len(ids), len(pad.notes)) == (40, 80)
    assert "could not be stored" not in caplog.text
