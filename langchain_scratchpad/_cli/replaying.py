"""`replay` and `explain`."""

import argparse
import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any
from warnings import warn

from tqdm import tqdm

from langchain_scratchpad._cli.sources import is_sqlite, is_url
from langchain_scratchpad._cli.threads import read_threads
from langchain_scratchpad._cli.traces import Conversation, files_in, read_conversations
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files.snapshot import as_path, write_atomically
from langchain_scratchpad._replay import report, ways
from langchain_scratchpad._replay.calls import REACH, calls_in, replay, split
from langchain_scratchpad._replay.figures import Figures, Needs
from langchain_scratchpad._replay.page import Page
from langchain_scratchpad._text.measure import estimate_tokens
from langchain_scratchpad._transcript.blocks import cost_of
from langchain_scratchpad._window.finding import where_is

Say = Callable[[str], None]
_NOT_EXACT = (
    f"To save time, quotes were chosen from at most {REACH:,} tokens of each history. "
    "A real window reaches further back. --exact does too."
)


def run_replay(args: argparse.Namespace, say: Say, complain: Say) -> None:
    """Compare each size with a trim and with the whole history."""
    output = args.html and as_path(args.html)
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise ScratchpadError(f"Name the page NAME.html, not {output.name}.")
    inputs = [] if is_url(args.source) or not output else files_in(args.source)
    if output and output.exists() and any(map(output.samefile, inputs)):
        raise ScratchpadError(
            f"{args.html} is one of the files to read. Give the page another name."
        )
    conversations = _read(args, complain)
    largest = max(
        sum(cost_of(m, estimate_tokens) for m in split(each.messages)[1]) for each in conversations
    )
    sizes = report.in_order(args.window or report.sizes_for(largest))
    compared: dict[str, ways.Way] = {report.WHOLE: ways.whole_history}
    for size in sizes:
        compared |= {} if size == "auto" else {f"trim to {size}": ways.trim(size)}
        compared[f"window={size}"] = ways.window(size)

    calls = sum(len(calls_in(each.messages)) for each in conversations)
    figures: dict[str, Figures] = defaultdict(Figures)
    page = Page()
    with _progress(None, calls * len(sizes)) as bar:
        for name, messages, _, tools in conversations:
            needs, added = Needs(messages, name), tools + (args.system_tokens or 0)
            if output:
                page.start(name, messages, added)
            for title, way in compared.items():
                for call in replay(messages, way, exact=args.exact, system_tokens=added):
                    figures[title].add(call, needs)
                    bar.update(call.request.plan is not None)
                    if output:
                        page.add(title, call)

    found = report.summary({"conversations": len(conversations), "calls": calls}, figures, sizes)
    found["system_tokens"] = args.system_tokens
    if args.system_tokens is None and (lacking := _what_they_lack(conversations)):
        found["warning"] = (
            f"The price leaves out {lacking}, so real prices are nearer to 1. "
            "Add those tokens with --system-tokens."
        )
    if largest > REACH and not args.exact:
        found["note"] = _NOT_EXACT
    say(json.dumps(found, indent=2) if args.json else report.as_text(found))
    if output:
        write_atomically(output, page.to_html(found).encode())


def run_explain(args: argparse.Namespace, say: Say, complain: Say) -> None:
    """Print the plan for one call, or say what became of a text."""
    if args.find is not None and not args.find.strip():
        raise ScratchpadError("--find is empty. Give the text to look for.")
    conversations = _read(args, complain)
    if len(conversations) > 1:
        names = ", ".join(repr(each.name) for each in conversations[:3])
        raise ScratchpadError(
            f"{args.source} has {len(conversations)} conversations, such as {names}. "
            "Give one of those names after it."
        )
    ((name, messages, _, tools),) = conversations
    calls = len(calls_in(messages))
    if (number := args.call or calls) > calls:
        raise ScratchpadError(f"There is no call {number}. This conversation has {calls}.")
    added = tools + (args.system_tokens or 0)
    replayed = replay(messages, ways.window(args.window), system_tokens=added)
    # A plan carries on from those before it.
    ((_, call),) = deque(zip(_progress(range(number), number), replayed, strict=False), 1)
    plan = call.request.plan
    assert plan is not None
    say(f"Call {number} of {calls} in {name!r}. Messages count from 1, after any system prompt.")
    say(f"With the system prompt and tools, it is sent {call.sent:,} tokens.\n")
    say(plan.explain() if args.find is None else where_is(args.find, plan, *split(messages)))


def _what_they_lack(conversations: list[Conversation]) -> str:
    """Name the fixed part of a request that some conversations were recorded without."""
    counts = {
        "system prompt": sum(not split(each.messages)[0] for each in conversations),
        "tools": sum(
            not each.tool_tokens and any(message.type == "tool" for message in each.messages)
            for each in conversations
        ),
    }
    return " and ".join(f"the {what} of {n:,} conversation(s)" for what, n in counts.items() if n)


def _read(args: argparse.Namespace, complain: Say) -> list[Conversation]:
    """Return the conversations that have a model call. One bad file does not stop the others."""
    paths = [] if is_url(args.source) else files_in(args.source)
    if not paths or (len(paths) == 1 and paths[0].is_file() and is_sqlite(paths[0])):
        found = read_threads(
            str(paths[0]) if paths else args.source, args.thread, dict(args.scope), complain
        )
    elif args.scope:
        raise ScratchpadError(f"{args.source} is not a database, so it has no scopes.")
    else:
        read, errors = list[tuple[Path, Conversation]](), []
        for path in _progress(paths, len(paths), "file"):
            try:
                read += ((path, each) for each in read_conversations(path))
            except ScratchpadError as error:
                errors.append(error)
        found = _named_apart(read)
        for each in errors if found else errors[:-1]:
            complain(str(each))
        if not found:
            raise errors[-1]
        if args.thread is not None:
            some = ", ".join(repr(each.name) for each in found[:3])
            if not (found := [each for each in found if each.name == args.thread]):
                is_a_file = args.thread.lower().endswith((".json", ".jsonl", ".gz"))
                hint = "Put a pattern in quotes." if is_a_file else f"Some are {some}."
                raise ScratchpadError(f"There is no conversation {args.thread!r}. {hint}")
    called = [each for each in found if calls_in(each.messages)]
    cause = "no message is from a user or a tool"
    if not called:
        raise ScratchpadError(f"There is no model call to replay: {cause}.")
    if idle := [each.name for each in found if not calls_in(each.messages)]:
        left = f"{len(idle)} conversation(s), such as {idle[0]!r}, are left out: {cause}."
        warn(left, RuntimeWarning, 1)
    return called


def _named_apart(read: list[tuple[Path, Conversation]]) -> list[Conversation]:
    """Where names are the same, put before each what differs: its user, its file, its folder."""
    alike: dict[str, list[list[str]]] = defaultdict(list)
    for path, each in read:
        alike[each.name].append([each.user, *reversed(path.parts)])
    names = {}
    for name, origins in alike.items():
        labels = [name] * len(origins)
        for parts in zip_longest(*origins, fillvalue=""):
            if len(set(zip(parts, labels, strict=True))) > len(set(labels)):
                labels = ["/".join(filter(None, pair)) for pair in zip(parts, labels, strict=True)]
        names[name] = iter(labels)
    return [each._replace(name=next(names[each.name])) for _, each in read]


def _progress(items: Iterable[Any] | None, total: int, unit: str = "call") -> "tqdm[Any]":
    """Return a bar on standard error, which appears once the work has taken two seconds."""
    return tqdm(items, total=total, unit=unit, delay=2, mininterval=1, leave=False)
