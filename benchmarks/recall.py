"""What stays in view, and at what price: `python -m benchmarks.recall FOLDER`.

Public data is replayed, or goes through a real `create_agent` with a scripted model.
So this measures what a model would be shown, and not what it would make of it.
"""

import argparse
import statistics
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from tqdm import tqdm

from benchmarks import conversations, datasets, long_chats, thread_of_work
from benchmarks.replay import WAYS, figures_of
from benchmarks.tables import print_table
from langchain_scratchpad import Scratchpad, ScratchpadMiddleware
from langchain_scratchpad._cli.ways import MEASURES
from langchain_scratchpad.testing import ScriptedChatModel


class Reader:
    """An agent that only takes down what it is shown."""

    def __init__(self, middleware: list[Any]) -> None:
        self._model = ScriptedChatModel(script=lambda _: "ok")
        self._agent = create_agent(self._model, middleware=middleware)

    def shown(self, question: str, **state: Any) -> str:
        """Return the text of the request that a question leads to."""
        self._agent.invoke({"messages": [HumanMessage(question)], **state})
        return long_chats.plain(" ".join(message.text for message in self._model.prompts.pop()))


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
            shares.append(statistics.mean(long_chats.plain(note) in shown for note in evidence))
    return statistics.mean(shares)


def _notes(folder: Path) -> None:
    from benchmarks.minilm import MiniLM

    conditions = {
        "The newest notes": {"placement": "system"},
        "By words": {"placement": "inline"},
        "By words and MiniLM": {"embeddings": MiniLM()},
    }
    rows = ([name, f"{evidence_in_notes(folder, **how):.1%}"] for name, how in conditions.items())
    print_table("LoCoMo turns as notes", ["", "Evidence shown"], rows)


def _chats(folder: Path, *, minilm: bool = False) -> None:
    from benchmarks.minilm import MiniLM

    cases = datasets.all_of_longmemeval(folder)
    middleware = [ScratchpadMiddleware(window=4000, embeddings=MiniLM() if minilm else None)]
    columns = {"Tuned on": (cases[::2], 1), "Kept aside": (cases[1::2], 1)}
    columns["Kept aside, after five live turns"] = cases[1::2], 6
    rows = {kind: [title] for kind, title in {**long_chats.KINDS, "": "All"}.items()}
    for some, turns in columns.values():
        requests = (long_chats.requests_for(case.messages, middleware, turns)[-1] for case in some)
        found = list(map(long_chats.has_the_evidence, tqdm(some, leave=False), requests))
        for kind, row in rows.items():
            of_it = [each for each, case in zip(found, some, strict=True) if kind in case.kind]
            row.append(f"{sum(of_it)} of {len(of_it)}")
    print_table("LongMemEval, 4,000 tokens: all the evidence shown", ["", *columns], rows.values())

    price = statistics.mean(map(long_chats.price_of_a_turn, cases[1:20:2]))
    print(f"Priced input of a turn, by words: {price:,.0f} tokens")


def _rules(folder: Path) -> None:
    cases, middleware = list(datasets.memorycode(folder)), [ScratchpadMiddleware(window=8000)]
    rows = []
    for name, some in {"Tuned on": cases[::2], "Kept aside": cases[1::2]}.items():
        shown = 0
        for case in some:
            request = long_chats.requests_for([*case.history, HumanMessage(case.task)], middleware)
            shown += long_chats.rules_shown(case, request[-1])
        rows.append([name, f"{shown} of {sum(len(case.rules) for case in some)}"])
    print_table("MemoryCode, 8,000 tokens", ["", "Rules shown in their latest form"], rows)


def _runs(folder: Path, name: str, tokens: int) -> None:
    runs = list(datasets.recorded_runs(folder, name))
    found = {title: figures_of(runs, way(tokens)) for title, way in tqdm(WAYS.items(), leave=False)}
    whole = found["The whole history"].price
    rows = [
        [title, f"{each.in_view('values'):.1%}", f"{each.price / whole:.2f}", f"{each.largest:,}"]
        for title, each in found.items()
    ]
    header = ["", "Values shown", "Priced input", "Largest request"]
    print_table(f"{name}, {tokens:,} tokens", header, rows)


def _sessions(folder: Path, tokens: int = 16_000) -> None:
    sessions = [list(thread_of_work.with_todos(each)) for each in datasets.pi_sessions(folder)]
    columns = {
        "A sliding trim, both": ("A sliding trim", sessions),
        "`window=`, tuned on": ("`window=`", sessions[1:]),
        "`window=`, kept aside": ("`window=`", sessions[:1]),
    }
    rows = []
    for title, (way, some) in tqdm(columns.items(), leave=False):
        wanted, shown = Counter(), Counter()
        count = partial(thread_of_work.count, wanted=wanted, shown=shown)
        found = figures_of(some, WAYS[way](tokens), count)
        shares = [*map(found.in_view, MEASURES), *(shown[each] / wanted[each] for each in wanted)]
        rows.append([title, *(f"{share:.1%}" for share in shares)])
    print_table(f"pi-sessions, {tokens:,} tokens", ["", *MEASURES, *wanted], rows)


def main() -> None:
    """Run the chosen parts."""
    parts = {
        "notes": _notes,
        "chats": _chats,
        "chats-minilm": lambda folder: _chats(folder, minilm=True),
        "rules": _rules,
        "conversations": conversations.report_recall,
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
