"""Segments: ingested rows as a zarr group, with raw values and dictionaries of their own.

Each of the sides `train` and `holdout` has the arrays `<side>_numbers` (rows, columns), `<side>_categories`
(rows, columns) and `<side>_targets`, as far as there are such columns. The attributes say which columns those
are, and hold the dictionaries, with a count for each value, and the range of each column of numbers.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tidemill.data.batches import Batch, value_counts
from tidemill.data.columns import Columns
from tidemill.data.segments.holdout import is_held_out, row_hashes
from tidemill.readers.blocks import Coded
from tidemill.store.groups import Group, write_group
from tidemill.store.names import unique_name
from tidemill.store.objects import Store

Side = Literal["train", "holdout"]
SIDES: tuple[Side, ...] = ("train", "holdout")

_CHUNK_INPUTS = 1 << 16
_MOST_CHUNK_ROWS = 4096
_USUAL_MOST_CATEGORIES = 256
# float32 is used if its rounding stays under this share of every column's spread.
_HARMLESS_ROUNDING = 1e-4
_ROWS_TO_JUDGE = 1024


@dataclass(frozen=True)
class Segment:
    name: str
    train_rows: int
    holdout_rows: int
    chunk_rows: int
    distinct_holdout: int

    def rows(self, side: Side) -> int:
        return self.train_rows if side == "train" else self.holdout_rows

    def chunks(self, side: Side) -> int:
        return -(-self.rows(side) // self.chunk_rows)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Segment:
        return cls(**record)


def write_segment(store: Store, batch: Batch, columns: Columns, holdout: float) -> Segment:
    """Store a joined batch of at least one row, all of them labelled."""
    hashes = row_hashes(batch, columns)
    held = is_held_out(hashes, holdout)
    low, high, gaps = _ranges(batch.numbers)
    arrays = {"numbers": _narrowed(batch.numbers, low, high, exact=bool(columns.of_kind("date")))}
    attributes: dict[str, Any] = {
        "numbers": batch.number_columns,
        "categories": [[column, value_counts(coded)] for column, coded in batch.categories.items()],
    }
    if not columns.shape:
        bounds = [[None if value != value else value for value in each.tolist()] for each in (low, high)]
        attributes["ranges"] = {"low": bounds[0], "high": bounds[1], "gaps": gaps.tolist()}
    if batch.categories:
        arrays["categories"] = np.stack([coded.codes for coded in batch.categories.values()], axis=1)
    if isinstance(batch.targets, Coded):
        arrays["targets"], attributes["labels"] = batch.targets.codes, value_counts(batch.targets)
    else:
        arrays["targets"] = np.ascontiguousarray(batch.targets, np.float64)
    rows = {"train": np.flatnonzero(~held), "holdout": np.flatnonzero(held)}
    inputs = len(batch.number_columns) + sum(
        min(len(coded.values), _USUAL_MOST_CATEGORIES) for coded in batch.categories.values()
    )
    segment = Segment(
        unique_name("segments"),
        len(rows["train"]),
        len(rows["holdout"]),
        _chunk_rows(inputs),
        int(np.count_nonzero(np.diff(np.sort(hashes[rows["holdout"]])))) + bool(len(rows["holdout"])),
    )
    sides = {
        f"{side}_{key}": array.take(rows[side], axis=0) for side in SIDES for key, array in arrays.items()
    }
    write_group(store, segment.name, sides, attributes, segment.chunk_rows)
    return segment


class StoredSegment:
    """A segment's raw rows, chunk by chunk, and what its attributes say of all of them."""

    def __init__(self, store: Store, segment: Segment) -> None:
        self.segment = segment
        self._group = Group(store, segment.name)
        attributes = self._group.attributes
        self.number_columns: tuple[int, ...] = tuple(attributes["numbers"])
        self.category_counts: dict[int, dict[str, int]] = dict(attributes.pop("categories"))
        self.label_counts: dict[str, int] = attributes.get("labels", {})
        self.labels = list(self.label_counts)
        self.dictionaries = {column: list(counts) for column, counts in self.category_counts.items()}

    def forget_words(self, columns: Iterable[int]) -> None:
        """Keep only the codes of these columns of categories."""
        for column in self.dictionaries.keys() & set(columns):
            self.category_counts[column], self.dictionaries[column] = {}, []

    def ranges(self) -> NDArray[np.float64]:
        """For each column of numbers a row: its lowest value, its highest, and 1 if any is missing."""
        ranges = self._group.attributes["ranges"]
        return np.array([ranges["low"], ranges["high"], ranges["gaps"]], np.float64).T

    def read(self, side: Side, chunk: int) -> Batch:
        numbers, targets = (self._group.read_chunk(f"{side}_{key}", chunk) for key in ("numbers", "targets"))
        codes = self._group.read_chunk(f"{side}_categories", chunk).T if self.dictionaries else ()
        return Batch(
            numbers,
            self.number_columns,
            {
                column: Coded(each, values)
                for each, (column, values) in zip(codes, self.dictionaries.items(), strict=True)
            },
            Coded(targets, self.labels) if self.labels else targets,
        )


def _chunk_rows(inputs: int) -> int:
    rows = min(_MOST_CHUNK_ROWS, max(1, _CHUNK_INPUTS // max(inputs, 1)))
    return rows if rows < 512 else rows - rows % 64


def _ranges(numbers: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_]]:
    """The lowest and highest value of each column (NaN if it has none), and whether any is missing."""
    low, high = numbers.min(axis=0), numbers.max(axis=0)
    gaps = np.isnan(low)
    if gaps.any():
        low, high = np.fmin.reduce(numbers, axis=0), np.fmax.reduce(numbers, axis=0)
    return low, high, gaps


def _narrowed(numbers: NDArray[Any], low: NDArray[Any], high: NDArray[Any], *, exact: bool) -> NDArray[Any]:
    """Row by row, in the smallest type that loses nothing that matters."""
    if numbers.dtype == np.uint8:
        return np.ascontiguousarray(numbers)
    sample = np.sort(numbers[:: max(1, len(numbers) // _ROWS_TO_JUDGE)], axis=0)
    if (low >= 0).all() and (high <= 255).all() and (sample == np.rint(sample)).all():
        with np.errstate(invalid="ignore"):
            small = numbers.astype(np.uint8)
        if (small == numbers).all():
            return _by_rows(small, np.uint8)
    largest = np.fmax(np.abs(low), np.abs(high))
    if exact or (largest > 1e38).any() or ((largest > 0) & (largest < 1e-30)).any():
        return _by_rows(numbers, numbers.dtype.type)
    # Quartiles, since one stray zero among values near 1e9 would make the whole range look wide.
    last = np.maximum(np.count_nonzero(sample == sample, axis=0) - 1, 0)
    lower, upper = (np.take_along_axis(sample, (last * share // 4)[None], axis=0)[0] for share in (1, 3))
    coarse = np.maximum(np.abs(lower), np.abs(upper)) * 2.0**-24 > _HARMLESS_ROUNDING * (upper - lower)
    doubtful = numbers[:, coarse | (largest >= 2**24) & (sample == np.rint(sample)).all(axis=0)]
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
