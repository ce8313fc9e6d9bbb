"""How a tool's result that is too large is shown in part."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain, zip_longest

from langchain_core.messages import AnyMessage

from langchain_scratchpad._search.passages import break_after, break_before
from langchain_scratchpad._search.ranking import rank
from langchain_scratchpad._search.signals import troubles_in
from langchain_scratchpad._transcript import blocks
from langchain_scratchpad._transcript.metadata import is_the_pads
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import Stretch, joined


def clip(transcript: Transcript, position: int, cap: int, search_tool: str | None) -> AnyMessage:
    """Return a result's ends, its errors and what bears on the task, within `cap` tokens."""
    result = transcript.escaped(position)
    text, files = blocks.text_of(result), blocks.files_in(result)
    totals = list(accumulate(map(blocks.cost_of_file, files)))
    kept = files[: bisect_right(totals, cap // 2 if text else cap)]
    way_to_the_rest = ""
    if (
        search_tool
        and result.name not in transcript.pad_tools
        and not is_the_pads(result)
        and transcript.is_as_stored(position)
    ):
        number = transcript.number(position)
        way_to_the_rest = f' For all of it, ask {search_tool} for "message {number}".'
    notable = _notable(transcript, position, text)

    def with_chars(size: int) -> AnyMessage:
        shown = _shortened(text, size, notable, way_to_the_rest)
        if len(kept) < len(files):
            shown += f"\n[{len(files) - len(kept)} image(s) or file(s) are too large to show.]"
        return blocks.with_text(result, shown, kept)

    def is_too_large(size: int) -> bool:
        return blocks.cost_of(with_chars(size), transcript.count) > cap

    sizes = range(min(len(text), 8 * cap) + 1)
    return with_chars(max(bisect_left(sizes, True, key=is_too_large) - 1, 0))


def _notable(transcript: Transcript, position: int, text: str) -> list[Stretch]:
    """Return errors and passages on the task in turn, the best first.

    Only earlier messages and words decide, so that every later request has the same clip.
    """
    asked = transcript.question_before(position)
    task = "" if asked is None else blocks.text_of(transcript.messages[asked])
    hits = rank(task, [text]).best(POLICY.floor)
    passages = [(hit.start, hit.end) for hit in hits]
    return list(filter(None, chain(*zip_longest(troubles_in(text), passages))))


def _shortened(text: str, size: int, notable: Sequence[Stretch], way_to_the_rest: str) -> str:
    if not text:
        return "[This result is too large to show.]"
    if size >= len(text):
        return text
    stretches, left = [], size
    for start, end in notable:
        if size - left + end - start <= POLICY.clipped_middle * size:
            stretches.append((start, end))
            left -= end - start
    # Cut between words, as part of an id or a secret would be taken for something else.
    stretches.append((0, break_before(text, left // 2, left * 3 // 4)))
    stretches.append((break_after(text, len(text) - left // 4), len(text)))

    (_, shown_to), *others = joined(stretches)
    parts = [text[:shown_to]]
    for start, end in others:
        parts += [f"[{start - shown_to:,} characters are left out here.{way_to_the_rest}]"]
        parts += [text[start:end]]
        shown_to, way_to_the_rest = end, ""
    return "\n".join(parts)
