"""Which rows are held out: decided by a hash of a row's inputs, so equal rows fall on one side in any file.

The target is left out of the hash. Otherwise the same inputs could be trained on and scored, under two labels.
"""

from __future__ import annotations

import hashlib

import numpy as np
from numpy.typing import NDArray

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.data.features.inputs import category_key

_WHOLE_IN_FLOAT32 = 2.0**24
_VALUES_IN_CACHE = 1 << 16


def row_hashes(batch: Batch, columns: Columns) -> NDArray[np.uint64]:
    """A sum of one term per value, then mixed. Zeros and missing values add nothing, as sparse files need.

    A number counts as its float32, so that text and a float32 file agree. Past 2**24, where float32 can't
    tell neighbouring whole numbers apart, the remainder counts too.
    """
    inputs = columns.inputs
    odd = _mixed(np.arange(1, len(inputs) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)) | np.uint64(
        1
    )
    factors = odd[np.searchsorted(inputs, batch.number_columns)]
    hashes = np.zeros(len(batch), np.uint64)
    for column, (codes, values) in batch.categories.items():
        terms = (
            np.array([_text_term(category_key(value)) for value in values], np.uint64)
            * odd[inputs.index(column)]
        )
        hashes += terms.take(codes)
    step = max(1, _VALUES_IN_CACHE // max(1, len(factors)))
    for start in range(0, len(batch), step):
        piece = hashes[start : start + step]
        piece += _number_terms(batch.numbers[start : start + step], factors)
        _mixed(piece)
    return hashes


def is_held_out(hashes: NDArray[np.uint64], share: float) -> NDArray[np.bool_]:
    return hashes < np.uint64(int(share * 2**64))


def _number_terms(numbers: NDArray[np.float64], factors: NDArray[np.uint64]) -> NDArray[np.uint64]:
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = numbers.astype(np.float32) + np.float32(0)  # adding zero turns -0.0 into 0.0
        bits = rounded.view(np.uint32).astype(np.uint64)
        if rounded.size and not -_WHOLE_IN_FLOAT32 < rounded.min() <= rounded.max() < _WHOLE_IN_FLOAT32:
            large = np.abs(rounded) >= _WHOLE_IN_FLOAT32
            bits[large] = _mixed(numbers[large].astype(np.float64).view(np.uint64))
            bits[np.isnan(rounded)] = 0
    terms: NDArray[np.uint64] = np.einsum("rc,c->r", bits, factors)
    return terms


def _text_term(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) if text else 0


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64, in place."""
    values += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values
