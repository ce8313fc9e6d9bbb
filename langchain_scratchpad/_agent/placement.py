"""Where one pad is in one request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.tools import BaseTool

from langchain_scratchpad._agent.inline import Inline
from langchain_scratchpad._agent.render import Renderer
from langchain_scratchpad._agent.system import SystemText
from langchain_scratchpad._agent.tail import Tail, is_tail
from langchain_scratchpad._pad_view.frame import TAIL_FOOTER, pad_mark
from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._providers.thinking import needs_its_opening
from langchain_scratchpad._text.measure import digest
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.plan import Ceiling, Setup
from langchain_scratchpad._window.planner import make_plan
from langchain_scratchpad._window.sizing import sized

Placement = Literal["auto", "inline", "system", "tail"]

_FIX = 'Use placement="inline", or leave placement out.'
_NEVER_SENT = (
    'With use_previous_response_id=True the system prompt is sent only once, so placement="system" '
    f"does not show the model what is written later. {_FIX}"
)
_AFTER_A_RESULT = (
    'placement="tail" puts a user message after a tool\'s result. Some Mistral servers and Llama '
    f"on Bedrock refuse that, and Qwen3 loses its reasoning. {_FIX}"
)


@dataclass(frozen=True)
class Source:
    """One pad as it is for one model call, and the options for showing it."""

    placement: Placement
    renderer: Renderer
    transcript: Transcript
    setup: Setup
    warn: Callable[[str], None]
    window: int | str | None = None

    def under(self, ceiling: Ceiling | None) -> "Source":
        """Return the same, for a request that stays under a size."""
        return replace(self, setup=replace(self.setup, ceiling=ceiling))

    def goes_inline(self, draft: Draft) -> bool:
        """Tell whether this request gets reminders."""
        if self.placement == "auto":
            return draft.provider.wants_inline
        return self.placement == "inline"

    def add_inline(self, draft: Draft, others: Sequence["Placed"]) -> Inline:
        """Plan a request that holds the `others`, and give it the plan's messages."""
        names = [tool.name for tool in draft.tools if isinstance(tool, BaseTool)]
        setup = replace(self.setup, agent=digest([draft.system_text, names]))
        genuine = {text for other in others for text in other.texts}
        history = replace(self.transcript, messages=draft.messages, genuine=genuine)
        if self.window is not None:
            setup = replace(
                sized(setup, self.window, draft, history, self.warn),
                provider=draft.provider,
                keeps_opening=needs_its_opening(draft),
                search_tool=self.renderer.search_tool(draft.tools),
                takes_notes=any(tool.writes for tool in self.renderer.own_tools(draft.tools)),
                other_pads=[other.inline.plan.setup for other in others if other.inline],
            )
        plan = make_plan(history, setup)
        self.warn(plan.warning)
        return Inline.add_to(draft, plan)


@dataclass(frozen=True)
class Override:
    """What later middleware did to a request."""

    system_text: str
    """The system prompt as it left it."""
    messages_before: Sequence[AnyMessage]
    changed_messages: bool
    changed_tools: bool


@dataclass(frozen=True)
class Placed:
    """A pad's text in a request."""

    source: Source
    system: SystemText
    tail: Tail | None = None
    inline: Inline | None = None

    @classmethod
    def add_to(cls, draft: Draft, source: Source, others: Sequence["Placed"]) -> "Placed":
        """Put a pad into a request that holds the `others`."""
        renderer = source.renderer
        mark = pad_mark(renderer.state_key)
        is_inline = source.goes_inline(draft)
        guidance = renderer.guidance(draft.tools, inline=is_inline)
        if is_inline:
            system = SystemText(mark, guidance).add_to(draft)
            return cls(source, system, inline=source.add_inline(draft, others))
        if source.placement != "tail":
            return cls(source, SystemText(mark, guidance, renderer.pad(draft.tools)).add_to(draft))

        system = SystemText(mark, guidance).add_to(draft)
        text = renderer.pad(draft.tools, TAIL_FOOTER)
        if not text:
            return cls(source, system)
        tail = Tail.of(mark, renderer.state_key, text)
        tail.add_to(draft)
        return cls(source, system, tail=tail)

    @property
    def texts(self) -> list[str]:
        """What it has put in the request's messages."""
        if self.tail:
            return [str(self.tail.message.text)]
        return self.inline.texts if self.inline else []

    def turns_inline(self, draft: Draft) -> bool:
        """Tell whether a fallback or a router has brought in a model that needs reminders."""
        return not self.inline and not self.system.is_edited and self.source.goes_inline(draft)

    def keep_in(self, draft: Draft, override: Override, others: Sequence["Placed"]) -> "Placed":
        """Keep the pad in a request that later middleware has changed."""
        renderer = self.source.renderer
        system = self.system.keep_in(draft, override.system_text)
        if override.changed_tools:
            guidance = renderer.guidance(draft.tools, inline=self.inline is not None)
            system = system.reword(draft, guidance, system.pad and renderer.pad(draft.tools))

        tail, inline = self.tail, self.inline
        if tail:
            text = str(tail.message.text)
            if override.changed_tools:
                text = renderer.pad(draft.tools, TAIL_FOOTER)
            tail = tail.keep_in(draft, override.messages_before, text)
        if inline and override.changed_messages:
            inline = inline.keep_in(draft, {text for other in others for text in other.texts})
        return replace(self, system=system, tail=tail, inline=inline)

    def turn_inline(self, draft: Draft, others: Sequence["Placed"]) -> "Placed":
        """Move the pad from the system prompt to a reminder."""
        guidance = self.source.renderer.guidance(draft.tools, inline=True)
        system = self.system.reword(draft, guidance, "")
        return Placed(self.source, system, inline=self.source.add_inline(draft, others))

    def warn_if_unfit(self, draft: Draft) -> None:
        """Say so if the provider will refuse this placement, or never pass it to the model."""
        provider = draft.provider
        if self.tail:
            history = [message for message in draft.messages if not is_tail(message)]
            is_after_a_result = bool(history) and isinstance(history[-1], ToolMessage)
            if is_after_a_result and not provider.takes_user_after_result:
                self.source.warn(_AFTER_A_RESULT)
        elif provider.keeps_history and not self.inline and self.source.placement != "tail":
            self.source.warn(_NEVER_SENT)
