"""Reads the public data sets. `docs/benchmarks.md` says where to get them."""

import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)


class NotesCase(NamedTuple):
    """A chat's turns as notes, and each question with the notes that answer it."""

    notes: list[str]
    questions: list[tuple[str, list[str]]]


class ChatCase(NamedTuple):
    """A long chat, and a question on it."""

    history: list[AnyMessage]
    question: str
    answer: str
    evidence: list[AnyMessage]


class Timed(NamedTuple):
    """A message, and when it was sent."""

    message: AnyMessage
    seconds: float


def locomo(folder: Path) -> Iterator[NotesCase]:
    """Yield each chat, with its questions of categories 1 to 4 that name evidence."""
    for chat in _load(folder, "locomo10"):
        notes = {}
        for name, turns in chat["conversation"].items():
            if re.fullmatch(r"session_\d+", name):
                notes |= {turn["dia_id"]: f"{turn['speaker']}: {turn['text']}" for turn in turns}
        questions = []
        for asked in chat["qa"]:
            evidence = [notes[turn] for turn in asked["evidence"] if turn in notes]
            if evidence and asked["category"] <= 4:
                questions.append((asked["question"], evidence))
        yield NotesCase(list(notes.values()), questions)


def longmemeval(folder: Path) -> Iterator[ChatCase]:
    """Yield each question, with its sessions joined into one history."""
    for case in _load(folder, "longmemeval-s"):
        history, evidence = [], []
        for session in case["haystack_sessions"]:
            for turn in session:
                kind = HumanMessage if turn["role"] == "user" else AIMessage
                history.append(kind(turn["content"]))
                if turn.get("has_answer"):
                    evidence.append(history[-1])
        yield ChatCase(history, case["question"], str(case["answer"]), evidence)


def recorded_runs(folder: Path, name: str) -> Iterator[list[AnyMessage]]:
    """Yield the messages of each recorded run, starting with its system prompt."""
    for run in _load(folder, name):
        messages = run.get("traj") or run["messages"]
        roles = ("system", "user", "assistant", "tool")
        yield convert_to_messages(each for each in messages if each["role"] in roles)


def pi_sessions(folder: Path) -> Iterator[list[Timed]]:
    """Yield each conversation, without aborted replies or calls that never got a result."""
    for entries in _load(folder, "pi-sessions"):
        recorded = [entry["message"] for entry in entries if entry["type"] == "message"]
        answered = {each["toolCallId"] for each in recorded if each["role"] == "toolResult"}
        messages = ((_from_pi(each, answered), each["timestamp"] / 1000) for each in recorded)
        yield [Timed(message, seconds) for message, seconds in messages if message]


def _from_pi(recorded: dict[str, Any], answered: set[str]) -> AnyMessage | None:
    blocks = recorded.get("content", [])
    text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    if recorded["role"] == "toolResult":
        status = "error" if recorded["isError"] else "success"
        name, call_id = recorded["toolName"], recorded["toolCallId"]
        return ToolMessage(text, name=name, tool_call_id=call_id, status=status)
    calls = [
        {"name": block["name"], "args": block["arguments"], "id": block["id"]}
        for block in blocks
        if block["type"] == "toolCall" and block["id"] in answered
    ]
    if not text and not calls:
        return None
    return HumanMessage(text) if recorded["role"] == "user" else AIMessage(text, tool_calls=calls)


def _load(folder: Path, name: str) -> Any:
    return json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))
