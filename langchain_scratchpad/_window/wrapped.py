"""A model behind a window, which `Window.wrap` returns."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase

from langchain_scratchpad._providers import thinking
from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._transcript.metadata import with_metadata
from langchain_scratchpad._window import render
from langchain_scratchpad._window.notices import areport_cut, figures_of, report_cut
from langchain_scratchpad._window.plan import Plan
from langchain_scratchpad._window.standalone import FIELD, Standalone, draft_of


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
        plan, sent = self._prepare(input, config, kwargs)
        return _recorded(self._model.invoke(sent.messages, config, **kwargs), plan, sent)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        plan, sent = await self._aprepare(input, config, kwargs)
        return _recorded(await self._model.ainvoke(sent.messages, config, **kwargs), plan, sent)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        reply = _StreamedReply(*self._prepare(input, config, kwargs))
        yield from map(reply.add, self._model.stream(reply.sent.messages, config, **kwargs))
        yield from reply.ending()

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        reply = _StreamedReply(*await self._aprepare(input, config, kwargs))
        async for chunk in self._model.astream(reply.sent.messages, config, **kwargs):
            yield reply.add(chunk)
        for chunk in reply.ending():
            yield chunk

    def _prepare(
        self, given: LanguageModelInput, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> tuple[Plan, Draft]:
        draft = self._draft(given, kwargs)
        plan = self._window.plan(draft)
        if figures := figures_of(plan):
            report_cut(figures, config)
        return plan, _adapted(plan, draft)

    async def _aprepare(
        self, given: LanguageModelInput, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> tuple[Plan, Draft]:
        draft = self._draft(given, kwargs)
        plan = await self._window.aplan(draft)
        if figures := figures_of(plan):
            await areport_cut(figures, config)
        return plan, _adapted(plan, draft)

    def _draft(self, given: LanguageModelInput, kwargs: dict[str, Any]) -> Draft:
        """Look through bindings, retries and output parsers for the chat model and its tools."""
        model: Any = self._model
        while isinstance(model, RunnableBindingBase | RunnableSequence):
            if isinstance(model, RunnableSequence):
                model = model.first
            else:
                kwargs = {**model.kwargs, **kwargs}
                model = model.bound
        draft = draft_of(model, given)
        draft.tools = list(kwargs.get("tools") or ())
        return draft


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
        self._chunks: list[AIMessageChunk] = []

    def add(self, chunk: Any) -> Any:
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
    return draft


def _recorded(reply: Any, plan: Plan, sent: Draft) -> Any:
    if not isinstance(reply, AIMessage):
        return reply
    return with_metadata(reply, _metadata_for(reply, plan, sent))


def _metadata_for(reply: AIMessage, plan: Plan, sent: Draft) -> dict[str, Any]:
    return {FIELD: render.record_of(plan).to_json(), **thinking.stamp_for(reply, sent)}
