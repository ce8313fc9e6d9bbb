"""Opens a store from a location, as `savers.py` does a saver."""

from collections import Counter
from contextlib import asynccontextmanager, contextmanager

from langgraph.store.base import GetOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore


class RedisLike(InMemoryStore):
    """A store with the limits of langgraph-checkpoint-redis, as read in its source."""

    def batch(self, ops):
        answered, results = Counter(), []
        for op in ops:
            result = self._search(op) if isinstance(op, SearchOp) else super().batch([op])[0]
            if isinstance(op, GetOp) and result:
                answered[op.namespace] += 1  # A namespace's gets are one query, of ten results.
                result = result if answered[op.namespace] <= 10 else None
            results.append(result)
        return results

    async def abatch(self, ops):
        return self.batch(ops)

    def _search(self, op):
        if op.limit + op.offset > 10_000:
            raise ValueError("LIMIT exceeds maximum of 10000")
        [page] = super().batch([op._replace(filter=None)])
        return [item for item in page if (op.filter or {}).items() <= item.value.items()]


@contextmanager
def open_store(location, **options):
    if location is None:
        yield InMemoryStore()
        return
    kind = PostgresStore if location.startswith("postgresql:") else SqliteStore
    with kind.from_conn_string(location, **options) as store:
        store.setup()
        yield store


@asynccontextmanager
async def open_async_store(location):
    if location is None:
        yield InMemoryStore()
        return
    kind = AsyncPostgresStore if location.startswith("postgresql:") else AsyncSqliteStore
    async with kind.from_conn_string(location) as store:
        await store.setup()
        yield store


def rows(store):
    return store.search((), limit=10_000)
