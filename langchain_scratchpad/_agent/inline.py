"""`placement="inline"`: a plan's reminders in a request, which later middleware may change."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._text.layout import paragraphs
from langchain_scratchpad._text.tags import CLOSING, reminder_mark
from langchain_scratchpad._transcript.hosts import attach, detach, find, last_host
from langchain_scratchpad._window import render
from langchain_scratchpad._window.cut import UNCUT
from langchain_scratchpad._window.plan import Plan
from langchain_scratchpad._window.planner import start_afresh
from langchain_scratchpad._window.record import LOST, Record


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
        """Undo `take_from`. A tail may have been added since."""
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
