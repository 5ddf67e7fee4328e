"""Matrices of numbers that may be sparse. SciPy is imported only for those that are, since that takes a while."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.readers.blocks import Matrix
from tidemill.readers.hashes import Hashes


def is_sparse(matrix: Matrix) -> bool:
    return not isinstance(matrix, np.ndarray)


def dense(matrix: Matrix) -> NDArray[Any]:
    values: NDArray[Any] = matrix.toarray() if is_sparse(matrix) else matrix
    return values


def sparse(matrix: Any, shape: tuple[int, int] | None = None) -> Matrix:
    """Of a matrix, or of values with their columns and the start of each row."""
    from scipy.sparse import csr_array

    return csr_array(matrix, shape)


def stacked(matrices: Sequence[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if not is_sparse(matrices[0]):
        return np.concatenate(matrices)
    from scipy.sparse import vstack

    return vstack(matrices, format="csr")


def owners(matrix: Matrix) -> NDArray[np.intp]:
    """The row of each of a sparse matrix's values."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def row_sums(matrix: Matrix, terms: Callable[[NDArray[Any], NDArray[Any]], Hashes]) -> Hashes:
    """For each row, the sum of the terms of the values that aren't zero, given those values and their columns."""
    rows = sparse(matrix)
    totals = np.concatenate([np.zeros(1, np.uint64), terms(rows.data, rows.indices).cumsum()])
    return np.asarray(np.diff(totals[rows.indptr]))
