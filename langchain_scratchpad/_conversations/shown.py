"""A run's messages as the model was shown them. What other middleware hides is not stored."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile

from cachetools import TTLCache
from langchain_core.messages import AnyMessage

from langchain_scratchpad._conversations.items import Run
from langchain_scratchpad._conversations.runs import turns_from
from langchain_scratchpad._conversations.saving import Finished
from langchain_scratchpad._conversations.turns import Turn, turns_of
from langchain_scratchpad._transcript.blocks import is_question
from langchain_scratchpad._transcript.reading import all_text_of
from langchain_scratchpad._transcript.transcript import Transcript

_NOT_KNOWN = (
    "A turn was not stored: other middleware hid part of it from the model, and its request was "
    "made too long ago, or in another process."
)


@dataclass
class _Calls:
    """What a run's model calls leave for its end."""

    seen: dict[str, AnyMessage] = field(default_factory=dict)
    """The run's messages as the model first saw them. A summary may remove them from state."""

    altered: bool = False
    replied: bool = False


class Shown:
    """The model calls of the runs that this process has not stored yet."""

    def __init__(self, record_field: str) -> None:
        self._field = record_field
        self._calls: TTLCache[tuple[str, ...], _Calls] = TTLCache(4096, ttl=3600)
        self._lock = threading.Lock()

    def sending(self, run: Run, history: Transcript, request: Sequence[AnyMessage]) -> None:
        """Take down a run's messages in a request, and set `altered` on its record."""
        turns = turns_from(turns_of(history), run)
        own = history.messages[turns[0].start :]
        shown = request[-len(own) :]
        if list(map(id, own)) != list(map(id, shown)):
            ids = {each.id for each in own}
            request = _without_additions(request, turns[-1])
            shown = list(dropwhile(lambda each: each.id not in ids, request))
            run.altered = list(map(all_text_of, shown)) != list(map(all_text_of, own))
        with self._lock:
            is_first = not any(self._field in each.response_metadata for each in own)
            calls = _Calls() if is_first else self._calls.get(_key_of(run), _Calls())
            self._calls[_key_of(run)] = calls
        run.altered = calls.altered = calls.altered or run.altered
        calls.replied = False
        for message in shown:
            calls.seen.setdefault(message.id or getattr(message, "tool_call_id", ""), message)

    def replied(self, run: Run) -> None:
        """Take down that the model has answered the latest request."""
        with self._lock:
            self._calls.get(_key_of(run), _Calls()).replied = True

    def drop(self, run: Run) -> None:
        """Let go of a run that has been stored."""
        with self._lock:
            self._calls.pop(_key_of(run), None)

    def finished(self, run: Run, turns: list[Turn], *, is_over: bool) -> Finished | None:
        """Return what to store of a run, or `None` if it never reached the model.

        Args:
            is_over: Whether it came to its end. If not, a guard may have withheld its last reply.
        """
        with self._lock:
            calls = self._calls.get(_key_of(run))
        record = turns[-1].run(self._field)
        if not record and not (calls and turns[-1].opening.id in calls.seen):
            return None
        history = turns[0].history
        messages = list(history.messages[turns[0].start : turns[-1].end])
        if calls and (calls.altered or turns[0].key != run.keys[0]):
            replies = [at for at, each in enumerate(messages) if each.type == "ai"]
            latest = [each for at in replies[-1:] for each in messages[at:]]
            messages = [*calls.seen.values(), *(m for m in latest if m.id not in calls.seen)]
        elif record and record.altered:
            logging.getLogger("langchain_scratchpad").warning(_NOT_KNOWN)
            return None
        is_answered = is_over and (calls is None or calls.replied)
        while not is_answered and messages and messages[-1].type == "ai":
            messages.pop()
        stored = turns_of(replace(history, messages=messages))
        run.keys = list(dict.fromkeys([*run.keys, *(turn.key for turn in stored)]))
        entries = (turn.entry(run.branch, run.number) for turn in stored)
        lines = {
            entry._replace(failed=not is_answered): turn.lines
            for entry, turn in zip(entries, stored, strict=True)
            if turn.lines
        }
        return Finished(run, lines, replaces=is_answered)


def _key_of(run: Run) -> tuple[str, ...]:
    return run.owner, run.id, *run.keys[:1]


def _without_additions(request: Sequence[AnyMessage], turn: Turn) -> list[AnyMessage]:
    """Leave out what middleware added in the user's role, unless it stands for their message."""
    stored, shown = turn.history.messages, list(request)
    known, earlier = ({each.id for each in some} for some in (stored, stored[: turn.start]))
    if [each.type for each in shown] == [each.type for each in stored]:  # They may be made anew.
        return [
            each.model_copy(update={"id": old.id}) for each, old in zip(shown, stored, strict=True)
        ]
    if all(each.id != turn.opening.id for each in shown):
        start = max((at for at, each in enumerate(shown) if each.id in earlier), default=-1) + 1
        asked = [at for at in range(start, len(shown)) if is_question(shown[at])]
        for at in asked[:1] if start or not earlier else asked[-1:]:
            shown[at] = shown[at].model_copy(update={"id": turn.opening.id})
    return [each for each in shown if each.id in known or each.type != "human"]
