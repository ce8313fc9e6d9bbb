"""What a question about a long chat brings back, and what such a chat costs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AnyMessage
from langchain_core.messages.utils import count_tokens_approximately

from benchmarks.datasets import ChatCase, RulesCase
from benchmarks.replay import CACHED, price_of
from benchmarks.thread_of_work import plain, share_shown
from langchain_scratchpad.testing import ScriptedChatModel

KINDS = {
    "single-session-user": "A fact that the user gave",
    "single-session-assistant": "Something that the assistant said",
    "knowledge-update": "A fact that changed",
    "multi-session": "Facts from several sessions",
    "temporal-reasoning": "When, or in what order",
    "single-session-preference": "A preference",
}


def requests_for(messages: Sequence[AnyMessage], middleware: list[Any], last: int = 1) -> list[Any]:
    """Return the requests of a chat's `last` turns. Each reply gets the record that it would."""
    model = ScriptedChatModel(script=lambda _: "ok")
    agent, history = create_agent(model, middleware=middleware), list(messages)
    for at in [at for at, each in enumerate(messages) if each.type == "human"][-last:]:
        reply = agent.invoke({"messages": history[: at + 1]})["messages"][-1]
        if at + 1 < len(history) and history[at + 1].type == "ai":
            metadata = {"response_metadata": reply.response_metadata}
            history[at + 1] = history[at + 1].model_copy(update=metadata)
    return model.prompts


def has_the_evidence(case: ChatCase, request: Sequence[Any]) -> bool:
    """Tell whether half of each marked turn of the user's is shown, and a tenth of a reply."""
    shown = plain(" ".join(each.text for each in request))
    least = {"human": 0.5, "ai": 0.1}
    return all(share_shown(turn.text, shown) >= least[turn.type] for turn in case.evidence)


def rules_shown(case: RulesCase, request: Sequence[Any]) -> int:
    """Count the rules of which a sentence in their latest form is shown."""
    shown = plain(" ".join(each.text for each in request))
    return sum(any(plain(sentence) in shown for sentence in rule) for rule in case.rules)


def price_of_a_turn(requests: Sequence[Any], middleware: list[Any]) -> float:
    """Return the mean priced input of all but the first of some requests."""
    tools = [tool for each in middleware for tool in getattr(each, "tools", [])]
    prices = [price_of(later, earlier) for earlier, later in pairwise(requests)]
    return sum(prices) / len(prices) + CACHED * count_tokens_approximately([], tools=tools)
