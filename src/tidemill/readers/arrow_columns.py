"""Any column, of any Arrow type or of Python's values, as one of the few types that `cells` reads."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidemill.readers.spelling import number_text

_NONE = type(None)


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without extensions, views or encodings, except a dictionary of text. Bytes that are UTF-8 become text."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        stored = pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type)
        if kind.extension_name == "arrow.uuid":
            return _each(stored, lambda value: str(uuid.UUID(bytes=value)))
        if kind.extension_name == "pandas.interval":
            return _each(stored, lambda ends: " to ".join(cell_text(each) or "" for each in ends.values()))
        return stored.cast(pa.bool_()) if kind.extension_name == "arrow.bool8" else plain(stored)
    if pa.types.is_dictionary(kind) and kind.value_type != pa.string():
        decoded = [plain(pa.chunked_array([each.dictionary])).take(each.indices) for each in column.chunks]
        return _joined(decoded) if decoded else plain(pa.chunked_array([], kind.value_type))
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    if kind in (pa.large_string(), pa.string_view()):
        return column.cast(pa.string())
    if is_bytes(kind):
        try:
            return column.cast(pa.binary()).cast(pa.string())
        except pa.ArrowInvalid:
            return column.cast(pa.binary())
    return column.cast(pa.float32()) if kind == pa.float16() else column


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def as_strings(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A plain column as text, with its nulls."""
    kind = column.type
    if is_bytes(kind) or pa.types.is_nested(kind) or pa.types.is_boolean(kind) or pa.types.is_interval(kind):
        return _each(column, cell_text)
    return column.cast(pa.string())


def as_text(column: pa.ChunkedArray) -> list[str]:
    texts: list[str] = as_strings(column).fill_null("").to_pylist()
    return texts


def arrow_column(values: Any, mark: str = ".") -> pa.ChunkedArray:
    """A plain column of a library's series or of Python's values. Numbers among text get this decimal mark."""
    column = uniform_column(values)
    if column is None:
        return pa.chunked_array([[cell_text(each, mark) for each in values]], pa.string())
    return column


def uniform_column(values: Any) -> pa.ChunkedArray | None:
    """None if the values are of several kinds, since Arrow would then bend each to the kind of the first."""
    if isinstance(values, pa.ChunkedArray):
        return plain(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        values = values.astype("M8[us]")
    elif isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    elif isinstance(values, list | tuple) or (isinstance(dtype, np.dtype) and dtype.kind == "O"):
        kinds = set(map(type, values)) - {_NONE}
        if (len(kinds) > 1 and kinds != {int, float}) or np.datetime64 in kinds:
            return None
    elif hasattr(values, "to_arrow"):
        values = values.to_arrow()
    try:
        column = values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return None
    return plain(column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column]))


def cell_text(value: Any, mark: str = ".") -> str | None:
    """One value as text that reads back as that value; or None if it is missing."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if type(value) is float:
        return number_text(value).replace(".", mark) or None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if is_nested(value):
        return json.dumps(value, default=str)
    # pandas' NA has no truth value, so it can't be told by being unequal to itself, as NaN and NaT can.
    if value is None or type(value).__name__ == "NAType" or value != value:
        return None
    if isinstance(value, timedelta | np.timedelta64):
        value = float(np.timedelta64(value) / np.timedelta64(1, "s"))
    if isinstance(value, float | np.floating):
        return number_text(float(str(value))).replace(".", mark)
    return str(value)


def is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple | set | Mapping | np.ndarray)


def _each(column: pa.ChunkedArray, text: Callable[[Any], str | None]) -> pa.ChunkedArray:
    return pa.chunked_array(
        [[None if each is None else text(each) for each in column.to_pylist()]], pa.string()
    )


def _joined(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Of some chunks' bytes, only a few may be text."""
    kind = columns[0].type if len({each.type for each in columns}) == 1 else pa.binary()
    return pa.chunked_array([chunk for each in columns for chunk in each.cast(kind).chunks], kind)
