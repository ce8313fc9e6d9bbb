"""`ScratchpadMiddleware`, which joins the pad and the window. A model call starts at `_call`."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

from langchain.agents.middleware import (
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.types import Command
from pydantic import BaseModel
from typing_extensions import TypedDict

from langchain_scratchpad._backends import NamespaceOption, check_option, on_store
from langchain_scratchpad._crdt.operations import OpSet, check_op_set
from langchain_scratchpad._errors import ScratchpadError, quote, require_count
from langchain_scratchpad._graph.homes import (
    SNAPSHOT_EVERY,
    Author,
    InState,
    InStore,
    is_seeded,
    make_seed,
    writing_for,
)
from langchain_scratchpad._messages.providers import Draft, provider_of
from langchain_scratchpad._messages.reading import time_now
from langchain_scratchpad._messages.transcript import Transcript, counter_of
from langchain_scratchpad._metadata import PAD_FIELD, with_metadata
from langchain_scratchpad._middleware.handoff import (
    HANDOFF_FIELDS,
    ToolResult,
    carry_pads,
    hands_off,
    release_handoff,
    with_broken_calls_answerable,
)
from langchain_scratchpad._middleware.placement import PadNow, Placement, Source, with_read_only
from langchain_scratchpad._middleware.remembering import Recalled, Remembering, thread_of_the_caller
from langchain_scratchpad._middleware.request import KeptRequest, with_pad
from langchain_scratchpad._middleware.section import Section
from langchain_scratchpad._middleware.state import (
    Hook,
    HookedMiddleware,
    PadStream,
    fields_of,
    pad_field,
    shown_fields,
    shown_in,
    stash_lines,
    summariser_warning,
    warn_if_lost,
)
from langchain_scratchpad._pad.scratchpad import Scratchpad, entries_in
from langchain_scratchpad._pad.showing import MAX_TOKENS, Display, pad_label, reminder_name
from langchain_scratchpad._reducer import DEFAULT_KEY, merge_scratchpad
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._steps import Steps, arun, at_once, either, in_a_thread, run
from langchain_scratchpad._text import both, digest, redacted
from langchain_scratchpad._tools.base import PadTool, numbering_tag, running
from langchain_scratchpad._tools.notes import searches_in
from langchain_scratchpad._tools.rules import Rules, read_only_keys
from langchain_scratchpad._tools.toolkit import OwnTools, ScratchpadToolkit
from langchain_scratchpad._window.plan import Ceiling, Plan, Setup
from langchain_scratchpad._window.planner import sized
from langchain_scratchpad._window.record import open_archive
from langchain_scratchpad._window.window import (
    CUT,
    WarnOnce,
    Window,
    WrappedModel,
    call_model,
    fetch_vectors,
    report_cut,
)

_FEW_OPERATIONS = 200  # A pad this small is not worth a thread.
_WRAPPED = (
    "The model comes from Window.wrap(), which would hide the pad. Give the agent the model "
    "itself, and the window to the middleware as window=."
)
_NO_TAIL = (
    'placement="tail" has been removed: inline does its job, keeps Claude\'s thinking, and is '
    'refused by no provider. Use placement="inline", or leave placement out.'
)
_CANNOT_REMEMBER = (
    "remember=True needs window=, to recall with, and namespace=, to say whose conversations they "
    'are. Write `window=8000, namespace=lambda runtime: ("users", runtime.context.user_id)`.'
)
_NOTHING_TO_HIDE_FROM = (
    "incognito= keeps a run out of its namespace, and there is none. Pass namespace=, or leave "
    "incognito out."
)
_ModelResult = ModelResponse[Any] | ExtendedModelResponse[Any]


class ScratchpadMiddleware(HookedMiddleware):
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
        window: int | Literal["auto"] | Window | None = None,
        embeddings: Embeddings | None = None,
        max_tokens: int | None = MAX_TOKENS,
        token_counter: Callable[[Any], int] | None = None,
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
        remember: bool = False,
        incognito: bool | Callable[[Any], bool] = False,
        stream: bool = False,
        name: str | None = None,
    ) -> None:
        """Configure the pad. The guard rails bind the model, never your own code.

        Args:
            placement: Where the pad goes. `"inline"` adds reminders to the newest message, so
                that a request only grows at its end. `"system"` rewrites the system prompt.
                `"auto"` is `"inline"` for a model that may cache or needs it, and with `window`
                or `embeddings`. Otherwise it is `"system"`.
            window: `"auto"`, the most tokens that a request's messages may take, or a `Window`.
                Older messages are cut from the request, and what matters in them is recalled.
            embeddings: Ranks by meaning as well as by words, in recall and in search.
            max_tokens: How much of the pad to show: 2,000 by default, or `None` for all.
            token_counter: Counts the tokens in a string, or in a list of `messages`. The default
                is an estimate.
            guidance: Replaces the instructions on when to write. `""` gives none.
            redact: Changes the pad's text before a model sees it, in prompts and tool replies.
            tools: The scratchpad tools that the model gets. The default is all four.
            initial: The pad, or keyed values, that each thread or namespace gets once, with its
                first model call. Other writes outrank it.
            read_only: Keys that the model may not change.
            schema: A pydantic model whose fields are the keys that the model may change, unless
                it has `extra="allow"`. Each edit is validated.
            max_note_chars: The longest note or value that the model may send: 20,000 by default.
            max_notes: How many notes the model may fill the pad with: 10,000 by default.
            delta: Store only changes in checkpoints, as `DeltaScratchpadState` does.
            snapshot_every: With `delta`, store the whole pad after this many updates: 1,000
                by default.
            state_key: The key that holds the pad. The tools are named after it, as in
                `write_to_private`, so choose one that gives no other tool's name.
            namespace: Keeps the pad in the graph's store, where it outlives the thread. It is a
                tuple of ids, or a function from the runtime to one.
            remember: Keeps each finished turn under the namespace, and shows those of other
                conversations that bear on a question. It needs `window` and `namespace`.
            incognito: `True`, or a function of the runtime. Such a run reads and stores nothing
                under the namespace, and its pad lives in the thread.
            stream: Sends `{state_key: pad.to_dict()}` on LangGraph's custom stream, at the start
                of each run and whenever the pad has changed, and `{"scratchpad_cut": {...}}` at
                each cut.
            name: The middleware's name. In deepagents it replaces a built-in one of that name.
        """
        if str(placement) == "tail":
            raise ScratchpadError(_NO_TAIL)
        if placement not in get_args(Placement):
            raise ScratchpadError(
                f'placement is "auto", "inline" or "system", not {quote(placement)}.'
            )
        if window is not None and placement == "system":
            raise ScratchpadError(
                f'window needs inline placement, not "{placement}". Leave placement out.'
            )
        if remember and (window is None or namespace is None):
            raise ScratchpadError(_CANNOT_REMEMBER)
        if not (isinstance(incognito, bool) or callable(incognito)):
            raise ScratchpadError(f"incognito takes True or a function, not {quote(incognito)}.")
        if incognito and namespace is None:
            raise ScratchpadError(_NOTHING_TO_HIDE_FROM)
        if placement == "auto" and (window is not None or embeddings is not None):
            placement = "inline"
        self._window = window if window is None or isinstance(window, Window) else Window(window)
        if self._window:
            embeddings = self._window.embeddings or embeddings
            token_counter = self._window.token_counter or token_counter
        limits = {"max_note_chars": max_note_chars, "max_notes": max_notes}
        for option, limit in limits.items():
            if limit is not None:
                require_count(option, limit)

        self._key, self._name = state_key, name
        self._placement = placement
        self._vectors = None if embeddings is None else Vectors(embeddings)
        fixed_keys = read_only_keys(read_only)
        self._display = Display(max_tokens, counter_of(token_counter), redact, fixed_keys)
        self._warn_once = WarnOnce()
        self._guidance = guidance
        self._seed = None if initial is None else make_seed(initial)
        self._home: InState | InStore = InState(state_key)
        if namespace is not None:
            self._home = InStore(check_option(namespace), incognito)
        schemas = () if schema is None else (schema,)
        redact_cut = self._window.redact if self._window else None
        self._redact_cut = both(redact, redact_cut)
        rules = Rules(max_note_chars, max_notes, fixed_keys, schemas, redact)
        rules = replace(rules, vectors=self._vectors)
        self._user_tools = self._window.user_tools if self._window else ()
        archive = partial(open_archive, PAD_FIELD + state_key, redact_cut, self._user_tools)
        rules = replace(rules, remembers=remember, incognito=incognito, open_archive=archive)
        rules.describe_keys()  # Refuse a schema that cannot be shown now, not mid-run.
        self._own = OwnTools(state_key, self._home, rules)

        if tools is None:
            tools = ScratchpadToolkit().get_tools()
        self.tools = [self._own.adopt(tool) for tool in tools]

        # Only our own keys: declaring `messages` too would override how deepagents stores them.
        fields: dict[str, Any] = HANDOFF_FIELDS | shown_fields(delta=delta)
        if namespace is None or incognito:
            fields[state_key] = pad_field(delta=delta, snapshot_every=snapshot_every)
        elif delta:
            raise ScratchpadError("With namespace= the pad is not in state. Leave delta out.")
        self._stream = PadStream(state_key) if stream else None
        if self._stream:
            fields |= self._stream.state_fields()
        self._remembering = None
        if remember and isinstance(self._home, InStore):
            self._remembering = Remembering(self._home, self._redact_cut, state_key)
            fields |= self._remembering.state_fields()
            self._add_hook("before_agent")
        if stream or remember:
            self._add_hook("after_agent")
        self.state_schema = TypedDict("ScratchpadKey", fields)  # type: ignore[misc]

    @property
    def name(self) -> str:
        """Differs for each state key, as `create_agent` refuses two middlewares of one name."""
        suffix = "" if self._key == DEFAULT_KEY else f"[{pad_label(self._key)}]"
        return self._name or super().name + suffix

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> _ModelResult:
        """Show the pad to the model."""
        return run(None, self._call(request, handler))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> _ModelResult:
        """Show the pad to the model."""
        return await arun(None, self._call(request, handler))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        """Keep a turn's writes in call order, and carry the pad through a handoff."""
        return run(None, self._call_a_tool(request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Keep a turn's writes in call order, and carry the pad through a handoff."""
        return await arun(None, self._call_a_tool(request, handler))

    def _call_a_tool(self, request: ToolCallRequest, handler: Any) -> Steps[ToolResult]:
        """Run one tool call through `handler`, which is sync or async."""
        request = self._own.guard(request)
        state, runtime = request.state, request.runtime
        # Name the conversation that the tool writes for, so that forgetting it finds the writes.
        author = self._remembering and self._remembering.author_of(state, runtime)
        author = author or Author(thread_of_the_caller() if self._home.is_shared else "")
        with running(state, request.tool_call) as turn, writing_for(author):
            result = carry_pads((yield from either(handler, handler, request)), request, turn)
        if hands_off(result):
            yield from on_store(runtime, self._store_unanswered(state, runtime))
        return result

    def _call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Steps[_ModelResult]:
        """Make one model call: load, prepare, send and record. `handler` is sync or async."""
        state, runtime = request.state, request.runtime
        release_handoff(state)
        op_set, recalled = yield from on_store(runtime, self._load(request))
        update = self._begin(request, op_set)
        is_slow = self._window or self._vectors or len(op_set["ops"]) > _FEW_OPERATIONS
        compute: Any = in_a_thread if is_slow else lambda work, *args: at_once(work(*args))
        source: Source = yield from compute(self._source, request, op_set, recalled)
        yield from fetch_vectors(source.transcript, source.setup)

        def prepare(ceiling: Ceiling | None) -> Steps[tuple[Plan | None, KeptRequest]]:
            nonlocal source
            source = source.under(ceiling) if ceiling else source
            kept = yield from compute(with_pad, request, source)
            return kept.scratchpad_version.plan_of(source), kept

        def send(kept: KeptRequest) -> Steps[Any]:
            with kept.scratchpad_version.call.listening():
                return (yield from either(handler, handler, kept))

        try:
            kept, response = yield from call_model(prepare, send)
        except Exception:
            if recalled:
                steps = self._store_unanswered({**state, **recalled.update}, runtime)
                yield from on_store(runtime, steps)
            raise
        sent = kept.scratchpad_version.call.version_for(response)
        figures = yield from report_cut(sent.plan_of(source))
        if figures and self._stream:
            runtime.stream_writer({CUT: figures})
        return self._finish(kept, source, response, update, recalled)

    def _store_unanswered(self, state: Any, runtime: Any) -> Steps[None]:
        """Store the turn after a failure or a handoff, when no `after_agent` hook will run."""
        if self._remembering:
            history = self._history(state.get("messages", []))
            yield from self._remembering.end(history, state, runtime)

    def _in_store(self, runtime: Any) -> InStore | None:
        """Return the pad's home in the store, unless this run keeps its pad in state."""
        home = self._home
        return home if isinstance(home, InStore) and not home.is_incognito(runtime) else None

    def _needs_seed(self, state: Mapping[str, Any], runtime: Any) -> bool:
        is_due = self._seed is not None and not self._in_store(runtime)
        return is_due and not is_seeded(state.get(self._key))

    def _read(self, state: Mapping[str, Any], runtime: Any) -> Steps[OpSet]:
        """Read the pad from the store or from state, with `initial` if that is still due."""
        if in_store := self._in_store(runtime):
            return (yield from in_store.read(runtime, self._seed))
        op_set = check_op_set(state.get(self._key))
        return merge_scratchpad(op_set, self._seed) if self._needs_seed(state, runtime) else op_set

    def _load(self, request: ModelRequest[Any]) -> Steps[tuple[OpSet, Recalled | None]]:
        """Read the pad and, with `remember`, the stored turns that this call may recall."""
        state, runtime = request.state, request.runtime
        op_set = yield from self._read(state, runtime)
        if self._remembering is None:
            return op_set, None
        history = self._history(state.get("messages", []))
        return op_set, (yield from self._remembering.recall(history, state, runtime))

    def _step(self, hook: Hook, state: Any, runtime: Any, update: Any) -> Steps[Any]:
        """Begin a remembered run in `before_agent`. Stream the pad and store the run after it."""
        if self._stream and hook == "after_agent":  # A `return_direct` tool may have written.
            try:
                op_set = yield from self._read(state, runtime)
            except Exception:  # The store has failed. Saving the turn will warn of that.
                if not self._remembering:
                    raise
            else:
                self._stream.send(self._stream.after(op_set, fields_of(update)), state, runtime)
        if self._remembering:
            steps = self._remembering.after_hook(hook, update, self._history, state, runtime)
            return (yield from steps)
        return update

    def _history(self, messages: Sequence[Any], tools: Sequence[Any] = ()) -> Transcript:
        names = {each.name for each in (*self.tools, *tools) if isinstance(each, PadTool)}
        now = time_now(self._window.clock, messages) if self._window else None
        count, redact = self._display.count, self._redact_cut
        me = str(ensure_config()["metadata"].get("lc_agent_name") or "")  # As on its replies.
        return Transcript(
            messages, count, redact, names, me=me, now=now, user_tools=self._user_tools
        )

    def _begin(self, request: ModelRequest[Any], op_set: OpSet) -> dict[str, Any]:
        """Check the set-up, stream the pad, and return the state update to go with the reply."""
        if isinstance(request.model, WrappedModel):
            raise ScratchpadError(_WRAPPED)
        if self._window:
            self._warn_once(summariser_warning(request, self._window.size))
        if isinstance(self._home, InState):
            warn_if_lost(request.state, self._key)
        update: dict[str, Any] = {}
        # Seeding here, and not in `before_agent`, spares every run of every agent a graph step.
        if self._needs_seed(request.state, request.runtime):
            update[self._key] = self._seed
        if self._stream:
            update |= self._stream.send(op_set, request.state, request.runtime)
        return update

    def _source(
        self, request: ModelRequest[Any], value: OpSet, recalled: Recalled | None
    ) -> Source:
        """Gather what `with_pad` needs to put this pad, and any window, into a request."""
        stored, field = request.state.get("messages", []), PAD_FIELD + self._key
        in_store = self._in_store(request.runtime)
        if self._remembering and recalled and recalled.run and recalled.run.owner:
            self._remembering.pending.sending(recalled.run, recalled.turns, request.messages)
        transcript = replace(
            self._history(request.messages, request.tools),
            stored=stored,
            past=recalled.past.events() if recalled and recalled.past else (),
        )
        own = self._own.among(request.tools)
        pad = PadNow(
            self._key,
            entries_in(Scratchpad.from_state({DEFAULT_KEY: value})),
            with_read_only(self._display, own),
            self._guidance,
            self._own.among,
            has_window=self._window is not None,
            lasts=in_store is not None,
            # "auto" uses the system prompt only where there is no cache that a change could spoil.
            query=transcript.query if self._placement == "auto" else "",
            owner=digest(in_store.labels(request.runtime)) if in_store else "",
            value=value,
            vectors=self._vectors,
            shown=shown_in(request.state, field),
        )
        placement = self._placement
        replies = (each for each in reversed(stored) if each.type == "ai")
        if placement == "auto" and any(field in each.response_metadata for each in replies):
            placement = "inline"
        searches = searches_in(request.messages, own) if transcript.past else []
        window = self._window.size if self._window else None
        setup = Setup(
            size=None,
            estimates=self._display.token_counter is None,
            field=field,
            vectors=self._vectors if placement == "inline" else None,
            keep_tools=self._window.keep_tools if self._window else (),
            name=reminder_name(self._key),
            searches=[s._replace(query=redacted(s.query, self._redact_cut)) for s in searches],
            pad=partial(Section, pad),
        )
        if window is not None and setup.vectors:  # What to embed depends on the rough size.
            bare = Draft(provider_of(request.model, ()), [])
            setup = sized(setup, window, bare, transcript, self._warn_once)
        return Source(placement, pad, transcript, setup, self._warn_once, window)

    def _finish(
        self,
        request: KeptRequest,
        source: Source,
        response: ModelResponse[Any],
        update: dict[str, Any],
        recalled: Recalled | None,
    ) -> _ModelResult:
        """Put the plan's and the run's records on the reply, and add any update to state."""
        response = with_broken_calls_answerable(response, [tool.name for tool in self.tools])
        version = request.scratchpad_version
        if len(version.pads) == 1:  # The outermost pad finishes last, and records them all.
            response, shown = stash_lines(version.call.with_records(response), request.state)
            update = {**update, **shown}
        result = response.result
        if source.pad.lasts:
            tag = numbering_tag(source.pad.entries.notes, self._key)
            result = [
                with_metadata(each, tag) if getattr(each, "tool_calls", None) else each
                for each in result
            ]
        if self._remembering and recalled:
            result = self._remembering.marked(result, recalled.run) if recalled.run else result
            update = {**update, **recalled.update}
        response = replace(response, result=result)
        return ExtendedModelResponse(response, Command(update=update)) if update else response
