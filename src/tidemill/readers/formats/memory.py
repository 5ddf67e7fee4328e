"""Rows that a program hands over: an array, lists, records, a dict of columns, or any library's data frame.

Each value is read on its own, so a row means the same whichever rows come with it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidemill.errors import InputError
from tidemill.readers.arrow_columns import is_nested, uniform_column
from tidemill.readers.blocks import Block, Layout, Part, Reader, Request, positions
from tidemill.readers.cells import checked_block
from tidemill.readers.formats.arrays import as_images, matrix_block
from tidemill.readers.spelling import Spelling, name_key


@dataclass(frozen=True)
class _Columns(Reader):
    names: Sequence[str]
    columns: Sequence[Any]
    spelling: Spelling
    lacking: Mapping[int, int] = field(default_factory=dict)  # by column, the first record without its key

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        cells = {}
        for at in request.positions:
            if at in self.lacking:
                raise InputError(
                    f"Row {self.lacking[at]} of the input lacks the column {self.names[at]!r}. "
                    "Add it, as None if the value is missing."
                )
            column = uniform_column(values := self.columns[at])
            if any(map(is_nested, values)) if column is None else pa.types.is_nested(column.type):
                row = next((row for row, value in enumerate(values) if is_nested(value)), 0)
                raise InputError(
                    f"Row {row} of the input: the column {self.names[at]!r} holds lists or records. "
                    "Give it one value in each row."
                )
            cells[at] = values if column is None else column
        yield checked_block(cells, self.names, len(self.columns[0]), request, self.spelling)


@dataclass(frozen=True)
class _Matrix(Reader):
    matrix: NDArray[Any]
    given: Any
    spelling: Spelling

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        if not request.texts and not request.dates:
            yield matrix_block(self.matrix, None, request, self.spelling)
            return
        # As they were given, since NumPy makes a float of a long code that stands beside one.
        cells = np.asarray(self.given, object) if isinstance(self.given, list | tuple) else self.matrix
        yield from _by_column(cells.reshape(self.matrix.shape), self.spelling).read(part, request)


def open_rows(
    rows: Any, spelling: Spelling, width: int, shape: tuple[int, ...] | None, expected: Collection[str] = ()
) -> Layout:
    """The layout of rows in memory. `width` and `shape` are those of one sample, which needs no list around it.

    A series or a named tuple is a record if it has any of the `expected` names, and otherwise a list of values.
    """
    spelling = replace(spelling, alone=True)
    rows = _at_hand(rows)
    if reader := _named(rows, spelling, expected):
        # The labels 0, 1, 2 are only what a frame gets for want of names, unless the model has such names.
        named = reader.names != positions(len(reader.names)) or not set(reader.names).isdisjoint(expected)
        return _layout(reader, tuple(reader.names), named=named)
    matrix = _matrix(rows)
    if shape and matrix.shape in (shape, shape[1:], (*shape[1:], shape[0])) and matrix.size == width:
        matrix = matrix[None]
    elif matrix.ndim < 2:
        matrix = matrix.reshape(-1, width) if width == 1 or not matrix.size else matrix.reshape(1, -1)
    if matrix.shape[1:] != shape:
        matrix = as_images(matrix, grey=bool(shape and shape[0] == 1))
    names = positions(int(np.prod(matrix.shape[1:])))
    if matrix.dtype.kind in "biuf":
        return _layout(
            _Matrix(matrix, rows, spelling), names, shape=matrix.shape[1:] if matrix.ndim > 2 else None
        )
    return _layout(_by_column(matrix, spelling), names)


def columns_of(rows: Any) -> list[tuple[str, Any]]:
    """Each column of a table with its name, or else its position. A record that lacks a key has a gap there."""
    reader = _named(rows := _at_hand(rows), Spelling(), ())
    if reader is None:
        if (matrix := _matrix(rows)).ndim != 2:
            raise InputError(
                f"The rows are no table, but of type {type(rows).__name__} and shape {matrix.shape}. Give a pandas, "
                "Polars or Arrow frame, a dict of columns, a list of dicts or a matrix, or name files."
            )
        reader = _by_column(matrix, Spelling())
    return list(zip(reader.names, reader.columns, strict=True))


def _at_hand(rows: Any) -> Any:
    if hasattr(type(rows), "collect"):
        return rows.collect()
    return list(rows) if isinstance(rows, Iterator) and not hasattr(rows, "schema") else rows


def _layout(
    reader: Reader, names: tuple[str, ...], *, named: bool = False, shape: tuple[int, ...] | None = None
) -> Layout:
    return Layout(reader, names, named, lambda _: [], lambda _: "empty", {}, shape=shape)


def _by_column(matrix: NDArray[Any], spelling: Spelling) -> _Columns:
    names = positions(int(np.prod(matrix.shape[1:])))
    return _Columns(names, list(matrix.reshape(len(matrix), len(names)).T), spelling)


def _named(rows: Any, spelling: Spelling, expected: Collection[str]) -> _Columns | None:
    pairs: list[tuple[Any, Any]]
    if (record := _record(rows, expected)) is not None:
        pairs = [(name, values if _is_column(values) else [values]) for name, values in record.items()]
    elif isinstance(rows, list | tuple):
        is_records = rows and _record(rows[0], expected) is not None
        return _of_records([_record(row, expected) for row in rows], spelling) if is_records else None
    elif isinstance(rows, np.ndarray):
        pairs = [(name, rows[name].reshape(-1)) for name in rows.dtype.names or ()]
    elif hasattr(rows, "iloc"):
        pairs = list(rows.items()) if rows.ndim == 2 else []
    elif hasattr(rows, "__arrow_c_stream__") and (hasattr(rows, "columns") or hasattr(rows, "schema")):
        table = pa.table(rows)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    else:
        pairs = [(name, rows[name]) for name in getattr(rows, "columns", ())]
    if len({len(values) for _, values in pairs}) > 1:
        raise InputError("The columns of the input differ in length.")
    names = tuple(str(name) for name, _ in pairs)
    return _Columns(names, [values for _, values in pairs], spelling) if pairs else None


def _is_column(values: Any) -> bool:
    is_value = isinstance(values, str | bytes | Mapping) or getattr(values, "ndim", None) == 0
    return hasattr(values, "__len__") and not is_value


def _record(row: Any, expected: Collection[str]) -> Mapping[Any, Any] | None:
    """One row with names, whatever its class."""
    if isinstance(row, Mapping):
        return row
    if dataclasses.is_dataclass(row):
        return {each.name: getattr(row, each.name) for each in dataclasses.fields(row)}
    if hasattr(row, "model_dump"):
        return dict(row.model_dump())
    if isinstance(row, np.void):
        names = row.dtype.names
    elif hasattr(row, "keys") and getattr(row, "ndim", 1) == 1:
        names = row.keys()
    else:
        names = getattr(row, "_fields", None) if isinstance(row, tuple) else None
    if names is None or {name_key(str(name)) for name in names}.isdisjoint(map(name_key, expected)):
        return None
    return dict(zip(names, row, strict=True))


def _of_records(records: Sequence[Any], spelling: Spelling) -> _Columns:
    if None in records:
        raise InputError(f"Row {records.index(None)} of the input has no names, unlike the first.")
    keys = records[0].keys()
    if any(record.keys() != keys for record in records):
        spelled = {name_key(str(key)): key for record in reversed(records) for key in record}
        records = [
            {key if key in keys else spelled[name_key(str(key))]: value for key, value in record.items()}
            for record in records
        ]
        keys = dict.fromkeys(key for record in records for key in record).keys()
    lacking = {
        at: row
        for row, record in reversed(list(enumerate(records)))
        if len(record) < len(keys)
        for at, key in enumerate(keys)
        if key not in record
    }
    if not keys:
        raise InputError("The rows of the input have no columns.")
    columns = [[record.get(key) for record in records] for key in keys]
    return _Columns(tuple(map(str, keys)), columns, spelling, lacking)


def _matrix(rows: Any) -> NDArray[Any]:
    if hasattr(type(rows), "toarray"):
        rows = rows.toarray()
    elif isinstance(rows, np.ma.MaskedArray):
        return np.where(rows.mask, np.nan if rows.dtype.kind in "biuf" else None, rows.data)  # type: ignore[arg-type]
    try:
        matrix = np.asarray(rows)
    except ValueError:
        lengths = [len(row) if _is_column(row) else 1 for row in rows]
        for row, length in enumerate(lengths):
            if length != lengths[0]:
                raise InputError(
                    f"The rows of the input differ in length: row 0 has {lengths[0]:,} values, "
                    f"and row {row} has {length:,}."
                ) from None
        # Some value is a list itself, which its column will refuse.
        matrix = np.empty((len(lengths), lengths[0]), object)
        for row, place in np.ndindex(matrix.shape):
            matrix[row, place] = rows[row][place] if _is_column(rows[row]) else rows[row]
    # NumPy turns the numbers of a mixed list into text.
    return np.asarray(rows, object) if matrix.dtype.kind in "SU" else matrix
