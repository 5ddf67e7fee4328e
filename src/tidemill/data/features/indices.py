"""A matrix as the rows of a store of libsvm files, whose columns are named by their indices."""

import re
import sys
from numbers import Real
from typing import Any

import numpy as np

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.data.sparse import owners, sparse
from tidemill.errors import InputError
from tidemill.readers.blocks import Matrix, quoted

_INDEX, _LARGEST = re.compile(r"[0-9]{1,15}"), sys.float_info.max


class IndexedColumns:
    """A matrix's first column is index 1, or 0 if the store has that, as scikit-learn reads such files."""

    def __init__(self, columns: Columns) -> None:
        self._columns = tuple(sorted(columns.inputs, key=lambda each: int(columns.names[each])))
        self.first = int("0" not in columns.names)
        self.places = np.array([columns.names[each] for each in self._columns], np.int64) - self.first

    def fits(self, rows: Any) -> bool:
        """Whether the rows are SciPy's, or records of indices, or an array with indices that the store lacks too."""
        if isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf" and rows.ndim == 2:
            return bool(rows.shape[1] > self.places[-1] >= len(self.places))
        return hasattr(rows, "tocsr") or all(map(_is_indexed, _as_list(rows) or [None]))

    def batch(self, rows: Any) -> Batch:
        matrix = self._of_records(_as_list(rows)) if isinstance(rows, dict | list) else sparse(rows)
        if np.isinf(matrix.data).any():
            row = owners(matrix)[np.isinf(matrix.data).argmax()]
            raise InputError(f"Row {row} of the input holds a value that is no finite number.")
        places = self.places.searchsorted(matrix.indices).clip(max=len(self.places) - 1)
        known = self.places[places] == matrix.indices
        values = matrix.data[known].astype(np.float64)
        shape = matrix.shape[0], len(self.places)
        return Batch(sparse((values, (owners(matrix)[known], places[known])), shape), self._columns)

    def _of_records(self, records: list[dict[Any, Any]]) -> Matrix:
        values: list[float] = []
        places, starts = [], [0]
        for row, record in enumerate(records):
            for index, value in record.items():
                if not (value is None or (isinstance(value, Real) and not abs(value) > _LARGEST)):  # type: ignore[operator]
                    raise InputError(
                        f"Row {row} of the input, column '{index}': {quoted(value)} is not a finite number."
                    )
                if value is not None and int(index) >= self.first:
                    values.append(float(value))
                    places.append(int(index) - self.first)
            starts.append(len(values))
        return sparse((values, places, starts), (len(records), max(places, default=0) + 1))


def _as_list(rows: Any) -> list[Any]:
    return rows if isinstance(rows, list) else [rows]


def _is_indexed(row: Any) -> bool:
    """Whether it is a record such as {"12": 1, "4567": 0.5}, and no dict of columns."""
    return isinstance(row, dict) and all(
        _INDEX.fullmatch(str(key)) and (isinstance(value, str) or not hasattr(value, "__len__"))
        for key, value in row.items()
    )
