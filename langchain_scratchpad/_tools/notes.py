"""The tools that write a note, read the whole pad, and search it. `edit.py` has the fourth."""

import functools
import re
from collections.abc import Sequence
from datetime import timedelta
from itertools import takewhile
from typing import Any

from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.tools import ArgsSchema, ToolException
from pydantic import BaseModel, Field, model_validator

from langchain_scratchpad._metadata import as_time, is_the_pads
from langchain_scratchpad._pad.entries import Entry
from langchain_scratchpad._pad.scratchpad import entries_in
from langchain_scratchpad._pad.showing import sameness
from langchain_scratchpad._search.ranking import Hit, Search, passage_texts, search
from langchain_scratchpad._search.words import normalise
from langchain_scratchpad._steps import Steps, either, in_a_thread
from langchain_scratchpad._text import redacted
from langchain_scratchpad._tools.base import Call, PadTool, Receipt, WritingTool, blaming_the_model
from langchain_scratchpad._tools.rules import (
    MAX_NOTES,
    RuntimeField,
    as_text,
    explain,
    given,
    refusal,
    take,
)

_EMPTY = "Your scratchpad is empty. Start taking notes on what you find and decide."
_NOT_YET_LISTED = "Writes made in this same turn are not yet listed."
_MAX_MATCHES = 10
_EXCERPT_CHARS = 1000
_NO_MATCH = "Nothing on your scratchpad matches. Try other words."
_NOTHING_HERE = "Nothing on your scratchpad matches. Any matches in other conversations follow."
_LISTED = "The first and last exchange of the latest other conversations follow, if there are any."
_MESSAGE = re.compile(r"\W*(?:message\W*|\[)(\d{1,9})\W*(?:part\W*(\d{1,9})\W*)?", re.IGNORECASE)


class _ReadArgs(BaseModel):
    runtime: RuntimeField

    @model_validator(mode="before")
    @classmethod
    def _ignore_what_models_send(cls, sent: dict[str, Any]) -> dict[str, Any]:
        return {}


class ReadFromScratchPad(PadTool):
    """Lets the model read the whole pad: its notes, then its keyed values.

    It finds the pad as `WriteToScratchPad` does.

    Example:
        >>> print(ReadFromScratchPad(pad=Scratchpad().add_note("Gate 12.")).invoke({}))
        Your scratchpad notes:
        1. Gate 12.
    """

    name: str = "read_from_scratchpad"
    description: str = "Read all of your scratchpad."
    args_schema: ArgsSchema | None = _ReadArgs

    def _answer(self, call: Call, args: _ReadArgs) -> str:
        return _listing(call, pending=call.is_beside_writes)


def _listing(call: Call, *, pending: bool = False) -> str:
    """Return the whole pad as a reply shows it. `pending` adds that writes are under way."""
    keys, notes = entries_in(call.pad).redacted(call.rules.redact)
    lines = [entry.text for entry in notes + keys]
    lines.insert(0, "Your scratchpad notes:" if lines else _EMPTY)
    if pending:
        lines.append(_NOT_YET_LISTED)
    return "\n".join(lines)


class _WriteArgs(BaseModel):
    notes: str = Field(description="Full sentences.")
    runtime: RuntimeField

    @model_validator(mode="before")
    @classmethod
    def _accept_what_models_send(cls, sent: dict[str, Any]) -> dict[str, Any]:
        rest = {
            name: value for name, value in given(sent, "Not saved").items() if value not in ([], {})
        }
        note = as_text(take(rest, "notes", "note", "content", "text", "input", "value"))
        # Whatever else was sent, such as a source, is part of what the model wants to remember.
        extras = "; ".join(f"{name}: {as_text(value)}" for name, value in rest.items())
        if note.strip() and extras:
            return {"notes": f"{note} ({extras})"}
        return {"notes": extras or note}


class WriteToScratchPad(WritingTool):
    """Lets the model add a numbered note.

    In a graph the note goes into state, which needs `ScratchpadMiddleware` or one of the state
    classes. Outside a graph, pass `pad=`. With neither, a call raises `ScratchpadError`.

    Example:
        >>> WriteToScratchPad(pad=Scratchpad()).invoke({"notes": "Gate 12."})
        'Saved. You now have 1 note(s).'
    """

    name: str = "write_to_scratchpad"
    description: str = "Note something on your scratchpad, with exact names and figures."
    args_schema: ArgsSchema | None = _WriteArgs
    handle_validation_error: Any = functools.partial(
        explain, "Not saved: send the text in `notes`."
    )

    return_history: bool = False
    """Whether the reply also lists the pad."""

    max_notes: int = Field(default=MAX_NOTES, ge=1)
    """The number of notes at which the model's writes are refused."""

    def _receipt(self, call: Call, args: _WriteArgs) -> Receipt:
        return Receipt(action="add_note")

    def _answer(self, call: Call, args: _WriteArgs) -> str:
        if not args.notes.strip():
            raise ToolException("Not saved: the note is empty. Send its text in `notes`.")
        self._refuse_if_doomed(call, "Not saved")
        call.rules.check_length(args.notes, "note")
        notes = call.pad.notes
        earlier = [other.notes for other in self._args_in(call.turn.earlier)]
        ahead = sum(len(text) <= call.rules.note_limit for text in earlier if text.strip())
        limit = call.rules.max_notes or MAX_NOTES
        if len(notes) + ahead >= limit:
            raise ToolException(
                f"Not saved: the scratchpad is limited to {limit:,} notes. "
                "Carry on with the notes that you have."
            )
        remark = _remark_on_a_repeat(call, args.notes, notes, earlier)

        # Beside other writes, neither the count nor this note's number is known yet.
        pending = call.is_beside_writes
        before = f"\n{_listing(call, pending=True)}" if self.return_history and pending else ""
        with blaming_the_model("Not saved"):
            call.pad.add_note(args.notes)
        if pending:
            return f"Saved.{remark}{before}"
        after = f"\n{_listing(call)}" if self.return_history else ""
        return f"Saved. You now have {len(call.pad.notes)} note(s).{remark}{after}"


def _remark_on_a_repeat(call: Call, text: str, notes: list[str], earlier: list[str]) -> str:
    """Return a sentence on which of the `notes` or `earlier` calls a new note repeats, or `""`."""
    wanted = sameness(text)
    for number, note in enumerate(notes, 1):
        # To confirm a guess at what is hidden would give it away.
        if sameness(note) == wanted and redacted(note, call.rules.redact) == note:
            return f" It repeats note {number}, so there was no need to write it."
    if wanted in map(sameness, earlier):
        return " It repeats an earlier call of this turn."
    return ""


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

    def _answer(self, call: Call, args: _SearchArgs) -> Steps[str]:
        vectors = call.rules.vectors
        if not vectors:  # There is nothing to wait for between the steps, so one thread does both.
            return (yield from in_a_thread(lambda: _Lookup(call, args.search).answer()))
        lookup = yield from in_a_thread(_Lookup, call, args.search)
        if lookup.to_embed:
            yield from either(vectors.fetch, vectors.afetch, args.query, lookup.to_embed)
        return (yield from in_a_thread(lookup.answer))


class _Lookup:
    """One search, in two steps: making it gathers the texts, and `answer` ranks them."""

    def __init__(self, call: Call, asked: Search) -> None:
        self._call, self._asked = call, asked
        rules, query = call.rules, asked.query
        self._archive = None  # The messages that a window hid from the model at this call.
        if query and rules.open_archive:
            self._archive = rules.open_archive(call.turn.messages, call.pad_tools, rules.redact)
        self._message = _MESSAGE.fullmatch(query) if self._archive else None
        is_ranked = query and not self._message
        # Searching what is hidden would give it away, a guess at a time.
        keys, notes = entries_in(call.pad).redacted(rules.redact) if is_ranked else ([], [])
        self._named: list[str] = []  # The lines of the entries whose key or number is the query.
        self._sources: list[Entry] = []  # The entry that each of the pad's texts comes from.
        self._texts: list[str] = []
        for key in keys:
            if normalise(str(key.label)) == normalise(query):
                self._named.append(key.text)
            else:
                parts = key.value if _has_items(key) else [key.value]
                self._sources += [key] * len(parts)
                self._texts += [f"{key.label} {part}" for part in parts]
        number = query.casefold().removeprefix("note").strip("#. ")
        if number.isdecimal():
            self._named += [note.text for note in notes if str(note.label) == number]
            notes = [note for note in notes if str(note.label) != number]
        self._sources += notes
        self._texts += [note.value for note in notes]
        if self._archive and is_ranked:
            self._texts += self._archive.texts(asked)
        self.to_embed = passage_texts(self._texts) if rules.vectors else []

    def answer(self) -> str:
        """Return the reply: the message that the query names, or the best matches."""
        call, archive, query = self._call, self._archive, self._asked.query
        remembers = call.rules.remembers and call.stored
        if not query and remembers:
            return _LISTED
        if not query:
            raise ToolException("The query is empty. Send the words to look for in `query`.")
        if archive and self._message:
            return archive.fetch(int(self._message[1]), int(self._message[2] or 1))

        hits = search(query, self._texts, call.rules.vectors) if self._texts else []
        count = len(self._sources)
        on_the_pad = [hit for hit in hits if hit.source < count]
        earlier = [hit._replace(source=hit.source - count) for hit in hits if hit.source >= count]
        matches = [*self._named, *map(self._lines, on_the_pad[:_MAX_MATCHES])][:_MAX_MATCHES]
        total = len(self._named) + len(on_the_pad)

        lines = []
        if total > len(matches):
            lines = [f"The best {len(matches)} of {total} matches:", *matches]
        elif matches:
            lines = ["Matches, best first:", *matches]
        elif not earlier:
            lines = [_NOTHING_HERE if remembers else _NO_MATCH]
        if archive and earlier:
            lines += archive.quote(self._asked, earlier)
        if call.is_beside_writes:
            lines.append(_NOT_YET_LISTED)
        return "\n".join(lines)

    def _lines(self, hit: Hit) -> str:
        """Return a match as a reply shows it. A long one is cut to the part around `hit`."""
        entry = self._sources[hit.source]
        prefix = "" if entry.is_note else f"{entry.label} "
        shown = self._texts[hit.source].removeprefix(prefix)
        if len(shown) > _EXCERPT_CHARS:
            start = max(hit.start - len(prefix) - _EXCERPT_CHARS // 4, 0)
            end = start + _EXCERPT_CHARS
            before = "… " if shown[:start].strip() else ""
            after = " …" if shown[end:].strip() else ""
            shown = before + shown[start:end].strip() + after
        return entry._replace(value=[shown] if _has_items(entry) else shown).text


def _has_items(entry: Entry) -> bool:
    """Tell whether an entry is a list with items, each of which is then searched on its own."""
    return isinstance(entry.value, list) and bool(entry.value)


def searches_in(messages: Sequence[AnyMessage], tools: Sequence[PadTool]) -> list[Search]:
    """Return what any of these tools has searched for in a history's last step."""
    results = list(takewhile(lambda each: isinstance(each, ToolMessage), reversed(messages)))
    ran = {each.tool_call_id for each in results if is_the_pads(each)}  # type: ignore[union-attr]
    reply = messages[-len(results) - 1] if 0 < len(results) < len(messages) else None
    calls = [each for each in getattr(reply, "tool_calls", ()) if each["id"] in ran]
    searchers = [tool for tool in tools if isinstance(tool, SearchScratchPad)]
    searches = [args.search for tool in searchers for args in tool._args_in(calls)]
    return [each for each in searches if not _MESSAGE.fullmatch(each.query)]
