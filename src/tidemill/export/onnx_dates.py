"""Reading dates in ONNX, in the forms of `readers/dates.py`. ONNX has no parser, so texts are cut at their marks."""

import re
from typing import Any

import numpy as np

from tidemill.export.onnx_arrays import Array, spaced
from tidemill.readers.spelling import Spelling

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_NAMES.split(), 1) for end in range(3, 10)}
_MONTH, _YEAR = rf"({'|'.join(_MONTHS)})\.?", r"(\d{4}|\d\d)"
_YEAR_FIRST, _NAME_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?", rf"{_MONTH} \d\d?,? \d{{4}}"
_DAY_FIRST = rf"\d\d?\.\d\d?\.{_YEAR}|\d\d?\.?[ -]{_MONTH}[ -]{_YEAR}"
_EITHER_FIRST = rf"\d\d?[-/]\d\d?[-/]{_YEAR}"
_TIME = r"((t|,? +)\d\d?:[0-5]\d(:[0-5]\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|gmt|[+-]\d\d:?(\d\d)?)?)?"
# How programs print a missing moment, in any case.
_NO_MOMENT = ("nat", "nan", "none", "null", "na", "n/a")
_START = "1970-01-01"


def seconds(texts: Array, spelling: Spelling, column: str) -> Array:
    """Since 1970, and NaN for a missing date. Any other text fails the run, in a node that names the column."""
    texts = texts.joined([_START])  # since an empty vector can't be lowered or cut
    gaps = [*map(re.escape, sorted(spelling.marks))]
    gaps += [f"(?i:{word})" for word in _NO_MOMENT if spelling.is_missing(word.title())]
    is_missing, texts = texts.matches(f" *({'|'.join(gaps)}) *"), texts.lower()
    forms = [_YEAR_FIRST, _NAME_FIRST, _DAY_FIRST] + [_EITHER_FIRST] * bool(spelling.date_order)
    has_form = texts.matches(f" *({'|'.join(forms)}){_TIME} *")
    moments, exists = _read(has_form.where(texts, _START), spelling)
    is_bad = ~(is_missing | (has_form & exists))
    # ONNX can't raise an error, but it refuses an index that is out of range.
    zero = texts.constant([0.0]).apply(
        "Gather", is_bad.astype(np.int64), name=f"A text in the column {column} is not a date"
    )
    return is_missing.where(np.nan, moments + zero).without_last()


def _read(texts: Array, spelling: Spelling) -> tuple[Any, Any]:
    """The seconds, and whether there is such a day and hour."""
    texts = texts.matches(r".*\dt\d.*").where(spaced(texts.fields("t", 2)), texts)
    start, *rest = texts.fields(":", 4)
    for mark in "-/.,":
        start = spaced(start.fields(mark, 3))
    first, second, third, hour = map(_number_or_month, start.words(4, "0"))

    month_first = [_NAME_FIRST] + [_EITHER_FIRST] * (spelling.date_order == "month-first")
    is_year_first = texts.matches(f" *{_YEAR_FIRST}.*")
    is_month_first = texts.matches(f" *({'|'.join(month_first)}).*")
    century = (third < 69.0).where(2000.0, (third < 100.0).where(1900.0, 0.0))
    year = is_year_first.where(first, third + century)
    month = is_month_first.where(first, second)
    day = is_year_first.where(third, is_month_first.where(second, first))
    hour = texts.matches(r".*\d ?[ap]m.*").where(hour % 12.0 + texts.matches(".*pm.*").where(12.0, 0.0), hour)

    days = _days_before(year, month) + day - 1.0
    exists = (month >= 1.0) & (month <= 12.0) & (day >= 1.0) & (days < _days_before(year, month + 1.0))
    clock = rest[0].then(":", rest[1], ":", rest[2])
    return days * 86400.0 + hour * 3600.0 + _seconds_after_hour(clock), exists & (hour < 24.0)


def _seconds_after_hour(text: Array) -> Any:
    """Of what follows the hour's colon, such as `30:15.5 pm +02:00`, less the offset."""
    clock, ahead = text.fields("+", 2)
    clock, behind = clock.fields("-", 2)
    for letter in "apzug":
        (clock,) = clock.fields(letter, 1)
    minute, second = clock.fields(":", 2)
    second, fraction = second.fields(",", 2)
    zone = ahead.then(behind)
    hours, minutes = map(_number, zone.fields(":", 2))
    offset = zone.matches(r"\d{4}.*").where(hours // 100.0 * 60.0 + hours % 100.0, hours * 60.0 + minutes)
    offset = text.matches(".*-.*").where(-offset, offset)
    return (_number(minute) - offset) * 60.0 + _number(second) + _number(fraction, "0.")


def _days_before(year: Any, month: Any) -> Any:
    """From 1970 to the start of a month, which may be the 13th. Years that begin in March end with the leap day."""
    year = year - (month < 3.0).astype(np.float64)
    leap_days = year // 4.0 - year // 100.0 + year // 400.0
    return 365.0 * year + leap_days + (153.0 * ((month + 9.0) % 12.0) + 2.0) // 5.0 - 719468.0


def _number(text: Array, before: str = "0") -> Any:
    """0 for an empty text."""
    return text.constant(before).then(text).words(1, "0")[0].astype(np.float64)


def _number_or_month(word: Array) -> Any:
    month = word.looked_up(_MONTHS, 0).astype(np.float64)
    return (month > 0.0).where("0", word).astype(np.float64) + month
