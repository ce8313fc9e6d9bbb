"""`SearchScratchPad`, which ranks the pad's entries together with any messages that were cut."""

import asyncio
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from datetime import timedelta
from itertools import takewhile
from typing import Annotated, Any, NamedTuple

from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.tools import ArgsSchema, InjectedToolArg, ToolException
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, Field, model_validator

from langchain_scratchpad._backends import arun_on
from langchain_scratchpad._metadata import as_time, is_the_pads
from langchain_scratchpad._pad.entries import Entry, key_entry, note_entry
from langchain_scratchpad._pad.scratchpad import entries_in
from langchain_scratchpad._search.ranking import Hit, Search, passage_texts, search
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._search.words import normalise
from langchain_scratchpad._tools.base import (
    NOT_YET_LISTED,
    Call,
    PadTool,
    is_beside_writes,
    store_of,
)
from langchain_scratchpad._tools.rules import (
    RuntimeField,
    SearchableMessages,
    as_text,
    explain,
    given,
    refusal,
    take,
)

_MAX_MATCHES = 10
_EXCERPT_CHARS = 1000
_NOTHING_HERE = "Nothing on your scratchpad matches. Any matches in other conversations follow."
_LISTED = "The first and last exchange of the latest other conversations follow, if there are any."
_MESSAGE = re.compile(r"\W*(?:message\W*|\[)(\d{1,9})\W*(?:part\W*(\d{1,9})\W*)?", re.IGNORECASE)
# Set in an async run, where the embeddings are awaited and must not be called from the thread.
_to_embed: ContextVar[list[tuple[str, list[str]]] | None] = ContextVar("to_embed", default=None)


class _Candidate(NamedTuple):
    """A note, a keyed value, or one item of a list."""

    label: str | int
    text: str
    is_item: bool = False

    @property
    def prefix(self) -> str:
        return f"{self.label} " if isinstance(self.label, str) else ""


class _SearchArgs(BaseModel):
    query: str = Field(default="", description="Words, a key, or a note's number.")
    after: str = Field(default="", description="ISO date.")
    before: str = Field(default="", description="ISO date.")
    runtime: RuntimeField

    @model_validator(mode="before")
    @classmethod
    def _accept_what_models_send(cls, sent: dict[str, Any]) -> dict[str, Any]:
        sent = given(sent, "Not searched")
        dates = {name: as_text(take(sent, name)).strip() for name in ("after", "before")}
        for name, text in dates.items():
            if text and not as_time(text):
                raise refusal(f"Not searched: `{name}` takes an ISO date, such as 2026-05-26.")
        return {"query": as_text(take(sent, "query", "input", "q", "text", "key")).strip(), **dates}

    @property
    def search(self) -> Search:
        """The query and its period. The same date in `after` and `before` means that day."""
        after, before = as_time(self.after), as_time(self.before)
        return Search(
            self.query, after, after + timedelta(1) if after and after == before else before
        )


class SearchScratchPad(PadTool):
    """Lets the model find entries by their words, whatever the form, case, accents or script.

    Under a window it also finds the messages that were cut, and with `remember=True` those of other
    conversations. `after` and `before` limit messages to a period, and with no query it lists the
    latest conversations. It finds the pad as `WriteToScratchPad` does.

    Example:
        >>> pad = Scratchpad().add_note("Gate 12.").add_note("The café opens at nine.")
        >>> print(SearchScratchPad(pad=pad).invoke({"query": "cafe"}))
        Matches, best first:
        2. The café opens at nine.
    """

    name: str = "search_scratchpad"
    description: str = "Search your scratchpad."
    args_schema: ArgsSchema | None = _SearchArgs
    handle_validation_error: Any = functools.partial(explain, "Send the words in `query`.")

    def _answer(self, call: Call, args: _SearchArgs) -> str:
        query = args.query
        if not query and call.rules.remembers and call.is_shared:
            return _LISTED
        if not query:
            raise ToolException("The query is empty. Send the words to look for in `query`.")
        archive = _archive_for(call)
        if archive and (wanted := _MESSAGE.fullmatch(query)):
            return archive.fetch(int(wanted[1]), int(wanted[2] or 1))

        # Searching what is hidden would give it away, a guess at a time.
        entries = [entry.redacted(call.rules.redact) for entry in entries_in(call.pad).all]
        named = [entry for entry in entries if _is_named(entry, query)]
        candidates = list(_candidates(entry for entry in entries if not _is_named(entry, query)))
        texts = [each.prefix + each.text for each in candidates]
        texts += archive.texts(args.search) if archive else []
        if vectors := call.rules.vectors:
            self._embed(vectors, query, passage_texts(texts))
        hits = search(query, texts, vectors)

        on_the_pad = [hit for hit in hits if hit.source < len(candidates)]
        matches = [entry.text for entry in named]
        matches += [_lines_for(candidates[hit.source], hit) for hit in on_the_pad[:_MAX_MATCHES]]
        lines = _listed(matches[:_MAX_MATCHES], len(named) + len(on_the_pad))
        if archive and (earlier := [hit for hit in hits if hit.source >= len(candidates)]):
            spans = [hit._replace(source=hit.source - len(candidates)) for hit in earlier]
            lines = lines if matches else []
            lines += archive.quote(args.search, spans)
        elif call.rules.remembers and call.is_shared and not matches:
            lines = [_NOTHING_HERE]
        if is_beside_writes(call):
            lines.append(NOT_YET_LISTED)
        return "\n".join(lines)

    def _searches_in(self, messages: Sequence[AnyMessage]) -> list[Search]:
        """Return what this tool has searched for in a history's last step."""
        results = list(takewhile(lambda each: isinstance(each, ToolMessage), reversed(messages)))
        ran = {each.tool_call_id for each in results if is_the_pads(each)}  # type: ignore[union-attr]
        reply = messages[-len(results) - 1] if 0 < len(results) < len(messages) else None
        calls = (each for each in getattr(reply, "tool_calls", ()) if each["id"] in ran)
        searches = (args.search for args in map(self._args_of, calls) if args)
        return [each for each in searches if not _MESSAGE.fullmatch(each.query)]

    def _embed(self, vectors: Vectors, query: str, texts: list[str]) -> None:
        wanted = _to_embed.get()
        if wanted is None:
            vectors.fetch(query, texts)
        else:
            wanted.append((query, texts))

    async def _arun(
        self,
        text: str | None = None,
        /,
        runtime: Annotated[ToolRuntime[Any, Any] | None, InjectedToolArg] = None,
        **sent: Any,
    ) -> str:
        """Search in a thread. With embeddings, a first pass finds out what has to be embedded."""
        _, call, args = await arun_on(store_of(runtime), self._open(text, runtime, sent))
        wanted: list[tuple[str, list[str]]] = []
        token = _to_embed.set(wanted)
        try:
            reply = await asyncio.to_thread(self._reply, call, args)
            if wanted and (vectors := call.rules.vectors):
                await vectors.afetch(*wanted.pop())
                reply = await asyncio.to_thread(self._reply, call, args)
            return reply
        finally:
            _to_embed.reset(token)


def searches_in(messages: Sequence[AnyMessage], tools: Sequence[PadTool]) -> list[Search]:
    """Return what any of these tools has searched for in a history's last step."""
    searchers = (tool for tool in tools if isinstance(tool, SearchScratchPad))
    return [each for tool in searchers for each in tool._searches_in(messages)]


def _archive_for(call: Call) -> SearchableMessages | None:
    """Return the messages that a window hid from the model when it made this call, if any."""
    if call.rules.open_archive is None:
        return None
    pad_tools = {tool.name for tool in call.tools if isinstance(tool, PadTool)}
    return call.rules.open_archive(call.turn.messages, pad_tools, call.rules.redact)


def _is_named(entry: Entry, query: str) -> bool:
    if entry.is_note:
        return str(entry.label) == query.casefold().removeprefix("note").strip("#. ")
    return normalise(str(entry.label)) == normalise(query)


def _candidates(entries: Iterable[Entry]) -> Iterator[_Candidate]:
    for entry in entries:
        if isinstance(entry.value, list) and entry.value:
            yield from (_Candidate(entry.label, str(item), is_item=True) for item in entry.value)
        else:
            yield _Candidate(entry.label, str(entry.value))


def _lines_for(candidate: _Candidate, hit: Hit) -> str:
    shown = candidate.text
    if len(shown) > _EXCERPT_CHARS:
        start = max(hit.start - len(candidate.prefix) - _EXCERPT_CHARS // 4, 0)
        end = start + _EXCERPT_CHARS
        before = "… " if shown[:start].strip() else ""
        after = " …" if shown[end:].strip() else ""
        shown = before + shown[start:end].strip() + after
    if isinstance(candidate.label, int):
        return note_entry(candidate.label, shown)
    return key_entry(candidate.label, [shown] if candidate.is_item else shown)


def _listed(matches: list[str], total: int) -> list[str]:
    if not matches:
        return ["Nothing on your scratchpad matches. Try other words."]
    if total > len(matches):
        return [f"The best {len(matches)} of {total} matches:", *matches]
    return ["Matches, best first:", *matches]
