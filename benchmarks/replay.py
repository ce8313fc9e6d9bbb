"""The ways that the benchmarks compare, in the replay that the command line uses."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents.middleware import ClearToolUsesEdit, wrap_model_call
from langchain_core.messages import AnyMessage
from langchain_core.messages.utils import count_tokens_approximately

from langchain_scratchpad._cli import ways
from langchain_scratchpad._cli.ways import Figures, Needs, replay
from langchain_scratchpad._messages.transcript import Transcript


def sliding_trim(tokens: int) -> Any:
    """Return the replay's trim as middleware."""

    @wrap_model_call
    def trim(request: Any, handler: Any) -> Any:
        kept = ways.trim(tokens)(Transcript(request.messages)).messages
        return handler(request.override(messages=kept))

    return trim


def context_editing(tokens: int) -> ways.Way:
    """Return what `ContextEditingMiddleware` does. Of its measures, only the values are right."""

    def request(history: Transcript) -> ways.Request:
        edited = list(history.messages)
        ClearToolUsesEdit(trigger=tokens).apply(edited, count_tokens=count_tokens_approximately)
        return ways.Request(edited, whole=[])

    return request


WAYS: dict[str, Callable[[int], ways.Way]] = {
    "The whole history": lambda _: ways.whole_history,
    "A sliding trim": ways.trim,
    "`ContextEditingMiddleware`": context_editing,
    "`window=`": ways.window,
}


def figures_of(
    runs: Sequence[Sequence[AnyMessage]], way: ways.Way, also: Callable[..., None] | None = None
) -> Figures:
    """Return a way's totals. `also` is given each call."""
    figures = Figures()
    for run in runs:
        needs = Needs(run)
        for call in replay(run, way):
            figures.add(call, needs)
            if also:
                also(call)
    return figures
