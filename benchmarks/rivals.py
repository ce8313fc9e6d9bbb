"""Other ways to keep a history short, for the replay. Each holds one conversation's state.

A summariser is scripted. Its summary has `SUMMARY_TOKENS` and says nothing, so it is priced, but
adds nothing to what is in view.
"""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from langchain_scratchpad._cli import ways
from langchain_scratchpad._messages.content import cost_of
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._text import estimate_tokens
from langchain_scratchpad.testing import ScriptedChatModel

SUMMARY_TOKENS = 1500
OUTPUT_PRICE = 5  # Claude's, against plain input.


class Rival:
    """Adds new messages to what it has kept, and shortens that when it is over a size."""

    def __init__(self, size: int, target: int) -> None:
        self.size, self.target = size, target
        self.spent = 0.0
        """The price of its summariser's calls."""
        self._kept: list[AnyMessage] = []
        self._seen = self._tokens = 0

    def __call__(self, history: Transcript) -> ways.Request:
        new = history.messages[self._seen :]
        self._kept, self._seen = [*self._kept, *new], len(history)
        self._tokens += _tokens_in(new)
        if self._tokens > self.size:
            self._kept = self.shorten(self._kept)
            self._tokens = _tokens_in(self._kept)
        return ways.Request(self._kept, whole=[])

    def shorten(self, messages: list[AnyMessage]) -> list[AnyMessage]:
        """Return what is kept of a history that is too long."""
        raise NotImplementedError

    def summarise(self, prompt: str) -> str:
        """Return a summary, and pay for a call with no cache."""
        self.spent += estimate_tokens(prompt) + OUTPUT_PRICE * SUMMARY_TOKENS
        return f"{int(self.spent)} " + "... " * SUMMARY_TOKENS  # No two summaries are alike.


class RareTrim(Rival):
    """Keeps the user's latest message and the last steps, and then lets the history grow."""

    def shorten(self, messages: list[AnyMessage]) -> list[AnyMessage]:
        """Trim to the target."""
        return list(ways.trim(self.target)(Transcript(messages)).messages)


class Summarization(Rival):
    """LangChain's `SummarizationMiddleware`, with its defaults."""

    def shorten(self, messages: list[AnyMessage]) -> list[AnyMessage]:
        """Run the middleware's hook, with a trigger that has been reached."""
        model = ScriptedChatModel(script=lambda prompt: self.summarise(prompt[-1].text))
        middleware = SummarizationMiddleware(model, trigger=("messages", 1))
        update = middleware.before_model({"messages": messages}, None)
        return update["messages"][1:] if update else messages


class Pydantic(Rival):
    """pydantic-ai-harness's `ClearToolResults`, alone or before a summary in `TieredCompaction`."""

    def __init__(self, size: int, target: int, *, summarises: bool) -> None:
        super().__init__(size, target)
        self._summarises = summarises
        self._theirs: list[Any] = []
        self._converted = 0

    def shorten(self, messages: list[AnyMessage]) -> list[AnyMessage]:
        """Compact the same history as pydantic-ai's messages."""
        from pydantic_ai import Agent
        from pydantic_ai.messages import ModelResponse, TextPart
        from pydantic_ai.models.function import FunctionModel
        from pydantic_ai_harness import compaction

        def summarise(prompt: list[Any], _: Any) -> Any:
            texts = (str(each.text) for each in _from_pydantic(prompt))
            return ModelResponse([TextPart(self.summarise("\n".join(texts)))])

        strategy = compaction.ClearToolResults(min_clear_tokens=self.target)
        if self._summarises:
            summary = compaction.SummarizingCompaction(keep_user_messages=True)
            tiers = [compaction.ClearToolResults(), summary]
            strategy = compaction.TieredCompaction(tiers=tiers, target_tokens=self.target)
        history = [*self._theirs, *map(_to_pydantic, messages[self._converted :])]
        agent = Agent(FunctionModel(summarise), capabilities=[strategy])
        self._theirs = asyncio.run(agent.compact_history(history)).all_messages()
        kept = list(_from_pydantic(self._theirs))
        self._converted = len(kept)
        return kept


def _to_pydantic(message: Any) -> Any:
    from pydantic_ai import messages as theirs

    if message.type == "ai":
        parts = [theirs.ToolCallPart(c["name"], c["args"], c["id"]) for c in message.tool_calls]
        return theirs.ModelResponse([theirs.TextPart(message.text)] * bool(message.text) + parts)
    if message.type == "tool":
        result = theirs.ToolReturnPart(message.name or "tool", message.text, message.tool_call_id)
        return theirs.ModelRequest([result])
    return theirs.ModelRequest([theirs.UserPromptPart(message.text)])


def _from_pydantic(messages: Sequence[Any]) -> Iterator[AnyMessage]:
    for message in messages:
        if message.kind == "response":
            calls = [
                {"name": each.tool_name, "args": each.args_as_dict(), "id": each.tool_call_id}
                for each in message.tool_calls
            ]
            texts = (getattr(part, "content", None) or "" for part in message.parts)
            yield AIMessage("".join(texts), tool_calls=calls)
            continue
        for part in message.parts:
            if part.part_kind == "tool-return":
                yield ToolMessage(part.content, tool_call_id=part.tool_call_id)
            elif isinstance(content := part.content or "", str):
                yield HumanMessage(content)
            else:
                yield HumanMessage("\n".join(getattr(each, "content", each) for each in content))


def _tokens_in(messages: Sequence[AnyMessage]) -> int:
    return sum(cost_of(each, estimate_tokens) for each in messages)
