"""Raw rows under the store's columns: what a segment holds, and what inputs are made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.data.columns import Columns
from tidemill.data.matches import Match
from tidemill.readers.blocks import Block, Coded
from tidemill.readers.dates import seconds, shown_order
from tidemill.readers.spelling import Spelling, decimal_marks, number_text


@dataclass(frozen=True)
class Batch:
    """`numbers` has one column for each of `number_columns`. Targets are labels, or (rows, targets) numbers."""

    numbers: NDArray[Any]
    number_columns: tuple[int, ...]
    categories: Mapping[int, Coded] = field(default_factory=dict)
    targets: Coded | NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: NDArray[np.intp] | slice) -> Batch:
        def part(coded: Coded) -> Coded:
            return Coded(coded.codes[rows], coded.values)

        targets = self.targets
        return Batch(
            self.numbers[rows],
            self.number_columns,
            {column: part(coded) for column, coded in self.categories.items()},
            None if targets is None else part(targets) if isinstance(targets, Coded) else targets[rows],
        )

    def labelled(self) -> NDArray[np.bool_]:
        """Which rows have all their targets."""
        if isinstance(self.targets, Coded):
            present: NDArray[np.bool_] = np.array([bool(label) for label in self.targets.values], bool)
            return present.take(self.targets.codes)
        assert self.targets is not None
        return np.asarray(~np.isnan(self.targets).any(axis=1))

    def as_numbers(self, wanted: Sequence[int], columns: Columns) -> NDArray[Any]:
        """Also of columns that were stored as categories, or not at all, before the config or a file said more."""
        if wanted == self.number_columns:
            return self.numbers
        places = {column: place for place, column in enumerate(self.number_columns)}
        if all(column in places for column in wanted):
            return self.numbers[:, [places[column] for column in wanted]]
        numbers = np.full((len(self), len(wanted)), 0.0 if columns.sparse else np.nan)
        held = [index for index, column in enumerate(wanted) if column in places]
        numbers[:, held] = self.numbers[:, [places[wanted[index]] for index in held]]
        for index, column in enumerate(wanted):
            if coded := self.categories.get(column):
                values = np.array(_recast(coded.values, column, columns))
                numbers[:, index] = np.where(np.isinf(values), np.nan, values)[coded.codes]
        return numbers

    def as_category(self, column: int) -> Coded:
        """Also of a column that was stored as numbers, or not at all."""
        if column in self.categories:
            return self.categories[column]
        if column not in self.number_columns:
            return Coded(np.zeros(len(self), np.int32), [""])
        values, codes = np.unique(self.numbers[:, self.number_columns.index(column)], return_inverse=True)
        return Coded(codes, [number_text(value) for value in values])


def batch_of(block: Block, found: Match, aliases: Mapping[str, str]) -> Batch:
    columns = found.columns
    targets: Coded | NDArray[Any] | None = block.targets if found.with_targets else None
    if found.with_targets and columns.one_hot:
        # Rows of a few columns are summed far quicker by a product than along an axis. No 1 gives the empty label.
        codes = np.nan_to_num(block.targets @ np.arange(1.0, len(columns.targets) + 1), posinf=0, neginf=0)
        targets = Coded(codes.clip(0, len(columns.targets)).astype(np.int32), ["", *columns.one_hot_classes])
    elif found.with_targets and columns.task == "classification":
        label = block.texts[-1]
        targets = Coded(label.codes, [aliases.get(value, value) for value in label.values])
    return Batch(block.numbers, found.numbers, dict(zip(found.texts, block.texts, strict=False)), targets)


def joined(batches: Sequence[Batch]) -> Batch:
    """One batch whose dictionaries are sorted and hold only values that occur, however the rows were read."""
    first = batches[0]
    labels = [batch.targets for batch in batches if isinstance(batch.targets, Coded)]
    amounts = [batch.targets for batch in batches if isinstance(batch.targets, np.ndarray)]
    return Batch(
        _stacked([batch.numbers for batch in batches]),
        first.number_columns,
        {column: _merged([batch.categories[column] for batch in batches]) for column in first.categories},
        _merged(labels) if labels else _stacked(amounts),
    )


def value_counts(coded: Coded) -> dict[str, int]:
    counts: dict[str, int] = {}
    for value, count in zip(coded.values, np.bincount(coded.codes).tolist(), strict=False):
        if count:
            counts[value] = counts.get(value, 0) + count
    return counts


def _recast(texts: Sequence[str], column: int, columns: Columns) -> list[float]:
    if columns.kinds[column] == "date":
        order = shown_order(texts) or columns.date_order
        return [seconds(text, order) for text in texts]
    spelling = Spelling(decimal_marks(texts)[0] or columns.decimal)
    return [spelling.number(text) for text in texts]


def _stacked(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _merged(pieces: Sequence[Coded]) -> Coded:
    values = sorted({value for piece in pieces for value in value_counts(piece)})
    code_of = {value: code for code, value in enumerate(values)}
    dtype = np.min_scalar_type(len(values))
    codes = [
        np.array([code_of.get(value, 0) for value in piece.values], dtype).take(piece.codes)
        for piece in pieces
    ]
    return Coded(_stacked(codes), values)
