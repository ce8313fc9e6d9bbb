"""Reads which days a question asks about."""

import calendar
import functools
import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta

_MAX_QUESTION_CHARS = 400
_CODES = {
    "dutch": "nl",
    "french": "fr",
    "german": "de",
    "italian": "it",
    "polish": "pl",
    "portuguese": "pt",
    "spanish": "es",
    "swedish": "sv",
    "turkish": "tr",
}
_SCRIPTS = {"ru": "[\u0400-\u04ff]", "ja": "[\u3040-\u30ff]", "zh": "[\u4e00-\u9fff]"}
_RUSSIAN_MONTHS = "январ феврал март апрел ма июн июл август сентябр октябр ноябр декабр".split()  # noqa: SIM905
# What the library misses or misreads, in words that it reads.
_REWORDED = {
    r"\b(?:the )?day before yesterday": "2 days ago",
    r"\ba couple of days ago": "2 days ago or 3 days ago",
    r"\b(?:a few|several) days ago": "2 days ago or 3 days ago or 4 days ago or 5 days ago",
    r"\b(?:last|the) weekend": "Saturday or Sunday",
    r"\b(?:last|early|late|since) May\b": "in May",
    r"(\d\d?)[月월] ?(\d\d?)[日号일]": r" on \1/\2 ",
    r"(?<!\d)(1[0-2]|[1-9])[月월]": lambda found: f" in {calendar.month_name[int(found[1])]} ",
    rf"\b({'|'.join(_RUSSIAN_MONTHS)})е\b": (  # noqa: RUF001
        lambda found: f" in {calendar.month_name[_RUSSIAN_MONTHS.index(found[1].lower()) + 1]} "
    ),
    "어제": " yesterday ",
    "지난 ?주|先週": " last week ",
    "지난 ?달|先月": " last month ",
}
_DAY_OF_LAST_WEEK = re.compile("上个?(?:周|星期)([一二三四五六日天])|先週の?([月火水木金土日])曜")
_DAY_OF_THE_MONTH = re.compile(r"\bon the (\d\d?)(?:st|nd|rd|th)(?= ?[?.,!]| about|$)")
_ORDINAL = re.compile(r"(?:on )?(?:the )?\d\d?(?:st|nd|rd|th)")
_RANGE = re.compile(r"\b(?:between|from)\b.+\b(?:and|to|until)\b", re.IGNORECASE)
_UNTIL_TODAY = re.compile(r"\b(?:since|the (?:last|past))\b", re.IGNORECASE)
# The library also takes "we", "sat" and "may" for dates.
_SURELY_A_DATE = re.compile(r"\w{4}|\d|[^ -~]|^(?:in|im|en) ", re.IGNORECASE)
_HALF_A_WEEK = timedelta(days=3)


@functools.lru_cache(maxsize=256)
def days_in(question: str, language: str, today: date) -> Sequence[tuple[date, date]]:
    """Return the first and the last day of each stretch of time that a question names."""
    if len(question) > _MAX_QUESTION_CHARS:
        return ()
    if day := _one_day(question, today):
        return [(day, day)]
    for phrase, reworded in _REWORDED.items():
        question = re.sub(phrase, reworded, question, flags=re.IGNORECASE)  # type: ignore[call-overload]
    in_script = (code for code, letters in _SCRIPTS.items() if re.search(letters, question))
    codes = {next(in_script, "en"), _CODES.get(language, "en")}
    try:
        found = [each for code in sorted(codes) for each in _stretches(question, code, today)]
    except (ArithmeticError, LookupError, ValueError):  # Such as "9999999 years ago".
        return ()
    if len(found) == 2 and _RANGE.search(question):
        return [(min(found)[0], max(found)[1])]
    return [(first, today) for first, _ in found] if _UNTIL_TODAY.search(question) else found


def _one_day(question: str, today: date) -> date | None:
    """Read "on the 12th", and the Chinese and Japanese for "Tuesday of last week"."""
    if found := _DAY_OF_LAST_WEEK.search(question):
        weekday = "一二三四五六日天".find(found[1]) if found[1] else "月火水木金土日".find(found[2])
        return today - timedelta(days=today.weekday() + 7 - min(weekday, 6))
    if found := _DAY_OF_THE_MONTH.search(question):
        days = (today - timedelta(days=back) for back in range(62))
        return next((day for day in days if day.day == int(found[1])), None)
    return None


def _stretches(question: str, code: str, today: date) -> Iterator[tuple[date, date]]:
    from dateparser.date import DateDataParser  # It takes 0.2 s, which most threads never need.
    from dateparser.search import search_dates

    noon = datetime(today.year, today.month, today.day, 12)
    settings = {"RELATIVE_BASE": noon, "PREFER_DATES_FROM": "past"}
    parser = DateDataParser([code], settings=settings)
    # Each part alone, or the library counts one date from another.
    for part in re.split(r" or | and | to | until | about |, (?!\d)", question):
        for phrase, moment in search_dates(part, [code], settings) or ():
            if _SURELY_A_DATE.search(phrase) and not _ORDINAL.fullmatch(phrase):
                yield _stretch(moment.date(), parser.get_date_data(phrase).period)


def _stretch(day: date, period: str | None) -> tuple[date, date]:
    if period == "year":
        return day.replace(month=1, day=1), day.replace(month=12, day=31)
    if period == "month":
        return day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1])
    if period == "week":
        monday = day - timedelta(days=day.weekday())
        return min(monday, day - _HALF_A_WEEK), max(monday + 2 * _HALF_A_WEEK, day + _HALF_A_WEEK)
    return day, day
