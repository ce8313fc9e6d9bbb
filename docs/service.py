"""A FastAPI service with a pad for each thread and each user. `service.md` explains it."""

import asyncio
import logging
import os
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated
from uuid import UUID

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse
from langchain.agents import create_agent
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.store.postgres.aio import AsyncPostgresStore
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from langchain_scratchpad import ScratchpadMiddleware, ScratchpadSaver, ScratchpadStore
from langchain_scratchpad.testing import ScriptedChatModel, call


def script(prompt):
    """Write a note on each pad, and then answer."""
    notes = [call("write_to_scratchpad", notes="Gate 12."), call("write_to_user", notes="Aisle.")]
    return "Noted." if prompt[-1].type == "tool" else notes


model = ScriptedChatModel(script=script)  # For a real model: model = "openai:gpt-4.1"


@dataclass
class User:
    """A run's context, which says whose threads and pad it may use."""

    id: str

    @property
    def namespace(self):
        return ("users", self.id)

    def config(self, thread_id=None):
        return {"configurable": {"user_id": self.id, "thread_id": str(thread_id)}}


middleware = [
    ScratchpadMiddleware(stream=True),
    ScratchpadMiddleware(
        state_key="user",
        namespace=lambda runtime: runtime.context.namespace,
        window=16_000,
        remember=True,
        stream=True,
    ),
]


@asynccontextmanager
async def lifespan(app):
    """Open one pool for the checkpointer and the store, and build the agent."""
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    check = AsyncConnectionPool.check_connection  # Or a restart of the database fails requests.
    async with AsyncConnectionPool(
        os.environ["DATABASE_URL"], kwargs=settings, check=check
    ) as pool:
        checkpointer, store = AsyncPostgresSaver(pool), AsyncPostgresStore(pool)
        await checkpointer.setup()
        await store.setup()
        app.state.saver = ScratchpadSaver(checkpointer, scope=("user_id",))
        app.state.pads = ScratchpadStore(store)
        app.state.agent = create_agent(
            model,
            middleware=middleware,
            checkpointer=app.state.saver,
            store=store,
            context_schema=User,
        )
        yield


turns = {}  # The running tasks, by user and thread.


async def take_turn(agent, user, thread_id, text, send):
    """Run the agent, and `send` each change to a pad and then the reply."""
    config, modes = user.config(thread_id), ["custom", "values"]
    try:
        async for mode, event in agent.astream(
            {"messages": text}, config, context=user, stream_mode=modes
        ):
            if mode == "custom":
                send(event)
            else:
                last = event["messages"][-1]
        send({"reply": last.text})
    except Exception:
        logging.exception("A turn failed.")
        send({"error": "The turn failed."})


def start_turn(agent, user, thread_id, text):
    """Return a queue of the turn's events, which ends with `None`."""
    events = asyncio.Queue()
    task = asyncio.create_task(take_turn(agent, user, thread_id, text, events.put_nowait))
    turns[user.id, thread_id] = task
    task.add_done_callback(lambda _: turns.pop((user.id, thread_id)))
    task.add_done_callback(lambda _: events.put_nowait(None))
    return events


async def stop_turns(user):
    """Cancel the user's running turns, and wait for them to end."""
    running = [task for (owner, _), task in turns.items() if owner == user.id]
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)


app = FastAPI(lifespan=lifespan)
TOKENS = {"first-token": "u1", "second-token": "u2"}  # A stand-in for your authentication.


def authenticate(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    """Return the user whom the token belongs to."""
    if bearer.credentials not in TOKENS:
        raise HTTPException(401)
    return User(TOKENS[bearer.credentials])


Caller = Annotated[User, Depends(authenticate)]


async def new_turn(thread_id: UUID, text: Annotated[str, Body(embed=True)], user: Caller):
    """Start a turn, unless the thread already has one."""
    if (user.id, thread_id) in turns:  # Of two turns at once, the saver would end one.
        raise HTTPException(409, "This thread is still answering.")
    return start_turn(app.state.agent, user, thread_id, text)


@app.post("/threads/{thread_id}", response_class=EventSourceResponse)
async def chat(events: Annotated[asyncio.Queue, Depends(new_turn)]):
    """Stream a turn's events to the browser."""
    while event := await events.get():
        yield event


@app.get("/threads/{thread_id}/pads")
async def read_pads(thread_id: UUID, user: Caller):
    """Return the thread's pad and the user's."""
    threads = await app.state.saver.aget_pad(user.config(thread_id))
    users = await app.state.pads.aget_pad(user.namespace)
    return {"scratchpad": threads, "user": users}


@app.delete("/threads/{thread_id}")
async def forget(thread_id: UUID, user: Caller):
    """Delete one conversation, and return the ids of the rest."""
    saver = app.state.saver
    await saver.adelete_thread(saver.scoped_thread_id(user.config(thread_id)))
    await app.state.pads.aforget(user.namespace, thread_id)
    return await app.state.pads.aconversations(user.namespace)


@app.delete("/me")
async def erase(user: Caller):
    """Delete the user's threads, pad and conversations."""
    await stop_turns(user)  # Or one could write to the user's pad again.
    await app.state.saver.aerase_threads(user.config())
    await app.state.pads.aerase(user.namespace)
