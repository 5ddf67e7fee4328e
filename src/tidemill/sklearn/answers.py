"""A model's answers for an estimator's X. Each row's is the same to the last bit, whichever rows come with it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from tidemill.graph.objective import STANDARD_ROWS
from tidemill.readers import limits
from tidemill.sklearn.samples import Inputs, as_sparse, named
from tidemill.versions.model import Model

# Kernels add in another order for another number of rows, so all blocks have this one.
_BLOCK_ROWS = STANDARD_ROWS[-1]


def answers(model: Model, x: Inputs) -> dict[str, NDArray[Any]]:
    """As `Model.answer`, but a class is its index."""
    schema, columns = model.schema, model.schema.columns
    if columns.sparse:
        x = as_sparse(x)
    elif isinstance(x, pa.Table) or x.dtype.kind not in "biuf":
        x = named(x, columns.names[: x.shape[1]])
    elif len(columns.inputs) < x.shape[1]:
        x = x[:, list(columns.inputs)]
    rows = x.shape[0]
    # Encoded all at once, a sparse matrix might not fit in memory.
    step = limits.block_rows(schema.features) if sparse.issparse(x) else rows
    parts = (schema.encode_rows(x[start : start + step]) for start in range(0, rows, step))
    return model.task.decode(np.concatenate([_outputs(model, each) for each in parts]))


def _outputs(model: Model, x: NDArray[np.float32]) -> NDArray[np.float32]:
    size = len(x) if model.network.mixes_rows else _BLOCK_ROWS
    blocks = (x[start : start + size] for start in range(0, len(x), size))
    filled = (each if len(each) == size else np.resize(each, (size, x.shape[1])) for each in blocks)
    return np.concatenate([model.outputs(each) for each in filled])[: len(x)]
