import os

# Read when LangGraph is imported. Strict mode blocks whatever is not plain data.
os.environ.setdefault("LANGGRAPH_STRICT_MSGPACK", "true")
os.environ["LANGSMITH_TRACING"] = "false"

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=[False, True], ids=["default", "delta"])
def delta(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Invoke a graph or tool, once through each API."""
    import asyncio

    def invoke(runnable, *args, **kwargs):
        if request.param == "sync":
            return runnable.invoke(*args, **kwargs)
        return asyncio.run(runnable.ainvoke(*args, **kwargs))

    return invoke
