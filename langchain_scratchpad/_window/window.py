"""`Window`, the model that `Window.wrap` returns, and the steps of one model call under a window.

`call_model` prepares a request, sends it, and retries it if it is too long. The middleware's calls
go through it too.
"""

import logging
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, TypeVar, cast

from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event
from langchain_core.embeddings import Embeddings
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableLambda,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
    ensure_config,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable
from pydantic import BaseModel

from langchain_scratchpad._errors import ScratchpadError, quote, require_count
from langchain_scratchpad._messages import providers, thinking
from langchain_scratchpad._messages.content import ASKING_TOOL, TO_DO_TOOL, cost_of_file, files_in
from langchain_scratchpad._messages.providers import Draft, provider_of
from langchain_scratchpad._messages.reading import CLOCK_FIX, time_now
from langchain_scratchpad._messages.transcript import Transcript, counter_of
from langchain_scratchpad._metadata import WINDOW_FIELD, with_metadata
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._steps import Steps, arun, either, in_a_thread, run
from langchain_scratchpad._text import check_redact, estimate_tokens
from langchain_scratchpad._window.plan import Ceiling, Plan, Setup
from langchain_scratchpad._window.planner import make_plan, sized, to_embed
from langchain_scratchpad._window.policy import POLICY

_Planner = Callable[[Draft, Ceiling | None], Steps[Plan]]

CUT = "scratchpad_cut"

# Some clients raise no `ContextOverflowError`, or only for some of their provider's wordings.
_TOO_LONG = re.compile(
    r"context[_ ](?:length|window|size|limit)|(?:prompt|input) is too long|too many input tokens"
    r"|too large for model|input token count.{0,40}exceeds",
    re.IGNORECASE,
)
_TOO_HEAVY = re.compile(
    r"too (?:much media|many (?:images|documents))|many-images? request|at most \d+ image"
    r"|maximum (?:number )?of (?:\d+ )?(?:images|PDF pages)|number of images exceeds"
    r"|payload size exceeds",
    re.IGNORECASE,
)
_COUNT = re.compile(r"(?<![\w.-])\d{4,8}(?![\w-])")
_T = TypeVar("_T")
_Sent = TypeVar("_Sent")


class Window:
    """Keeps a request within a number of tokens, and recalls what matters of the rest.

    Messages are cut from the request, never from your state. Give it to the middleware as
    `window=`, or `wrap` a model with it. The methods' examples carry on from this one.

    Example:
        >>> window = Window(500)
        >>> history = [("user", "My locker is 41."), ("assistant", "Very well. " * 400)]
        >>> history += [("user", "Which locker is mine?")]
    """

    def __init__(
        self,
        size: int | Literal["auto"],
        *,
        keep_tools: Collection[str] = (TO_DO_TOOL,),
        user_tools: Collection[str] = (ASKING_TOOL,),
        clock: Callable[[], datetime] | None = None,
        embeddings: Embeddings | None = None,
        token_counter: Callable[[Any], int] | None = None,
        redact: Callable[[str], str] | None = None,
    ) -> None:
        """Configure the window.

        Under the middleware, an option left out is the middleware's, and both `redact`s apply.

        Args:
            size: The most tokens that a request's messages may take, reminders included.
                `"auto"` cuts by price: rarely and deep, and when the cache has expired.
            keep_tools: The names of tools whose latest call and result outlast a cut. A list of
                your own replaces the default, `write_todos`.
            user_tools: The names of tools whose results are the user's own words, and are kept as
                such. A list of your own replaces the default, `ask_user`.
            clock: Gives the time now, in the zone whose days the model is to be told. The default
                is the last message's `created_at` or, failing that, the time in UTC.
            embeddings: Ranks by meaning as well as by words.
            token_counter: Counts the tokens in a string, or in a list of `messages`. The default
                is an estimate, which the usage on earlier replies corrects.
            redact: Changes the text of cut messages before it is quoted or embedded. Messages
                that are kept are sent as they are.
        """
        if size != "auto":
            require_count("window", size)
        check_redact(redact)
        counter = counter_of(token_counter)
        if clock is not None and not callable(clock):
            raise ScratchpadError(f"clock takes a function, not {quote(clock)}. {CLOCK_FIX}")
        self.size = size
        self.keep_tools = _tool_names("keep_tools", keep_tools)
        self.user_tools = _tool_names("user_tools", user_tools)
        self.clock = clock
        self.embeddings = embeddings
        self.token_counter = counter
        self.redact = redact
        self._vectors = None if embeddings is None else Vectors(embeddings)
        self._warn_once = WarnOnce()

    def plan(self, messages: LanguageModelInput) -> Plan:
        """Work out what a model would be sent, without calling one.

        Returns:
            A plan. `plan.messages` is the request, and `plan.explain()` says how its tokens were
            spent, which messages were kept, clipped or cut, and why each quote is there.

        Example:
            >>> plan = window.plan(history)
            >>> "My locker is 41." in plan.messages[-1].text
            True
            >>> "because all of the user's words fit" in plan.explain()
            True
        """
        return run(None, self._plan(_draft_of(None, messages)))

    async def aplan(self, messages: LanguageModelInput) -> Plan:
        """The async form of `plan`."""
        return await arun(None, self._plan(_draft_of(None, messages)))

    def wrap(self, model: Runnable[Any, Any]) -> Runnable[LanguageModelInput, Any]:
        """Return the model behind this window, as a `Runnable` for a graph of your own.

        Keep each reply in the history as it comes. Its metadata is how the next request repeats
        this one's start, which keeps the provider's cache.

        Example:
            >>> model = ScriptedChatModel(script=["It is 41."])
            >>> window.wrap(model).invoke(history).text
            'It is 41.'
            >>> len(model.prompts[0])
            1
        """
        if not isinstance(model, Runnable):
            raise ScratchpadError(
                f"wrap() takes a chat model, not {quote(model)}. "
                'Write `wrap(init_chat_model("provider:model"))`.'
            )
        return _wrap(self._plan, model)

    def __repr__(self) -> str:
        return f"Window({self.size!r})"

    def _plan(self, draft: Draft, ceiling: Ceiling | None = None) -> Steps[Plan]:
        """Plan a request that has no pad. The middleware makes its own plans."""
        count, now = self.token_counter or estimate_tokens, time_now(self.clock, draft.messages)
        history = Transcript(
            draft.messages, count, self.redact, now=now, user_tools=self.user_tools
        )
        estimates = self.token_counter is None
        setup = Setup(
            None, WINDOW_FIELD, self._vectors, self.keep_tools, estimates=estimates, ceiling=ceiling
        )
        setup = sized(setup, self.size, draft, history, self._warn_once)
        yield from fetch_vectors(history, setup)
        plan = yield from in_a_thread(make_plan, history, setup)
        self._warn_once(plan.warning)
        return plan


def _tool_names(option: str, given: Collection[str]) -> frozenset[str]:
    is_a_list = isinstance(given, Collection) and not isinstance(given, str)
    if not is_a_list or not all(isinstance(name, str) for name in given):
        raise ScratchpadError(
            f"{option} takes a list of tools' names, not {quote(given)}. "
            f"Write `{option}=[my_tool.name]`."
        )
    return frozenset(given)


class WarnOnce:
    """Logs each warning the first time that it is given."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def __call__(self, message: str) -> None:
        if message and message not in self._given:
            self._given.add(message)
            logging.getLogger("langchain_scratchpad").warning(message)


class _Request(NamedTuple):
    """A request that is ready to send, and the plan that it was made from."""

    plan: Plan
    draft: Draft

    def record_on(self, reply: Any) -> Any:
        """Return the model's output with the plan's record, if it holds an `AIMessage`."""
        if isinstance(reply, dict) and type(reply.get("raw")) is AIMessage:  # `include_raw=True`.
            return {**reply, "raw": self.record_on(reply["raw"])}
        if not isinstance(reply, AIMessage):
            return reply
        return with_metadata(reply, self.metadata_for(reply))

    def metadata_for(self, reply: AIMessage) -> dict[str, Any]:
        """Return what later requests need to know of this one: its record and thinking stamp."""
        record = self.plan.record().to_json()
        return {WINDOW_FIELD: record, **thinking.stamp_for(reply, self.draft)}


class WrappedModel(Runnable[LanguageModelInput, Any]):
    """Plans each request, calls the model, and puts the plan's record on the reply."""

    def __init__(self, planner: _Planner, model: Runnable[Any, Any]) -> None:
        self._planner = planner
        self._model = model

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, Any]:
        """Return the model with these tools, behind the same window."""
        model: Any = self._model
        return _wrap(self._planner, model.bind_tools(tools, **options))

    def with_structured_output(self, schema: Any, **options: Any) -> Runnable[Any, Any]:
        """Return the model with this schema for its output, behind the same window."""
        model: Any = self._model
        return _wrap(self._planner, model.with_structured_output(schema, **options))

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        request, reply = run(None, self._call(self._model.invoke, input, config, kwargs))
        return request.record_on(reply)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        request, reply = await arun(None, self._call(self._model.ainvoke, input, config, kwargs))
        return request.record_on(reply)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        request, (first, rest) = run(None, self._call(self._start, input, config, kwargs))
        reply = _StreamedReply(request)
        yield from map(reply.add, chain(first, rest))
        yield from reply.ending()

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        request, (first, rest) = await arun(None, self._call(self._astart, input, config, kwargs))
        reply = _StreamedReply(request)
        for chunk in first:
            yield reply.add(chunk)
        async for chunk in rest:
            yield reply.add(chunk)
        for chunk in reply.ending():
            yield chunk

    def _start(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Iterator[Any]]:
        """Return a stream's first chunk, if any, and the rest. Only the first can be retried."""
        chunks = iter(self._model.stream(*args, **kwargs))
        return list(islice(chunks, 1)), chunks

    async def _astart(self, *args: Any, **kwargs: Any) -> tuple[list[Any], AsyncIterator[Any]]:
        """The async form of `_start`."""
        chunks = aiter(self._model.astream(*args, **kwargs))
        async for first in chunks:
            return [first], chunks
        return [], chunks

    def _call(
        self,
        method: Callable[..., Any],
        given: LanguageModelInput,
        config: RunnableConfig | None,
        kwargs: dict[str, Any],
    ) -> Steps[tuple[_Request, Any]]:
        """Return the steps that fit the input to the window and pass it to a model's `method`."""

        def prepare(ceiling: Ceiling | None) -> Steps[tuple[Plan, _Request]]:
            model, options = _chat_model_in(self._model, ensure_config(config))
            draft = _draft_of(model, given)
            draft.settings = {**options, **kwargs}
            draft.tools = list(draft.settings.get("tools") or ())
            plan = yield from self._planner(draft, ceiling)
            draft.messages = plan.messages_for(draft.provider)
            thinking.withhold_stale(draft)
            providers.add_breakpoints(draft)
            return plan, _Request(plan, draft)

        def send(request: _Request) -> Steps[Any]:
            yield from report_cut(request.plan, config)
            call = partial(method, **_options(kwargs, request.draft))
            return (yield from either(call, call, request.draft.messages, config))

        return call_model(prepare, send)


def _draft_of(model: object, given: LanguageModelInput) -> Draft:
    """Return a draft request from any input that a chat model takes."""
    if isinstance(given, Mapping):
        raise ScratchpadError('A window takes messages, not a dict. Give it `state["messages"]`.')
    if isinstance(given, PromptValue):
        given = given.to_messages()
    converted = convert_to_messages([given] if isinstance(given, str) else given)
    messages = cast(list[AnyMessage], converted)
    return Draft(provider_of(model, messages), messages)


def _options(kwargs: dict[str, Any], sent: Draft) -> dict[str, Any]:
    """Return the caller's options for the model, with any that we have added."""
    added = sent.settings.keys() - providers.without_our_setting(sent.settings).keys()
    return {**kwargs, **{name: sent.settings[name] for name in added}}


def _chat_model_in(model: Any, config: RunnableConfig) -> tuple[object, dict[str, Any]]:
    """Look through bindings, parsers and configurable fields for the model and what is bound."""
    options: dict[str, Any] = {}
    while True:
        if isinstance(model, RunnableBindingBase):
            options, config = {**model.kwargs, **options}, merge_configs(model.config, config)
            model = model.bound
        elif isinstance(model, RunnableSequence):
            model = model.first
        elif isinstance(model, RunnableParallel) and "raw" in model.steps__:
            model = model.steps__["raw"]
        elif isinstance(model, DynamicRunnable):
            model, config = model.prepare(config)
        elif model is None or isinstance(model, BaseModel):
            return model, options
        else:
            # `init_chat_model`'s stand-in passes an attribute on to the model that it would call.
            chosen = model.with_config(config)
            copy = None if isinstance(chosen, BaseModel) else getattr(chosen, "model_copy", None)
            model = copy() if copy else None


def _wrap(planner: _Planner, model: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Return a model behind a window. Each of its fallbacks gets a request for its own provider."""
    if not isinstance(model, RunnableWithFallbacks):
        return WrappedModel(planner, model)
    first, *others = (_wrap(planner, each) for each in model.runnables)
    return model.model_copy(update={"runnable": first, "fallbacks": others})


class _StreamedReply:
    """Follows a stream, to end it with a chunk that holds the record."""

    def __init__(self, request: _Request) -> None:
        self._request = request
        self._chunks: list[AIMessageChunk] = []

    def add(self, chunk: Any) -> Any:
        if not isinstance(chunk, AIMessageChunk):
            return self._request.record_on(chunk)  # A model that cannot stream.
        self._chunks.append(chunk)
        return chunk

    def ending(self) -> Iterator[AIMessageChunk]:
        if self._chunks:
            first, *rest = self._chunks
            reply = first + rest
            metadata = self._request.metadata_for(reply)
            yield AIMessageChunk(content="", id=reply.id, response_metadata=metadata)


def call_model(
    prepare: Callable[[Ceiling | None], Steps[tuple[Plan | None, _Sent]]],
    send: Callable[[_Sent], Steps[_T]],
) -> Steps[tuple[_Sent, _T]]:
    """Send a request, and then shorter ones while the provider refuses it for its size.

    Args:
        prepare: Makes the window's plan and the request, within any ceiling that a refusal has
            set. With no window the plan is `None`, and nothing is retried.
        send: Calls the model.

    Returns:
        The request that was answered, and its answer.
    """
    plan, request = yield from prepare(None)
    refusals = 0
    while True:
        try:
            return request, (yield from send(request))
        except Exception as error:
            if plan is None or refusals == POLICY.retries:
                raise
            ceiling = _ceiling_after(error, plan, is_a_retry=refusals > 0)
            if ceiling is None:
                raise
            shorter, request = yield from prepare(ceiling)
            if shorter is None or shorter.tokens >= plan.tokens:
                raise
            plan, refusals = shorter, refusals + 1


def _ceiling_after(error: Exception, plan: Plan, *, is_a_retry: bool) -> Ceiling | None:
    """Return the size to retry a refused request at, or `None` if size was not the reason."""
    status, text = _status_of(error) or _status_of(error.__cause__), str(error)[:2000]
    said = text if status in (None, 400, 413, 422) else ""
    for_tokens = isinstance(error, ContextOverflowError) or bool(_TOO_LONG.search(said))
    if not (for_tokens or status == 413 or _TOO_HEAVY.search(said)):
        return None
    share, tokens = POLICY.after_a_refusal, plan.tokens
    counts = sorted(set(map(int, _COUNT.findall(text.replace(",", "")))))[-2:]
    if for_tokens and len(counts) == 2:  # As in "210000 tokens > 200000 maximum".
        share = max(share * counts[0] / counts[1], POLICY.least_after_a_refusal)
    elif not for_tokens and is_a_retry:  # The cut kept the files, so leave them less room.
        tokens = _tokens_of_files(plan) or tokens
    return Ceiling(max(int(share * tokens), 1), lasts=for_tokens)


def _status_of(error: BaseException | None) -> int | None:
    """Return the HTTP status of a client's error, or of the one that it wraps."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # From botocore.
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    status = status or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def _tokens_of_files(plan: Plan) -> int:
    shown = (plan.clips.get(at, plan.transcript.messages[at]) for at in plan.positions)
    return sum(cost_of_file(each) for message in shown for each in files_in(message))


def fetch_vectors(transcript: Transcript, setup: Setup) -> Steps[None]:
    """Embed the texts that a plan may rank, so that planning itself needs no I/O."""
    if setup.vectors:
        for query, texts in (yield from in_a_thread(to_embed, transcript, setup)):
            yield from either(setup.vectors.fetch, setup.vectors.afetch, query, texts)


def report_cut(
    plan: Plan | None, config: RunnableConfig | None = None
) -> Steps[dict[str, Any] | None]:
    """If a plan makes a new cut, give its figures to the callbacks, and return them."""
    if plan is None or plan.tokens_before is None:
        return None
    figures = {
        "window": plan.setup.size,
        "tokens_before": plan.tokens_before,
        "tokens_after": plan.tokens,
        "messages_cut": len(plan.transcript) - len(plan.positions),
        "messages_clipped": len(plan.clips),
        "messages_quoted": len({q.event.position for each in plan.reminders for q in each.quotes}),
    }
    side_run = (config or RunnableConfig()).copy()
    side_run.pop("run_id", None)  # The caller's id and name are for the model's run.
    side_run["run_name"] = CUT
    yield from either(_REPORT.invoke, _REPORT.ainvoke, figures, side_run)
    return figures


def _dispatch(figures: dict[str, Any], config: RunnableConfig) -> None:
    dispatch_custom_event(CUT, figures, config=config)


async def _adispatch(figures: dict[str, Any], config: RunnableConfig) -> None:
    await adispatch_custom_event(CUT, figures, config=config)


# A run of its own: tracers keep runs but not custom events, and an event needs a run to belong to.
_REPORT = RunnableLambda(_dispatch, _adispatch)
