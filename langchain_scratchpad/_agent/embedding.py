"""What a model call will rank by meaning, so that it can be embedded first."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from langchain_core.messages import AnyMessage

from langchain_scratchpad._agent.placement import Source
from langchain_scratchpad._prompt.clipping import cost_of
from langchain_scratchpad._prompt.relevance import texts_to_rank
from langchain_scratchpad._prompt.transcript import is_question, query_of, read_sayings
from langchain_scratchpad._search.ranking import passage_texts


def to_embed(messages: Sequence[AnyMessage], source: Source) -> tuple[str, list[str]] | None:
    """Return a new question and the passages that it may bring back, if there are any.

    Later steps of the turn use the same vectors. A tool loop alone embeds nothing.
    """
    if source.placement != "inline" or not messages or not is_question(messages[-1]):
        return None
    entries, display = source.reminders.entries, source.reminders.display
    texts = []
    budget = display.max_tokens
    if source.window is not None:
        budget = min(budget or source.window.tokens, source.window.tokens // 8)
        if _exceeds((cost_of(each, display) for each in messages), source.window.tokens // 2):
            sayings = read_sayings(messages[:-1], source.window.pad_tools, display.redact)
            texts += [saying.text for saying in sayings]
    if budget and _exceeds((display.count(entry.text) for entry in entries.all), budget * 3 // 4):
        texts += texts_to_rank(entries, display.redact)
    query = query_of(messages[-1], display.redact)
    return (query, passage_texts(texts)) if texts and query.strip() else None


def _exceeds(costs: Iterable[int], limit: int) -> bool:
    return any(total > limit for total in accumulate(costs))
