"""Reads which days a question asks about."""

import calendar
import functools
import re
from collections.abc import Sequence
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
# The library also takes "we", "sat" and "may" for dates.
_SURELY_A_DATE = re.compile(r"\w{4}|\d|[^ -~]|^(?:in|im|en) ", re.IGNORECASE)
_HALF_A_WEEK = timedelta(days=3)


@functools.lru_cache(maxsize=256)
def days_in(question: str, language: str, today: date) -> Sequence[tuple[date, date]]:
    """Return the first and the last day of each stretch of time that a question names."""
    if len(question) > _MAX_QUESTION_CHARS:
        return ()
    from dateparser.date import DateDataParser  # It takes 0.2 s, which most threads never need.
    from dateparser.search import search_dates

    in_script = (code for code, letters in _SCRIPTS.items() if re.search(letters, question))
    codes = [next(in_script, _CODES.get(language, "en"))]
    noon = datetime(today.year, today.month, today.day, 12)
    settings = {"RELATIVE_BASE": noon, "PREFER_DATES_FROM": "past"}
    try:
        found = search_dates(question, codes, settings) or []
        parser = DateDataParser(codes, settings=settings)
        return [
            _stretch(moment.date(), parser.get_date_data(phrase).period)
            for phrase, moment in found
            if _SURELY_A_DATE.search(phrase)
        ]
    except (ArithmeticError, LookupError, ValueError):  # Such as "9999999 years ago".
        return ()


def _stretch(day: date, period: str | None) -> tuple[date, date]:
    if period == "year":
        return day.replace(month=1, day=1), day.replace(month=12, day=31)
    if period == "month":
        return day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1])
    if period == "week":
        monday = day - timedelta(days=day.weekday())
        return min(monday, day - _HALF_A_WEEK), max(monday + 2 * _HALF_A_WEEK, day + _HALF_A_WEEK)
    return day, day
