"""The smallest type in which a segment's numbers lose nothing that matters."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.readers.hashes import WHOLE_IN_FLOAT32

# float32 is used if its rounding stays under this share of every column's spread.
_HARMLESS_ROUNDING = 1e-4
_ROWS_TO_JUDGE = 1024


def ranges(numbers: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_]]:
    """The lowest and highest value of each column (NaN if it has none), and whether any is missing."""
    low, high = numbers.min(axis=0), numbers.max(axis=0)
    gaps = np.isnan(low)
    if gaps.any():
        low, high = np.fmin.reduce(numbers, axis=0), np.fmax.reduce(numbers, axis=0)
    return low, high, gaps


def narrowed(numbers: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> NDArray[Any]:
    """Row by row. Large numbers, such as dates and codes, stay exact."""
    if numbers.dtype == np.uint8:
        return np.ascontiguousarray(numbers)
    sample = np.sort(numbers[:: max(1, len(numbers) // _ROWS_TO_JUDGE)], axis=0)
    if (low >= 0).all() and (high <= 255).all() and (sample == np.rint(sample)).all():
        with np.errstate(invalid="ignore"):
            small = numbers.astype(np.uint8)
        if (small == numbers).all():
            return _by_rows(small, np.uint8)
    largest = np.fmax(np.abs(low), np.abs(high))
    if (largest > 1e38).any() or ((largest > 0) & (largest < 1e-30)).any():
        return _by_rows(numbers, numbers.dtype.type)
    # Quartiles, since one stray zero among values near 1e9 would make the whole range look wide.
    last = np.maximum(np.count_nonzero(sample == sample, axis=0) - 1, 0)
    lower, upper = (np.take_along_axis(sample, (last * share // 4)[None], axis=0)[0] for share in (1, 3))
    coarse = np.maximum(np.abs(lower), np.abs(upper)) * 2.0**-24 > _HARMLESS_ROUNDING * (upper - lower)
    doubtful = numbers[:, coarse | (largest >= WHOLE_IN_FLOAT32)]
    fits = np.array_equal(doubtful.astype(np.float32), doubtful, equal_nan=True)
    return _by_rows(numbers, np.float32 if fits else np.float64)


def _by_rows(numbers: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    if numbers.shape[1] > 8:
        return np.ascontiguousarray(numbers, dtype)
    # NumPy would copy a narrow matrix in inner loops as short as its rows.
    by_rows = np.empty(numbers.shape, dtype)
    for column in range(numbers.shape[1]):
        by_rows[:, column] = numbers[:, column]
    return by_rows
