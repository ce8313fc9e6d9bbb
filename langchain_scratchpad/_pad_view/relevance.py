"""Which of a pad's entries bear on a question."""

from langchain_scratchpad._pad.entries import Entries, Entry
from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._search.ranking import rank
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._text.redaction import Redact

_FLOOR = 0.1  # The share of the best entry's score that another needs.


@by_text
def sameness(note: str) -> str:
    """Return what two notes have in common if one only repeats the other."""
    return " ".join(note.casefold().split()).rstrip(".")


def texts_to_rank(entries: Entries, redact: Redact | None) -> list[str]:
    """Return each entry's text as a model may see it, without a note's number."""
    visible = (entry.redacted(redact) for entry in entries.all)
    return [entry.value if entry.is_note else entry.text for entry in visible]


def relevant_entries(
    entries: Entries,
    query: str,
    redact: Redact | None,
    vectors: Vectors | None = None,
    *,
    lenient: bool = True,
) -> list[Entry]:
    """Return the entries that bear on a query, best first.

    Args:
        lenient: Take any match as bearing on it, for a budget that is spent in any case.
    """
    everything, ranking = entries.all, rank(query, texts_to_rank(entries, redact), vectors)
    ranking.bears |= lenient
    hits = ranking.best(_FLOOR)
    return [everything[position] for position in dict.fromkeys(hit.source for hit in hits)]
