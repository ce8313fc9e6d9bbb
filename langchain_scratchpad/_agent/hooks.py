"""Steps at the start and the end of a run, for the instances of a middleware that need them."""

import asyncio
import functools
import inspect
from collections.abc import Mapping
from typing import Any, Literal, Self
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command

from langchain_scratchpad._steps import Steps
from langchain_scratchpad._store.access import arun_on, run_on

Hook = Literal["before_agent", "after_agent"]
CLASS_FOR: dict[tuple[type, str], type] = {}
"""Stands in for a class with an option that needs a step, so that other instances get none."""

_HOOKS: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()


class _HookIfNeeded:
    """A hook that a class has only once an instance of it needs one.

    `create_agent` looks for hooks on the class, and makes a graph step of each. A plain method
    would add that step to every agent. The work is done by what `_add_hook` puts on the instance.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None and self._name in _HOOKS.get(owner, ()):
            return self
        return getattr(AgentMiddleware, self._name).__get__(instance, owner)


class HookedMiddleware(AgentMiddleware[Any, Any, Any]):
    """Runs `_step` before or after a run, and after a subclass's own hook of that name."""

    before_agent: Any = _HookIfNeeded()
    abefore_agent: Any = _HookIfNeeded()
    after_agent: Any = _HookIfNeeded()
    aafter_agent: Any = _HookIfNeeded()

    def __new__(cls, *_: Any, **options: Any) -> Self:
        option = next((each for each in ("remember", "stream") if options.get(each)), "")
        return object.__new__(CLASS_FOR.get((cls, option), cls))

    def _step(self, hook: Hook, state: Any, runtime: Runtime[Any], update: Any) -> Steps[Any]:
        """Return the step's update, given that of a subclass's hook."""
        raise NotImplementedError

    def _add_hook(self, name: Hook) -> None:
        _HOOKS.setdefault(type(self), set()).update((name, f"a{name}"))
        own, aown = getattr(self, name), getattr(self, f"a{name}")
        if self._overrides(name) and not self._overrides(f"a{name}"):
            aown = functools.wraps(own)(functools.partial(asyncio.to_thread, own))

        @functools.wraps(own)  # LangGraph passes what the signature asks for.
        def hook(state: Any, *args: Any, **kwargs: Any) -> Any:
            update, runtime = own(state, *args, **kwargs), get_runtime()
            return run_on(runtime.store, self._step(name, state, runtime, update))

        @functools.wraps(aown)
        async def ahook(state: Any, *args: Any, **kwargs: Any) -> Any:
            update, runtime = await aown(state, *args, **kwargs), get_runtime()
            return await arun_on(runtime.store, self._step(name, state, runtime, update))

        vars(self).update({name: hook, f"a{name}": ahook})

    def _overrides(self, name: str) -> bool:
        return not isinstance(inspect.getattr_static(self, name), _HookIfNeeded)


def fields_of(update: object) -> Mapping[str, Any]:
    """Return what a hook's result changes in state."""
    fields = update.update if isinstance(update, Command) else update
    return fields if isinstance(fields, Mapping) else {}
