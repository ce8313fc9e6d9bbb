"""Trying again with a deeper cut, when a provider says that a request is too long."""

import re
from dataclasses import dataclass, field

from langchain_core.exceptions import ContextOverflowError

from langchain_scratchpad._window.plan import Plan
from langchain_scratchpad._window.policy import POLICY

# Some clients raise no `ContextOverflowError`, or only for some of their provider's wordings.
_TOO_LONG = re.compile(
    r"context[_ ](?:length|window|size|limit)|(?:prompt|input) is too long|too many input tokens"
    r"|too large for model|input token count.{0,40}exceeds",
    re.IGNORECASE,
)
_COUNT = re.compile(r"(?<![\w.-])\d{4,8}(?![\w-])")


@dataclass
class Retries:
    """The refusals of one model call."""

    ceiling: int | None = None
    _refused: list[tuple[int, Exception]] = field(default_factory=list)

    def after(self, error: Exception, plan: Plan | None) -> None:
        """Lower the ceiling, or raise the error if that cannot help."""
        if plan is None or len(self._refused) == POLICY.retries or not _says_too_long(error):
            raise error
        share = POLICY.after_a_refusal
        counts = sorted(set(map(int, _COUNT.findall(str(error)[:2000].replace(",", "")))))[-2:]
        if len(counts) == 2:  # As in "210000 tokens > 200000 maximum".
            share = max(share * counts[0] / counts[1], POLICY.least_after_a_refusal)
        self.ceiling = max(int(share * plan.tokens), 1)
        self._refused.append((plan.tokens, error))

    def check(self, plan: Plan | None) -> None:
        """Raise the last refusal again if a new plan is no smaller."""
        for tokens, error in self._refused[-1:]:
            if plan is None or plan.tokens >= tokens:
                raise error


def _says_too_long(error: Exception) -> bool:
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    is_refused = status in (None, 400, 413, 422) and _TOO_LONG.search(str(error)[:2000])
    return isinstance(error, ContextOverflowError) or bool(is_refused)
