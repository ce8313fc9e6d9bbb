"""How much of the thread of the work is still in each request of a long, real conversation."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately

from benchmarks.datasets import Timed
from benchmarks.replay import CACHED, UNCACHED, full_text, price_of, values_of_each_reply
from langchain_scratchpad.testing import ScriptedChatModel

MEASURES = {
    "said": "What the user said earlier",
    "answered": "The reply that the user's latest message answers",
    "todos": "Open to-do items",
    "files": "Names of the files that it edited",
    "values": "Values of the next call",
}
CACHE_SECONDS = 300
_RUN_WORDS = 6
_STEPS_PER_LIST = 60


def with_todos(session: Sequence[Timed]) -> Iterator[Timed]:
    """Add a scripted to-do list now and then, as the recorded agent had none."""
    steps = 0
    for message, seconds in session:
        if getattr(message, "tool_calls", None) and (steps := steps + 1) % _STEPS_PER_LIST == 1:
            items = (f"Check part {n} of round {steps} against the plan" for n in range(6))
            todos = [{"content": item, "status": "pending"} for item in items]
            call = {"name": "write_todos", "args": {"todos": todos}, "id": f"todos_{steps}"}
            yield Timed(AIMessage("", tool_calls=[call]), seconds)
            result = f"Updated todo list to {todos}"
            yield Timed(ToolMessage(result, name=call["name"], tool_call_id=call["id"]), seconds)
        yield Timed(message, seconds)


def measure(session: Sequence[Timed], middleware: list[Any], window: int) -> Counter[str]:
    """Return a conversation's totals. Each recorded reply gets the metadata that ours would."""
    model = ScriptedChatModel(script=lambda _: "ok")
    agent = create_agent(model, middleware=middleware)
    tools = [tool for each in middleware for tool in getattr(each, "tools", [])]
    schemas = count_tokens_approximately([], tools=tools)
    values = values_of_each_reply([each.message for each in session])

    totals: Counter[str] = Counter()
    history: list[AnyMessage] = []
    previous: list[Any] = []
    tokens, called_at = 0, 0.0
    for recorded, seconds in session:
        message = recorded.model_copy()
        if isinstance(message, AIMessage):
            reply = agent.invoke({"messages": history})["messages"][-1]
            message.response_metadata, prompt = reply.response_metadata, model.prompts.pop()
            is_cached = seconds - called_at <= CACHE_SECONDS
            totals["price"] += price_of(prompt, previous if is_cached else [])
            totals["price"] += schemas * (CACHED if is_cached else UNCACHED)
            previous, called_at, wanted = prompt, seconds, next(values)
            if tokens > window:
                for name, share in _in_view(history, wanted, "\n".join(map(full_text, prompt))):
                    totals.update({name: share, f"{name} wanted": 1})
        history.append(message)
        tokens += count_tokens_approximately([message])
    return totals


def share_shown(text: str, shown: str) -> float:
    """Return the share of a text's runs of six words that are in `shown`, which is `plain`."""
    runs = _runs_of(text)
    return 1 if plain(text) in shown else sum(run in shown for run in runs) / len(runs)


def plain(text: str) -> str:
    """Return the words of a text, in lower case and with a space around each."""
    return " ".join(["", *re.findall(r"\w+", text.casefold()), ""])


@cache
def _runs_of(text: str) -> list[str]:
    words = plain(text).split()
    starts = range(max(len(words) - _RUN_WORDS + 1, 1))
    return [f" {' '.join(words[at : at + _RUN_WORDS])} " for at in starts]


def _in_view(history: list[Any], values: set[str], text: str) -> Iterator[tuple[str, float]]:
    shown = plain(text)
    *earlier, latest = (at for at, each in enumerate(history) if each.type == "human")
    yield from (("said", share_shown(history[at].text, shown)) for at in earlier)
    replies = [each.text for each in history[:latest] if each.type == "ai" and each.text]
    yield from (("answered", share_shown(reply, shown)) for reply in replies[-1:])

    calls = [call for each in history for call in getattr(each, "tool_calls", [])]
    for todos in [call["args"]["todos"] for call in calls if call["name"] == "write_todos"][-1:]:
        yield from (("todos", todo["content"] in text) for todo in todos)
    paths = {call["args"].get("path", "") for call in calls if call["name"] in ("edit", "write")}
    yield from (("files", path.rpartition("/")[2] in text) for path in paths)
    yield from (("values", value in text) for value in values)
