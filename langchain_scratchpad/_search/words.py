"""Splits text into terms, whatever its case, accents, word forms or script."""

import functools
import re
import sys
import threading
import unicodedata

import Stemmer  # type: ignore[import-not-found]

# Latin, Greek and Cyrillic accents, and Hebrew and Arabic vowel points. Other combining marks,
# as in Thai, Devanagari or kana, make different words and stay.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c2\u064b-\u065f]")
_STROKED = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
)
# Thai, Lao, Tibetan, Myanmar, Khmer, kana, Han, and Hangul, whose particles join their words.
_UNSPACED = re.compile(
    "([\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+)"
)
_NOT_A_LETTER = re.compile(r"[^\w ]|_")
_MAX_WORD_CHARS = 64  # Anything longer is data, and is told apart by its start.
_ASCII_WORD = re.compile(rf"([a-z0-9]{{1,{_MAX_WORD_CHARS}}})[a-z0-9]*")

# English words that say nothing of a subject, and those with which people only keep a talk going.
_STOP_WORDS = frozenset(
    """
    a about after again all also am an and any are as at be because been before being both but by
    can could d did didn do does doesn doing don done each for from had has have having he her here
    hers him his how i if in into is isn it its just ll m many me more most much my no nor not of
    off on or other our ours out over own re s same she should so some such t than that the their
    theirs them then there these they this those to too up us ve very was wasn we were what when
    where which while who whom whose why will with would you your yours
    bye continue go good great hello hey hi now ok okay please really sure thank thanks yeah yes
    mention mentioned recall remember remind said say tell told
    """.split()  # noqa: SIM905
)
_STEMMER = Stemmer.Stemmer("english", 0)
_STEMMER_LOCK = threading.Lock()


def normalise(text: str) -> str:
    """Return `text` without case or accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_STROKED)


def words_of(text: str) -> list[str]:
    """Split into words and, in scripts without spaces, overlapping pairs of characters."""
    plain = normalise(text)
    if plain.isascii():
        return _ASCII_WORD.findall(plain)
    return _split(_NOT_A_LETTER.sub(_as_boundary, plain))


def fragments_of(query: str) -> list[str]:
    """Split as `words_of` does, but keep symbols, as in "c++" and "€"."""
    kept = (" " if unicodedata.category(char)[0] in "PZ" else char for char in normalise(query))
    return _split("".join(kept))


def terms_of(text: str) -> list[str]:
    """Return the stem of each word that says something."""
    return list(filter(None, map(term_of, words_of(text))))


@functools.lru_cache(maxsize=65_536)
def term_of(word: str) -> str:
    """Return a word's stem, or `""` for a stop word."""
    if word in _STOP_WORDS:
        return ""
    with _STEMMER_LOCK:  # A stemmer has state.
        return sys.intern(_STEMMER.stemWord(word))


def _split(spaced: str) -> list[str]:
    words: list[str] = []
    for index, run in enumerate(_UNSPACED.split(spaced)):
        if index % 2:
            words += [run[at : at + 2] for at in range(len(run) - 1 or 1)]
        else:
            words += [word[:_MAX_WORD_CHARS] for word in run.split()]
    return words


def _as_boundary(found: re.Match[str]) -> str:
    char = found[0]
    category = unicodedata.category(char)
    if category.startswith("M"):  # Part of its word, though `\w` leaves it out.
        return char
    return f" {char} " if category == "So" else " "  # An emoji is a word.
