"""What the providers share: a request as a flat list of parts, replies, and the two kinds of cache.

The caches count characters and are kept for each model. They have no minimum length, no request
setting invalidates them, and only Claude's entries expire.
"""

import hashlib
import json
import math
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import NamedTuple

CHARACTERS_PER_TOKEN = 4
PAUSED = object()
"""A reply of Claude's that stops with `pause_turn`, before its server tool has run."""


@dataclass
class OpenServerTool:
    """A reply of Claude's with a server tool that has not run, beside a call or a list of calls."""

    calls: object


class Refusal(Exception):
    """The request breaks a rule, and gets a 400 or another status."""

    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


class Part(NamedTuple):
    """A tool's definition or one block of a message, without cache markers."""

    role: str  # "tools", "system", or the message's role in the provider's own words
    kind: str  # "tool", "text", "thinking", "call", "result", or the provider's name for it
    text: str  # What the model reads
    id: str = ""  # What pairs a call with its result, or the signature of thinking
    data: str = ""  # Sorted JSON, where `text` does not hold everything


@dataclass
class Exchange:
    """One request, and what the provider made of it."""

    body: dict
    parts: list[Part]
    refusal: str | None = None
    cached: int = 0
    written: int = 0

    @property
    def text(self):
        return render(self.parts)

    @property
    def size(self):
        return len(self.text)

    @property
    def thinking(self):
        return sum(part.kind == "thinking" for part in self.parts)


@dataclass
class Reply:
    """A script's reply, with ids that are unique on its server."""

    id: str
    text: str | None = None
    calls: list = field(default_factory=list)
    server_tool: bool = False


@dataclass
class Memory:
    """What the server keeps between requests, for one model."""

    prefixes: dict = field(default_factory=dict)  # When each expires, and its lifetime, in minutes
    prompts: list = field(default_factory=list)


class Request:
    """A request to one API. A subclass reads it into `parts`, checks it and answers it."""

    has_server_tools = False
    minute = 0  # The time of the request
    written = 0  # The characters that it wrote to the cache, where the provider reports those

    def __init__(self, model, body, responses):
        self.model = model
        self.body = body
        self.responses = responses  # The conversations that the server holds, by response id
        self.parts = []
        self.read()

    def read(self):
        """Fill `parts`, even if the request will be refused."""
        raise NotImplementedError

    def check(self):
        """Raise a `Refusal` for the first rule that the request breaks."""
        raise NotImplementedError

    def use_cache(self, memory):
        """Read and write the cache, and return the number of characters that it served."""
        return self.use_prefix_cache(memory)

    def answer(self, reply, tokens, cached):
        """Return the response's body, or a list of `(name, data)` events for a stream."""
        raise NotImplementedError

    @staticmethod
    def error(status, message):
        kind = "invalid_request_error" if status == 400 else "api_error"
        return {"type": "error", "error": {"type": kind, "message": message}}

    def use_prefix_cache(self, memory):
        """Serve the longest start that the request shares with any earlier one."""
        shared = [shared_start(self.parts, earlier) for earlier in memory.prompts]
        memory.prompts.append(self.parts)
        return max(shared, default=0)

    def use_breakpoints(self, memory, reads, writes, lifetimes=None):
        """Serve the longest live prefix among `reads`. All three go by counts of parts."""
        entries = {end: memory.prefixes.get(tuple(self.parts[:end])) for end in reads}
        live = {end: each[1] for end, each in entries.items() if each and each[0] >= self.minute}
        hit = max(live, default=0)
        used = {hit: live[hit]} if live else {}
        used |= {end: (lifetimes or {}).get(end, math.inf) for end in writes}
        for end, minutes in used.items():
            memory.prefixes[tuple(self.parts[:end])] = self.minute + minutes, minutes
        self.written = len(render(self.parts[hit : max(writes, default=0)]))
        return len(render(self.parts[:hit]))


def render(parts):
    return "".join(part.text + "\n" for part in parts)


def shared_start(parts, others):
    size = 0
    for part, other in zip(parts, others, strict=False):
        if part == other:
            size += len(render([part]))
            continue
        if (part.role, part.kind, part.id) == (other.role, other.kind, other.id):
            pairs = zip(part.text, other.text, strict=False)
            size += len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        break
    return size


def plain(value):
    """Return JSON data as text, with none of its strings escaped."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {plain(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(plain(item) for item in value) + "]"
    return str(value)


def data_part(role, kind, value, id=""):
    return Part(role, kind, plain(value), id, json.dumps(value, sort_keys=True))


def call_part(role, id, name, args):
    return data_part(role, "call", {name: args}, id)


def result_part(role, id, blocks, **details):
    text = "\n".join(block.get("text", plain(block)) for block in blocks)
    return Part(role, "result", text, id, json.dumps([blocks, details], sort_keys=True))


def as_blocks(content, kind="text"):
    if isinstance(content, str):
        return [{"type": kind, "text": content}] if content else []
    return content or []


def without(block, *keys):
    return {key: value for key, value in block.items() if key not in keys}


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def turns(parts):
    """Return `(role, parts)` for each run of parts that have one role."""
    return [(role, list(run)) for role, run in groupby(parts, lambda part: part.role)]


def check_fields(block, known):
    """Refuse a field that `known` does not list for the block's type. Other types pass."""
    if not isinstance(block, dict) or "type" not in block:
        raise Refusal(f"A content block must be an object with a type: {block!r}")
    if block["type"] in known:
        for name in sorted(block.keys() - {"type", *known[block["type"]].split()}):
            raise Refusal(f"Unknown field {name!r} in a block of type {block['type']!r}")


def check_pairs(parts):
    """Require one result for each call, at the start of the turn after it, and no other results."""
    waiting = []
    for _, turn in [*turns(parts), (None, [])]:
        leading = [part.id for part in takewhile(lambda part: part.kind == "result", turn)]
        results = [part.id for part in turn if part.kind == "result"]
        for id in waiting:
            if leading.count(id) < waiting.count(id):
                raise Refusal(f"Tool call {id!r} has no result directly after its message")
        for id in results:
            if results.count(id) > waiting.count(id):
                raise Refusal(f"Tool result {id!r} answers no call in the message before it")
        waiting = [part.id for part in turn if part.kind == "call"]
