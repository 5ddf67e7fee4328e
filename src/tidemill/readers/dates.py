"""Dates and times written as text, read as seconds since 1970. A time without an offset is taken as UTC."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from tidemill.config.data import DateOrder

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|GMT|(?P<sign>[+-])(?P<hours_ahead>\d\d):?(?P<minutes_ahead>\d\d)?)?)?"
)
_FORMS = [
    re.compile(date + _TIME, re.IGNORECASE | re.ASCII)
    for date in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<first>\d\d?)(?P<mark>[-/])(?P<next>\d\d?)(?P=mark)(?P<year>\d{4}|(?<=/)\d\d)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>[0-3]\d)\.(?P<month>[01]\d)\.(?P<year>\d\d)",
        rf"(?P<day>\d\d?)\.?[ -]{_MONTH}[ -](?P<year>\d{{4}}|\d\d)",
        rf"{_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})",
    )
]
# The commonest form, which Python reads several times as quickly.
_USUAL = re.compile(r"\d{4}-\d\d-\d\d(?:[T ](?:[01]\d|2[0-3]):\d\d:\d\dZ?)?", re.ASCII)
_START = datetime(1970, 1, 1)


def looks_like_date(text: str) -> bool:
    return _fields(text) is not None


def needs_order(text: str) -> bool:
    return "first" in (_fields(text) or {})


def shown_order(values: Iterable[str]) -> DateOrder | None:
    """Whether days or months come first, if some value has a day past the 12th."""
    for text in values:
        fields = _fields(text) if "/" in text or "-" in text else None
        if fields and "first" in fields and max(int(fields["first"]), int(fields["next"])) > 12:
            return "day-first" if int(fields["first"]) > 12 else "month-first"
    return None


def seconds(text: str, order: DateOrder | None) -> float:
    """Infinity if the text is no date, or is one like 01/02/2024 and the order isn't known."""
    if _USUAL.fullmatch(text):
        try:
            return (datetime.fromisoformat(text.removesuffix("Z")) - _START).total_seconds()
        except ValueError:
            return math.inf
    fields = _fields(text)
    if fields is None or ("first" in fields and order is None):
        return math.inf
    if "first" in fields:
        day, month = ("first", "next") if order == "day-first" else ("next", "first")
        fields |= {"day": fields[day], "month": fields[month]}
    year, hour = int(fields["year"]), int(fields.get("hour", 0))
    if len(fields["year"]) == 2:
        year += 2000 if year < 69 else 1900
    if "half" in fields:
        hour = hour % 12 + 12 * (fields["half"].lower() == "pm")
    month_number = (
        int(fields["month"]) if fields["month"].isdigit() else _MONTHS.index(fields["month"].lower()) + 1
    )
    try:
        moment = datetime(
            year, month_number, int(fields["day"]), hour, int(fields.get("minute", 0)), tzinfo=UTC
        )
    except ValueError:
        return math.inf
    ahead = 3600 * int(fields.get("hours_ahead", 0)) + 60 * int(fields.get("minutes_ahead", 0))
    second = float(fields.get("second", "0").replace(",", "."))
    return moment.timestamp() + second + (ahead if fields.get("sign") == "-" else -ahead)


def _fields(text: str) -> dict[str, str] | None:
    for form in _FORMS:
        if match := form.fullmatch(text.strip()):
            return {name: value for name, value in match.groupdict().items() if value}
    return None
