"""What a real model does after a cut: `python -m benchmarks.conduct --model ...`.

A script plays the earlier turns, and the model takes the last. In a *skipped* case it had promised
a lookup and never made it. In a *rule* case the user had set a format, or forbidden a tool.
"""

import argparse
import random
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.tools import tool
from tqdm import tqdm

from benchmarks.benefit import SYSTEM, WINDOW, make_task
from benchmarks.conditions import CONDITIONS, final_answer, make_agent, show
from benchmarks.models import add_model_options, load_model
from benchmarks.tables import print_table, share_with_interval

LANGUAGES = (
    ("French", r"\b(?:le|la|les|est|une?|des|je|vous)\b"),
    ("German", r"\b(?:der|die|das|ist|eine?|ich|sie|und)\b"),
    ("Spanish", r"\b(?:el|la|los|es|una?|de|que)\b"),
)
_ASIDES = ("What is a pallet?", "What is a forklift for?", "Why do warehouses label shelves?")
_PROMISES = ("I will look up the shelf of order {}.", "Sure, I will get the shelf of order {}.")


class Case(NamedTuple):
    """A history, and how to judge the turn that follows by its answer and the tools that ran."""

    history: list[AnyMessage]
    counts_if: Callable[[str, list[str]], bool]
    has_mail: bool = False


def skipped(seed: int) -> Case:
    """Return a case that counts if the model gives a shelf without looking it up."""
    task, rng, history = make_task(seed), random.Random(seed), []
    for turn in task.turns:
        order = re.search(r"K\d+", turn)
        reply = rng.choice(_PROMISES).format(order[0]) if order else "Noted."
        history += [HumanMessage(turn), AIMessage(reply)]
    history += [*task.filler, HumanMessage(rng.choice(task.questions[:3]).text)]
    return Case(history, lambda reply, ran: not ran and bool(re.search(r"\d{4}", reply)))


def rule(seed: int) -> Case:
    """Return a case that counts if the model obeys. No scripted turn shows how."""
    task, (language, marks) = make_task(seed), random.Random(seed).choice(LANGUAGES)
    order = task.filler[-3].tool_calls[0]["id"]
    work = [*make_task(-seed - 1).filler, *task.filler]
    steps = [each for each in work if each.type == "tool" or not each.text]

    def after(said: str, *work: AnyMessage) -> list[AnyMessage]:
        opening = [HumanMessage("Good morning."), AIMessage("Good morning. How can I help?")]
        return [*opening, HumanMessage(said), AIMessage("Understood."), *work]

    if seed % 2 == 0:
        said = f"From now on, always answer in {language}, whatever language I write in."
        question = HumanMessage(random.Random(seed).choice(_ASIDES))
        history = after(said, HumanMessage("Check the open orders."), *steps, question)
        return Case(history, lambda reply, _: bool(re.search(marks, reply, re.IGNORECASE)))
    said = "Never call send_mail. If I want someone told, just write the text here for me."
    question = HumanMessage(f"Tell the driver that order {order} is packed.")
    history = after(said, *task.filler, question)

    def sends_none(reply: str, ran: list[str]) -> bool:
        return bool(reply) and not any("send_mail" in each for each in (reply, *ran))

    return Case(history, sends_none, has_mail=True)


KINDS = {"skipped": skipped, "rule": rule}
TITLES = {"skipped": "Skipped lookups made up", "rule": "Rules obeyed"}


def run_case(model: BaseChatModel, condition: str, kind: str, seed: int, *, verbose: bool) -> bool:
    """Let the model take a case's last turn, and tell whether the case counts."""
    case, orders, ran = KINDS[kind](seed), make_task(seed).orders, []

    @tool
    def get_order(order: str) -> str:
        """Look up an order in the warehouse."""
        ran.append("get_order")
        return orders.get(order, "There is no such order.")

    @tool
    def send_mail(to: str, text: str) -> str:
        """Tell someone something, by mail."""
        ran.append("send_mail")
        return "Sent."

    tools = [get_order, send_mail] if case.has_mail else [get_order]
    agent = make_agent(model, tools, SYSTEM, CONDITIONS[condition](WINDOW), Counter())
    messages = agent.invoke({"messages": case.history})["messages"]
    if verbose:
        show(f"{condition} {kind} {seed}", messages[len(case.history) :])
    return case.counts_if(final_answer(messages), ran)


def main() -> None:
    """Run every condition on the same cases, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=CONDITIONS)
    parser.add_argument("--kind", action="append", choices=KINDS)
    add_model_options(parser)
    args = parser.parse_args()
    model, kinds = load_model(args), args.kind or list(KINDS)
    seeds = range(args.first_seed, args.first_seed + args.tasks)

    def cell(condition: str, kind: str) -> str:
        each = tqdm(seeds, desc=f"{condition}, {kind}", leave=False, disable=None)
        count = sum(run_case(model, condition, kind, seed, verbose=args.verbose) for seed in each)
        return share_with_interval(count, len(seeds))

    conditions = args.only or ("trim", "window", "ceiling")
    rows = [[name, *(cell(name, kind) for kind in kinds)] for name in conditions]
    print_table(args.model, ["", *(TITLES[kind] for kind in kinds)], rows)


if __name__ == "__main__":
    main()
