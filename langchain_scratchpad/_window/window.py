"""`Window`, and the model that `Window.wrap` returns."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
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
from langchain_scratchpad._messages.content import ASKING_TOOL, TO_DO_TOOL
from langchain_scratchpad._messages.providers import Draft
from langchain_scratchpad._messages.reading import CLOCK_FIX
from langchain_scratchpad._messages.transcript import counter_of
from langchain_scratchpad._metadata import WINDOW_FIELD, with_metadata
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._text import check_redact, estimate_tokens
from langchain_scratchpad._window import render
from langchain_scratchpad._window.pipeline import (
    Retries,
    Standalone,
    areport_cut,
    draft_of,
    figures_of,
    report_cut,
)
from langchain_scratchpad._window.plan import Plan, Setup


class WrappedModel(Runnable[LanguageModelInput, Any]):
    """Plans each request, calls the model, and puts the plan's record on the reply."""

    def __init__(self, window: Standalone, model: Runnable[Any, Any]) -> None:
        self._window = window
        self._model = model

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, Any]:
        """Return the model with these tools, behind the same window."""
        model: Any = self._model
        return wrap(self._window, model.bind_tools(tools, **options))

    def with_structured_output(self, schema: Any, **options: Any) -> Runnable[Any, Any]:
        """Return the model with this schema for its output, behind the same window."""
        model: Any = self._model
        return wrap(self._window, model.with_structured_output(schema, **options))

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        retries = Retries()
        while True:
            plan, sent = self._prepare(input, config, kwargs, retries)
            try:
                reply = self._model.invoke(sent.messages, config, **_options(kwargs, sent))
                return _recorded(reply, plan, sent)
            except Exception as error:
                retries.after(error, plan)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        retries = Retries()
        while True:
            plan, sent = await self._aprepare(input, config, kwargs, retries)
            try:
                reply = await self._model.ainvoke(sent.messages, config, **_options(kwargs, sent))
                return _recorded(reply, plan, sent)
            except Exception as error:
                retries.after(error, plan)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        retries = Retries()
        while True:
            plan, sent = self._prepare(input, config, kwargs, retries)
            reply = _StreamedReply(plan, sent)
            try:
                for chunk in self._model.stream(sent.messages, config, **_options(kwargs, sent)):
                    yield reply.add(chunk)
                break
            except Exception as error:
                retries.after(error, None if reply.has_begun else plan)
        yield from reply.ending()

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        retries = Retries()
        while True:
            plan, sent = await self._aprepare(input, config, kwargs, retries)
            reply, options = _StreamedReply(plan, sent), _options(kwargs, sent)
            try:
                async for chunk in self._model.astream(sent.messages, config, **options):
                    yield reply.add(chunk)
                break
            except Exception as error:
                retries.after(error, None if reply.has_begun else plan)
        for chunk in reply.ending():
            yield chunk

    def _prepare(
        self, given: Any, config: RunnableConfig | None, kwargs: dict[str, Any], retries: Retries
    ) -> tuple[Plan, Draft]:
        draft = self._draft(given, config, kwargs)
        plan = self._window.plan(draft, retries.ceiling)
        retries.check(plan)
        if figures := figures_of(plan):
            report_cut(figures, config)
        return plan, _adapted(plan, draft)

    async def _aprepare(
        self, given: Any, config: RunnableConfig | None, kwargs: dict[str, Any], retries: Retries
    ) -> tuple[Plan, Draft]:
        draft = self._draft(given, config, kwargs)
        plan = await self._window.aplan(draft, retries.ceiling)
        retries.check(plan)
        if figures := figures_of(plan):
            await areport_cut(figures, config)
        return plan, _adapted(plan, draft)

    def _draft(
        self, given: LanguageModelInput, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> Draft:
        model, options = _chat_model_in(self._model, ensure_config(config))
        draft = draft_of(model, given)
        draft.settings = {**options, **kwargs}
        draft.tools = list(draft.settings.get("tools") or ())
        return draft


def _options(kwargs: dict[str, Any], sent: Draft) -> dict[str, Any]:
    """Return the caller's options for the model, with any that we have added."""
    added = sent.settings.keys() - providers.without_the_default(sent.settings).keys()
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


def wrap(window: Standalone, model: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Return a model behind a window. Each of its fallbacks gets a request for its own provider."""
    if not isinstance(model, RunnableWithFallbacks):
        return WrappedModel(window, model)
    first, *others = (wrap(window, each) for each in model.runnables)
    return model.model_copy(update={"runnable": first, "fallbacks": others})


class _StreamedReply:
    """Follows a stream, to end it with a chunk that holds the record."""

    def __init__(self, plan: Plan, sent: Draft) -> None:
        self.plan, self.sent = plan, sent
        self.has_begun = False
        self._chunks: list[AIMessageChunk] = []

    def add(self, chunk: Any) -> Any:
        self.has_begun = True
        if not isinstance(chunk, AIMessageChunk):
            return _recorded(chunk, self.plan, self.sent)  # A model that cannot stream.
        self._chunks.append(chunk)
        return chunk

    def ending(self) -> Iterator[AIMessageChunk]:
        if self._chunks:
            first, *rest = self._chunks
            reply = first + rest
            metadata = _metadata_for(reply, self.plan, self.sent)
            yield AIMessageChunk(content="", id=reply.id, response_metadata=metadata)


def _adapted(plan: Plan, draft: Draft) -> Draft:
    draft.messages = render.messages_of(plan, draft.provider)
    thinking.withhold_stale(draft)
    providers.turn_on(draft)
    return draft


def _recorded(reply: Any, plan: Plan, sent: Draft) -> Any:
    if isinstance(reply, dict) and type(reply.get("raw")) is AIMessage:  # From `include_raw=True`.
        return {**reply, "raw": _recorded(reply["raw"], plan, sent)}
    if not isinstance(reply, AIMessage):
        return reply
    return with_metadata(reply, _metadata_for(reply, plan, sent))


def _metadata_for(reply: AIMessage, plan: Plan, sent: Draft) -> dict[str, Any]:
    return {WINDOW_FIELD: render.record_of(plan).to_json(), **thinking.stamp_for(reply, sent)}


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
        vectors = None if embeddings is None else Vectors(embeddings)
        setup = Setup(None, WINDOW_FIELD, vectors, self.keep_tools, estimates=counter is None)
        self._standalone = Standalone(
            size, setup, counter or estimate_tokens, redact, clock, self.user_tools
        )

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
        return self._standalone.plan(draft_of(None, messages))

    async def aplan(self, messages: LanguageModelInput) -> Plan:
        """The async form of `plan`."""
        return await self._standalone.aplan(draft_of(None, messages))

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
        return wrap(self._standalone, model)

    def __repr__(self) -> str:
        return f"Window({self.size!r})"


def _tool_names(option: str, given: Collection[str]) -> frozenset[str]:
    is_a_list = isinstance(given, Collection) and not isinstance(given, str)
    if not is_a_list or not all(isinstance(name, str) for name in given):
        raise ScratchpadError(
            f"{option} takes a list of tools' names, not {quote(given)}. "
            f"Write `{option}=[my_tool.name]`."
        )
    return frozenset(given)
