"""What a developer hears of a window: its warnings, and its cuts."""

import logging
from typing import Any

from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event
from langchain_core.runnables import RunnableConfig, RunnableLambda

from langchain_scratchpad._window.plan import Plan

CUT = "scratchpad_cut"


class WarnOnce:
    """Logs each warning the first time that it is given."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def __call__(self, message: str) -> None:
        if message and message not in self._given:
            self._given.add(message)
            logging.getLogger("langchain_scratchpad").warning(message)


def figures_of(plan: Plan) -> dict[str, Any] | None:
    """Return what to report if a plan makes a new cut. It holds no text."""
    if plan.tokens_before is None:
        return None
    return {
        "window": plan.setup.size,
        "tokens_before": plan.tokens_before,
        "tokens_after": plan.tokens,
        "messages_cut": len(plan.transcript) - len(plan.positions),
        "messages_clipped": len(plan.clips),
        "messages_quoted": len({q.event.position for each in plan.reminders for q in each.quotes}),
    }


def report_cut(figures: dict[str, Any], config: RunnableConfig | None = None) -> None:
    """Give a cut's figures to the callbacks."""
    _REPORT.invoke(figures, _as_a_side_run(config))


async def areport_cut(figures: dict[str, Any], config: RunnableConfig | None = None) -> None:
    """The async form of `report_cut`."""
    await _REPORT.ainvoke(figures, _as_a_side_run(config))


def _as_a_side_run(config: RunnableConfig | None) -> RunnableConfig:
    """Leave the caller's id and name for a run to the model's."""
    side = (config or RunnableConfig()).copy()
    side.pop("run_id", None)
    side["run_name"] = CUT
    return side


def _dispatch(figures: dict[str, Any], config: RunnableConfig) -> None:
    dispatch_custom_event(CUT, figures, config=config)


async def _adispatch(figures: dict[str, Any], config: RunnableConfig) -> None:
    await adispatch_custom_event(CUT, figures, config=config)


# A run of its own: tracers keep runs but not custom events, and an event needs a run to belong to.
_REPORT = RunnableLambda(_dispatch, _adispatch)
