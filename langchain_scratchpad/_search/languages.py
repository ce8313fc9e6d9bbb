"""What differs by language: the words that say nothing, and which stemmer a word needs."""

import functools
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable

import Stemmer  # type: ignore[import-not-found]
import stop_words  # type: ignore[import-untyped]

ENGLISH = "english"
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


@functools.cache
def stop_words_of(language: str) -> frozenset[str]:
    """Return the words of a language that say nothing of a subject."""
    if language == ENGLISH:
        return _ENGLISH_STOP_WORDS
    is_listed = language in stop_words.AVAILABLE_LANGUAGES
    listed = (word.casefold() for word in stop_words.get_stop_words(language)) if is_listed else ()
    short = (word for word in listed if len(word) <= _MAX_STOP_WORD_CHARS)
    return frozenset([*short, *_KEEPING_ON.get(language, "").split()]) - _SUBJECTS


def language_of_word(word: str, if_latin: str) -> str:
    """Return the language that a word's script stands for."""
    script = unicodedata.name(word[0], "").partition(" ")[0]
    return _BY_SCRIPT.get(script, if_latin)


def votes_for(words: Iterable[str]) -> Counter[str]:
    """Count the stop words of each language in the Latin script. English wins a tie."""
    distinct = set(words)
    return Counter({each: len(distinct & stop_words_of(each)) for each in (ENGLISH, *_LATIN)})


def stem(word: str, language: str) -> str:
    """Return what a word's forms have in common."""
    with _STEMMER_LOCK:  # A stemmer has state.
        return str(_stemmer(language).stemWord(word))


@functools.cache
def _stemmer(language: str) -> Stemmer.Stemmer:
    return Stemmer.Stemmer(language, 0)
