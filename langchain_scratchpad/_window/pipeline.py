"""One model call, for the middleware and `Window.wrap`: prepare, send, and retry if too long."""

import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar

from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event
from langchain_core.exceptions import ContextOverflowError
from langchain_core.runnables import RunnableConfig, RunnableLambda

from langchain_scratchpad._messages.content import cost_of_file, files_in
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._steps import Steps, either, in_a_thread
from langchain_scratchpad._window.plan import Ceiling, Plan, Setup
from langchain_scratchpad._window.planner import to_embed
from langchain_scratchpad._window.policy import POLICY

CUT = "scratchpad_cut"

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
_T = TypeVar("_T")
_Request = TypeVar("_Request")


def call_model(
    prepare: Callable[[Ceiling | None], Steps[tuple[Plan | None, _Request]]],
    send: Callable[[_Request], Steps[_T]],
) -> Steps[tuple[_Request, _T]]:
    """Send a request, and then shorter ones while the provider refuses it for its size.

    Args:
        prepare: Makes the window's plan and the request, within any ceiling that a refusal has
            set. With no window the plan is `None`, and nothing is retried.
        send: Calls the model.

    Returns:
        The request that was answered, and its answer.
    """
    plan, request = yield from prepare(None)
    refusals = 0
    while True:
        try:
            return request, (yield from send(request))
        except Exception as error:
            if plan is None or refusals == POLICY.retries:
                raise
            ceiling = _ceiling_after(error, plan, is_a_retry=refusals > 0)
            if ceiling is None:
                raise
            shorter, request = yield from prepare(ceiling)
            if shorter is None or shorter.tokens >= plan.tokens:
                raise
            plan, refusals = shorter, refusals + 1


def fetch_vectors(transcript: Transcript, setup: Setup) -> Steps[None]:
    """Embed the texts that a plan may rank, so that planning itself needs no I/O."""
    if setup.vectors:
        for query, texts in (yield from in_a_thread(to_embed, transcript, setup)):
            yield from either(setup.vectors.fetch, setup.vectors.afetch, query, texts)


def report_cut(
    plan: Plan | None, config: RunnableConfig | None = None
) -> Steps[dict[str, Any] | None]:
    """If a plan makes a new cut, give its figures to the callbacks, and return them."""
    if plan is None or plan.tokens_before is None:
        return None
    figures = {
        "window": plan.setup.size,
        "tokens_before": plan.tokens_before,
        "tokens_after": plan.tokens,
        "messages_cut": len(plan.transcript) - len(plan.positions),
        "messages_clipped": len(plan.clips),
        "messages_quoted": len({q.event.position for each in plan.reminders for q in each.quotes}),
    }
    side_run = (config or RunnableConfig()).copy()
    side_run.pop("run_id", None)  # The caller's id and name are for the model's run.
    side_run["run_name"] = CUT
    yield from either(_REPORT.invoke, _REPORT.ainvoke, figures, side_run)
    return figures


class WarnOnce:
    """Logs each warning the first time that it is given."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def __call__(self, message: str) -> None:
        if message and message not in self._given:
            self._given.add(message)
            logging.getLogger("langchain_scratchpad").warning(message)


def _ceiling_after(error: Exception, plan: Plan, *, is_a_retry: bool) -> Ceiling | None:
    """Return the size to retry a refused request at, or `None` if size was not the reason."""
    status, text = _status_of(error) or _status_of(error.__cause__), str(error)[:2000]
    said = text if status in (None, 400, 413, 422) else ""
    for_tokens = isinstance(error, ContextOverflowError) or bool(_TOO_LONG.search(said))
    if not (for_tokens or status == 413 or _TOO_HEAVY.search(said)):
        return None
    share, tokens = POLICY.after_a_refusal, plan.tokens
    counts = sorted(set(map(int, _COUNT.findall(text.replace(",", "")))))[-2:]
    if for_tokens and len(counts) == 2:  # As in "210000 tokens > 200000 maximum".
        share = max(share * counts[0] / counts[1], POLICY.least_after_a_refusal)
    elif not for_tokens and is_a_retry:  # The cut kept the files, so leave them less room.
        tokens = _tokens_of_files(plan) or tokens
    return Ceiling(max(int(share * tokens), 1), lasts=for_tokens)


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


def _dispatch(figures: dict[str, Any], config: RunnableConfig) -> None:
    dispatch_custom_event(CUT, figures, config=config)


async def _adispatch(figures: dict[str, Any], config: RunnableConfig) -> None:
    await adispatch_custom_event(CUT, figures, config=config)


# A run of its own: tracers keep runs but not custom events, and an event needs a run to belong to.
_REPORT = RunnableLambda(_dispatch, _adispatch)
