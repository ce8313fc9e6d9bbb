"""A model behind a window, which `Window.wrap` returns."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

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

from langchain_scratchpad._providers import caching, thinking
from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._transcript.metadata import WINDOW_FIELD, with_metadata
from langchain_scratchpad._window import render
from langchain_scratchpad._window.notices import areport_cut, figures_of, report_cut
from langchain_scratchpad._window.plan import Plan
from langchain_scratchpad._window.retries import Retries
from langchain_scratchpad._window.standalone import Standalone, draft_of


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
    added = sent.settings.keys() - caching.without_the_default(sent.settings).keys()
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
    caching.turn_on(draft)
    return draft


def _recorded(reply: Any, plan: Plan, sent: Draft) -> Any:
    if isinstance(reply, dict) and type(reply.get("raw")) is AIMessage:  # From `include_raw=True`.
        return {**reply, "raw": _recorded(reply["raw"], plan, sent)}
    if not isinstance(reply, AIMessage):
        return reply
    return with_metadata(reply, _metadata_for(reply, plan, sent))


def _metadata_for(reply: AIMessage, plan: Plan, sent: Draft) -> dict[str, Any]:
    return {WINDOW_FIELD: render.record_of(plan).to_json(), **thinking.stamp_for(reply, sent)}
