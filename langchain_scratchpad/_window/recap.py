"""Chooses the quotes that stand for what a request leaves out.

The conversation stays, and tool output goes: both sides' words are a small part of a history, and
what a tool said can be fetched again. `Recap.after_a_cut` has the order for filling the room.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile

from langchain_scratchpad._messages.content import TO_DO_TOOL, Event
from langchain_scratchpad._search.passages import closing_from, line_around, sentences_of
from langchain_scratchpad._search.words import distinct_terms
from langchain_scratchpad._window.calls import QUESTION_LENGTHS, Step, calls_in, edits_in
from langchain_scratchpad._window.plan import Plan
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import (
    Group,
    Pack,
    Quote,
    by_event,
    is_within,
    unfetched_ids,
)
from langchain_scratchpad._window.scores import Scores, search_past


@dataclass
class Recap:
    """Offers candidate quotes to `pack` in order of priority, for one request."""

    plan: Plan
    scores: Scores
    room: int
    """The tokens that `POLICY`'s shares apply to: see `Cutter.room`."""

    def __post_init__(self) -> None:
        self.transcript, self._setup = self.plan.transcript, self.plan.setup
        self._whole = set(self.plan.positions).difference(self.plan.clips)
        self._large, self._small = POLICY.large_share * self.room, POLICY.small_share * self.room
        self.pack = Pack(self.transcript, unfetched_ids(self.transcript))

    def after_a_cut(self, most: int, target: int, spare: int) -> None:
        """Fill the pack for a new cut, most needed first. Each limit is on the pack's total.

        Args:
            most: The tokens for what the work cannot go on without.
            target: The tokens for those and what is likely to matter.
            spare: The tokens for all of that and what only may matter.
        """
        pack, small = self.pack, self._small
        pack.take(self._searched(), most, self._large)
        pack.take(self._too_large(most // 2), most)
        pack.take(self._kept(most), most)

        said = self._all_said(most - pack.used)
        pack.take(said, most)
        pack.take(self._answered(most), most)
        pack.take(edits_in(self._steps), most, self._large)
        pack.take(self._grouped(self.scores.strong_matches), target, small)
        terse = [group[0].event for group in reversed(said) if group and _is_terse(group[0].event)]
        pack.take((self._its_question(event) for event in terse), most, self._large)

        pack.take(calls_in(self._steps, "action", self._concluded), most, small)
        pack.take(self._prose(self._this_turn), most, small)
        pack.take(self._records(), target, self._large)
        pack.take(self.scores.from_elsewhere(), target, self._large)
        if said:
            pack.take(self._prose(self._conclusions), target if self._steps else spare)
            pack.take(
                (self._its_question(event, QUESTION_LENGTHS) for event in terse), target, small
            )
        words = self.scores.of_the_words()
        needed = list(takewhile(lambda quote: quote.score >= POLICY.needed, words))
        pack.take(self._grouped(needed), spare if said or self.scores.carries_on else target)

        pack.take(self._prose(self._conclusions), spare, small)
        pack.take(self._prose(self._remarks), spare)
        pack.take(calls_in(self._steps, "read", self._concluded), spare, small)
        pack.take(self._grouped(words[len(needed) :]), spare, small)

    def for_a_question(self, held: Sequence[Quote], target: int) -> None:
        """Fill the pack between cuts, with what bears on the user's message and is not `held`."""
        shown = {event[:2]: stretches for event, stretches in by_event(held).items()}

        def unseen(groups: Iterable[Group]) -> Iterator[Group]:
            for group in groups:
                if not all(is_within(each, shown.get(each.event[:2], ())) for each in group):
                    yield group

        if self.transcript.question_before(self.transcript.question or 0) is None:
            self.pack.take(self.scores.from_elsewhere(), target)
        else:
            self.pack.take(unseen(self.scores.from_elsewhere(POLICY.floor)), self._small)
        if len(self._whole) < len(self.transcript):
            matches, tokens = self.scores.strong_matches, self._large
            if self.scores.carries_on:  # Only what matches better than all that is in view.
                better = takewhile(lambda quote: quote.event.position not in self._whole, matches)
                matches, tokens = list(better), self._small
            self.pack.take(unseen(self._grouped(matches)), tokens)

    def for_a_search(self) -> None:
        """Fill the pack with what the search tool has just found in other conversations."""
        self.pack.take(self._searched(), self._large)

    @cached_property
    def _gone(self) -> list[Event]:
        """The events that the model does not see whole."""
        return [event for event in self.transcript.events if event.position not in self._whole]

    @cached_property
    def _said(self) -> list[Event]:
        return [event for event in self._gone if event.is_the_users]

    @cached_property
    def _steps(self) -> list[Step]:
        """The steps that were cut, except those of to-do lists, skills and the user's answers."""
        shown = set(self.plan.positions)
        return [
            step
            for at, step in self._step_at.items()
            if at not in shown
            and not (step.result.by_user or step.result.lasts or step.result.tool == TO_DO_TOOL)
        ]

    def _searched(self) -> Iterator[Group]:
        """Yield a search's hits in other conversations. A tool reply would outlast `forget`."""
        searches, vectors = self._setup.searches, self._setup.vectors
        return chain(*(search_past(self.transcript, each, vectors) for each in searches))

    def _too_large(self, tokens: int) -> Iterator[Group]:
        """Yield the ends of the latest calls and results, if the cut could not keep them."""
        transcript = self.transcript
        reply = next(transcript.latest_replies(), None)
        if reply is not None and reply not in self._whole and not transcript.ends_in_a_question:
            step = [event for event in transcript.events if event.position >= reply]
            yield [q for each in step for q in self.pack.ends_of(each, tokens / len(step), "step")]

    def _kept(self, most: int) -> Iterator[Group]:
        """Yield the latest call of each of `keep_tools`, and any cut skill or summary."""
        pack = self.pack
        latest = {
            call.tool: (call, result)
            for call, result in self.transcript.steps
            if call and call.tool in self._setup.keep_tools and result.outcome == "returned"
        }
        for call, result in latest.values():
            if result.position not in self._whole:
                tokens = min(self._large, most - pack.used)
                asked = pack.ends_of(call, tokens - POLICY.min_cap, "kept")
                is_an_echo = 2 * len(call.text) > len(result.text) > POLICY.short_chars
                left = tokens - pack.cost(call, [each[1:3] for each in asked])
                yield [*asked, *pack.ends_of(result, 0 if is_an_echo else left, "kept")]
        seen = {e.text for e in self.transcript.events if e.lasts and e.position in self._whole}
        for event in reversed(self._gone):
            if event.lasts and not event.outdated and event.text not in seen:
                seen.add(event.text)
                yield self._with_its_call(
                    pack.ends_of(event, min(self._large, most - pack.used), "kept")
                )

    def _all_said(self, left: int) -> list[Group]:
        """Return all of the user's words, with only the longest shortened, if they fit."""
        tokens = min(left, (1 - POLICY.large_share) * self.room)
        last: dict[tuple[str, ...], Event] = {}  # Of a repeated message, only the last is quoted.
        costs: list[int] = []
        least = 0
        for event in reversed(self._said):
            words = event.text, event.name, event.files, self._before(event)
            if last.setdefault(words, event) is not event:
                continue
            costs.append(self.pack.cost(event, [(0, min(len(event.text), 8 * self.room))]))
            if (least := least + min(costs[-1], POLICY.short_chars // 2)) > tokens:
                return []
        caps = range(int(tokens) + 1)
        cap = bisect_left(
            caps, True, key=lambda cap: sum(min(cost, cap) for cost in costs) > tokens
        )
        quotes = (self.pack.ends_of(event, cap - 1, "said") for event in reversed(last.values()))
        return [*map(self._with_its_call, quotes)] or [[]]

    def _before(self, event: Event) -> str:
        """Return the question that a terse message answers, to tell one "yes" from another."""
        if event.by_user and (step := self._step_at.get(event.position)) and step.call:
            return step.call.text
        return (
            "".join(each.text for each in self._replies_before(event)) if _is_terse(event) else ""
        )

    def _replies_before(self, answer: Event) -> list[Event]:
        """Return the last reply before a message of the user's and, if short, the one before it."""
        events, replies = self.transcript.events, list[Event]()
        at = bisect_left(events, answer.order, key=lambda event: event.order)
        for event in (events[before] for before in reversed(range(at))):
            if event.is_the_users or sum(len(each.text) for each in replies) > POLICY.min_cap:
                break
            replies += [event] * (event.kind == "assistant")
        return replies

    def _answered(self, most: int) -> Iterator[Group]:
        """Yield the reply that the user's latest message answers."""
        asked = self.transcript.event(self.transcript.question or 0, 0)
        for reply in self._replies_before(asked) if asked else ():
            if reply.position not in self._whole:
                yield self.pack.ends_of(reply, min(self._large, most - self.pack.used), "answered")

    def _its_question(self, answer: Event, lengths: int = 1) -> Group:
        """Return the end of the replies that a terse message answers."""
        replies = [] if answer.by_user else self._replies_before(answer)
        size = lengths * POLICY.short_chars
        return [Quote(e, closing_from(e.text, size), len(e.text), "agreed") for e in replies]

    @cached_property
    def _conclusions(self) -> list[Event]:
        """The replies that ended a turn, subagents' reports and notices, the shortest first."""
        reports = {step.result.position for step in self._steps if step.kind == "report"}
        found = [
            event
            for event in self._gone
            if event.position in reports
            or (event.kind == "notice" and not event.lasts)
            or (event.kind == "assistant" and not self._has_calls(event))
        ]
        size = len(self.transcript)
        return sorted(found, key=lambda event: len(event.text) * (size - event.position))

    @cached_property
    def _concluded(self) -> int:
        """The position of the last reply that ended a turn."""
        replies = (e for e in reversed(self.transcript.events) if e.kind == "assistant")
        return next((reply.position for reply in replies if not self._has_calls(reply)), 0)

    @cached_property
    def _remarks(self) -> list[Event]:
        """What the agent wrote beside its calls, the latest first."""
        found = (e for e in reversed(self._gone) if e.kind == "assistant" and self._has_calls(e))
        return [event for event in found if not _introduces(event.text)]

    @property
    def _this_turn(self) -> list[Event]:
        asked = self.transcript.question or 0
        prose = (each for each in (*self._conclusions, *self._remarks) if each.position > asked)
        return sorted(prose, reverse=True)

    def _records(self) -> Iterator[Group]:
        """Yield the latest results that are JSON, whole. They hold the ids for later calls."""
        for step in reversed(self._steps):
            result = step.result
            if result.text.startswith(("{", "[")) and not result.outdated and not step.paths:
                whole = Quote(result, 0, len(result.text), "record")
                yield [*step.asked("record"), whole]

    def _has_calls(self, reply: Event) -> bool:
        return bool(getattr(self.transcript.messages[reply.position], "tool_calls", None))

    def _prose(self, events: Sequence[Event]) -> Iterator[Group]:
        """Yield each text once, whole unless it is very long."""
        seen = set()
        for event in events:
            if (event.text, event.name) not in seen:
                seen.add((event.text, event.name))
                yield self._with_its_call(self.pack.ends_of(event, self._large, "prose"))

    def _grouped(self, quotes: Iterable[Quote]) -> Iterator[Group]:
        """Yield each passage that is out of view, with what it cannot be understood without."""
        outputs = 0
        for quote in quotes:
            event = quote.event
            if event.position in self._whole or event.outdated or event.tool == TO_DO_TOOL:
                continue
            if event.is_prose:
                yield self._with_its_neighbours(quote)
                continue
            step = self._step_at[event.result_at or event.position]
            if step.result.outdated or outputs == POLICY.max_outputs or self._is_stale(step):
                continue
            outputs += 1
            if event.kind == "result":
                start, _ = line_around(event.text, quote.start, quote.start)
                _, end = line_around(event.text, quote.end - 1, quote.end - 1)
                yield self._with_its_call([quote._replace(start=start, end=max(end, quote.end))])
            else:
                yield step.line(quote.reason)

    def _is_stale(self, step: Step) -> bool:
        """Tell whether a step's file has been edited since."""
        return any(self._edited.get(each[0], 0) > step.result.position for each in step.paths)

    @cached_property
    def _edited(self) -> dict[str, int]:
        edits = (step for step in self._step_at.values() if step.kind == "edit")
        return {path[0]: step.result.position for step in edits for path in step.paths}

    def _with_its_neighbours(self, quote: Quote) -> Group:
        """Return a passage of either side's words with what came of it.

        That is the last call that a request led to, and the user's next message if it is short, as
        that may answer the passage or take it back. A terse message needs its question too.
        """
        event, group = quote.event, self._with_its_call([quote])
        at = bisect_right(self._said, event.position, key=lambda each: each.position)
        following = self._said[at : at + 1]
        short = [each for each in following if len(each.text) <= POLICY.short_chars // 3]
        group += (Quote(each, 0, len(each.text), "next") for each in short)
        lengths = min(max(int(2 * self._small) // POLICY.short_chars, 1), QUESTION_LENGTHS)
        for said in [event] * event.is_the_users + short:
            group += self._its_question(said, lengths) if _is_terse(said) else ()
        end = following[0].position if following else self.transcript.question or 0
        last = bisect_left(self._steps, end, key=lambda step: step.result.position)
        for step in self._steps[last - 1 : last] if event.is_the_users else ():
            group += step.line("call") if step.result.position > event.position else ()
        return group

    def _with_its_call(self, quotes: list[Quote]) -> list[Quote]:
        event, _, _, reason, _ = quotes[0]
        step = self._step_at.get(event.position) if event.kind == "result" else None
        return [*quotes, *(step.asked(reason) if step else ())]

    @cached_property
    def _step_at(self) -> dict[int, Step]:
        return {result.position: Step(call, result) for call, result in self.transcript.steps}


def _is_terse(said: Event) -> bool:
    """Tell whether a message, such as "yes", means little without the question before it."""
    is_short = len(said.text) <= POLICY.short_chars
    return is_short and (
        len(distinct_terms(said.text)) <= POLICY.terse_terms or " " not in said.text
    )


def _introduces(remark: str) -> bool:
    """Tell whether a remark is only a short lead-in to its calls, such as "Now the tests:"."""
    is_short = len(remark) <= POLICY.short_chars // 2
    return is_short and remark.rstrip().endswith(":") and len(sentences_of(remark.strip())) == 1
