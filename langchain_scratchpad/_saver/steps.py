"""Lets logic that calls a saver be written once, for its sync and its async methods.

Such logic is a generator: it yields each call that it needs, and is sent the result.
"""

from collections.abc import Generator
from typing import Any, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver

_T = TypeVar("_T")
_Call = tuple[str, tuple[Any, ...], dict[str, Any]]
Steps = Generator[_Call, Any, _T]


def ask(method: str, *args: Any, **kwargs: Any) -> _Call:
    """Name a call by its sync method. The result of `list` arrives as a list."""
    return method, args, kwargs


def run(saver: BaseCheckpointSaver[Any], steps: Steps[_T]) -> _T:
    """Answer `steps` through the saver's sync methods."""
    result = None
    while True:
        try:
            method, args, kwargs = steps.send(result)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        result = getattr(saver, method)(*args, **kwargs)
        result = list(result) if method == "list" else result


async def arun(saver: BaseCheckpointSaver[Any], steps: Steps[_T]) -> _T:
    """Answer `steps` through the saver's async methods."""
    result = None
    while True:
        try:
            method, args, kwargs = steps.send(result)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        pending = getattr(saver, f"a{method}")(*args, **kwargs)
        result = [each async for each in pending] if method == "list" else await pending
