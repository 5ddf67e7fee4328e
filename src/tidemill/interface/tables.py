"""A program's rows as one Arrow table, whose columns mean after a trip through Parquet what they meant before it."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from tidemill.readers.arrow_columns import arrow_column, as_strings
from tidemill.readers.formats.memory import columns_of
from tidemill.readers.formats.tables import checked_names
from tidemill.readers.sources.frames import typed_field


def as_table(rows: Any) -> pa.Table:
    """Of whatever a model takes as rows. A pandas index is left out, as it is in a prediction."""
    fields, columns = [], []
    for name, values in columns_of(rows):
        given = column = arrow_column(values)
        if given.null_count == len(given):
            # pandas calls it a column of numbers, but only a later frame can tell.
            given = column = pa.chunked_array([pa.nulls(len(given))])
        # Numbers may be declared categories too, which Parquet remembers only of text.
        elif _is_categorical(values) and (pa.types.is_integer(given.type) or pa.types.is_string(given.type)):
            column = as_strings(given).dictionary_encode()
        elif pa.types.is_dictionary(given.type):
            column = given.cast(pa.dictionary(pa.int32(), pa.string()))
        fields.append(typed_field(name, column.type, given.type))
        columns.append(column)
    checked_names("The frame", schema := pa.schema(fields))
    return pa.table(columns, schema=schema)


def _is_categorical(values: Any) -> bool:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return bool(pa.types.is_dictionary(values.type))
    return str(getattr(values, "dtype", "")) == "category"
