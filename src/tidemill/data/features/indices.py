"""A matrix as the rows of a store of libsvm files, whose columns are named by their indices."""

from typing import Any

import numpy as np

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.data.sparse import owners, sparse
from tidemill.errors import InputError


class IndexedColumns:
    """A matrix's first column is index 1, or 0 if the store has that, as scikit-learn reads such files."""

    def __init__(self, columns: Columns) -> None:
        self._columns = tuple(sorted(columns.inputs, key=lambda each: int(columns.names[each])))
        self.first = int("0" not in columns.names)
        self.places = np.array([columns.names[each] for each in self._columns], np.int64) - self.first

    def fits(self, rows: Any) -> bool:
        """Whether the rows are one of SciPy's matrices, or an array that has the indices that the store lacks too."""
        if isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf" and rows.ndim == 2:
            return bool(rows.shape[1] > self.places[-1] >= len(self.places))
        return hasattr(rows, "tocsr")

    def batch(self, rows: Any) -> Batch:
        matrix = sparse(rows)
        if np.isinf(matrix.data).any():
            row = owners(matrix)[np.isinf(matrix.data).argmax()]
            raise InputError(f"Row {row} of the input holds a value that is no finite number.")
        places = self.places.searchsorted(matrix.indices).clip(max=len(self.places) - 1)
        known = self.places[places] == matrix.indices
        values = matrix.data[known].astype(np.float64)
        shape = matrix.shape[0], len(self.places)
        return Batch(sparse((values, (owners(matrix)[known], places[known])), shape), self._columns)
