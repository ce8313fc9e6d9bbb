"""Lets logic that calls a saver, a store or a model be written once, for sync and async use.

Such logic is a generator: it yields each call that it needs, and is sent the result. A call is a
method of the backend (`ask`), or a function with its async twin (`either`).
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

_T = TypeVar("_T")
_Call = tuple[Any, tuple[Any, ...], dict[str, Any]]
Steps = Generator[_Call, Any, _T]


def ask(method: str, *args: Any, **kwargs: Any) -> _Call:
    """Name a call by its sync method. The result of `list` arrives as a list."""
    return method, args, kwargs


def either(sync: Callable[..., _T], twin: Callable[..., Awaitable[Any]], *args: Any) -> Steps[_T]:
    """Call `sync` with these arguments under `run`, or await its `twin` under `arun`."""
    result: _T = yield (sync, twin), args, {}
    return result


def in_a_thread(work: Callable[..., _T], *args: Any) -> Steps[_T]:
    """Call a slow function. Under `arun` it runs in a thread, to keep the event loop free."""
    return either(work, functools.partial(asyncio.to_thread, work), *args)


def at_once(result: _T) -> Steps[_T]:
    """Return steps that need no call."""
    yield from ()
    return result


def scan(each: Callable[[Any], None], *args: Any, **kwargs: Any) -> _Call:
    """Name a call of `list` whose items go to `each`, and are not kept. It gives their count."""
    return "scan", (each, *args), kwargs


def run(backend: Any, steps: Steps[_T]) -> _T:
    """Answer `steps` through a backend's sync methods. A call's error is raised inside `steps`."""
    resume: Any = functools.partial(steps.send, None)
    while True:
        try:
            call = resume()
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        try:
            resume = functools.partial(steps.send, _answer(backend, *call))
        except BaseException as error:  # Also a cancellation, so that `with` blocks end.
            resume = functools.partial(steps.throw, error)


async def arun(backend: Any, steps: Steps[_T]) -> _T:
    """Answer `steps` through a backend's async methods."""
    resume: Any = functools.partial(steps.send, None)
    while True:
        try:
            call = resume()
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        try:
            resume = functools.partial(steps.send, await _aanswer(backend, *call))
        except BaseException as error:  # Also a cancellation, so that `with` blocks end.
            resume = functools.partial(steps.throw, error)


def _answer(backend: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(method, tuple):
        return method[0](*args)
    if method == "scan":
        each, *rest = args
        return len([each(saved) for saved in backend.list(*rest, **kwargs)])
    result = getattr(backend, method)(*args, **kwargs)
    return list(result) if method == "list" else result


async def _aanswer(backend: Any, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(method, tuple):
        return await method[1](*args)
    if method == "scan":
        each, *rest = args
        return len([each(saved) async for saved in backend.alist(*rest, **kwargs)])
    pending = getattr(backend, f"a{method}")(*args, **kwargs)
    return [saved async for saved in pending] if method == "list" else await pending
