"""Segments: ingested rows in the order of their file, as a zarr group with raw values and dictionaries of its own.

docs/store.md lists the arrays and attributes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidemill.data.batches import Batch, value_counts
from tidemill.data.columns import Columns, from_runs, to_runs
from tidemill.data.segments.narrowing import narrowed, ranges
from tidemill.data.sparse import dense, is_sparse, sparse
from tidemill.data.targets import amounts_of
from tidemill.readers.blocks import Coded, Matrix
from tidemill.readers.spelling import number_text
from tidemill.store.groups import Group, write_group
from tidemill.store.names import unique_name
from tidemill.store.objects import Store

_CHUNK_INPUTS = 1 << 16
_MOST_CHUNK_ROWS = 4096
# The default net has one input for a column of categories, and the dense one up to 256.
_USUAL_MOST_CATEGORIES = 64
# A net may also take sparse rows as dense ones, so a chunk doesn't have all that its values would allow.
_SPARSE_CHUNK_ROWS = 128
# zarr spends as long on each chunk that it writes as on this many bytes.
_LEAST_STORED_BYTES = 1 << 17
# An array's folder and two files take three blocks of a disk, so a small file's arrays go into the attributes.
_MOST_INLINE_ROWS, _MOST_INLINE_BYTES = 256, 8192


@dataclass(frozen=True)
class Segment:
    """Training reads `chunk_rows` at a time. `basis` says how the rows were hashed, as `identity` explains.

    Format 1 kept two sets of arrays in a group, and no hashes. Each is a segment here, known by its `side`.
    """

    name: str
    rows: int
    chunk_rows: int
    basis: str = ""
    side: str = ""

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "rows": self.rows, "chunk_rows": self.chunk_rows, "basis": self.basis}

    @property
    def label(self) -> str:
        """Unique in the store."""
        return self.name.rpartition("/")[2] + (self.side and f"-{self.side}")


class Tables(NamedTuple):
    """Arrays and attributes that go into a group together."""

    arrays: Mapping[str, NDArray[Any]]
    attributes: Mapping[str, Any]
    chunk_rows: Mapping[str, int]


def write_segment(store: Store, batch: Batch, columns: Columns, basis: str, *derived: Tables) -> Segment:
    """Store a joined batch of at least one row, all of them labelled, and what has been derived from them."""
    attributes: dict[str, Any] = {
        "numbers": to_runs(batch.number_columns),
        "categories": [[column, value_counts(coded)] for column, coded in batch.categories.items()],
        "remainders": list(batch.remainders),
    }
    arrays: dict[str, NDArray[Any]] = {}
    if is_sparse(batch.numbers):
        values = batch.numbers.data[:, None]
        arrays["values"] = narrowed(values, *ranges(values)[:2])[:, 0] if len(values) else values[:, 0]
        arrays["columns"], arrays["starts"] = (
            batch.numbers.indices.astype(np.int32),
            batch.numbers.indptr.astype(np.int64),
        )
    else:
        low, high, gaps = ranges(batch.numbers)
        arrays["numbers"] = narrowed(batch.numbers, low, high)
        if not columns.shape:
            bounds = [[None if value != value else value for value in each.tolist()] for each in (low, high)]
            attributes["ranges"] = {"low": bounds[0], "high": bounds[1], "gaps": gaps.tolist()}
    if batch.remainders:
        arrays["remainders"] = np.stack(list(batch.remainders.values()), axis=1)
    if batch.categories:
        arrays["categories"] = np.stack([coded.codes for coded in batch.categories.values()], axis=1)
    if isinstance(batch.targets, Coded):
        arrays["targets"], attributes["labels"] = batch.targets.codes, value_counts(batch.targets)
    else:
        arrays["targets"] = np.ascontiguousarray(batch.targets, np.float64)
    segment = Segment(unique_name("segments"), len(batch), _chunk_rows(batch), basis)
    chunk_rows = {
        key: segment.chunk_rows
        * math.ceil(_LEAST_STORED_BYTES / max(segment.chunk_rows * array[:1].nbytes, 1))
        for key, array in arrays.items()
    }
    for tables in derived:
        arrays |= tables.arrays
        attributes |= tables.attributes
        chunk_rows |= tables.chunk_rows
    small = [key for key, array in arrays.items() if array.nbytes <= _MOST_INLINE_BYTES]
    write_group(
        store, segment.name, arrays, attributes, chunk_rows, small if len(batch) <= _MOST_INLINE_ROWS else ()
    )
    return segment


class StoredSegment:
    """A segment's raw rows, and what its attributes say of all of them.

    Given `columns`, the targets come as their task takes them, whether they were stored as labels or as numbers.
    """

    def __init__(self, store: Store, segment: Segment, columns: Columns | None = None) -> None:
        self.segment = segment
        self._group = Group(store, segment.name)
        attributes = self._group.attributes
        self.number_columns: tuple[int, ...] = from_runs(attributes["numbers"])
        self.category_counts: dict[int, dict[str, int]] = dict(attributes.pop("categories"))
        self.label_counts: dict[str, int] = attributes.get("labels", {})
        self._amounts: NDArray[np.float64] | None = None
        """The number that each label stands for, if the task is not the one that the targets were stored for."""
        if columns and columns.task == "regression" and self.label_counts:
            self._amounts, self.label_counts = amounts_of([*self.label_counts], columns), {}
        elif columns and columns.task == "classification" and not self.label_counts:
            self._amounts, counts = np.unique(self._read("targets", 0, segment.rows), return_counts=True)
            self.label_counts = dict(zip(map(number_text, self._amounts), counts.tolist(), strict=True))
        self.labels = list(self.label_counts)
        self.dictionaries = {column: list(counts) for column, counts in self.category_counts.items()}

    def forget_words(self, columns: Iterable[int]) -> None:
        """Keep only the codes of these columns of categories."""
        for column in self.dictionaries.keys() & set(columns):
            self.category_counts[column], self.dictionaries[column] = {}, []

    def ranges(self) -> NDArray[np.float64]:
        """For each column of numbers a row: its lowest value, its highest, and 1 if any is missing."""
        if found := self._group.attributes.get("ranges"):
            return np.array([found["low"], found["high"], found["gaps"]], np.float64).T
        matrix = sparse(self._numbers(0, self.segment.rows))
        gaps = np.bincount(matrix.indices[np.isnan(matrix.data)], minlength=matrix.shape[1]) > 0
        return np.array([dense(matrix.nanmin(axis=0)), dense(matrix.nanmax(axis=0)), gaps], np.float64).T

    def read(self, chunk: int | None = None, chunks: int = 1) -> Batch:
        """The rows of so many `chunks` from that one on, or all."""
        segment, size = self.segment, self.segment.chunk_rows
        start, rows = (0, segment.rows) if chunk is None else (chunk * size, chunks * size)
        span = start, min(start + rows, segment.rows)
        codes = self._read("categories", *span).T if self.dictionaries else ()
        long = self._group.attributes.get("remainders", ())
        targets = self._targets(*span)
        return Batch(
            self._numbers(*span),
            self.number_columns,
            {
                column: Coded(each, values)
                for each, (column, values) in zip(codes, self.dictionaries.items(), strict=True)
            },
            Coded(targets, self.labels) if self.labels else targets,
            dict(zip(long, self._read("remainders", *span).T if long else (), strict=True)),
        )

    def label_codes(self) -> NDArray[Any]:
        return self._targets(0, self.segment.rows)

    def _targets(self, start: int, stop: int) -> NDArray[Any]:
        stored = self._read("targets", start, stop)
        if self._amounts is None:
            return stored
        return self._amounts.searchsorted(stored[:, 0]) if self.labels else self._amounts[stored, None]

    def _numbers(self, start: int, stop: int) -> Matrix:
        if "starts" not in self._group.names:
            return self._read("numbers", start, stop)
        starts = self._read("starts", start, stop + 1)
        values, columns = (self._read(key, int(starts[0]), int(starts[-1])) for key in ("values", "columns"))
        return sparse((values, columns, starts - starts[0]), (stop - start, len(self.number_columns)))

    def _read(self, key: str, start: int, stop: int) -> NDArray[Any]:
        return self._group.read(f"{self.segment.side}_{key}" if self.segment.side else key, start, stop)


def _chunk_rows(batch: Batch) -> int:
    inputs = len(batch.number_columns) + sum(
        min(len(coded.values), _USUAL_MOST_CATEGORIES) for coded in batch.categories.values()
    )
    rows = min(_MOST_CHUNK_ROWS, max(1, _CHUNK_INPUTS // max(inputs, 1)))
    if is_sparse(batch.numbers):
        rows = max(rows, min(_SPARSE_CHUNK_ROWS, _CHUNK_INPUTS * len(batch) // max(batch.numbers.nnz, 1)))
    return rows if rows < 512 else rows - rows % 64
