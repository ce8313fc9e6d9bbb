"""Steps at the start and the end of a run, for the instances of a middleware that need them."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command

from langchain_scratchpad._steps import Steps
from langchain_scratchpad._store.access import arun_on, run_on

CLASS_FOR: dict[tuple[type, str], type] = {}
"""Stands in for a class with an option that needs a step, so that other instances get none."""

_HOOKS: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()


class _HookIfNeeded:
    """A hook that a class has only once an instance of it needs one.

    `create_agent` looks for hooks on the class, and makes a graph step of each. A plain method
    would add that step to every agent.
    """

    def __init__(self, hook: Callable[..., Any]) -> None:
        self._hook = hook

    def __get__(self, instance: object, owner: type) -> Any:
        is_needed = self._hook.__name__ in _HOOKS.get(owner, ())
        hook = self._hook if is_needed else getattr(AgentMiddleware, self._hook.__name__)
        return hook.__get__(instance, owner)


class HookedMiddleware(AgentMiddleware[Any, Any, Any]):
    """Runs `_start` before a run, and `_end` after it and after a subclass's own hook."""

    def __new__(cls, *_: Any, **options: Any) -> Self:
        option = next((each for each in ("remember", "stream") if options.get(each)), "")
        return object.__new__(CLASS_FOR.get((cls, option), cls))

    def _start(self, state: Any, runtime: Runtime[Any]) -> Any:
        raise NotImplementedError

    def _end(self, state: Any, runtime: Runtime[Any], update: Any = None) -> Steps[Any]:
        """Return the step's update, given that of a subclass's hook."""
        raise NotImplementedError

    def _add_the_start(self) -> None:
        _HOOKS.setdefault(type(self), set()).add("before_agent")

    @_HookIfNeeded
    def before_agent(self, state: Any, runtime: Runtime[Any]) -> Any:
        return self._start(state, runtime)

    def _add_the_ending(self) -> None:
        _HOOKS.setdefault(type(self), set()).update(("after_agent", "aafter_agent"))
        own, aown = (_overriding(self, name) for name in ("after_agent", "aafter_agent"))
        if own:

            @functools.wraps(own)  # LangGraph passes what the signature asks for.
            def hook(state: Any, *args: Any, **kwargs: Any) -> Any:
                update, runtime = own(state, *args, **kwargs), get_runtime()
                return run_on(runtime.store, self._end(state, runtime, update))

            vars(self)["after_agent"] = hook
        if either := aown or own:
            call = aown or functools.partial(asyncio.to_thread, either)

            @functools.wraps(either)
            async def ahook(state: Any, *args: Any, **kwargs: Any) -> Any:
                update, runtime = await call(state, *args, **kwargs), get_runtime()
                return await arun_on(runtime.store, self._end(state, runtime, update))

            vars(self)["aafter_agent"] = ahook

    @_HookIfNeeded
    def after_agent(self, state: Any, runtime: Runtime[Any]) -> Any:
        if "after_agent" in vars(self):  # A subclass calls this, and the ending follows it.
            return None
        return run_on(runtime.store, self._end(state, runtime))

    @_HookIfNeeded
    async def aafter_agent(self, state: Any, runtime: Runtime[Any]) -> Any:
        if "aafter_agent" in vars(self):
            return None
        return await arun_on(runtime.store, self._end(state, runtime))


def fields_of(update: object) -> Mapping[str, Any]:
    """Return what a hook's result changes in state."""
    fields = update.update if isinstance(update, Command) else update
    return fields if isinstance(fields, Mapping) else {}


def _overriding(middleware: HookedMiddleware, name: str) -> Callable[..., Any] | None:
    """Return the hook of this name, if it is a subclass's."""
    is_ours = isinstance(inspect.getattr_static(middleware, name), _HookIfNeeded)
    return None if is_ours else getattr(middleware, name)
