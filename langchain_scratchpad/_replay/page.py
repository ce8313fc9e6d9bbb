"""`--html`: one page that needs no network."""

import json
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from langchain_core.messages import AnyMessage

from langchain_scratchpad._replay.calls import Call
from langchain_scratchpad._replay.report import rows_of
from langchain_scratchpad._transcript.blocks import describe_files

_ROLES = {"human": "user", "ai": "assistant"}


@dataclass
class Page:
    """Gathers the calls. A message that many requests share is kept once."""

    _conversations: list[dict[str, Any]] = field(default_factory=list)
    _messages: dict[tuple[str, str], int] = field(default_factory=dict)

    def start(self, name: str, prompt: list[AnyMessage]) -> None:
        """Begin a conversation."""
        self._conversations.append(
            {"name": name, "prompt": list(map(self._id, prompt)), "ways": {}}
        )

    def add(self, way: str, call: Call) -> None:
        """Take down a call. Only a window's messages are kept."""
        shown = list(map(self._id, call.request.messages)) if call.request.plan else []
        self._conversations[-1]["ways"].setdefault(way, []).append(
            [call.tokens, call.is_a_cut, shown]
        )

    def to_html(self, found: dict[str, Any]) -> str:
        """Return the page. Its script writes all text as text, and no text can end the script."""
        data = {
            **found,
            "rows": rows_of(found),
            "chats": self._conversations,
            "messages": list(self._messages),
        }
        template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        return template.replace(
            '"DATA"', json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        )

    def _id(self, message: AnyMessage) -> int:
        calls = getattr(message, "tool_calls", [])
        parts = [f"({sent})" if (sent := describe_files(message)) else "", message.text]
        parts += [
            f"{each['name']}({json.dumps(each['args'], ensure_ascii=False, default=str)})"
            for each in calls
        ]
        shown = _ROLES.get(message.type, message.type), "\n".join(filter(None, parts))
        return self._messages.setdefault(shown, len(self._messages))
