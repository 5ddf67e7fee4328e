"""A program's rows as one Arrow table, whose columns mean after a trip through Parquet what they meant before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tidemill.errors import InputError
from tidemill.readers.formats.memory import _arrow, _matrix, _named_columns


def as_table(rows: Any) -> pa.Table:
    """Of a frame, a dict of columns, a list of dicts or a matrix. A pandas index is left out, as in a prediction."""
    names, columns = _columns(rows)
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"The frame has two columns named {name!r}. Rename one of them.")
    if len(set(map(len, columns))) > 1:
        raise InputError("The columns of the frame differ in length.")
    return pa.table([_storable(each) for each in columns], names)


def _columns(rows: Any) -> tuple[list[str], list[Any]]:
    if hasattr(rows, "iloc") and rows.ndim == 2:
        return list(map(str, rows.columns)), [values for _, values in rows.items()]
    if hasattr(rows, "collect_schema"):
        rows = rows.lazy().collect()
    if hasattr(rows, "__arrow_c_stream__") and getattr(rows, "ndim", 2) == 2:
        table = pa.table(rows)
        return table.column_names, table.columns
    if named := _named_columns(rows):
        return list(map(str, named)), list(named.values())
    matrix = _matrix(None if isinstance(rows, Mapping) else rows)
    if matrix.ndim != 2:
        raise InputError(
            f"The rows are a {type(rows).__name__} that is no table. Give a pandas, Polars or Arrow frame, a dict of "
            "columns, a list of dicts or a matrix, or name files."
        )
    return list(map(str, range(matrix.shape[1]))), list(np.ascontiguousarray(matrix.T))


def _storable(values: Any) -> pa.ChunkedArray:
    column = values if isinstance(values, pa.ChunkedArray) else _arrow(values)
    if pa.types.is_dictionary(column.type):
        # Parquet remembers that a column was categorical only if it holds text.
        chunks = [
            pa.DictionaryArray.from_arrays(each.indices.cast(pa.int32()), each.dictionary.cast(pa.string()))
            for each in column.chunks
        ]
        return pa.chunked_array(chunks, pa.dictionary(pa.int32(), pa.string()))
    return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column
