"""The ways of making a request from a history, which a replay compares."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AnyMessage
from langchain_core.messages.utils import count_tokens_approximately

from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._replay.pricing import FIVE_MINUTES
from langchain_scratchpad._text.measure import estimate_tokens
from langchain_scratchpad._tools.guidance import write_guidance
from langchain_scratchpad._tools.search import SearchScratchPad
from langchain_scratchpad._tools.toolkit import ScratchpadToolkit
from langchain_scratchpad._transcript.events import TO_DO_TOOL
from langchain_scratchpad._transcript.metadata import WINDOW_FIELD, with_metadata
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window import render
from langchain_scratchpad._window.plan import Plan, Setup
from langchain_scratchpad._window.planner import make_plan
from langchain_scratchpad._window.sizing import by_price


class Request(NamedTuple):
    """What a model would be sent, beside the system prompt."""

    messages: Sequence[AnyMessage]

    whole: Sequence[int] | None = None
    """The positions of the messages that it has whole, unless that is all of them."""

    plan: Plan | None = None

    added: int = 0
    """The tokens of the instructions and the tools that come with this way."""

    def reply(self, recorded: AnyMessage) -> AnyMessage:
        """Return the recorded reply, as it would have been kept."""
        if self.plan is None:
            return recorded
        return with_metadata(recorded, {WINDOW_FIELD: render.record_of(self.plan).to_json()})


Way = Callable[[Transcript], Request]


def whole_history(history: Transcript) -> Request:
    """Send everything."""
    return Request(history.messages)


def trim(size: int) -> Way:
    """Keep the user's latest message, and as many of the last steps as fit."""

    def request(history: Transcript) -> Request:
        asked, start = history.question, len(history)
        used = 0 if asked is None else history.cost(asked)
        for at in reversed(range(len(history))):
            used += history.cost(at) if at != asked else 0
            if used > size and start < len(history):
                break
            start = start if history.is_result(at) else at
        kept = [asked] if asked is not None and asked < start else []
        kept += range(start, len(history))
        return Request([history.messages[at] for at in kept], kept)

    return request


def window(size: int | Literal["auto"]) -> Way:
    """Do what `ScratchpadMiddleware(window=size)` does, while its pad is empty."""
    setup = Setup(
        None if size == "auto" else size,
        WINDOW_FIELD,
        keep_tools=(TO_DO_TOOL,),
        search_tool=SearchScratchPad().name,
        takes_notes=True,
    )

    def request(history: Transcript) -> Request:
        sized = by_price(setup, history, FIVE_MINUTES.lifetime) if size == "auto" else setup
        plan = make_plan(history, sized)
        whole = [at for at in plan.positions if at not in plan.clips]
        return Request(render.messages_of(plan, setup.provider), whole, plan, _tokens_of_the_pad())

    return request


@cache
def _tokens_of_the_pad() -> int:
    tools: list[Any] = ScratchpadToolkit().get_tools()
    guidance = write_guidance(
        tools, None, DEFAULT_KEY, inline=True, window=True, lasts=False, can_look_up=True
    )
    return estimate_tokens(guidance) + count_tokens_approximately([], tools=tools)
