"""Our text in the system prompt: the guidance and, with `placement="system"`, the pad."""

import re
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import SystemMessage

from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._text.layout import paragraphs
from langchain_scratchpad._transcript.hosts import map_text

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
