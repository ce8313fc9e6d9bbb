"""A real model's answers on LongMemEval: `python -m benchmarks.answers FOLDER --model ...`."""

import argparse
import re
from collections import Counter
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from tqdm import tqdm

from benchmarks import datasets
from benchmarks.conditions import CONDITIONS, final_answer, make_agent, show
from benchmarks.models import add_model_options, load_model
from benchmarks.tables import print_table, share_with_interval

WINDOW = 4000
_MAX_ANSWER_WORDS = 3  # A longer one is seldom given word for word.
_NUMBERS = "one two three four five six seven eight nine ten"
_FIGURES = {word: str(number) for number, word in enumerate(_NUMBERS.split(), 1)}
SYSTEM = "You are an assistant. Answer in one short sentence."


def evidence_alone(case: datasets.ChatCase) -> list[AnyMessage]:
    """Return the ceiling's history. The whole one would not fit a small model."""
    history: list[AnyMessage] = []
    for turn in case.evidence:
        is_users = isinstance(turn, HumanMessage)
        history += [turn, AIMessage("Noted.")] if is_users else [HumanMessage("Go on."), turn]
    return history


def is_right(reply: str, answer: str) -> bool:
    """Tell whether a reply has the answer's words in order, articles and punctuation aside."""

    def words(text: str) -> str:
        found = re.findall(r"\d+|[^\W\d]+", text.casefold().replace(",", ""))
        return " ".join(
            _FIGURES.get(word, word) for word in found if word not in ("a", "an", "the")
        )

    return f" {words(answer)} " in f" {words(reply)} "


def measure(
    model: BaseChatModel, condition: str, cases: list[datasets.ChatCase], *, verbose: bool
) -> list[str]:
    """Ask every question under one condition, and return its row."""
    counts: Counter[str] = Counter()
    agent = make_agent(model, [], SYSTEM, CONDITIONS[condition](WINDOW), counts)
    for case in tqdm(cases, desc=condition, leave=False, disable=None):
        history = evidence_alone(case) if condition == "ceiling" else case.history
        messages = agent.invoke({"messages": [*history, case.messages[-1]]})["messages"]
        reply = final_answer(messages)
        verdict = is_right(reply, case.answer)
        counts["unanswered"] += not reply
        counts["right"] += verdict
        if verbose:
            show(condition, messages[len(history) :])
            tqdm.write(f"[{condition}] {verdict}: the answer is {case.answer!r}")
    right = share_with_interval(counts["right"], len(cases))
    return [condition, right, *(f"{counts[name]:,}" for name in ("unanswered", "calls", "tokens"))]


def main() -> None:
    """Ask the questions under each condition, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=CONDITIONS)
    add_model_options(parser, seeded=False)
    args = parser.parse_args()
    model = load_model(args)
    aside = datasets.all_of_longmemeval(args.folder)[1::2]
    cases = [each for each in aside[::-1] if len(each.answer.split()) <= _MAX_ANSWER_WORDS][
        : args.tasks
    ]

    rows = [measure(model, name, cases, verbose=args.verbose) for name in args.only or CONDITIONS]
    print_table(args.model, ["", "Right answers", "No answer", "Model calls", "Tokens"], rows)


if __name__ == "__main__":
    main()
