"""The warnings that the middleware logs for its developer."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool

from langchain_scratchpad._crdt.checks import check_op_set
from langchain_scratchpad._tools.tags import confirms_a_write

_logger = logging.getLogger("langchain_scratchpad")


def warn_if_lost(state: Mapping[str, Any], key: str, tools: Sequence[BaseTool]) -> None:
    """At the start of a turn, notice a history of writes beside a pad never written to."""
    value, messages = check_op_set(state.get(key)), state.get("messages", [])
    starts_a_turn = bool(messages) and isinstance(messages[-1], HumanMessage)
    if value["ops"] or value["retired"] or not starts_a_turn:
        return
    names = {tool.name for tool in tools}
    replies = [message for message in messages if message.type == "tool"]
    if any(confirms_a_write(reply, key, names) for reply in replies):
        _logger.warning(
            "This conversation wrote to its pad earlier, but its %r state is empty. Unless you "
            "reset it, the pad was lost between turns: add ScratchpadState to the parent "
            "graph's state, or keep the thread with a checkpointer.",
            key,
        )


def about_the_summariser(request: ModelRequest[Any], size: int | str) -> str:
    """Return a warning if deepagents has summarised a request before the window could see it."""
    summaries = {
        each.id
        for each in request.messages[:1]
        if each.additional_kwargs.get("lc_source") == "summarization"
    }
    # Other summarisers write to state, and an old summary there is no cause to warn.
    if not summaries or summaries <= {each.id for each in request.state.get("messages", [])}:
        return ""
    return (
        "deepagents has summarised the history before the window saw it. That takes a large model "
        "call, and what it summarises can no longer be recalled. To have the window take its "
        "place in every agent and subagent, put this before create_deep_agent, with your model's "
        "provider: `register_harness_profile(provider, HarnessProfile("
        f"extra_middleware=[ScratchpadMiddleware(window={size!r})], "
        'excluded_middleware={"SummarizationMiddleware"}))`.'
    )
