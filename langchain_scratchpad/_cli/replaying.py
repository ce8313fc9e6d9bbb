"""`replay` and `explain`."""

import argparse
import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any
from warnings import warn

from langchain_core.messages import AnyMessage
from tqdm import tqdm

from langchain_scratchpad._cli import report, ways
from langchain_scratchpad._cli.report import Figures, Needs, Page
from langchain_scratchpad._cli.sources import is_sqlite, is_url, read_threads
from langchain_scratchpad._cli.traces import Conversation, files_in, read_conversations
from langchain_scratchpad._cli.ways import REACH, calls_in, replay, split
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files import as_path, write_atomically
from langchain_scratchpad._messages.content import blocks_of, cost_of, text_of
from langchain_scratchpad._messages.reading import all_text_of
from langchain_scratchpad._text import estimate_tokens, lines
from langchain_scratchpad._window.plan import Plan, reason_for, row
from langchain_scratchpad._window.quotes import Quote, is_within
from langchain_scratchpad._window.scores import Scores

_MAX_PLACES = 20
_MARGIN_CHARS = 25
_THINKING = ("thinking", "reasoning")
_NEVER = "not shown in this form. Calls are quoted in brief, and thinking is never recalled"

Say = Callable[[str], None]
_NOT_EXACT = (
    f"To save time, quotes were chosen from at most {REACH:,} tokens of each history. "
    "A real window reaches further back. --exact does too."
)


def _where_is(
    text: str, plan: Plan, prompt: Sequence[AnyMessage], recorded: Sequence[AnyMessage]
) -> str:
    """Return each place of a text, whatever its case and spacing, with what became of it.

    Args:
        recorded: The whole conversation, of which the plan's history is the start.
    """
    forms = (form.split() for form in dict.fromkeys([text, json.dumps(text)[1:-1]]))
    pattern = re.compile(
        "|".join(r"\s+".join(map(re.escape, each)) for each in forms), re.IGNORECASE
    )
    places = sorted(_places(pattern, plan), key=lambda place: not place[1])
    later = [
        at
        for at in range(len(plan.transcript), len(recorded))
        if pattern.search(_all_in(recorded[at]))
    ]
    is_in_the_prompt = any(pattern.search(text_of(each)) for each in prompt)
    if not (places or later or is_in_the_prompt):
        return f"{text!r} is not in this conversation."
    is_shown = is_in_the_prompt or any(shown for _, shown, _ in places)
    more = len(places) - _MAX_PLACES
    return lines(
        f"{text!r} is {'' if is_shown else 'not '}in this request.",
        "It is in the system prompt, which is always sent." * is_in_the_prompt,
        *(said for _, _, said in sorted(places[:_MAX_PLACES])),
        f"It is in {more:,} more place(s)." * (more > 0),
        f"It comes after this call, first in message {later[0] + 1}." if later else "",
    )


def _places(pattern: re.Pattern[str], plan: Plan) -> Iterator[tuple[int, bool, str]]:
    """Yield each position, whether it is shown there, and its lines."""
    transcript, scores, seen = plan.transcript, Scores(plan.transcript, None), set()
    for event in transcript.events:
        matches = [Quote(event, *found.span(), "") for found in pattern.finditer(event.text)]
        if matches:
            seen.add(event.position)
            shown = ((each, why) for each in matches if (why := _why_shown(each, pattern, plan)))
            match, why = next(shown, (matches[0], ""))
            around = event.text[max(match.start - _MARGIN_CHARS, 0) : match.end + _MARGIN_CHARS]
            verdict = f"shown: {why}" if why else f"not shown: {_why_not(match, plan, scores)}"
            yield event.position, bool(why), row(event.position, event.speaker, around, verdict)
    is_anywhere = any(pattern.search(_all_in(each)) for each in plan.messages)
    for at, message in enumerate(transcript.messages):
        if at not in seen and (found := pattern.search(_all_in(message))):
            is_kept = is_anywhere and at in plan.positions and at not in plan.clips
            verdict = "shown: the message is kept whole" if is_kept else _NEVER
            yield at, is_kept, row(at, message.type, found[0], verdict)


def _all_in(message: AnyMessage) -> str:
    """Return a message's text, its thinking, and its calls as JSON."""
    thoughts = (str(block.get(name, "")) for block in blocks_of(message) for name in _THINKING)
    calls = getattr(message, "tool_calls", [])
    written = (
        f"{each['name']} {json.dumps(each['args'], ensure_ascii=False, default=str)}"
        for each in calls
    )
    return "\n".join([message.text, all_text_of(message), *thoughts, *written])


def _why_shown(match: Quote, pattern: re.Pattern[str], plan: Plan) -> str:
    at = match.event.position
    if at in plan.clips and pattern.search(text_of(plan.clips[at])):
        return "the result is clipped, and this part is kept"
    if at in plan.positions and at not in plan.clips:
        return "the message is kept whole"
    for reminder in plan.reminders:
        quotes = [each for each in reminder.quotes if each.event[:2] == match.event[:2]]
        if is_within(match, ((each.start, each.end) for each in quotes)):
            quote = next(each for each in quotes if _overlap(each, match))
            return f"it is quoted, because {reason_for(plan, quote, reminder)}"
    return ""


def _why_not(match: Quote, plan: Plan, scores: Scores) -> str:
    event = match.event
    fate = "it was clipped out of the result" if event.position in plan.clips else "it was cut"
    quotes = (quote for each in plan.reminders for quote in each.quotes)
    if any(quote.event[:2] == event[:2] for quote in quotes):
        fate += ", and only another part of the message is quoted"
    if any(_overlap(each, match) for each in plan.passed_over):
        return f"{fate}. It was next in line, but there was no room"
    if event.outdated:
        return f"{fate}, and the same call has run again since"
    asked = plan.transcript.question or 0
    if event.position > asked:
        return f"{fate}. Of this turn's earlier steps, only prose and one line for a call come back"
    for rank, quote in enumerate(scores.matches(), 1):
        if _overlap(quote, match):
            return f"{fate}. For message {asked + 1} it ranks at {rank:,}: too low to be quoted"
    return f"{fate}, and it has no telling word of message {asked + 1}. `embeddings=` may find it"


def _overlap(one: Quote, other: Quote) -> bool:
    return one.event[:2] == other.event[:2] and one.start < other.end and other.start < one.end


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
    say(plan.explain() if args.find is None else _where_is(args.find, plan, *split(messages)))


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
