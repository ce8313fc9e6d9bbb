"""Splits text into terms, whatever its case, accents, word forms or script."""

import functools
import re
import sys
import threading
import unicodedata
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import Stemmer  # type: ignore[import-not-found]
import stop_words  # type: ignore[import-untyped]

from langchain_scratchpad._text import by_text, normalised

ENGLISH = "english"
TERM_TYPE = "I"  # 32 bits, as `array` and numpy both name them.
_ONLY_LETTERS = 1  # The bit of a term that says that its stem has no digit or mark.

# English words that say nothing of a subject, and those with which people only keep a talk going.
_ENGLISH_STOP_WORDS = frozenset(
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
_KEEPING_ON = {
    "chinese": "好的 明白 继续 繼續 谢谢 謝謝 没问题 你好 什么 怎么 告诉 请 吗 呢 嗯 行 啊",
    "dutch": "oke oké prima goed verder doorgaan ga dank bedankt graag",
    "french": "ok oui d accord merci continue continuez vas allez bien bonjour plaît",
    "german": "ok okay gut bitte danke mach weiter weitermachen hallo klar",
    "italian": "ok sì va bene vai avanti continua grazie ciao pure",
    "japanese": "はい 続けて 続き 了解 お願いします お願い ありがとう わかりました ください",
    "korean": "네 좋아 좋아요 계속 계속해 해줘 하세요 알겠어 주세요 감사합니다",
    "portuguese": "ok sim certo continue continua pode continuar obrigado obrigada olá",
    "russian": "ок хорошо ладно продолжай продолжайте давай дальше спасибо пожалуйста привет",
    "spanish": "ok sí vale sigue continúa adelante acuerdo gracias favor hola",
}
# The lists have these too, but people ask about them.
_SUBJECTS = frozenset(
    """
    nom mot état pièce lugar valor dia día días hora ano nome casa vita anno
    имя год года день лет люди жизнь время мира
    """.split()  # noqa: SIM905
)
# A script tells its language well enough for a stemmer. The Latin one does not.
_BY_SCRIPT = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}
_LATIN = sorted(
    set(Stemmer.algorithms()).intersection(stop_words.AVAILABLE_LANGUAGES)
    - {*_BY_SCRIPT.values(), "persian", ENGLISH}
)
_MAX_STOP_WORD_CHARS = 5  # The lists' longer words are too often ones such as "work".
_STEMMER_LOCK = threading.Lock()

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
_MAX_KNOWN_WORDS = 65_536
_HAN = re.compile("[\u3400-\u9fff\U00020000-\U0003ffff]")
_TWO_KANA = re.compile("[\u3040-\u309f]{2}")
_NOUN_AND_PARTICLE = re.compile("[\uac00-\ud7af][은는이가을를의도]")
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w*")  # "La Paz" is no sign of Spanish.
_SURE_LEAD = 2  # In stop words, of one language over English.
_SAMPLED_TEXTS, _SAMPLED_CHARS = 8, 300


@functools.cache
def stop_words_of(language: str) -> frozenset[str]:
    """Return a language's stop words."""
    if language == ENGLISH:
        return _ENGLISH_STOP_WORDS
    is_listed = language in stop_words.AVAILABLE_LANGUAGES
    listed = (word.casefold() for word in stop_words.get_stop_words(language)) if is_listed else ()
    short = (word for word in listed if len(word) <= _MAX_STOP_WORD_CHARS)
    return frozenset([*short, *_KEEPING_ON.get(language, "").split()]) - _SUBJECTS


def _votes_for(words: Iterable[str]) -> Counter[str]:
    """Count the stop words of each language in the Latin script. English wins a tie."""
    distinct = set(words)
    return Counter({each: len(distinct & stop_words_of(each)) for each in (ENGLISH, *_LATIN)})


@functools.cache
def _stemmer(language: str) -> Stemmer.Stemmer:
    return Stemmer.Stemmer(language, 0)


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


def terms_of(text: str, language: str = ENGLISH) -> "array[int]":
    """Return a term for each word that says something. `language` is that of Latin words.

    A term is the checksum of a stem, so that a ranking can scan all of them as one array.
    """
    return array(TERM_TYPE, b"".join(map(_terms_in(language).__getitem__, words_of(text))))


@by_text
def distinct_terms(text: str) -> frozenset[int]:
    """Return a text's terms, each once."""
    return frozenset(terms_of(text))


@by_text
def word_terms(text: str) -> frozenset[int]:
    """Return a text's terms that are only letters. Messages from one template share them."""
    return frozenset(term for term in terms_of(text) if term & _ONLY_LETTERS)


class _Terms(dict[str, bytes]):
    """By word, the bytes of its terms. Over a long text, this is much faster than `lru_cache`."""

    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, word: str) -> bytes:
        if not word.isascii() and _UNSPACED.match(word):  # A whole clause, which seldom recurs.
            return b"".join(map(_checksum, _unspaced_terms(word)))
        if len(word) > _MAX_WORD_CHARS:
            return self[word[:_MAX_WORD_CHARS]]
        if len(self) >= _MAX_KNOWN_WORDS:
            self.clear()
        return self.setdefault(word, b"".join(map(_checksum, _stems(word, self._language))))


_terms_in = functools.lru_cache(maxsize=4)(_Terms)


def _checksum(term: str) -> bytes:
    flag = _ONLY_LETTERS if term.isalpha() else 0
    return (zlib.crc32(term.encode()) & ~_ONLY_LETTERS | flag).to_bytes(4, sys.byteorder)


def language_of(query: str, texts: Sequence[str]) -> str:
    """Return the language of a query's Latin words. If it is too short, the latest texts tell."""
    votes = _votes_for(words_of(_NAME.sub("", _start_of(query))))
    (best, most), (_, second) = votes.most_common(2)
    if most - second < _SURE_LEAD:
        context = _votes_for(words_of(" ".join(map(_start_of, texts[-_SAMPLED_TEXTS:]))))
        if most - votes[ENGLISH] >= _SURE_LEAD:  # It is one of some related languages.
            return max((each for each in votes if votes[each] == most), key=context.__getitem__)
        votes.update(context)
        ((best, most),) = votes.most_common(1)
    return best if most - votes[ENGLISH] >= _SURE_LEAD else ENGLISH


def _start_of(text: str) -> str:
    """Return a text's first whole words. Part of a word could pass for a stop word."""
    return text if len(text) <= _SAMPLED_CHARS else text[:_SAMPLED_CHARS].rpartition(" ")[0]


def _stems(word: str, if_latin: str) -> set[str]:
    """Return a word's stems with and without accents, as people often leave them out."""
    language, plain = if_latin, word
    if not word.isascii():
        script = unicodedata.name(word[0], "").partition(" ")[0]
        language, plain = _BY_SCRIPT.get(script, if_latin), normalise(word)
    if not plain or not stop_words_of(language).isdisjoint((word, plain)):
        return set()
    forms = [plain] if language == ENGLISH else [word, plain]
    with _STEMMER_LOCK:  # A stemmer has state.
        return set(map(normalise, _stemmer(language).stemWords(forms)))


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
    """Return a language's stop words of several characters. One character may be in any word."""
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
