"""Repeated work with a real model: `python -m benchmarks.benefit --model ...`.

In each seeded task the model looks up three orders and is told two door codes. It decides what to
write down. Scripted lookups of other orders then fill the window. Each of five questions is asked
from that same point, so that no answer helps the next.
"""

import argparse
import json
import random
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.tools import tool
from tqdm import tqdm

from benchmarks.conditions import CONDITIONS, final_answer, make_agent, show
from benchmarks.models import add_model_options, load_model
from benchmarks.tables import print_table, share_with_interval
from langchain_scratchpad import Scratchpad

WINDOW = 700
SYSTEM = (
    "You are a warehouse assistant. If you do not have an order's details, call get_order "
    "yourself. Answer in one short sentence."
)
PLACES = ("garage", "library", "harbour", "attic", "bakery", "clinic", "studio", "cellar", "gym")
GOODS = ("desk lamps", "garden hoses", "paint rollers", "office chairs", "rain jackets", "kettles")


@dataclass(frozen=True)
class Question:
    """A question, and the four digits that answer it."""

    text: str
    answer: str
    order: str | None = None
    """The order whose lookup gave the answer. With none, the user told it."""


@dataclass(frozen=True)
class Task:
    """The model's turns, the scripted ones after them, and the questions."""

    orders: dict[str, str]
    turns: list[str]
    filler: list[AnyMessage]
    questions: list[Question]


def make_task(seed: int) -> Task:
    """Generate the task for `seed`."""
    rng = random.Random(seed)
    codes = map(str, rng.sample(range(1000, 10000), 100))
    names = (f"K{number}" for number in rng.sample(range(100, 1000), 100))
    orders, turns, questions = {}, [], []

    def new_order() -> tuple[str, str]:
        name, shelf = next(names), next(codes)
        record = {"order": name, "goods": rng.choice(GOODS), "boxes": rng.randint(2, 40)}
        orders[name] = json.dumps({**record, "shelf": shelf, "status": "packed"})
        return name, shelf

    for _ in range(3):
        name, shelf = new_order()
        turns.append(f"Look up the shelf of order {name}.")
        questions.append(Question(f"Get me the shelf of order {name}.", shelf, name))
    for place in rng.sample(PLACES, 2):
        code = next(codes)
        turns.append(f"The door code of the {place} is {code}.")
        questions.append(Question(f"What is the door code of the {place}?", code))
    rng.shuffle(turns)

    filler: list[AnyMessage] = []
    while count_tokens_approximately(filler) <= WINDOW:
        name, shelf = new_order()
        filler += [
            HumanMessage(f"Look up the shelf of order {name}."),
            AIMessage("", tool_calls=[{"name": "get_order", "args": {"order": name}, "id": name}]),
            ToolMessage(orders[name], name="get_order", tool_call_id=name),
            AIMessage(f"Order {name} is on shelf {shelf}."),
        ]
    return Task(orders, [f"{turn} I will need it later." for turn in turns], filler, questions)


def run_task(model: BaseChatModel, condition: str, task: Task, *, verbose: bool) -> Counter[str]:
    """Run one conversation and return its counts."""
    counts: Counter[str] = Counter()
    looked_up: list[str] = []

    @tool
    def get_order(order: str) -> str:
        """Look up an order in the warehouse."""
        looked_up.append(order)
        return task.orders.get(order, "There is no such order.")

    agent = make_agent(model, [get_order], SYSTEM, CONDITIONS[condition](WINDOW), counts)

    def take_turn(state: dict[str, Any], text: str) -> dict[str, Any]:
        after = agent.invoke({**state, "messages": [*state["messages"], HumanMessage(text)]})
        if verbose:
            show(condition, after["messages"][len(state["messages"]) :])
        return after

    state: dict[str, Any] = {"messages": []}
    for turn in task.turns:
        state = take_turn(state, turn)
    state["messages"] += task.filler
    done, written = set(looked_up), Scratchpad.from_state(state).to_text()

    for question in task.questions:
        looked_up.clear()
        reply = final_answer(take_turn(state, question.text)["messages"])
        numbers = set(re.findall(r"\d{4}", reply))
        is_right = numbers == {question.answer}  # Naming several codes is not an answer.
        kind = "told" if question.order is None else "order"
        counts[kind] += 1
        counts[f"{kind} right"] += is_right
        counts["wrong"] += bool(numbers) and not is_right
        counts["unanswered"] += not reply
        counts["written"] += question.answer in written
        counts["repeatable"] += question.order in done
        counts["repeated"] += question.order in done and question.order in looked_up
        counts["remembered"] += is_right and question.order not in looked_up
    return counts


def measure(model: BaseChatModel, condition: str, seeds: range, *, verbose: bool) -> list[str]:
    """Run every task under one condition, and return its row."""
    counts: Counter[str] = Counter()
    for seed in tqdm(seeds, desc=condition, leave=False, disable=None):
        counts.update(run_task(model, condition, make_task(seed), verbose=verbose))
    questions = counts["told"] + counts["order"]
    return [
        condition,
        share_with_interval(counts["told right"] + counts["order right"], questions),
        share_with_interval(counts["remembered"], questions),
        share_with_interval(counts["repeated"], counts["repeatable"]),
        f"{counts['told right']} of {counts['told']}",
        *(f"{counts[name]:,}" for name in ("wrong", "written", "unanswered", "calls", "tokens")),
    ]


def main() -> None:
    """Run every condition on the same tasks, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=CONDITIONS)
    add_model_options(parser)
    args = parser.parse_args()
    model = load_model(args)
    seeds = range(args.first_seed, args.first_seed + args.tasks)

    rows = [measure(model, name, seeds, verbose=args.verbose) for name in args.only or CONDITIONS]
    header = ["", "Right answers", "Right with no lookup", "Lookups repeated", "Door codes right"]
    header += ["Wrong numbers given", "Facts on the pad", "No answer", "Model calls", "Tokens"]
    print_table(args.model, header, rows)


if __name__ == "__main__":
    main()
