"""The set-ups that a real model is compared under, and what is counted under each."""

import json
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, wrap_model_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.tools import BaseTool
from tqdm import tqdm

from benchmarks.replay import sliding_trim
from langchain_scratchpad import ScratchpadMiddleware

CALLS_PER_TURN = 4
CONDITIONS: dict[str, Callable[[int], list[Any]]] = {
    "trim": lambda tokens: [sliding_trim(tokens)],
    "default": lambda tokens: [sliding_trim(tokens), ScratchpadMiddleware()],
    "window": lambda tokens: [ScratchpadMiddleware(window=tokens)],
    "ceiling": lambda _: [],
}


@wrap_model_call
def take_bare_calls(request: Any, handler: Any) -> Any:
    """Take a reply that is only a call's JSON as that call. SmolLM3 gets its tags wrong."""
    response = handler(request)
    (reply,) = response.result
    with suppress(ValueError, KeyError, TypeError):
        sent = json.loads(reply.text.strip().removeprefix("<tools>").removesuffix("</tools>"))
        call = {"name": sent["name"], "args": sent["arguments"], "id": uuid.uuid4().hex}
        return AIMessage("", tool_calls=[call], usage_metadata=reply.usage_metadata)
    return response


def make_agent(
    model: BaseChatModel,
    tools: Sequence[BaseTool],
    system_prompt: str,
    middleware: list[Any],
    counts: Counter[str],
) -> Any:
    """Return an agent that adds its model's calls and tokens to `counts`."""

    @wrap_model_call
    def count(request: Any, handler: Any) -> Any:
        response = handler(request)
        (reply,) = response.result
        counts["calls"] += 1
        counts["tokens"] += reply.usage_metadata["total_tokens"]
        return response

    limit = ModelCallLimitMiddleware(run_limit=CALLS_PER_TURN)
    return create_agent(
        model,
        tools,
        system_prompt=system_prompt,
        middleware=[limit, *middleware, count, take_bare_calls],
    )


def final_answer(messages: Sequence[AnyMessage]) -> str:
    """Return a turn's answer, or `""` if it ended at the call limit or in the middle of a call."""
    last = messages[-1]
    is_the_models = isinstance(last, AIMessage) and last.usage_metadata is not None
    return last.text if is_the_models and not last.text.lstrip().startswith(("{", "<tool")) else ""


def show(condition: str, messages: Sequence[AnyMessage]) -> None:
    """Print messages, one a line."""
    for message in messages:
        calls = [(each["name"], each["args"]) for each in getattr(message, "tool_calls", [])]
        tqdm.write(f"[{condition}] {message.type}: {calls or message.text[:300]!r}")
