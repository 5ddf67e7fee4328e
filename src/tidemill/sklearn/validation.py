"""The checks of X and of sample weights, with the errors that scikit-learn's tools expect."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_non_negative, validate_data

from tidemill.data.columns import PANDAS_INDEX
from tidemill.errors import InputError
from tidemill.interface.tables import as_table
from tidemill.sklearn.samples import Inputs


def checked_inputs(estimator: Any, X: Any, reset: bool) -> Inputs:
    """Frames keep their types. With `reset`, the estimator notes the names and the width that later ones must have."""
    if isinstance(X, pa.Table) and PANDAS_INDEX in X.column_names:
        X = X.drop_columns(PANDAS_INDEX)
    is_frame = hasattr(X, "columns") and len(getattr(X, "shape", ())) == 2
    with as_value_errors():
        x = as_table(X) if is_frame and min(X.shape) else _matrix(estimator, X)
    validate_data(estimator, X if is_frame else x, reset=reset, skip_check_array=True)
    return x


def checked_weights(sample_weight: Any, rows: int) -> NDArray[np.float64] | None:
    if sample_weight is None:
        return None
    given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but it should be ({rows},).")
    check_non_negative(weights, "sample_weight")
    return np.asarray(weights)


@contextmanager
def as_value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from None


def _matrix(estimator: Any, X: Any) -> Inputs:
    # NumPy would turn the numbers of a mixed list into text.
    is_mixed = isinstance(X, list) and np.asarray(X[:1]).dtype.kind in "SU"
    x = check_array(
        np.asarray(X, object) if is_mixed else X,
        accept_sparse="csr",
        dtype=None,
        ensure_all_finite="allow-nan",
        estimator=estimator,
        input_name="X",
    )
    for kind in {dict, list, set}.intersection(map(type, x.flat)) if x.dtype == object else ():
        raise TypeError(
            f"Each value of the argument must be a string, a date or a number, not a {kind.__name__}."
        )
    return sparse.csr_array(x) if sparse.issparse(x) else x
