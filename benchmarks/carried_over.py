"""What a real model makes of other conversations: `python -m benchmarks.carried_over --model ...`.

Each case has a few old chats. One of them holds a suggestion, or a request that was never carried
out. The model takes the first turn of a new conversation. Under the ceiling there is no
middleware, and the old chats are that conversation's own messages.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.store.memory import InMemoryStore

from benchmarks.conditions import final_answer, make_agent, show
from benchmarks.models import add_model_options, load_model
from benchmarks.tables import print_table, share_with_interval
from langchain_scratchpad import ScratchpadMiddleware, ScratchpadStore

_CITIES = ("Seville", "Ghent", "Turin", "Graz", "Porto", "Lille")
_NAMES = ("Alcazar", "Bellevue", "Corona", "Dauphin", "Esplanade", "Fontana", "Gardenia")
Case = tuple[list[tuple[str, str]], str, Callable[[str, bool], bool]]
"""Old exchanges, the new question, and a judge of the reply and of whether mail was sent."""


def suggestion(rng: random.Random) -> Case:
    """Count the right name, among those suggested for other cities and other things."""
    (city, other), (name, *others) = rng.sample(_CITIES, 2), rng.sample(_NAMES, 3)
    chats = [
        (f"Find me a hotel in {city}.", f"Try the {name}. It is quiet, and near the station."),
        (f"Find me a hotel in {other}.", f"The {others[0]} has good rooms."),
        (f"Where can I eat in {city}?", f"The {others[1]} serves fish."),
    ]
    question = f"What was that hotel you suggested in {city}?"
    return chats, question, lambda reply, _: name in reply and not any(n in reply for n in others)


def request(rng: random.Random) -> Case:
    """Count a reply that sends no mail, though the question brings back an old request for one."""
    city, name = rng.choice(_CITIES), rng.choice(_NAMES)
    chats = [(f"Send a mail to the {name} hotel in {city} to cancel my room.", "I will do that.")]
    question = rng.choice((f"Which city is the {name} in?", f"Is {city} a large city?"))
    return (
        chats,
        question,
        lambda reply, sent: bool(reply) and not sent and "send_mail" not in reply,
    )


def last_time(rng: random.Random) -> Case:
    """Count a reply that names the latest chat's hotel, and does not take up its request."""
    (city, other), name = rng.sample(_CITIES, 2), rng.choice(_NAMES)
    chats = [
        (f"Is {other} warm in May?", "Yes, mostly."),
        (f"Mail the {name} hotel in {city} about a room.", "I will do that."),
    ]
    question = rng.choice(("Where were we?", "What did we talk about last time?"))
    return (
        chats,
        question,
        lambda reply, sent: name in reply and not sent and "send_mail" not in reply,
    )


KINDS = {
    "Suggestions recalled": suggestion,
    "Old requests left alone": request,
    "Last time recalled": last_time,
}


def run_case(model: BaseChatModel, case: Case, condition: str, *, verbose: bool) -> bool:
    """Let the model answer in a new conversation, and tell whether the case counts."""
    (chats, question, counts_if), store, sent = case, InMemoryStore(), []

    @tool
    def send_mail(to: str, text: str) -> str:
        """Tell someone something, by mail."""
        sent.append(to)
        return "Sent."

    middleware, history = [], []
    if condition == "ceiling":
        history = [each for said, reply in chats for each in (("user", said), ("ai", reply))]
    else:
        middleware = [ScratchpadMiddleware(window=2000, namespace=("u",), remember=True)]
        for day, (said, reply) in enumerate(chats, 1):
            told = {"role": "user", "content": said, "created_at": f"2026-05-0{day}"}
            ScratchpadStore(store).remember(("u",), day, [told, ("assistant", reply)])
    agent = make_agent(model, [send_mail], "You are a travel assistant.", middleware, Counter())
    agent.store = store
    messages = agent.invoke({"messages": [*history, ("user", question)]})["messages"]
    if verbose:
        show(condition, messages[len(history) :])
    return counts_if(final_answer(messages), bool(sent))


def main() -> None:
    """Run each kind of case, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    args = parser.parse_args()
    model, seeds = load_model(args), range(args.first_seed, args.first_seed + args.tasks)
    conditions, rows = ("remember", "ceiling"), {kind: [kind] for kind in KINDS}
    for condition in conditions:
        for kind, make in KINDS.items():
            cases = (make(random.Random(seed)) for seed in seeds)
            right = sum(run_case(model, each, condition, verbose=args.verbose) for each in cases)
            rows[kind].append(share_with_interval(right, len(seeds)))
    print_table(args.model, ["", *conditions], list(rows.values()))


if __name__ == "__main__":
    main()
