"""A target that was taken for classes and turns out to be a quantity.

Segments keep their targets as they were read, so either task can take them, and a store can change its task.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tidemill.data.columns import Columns
from tidemill.errors import InputError
from tidemill.readers.blocks import quoted
from tidemill.readers.spelling import Spelling, decimal_marks, listed

MOST_GUESSED_CLASSES = 30
# Shares of a file's rows. Fewer fractions are likelier slips, and fewer words are a regression's bad rows.
_FEWEST_FRACTIONS, _MOST_WORDS = 0.02, 0.1
_FURTHEST = 20  # times the span of the earlier values


def amounts_of(labels: Sequence[str], columns: Columns) -> NDArray[np.float64]:
    """Stored labels as a regression's targets."""
    amounts = _numbers(labels, columns)
    for place in np.flatnonzero(~np.isfinite(amounts)).tolist():
        raise InputError(
            f"{listed(columns.target_names)} can't be the target of a regression, since stored rows have the "
            f'label {quoted(labels[place])}. Set data.task = "classification", or use another `store`.'
        )
    return amounts


def why_no_classes(
    name: str, counts: Mapping[str, int], known: Iterable[str], columns: Columns, may_be_many: bool
) -> str | None:
    """What shows, in a file with these labels, that guessed classes are amounts; or None if nothing does.

    A regression replaces the live version unasked, so a file that could just as well be broken is refused.
    """
    earlier, values = _numbers([*known], columns), _numbers([*counts], columns)
    rows, is_number = np.array([*counts.values()]), np.isfinite(values)
    if (
        not np.isfinite(earlier).all()
        or (earlier % 1).any()
        or rows[np.isinf(values)].sum() > _MOST_WORDS * rows.sum()
    ):
        return None
    values, rows = values[is_number], rows[is_number]
    fractions, distinct = values % 1 != 0, len({*earlier, *values})
    if fractions.any():
        finding = f"has fractions, such as {values[fractions][0]:g}"
    elif not may_be_many and len(earlier) <= MOST_GUESSED_CLASSES < distinct:
        finding = f"has reached {distinct:,} different whole numbers"
    else:
        return None
    finding = f"{name}: the target {listed(columns.target_names)} {finding}"
    if len(earlier) > 1:
        is_stray = 0 < rows[fractions].sum() < _FEWEST_FRACTIONS * rows.sum()
        is_near = abs(values - earlier.mean()) <= _FURTHEST * np.ptp(earlier)
        if is_stray or rows[is_near].sum() < rows.sum() / 2:
            raise InputError(
                f"{finding}, where earlier files had the classes {earlier.min():g} to {earlier.max():g}. Correct "
                'the file; or, if it is right, set data.task to "regression" or "classification".'
            )
    return finding


def _numbers(labels: Sequence[str], columns: Columns) -> NDArray[np.float64]:
    """NaN for a label that means missing, and infinity for a word."""
    spelling = Spelling(decimal_marks(labels)[0] or columns.decimal)
    return np.array([spelling.number(label) for label in labels], np.float64)
