"""What stays in view, and at what price: `python -m benchmarks.recall FOLDER`.

Public data goes through a real `create_agent`. The model is scripted, so this measures what a model
would be shown, and not what it would make of it.
"""

import argparse
import re
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from tqdm import tqdm

from benchmarks import datasets, thread_of_work
from benchmarks.replay import CONDITIONS, replay
from benchmarks.tables import print_table
from langchain_scratchpad import Scratchpad, ScratchpadMiddleware
from langchain_scratchpad.testing import ScriptedChatModel

_CONTEXT_CHARS = 25


class Reader:
    """An agent that only takes down what it is shown."""

    def __init__(self, middleware: list[Any]) -> None:
        self._model = ScriptedChatModel(script=lambda _: "ok")
        self._agent = create_agent(self._model, middleware=middleware)

    def shown(self, question: str, history: Any = (), **state: Any) -> str:
        """Return the text of the request that a question leads to."""
        self._agent.invoke({"messages": [*history, HumanMessage(question)], **state})
        return _plain(" ".join(message.text for message in self._model.prompts.pop()))


def evidence_in_notes(folder: Path, **options: Any) -> float:
    """Return the mean share of a question's evidence that the pad's 2,000 tokens show."""
    reader, shares = Reader([ScratchpadMiddleware(**options)]), []
    for notes, questions in tqdm(list(datasets.locomo(folder)), unit="chat", leave=False):
        pad = Scratchpad()
        for note in notes:
            pad.add_note(note)
        state = pad.to_input()
        for question, evidence in questions:
            shown = reader.shown(question, **state)
            shares.append(statistics.mean(_plain(note) in shown for note in evidence))
    return statistics.mean(shares)


def shows_the_answer(case: datasets.ChatCase, shown: str) -> bool:
    """Tell whether the answer is shown, with the words before or after it in an evidence turn."""
    answer = _plain(case.answer)
    for turn in case.evidence:
        text = _plain(turn.text)
        for found in re.finditer(re.escape(answer), text):
            start, end = found.span()
            stretches = (
                text[max(start - _CONTEXT_CHARS, 0) : end],
                text[start : end + _CONTEXT_CHARS],
            )
            if any(len(each) > len(answer) + 10 and each in shown for each in stretches):
                return True
    return False


def _notes(folder: Path) -> None:
    from benchmarks.minilm import MiniLM

    conditions = {
        "The newest notes": {"placement": "system"},
        "By words": {"placement": "inline"},
        "By words and MiniLM": {"embeddings": MiniLM()},
    }
    rows = ([name, f"{evidence_in_notes(folder, **how):.1%}"] for name, how in conditions.items())
    print_table("LoCoMo turns as notes", ["", "Evidence shown"], rows)


def _chats(folder: Path) -> None:
    cases, rows = list(datasets.longmemeval(folder)), []
    for name, middleware in CONDITIONS.items():
        reader = Reader(middleware(4000))
        shown = [reader.shown(case.question, case.history) for case in tqdm(cases, leave=False)]
        found = sum(map(shows_the_answer, cases, shown))
        rows.append([name, f"{found} of {len(cases)}"])
    print_table("LongMemEval, 4,000 tokens", ["", "Answer's passage shown"], rows)


def _runs(folder: Path, name: str, tokens: int) -> None:
    runs, rows, whole_price = list(datasets.recorded_runs(folder, name)), [], 0.0
    for condition, middleware in CONDITIONS.items():
        each = [replay(run, middleware(tokens)) for run in tqdm(runs, unit="run", leave=False)]
        totals = sum(each, Counter())
        whole_price = whole_price or totals["price"]
        shown, price = totals["shown"] / totals["values"], totals["price"] / whole_price
        largest = max(run["largest"] for run in each)
        rows.append([condition, f"{shown:.1%}", f"{price:.2f}", f"{largest:,}"])
    header = ["", "Values shown", "Priced input", "Largest request"]
    print_table(f"{name}, {tokens:,} tokens", header, rows)


def _sessions(folder: Path, tokens: int = 16_000) -> None:
    sessions = [list(thread_of_work.with_todos(each)) for each in datasets.pi_sessions(folder)]
    columns = {}
    for name in tqdm(("The whole history", "A sliding trim", "`window=`"), leave=False):
        each = (thread_of_work.measure(one, CONDITIONS[name](tokens), tokens) for one in sessions)
        columns[name] = sum(each, Counter())
    rows = [
        [title, *(f"{each[name] / each[f'{name} wanted']:.1%}" for each in columns.values())]
        for name, title in thread_of_work.MEASURES.items()
    ]
    prices = [each["price"] for each in columns.values()]
    rows.append(["Priced input", *(f"{price / prices[0]:.2f}" for price in prices)])
    print_table(f"pi-sessions, {tokens:,} tokens", ["", *columns], rows)


def _plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def main() -> None:
    """Run the chosen parts."""
    parts = {
        "notes": _notes,
        "chats": _chats,
        "sessions": _sessions,
        "coding": lambda folder: _runs(folder, "mini-swe", 8000),
        "support": lambda folder: _runs(folder, "tau-airline", 1500),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=parts)
    args = parser.parse_args()
    for name in args.only or parts:
        parts[name](args.folder)


if __name__ == "__main__":
    main()
