"""Reads the public data sets. `docs/benchmarks.md` says where to get them."""

import gzip
import json
import re
from collections.abc import Iterator
from datetime import datetime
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
    kind: str
    asked_at: str

    @property
    def messages(self) -> list[AnyMessage]:
        """The history, and then the question with its time."""
        asked = HumanMessage(self.question, additional_kwargs={"created_at": self.asked_at})
        return [*self.history, asked]


class RulesCase(NamedTuple):
    """A long chat, a task, and the rules in force that name a literal."""

    history: list[AnyMessage]
    task: str

    rules: list[list[str]]
    """For each rule, the sentences of the user's that gave its latest form."""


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


def longmemeval(folder: Path, name: str = "longmemeval-s") -> Iterator[ChatCase]:
    """Yield each question, with its sessions joined into one dated history."""

    def iso(time: str) -> str:
        return datetime.strptime(time, "%Y/%m/%d (%a) %H:%M").isoformat()

    for case in _load(folder, name):
        history, evidence = [], []
        for session, time in zip(case["haystack_sessions"], case["haystack_dates"], strict=True):
            for turn in session:
                kind = HumanMessage if turn["role"] == "user" else AIMessage
                history.append(kind(turn["content"], additional_kwargs={"created_at": iso(time)}))
                if turn.get("has_answer"):
                    evidence.append(history[-1])
        asked = case["question"], str(case["answer"]), evidence, case["question_type"]
        yield ChatCase(history, *asked, iso(case["question_date"]))


def all_of_longmemeval(folder: Path) -> list[ChatCase]:
    """Return the questions of both files. Every second one is kept aside."""
    return [*longmemeval(folder), *longmemeval(folder, "longmemeval-s-other")]


def memorycode(folder: Path) -> Iterator[RulesCase]:
    """Yield each history with its first task. The mentor is the user."""
    for case in _load(folder, "memorycode"):
        mentor, mentee = case["context"]["mentor"], case["context"]["mentee"]
        speaker = re.compile(rf"^\W*({re.escape(mentor)}|{re.escape(mentee)})\W*:", re.MULTILINE)
        history, rules = [], {}
        for session, ids in zip(case["sessions"], case["instructions"], strict=True):
            _, *parts = speaker.split(session["text"])
            turns = zip(parts[::2], map(str.strip, parts[1::2]), strict=True)
            said = [(HumanMessage if who == mentor else AIMessage)(text) for who, text in turns]
            history += said
            sentences = [
                sentence
                for each in said
                if each.type == "human"
                for sentence in re.split(r"(?<=[.!?])\s+|\n", each.text)
            ]
            kinds = zip(session["type"], session["topic"], strict=True)
            topics = [topic for kind, topic in kinds if kind.startswith("instruction")]
            for topic, (number, _) in zip(topics, ids if topics else [], strict=True):
                literal = re.search(r"'([^']+)'", topic)
                pattern = literal and rf"(?<!\w){re.escape(literal[1])}(?!\w)"
                rules[number] = [each for each in sentences if pattern and re.search(pattern, each)]
        task = f"Write a {case['sessions'][-1]['history_eval_query'][0]}."
        yield RulesCase(history, task, list(filter(None, rules.values())))


def recorded_runs(folder: Path, name: str) -> Iterator[list[AnyMessage]]:
    """Yield the messages of each recorded run, starting with its system prompt."""
    for run in _load(folder, name):
        messages = run.get("traj") or run["messages"]
        roles = ("system", "user", "assistant", "tool")
        yield convert_to_messages(each for each in messages if each["role"] in roles)


def pi_sessions(folder: Path) -> Iterator[list[AnyMessage]]:
    """Yield each conversation, without aborted replies or calls that never got a result."""
    for entries in _load(folder, "pi-sessions"):
        recorded = [entry["message"] for entry in entries if entry["type"] == "message"]
        answered = {each["toolCallId"] for each in recorded if each["role"] == "toolResult"}
        messages = []
        for each in recorded:
            if message := _from_pi(each, answered):
                message.additional_kwargs["created_at"] = each["timestamp"] / 1000
                messages.append(message)
        yield messages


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
