"""64-bit hashes of values that are the same in every format, by which rows are told apart. A missing value's is 0.

These are part of the store's format.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Remainders = NDArray[np.int16]

WHOLE_IN_FLOAT32, WHOLE_IN_FLOAT64 = 2.0**24, 2.0**53
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_PRESENT = np.uint64(1 << 32)
_BYTE_MASKS = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)


def mixed(values: Hashes) -> Hashes:
    """SplitMix64, in place."""
    values += _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def odd_factors(places: Sequence[int] | NDArray[Any]) -> Hashes:
    """A random odd number for each place, so that a sum of hashes depends on where each value stands."""
    return mixed((np.asarray(places, np.uint64) + np.uint64(1)) * _GOLDEN) | np.uint64(1)


def number_hashes(numbers: NDArray[Any], remainders: Remainders | None = None) -> Hashes:
    """A number counts as its float32, so that text and a float32 file agree; a large one to three decimals."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = numbers.astype(np.float32) + np.float32(0)  # adding zero turns -0.0 into 0.0
        hashes = rounded.view(np.uint32) | _PRESENT
        if rounded.size and not -WHOLE_IN_FLOAT32 < rounded.min() <= rounded.max() < WHOLE_IN_FLOAT32:
            large = np.abs(rounded) >= WHOLE_IN_FLOAT32
            whole, fraction = np.divmod(numbers[large].astype(np.float64), 1)
            # A time's last bits depend on its format, so it is first rounded to the microsecond that was meant.
            thousandths = np.rint(1e6 * fraction).astype(np.uint64) // np.uint64(1000)
            hashes[large] = mixed(whole.view(np.uint64)) + thousandths
            hashes[np.isnan(rounded)] = 0
    return hashes if remainders is None else hashes + remainders.astype(np.uint64)


def moment_hashes(seconds: NDArray[Any]) -> Hashes:
    """Of times in a key, where they alone may tell rows apart: to the microsecond."""
    return number_hashes(np.rint(seconds.astype(np.float64) * 1e6))


def text_hashes(texts: Sequence[str] | pa.Array) -> Hashes:
    """Of the exact text, except that writers spell true and false in any case."""
    hashes = _byte_hashes(texts if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string()))
    for spelled, meant in _truths():
        hashes[hashes == spelled] = meant
    return hashes


def _byte_hashes(texts: pa.Array) -> Hashes:
    """The sum of a hash of each eight bytes with their place, taken for all texts at once."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
    lengths = np.diff(bounds)
    if not lengths.any():
        return np.zeros(len(texts), np.uint64)
    padded = np.concatenate([np.frombuffer(data, np.uint8), np.zeros(8, np.uint8)])
    from_each_byte: Hashes = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    counts = (lengths + 7) // 8
    ends = counts.cumsum()
    places = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
    words = from_each_byte[np.repeat(bounds[:-1], counts) + 8 * places]
    filled = lengths > 0
    words[ends[filled] - 1] &= _BYTE_MASKS[(lengths[filled] - 1) % 8 + 1]
    words += mixed(places.astype(np.uint64))
    totals = np.concatenate([np.zeros(1, np.uint64), mixed(words).cumsum()])
    return np.asarray(totals[ends] - totals[ends - counts] + lengths.astype(np.uint64))


@cache
def _truths() -> list[tuple[np.uint64, np.uint64]]:
    spelled = ["True", "TRUE", "False", "FALSE"]
    return list(
        zip(_byte_hashes(pa.array(spelled)), _byte_hashes(pa.array(map(str.lower, spelled))), strict=True)
    )
