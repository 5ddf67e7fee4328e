"""How values are written as text: missing marks, numbers, names, and what kind a column's values are."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tidemill.config.data import DateOrder
from tidemill.errors import InputError
from tidemill.readers.blocks import Kind
from tidemill.readers.dates import looks_like_date

_MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "?", "NaN", "nan", "NULL", "null", "\\N")
# These could be the name of a class, but never a number. They match in any case.
_NO_NUMBER = frozenset(
    {"na", "n/a", "n.a.", "nan", "-nan", "null", "none", "nil", "nat", "missing", "-", "--", "."}
)
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_GROUPING = {".": str.maketrans("", "", ", '\u2019"), ",": str.maketrans(",", ".", ". '\u2019")}
# An amount with a currency, a unit or an accountant's sign: meant as a number, though it can't be read as one.
_AMOUNT = re.compile(r"[-+(]?[$€£¥]? ?-?\d[\d.,]*(?:[-)%]| ?[$€£¥%]| [^\W\d]{1,4}|kg|[cmk]m)?")
_WHOLE = re.compile(r"[+-]?(?:0|[1-9]\d*)(?:[.,]0+)?|[+-]?\d(?:\.\d+)?[eE][+-](?:0\d|1[0-4])", re.ASCII)
_FEW_VALUES = 12


@dataclass(frozen=True)
class Spelling:
    decimal: str | None = None  # None while no value has shown it
    date_order: DateOrder | None = None
    missing: tuple[str, ...] | None = None

    @cached_property
    def marks(self) -> frozenset[str]:
        return frozenset(("", *(_MISSING if self.missing is None else self.missing)))

    @cached_property
    def missing_numbers(self) -> list[float]:
        """Marks such as -999, which also mean missing when they are written -999.0."""
        return [float(mark) for mark in self.marks if _NUMBER["."].fullmatch(mark) and "," not in mark]

    def is_missing(self, text: str) -> bool:
        """Whether stripped text stands for no number or date."""
        return text in self.marks or (self.missing is None and text.lower() in _NO_NUMBER)

    def number(self, text: str) -> float:
        """NaN if the value is missing, infinity if it is no number."""
        text, mark = _plain(text), self.decimal or "."
        if self.is_missing(text):
            return math.nan
        return float(text.translate(_GROUPING[mark])) if _NUMBER[mark].fullmatch(text) else math.inf

    def text(self, text: str) -> str:
        """A label or a category as it is stored: 1, +1 and 1.0 are one value, and a missing one is empty."""
        text = unicodedata.normalize("NFC", text.strip())
        if text in self.marks:
            return ""
        may_be_thousands = text.endswith(".000" if self.decimal == "," else ",000")
        if _WHOLE.fullmatch(text) and not may_be_thousands:
            if "e" not in text.lower():
                return re.split("[.,]", text)[0].lstrip("+") if text.strip("+-0.,") else "0"
            if float(text).is_integer():
                return str(int(float(text)))
        return text

    def kind(self, values: Iterable[str]) -> Kind:
        """A few odd values don't turn numbers into categories: they are bad rows, for the user to see."""
        counts = Counter(
            {text: n for text, n in Counter(values).items() if not self.is_missing(text.strip())}
        )
        total = counts.total()
        if not total:
            return "empty"
        numbers = {text: n for text, n in counts.items() if is_number(text)}
        odd = total - sum(numbers.values())
        has_fractions = any("." in text or "," in text for text in numbers)
        if odd <= 0.1 * total or odd == 1 < total / 3 or (has_fractions and 2 * odd < total):
            return "number"
        if sum(n for text, n in counts.items() if looks_like_date(text)) >= 0.8 * total:
            return "date"
        amounts = sum(is_number(text) or bool(_AMOUNT.fullmatch(_plain(text))) for text in counts)
        return "number" if amounts > max(_FEW_VALUES, 0.8 * len(counts)) else "category"


def is_number(text: str) -> bool:
    """Whether the text is a number, with either decimal mark."""
    text = _plain(text)
    return bool(_NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text))


def is_value(text: str) -> bool:
    return is_number(text) or looks_like_date(text)


def decimal_marks(values: Iterable[str]) -> tuple[str | None, str | None]:
    """The decimal mark that most of the values need, if any does, and a value such as 1,234 that fits both."""
    votes: Counter[str] = Counter()
    doubtful = None
    for text in values:
        if "," in text or "." in text:
            fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(_plain(text))]
            if len(fitting) == 1:
                votes[fitting[0]] += 1
            elif fitting and (doubtful is None or "," in text):
                doubtful = text.strip()
    return max(".,", key=votes.__getitem__) if votes else None, doubtful


def mark_of(name: str, values: Iterable[str], earlier: str | None) -> str | None:
    """The decimal mark of text in a typed table. Where 1,234 or 1.234 is all the evidence, earlier files decide."""
    shown, doubtful = decimal_marks(values)
    if shown or not doubtful:
        return shown
    if earlier == "," and "." in doubtful:
        raise InputError(
            f"{name}: the text {doubtful!r} could have decimals or thousands, since earlier files had decimal "
            "commas. Give that column as numbers, or for a file set data.decimal."
        )
    return earlier


def seems_grouped(column: set[str]) -> bool:
    """Whoever always writes three decimals writes 987.000 too, so 987 beside 1.234 and 5.678 speaks for thousands."""
    amounts = [text.strip().lstrip("+-") for text in column]
    marked = sum(bool(re.fullmatch(r"\d{1,3}[.,]\d{3}", text)) for text in amounts)
    return marked > 1 and any(re.fullmatch(r"[1-9]\d{0,2}", text) for text in amounts)


def number_text(value: float) -> str:
    """A number as a label or a category."""
    if value != value:
        return ""
    return str(int(value)) if float(value).is_integer() else str(value)


def name_key(name: str) -> str:
    """Column names match whatever their case and spacing. A first name's # may have been taken for a comment's."""
    return re.sub(r"^#|[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def spreadsheet_text(text: str) -> str:
    """The text with an apostrophe before it if a spreadsheet would run it as a formula. Numbers stay numbers."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text)
    return f"'{text}" if is_formula else text


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _plain(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")).strip()
