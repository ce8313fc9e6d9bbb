"""Claude's Messages API, direct and through Bedrock's InvokeModel. No live provider was used.

The rules, by their page in Claude's documentation:

- "Prefix checks on thinking blocks": with preserved thinking, a signature is bound to the tools,
  the system prompt and all earlier content, thinking and cache markers aside. Each thinking block
  but the first must follow the one that it followed when produced. A failure is always a 400 here;
  `drop_block`, deferred tools and server-side compaction are not modelled.
- "Extended thinking": with a thinking budget, the current tool loop's thinking must come back. The
  page promises a refusal for the loop's first message; here it holds for each of them.
- "Prompt caching": four breakpoints at most, the automatic one included, and longer lifetimes
  first. Only breakpoints write, and each looks for an entry at 20 positions, its own included. On
  the direct API a run of calls, or of results, is one position. An entry lasts for its lifetime
  from its last use. Usage reports all that was written under the last breakpoint's lifetime.
- "Handle tool calls": the results of a message's calls come first in the next message.
- "Server tools": only tool results may follow a server tool that has not run, as in a paused turn.
  The next reply starts with its result. The tool does not have to be declared here.

From the SDK's types and the API's published errors: no unknown field in a block, no blank text
block, and no breakpoint inside `tool_result.content`.
"""

import json
import re

from tests.providers.base import (
    CHARACTERS_PER_TOKEN,
    Part,
    Refusal,
    Request,
    as_blocks,
    call_part,
    check_fields,
    check_pairs,
    data_part,
    digest,
    result_part,
    turns,
    without,
)

PRESERVED_FROM = {
    "fable": (5, 1),
    "mythos": (5, 1),
    "opus": (5, 5),
    "sonnet": (5, 5),
    "haiku": (5, 5),
}
FIELDS = {
    "text": "text citations cache_control",
    "thinking": "thinking signature",
    "redacted_thinking": "data",
    "tool_use": "id name input caller toolset_name cache_control",
    "tool_result": "tool_use_id content is_error status toolset_name cache_control",
    "server_tool_use": "id name input caller cache_control",
    "web_search_tool_result": "tool_use_id content caller cache_control",
    "image": "source transformations cache_control",
    "document": "source citations context title cache_control",
    "search_result": "content source title citations cache_control",
}
MINUTES = {"5m": 5, "1h": 60}
LOOK_BACK = 20
THOUGHT = "Let me think."
FOUND = {
    "type": "web_search_result",
    "title": "News",
    "page_age": "1 day ago",
    "url": "about:blank",
    "encrypted_content": "x",
}


def preserves_thinking(model):
    found = re.search(r"claude-([a-z]+)-(\d+)(?:-(\d)\b)?", model)
    if found is None or found[1] not in PRESERVED_FROM:
        return False
    return (int(found[2]), int(found[3] or 0)) >= PRESERVED_FROM[found[1]]


def to_part(role, block):
    block = without(block, "cache_control")
    if role == "tools":
        return data_part(role, "tool", block)
    match block:
        case {"type": "text", "text": text}:
            return Part(role, "text", text)
        case {"type": "thinking"}:
            return Part(role, "thinking", block.get("thinking", ""), block.get("signature", ""))
        case {"type": "tool_use"}:
            return call_part(role, block["id"], block["name"], block["input"])
        case {"type": "tool_result"}:
            inner = [without(each, "cache_control") for each in as_blocks(block.get("content"))]
            return result_part(role, block["tool_use_id"], inner, error=bool(block.get("is_error")))
    id = block.get("tool_use_id") or block.get("id", "")
    return data_part(role, block.get("type", ""), block, id)


def fingerprint(parts):
    return digest([part for part in parts if part.kind != "thinking"])


def last_thought(parts):
    signatures = [part.id for part in parts if part.kind == "thinking"]
    return digest(signatures[-1:])


def open_server_tools(parts):
    """Return the ids of the server tools that have yet to run."""
    waiting = []
    for part in parts:
        if part.kind == "server_tool_use":
            waiting.append(part.id)
        elif part.id in waiting:
            waiting.remove(part.id)
        elif waiting and part.role == "user" and part.kind != "result":
            raise Refusal(f"Server tool {waiting[0]!r} is still open: only tool results may follow")
    return waiting


class Messages(Request):
    has_server_tools = True
    runs_count_once = True

    def read(self):
        self.thinking_mode = (self.body.get("thinking") or {}).get("type")
        self.blocks = [("tools", tool) for tool in self.body.get("tools") or []]
        system = {"role": "system", "content": self.body.get("system")}
        for message in [system, *self.body["messages"]]:
            self.blocks += [(message["role"], block) for block in as_blocks(message["content"])]
        self.breakpoints = []  # The number of parts that each one covers, and its lifetime
        for role, block in self.blocks:
            self.parts.append(to_part(role, block))
            self.mark(block.get("cache_control"))
        self.mark(self.body.get("cache_control"))

    def mark(self, marker):
        if marker:
            self.breakpoints.append((len(self.parts), marker.get("ttl", "5m")))

    def check(self):
        self.check_blocks()
        self.check_breakpoints()
        check_pairs(self.parts)
        open_server_tools(self.parts)
        self.check_signatures()
        if self.thinking_mode == "enabled":
            self.check_tool_loop()

    def check_blocks(self):
        for message in self.body["messages"]:
            if not message["content"] and message is not self.body["messages"][-1]:
                raise Refusal("A message must not be empty")
        for role, block in self.blocks:
            if role == "tools":
                continue
            inner = as_blocks(block.get("content")) if block.get("type") == "tool_result" else []
            for each in [block, *inner]:
                check_fields(each, FIELDS)
                if each["type"] == "text" and not each["text"].strip():
                    raise Refusal("A text block must not be empty")
            if any(each.get("cache_control") for each in inner):
                raise Refusal("A breakpoint must not sit inside tool_result.content")

    def check_breakpoints(self):
        if len(self.breakpoints) > 4:
            raise Refusal(f"At most 4 breakpoints are allowed, not {len(self.breakpoints)}")
        minutes = [MINUTES[ttl] for _, ttl in self.breakpoints]
        if minutes != sorted(minutes, reverse=True):
            raise Refusal("Breakpoints with longer lifetimes must come first")
        if len(set(self.breakpoints)) > len(dict(self.breakpoints)):
            raise Refusal("Two breakpoints on one block must have the same lifetime")

    def sign(self, reply, prefix):
        """Return a signature that holds all that a later check needs."""
        if preserves_thinking(self.model):
            return f"bound.{reply.id}.{fingerprint(prefix)}.{last_thought(prefix)}"
        return f"free.{reply.id}.0.0"

    def check_signatures(self):
        for index, part in enumerate(self.parts):
            if part.kind != "thinking":
                continue
            found = re.fullmatch(r"(bound|free)\.\w+\.(\w+)\.(\w+)", part.id)
            if found is None or part.text != THOUGHT:
                raise Refusal(f"Part {index}: invalid signature in a thinking block")
            binding, content, previous = found.groups()
            if binding == "free" or not preserves_thinking(self.model):
                continue
            before = self.parts[:index]
            problem = f"Part {index}: the thinking block is bound to a different conversation"
            if content != fingerprint(before):
                raise Refusal(f"{problem}: the content before it has changed")
            if last_thought(before) not in (previous, last_thought([])):
                raise Refusal(f"{problem}: the thinking is not an unbroken run")

    def check_tool_loop(self):
        for role, turn in reversed(turns(self.parts)):
            kinds = [part.kind for part in turn if part.kind != "web_search_tool_result"]
            if role == "user" and "result" not in kinds:
                return
            if role == "assistant" and kinds[:1] != ["thinking"]:
                raise Refusal("A message of the current tool loop must start with its thinking")

    def use_cache(self, memory):
        writes = [end for end, _ in self.breakpoints]
        reads = []
        for end in writes:
            earlier = [each for each in range(end - 1, 0, -1) if not self.is_inside_run(each)]
            reads += [end, *earlier[: LOOK_BACK - 1]]
        lifetimes = {end: MINUTES[ttl] for end, ttl in self.breakpoints}
        return self.use_breakpoints(memory, reads, writes, lifetimes)

    def is_inside_run(self, end):
        kinds = {self.parts[end - 1].kind, self.parts[end].kind}
        return self.runs_count_once and kinds in ({"call"}, {"result"})

    def content(self, reply):
        blocks = []
        for id in open_server_tools(self.parts):
            blocks.append({"type": "web_search_tool_result", "tool_use_id": id, "content": [FOUND]})
        if preserves_thinking(self.model) or self.thinking_mode in ("enabled", "adaptive"):
            prefix = self.parts + [to_part("assistant", block) for block in blocks]
            signature = self.sign(reply, prefix)
            blocks.append({"type": "thinking", "thinking": THOUGHT, "signature": signature})
        if reply.text:
            blocks.append({"type": "text", "text": reply.text})
        if reply.server_tool:
            search = {"name": "web_search", "input": {"query": "news"}}
            blocks.append({"type": "server_tool_use", "id": f"srvtoolu_{reply.id}", **search})
        for call in reply.calls:
            use = {"id": call["id"], "name": call["name"], "input": call["args"]}
            blocks.append({"type": "tool_use", **use})
        return blocks

    def answer(self, reply, tokens, cached):
        stop = "pause_turn" if reply.server_tool else "end_turn"
        written = min(self.written // CHARACTERS_PER_TOKEN, tokens - cached)
        by_lifetime = {ttl: written for _, ttl in self.breakpoints[-1:]}
        message = {
            "id": f"msg_{reply.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": self.content(reply),
            "stop_reason": "tool_use" if reply.calls else stop,
            "usage": {
                "input_tokens": tokens - cached - written,
                "cache_creation_input_tokens": written,
                "cache_creation": {
                    f"ephemeral_{ttl}_input_tokens": by_lifetime.get(ttl, 0) for ttl in MINUTES
                },
                "cache_read_input_tokens": cached,
                "output_tokens": 1,
            },
        }
        if self.body.get("stream"):
            return [(event["type"], event) for event in stream(message)]
        return message


def stream(message):
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        start = dict(block)
        deltas = []
        for name in ("text", "thinking", "signature"):
            if name in block:
                start[name] = ""
                deltas.append({"type": f"{name}_delta", name: block[name]})
        if "input" in block:
            start["input"] = {}
            deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": message["stop_reason"]}
    yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
    yield {"type": "message_stop"}
