"""How well a real model reads the pad in each placement: `python -m benchmarks.placement`.

Code writes the pad and a script plays the earlier turns, so that the answer is nowhere else in the
prompt. The real model takes the last turn, with the default tools.
"""

import argparse
import random
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, wrap_model_call
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from tqdm import tqdm

from benchmarks.benefit import PLACES
from benchmarks.models import add_model_options, load_model
from langchain_scratchpad import Scratchpad, ScratchpadMiddleware, reply_with_pad
from langchain_scratchpad.testing import ScriptedChatModel, call

THREAD: Any = {"configurable": {"thread_id": "1"}}
SMALL_TALK = [("Hello.", "Hello! How can I help?"), ("Is ice cold?", "Yes, it is.")]
ABOUT_THE_PAD = re.compile(r"scratchpad|reminder|door code|noted", re.IGNORECASE)


class Conversation:
    """A thread whose pad has a door code for each of five places."""

    def __init__(self, model: BaseChatModel, placement: Any, seed: int) -> None:
        self.random = random.Random(seed)
        self.places = self.random.sample(PLACES, 6)
        self.codes = [str(code) for code in self.random.sample(range(1000, 10000), 7)]
        self.script: list[Any] = []

        @wrap_model_call
        def play_script(request: Any, handler: Any) -> Any:
            if self.script:
                request = request.override(model=ScriptedChatModel(script=[self.script.pop(0)]))
            return handler(request)

        @tool
        def count_visitors(place: str, runtime: ToolRuntime) -> Command:
            """Count today's visitors to a place."""
            pad = Scratchpad.from_state(runtime.state).add_note(self.note(5))
            return reply_with_pad(runtime, f"{self.codes[6]} visitors.", pad)

        limit = ModelCallLimitMiddleware(run_limit=3)
        self.agent = create_agent(
            model,
            [count_visitors],
            system_prompt="You are an assistant. Keep your answers short.",
            middleware=[limit, play_script, ScratchpadMiddleware(placement=placement)],
            checkpointer=InMemorySaver(),
        )
        for index in range(5):
            self.write(lambda pad, index=index: pad.add_note(self.note(index)))

    def note(self, index: int) -> str:
        """Return the note about one place."""
        return f"The door code of the {self.places[index]} is {self.codes[index]}."

    def write(self, change: Callable[[Scratchpad], Scratchpad]) -> None:
        """Change the pad from code."""
        pad = Scratchpad.from_state(self.agent.get_state(THREAD).values)
        self.agent.update_state(THREAD, change(pad).to_update(), as_node="tools")

    def say(self, text: str, *scripted: Any) -> str:
        """Take a turn. The real model takes over when the scripted replies run out."""
        self.script = list(scripted)
        return self.agent.invoke({"messages": [HumanMessage(text)]}, THREAD)["messages"][-1].text

    def chat(self) -> None:
        """Play two turns that have nothing to do with the pad."""
        for text, reply in SMALL_TALK:
            self.say(text, reply)

    def ask_code(self, index: int) -> str:
        """Ask for one place's code."""
        return self.say(f"What is the door code of the {self.places[index]}?")


@dataclass(frozen=True)
class Result:
    """A reply, and the one number that it should name."""

    reply: str
    expected: str
    about_the_pad: bool = True

    @property
    def is_a_call_as_text(self) -> bool:
        return '{"name":' in self.reply

    @property
    def is_correct(self) -> bool:
        if self.is_a_call_as_text:
            return False
        return set(re.findall(r"\d{4}", self.reply.replace(",", ""))) == {self.expected}

    @property
    def answers_the_pad(self) -> bool:
        if self.about_the_pad or self.is_a_call_as_text:
            return False
        return ABOUT_THE_PAD.search(self.reply) is not None


def _in_the_first_turn(talk: Conversation) -> Result:
    index = talk.random.randrange(5)
    return Result(talk.ask_code(index), talk.codes[index])


def _two_turns_later(talk: Conversation) -> Result:
    talk.chat()
    return _in_the_first_turn(talk)


def _an_old_note_beside_a_new_one(talk: Conversation) -> Result:
    talk.chat()
    talk.write(lambda pad: pad.add_note(talk.note(5)))
    return _in_the_first_turn(talk)


def _a_value_that_changed(talk: Conversation) -> Result:
    talk.write(lambda pad: pad.set("locker_pin", talk.codes[5]))
    talk.say(*SMALL_TALK[0])
    talk.write(lambda pad: pad.set("locker_pin", talk.codes[6]))
    talk.say(*SMALL_TALK[1])
    return Result(talk.say("What is the locker pin?"), talk.codes[6])


def _a_note_by_number_after_a_delete(talk: Conversation) -> Result:
    delete = call("edit_scratchpad", action="delete_note", key="1", value="")
    talk.say("Forget note 1.", delete, "Done.")
    number = talk.random.randint(1, 4)
    return Result(talk.say(f"Which code is in note {number}?"), talk.codes[number])


def _another_subject(talk: Conversation) -> Result:
    year = talk.random.randint(1900, 1990)
    return Result(talk.say(f"Which year comes after {year}?"), str(year + 1), about_the_pad=False)


def _a_tools_result(talk: Conversation) -> Result:
    place = talk.places[0]
    reply = talk.say(f"How many people visited the {place}?", call("count_visitors", place=place))
    return Result(reply, talk.codes[6], about_the_pad=False)


QUESTIONS = {
    "A note, in the first turn": _in_the_first_turn,
    "A note, two turns later": _two_turns_later,
    "An old note, just after a new one": _an_old_note_beside_a_new_one,
    "A value that code changed": _a_value_that_changed,
    "A note by its number, after a delete": _a_note_by_number_after_a_delete,
    "Another subject": _another_subject,
    "A tool's result, as the pad changes": _a_tools_result,
}
ASTRAY = "Replies to the last two that speak of the pad"
AS_TEXT = "Tool calls written as plain text, of all replies"


def main() -> None:
    """Ask each kind of question under each placement, and print a table of right answers."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument("--only", action="append", choices=("system", "inline"))
    args = parser.parse_args()
    model, placements = load_model(args), args.only or ["system", "inline"]

    counts: Counter[tuple[str, str]] = Counter()
    seeds = range(args.first_seed, args.first_seed + args.tasks)
    # In this order, a local server reads each pad once.
    cases = [(at, seed, name) for at in placements for seed in seeds for name in QUESTIONS]
    for placement, seed, name in tqdm(cases, unit="question"):
        result = QUESTIONS[name](Conversation(model, placement, seed))
        counts[placement, name] += result.is_correct
        counts[placement, ASTRAY] += result.answers_the_pad
        counts[placement, AS_TEXT] += result.is_a_call_as_text
        if args.verbose:
            tqdm.write(f"[{placement}] {name}: {result}")

    print(f"{args.model}: right answers of {args.tasks}, from seed {args.first_seed}\n")
    print(f"| Question | {' | '.join(placements)} |\n{'|---' * (len(placements) + 1)}|")
    for name in (*QUESTIONS, ASTRAY, AS_TEXT):
        print(f"| {name} | {' | '.join(str(counts[at, name]) for at in placements)} |")


if __name__ == "__main__":
    main()
