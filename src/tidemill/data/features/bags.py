"""Sparse rows as bags: a fixed number of slots to a row, each with a column's code and its scaled value.

So a row costs what its values do, however many columns there are.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.data.segments.portions import Portion
from tidemill.data.segments.segment import StoredSegment
from tidemill.data.sparse import owners, sparse
from tidemill.readers.blocks import Matrix
from tidemill.store.objects import Store

# Between these, no ratio or square of values leaves float64.
SMALLEST, LARGEST = 1e-37, 1e37
_MOST_CODES = 1_000_000
# Rows with more of their columns filled are quicker as they are.
_MOST_FILLED = 0.25
# A few long rows would otherwise set the cost of all.
_WHOLE_ROWS, _MOST_PADDING, _SLOT_STEP = 0.99, 3, 8
# Columns share a unit unless they are this many times as large or small, since a few values say little of theirs.
_ALIKE = 8
# Values count about in proportion up to this many times the usual one.
_BEND = 4
_LOOKUPS_KEPT = 64


@dataclass(frozen=True)
class Bag:
    """A row's inputs are `slots` values and then their codes. Code n is the nth of `columns`, and 0 an empty slot.

    A value v counts as weight * log(1 + |v| / unit), with its sign. The weight is larger for a rarer column. A row
    is then divided by the geometric mean of its length and the usual one, so a long row says more, but not in
    proportion. One with more values than slots keeps the largest.
    """

    slots: int
    length: float
    packed: bytes
    """Three rows of float64: the columns, their units and their weights. As bytes, they compare and travel quickly."""

    @property
    def table(self) -> NDArray[np.float64]:
        return np.frombuffer(self.packed, "<f8").reshape(3, -1)

    @cached_property
    def columns(self) -> NDArray[np.intp]:
        return np.asarray(self.table[0], np.intp)

    @property
    def units(self) -> NDArray[np.float64]:
        return np.asarray(self.table[1])

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.asarray(self.table[2])

    def to_json(self) -> list[Any]:
        return [self.slots, self.length, base64.b64encode(self.packed).decode()]

    @classmethod
    def from_json(cls, record: Sequence[Any]) -> Bag:
        return cls(record[0], record[1], base64.b64decode(record[2]))


class BagEncoder:
    """Makes a bag's float32 inputs of batches, from any thread."""

    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self._codes = np.zeros(bag.columns.max() + 2, np.int32)
        self._codes[bag.columns] = np.arange(1, len(bag.columns) + 1)
        self._lookups: dict[int, tuple[Sequence[int], NDArray[np.int32]]] = {}

    def __reduce__(self) -> tuple[type[BagEncoder], tuple[Bag]]:
        return BagEncoder, (self._bag,)

    def lookups(self, dictionaries: object) -> dict[int, Any]:
        return {}

    def __call__(self, batch: Batch, lookups: object = None, out: NDArray[Any] | None = None) -> NDArray[Any]:
        bag = self._bag
        rows, codes, values = self._values(batch)
        values = np.copysign(np.log1p(abs(values) / bag.units[codes - 1]), values) * bag.weights[codes - 1]
        lengths = np.sqrt(np.bincount(rows, np.square(values), len(batch)))
        values /= np.sqrt(lengths * bag.length)[rows]
        counts = np.bincount(rows, minlength=len(batch))
        slots = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        if len(long := np.flatnonzero(counts[rows] > bag.slots)):
            ranked = long[np.lexsort((codes[long], -abs(values[long]), rows[long]))]
            slots[ranked] = slots[long]
            rows, codes, values, slots = (each[slots < bag.slots] for each in (rows, codes, values, slots))
        x = np.empty((len(batch), 2 * bag.slots), np.float32) if out is None else out
        x.fill(0)
        x[rows, slots], x[rows, bag.slots + slots] = values, codes
        return x

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(self._bag.columns.tolist())

    def matrix(self, batch: Batch) -> Matrix:
        """The raw values that count, as a sparse matrix of `columns`."""
        rows, codes, values = self._values(batch)
        return sparse((values, (rows, codes - 1)), (len(batch), len(self.columns)))

    def _values(self, batch: Batch) -> tuple[NDArray[np.intp], NDArray[np.int32], NDArray[np.float64]]:
        """The row, the code and the raw value of each value that counts, row by row. A missing one doesn't."""
        matrix = sparse(batch.numbers)
        codes, values = self._lookup(batch.number_columns)[matrix.indices], matrix.data.astype(np.float64)
        kept = (codes > 0) & (abs(values) >= SMALLEST)
        return owners(matrix)[kept], codes[kept], values[kept].clip(-LARGEST, LARGEST)

    def _lookup(self, columns: Sequence[int]) -> NDArray[np.int32]:
        """By identity, since hashing a segment's columns would take longer than encoding a chunk."""
        if not (found := self._lookups.get(id(columns))):
            if len(self._lookups) >= _LOOKUPS_KEPT:
                self._lookups.clear()
            found = self._lookups[id(columns)] = columns, self._codes.take(columns, mode="clip")
        return found[1]


def fit_bag(columns: Columns, portions: Sequence[Portion], store: Store, old: Bag | None) -> Bag | None:
    """`old`, with codes for the columns that these rows bring. A first is None if the rows are not sparse enough."""
    counts, logs, sizes = _tally(columns, portions, store)
    if not old and not 0 < sizes.mean() <= _MOST_FILLED * np.count_nonzero(counts):
        return None
    needed = max(min(np.quantile(sizes, _WHOLE_ROWS), _MOST_PADDING * sizes.mean()), 1)
    slots = _SLOT_STEP * math.ceil(needed / _SLOT_STEP)
    usual = np.log(np.median(old.units) / _BEND) if old else logs.sum() / counts.sum()
    if old:
        counts[old.columns] = 0
    room = _MOST_CODES - (len(old.columns) if old else 0)
    new = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), room)]
    own, reach = logs[new] / counts[new], math.log(_ALIKE)
    units = _BEND * np.exp(np.clip(usual, own - reach, own + reach))
    rarity = 1 + np.log(len(sizes) / counts[new])
    if old:
        # A column that no earlier row had is as rare as the rarest.
        table = np.hstack([old.table, [new, units, np.full(len(new), old.weights.max())]])
        return Bag(max(old.slots, slots), old.length, table.astype("<f8").tobytes())
    squares = np.square(np.log1p(np.exp(own) / units) * rarity)
    length = math.sqrt((counts[new] * squares).sum() / len(sizes))
    return Bag(slots, length, np.array([new, units, rarity], "<f8").tobytes())


def _tally(columns: Columns, portions: Sequence[Portion], store: Store) -> tuple[NDArray[Any], ...]:
    """For each column how many values it has and the sum of their sizes' logarithms; and each row's count of values."""
    is_input = np.zeros(len(columns.names), bool)
    is_input[list(columns.of_kind("number"))] = True
    (counts, logs), sizes = np.zeros((2, len(is_input))), []
    for portion in portions:
        batch = StoredSegment(store, portion.segment, columns).read()
        matrix = batch.numbers if portion.bits is None else batch.numbers[portion.mask]
        places, values = np.take(batch.number_columns, matrix.indices), abs(matrix.data.astype(np.float64))
        kept = is_input[places] & (values >= SMALLEST)
        counts += np.bincount(places[kept], minlength=len(counts))
        logs += np.bincount(places[kept], np.log(np.minimum(values[kept], LARGEST)), len(counts))
        sizes.append(np.bincount(owners(matrix)[kept], minlength=matrix.shape[0]))
    return counts, logs, np.concatenate(sizes)
