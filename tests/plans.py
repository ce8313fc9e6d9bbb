"""Builds histories, and reads what a plan has chosen without going by the reminder's wording."""

import random
from itertools import count

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

_IDS = count()


def small_talk(turns):
    for turn in range(turns):
        yield HumanMessage(f"Describe cloud number {turn}.")
        yield AIMessage("It drifts over the hills, grey and slow, and brings a little rain. " * 14)


def chatter(turns):
    """Small talk in which the user says more than a recap can hold."""
    for turn in range(turns):
        drift = "It drifts over the hills, grey and slow, and brings a little rain. "
        yield HumanMessage(f"Here is cloud number {turn}. {drift * 6}")
        yield AIMessage(drift * 8)


def said(text, reply="Noted."):
    return [HumanMessage(text), AIMessage(reply)]


def remarks(count):
    """Short messages of the user's, each on its own subject."""
    rng = random.Random(0)
    words = ("".join(rng.choices("bcdfgklmnprstvz", k=7)) for _ in range(count))
    return [each for word in words for each in said(f"The {word} arrived.")]


def step(tool, result, status="success", **args):
    """A call and its result."""
    call = {"name": tool, "args": args, "id": f"call_{next(_IDS):06}"}
    result = ToolMessage(result, name=tool, tool_call_id=call["id"], status=status)
    return [AIMessage("", tool_calls=[call]), result]


def reading(steps):
    """Work that needs nothing earlier, and gives nothing that a later call could need."""
    text = "Plain words, and nothing that a call could need. " * 20
    return [
        each
        for n in range(steps)
        for each in step("read", text, topic="abcdefgh"[n % 8] * (1 + n // 8))
    ]


def quotes(plan, *reasons):
    """The text of each quote that has one of these reasons, or any, in the order of choosing."""
    chosen = (quote for reminder in plan.reminders for quote in reminder.quotes)
    return [
        quote.event.text[quote.start : quote.end].strip()
        for quote in chosen
        if not reasons or quote.reason in reasons
    ]
