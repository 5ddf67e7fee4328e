"""Raw rows under the store's columns: what a segment holds, and what inputs are made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.data.columns import Columns
from tidemill.data.matches import Match
from tidemill.data.sparse import dense, is_sparse, sparse, stacked
from tidemill.readers.blocks import Block, Coded, Matrix, labelled
from tidemill.readers.dates import seconds, shown_order
from tidemill.readers.hashes import Hashes, Remainders, moment_hashes, text_hashes
from tidemill.readers.spelling import Spelling, decimal_marks, number_text


@dataclass(frozen=True)
class Batch:
    """`numbers` has one column for each of `number_columns`. Targets are labels, or (rows, targets) numbers.

    `remainders` are what float64 left off long whole numbers, and `unstored` the hashes of ignored columns.
    """

    numbers: Matrix
    number_columns: tuple[int, ...]
    categories: Mapping[int, Coded] = field(default_factory=dict)
    targets: Coded | NDArray[Any] | None = None
    remainders: Mapping[int, Remainders] = field(default_factory=dict)
    unstored: Mapping[int, Hashes] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.numbers.shape[0])

    def take(self, rows: NDArray[np.intp] | slice) -> Batch:
        def part(values: Any) -> Any:
            if isinstance(values, Coded):
                return Coded(part(values.codes), values.values)
            # Several times as quick as indexing, where rows are short.
            quick = isinstance(rows, np.ndarray) and not is_sparse(values) and values.flags.c_contiguous
            return values.take(rows, axis=0) if quick else values[rows]

        def parts(columns: Mapping[int, Any]) -> dict[int, Any]:
            return {column: part(values) for column, values in columns.items()}

        targets = None if self.targets is None else part(self.targets)
        return Batch(
            part(self.numbers),
            self.number_columns,
            parts(self.categories),
            targets,
            parts(self.remainders),
            parts(self.unstored),
        )

    def labelled(self) -> NDArray[np.bool_]:
        assert self.targets is not None
        return labelled(self.targets)

    def as_numbers(self, wanted: Sequence[int], columns: Columns) -> NDArray[Any]:
        """Also of columns that were stored as categories, or not at all, before the config or a file said more."""
        if wanted == self.number_columns:
            return dense(self.numbers)
        places = {column: place for place, column in enumerate(self.number_columns)}
        if all(column in places for column in wanted):
            return dense(self.numbers[:, [places[column] for column in wanted]])
        numbers = np.full((len(self), len(wanted)), 0.0 if columns.sparse else np.nan)
        held = [index for index, column in enumerate(wanted) if column in places]
        numbers[:, held] = dense(self.numbers[:, [places[wanted[index]] for index in held]])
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
        values, codes = np.unique(self._column(column), return_inverse=True)
        if column not in self.remainders:
            return Coded(codes, [number_text(value) for value in values])
        pairs, codes = np.unique(
            np.stack([codes, self.remainders[column]], axis=1), axis=0, return_inverse=True
        )
        return Coded(
            codes,
            [
                str(int(values[code]) + left) if left else number_text(values[code])
                for code, left in pairs.tolist()
            ],
        )

    def hashes(self, column: int, is_date: bool = False) -> Hashes:
        """Of a column's values as text, unless they are the dates of a key."""
        if column in self.unstored:
            return self.unstored[column]
        if is_date and column in self.number_columns:
            return moment_hashes(self._column(column))
        codes, values = self.as_category(column)
        return text_hashes(values).take(codes)

    def _column(self, column: int) -> NDArray[Any]:
        return dense(self.numbers[:, [self.number_columns.index(column)]])[:, 0]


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
    return Batch(
        # The store's first file decides, so that a row hashes alike in every format.
        (sparse if columns.sparse else dense)(block.numbers),
        found.numbers,
        dict(zip(found.texts, block.texts, strict=False)),
        targets,
        {found.numbers[place]: left for place, left in block.remainders.items()},
        dict(zip(found.hashed, block.hashes, strict=True)),
    )


def joined(batches: Sequence[Batch]) -> Batch:
    """One batch whose dictionaries are sorted and hold only values that occur, however the rows were read."""
    first = batches[0]
    labels = [batch.targets for batch in batches if isinstance(batch.targets, Coded)]
    amounts = [batch.targets for batch in batches if isinstance(batch.targets, np.ndarray)]
    return Batch(
        stacked([batch.numbers for batch in batches]),
        first.number_columns,
        {column: merged([batch.categories[column] for batch in batches]) for column in first.categories},
        merged(labels) if labels else stacked(amounts),
        {
            column: stacked(
                [batch.remainders.get(column, np.zeros(len(batch), np.int16)) for batch in batches]
            )
            for column in sorted({column for batch in batches for column in batch.remainders})
        },
        {column: stacked([batch.unstored[column] for batch in batches]) for column in first.unstored},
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
    spelling = Spelling(decimal_marks(texts)[0] or columns.decimal).of_column(
        dict(columns.notations).get(column)
    )
    return [spelling.amount(text) for text in texts]


def merged(pieces: Sequence[Coded]) -> Coded:
    values = sorted({value for piece in pieces for value in value_counts(piece)})
    code_of = {value: code for code, value in enumerate(values)}
    dtype = np.min_scalar_type(len(values))
    codes = [
        np.array([code_of.get(value, 0) for value in piece.values], dtype).take(piece.codes)
        for piece in pieces
    ]
    return Coded(stacked(codes), values)
