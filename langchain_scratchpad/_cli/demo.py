"""What a window keeps of a long chat, and an agent that is run without and then with a pad."""

import argparse
import re
from collections.abc import Callable, Generator, Iterator
from textwrap import indent
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelRequest,
    ModelResponse,
    wrap_model_call,
)
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.tools import tool

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._middleware.middleware import ScratchpadMiddleware
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._window.window import Window
from langchain_scratchpad.testing import ScriptedChatModel, call

_DIAMETERS_KM = {"Io": 3643, "Europa": 3122, "Ganymede": 5268, "Callisto": 4821}
_QUESTION = f"Which of these moons is the widest: {', '.join(_DIAMETERS_KM)}?"
_RULE = "Always give masses in kilograms."
_FACT = "Our probe carries 340 kg of fuel."
_LATER_QUESTION = "How much fuel do we have?"
_WINDOW = 600
_EXPLAINED_LINES = 19
_STEPS_KEPT = 2
_MAX_STEPS = 12


@tool
def search(moon: str) -> str:
    """Look up the diameter of one moon."""
    for name, diameter in _DIAMETERS_KM.items():
        if name.lower() in moon.lower():
            return f"{name} is {diameter} km wide."
    return "Nothing found. Search for one moon by name."


@wrap_model_call
def _trim(
    request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
) -> ModelResponse[Any]:
    """Keep the question and the last few steps, as a full context window would."""
    messages = request.messages
    steps = [at for at, message in enumerate(messages) if isinstance(message, AIMessage)]
    if len(steps) > _STEPS_KEPT:
        messages = [messages[0], *messages[steps[-_STEPS_KEPT] :]]
    return handler(request.override(messages=messages))


def _researcher(prompt: list[BaseMessage]) -> str | ToolCall:
    """Decide the scripted model's next step, from the prompt alone."""
    text = "\n".join(message.text for message in prompt)
    known = {name: int(km) for name, km in re.findall(r"(\w+) is (\d+) km", text)}
    if prompt[-1].name == "search" and "write_to_scratchpad" in text:
        return call("write_to_scratchpad", notes=prompt[-1].text)
    asked = re.findall(r"widest: (.*)\?", text)[0].split(", ")
    if unknown := [moon for moon in asked if moon not in known]:
        return call("search", moon=unknown[0])
    widest = max(known, key=known.__getitem__)
    return f"{widest}, at {known[widest]} km."


def run_demo(args: argparse.Namespace) -> Iterator[str]:
    """Show what a window recalls, and then run the agent without and with a pad."""
    if args.model is None:
        model: BaseChatModel = ScriptedChatModel(script=_researcher)
        yield "Model: scripted. It decides only from the prompt that it is handed, so it shows the"
        yield "plumbing, not a real model's skill. For a real one, pass --model provider:name."
    else:
        try:
            model = init_chat_model(args.model)
        except Exception as error:  # Each provider raises its own kind for a missing key.
            raise ScratchpadError(f"Cannot load the model {args.model!r}: {error}") from error
        yield f"Model: {args.model}"
    yield from _show_recall(None if args.model is None else model)
    yield f"Task: {_QUESTION}"
    yield f"History is trimmed to the last {_STEPS_KEPT} steps; a run stops after {_MAX_STEPS}."

    without = yield from _run("Without a scratchpad", model, [])
    with_pad = yield from _run("With a scratchpad", model, [ScratchpadMiddleware()])
    yield f"\nRepeated searches: {without} without the scratchpad, {with_pad} with it."


def _show_recall(model: BaseChatModel | None) -> Iterator[str]:
    """Report what a window brings back of a fact that nobody wrote down, and a model's answer."""
    history = [("user", _RULE), ("assistant", "Gladly."), ("user", _FACT), ("assistant", "Noted.")]
    for orbit in range(1, 101):
        history += [("user", f"Describe orbit {orbit}."), ("assistant", "Round and slow. " * 20)]
    history.append(("user", _LATER_QUESTION))
    window = Window(_WINDOW)
    plan = window.plan(history)
    quotes = [line for line in plan.messages[-1].text.splitlines() if line.startswith("[")]

    yield f"\nWindow({_WINDOW}).wrap(model) sends {len(plan.messages)} of {len(history)} messages."
    yield "The last has a recap, with a rule and a fact that nobody wrote down:"
    yield indent("\n".join([*quotes[:3], f"... and {len(quotes) - 3} more"]), "    ")
    yield f"  Asked now: {_LATER_QUESTION}"
    if model:
        yield f"  Answer: {_invoke(window.wrap(model), history).text}"
    yield "\nplan.explain(), which `langchain-scratchpad explain` prints for your own traces:"
    yield indent("\n".join([*plan.explain().splitlines()[:_EXPLAINED_LINES], "...", ""]), "    ")


def _invoke(runnable: Any, given: Any) -> Any:
    try:
        return runnable.invoke(given)
    except Exception as error:  # Each provider raises its own kind for a bad key or no network.
        raise ScratchpadError(f"The run failed: {type(error).__name__}: {error}") from error


def _run(title: str, model: BaseChatModel, extra: list[Any]) -> Generator[str, None, int]:
    """Report one run, and return how many searches it repeated."""
    middleware: list[Any] = [ModelCallLimitMiddleware(run_limit=_MAX_STEPS), _trim, *extra]
    agent = create_agent(
        model,
        [search],
        system_prompt="You are a researcher. Look up one moon at a time, then answer.",
        middleware=middleware,
    )
    yield f"\n{title}"
    state = _invoke(agent, {"messages": _QUESTION})

    searched: list[str] = []
    steps = [message for message in state["messages"] if isinstance(message, AIMessage)]
    for number, step in enumerate(steps[:_MAX_STEPS], 1):
        for each in step.tool_calls:
            argument = ", ".join(map(str, each["args"].values()))
            repeat = each["name"] == "search" and argument.lower() in searched
            if each["name"] == "search":
                searched.append(argument.lower())
            yield f"  {number:>2}. {each['name']}({argument}){'  <- repeat' if repeat else ''}"
        if not step.tool_calls:
            yield f"  {number:>2}. answer: {step.text}"
    if len(steps) > _MAX_STEPS:
        yield "      stopped with no answer"
    if extra:
        yield "\n" + (Scratchpad.from_state(state).to_text("Final pad") or "The pad is empty.")
    return len(searched) - len(set(searched))
