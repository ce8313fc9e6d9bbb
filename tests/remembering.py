"""An assistant that remembers, whose replies are scripted as it goes."""

import json

from langchain.agents import create_agent
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from langchain_scratchpad import ScratchpadMiddleware, ScratchpadStore
from langchain_scratchpad.testing import ScriptedChatModel
from tests.helpers import text_of
from tests.stores import open_store, rows

U1 = ("users", "u1")
HOTEL = "Find me a hotel in Seville.", "Try the Alcazar."
WHICH_HOTEL = "What was that hotel you suggested?"


@tool
def book(place: str) -> str:
    """Book a place."""
    return f"Booked {place}, reference BK-77."


class Assistant:
    def __init__(
        self, store=None, *, saver=InMemorySaver, before=(), after=(), tools=(), **options
    ):
        self.store = store or InMemoryStore()
        self.pads, self.replies = ScratchpadStore(self.store), []
        self.model = ScriptedChatModel(script=self._reply)
        options = {"window": 2000, "remember": True, **options}
        ours = ScratchpadMiddleware(namespace=lambda runtime: runtime.context or U1, **options)
        self.graph = create_agent(
            self.model,
            [book, *tools],
            middleware=[*before, ours, *after],
            store=self.store,
            checkpointer=saver and saver(),
        )

    def _reply(self, prompt):
        reply = self.replies.pop(0) if self.replies else "ok"
        return reply() if callable(reply) else reply

    def say(self, thread, content, *replies, user=U1):
        """Take a turn, and return the text of its last request."""
        self.replies = list(replies)
        self.state = self.graph.invoke({"messages": content}, config(thread), context=user)
        return self.shown

    async def asay(self, thread, content, *replies):
        self.replies = list(replies)
        self.state = await self.graph.ainvoke({"messages": content}, config(thread))
        return self.shown

    @property
    def shown(self):
        return text_of(self.model.prompts[-1])

    @property
    def held(self):
        """All that the store holds, as text."""
        return json.dumps([item.value for item in rows(self.store)], ensure_ascii=False)

    @property
    def turns(self):
        """The texts of each stored turn, sorted."""
        items = (item for item in rows(self.store) if item.namespace[-1] == "turns")
        return sorted([line[1] for line in json.loads(item.value["json"])] for item in items)

    def said_by(self, user):
        """The user's stored messages, in order."""
        chats = (self.pads.get_conversation(user, each) for each in self.pads.conversations(user))
        return "".join(each.text for chat in chats for each in chat if each.type == "human")


class Faulty(InMemoryStore):
    """Fails every write, or only those whose namespace ends in `only`."""

    fault, only = None, ""

    def batch(self, ops):
        if self.fault and isinstance(ops[0], PutOp) and ops[0].namespace[-1].endswith(self.only):
            raise self.fault
        return super().batch(ops)


def having(*questions, **options):
    assistant = Assistant(**options)
    for question in questions:
        assistant.say("t", question, question.lower())
    return assistant


def asked(assistant):
    return "".join(turn[0] for turn in assistant.turns)


def config(thread):
    return {"configurable": {"thread_id": thread}} if thread else {}


def chat(url, name, turns):
    with open_store(url) as store:
        assistant = Assistant(store)
        for turn in range(turns):
            assistant.say(f"{name}-{turn % 3}", f"Parcel {name}x{turn} has arrived.")
            assistant.pads.remember(U1, "shared", [f"Ticket {name}."])
            assistant.pads.forget(U1, "shared")
