"""Whether to-dos, edited paths and replies are still in each request of a long conversation."""

from collections import Counter
from collections.abc import Iterator, Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from langchain_scratchpad._cli.ways import ModelCall, full_text
from langchain_scratchpad._text import unescape

_STEPS_PER_LIST = 60


def with_todos(session: Sequence[AnyMessage]) -> Iterator[AnyMessage]:
    """Add a scripted to-do list now and then, as the recorded agent had none."""
    steps = 0
    for message in session:
        if getattr(message, "tool_calls", None) and (steps := steps + 1) % _STEPS_PER_LIST == 1:
            items = (f"Check part {n} of round {steps} against the plan" for n in range(6))
            todos = [{"content": item, "status": "pending"} for item in items]
            call = {"name": "write_todos", "args": {"todos": todos}, "id": f"todos_{steps}"}
            yield AIMessage("", tool_calls=[call])
            yield ToolMessage(
                f"Updated todo list to {todos}", name=call["name"], tool_call_id=call["id"]
            )
        yield message


def count(call: ModelCall, wanted: Counter[str], shown: Counter[str]) -> None:
    """Add a call's open to-dos, edited paths and end-of-turn replies, and those shown whole."""
    text = _squeezed("\n".join(map(full_text, call.request.messages)))
    made = [
        each for message in call.history.messages for each in getattr(message, "tool_calls", [])
    ]
    lists = [each["args"]["todos"] for each in made if each["name"] == "write_todos"]
    paths = {each["args"].get("path", "") for each in made if each["name"] in ("edit", "write")}
    names = {
        "todos": [todo["content"] for todos in lists[-1:] for todo in todos],
        "paths": list(paths),
        "replies": [m.text for m in call.history.messages if m.type == "ai" and not m.tool_calls],
    }
    for measure, some in names.items():
        wanted[measure] += len(some)
        shown[measure] += sum(_squeezed(each) in text for each in some)


def _squeezed(text: str) -> str:
    """A quote is indented and escaped."""
    return "".join(unescape(text).split())
