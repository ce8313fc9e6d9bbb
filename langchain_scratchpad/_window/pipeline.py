"""Around a model call: making the plan, reporting it, and retrying a request that is too long."""

import asyncio
import logging
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, cast

from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AnyMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableConfig, RunnableLambda

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._messages.content import cost_of_file, files_in
from langchain_scratchpad._messages.providers import Draft, provider_of
from langchain_scratchpad._messages.reading import time_now
from langchain_scratchpad._messages.thinking import needs_its_opening
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._text import Redact
from langchain_scratchpad._window.plan import Ceiling, Plan, Setup
from langchain_scratchpad._window.planner import make_plan, sized, to_embed
from langchain_scratchpad._window.policy import POLICY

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


# Some clients raise no `ContextOverflowError`, or only for some of their provider's wordings.
_TOO_LONG = re.compile(
    r"context[_ ](?:length|window|size|limit)|(?:prompt|input) is too long|too many input tokens"
    r"|too large for model|input token count.{0,40}exceeds",
    re.IGNORECASE,
)
_TOO_HEAVY = re.compile(
    r"too (?:much media|many (?:images|documents))|many-images? request|at most \d+ image"
    r"|maximum (?:number )?of (?:\d+ )?(?:images|PDF pages)|number of images exceeds"
    r"|payload size exceeds",
    re.IGNORECASE,
)
_COUNT = re.compile(r"(?<![\w.-])\d{4,8}(?![\w-])")


@dataclass
class Retries:
    """The refusals of one model call."""

    ceiling: Ceiling | None = None
    _refused: list[tuple[int, Exception]] = field(default_factory=list)

    def after(self, error: Exception, plan: Plan | None) -> None:
        """Lower the ceiling, or raise the error if that cannot help."""
        status, text = _status_of(error) or _status_of(error.__cause__), str(error)[:2000]
        said = text if status in (None, 400, 413, 422) else ""
        for_tokens = isinstance(error, ContextOverflowError) or bool(_TOO_LONG.search(said))
        can_help = for_tokens or status == 413 or _TOO_HEAVY.search(said)
        if plan is None or len(self._refused) == POLICY.retries or not can_help:
            raise error
        share, tokens = POLICY.after_a_refusal, plan.tokens
        counts = sorted(set(map(int, _COUNT.findall(text.replace(",", "")))))[-2:]
        if for_tokens and len(counts) == 2:  # As in "210000 tokens > 200000 maximum".
            share = max(share * counts[0] / counts[1], POLICY.least_after_a_refusal)
        elif not for_tokens and self._refused:  # The cut kept the files, so leave them less room.
            tokens = _tokens_of_files(plan) or tokens
        self.ceiling = Ceiling(max(int(share * tokens), 1), lasts=for_tokens)
        self._refused.append((plan.tokens, error))

    def check(self, plan: Plan | None) -> None:
        """Raise the last refusal again if a new plan is no smaller."""
        for tokens, error in self._refused[-1:]:
            if plan is None or plan.tokens >= tokens:
                raise error


def _status_of(error: BaseException | None) -> int | None:
    """Return the HTTP status of a client's error, or of the one that it wraps."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # From botocore.
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    status = status or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def _tokens_of_files(plan: Plan) -> int:
    shown = (plan.clips.get(at, plan.transcript.messages[at]) for at in plan.positions)
    return sum(cost_of_file(each) for message in shown for each in files_in(message))


@dataclass(frozen=True)
class Standalone:
    """Loads the vectors that a plan needs, and makes it."""

    size: int | str
    setup: Setup
    count: Callable[[str], int]
    redact: Redact | None
    clock: Callable[[], datetime] | None
    user_tools: Collection[str]
    warn: WarnOnce = field(default_factory=WarnOnce)

    def plan(self, draft: Draft, ceiling: Ceiling | None = None) -> Plan:
        transcript, setup = self._load(draft, ceiling)
        if setup.vectors:
            for query, texts in to_embed(transcript, setup):
                setup.vectors.fetch(query, texts)
        return self._plan(transcript, setup)

    async def aplan(self, draft: Draft, ceiling: Ceiling | None = None) -> Plan:
        transcript, setup = self._load(draft, ceiling)
        if setup.vectors:
            for query, texts in await asyncio.to_thread(to_embed, transcript, setup):
                await setup.vectors.afetch(query, texts)
        return await asyncio.to_thread(self._plan, transcript, setup)

    def _load(self, draft: Draft, ceiling: Ceiling | None) -> tuple[Transcript, Setup]:
        now = time_now(self.clock, draft.messages)
        history = Transcript(
            draft.messages, self.count, self.redact, now=now, user_tools=self.user_tools
        )
        return history, replace(
            sized(self.setup, self.size, draft, history, self.warn),
            ceiling=ceiling,
            provider=draft.provider,
            keeps_opening=needs_its_opening(draft),
        )

    def _plan(self, transcript: Transcript, setup: Setup) -> Plan:
        plan = make_plan(transcript, setup)
        self.warn(plan.warning)
        return plan


def draft_of(model: object, given: LanguageModelInput) -> Draft:
    """Return the request for all that a chat model takes as its input."""
    if isinstance(given, Mapping):
        raise ScratchpadError('A window takes messages, not a dict. Give it `state["messages"]`.')
    if isinstance(given, PromptValue):
        given = given.to_messages()
    converted = convert_to_messages([given] if isinstance(given, str) else given)
    messages = cast(list[AnyMessage], converted)
    return Draft(provider_of(model, messages), messages)
