"""`ScratchpadMiddleware`."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.embeddings import Embeddings
from langchain_core.tools import BaseTool
from langgraph.types import Command
from pydantic import BaseModel
from typing_extensions import TypedDict

from langchain_scratchpad._agent.broken import with_broken_calls_answerable
from langchain_scratchpad._agent.draft import with_metadata
from langchain_scratchpad._agent.embedding import to_embed
from langchain_scratchpad._agent.handoff import ToolResult, carry_pad
from langchain_scratchpad._agent.inline import has_gone_inline
from langchain_scratchpad._agent.notices import WarnOnce, warn_if_lost
from langchain_scratchpad._agent.placement import Placement, Source
from langchain_scratchpad._agent.render import Renderer, with_read_only
from langchain_scratchpad._agent.request import with_pad, with_records
from langchain_scratchpad._agent.state import pad_field
from langchain_scratchpad._agent.stream import PadStream, sending_at_the_end
from langchain_scratchpad._agent.windowed import Windowing
from langchain_scratchpad._crdt.checks import check_op_set
from langchain_scratchpad._crdt.operations import OpSet
from langchain_scratchpad._errors import ScratchpadError, quote, require_count
from langchain_scratchpad._graph.channels import SNAPSHOT_EVERY
from langchain_scratchpad._graph.homes import InState, InStore
from langchain_scratchpad._graph.seed import is_seeded, make_seed
from langchain_scratchpad._pad.scratchpad import Scratchpad, entries_in
from langchain_scratchpad._prompt.budget import MAX_TOKENS, Display
from langchain_scratchpad._prompt.frame import pad_label
from langchain_scratchpad._prompt.reminders import Reminders
from langchain_scratchpad._reducer import DEFAULT_KEY, merge_scratchpad
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._steps import Steps
from langchain_scratchpad._store.access import arun_on, run_on
from langchain_scratchpad._store.namespaces import NamespaceOption, check_option
from langchain_scratchpad._tools.base import PadTool
from langchain_scratchpad._tools.own import OwnTools
from langchain_scratchpad._tools.rules import Rules, read_only_keys
from langchain_scratchpad._tools.tags import numbering_tag
from langchain_scratchpad._tools.toolkit import ScratchpadToolkit
from langchain_scratchpad._tools.turn import Turn, running

_FEW_OPERATIONS = 200  # A pad this small is not worth a thread.
_T = TypeVar("_T")
_ModelResult = ModelResponse[Any] | ExtendedModelResponse[Any]


class ScratchpadMiddleware(AgentMiddleware[Any, Any, Any]):
    """Gives an agent a scratchpad: the state key, the tools, and the pad in every model call.

    The pad is added to requests only, never to stored messages, and is carried through handoffs.

    Example:
        >>> script = [call("write_to_scratchpad", notes="Gate 12."), "Noted."]
        >>> model = ScriptedChatModel(script=script)
        >>> agent = create_agent(model, middleware=[ScratchpadMiddleware()])
        >>> Scratchpad.from_state(agent.invoke({"messages": "It is gate 12."})).notes
        ['Gate 12.']
    """

    def __init__(
        self,
        *,
        placement: Placement = "auto",
        window: int | None = None,
        embeddings: Embeddings | None = None,
        max_tokens: int | None = MAX_TOKENS,
        token_counter: Callable[[str], int] | None = None,
        guidance: str | None = None,
        redact: Callable[[str], str] | None = None,
        tools: Sequence[BaseTool] | None = None,
        initial: Scratchpad | Mapping[str, Any] | None = None,
        read_only: Collection[str] = (),
        schema: type[BaseModel] | None = None,
        max_note_chars: int | None = None,
        max_notes: int | None = None,
        delta: bool = False,
        snapshot_every: int = SNAPSHOT_EVERY,
        state_key: str = DEFAULT_KEY,
        namespace: NamespaceOption | None = None,
        stream: bool = False,
    ) -> None:
        """Configure the pad. The guard rails bind the model, never your own code.

        Args:
            placement: Where the pad goes. `"inline"` adds reminders to the newest message, so
                that a request only grows at its end. `"system"` rewrites the system prompt, and
                `"tail"` a last user message. `"auto"` is `"inline"` for a model that is known to
                cache or to need it, and otherwise `"system"`.
            window: The most tokens that a request's messages may take, reminders included. Older
                messages are cut from the request, and what matters in them is recalled.
            embeddings: Ranks by meaning as well as by words, in recall and in search.
            max_tokens: How much of the pad to show, or `None` for all. Nothing is deleted.
            token_counter: Counts the tokens in a string. The default is a quarter of its bytes.
            guidance: Replaces the instructions on when to write. `""` gives none.
            redact: Changes the pad's text before a model sees it, in prompts and tool replies.
            tools: The scratchpad tools that the model gets. The default is all four.
            initial: The pad, or keyed values, that each thread starts from.
            read_only: Keys that the model may not change.
            schema: A pydantic model whose fields are the keys that the model may change.
            max_note_chars: The longest note or value that the model may send: 20,000 by default.
            max_notes: How many notes the model may fill the pad with: 10,000 by default.
            delta: Store only changes in checkpoints, as `DeltaScratchpadState` does.
            snapshot_every: With `delta`, store the whole pad after this many updates.
            state_key: The key that holds the pad. The tools are named after it.
            namespace: Keeps the pad in the graph's store, where it outlives the thread. It is a
                tuple of ids, or a function from the runtime to one.
            stream: Sends `{state_key: pad.to_dict()}` on LangGraph's custom stream, at the start
                of each run and whenever the pad has changed.
        """
        if placement not in get_args(Placement):
            raise ScratchpadError(
                f'placement is "auto", "inline", "system" or "tail", not {quote(placement)}.'
            )
        if window is not None and placement in ("system", "tail"):
            raise ScratchpadError(
                f'window needs inline placement, not "{placement}". Leave placement out.'
            )
        if placement == "auto" and (window is not None or embeddings is not None):
            placement = "inline"
        limits = {"window": window, "max_note_chars": max_note_chars, "max_notes": max_notes}
        for name, limit in limits.items():
            if limit is not None:
                require_count(name, limit)

        self._key = state_key
        self._placement = placement
        self._window = window
        self._vectors = None if embeddings is None else Vectors(embeddings)
        fixed_keys = read_only_keys(read_only)
        self._display = Display(max_tokens, token_counter, redact, fixed_keys)
        self._warn_once = WarnOnce()
        self._guidance = guidance
        self._seed = None if initial is None else make_seed(initial)
        self._home = InState(state_key) if namespace is None else InStore(check_option(namespace))
        schemas = () if schema is None else (schema,)
        rules = Rules(max_note_chars, max_notes, fixed_keys, schemas, redact, self._vectors)
        rules.describe_keys()  # Refuse a schema that cannot be shown now, not mid-run.
        self._own = OwnTools(state_key, self._home, rules)

        if tools is None:
            tools = ScratchpadToolkit().get_tools()
        self.tools = [self._own.adopt(tool) for tool in tools]

        # Only our own keys: declaring `messages` too would override how deepagents stores them.
        fields: dict[str, Any] = {}
        if namespace is None:
            fields[state_key] = pad_field(delta=delta, snapshot_every=snapshot_every)
        elif delta:
            raise ScratchpadError("With namespace= the pad is not in state. Leave delta out.")
        self._stream = PadStream(state_key) if stream else None
        if self._stream:
            fields |= self._stream.state_fields()
            self.__class__ = sending_at_the_end(type(self))
        if fields:
            self.state_schema = TypedDict("ScratchpadKey", fields)  # type: ignore[misc]

    @property
    def name(self) -> str:
        """Differs for each state key, as `create_agent` refuses two middlewares of one name."""
        suffix = "" if self._key == DEFAULT_KEY else f"[{pad_label(self._key)}]"
        return super().name + suffix

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> _ModelResult:
        """Show the pad to the model."""
        steps = self._read(request.state, request.runtime)
        op_set = run_on(getattr(request.runtime, "store", None), steps)
        update = self._begin(request, op_set)
        source = self._source(request, op_set)
        if self._vectors and (wanted := to_embed(request.messages, source)):
            self._vectors.fetch(*wanted)
        request = with_pad(request, source)
        return self._finish(request, source, handler(request), update)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> _ModelResult:
        """Show the pad to the model."""
        steps = self._read(request.state, request.runtime)
        op_set = await arun_on(getattr(request.runtime, "store", None), steps)
        update = self._begin(request, op_set)
        run: Any = asyncio.to_thread if self._may_take_long(op_set) else _run_here
        source = await run(self._source, request, op_set)
        if self._vectors and (wanted := await run(to_embed, request.messages, source)):
            await self._vectors.afetch(*wanted)
        request = await run(with_pad, request, source)
        return self._finish(request, source, await handler(request), update)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        """Keep a turn's writes in call order, and carry the pad through a handoff."""
        request = self._own.guard(request)
        with running(request.state, request.tool_call) as turn:
            return self._carry(handler(request), request, turn)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Keep a turn's writes in call order, and carry the pad through a handoff."""
        request = self._own.guard(request)
        with running(request.state, request.tool_call) as turn:
            return self._carry(await handler(request), request, turn)

    def _carry(self, result: ToolResult, request: ToolCallRequest, turn: Turn) -> ToolResult:
        return result if self._home.is_shared else carry_pad(result, request, turn, self._key)

    def _needs_seed(self, state: Mapping[str, Any]) -> bool:
        is_due = self._seed is not None and not self._home.is_shared
        return is_due and not is_seeded(state.get(self._key))

    def _may_take_long(self, op_set: OpSet) -> bool:
        is_large = len(op_set["ops"]) > _FEW_OPERATIONS
        return is_large or self._window is not None or self._vectors is not None

    def _read(self, state: Mapping[str, Any], runtime: Any) -> Steps[OpSet]:
        if isinstance(self._home, InStore):
            return (yield from self._home.read(runtime, self._seed))
        op_set = check_op_set(state.get(self._key))
        return merge_scratchpad(op_set, self._seed) if self._needs_seed(state) else op_set

    def _begin(self, request: ModelRequest[Any], op_set: OpSet) -> dict[str, Any]:
        """Start a model call, and return the state update that goes with its reply."""
        if not self._home.is_shared:
            warn_if_lost(request.state, self._key, self.tools)
        update: dict[str, Any] = {}
        # Seeding here, and not in `before_agent`, spares every run of every agent a graph step.
        if self._needs_seed(request.state):
            update[self._key] = self._seed
        if self._stream:
            update |= self._stream.send(op_set, request.state, request.runtime)
        return update

    def _source(self, request: ModelRequest[Any], value: OpSet) -> Source:
        state: Mapping[str, Any] = request.state
        entries = entries_in(Scratchpad.from_state({DEFAULT_KEY: value}))

        placement = self._placement
        if placement == "auto" and has_gone_inline(state.get("messages", []), self._key):
            placement = "inline"
        window = None
        if self._window is not None:
            pad_tools = [
                each for each in (*self.tools, *request.tools) if isinstance(each, PadTool)
            ]
            names = {tool.name for tool in pad_tools}
            window = Windowing(self._window, state.get("messages", []), names, self._warn_once)
        renderer = Renderer(
            self._key,
            entries,
            self._display,
            self._guidance,
            self._own.among,
            has_window=window is not None,
            lasts=self._home.is_shared,
        )
        display = with_read_only(self._display, self._own.among(request.tools))
        reminders = Reminders(self._key, value, entries, display, self._vectors)
        return Source(placement, renderer, reminders, self._warn_once, window)

    def _finish(
        self,
        request: ModelRequest[Any],
        source: Source,
        response: ModelResponse[Any],
        update: dict[str, Any],
    ) -> _ModelResult:
        names = [tool.name for tool in self.tools]
        response = with_records(with_broken_calls_answerable(response, names), request)
        if self._home.is_shared:
            tag = numbering_tag(source.renderer.entries.notes, self._key)
            result = [
                with_metadata(each, tag) if getattr(each, "tool_calls", None) else each
                for each in response.result
            ]
            response = replace(response, result=result)
        return ExtendedModelResponse(response, Command(update=update)) if update else response


async def _run_here(work: Callable[..., _T], /, *args: Any) -> _T:
    return work(*args)
