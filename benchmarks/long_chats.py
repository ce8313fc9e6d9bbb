"""What a question about a long chat brings back, and what such a chat costs."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AnyMessage

from benchmarks.datasets import ChatCase, RulesCase
from langchain_scratchpad._cli import ways
from langchain_scratchpad._cli.ways import replay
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


def price_of_a_turn(case: ChatCase) -> float:
    """Return the mean priced input of a chat's last 60 turns, with a cache that does not expire."""
    undated = [each.model_copy(update={"additional_kwargs": {}}) for each in case.history]
    return statistics.mean([call.price for call in replay(undated, ways.window(4000))][-60:])


def share_shown(text: str, shown: str) -> float:
    """Return the share of a text's runs of six words that are in `shown`, which is `plain`."""
    words = plain(text).split()
    runs = [f" {' '.join(words[at : at + 6])} " for at in range(max(len(words) - 5, 1))]
    return sum(run in shown for run in runs) / len(runs)


def plain(text: str) -> str:
    """Return the words of a text, in lower case and with a space around each."""
    return " ".join(["", *re.findall(r"\w+", text.casefold()), ""])
