"""Where a pad goes in a request: inline, or in the system prompt beside the guidance."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool

from langchain_scratchpad._messages.providers import Draft
from langchain_scratchpad._messages.thinking import needs_its_opening
from langchain_scratchpad._messages.transcript import (
    Transcript,
    attach,
    detach,
    find,
    last_host,
    map_text,
)
from langchain_scratchpad._middleware.render import Renderer
from langchain_scratchpad._pad.showing import pad_mark
from langchain_scratchpad._text import CLOSING, digest, paragraphs, reminder_mark
from langchain_scratchpad._window import render
from langchain_scratchpad._window.cut import UNCUT
from langchain_scratchpad._window.plan import Ceiling, Plan, Setup
from langchain_scratchpad._window.planner import make_plan, sized, start_afresh
from langchain_scratchpad._window.record import LOST, Record

# Guidance has no tags. It counts as present if this many letters at either end of it are.
_MARK_LETTERS = 40


@dataclass(frozen=True)
class SystemText:
    """What one pad has in the system prompt, as later middleware last left it."""

    mark: re.Pattern[str]
    guidance: str
    pad: str = ""
    is_edited: bool = False
    quoted: tuple[str, ...] = ()
    """Framed pads that the prompt held before ours was added."""

    def add_to(self, draft: Draft) -> "SystemText":
        """Put the text at the end of the system prompt."""
        quoted = tuple(self.mark.findall(draft.system_text))
        _append(draft, paragraphs(self.guidance, self.pad))
        return replace(self, quoted=quoted)

    def keep_in(self, draft: Draft, given: str) -> "SystemText":
        """Put back what later middleware has removed. What it has only edited stays edited.

        Args:
            draft: The request.
            given: The system prompt as that middleware left it, before any pad was put back.
        """
        frames = self.mark.findall(given) if self.pad else []
        if any(frame in self.pad for frame in frames):
            return self
        if edited := [frame for frame in frames if frame not in self.quoted]:
            pad = self.mark.sub(lambda _: edited[-1], self.pad)
            return replace(self, pad=pad, is_edited=True)
        guidance = "" if _is_in(given, self.guidance) else self.guidance
        _append(draft, paragraphs(guidance, self.pad))
        return self

    def reword(self, draft: Draft, guidance: str, pad: str) -> "SystemText":
        """Replace the text, except an edited pad: a new rendering would undo the edits."""
        if self.is_edited:
            pad = self.pad
        old, new = paragraphs(self.guidance, self.pad), paragraphs(guidance, pad)
        if old in draft.system_text:
            _replace(draft, old, new)
        else:
            _replace(draft, self.guidance, guidance)
            _replace(draft, self.pad, pad)
        return replace(self, guidance=guidance, pad=pad)


def _is_in(prompt: str, guidance: str) -> bool:
    if guidance in prompt:
        return True
    prompt, guidance = _letters(prompt), _letters(guidance)
    return guidance[:_MARK_LETTERS] in prompt or guidance[-_MARK_LETTERS:] in prompt


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text).casefold()


def _append(draft: Draft, text: str) -> None:
    """Add a paragraph. Blocks that are there already keep their cache markers."""
    system = draft.system
    if not text:
        return
    if system is None or not system.content:
        draft.system = SystemMessage(text)
        return
    content: Any
    if isinstance(system.content, str):
        content = paragraphs(system.content, text)
    else:
        content = [*system.content, {"type": "text", "text": f"\n\n{text}"}]
    draft.system = system.model_copy(update={"content": content})


def _replace(draft: Draft, old: str, new: str) -> None:
    if old == new:
        return
    if not old or draft.system is None:
        _append(draft, new)
        return

    def swap(text: str) -> str:
        if not new:
            text = text.replace(f"\n\n{old}", "")
        return text.replace(old, new)

    system = map_text(draft.system, swap)
    draft.system = system if system.content else None


@dataclass(frozen=True)
class Inline:
    """One pad's plan, as it stands in a request."""

    plan: Plan

    texts: list[str]
    """The reminders, as later middleware last left them."""

    is_edited: bool = False
    has_moved: bool = False

    @classmethod
    def add_to(cls, draft: Draft, plan: Plan) -> "Inline":
        """Give a request the plan's messages."""
        draft.messages = render.messages_of(plan, draft.provider)
        return cls(plan, _found(draft, plan))

    def take_from(self, draft: Draft) -> None:
        """Take the reminders out of a request that is still as the plan has it."""
        mark = reminder_mark(self.plan.setup.name)
        draft.messages = [detach(message, mark) for message in draft.messages]

    def put_back(self, draft: Draft) -> None:
        """Undo `take_from`."""
        draft.messages = render.with_reminders(draft.messages, self.plan, draft.provider)

    def to_metadata(self) -> dict[str, Any]:
        """Return what to add to the reply's `response_metadata`."""
        record = render.record_of(self.plan)
        if self.has_moved:  # The next call then starts afresh, ahead of whoever edits it.
            kept = record.model_dump(include={"at", "ceilings", "searchable", "part_bytes"})
            record = Record(count=LOST, **kept)
        return {self.plan.setup.field: record.to_json()}

    def keep_in(self, draft: Draft, genuine: Collection[str]) -> "Inline":
        """Start afresh if later middleware has removed a reminder. Its edits to them stand."""
        plan, found = self.plan, _found(draft, self.plan)
        if set(self.texts) <= set(found) and len(self.texts) <= len(found):
            return self
        if len(found) == len(self.texts):
            return replace(self, texts=found, is_edited=True)

        mark = reminder_mark(plan.setup.name)
        messages = [render.resent(detach(message, mark)) for message in draft.messages]
        are_ours = set(found) <= set(self.texts)
        if are_ours and not self.is_edited and plan.cut == UNCUT:
            transcript = replace(plan.transcript, messages=messages, genuine=genuine)
            return self.add_to(draft, start_afresh(transcript, plan.setup))

        # A new reminder would bring back what was edited out, or lose what a window has
        # recalled, so the old ones move to the end.
        lost = self.texts[: max(len(self.texts) - len(found), 0)]
        moved = self.texts if are_ours else lost + found
        theirs = [
            text for text in moved if render.USERS_HEADING in text or render.PAST_HEADING in text
        ]
        everywhere = range(len(messages))
        users = [at for at in everywhere if messages[at].type == "human"] or everywhere
        for texts, hosts in ((theirs, users), ([t for t in moved if t not in theirs], everywhere)):
            if texts and (host := last_host(messages, hosts)) is not None:
                keep_json = draft.provider.parses_results
                messages[host] = attach(messages[host], paragraphs(*texts), keep_json=keep_json)
        draft.messages = messages
        return replace(self, texts=_found(draft, plan), is_edited=True, has_moved=True)


def _found(draft: Draft, plan: Plan) -> list[str]:
    found = find(draft.messages, reminder_mark(plan.setup.name))
    return [text for text in found if text.lower().endswith(CLOSING)]


Placement = Literal["auto", "inline", "system"]

_FIX = 'Use placement="inline", or leave placement out.'
_NEVER_SENT = (
    'With use_previous_response_id=True the system prompt is sent only once, so placement="system" '
    f"does not show the model what is written later. {_FIX}"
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
    changed_messages: bool
    changed_tools: bool


@dataclass(frozen=True)
class Placed:
    """A pad's text in a request."""

    source: Source
    system: SystemText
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
        return cls(source, SystemText(mark, guidance, renderer.pad(draft.tools)).add_to(draft))

    @property
    def texts(self) -> list[str]:
        """What it has put in the request's messages."""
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

        inline = self.inline
        if inline and override.changed_messages:
            inline = inline.keep_in(draft, {text for other in others for text in other.texts})
        return replace(self, system=system, inline=inline)

    def turn_inline(self, draft: Draft, others: Sequence["Placed"]) -> "Placed":
        """Move the pad from the system prompt to a reminder."""
        guidance = self.source.renderer.guidance(draft.tools, inline=True)
        system = self.system.reword(draft, guidance, "")
        return Placed(self.source, system, inline=self.source.add_inline(draft, others))

    def warn_if_unfit(self, draft: Draft) -> None:
        """Warn if the provider will never pass a changed system prompt to the model."""
        if draft.provider.keeps_history and not self.inline:
            self.source.warn(_NEVER_SENT)
