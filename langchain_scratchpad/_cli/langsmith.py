"""Puts conversations together from the runs of a LangSmith export."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from warnings import warn

from langchain_core.messages import AnyMessage

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._transcript.blocks import text_of
from langchain_scratchpad._transcript.formats import as_messages
from langchain_scratchpad._transcript.times import stated_time

_THREAD_IDS = ("thread_id", "session_id", "conversation_id")
_MAX_TRIED, _MAX_COMPARED = 200, 20  # Many histories may have one reply, such as "Done."
Mark = tuple[str, ...]
Run = tuple[str, Any]
"""Its place in a file, and its JSON."""


def is_a_run(value: object) -> bool:
    """Tell a run from a message or a conversation."""
    return isinstance(value, dict) and ("inputs" in value or "run_type" in value)


def threads_in(runs: Sequence[Run]) -> Iterator[tuple[str, list[AnyMessage]]]:
    """Yield each history that the model's runs add up to, with its thread's id if it has one.

    An export with no model's run is read by its graphs' final states.
    """
    for place, run in runs:
        if not is_a_run(run):
            raise ScratchpadError(f"{place}: this is not a run, as the first one is.")
    calls = [each for each in runs if each[1].get("run_type") == "llm"]
    roots = [each for each in runs if not each[1].get("parent_run_id")]
    threads: dict[str, _Thread] = {}
    skipped = []
    for place, run in sorted(calls or roots, key=lambda each: str(each[1].get("start_time"))):
        try:
            given, name = _messages_of(run), _thread_of(run)
        except (AttributeError, LookupError, TypeError):
            raise ScratchpadError(
                f"{place}: this run's messages are not where LangSmith puts them."
            ) from None
        places = [f"{place}, message {number}" for number in range(1, len(given) + 1)]
        if messages := as_messages(given, places):
            threads.setdefault(name, _Thread(is_known=bool(name))).add(
                messages, run.get("start_time")
            )
        else:
            skipped.append(place)
    if skipped and threads:
        warn(
            f"{skipped[0]}: {len(skipped)} run(s) have no messages, and are left out.",
            RuntimeWarning,
            1,
        )
    for name, thread in threads.items():
        for number, history in enumerate(thread.histories, 1):
            yield f"{name}#{number}" if name and number > 1 else name, history


@dataclass
class _Thread:
    """The histories of one thread, or of all the runs that name none."""

    is_known: bool
    histories: list[list[AnyMessage]] = field(default_factory=list)
    _replies: dict[Mark, list[tuple[list[AnyMessage], int, AnyMessage]]] = field(
        default_factory=dict
    )

    def add(self, messages: list[AnyMessage], time: object) -> None:
        """Carry on the history whose reply a run was last shown. A subagent starts its own.

        Within a thread, a run that goes on from an earlier reply is an edit, and replaces the rest.
        """
        history, kept, start = self._best_for(messages) or ([], 0, 0)
        if not history:
            self.histories.append(history)
        history[kept:] = messages[start:]
        for at, message in enumerate(history[kept:], kept):
            if time and not stated_time(message) and (kept or at >= len(history) - 2):
                message.additional_kwargs["created_at"] = time
            if message.type == "ai":
                self._replies.setdefault(mark_of(message), []).append((history, at, message))

    def _best_for(self, messages: list[AnyMessage]) -> tuple[list[AnyMessage], int, int] | None:
        """Return a history, how much of it stays, and where the run's own messages start."""
        if (
            len(self.histories) == 1
            and all(each.type != "ai" for each in self.histories[0])
            and self.is_known
        ):
            return self.histories[0], 0, 0  # Its first call failed.
        for end in (at for at in reversed(range(len(messages) - 1)) if messages[at].type == "ai"):
            fitting = [
                (_agreement(history[: at + 1], messages[: end + 1]), at, history)
                for history, at, reply in self._replies.get(mark_of(messages[end]), [])[
                    -_MAX_TRIED:
                ]
                if at < len(history)
                and history[at] is reply
                and (self.is_known or all(each.type != "ai" for each in history[at + 1 :]))
            ]
            if fitting:
                _, at, history = max(fitting, key=lambda each: each[:2])
                return history, at + 1, end + 1
        return None


def mark_of(message: AnyMessage) -> Mark:
    """Return what tells a message in any form in which it may be logged."""
    calls = (str(call["id"]) for call in getattr(message, "tool_calls", ()))
    return message.type, "".join(text_of(message).split()), *calls


def _agreement(one: list[AnyMessage], other: list[AnyMessage]) -> int:
    pairs = islice(zip(reversed(one), reversed(other), strict=False), _MAX_COMPARED)
    return sum(mark_of(first) == mark_of(second) for first, second in pairs)


def _thread_of(run: Any) -> str:
    metadata = (run.get("extra") or {}).get("metadata") or run.get("metadata") or {}
    return str(next(filter(None, map(metadata.get, _THREAD_IDS)), ""))


def _messages_of(run: Any) -> list[Any]:
    """Return what a run was shown and, unless it failed, its reply."""
    inputs, outputs = run.get("inputs") or {}, run.get("outputs") or {}
    if "messages" in outputs and run.get("run_type") != "llm":
        return list(outputs["messages"])
    shown = inputs.get("messages") or inputs.get("input") or []
    shown = [shown] if isinstance(shown, str) else shown
    shown = shown[0] if shown and isinstance(shown[0], list) else shown
    if choices := outputs.get("generations") or outputs.get("choices"):
        choices = choices[0] if isinstance(choices[0], list) else choices
        reply = [each["message"] for each in choices[:1] if shown]
    elif isinstance(outputs.get("output"), list):
        reply = outputs["output"]
    else:
        reply = [each for each in [outputs.get("message", outputs)] if "role" in each]
    return [*shown, *reply] if shown else []
