"""Prices a conversation's requests by the rule that Claude documents for its prompt cache.

A request has two breakpoints: one after the tools and the system prompt, and one at its end. Only
a breakpoint writes an entry. It reads the longest entry that ends within 20 blocks of it, and that
was used within the lifetime. Prices are in tokens of plain input.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._text.measure import estimate_tokens
from langchain_scratchpad._transcript.blocks import blocks_of, cost_of
from langchain_scratchpad._transcript.payloads import CALLS

LOOK_BACK = 20


class Tariff(NamedTuple):
    """What a token costs to read from the cache and to write to it, and how long it is kept."""

    read: float = 0.1
    write: float = 1.25
    lifetime: timedelta = timedelta(minutes=5)


FIVE_MINUTES = Tariff()


class Bill(NamedTuple):
    """One request's tokens, how many of them the cache served, and its price."""

    tokens: int
    cached: int
    price: float


class _Prefix(NamedTuple):
    key: int
    tokens: int
    blocks: int


@dataclass
class Cache:
    """The provider's cache over one conversation. Give it each request, in order."""

    tariff: Tariff = FIVE_MINUTES
    _last_used: dict[int, datetime | None] = field(default_factory=dict)
    _messages: Sequence[AnyMessage] = ()
    _prefixes: list[_Prefix] = field(default_factory=list)

    def bill(self, system_tokens: int, messages: Sequence[AnyMessage], at: datetime | None) -> Bill:
        """Price a request. `system_tokens` includes the tools. With no time, nothing expires."""
        prefixes = self._read(system_tokens, messages)
        system, whole = prefixes[0], prefixes[-1]
        in_reach = takewhile(lambda each: whole.blocks - each.blocks < LOOK_BACK, prefixes[::-1])
        hit = next((each for each in (*in_reach, system) if self._holds(each, at)), None)
        self._last_used |= {each.key: at for each in (system, hit, whole) if each}
        cached = hit.tokens if hit else 0
        price = self.tariff.read * cached + self.tariff.write * (whole.tokens - cached)
        return Bill(whole.tokens, cached, price)

    def _holds(self, prefix: _Prefix, at: datetime | None) -> bool:
        if prefix.key not in self._last_used:
            return False
        used = self._last_used[prefix.key]
        return not (at and used) or at - used <= self.tariff.lifetime

    def _read(self, system_tokens: int, messages: Sequence[AnyMessage]) -> list[_Prefix]:
        """Return the prefix that ends with the system prompt, and with each message."""
        system = _Prefix(system_tokens, system_tokens, 0)
        known = self._messages if self._prefixes[:1] == [system] else ()
        same = sum(takewhile(bool, map(operator.is_, known, messages)))
        prefixes = [system, *self._prefixes[1 : same + 1]]
        for at, message in enumerate(messages[same:], same):
            key, tokens, blocks = prefixes[-1]
            sent = message.type, message.content, getattr(message, "tool_calls", None)
            tokens += cost_of(message, estimate_tokens)
            blocks += _blocks_in(message, messages[at - 1] if at else None)
            prefixes.append(_Prefix(hash((key, repr(sent))), tokens, blocks))
        self._messages, self._prefixes = list(messages), prefixes
        return prefixes


def _blocks_in(message: AnyMessage, before: AnyMessage | None) -> int:
    """Count as the look back does, where a run of calls or of results is one block."""
    if message.type == "tool":
        return int(before is None or before.type != "tool")
    calls = sum(block.get("type") in CALLS for block in blocks_of(message))
    others = bool(message.content) if isinstance(message.content, str) else len(message.content)
    return others - calls + bool(calls or getattr(message, "tool_calls", None))
