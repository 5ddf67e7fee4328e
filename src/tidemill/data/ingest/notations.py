"""How a file writes each column: its unit, its words for true and false, and whether NA is a value."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

from tidemill.config.data import DataConfig
from tidemill.data.matches import Match
from tidemill.readers.amounts import is_currency
from tidemill.readers.blocks import PLAIN, Layout, Notation
from tidemill.readers.limits import COLUMNS_TO_JUDGE
from tidemill.readers.spelling import MISSING_MARKS, Spelling, unit_of
from tidemill.readers.truths import PAIRS

_VALUES_TO_JUDGE = 60


def notations_in(layout: Layout, found: Match, data: DataConfig, new: Collection[int]) -> dict[int, Notation]:
    """The notations, with what this file adds. The `new` columns have had no value before it."""
    columns, notations = found.columns, dict(found.columns.notations)
    spelling = Spelling(layout.guesses.get("decimal"), missing=data.missing)
    label = columns.targets if columns.task == "classification" and not columns.one_hot else ()
    texts = {*columns.of_kind("category"), *label}
    is_table = not (columns.shape or layout.sparse or layout.targets)
    for column, position in found.places.items():
        notation = notations.get(column, PLAIN)
        if column in new and is_table and (column < COLUMNS_TO_JUDGE or column in (*texts, *columns.targets)):
            notation = _with_unit(notation, layout.sample(position), spelling)
        if notation.unit == "%":
            notation = _with_shares(notation, layout.sample(position), spelling)
        if column in texts:
            values = set(map(str.strip, layout.sample(position)))
            if column in new and not (column in label and data.aliases):
                notation = notation._replace(truths=_truths(values - spelling.marks, column in label))
            # Among two-letter codes, NA is Namibia or North America.
            is_code = column in new and _are_codes(values) and (column not in label or "NA" in values)
            is_typed = layout.typed or position >= len(layout.names) - layout.folder_keys
            if data.missing is None:
                notation = _with_marks(
                    notation._replace(values=("NA",)) if is_code else notation, values, is_typed
                )
        notations[column] = notation._replace(optional=notation.optional or position in layout.optional)
    return notations


def _with_unit(notation: Notation, sample: Sequence[str], spelling: Spelling) -> Notation:
    spread = sample[:: len(sample) // _VALUES_TO_JUDGE + 1]
    values = [text for text in spread if not spelling.is_missing(text.strip())]
    units = Counter(unit for text in values if (unit := unit_of(text)) is not None)
    unit = max(filter(None, units), key=units.__getitem__, default="")
    if not unit:
        sizes = [abs(spelling.number(text)) for text in values]
        return notation._replace(fractions=max(sizes, default=0) <= 1 and any(size % 1 for size in sizes))
    # Beside plain numbers, a word may be a factor, as in 900 and 1.2 k.
    return notation._replace(unit=unit) if unit == "%" or is_currency(unit) or len(units) == 1 else notation


def _with_shares(notation: Notation, sample: Sequence[str], spelling: Spelling) -> Notation:
    amount = spelling.of_column(notation).amount
    sizes = (abs(amount(text)) for text in set(sample) if "%" in text)
    largest = max(filter(math.isfinite, sizes), default=0.0)
    return notation._replace(largest_share=largest) if largest > notation.bare_limit else notation


def _truths(values: set[str], is_label: bool) -> tuple[str, ...]:
    """A label keeps its spelling, since predictions show it. One letter alone could mean anything."""
    spelled = {text.lower(): text for text in sorted(values)}
    for pair in PAIRS[:-1]:
        if spelled and spelled.keys() <= set(pair):
            if pair == PAIRS[0] and not is_label:
                return ("False", "True")
            if len(values) == len(spelled) == 2:
                return tuple(spelled[word] for word in pair)
    return ()


def _are_codes(values: set[str]) -> bool:
    others = values - {"", "NA"}
    return len(others) > 1 and all(re.fullmatch("[A-Z]{2}", text) for text in others)


def _with_marks(notation: Notation, values: set[str], is_typed: bool) -> Notation:
    unsettled = tuple(
        mark for mark in MISSING_MARKS if mark in values and mark not in notation.values + notation.gaps
    )
    if is_typed:
        return notation._replace(values=notation.values + unsettled)
    return notation._replace(gaps=notation.gaps + unsettled)
