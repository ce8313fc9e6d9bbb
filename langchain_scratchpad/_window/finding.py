"""Where a text is in a conversation, and why a plan shows it or does not."""

import json
import re
from collections.abc import Iterator, Sequence

from langchain_core.messages import AnyMessage

from langchain_scratchpad._text.layout import lines
from langchain_scratchpad._transcript.blocks import blocks_of, text_of
from langchain_scratchpad._transcript.reading import all_text_of
from langchain_scratchpad._window.explain import reason_for, row
from langchain_scratchpad._window.plan import Plan
from langchain_scratchpad._window.quotes import Quote, is_within
from langchain_scratchpad._window.scores import Scores

_MAX_PLACES = 20
_MARGIN_CHARS = 25
_THINKING = ("thinking", "reasoning")
_NEVER = "not shown in this form. Calls are quoted in brief, and thinking is never recalled"


def where_is(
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
