"""Replays a recorded run through a real agent, and measures the requests that it makes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.tools import StructuredTool

from langchain_scratchpad import ScratchpadMiddleware
from langchain_scratchpad.testing import ScriptedChatModel

CACHED, UNCACHED = 0.1, 1.25
_TOKEN = re.compile(r"[A-Za-z0-9_][\w./@-]{2,}[A-Za-z0-9_]")
_ID_PATH_OR_NAME = re.compile(r"[\d_./@]|[a-z][A-Z]")


def sliding_trim(tokens: int) -> Any:
    """Return middleware that keeps the user's latest message and as many last steps as fit."""

    @wrap_model_call
    def trim(request: Any, handler: Any) -> Any:
        messages = request.messages
        asked = max(at for at, each in enumerate(messages) if isinstance(each, HumanMessage))
        used, start = count_tokens_approximately([messages[asked]]), len(messages)
        for at in reversed(range(len(messages))):
            used += count_tokens_approximately([messages[at]]) if at != asked else 0
            if used > tokens and start < len(messages):
                break
            if not isinstance(messages[at], ToolMessage):
                start = at
        pinned = [messages[asked]] if asked < start else []
        return handler(request.override(messages=[*pinned, *messages[start:]]))

    return trim


CONDITIONS: dict[str, Callable[[int], list[Any]]] = {
    "The whole history": lambda _: [],
    "A sliding trim": lambda tokens: [sliding_trim(tokens)],
    "`ContextEditingMiddleware`": lambda tokens: [
        ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=tokens)])
    ],
    "`window=`": lambda tokens: [ScratchpadMiddleware(window=tokens)],
}


def replay(run: Sequence[AnyMessage], middleware: list[Any]) -> Counter[str]:
    """Return a run's totals. The model is scripted to say what the recorded one said."""
    system, *recorded = run
    replies = [each for each in recorded if isinstance(each, AIMessage)]
    model = ScriptedChatModel(script=[*replies, "The end."])
    results: dict[tuple[int, str], ToolMessage] = {}
    step = 0
    for message in recorded:
        step += isinstance(message, AIMessage)
        if isinstance(message, ToolMessage):
            results[step, message.tool_call_id] = message

    @wrap_tool_call
    def recorded_result(request: Any, handler: Any) -> ToolMessage:
        call = request.tool_call
        found = results.get((len(model.prompts), call["id"]))
        return ToolMessage(found.text if found else "", name=call["name"], tool_call_id=call["id"])

    names = {call["name"] for reply in replies for call in reply.tool_calls}
    tools = [
        StructuredTool.from_function(lambda: "", name=name, description=name) for name in names
    ]
    agent = create_agent(
        model, tools, system_prompt=system.text, middleware=[*middleware, recorded_result]
    )
    state: dict[str, Any] = {"messages": []}
    for message in recorded:
        if isinstance(message, HumanMessage) and len(model.prompts) < len(replies):
            given = {**state, "messages": [*state["messages"], HumanMessage(message.text)]}
            state = agent.invoke(given, {"recursion_limit": 10_000})
    totals = _totals(model.prompts[: len(replies)], state["messages"])

    added_tools = [tool for each in middleware for tool in getattr(each, "tools", [])]
    schemas = count_tokens_approximately([], tools=added_tools)
    totals["price"] += schemas * (UNCACHED + CACHED * (len(replies) - 1))
    return totals


def price_of(prompt: Sequence[Any], cached: Sequence[Any]) -> float:
    """Return a request's tokens, weighed by whether they repeat the start of a cached one."""
    repeated = 0
    for old, new in zip(cached, prompt, strict=False):
        if (old.content, _arguments(old)) != (new.content, _arguments(new)):
            break
        repeated += 1
    old_part, new_part = map(count_tokens_approximately, (prompt[:repeated], prompt[repeated:]))
    return CACHED * old_part + UNCACHED * new_part


def _totals(prompts: list[list[Any]], history: list[AnyMessage]) -> Counter[str]:
    totals: Counter[str] = Counter()
    previous: list[Any] = []
    for prompt, wanted in zip(prompts, values_of_each_reply(history), strict=False):
        text = "\n".join(map(full_text, prompt))
        totals["values"] += len(wanted)
        totals["shown"] += sum(value in text for value in wanted)
        totals["largest"] = max(totals["largest"], count_tokens_approximately(prompt[1:]))

        totals["price"] += price_of(prompt, previous)
        previous = prompt
    return totals


def values_of_each_reply(history: list[AnyMessage]) -> Iterator[set[str]]:
    """Yield the ids, paths and names in each reply's calls that appeared earlier in the run."""
    seen: set[str] = set()
    for message in history:
        if isinstance(message, AIMessage):
            used = seen.intersection(_TOKEN.findall(_arguments(message)))
            yield set(filter(_ID_PATH_OR_NAME.search, used))
        seen.update(_TOKEN.findall(full_text(message)))


def full_text(message: Any) -> str:
    """Return a message's text and the arguments of its calls."""
    return f"{message.text}\n{_arguments(message)}"


def _arguments(message: Any) -> str:
    calls = getattr(message, "tool_calls", [])
    return "\n".join(str(value) for call in calls for value in call["args"].values())
