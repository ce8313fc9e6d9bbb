"""Puts conversations together from the runs of a LangSmith export."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AnyMessage

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._transcript.blocks import text_of
from langchain_scratchpad._transcript.formats import as_messages
from langchain_scratchpad._transcript.times import stated_time

_THREAD_IDS = ("thread_id", "session_id", "conversation_id")
Run = tuple[str, Any]
"""Its place in a file, and its JSON."""


def is_a_run(value: object) -> bool:
    """Tell a run from a message or a conversation."""
    return isinstance(value, dict) and "inputs" in value and "role" not in value


def threads_in(runs: Sequence[Run]) -> Iterator[tuple[str, list[AnyMessage]]]:
    """Yield each history that the model's runs add up to, with its thread's id if it has one.

    A run carries a history on if it was shown that history's last reply. Any other starts its own,
    as a subagent's does. An export with no model's run is read by its graphs' final states.
    """
    for place, run in runs:
        if not is_a_run(run):
            raise ScratchpadError(f"{place}: this is not a run, as the first one is.")
    ended = [(place, run) for place, run in runs if isinstance(run.get("outputs"), dict)]
    calls = [
        each
        for each in ended
        if each[1].get("run_type") == "llm" or "generations" in each[1]["outputs"]
    ]
    roots = [each for each in ended if not each[1].get("parent_run_id")]
    threads: dict[str, list[list[AnyMessage]]] = {}
    for place, run in sorted(calls or roots, key=lambda each: str(each[1].get("start_time"))):
        try:
            given, thread = _messages_of(run), _thread_of(run)
        except (AttributeError, LookupError, TypeError):
            raise ScratchpadError(
                f"{place}: this run's messages are not where LangSmith puts them."
            ) from None
        places = [f"{place}, message {number}" for number in range(1, len(given) + 1)]
        if messages := as_messages(given, places):
            _join(threads.setdefault(thread, []), messages, run.get("start_time"))
    for thread, histories in threads.items():
        for number, history in enumerate(histories, 1):
            yield f"{thread}#{number}" if thread and number > 1 else thread, history


def _thread_of(run: Any) -> str:
    metadata = (run.get("extra") or {}).get("metadata") or run.get("metadata") or {}
    return str(next(filter(None, map(metadata.get, _THREAD_IDS)), ""))


def _messages_of(run: Any) -> list[Any]:
    inputs, outputs = run["inputs"], run["outputs"]
    if "messages" in outputs and run.get("run_type") != "llm":
        return list(outputs["messages"])
    shown = inputs.get("messages") or []
    shown = shown[0] if shown and isinstance(shown[0], list) else shown
    if generations := outputs.get("generations") or outputs.get("choices"):
        first = generations[0][0] if isinstance(generations[0], list) else generations[0]
        return [*shown, first["message"]] if shown else []
    return [*shown, outputs] if shown and "role" in outputs else []


def _join(histories: list[list[AnyMessage]], messages: list[AnyMessage], time: object) -> None:
    marks = list(map(_mark_of, messages[:-1]))
    for history in reversed(histories):
        tail = list(map(_mark_of, history[-2:]))
        ends = [at + 1 for at in range(len(marks)) if marks[max(at - 1, 0) : at + 1] == tail]
        if ends:
            history += _dated(messages[len(history) if len(history) in ends else ends[-1] :], time)
            return
    histories.append([*messages[:-2], *_dated(messages[-2:], time)])


def _mark_of(message: AnyMessage) -> tuple[Any, ...]:
    calls = [call["id"] for call in getattr(message, "tool_calls", ())]
    return (message.type, text_of(message).strip(), calls) if message.type != "tool" else ("tool",)


def _dated(messages: list[AnyMessage], time: object) -> list[AnyMessage]:
    for message in messages if time else ():
        if not stated_time(message):
            message.additional_kwargs["created_at"] = time
    return messages
