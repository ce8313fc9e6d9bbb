"""Chooses which messages a request shows, and clips the results that are too large."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, count, zip_longest
from typing import NamedTuple

from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage
from pydantic import NonNegativeInt

from langchain_scratchpad._messages import content
from langchain_scratchpad._messages.content import cost_of, is_screenshot, takes_text
from langchain_scratchpad._messages.providers import Provider
from langchain_scratchpad._messages.reading import compacts
from langchain_scratchpad._messages.transcript import Transcript
from langchain_scratchpad._metadata import is_the_pads
from langchain_scratchpad._search.passages import break_after, break_before, troubles_in
from langchain_scratchpad._search.ranking import rank
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Stretch, joined


class Cut(NamedTuple):
    """Which messages are shown, beside the system messages that a history starts with."""

    start: NonNegativeInt = 0
    """The first of the latest messages, all of which are shown."""

    end: NonNegativeInt = 0
    """The length of the history when it was cut."""

    pinned: tuple[NonNegativeInt, ...] = ()
    """Earlier messages that are shown too: the user's latest, skills, summaries, a needed step."""

    cap: NonNegativeInt = 0
    """If set, the most tokens that are shown of each result before `end`."""

    def positions(self, transcript: Transcript) -> list[int]:
        """Return the positions of the messages that are shown."""
        lead = range(min(transcript.lead, self.start))
        # Providers take a system message at the start, but differ on where else.
        pinned = sorted(self.pinned, key=lambda at: not transcript.is_system(at))
        return [*lead, *pinned, *range(self.start, len(transcript))]


UNCUT = Cut()


class Cutter:
    """Chooses a `Cut` of one history for one window size, and counts the tokens that it keeps.

    Attributes:
        fixed: The tokens of the leading system messages and the user's latest message.
        limit: The tokens above which a request is cut.
        room: The tokens that `POLICY`'s shares apply to: `limit - fixed`, or less with a `target`.
    """

    def __init__(
        self, transcript: Transcript, size: int, search_tool: str | None, target: int | None = None
    ) -> None:
        self._transcript = transcript
        self.size = size
        self._search_tool = search_tool
        self._clips: dict[tuple[int, int], AnyMessage] = {}
        self._question = transcript.question
        self._pinned = () if self._question is None else (self._question,)

        fixed = self.cost([*range(transcript.lead), *self._pinned])
        self.is_too_small = size - fixed < min(POLICY.min_room, size // 2)
        self.room = max(size // 2, POLICY.min_room) if self.is_too_small else size - fixed
        self.fixed, self.limit = fixed, fixed + self.room
        if target:  # The shares of a deep cut are those of a smaller window.
            self.room = min(self.room, max(int(target / POLICY.target), POLICY.min_room))

    def clips(self, cut: Cut) -> dict[int, AnyMessage]:
        """Return the results that a cut shows in part, by position."""
        capped = [at for at in cut.positions(self._transcript) if at < cut.end]
        clips = {at: clipped for at in capped if (clipped := self._clip_at(at, cut.cap))}
        skills = {at for at in clips if at in cut.pinned and self._lasts(at)}
        return {at: clipped for at, clipped in clips.items() if at not in skills}

    def cost(self, positions: Iterable[int], cap: int = 0) -> int:
        """Return what messages cost, with results clipped to `cap` unless that is 0."""
        total = 0
        for at in positions:
            clipped = self._clip_at(at, cap)
            total += (
                cost_of(clipped, self._transcript.count) if clipped else self._transcript.cost(at)
            )
        return total

    def last_step_cost(self, cut: Cut) -> int:
        """Return what the latest calls and results cost, as a guess at the next ones."""
        if self._transcript.ends_in_a_question:
            return 0
        return self.cost(range(self._last_step(cut.start), len(self._transcript)), cut.cap)

    def is_sound(self, cut: Cut) -> bool:
        """Tell whether a recorded cut, which a client may have forged, is valid here."""
        order = [*cut.pinned, cut.start]
        if order != sorted(set(order)) or order[0] < self._transcript.lead:
            return False
        if not cut.start <= cut.end <= len(self._transcript):
            return False
        first = next((at for at in cut.pinned if not self._transcript.is_system(at)), cut.start)
        edges = set(order) ^ {at + 1 for at in cut.pinned}
        has_the_question = all(at >= cut.start or at in cut.pinned for at in self._pinned)
        is_well_formed = all(map(self._starts_a_step, edges)) and self._can_come_first(first)
        return has_the_question and is_well_formed

    def choose(self, reserved: int, provider: Provider, *, keep_opening: bool) -> Cut:
        """Return a new cut.

        Args:
            reserved: The tokens that the reminders need.
            keep_opening: Keep the first step after the user's message as well as the last.
        """
        size = len(self._transcript)
        after = self._transcript.lead if self._question is None else self._question + 1
        start = self._last_step(after)
        opening: list[int] = []
        if keep_opening and after < start:
            opening_end = next(at for at in range(after + 1, size + 1) if self._starts_a_step(at))
            opening = list(range(after, opening_end))

        needed = [*opening, *range(start, size)]
        most, large = self.limit - self.fixed - reserved, int(POLICY.large_share * self.room)
        lasting = self._lasting(start, provider, large)
        most -= self.cost(lasting)
        cap = 0
        if self.cost(needed) > most:
            cap = self._cap_for(needed, min(most, max(large, most - large)))
            is_waiting = self._transcript.is_within_server_tools(size - 1)
            if self.cost(needed, cap) > most and self._pinned and not is_waiting:
                # The call itself is too large, so the reminder quotes this step.
                before = (at for at in lasting if at < after)
                return Cut(size, size, tuple(sorted({*before, *self._pinned})))
        if not opening:
            small = int(POLICY.small_share * self.room)
            spare = min(max(int(POLICY.spare * self.room) - reserved, small), 2 * small)
            start = self._reach_back(start, cap, min(most, spare))
        pinned = {*lasting, *self._pinned, *opening}
        return Cut(start, size, tuple(sorted(at for at in pinned if at < start)), cap)

    def _lasting(self, before: int, provider: Provider, budget: int) -> set[int]:
        """Return the system messages, summaries and skills that fit, the latest first."""
        kept: set[int] = set()
        texts = set()
        for event in reversed(self._transcript.events):
            is_due = event.lasts and self._transcript.lead <= event.position < before
            # A provider ignores all that comes before its compaction block, so that is quoted.
            if is_due and not event.outdated and not event.part and event.text not in texts:
                texts.add(event.text)
                more = kept.union(self._needed_for(event.position, provider))
                if self.cost(more.difference(self._pinned)) <= budget:
                    kept = more
        return kept.difference(self._pinned)

    def _needed_for(self, at: int, provider: Provider) -> list[int]:
        """Return what a message cannot be sent without: for a result, its step and its question."""
        if self._starts_a_step(at):
            return [at]
        asked = self._transcript.question_before(at)
        if asked is None or (asked != self._question and not provider.takes_user_after_result):
            return []
        start = next(filter(self._starts_a_step, reversed(range(at))))
        end = next(filter(self._starts_a_step, count(at)))
        return [asked, *range(start, end)]

    def _lasts(self, at: int) -> bool:
        event = self._transcript.event(at, 0)
        return event is not None and event.lasts

    def _reach_back(self, start: int, cap: int, budget: int) -> int:
        """Return the earliest start at which the latest messages are within `budget`."""
        used = self.cost(range(start, len(self._transcript)), cap)
        for at in reversed(range(self._transcript.lead, start)):
            if at != self._question:
                used += self.cost([at], cap)
            if used > budget or compacts(self._transcript.messages[at]):
                break
            follows_the_question = self._question is None or at > self._question
            if self._starts_a_step(at) and (follows_the_question or self._can_come_first(at)):
                start = at
        return start

    def _cap_for(self, positions: Sequence[int], budget: int) -> int:
        """Return the cap at which results share a budget. Small ones leave more for the rest."""
        results = [at for at in positions if isinstance(self._transcript.messages[at], ToolMessage)]
        left = budget - self.cost(positions) + self.cost(results)
        costs = sorted(map(self._transcript.cost, results), reverse=True)
        while len(costs) > 1 and costs[-1] <= left // len(costs):
            left -= costs.pop()
        return max(left // max(len(costs), 1), POLICY.min_cap)

    def _clip_at(self, at: int, cap: int) -> AnyMessage | None:
        message = self._transcript.messages[at]
        is_over = 0 < cap < self._transcript.cost(at)
        if not is_over or not isinstance(message, ToolMessage) or is_screenshot(message):
            return None
        event = self._transcript.event(at, 0)
        if event and event.by_user and self._transcript.cost(at) <= self.room // 2:
            return None
        if (at, cap) not in self._clips:
            self._clips[at, cap] = _clip(self._transcript, at, cap, self._search_tool)
        return self._clips[at, cap]

    def _last_step(self, earliest: int) -> int:
        latest_first = reversed(range(earliest, len(self._transcript)))
        return next(filter(self._starts_a_step, latest_first), earliest)

    def _starts_a_step(self, at: int) -> bool:
        """Tell whether cutting here parts no call from its result, and no turn that was paused."""
        if at >= len(self._transcript):
            return True
        if self._transcript.is_within_server_tools(at):
            return False
        if self._transcript.is_reply(at):
            return at == 0 or not self._transcript.is_reply(at - 1)
        message = self._transcript.messages[at]
        if isinstance(message, HumanMessage):
            return takes_text(message)
        return not isinstance(message, ToolMessage)

    def _can_come_first(self, at: int) -> bool:
        """Tell whether a request may start here. Several providers want the user first."""
        message = self._transcript.messages[min(at, len(self._transcript) - 1)]
        return not self._pinned or (isinstance(message, HumanMessage) and takes_text(message))


def _clip(transcript: Transcript, position: int, cap: int, search_tool: str | None) -> AnyMessage:
    """Return a result's ends, its errors and what bears on the task, within `cap` tokens."""
    result = transcript.escaped(position)
    text, files = content.text_of(result), content.files_in(result)
    totals = list(accumulate(map(content.cost_of_file, files)))
    kept = files[: bisect_right(totals, cap // 2 if text else cap)]
    way_to_the_rest = ""
    if (
        search_tool
        and result.name not in transcript.pad_tools
        and not is_the_pads(result)
        and transcript.is_as_stored(position)
    ):
        number = transcript.number(position)
        way_to_the_rest = f' For all of it, ask {search_tool} for "message {number}".'
    notable = _notable(transcript, position, text)

    def with_chars(size: int) -> AnyMessage:
        shown = _shortened(text, size, notable, way_to_the_rest)
        if len(kept) < len(files):
            shown += f"\n[{len(files) - len(kept)} image(s) or file(s) are too large to show.]"
        return content.with_text(result, shown, kept)

    def is_too_large(size: int) -> bool:
        return content.cost_of(with_chars(size), transcript.count) > cap

    sizes = range(min(len(text), 8 * cap) + 1)
    return with_chars(max(bisect_left(sizes, True, key=is_too_large) - 1, 0))


def _notable(transcript: Transcript, position: int, text: str) -> list[Stretch]:
    """Return a result's error lines and its matches to the user's message, alternating.

    Only earlier messages and words decide, so that every later request has the same clip.
    """
    asked = transcript.question_before(position)
    task = "" if asked is None else content.text_of(transcript.messages[asked])
    hits = rank(task, [text]).best(POLICY.floor)
    passages = [(hit.start, hit.end) for hit in hits]
    return list(filter(None, chain(*zip_longest(troubles_in(text), passages))))


def _shortened(text: str, size: int, notable: Sequence[Stretch], way_to_the_rest: str) -> str:
    if not text:
        return "[This result is too large to show.]"
    if size >= len(text):
        return text
    stretches, left = [], size
    for start, end in notable:
        if size - left + end - start <= POLICY.clipped_middle * size:
            stretches.append((start, end))
            left -= end - start
    # Cut between words, as part of an id or a secret would be taken for something else.
    stretches.append((0, break_before(text, left // 2, left * 3 // 4)))
    stretches.append((break_after(text, len(text) - left // 4), len(text)))

    (_, shown_to), *others = joined(stretches)
    parts = [text[:shown_to]]
    for start, end in others:
        parts += [f"[{start - shown_to:,} characters are left out here.{way_to_the_rest}]"]
        parts += [text[start:end]]
        shown_to, way_to_the_rest = end, ""
    return "\n".join(parts)
