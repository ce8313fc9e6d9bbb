"""`--html`: one page that needs no network."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from langchain_core.messages import AnyMessage

from langchain_scratchpad._replay import report
from langchain_scratchpad._replay.calls import Call, split
from langchain_scratchpad._transcript.blocks import describe_files

_ROLES = {"human": "user", "ai": "assistant"}


@dataclass
class Page:
    """Gathers the calls. A text that many requests share is kept once."""

    _conversations: list[dict[str, Any]] = field(default_factory=list)
    _texts: dict[str, int] = field(default_factory=dict)

    def start(self, name: str, messages: Sequence[AnyMessage], unseen_tokens: int) -> None:
        """Begin a conversation. `unseen_tokens` are those of a prompt and tools with no text."""
        prompt, recorded = (
            [(_ROLES.get(each.type, each.type), self._id(_text_of(each))) for each in part]
            for part in split(messages)
        )
        own = {"prompt": prompt, "unseen": unseen_tokens, "messages": recorded}
        self._conversations.append({"name": name, **own, "ways": {}})

    def add(self, way: str, call: Call) -> None:
        """Take down a call: its tokens and, for a window, what became of each message."""
        taken: dict[str, Any] = {"tokens": call.sent}
        if plan := call.request.plan:
            hosts = (each.host for each in plan.reminders)
            taken |= {
                "isCut": call.is_a_cut,
                "length": len(call.history),
                "kept": plan.positions,
                "clips": {at: self._id(_text_of(clip)) for at, clip in plan.clips.items()},
                "reminders": list(zip(hosts, map(self._id, plan.texts), strict=True)),
            }
        self._conversations[-1]["ways"].setdefault(way, []).append(taken)

    def to_html(self, found: dict[str, Any]) -> str:
        """Return the page. Its script writes all text as text, and no text can end the script."""
        data = {
            **found,
            "rows": report.rows_of(found),
            "columns": report.COLUMNS,
            "method": report.METHOD,
            "kinds": report.KINDS,
            "chats": self._conversations,
            "texts": list(self._texts),
        }
        template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        return template.replace(
            '"DATA"', json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        )

    def _id(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))


def _text_of(message: AnyMessage) -> str:
    parts = [f"({sent})" if (sent := describe_files(message)) else "", message.text]
    for call in getattr(message, "tool_calls", []):
        arguments = ", ".join(f"{name}={value}" for name, value in call["args"].items())
        parts.append(f"{call['name']}({arguments})")
    return "\n".join(filter(None, parts))
