"""An estimator's X, y and sample weights, and how they become a file for the pipeline to read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from tidemill.interface.tables import as_table

Inputs = Any
"""An Arrow table, a NumPy matrix, or SciPy's `csr_array`."""

_MOST_KEPT_VALUES = 2_000_000


@dataclass(frozen=True)
class Samples:
    """`y` is (rows, targets) of numbers; a class is given by its number."""

    x: Inputs
    y: NDArray[Any]
    weights: NDArray[np.float64] | None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[np.intp]) -> Samples:
        x = self.x.take(rows) if isinstance(self.x, pa.Table) else self.x[rows]
        return Samples(x, self.y[rows], None if self.weights is None else self.weights[rows])

    def join(self, other: Samples) -> Samples:
        """Both have weights, and their inputs one form."""
        assert self.weights is not None and other.weights is not None
        x = sparse.vstack([self.x, other.x], "csr") if sparse.issparse(self.x) else _joined(self.x, other.x)
        return Samples(x, np.concatenate([self.y, other.y]), np.concatenate([self.weights, other.weights]))

    def columns(self) -> dict[str, Any]:
        """The keys of [data] that say what `content` has after the inputs. Columns count from its end."""
        extra = self.y.shape[1] + (self.weights is not None)
        keys: dict[str, Any] = {"target": list(range(-extra, self.y.shape[1] - extra)), "weight": -1}
        if sparse.issparse(self.x):
            # libsvm begins with the first target. The others go by index, since later batches add columns.
            indices = [str(self.x.shape[1] + each) for each in range(1, extra + 1)]
            keys = {"target": [0, *indices[: self.y.shape[1] - 1]], "weight": indices[extra - 2]}
        return keys if self.weights is not None else {"target": keys["target"]}

    def content(self) -> pa.Table | bytes:
        others = [*self.y.T, *(() if self.weights is None else [self.weights])]
        if sparse.issparse(self.x):
            return _libsvm(
                others[0],
                sparse.hstack([self.x, *(each[:, None] for each in others[1:])], "csr"),
                self.x.shape[1],
            )
        names = ["y"] if self.y.shape[1] == 1 else [f"y{each}" for each in range(self.y.shape[1])]
        table = self.x
        for name, values in zip([*names, "sample_weight"], others, strict=False):
            while name in table.column_names:
                name += "'"
            table = table.append_column(name, pa.array(np.ascontiguousarray(values)))
        return table


def reservoir(earlier: Samples | None, new: Samples, seen: int, most_rows: int, seed: int) -> Samples | None:
    """A bounded sample, in which `new` has its share beside the rows that were `seen` before it."""
    per_row = new.x.nnz / len(new) if sparse.issparse(new.x) else new.x.shape[1]
    room = min(most_rows, int(_MOST_KEPT_VALUES / max(per_row, 1)))
    random, old = np.random.default_rng(seed), len(earlier or ())
    due = max(room - old, random.binomial(room, len(new) / (seen + len(new))))
    added = new.take(np.sort(random.permutation(len(new))[:due]))
    if not earlier:
        return added or None
    return earlier.take(np.sort(random.permutation(old)[: room - len(added)])).join(added) or None


def as_sparse(x: Inputs) -> Inputs:
    return sparse.csr_array(np.asarray(x) if isinstance(x, pa.Table) else x)


def named(x: Inputs, names: Sequence[str]) -> pa.Table:
    return (x if isinstance(x, pa.Table) else as_table(x)).rename_columns(list(names))


def _joined(first: pa.Table, second: pa.Table) -> pa.Table:
    """A column's type may differ from batch to batch. Its kind is settled by then, so text will do for both."""
    columns = []
    for pair in zip(first.columns, second.columns, strict=True):
        kinds = {each.type for each in pair if each.null_count < len(each)} or {pa.null()}
        are_numbers = all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in kinds)
        kind = kinds.pop() if len(kinds) == 1 else pa.float64() if are_numbers else pa.string()
        parts = [
            each.cast(kind, safe=False)
            if each.null_count < len(each)
            else pa.chunked_array([pa.nulls(len(each), kind)])
            for each in pair
        ]
        columns.append(pa.chunked_array([chunk for each in parts for chunk in each.chunks], kind))
    return pa.table(columns, first.column_names)


def _libsvm(labels: NDArray[Any], matrix: Any, inputs: int) -> bytes:
    def text(values: NDArray[Any]) -> pa.Array:
        return pa.array(np.ascontiguousarray(values), from_pandas=False).cast(pa.large_string())

    def joined(*parts: Any, by: str) -> pa.Array:
        return pc.binary_join_element_wise(*parts, pa.scalar(by, pa.large_string()))

    matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    pairs = pa.LargeListArray.from_arrays(
        matrix.indptr, joined(text(matrix.indices + 1), text(matrix.data), by=":")
    )
    lines = joined(text(labels), pc.binary_join(pairs, pa.scalar(" ", pa.large_string())), by=" ").to_pylist()
    # Nothing else tells the number of inputs, or of a target that is zero throughout.
    first = matrix.indices[: matrix.indptr[1]]
    lines[0] += "".join(f" {each + 1}:0" for each in range(inputs - 1, matrix.shape[1]) if each not in first)
    return "\n".join([*lines, ""]).encode()
