"""Opens a checkpointer from a location: None for memory, a PostgreSQL URL or a SQLite path."""

from contextlib import asynccontextmanager, contextmanager

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


@contextmanager
def open_saver(location):
    if location is None:
        yield InMemorySaver()
        return
    kind = PostgresSaver if location.startswith("postgresql:") else SqliteSaver
    with kind.from_conn_string(location) as saver:
        saver.setup()
        yield saver


@asynccontextmanager
async def open_async_saver(location):
    if location is None:
        yield InMemorySaver()
        return
    kind = AsyncPostgresSaver if location.startswith("postgresql:") else AsyncSqliteSaver
    async with kind.from_conn_string(location) as saver:
        await saver.setup()
        yield saver
