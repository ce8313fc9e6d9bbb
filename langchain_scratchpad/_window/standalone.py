"""A window without the middleware: from messages to a plan."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import cast

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AnyMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._providers.table import provider_of
from langchain_scratchpad._providers.thinking import needs_its_opening
from langchain_scratchpad._text.redaction import Redact
from langchain_scratchpad._transcript.times import time_now
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.notices import WarnOnce
from langchain_scratchpad._window.plan import Ceiling, Plan, Setup
from langchain_scratchpad._window.planner import make_plan, to_embed
from langchain_scratchpad._window.sizing import sized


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
