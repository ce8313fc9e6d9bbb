"""Trying again with a deeper cut, when a provider says that a request is too large."""

import re
from dataclasses import dataclass, field

from langchain_core.exceptions import ContextOverflowError

from langchain_scratchpad._transcript.blocks import cost_of_file, files_in
from langchain_scratchpad._window.plan import Ceiling, Plan
from langchain_scratchpad._window.policy import POLICY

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
