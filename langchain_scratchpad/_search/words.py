"""Splits text into terms, whatever its case, accents, word forms or script."""

import functools
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain

from langchain_scratchpad._search.languages import (
    ENGLISH,
    language_of_word,
    stem,
    stop_words_of,
    votes_for,
)
from langchain_scratchpad._search.memo import by_text
from langchain_scratchpad._text.escape import normalised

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
_ASCII_WORDS = bytes(code if bytes([code]).isalnum() else 32 for code in range(256)).lower()
_TYPOGRAPHY = re.compile("[\u2010-\u2027]")  # Dashes, curly quotes and bullets.
_MAX_KNOWN_WORDS = 131_072
_HAN = re.compile("[\u3400-\u9fff\U00020000-\U0003ffff]")
_TWO_KANA = re.compile("[\u3040-\u309f]{2}")
_NOUN_AND_PARTICLE = re.compile("[\uac00-\ud7af][은는이가을를의도]")
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w*")  # "La Paz" is no sign of Spanish.
_SURE_LEAD = 2  # In stop words, of one language over English.
_SAMPLED_TEXTS, _SAMPLED_CHARS = 8, 300


def normalise(text: str) -> str:
    """Return `text` without case or accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", normalised("NFKD", text).casefold())
    return normalised("NFC", bare).translate(_STROKED)


def words_of(text: str) -> list[str]:
    """Split into words, without case. A run of a script without spaces stays whole."""
    if text.isascii() or (text := _TYPOGRAPHY.sub(" ", text)).isascii():
        return text.encode().translate(_ASCII_WORDS).decode().split()
    spaced = _NOT_A_LETTER.sub(_as_boundary, normalised("NFKC", text).casefold())
    return [word for run in _UNSPACED.split(spaced) for word in run.split()]


def fragments_of(query: str) -> list[str]:
    """Split into words that keep their symbols, as in "c++", and pairs of unspaced characters."""
    kept = (" " if unicodedata.category(char)[0] in "PZ" else char for char in normalise(query))
    return _split("".join(kept))


def terms_of(text: str, language: str = ENGLISH) -> list[str]:
    """Return the stem of each word that says something. `language` is that of Latin words."""
    return list(chain.from_iterable(map(_terms_in(language).__getitem__, words_of(text))))


@by_text
def distinct_terms(text: str) -> frozenset[str]:
    """Return a text's terms, each once."""
    return frozenset(terms_of(text))


class _Terms(dict[str, Sequence[str]]):
    """By word: its stem, or nothing for a stop word, or the terms of an unspaced run."""

    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, word: str) -> Sequence[str]:
        if not word.isascii() and _UNSPACED.match(word):
            return list(_unspaced_terms(word))
        if len(word) > _MAX_WORD_CHARS:
            return self[word[:_MAX_WORD_CHARS]]
        if len(self) >= _MAX_KNOWN_WORDS:
            self.clear()
        return self.setdefault(word, _stems(word, self._language))


_terms_in = functools.lru_cache(maxsize=4)(_Terms)


def language_of(query: str, texts: Sequence[str]) -> str:
    """Return the language of a query's Latin words. If it is too short, the latest texts tell."""
    votes = votes_for(words_of(_NAME.sub("", query[:_SAMPLED_CHARS])))
    (best, most), (_, second) = votes.most_common(2)
    if most - second < _SURE_LEAD:
        sample = " ".join(text[:_SAMPLED_CHARS] for text in texts[-_SAMPLED_TEXTS:])
        context = votes_for(words_of(sample))
        if most - votes[ENGLISH] >= _SURE_LEAD:  # It is one of some related languages.
            return max((each for each in votes if votes[each] == most), key=context.__getitem__)
        votes.update(context)
        ((best, most),) = votes.most_common(1)
    return best if most - votes[ENGLISH] >= _SURE_LEAD else ENGLISH


def _stems(word: str, if_latin: str) -> tuple[str, ...]:
    """A stemmer needs the accents, but people often leave them out. So there may be two stems."""
    language, plain = language_of_word(word, if_latin), normalise(word)
    if not plain or word in stop_words_of(language) or plain in stop_words_of(language):
        return ()
    forms = [plain] if language == ENGLISH else [word, plain]
    return tuple(dict.fromkeys(sys.intern(normalise(stem(each, language))) for each in forms))


def _is_a_stop_word(run: str) -> bool:
    return run in stop_words_of("korean") or run in stop_words_of("japanese")


def _unspaced_terms(run: str) -> Iterator[str]:
    """Yield pairs of characters, and each Han character, as many words are only one."""
    for part in () if _is_a_stop_word(run) else _unspaced_stop_words().split(run):
        pairs = (part[at : at + 2] for at in range(len(part) - 1 or 1))
        characters = _HAN.findall(part) if len(part) > 1 else ()
        for term in (*pairs, *characters):
            is_a_particle = len(term) == 1 < len(run) and not _HAN.match(term)
            if not stop_words_of("chinese").issuperset(term) and not is_a_particle:
                yield term
        if _NOUN_AND_PARTICLE.fullmatch(part) and not _is_a_stop_word(part[0]):
            yield part[0]


@functools.cache
def _unspaced_stop_words() -> re.Pattern[str]:
    """Return those of several characters. A single one may as well be part of a word."""
    words = {*stop_words_of("chinese"), *stop_words_of("japanese"), *stop_words_of("korean")}
    words = {word for word in words if not _TWO_KANA.fullmatch(word)}
    longest_first = sorted((word for word in words if len(word) > 1), key=lambda w: (-len(w), w))
    return re.compile("|".join(map(re.escape, longest_first)))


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
