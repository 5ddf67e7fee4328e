"""Rows that a program hands over: an array, a list of lists or of dicts, a dict of columns, or a data frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidemill.errors import InputError
from tidemill.readers.blocks import Block, Layout, Part, Reader, Request, positions
from tidemill.readers.cells import checked_block
from tidemill.readers.formats.arrays import as_images, matrix_block
from tidemill.readers.spelling import Spelling, mark_of, number_text


@dataclass(frozen=True)
class _Matrix(Reader):
    matrix: NDArray[Any]
    spelling: Spelling

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        yield matrix_block(self.matrix, None, request, self.spelling)


@dataclass(frozen=True)
class _Columns(Reader):
    names: Sequence[str]
    columns: Sequence[Any]
    spelling: Spelling

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        column = cache(lambda each: _arrow(self.columns[each]))
        spelled = {each for each in set(request.numbers) - request.dates if _is_text(column(each))}
        texts = {
            str(value) for each in spelled for value in self.columns[each] if not isinstance(value, float)
        }
        mark = mark_of("The input", sorted(texts), self.spelling.decimal)
        respelled = {each: _arrow(self.columns[each], ",") for each in spelled} if mark == "," else {}
        yield checked_block(
            lambda each: respelled.get(each) or column(each),
            self.names,
            len(self.columns[0]),
            request,
            replace(self.spelling, decimal=mark),
        )


def open_rows(rows: Any, spelling: Spelling, width: int, shape: tuple[int, ...] | None) -> Layout:
    """The layout of rows in memory. `width` and `shape` are those of one sample, which needs no list around it."""
    named = _named_columns(rows)
    if named:
        if len({len(column) for column in named.values()}) > 1:
            raise InputError("The columns of the input differ in length.")
        names = tuple(map(str, named))
        return _layout(
            _Columns(names, list(named.values()), spelling), names, named=names != positions(len(names))
        )
    matrix = _matrix(rows)
    if shape and matrix.shape in (shape, shape[1:], (*shape[1:], shape[0])) and matrix.size == width:
        matrix = matrix[None]
    elif matrix.ndim < 2:
        matrix = matrix.reshape(-1, width) if width == 1 or not matrix.size else matrix.reshape(1, -1)
    if matrix.shape[1:] != shape:
        matrix = as_images(matrix, grey=bool(shape and shape[0] == 1))
    names = positions(int(np.prod(matrix.shape[1:])))
    if matrix.dtype.kind in "biuf":
        return _layout(_Matrix(matrix, spelling), names, shape=matrix.shape[1:] if matrix.ndim > 2 else None)
    return _layout(_Columns(names, list(matrix.reshape(len(matrix), len(names)).T), spelling), names)


def _layout(
    reader: Reader, names: tuple[str, ...], *, named: bool = False, shape: tuple[int, ...] | None = None
) -> Layout:
    return Layout(reader, names, named, lambda _: [], lambda _: "empty", {}, shape=shape)


def _named_columns(rows: Any) -> Mapping[Any, Any] | None:
    if isinstance(rows, Mapping):
        return {name: [values] if np.ndim(values) == 0 else values for name, values in rows.items()}
    if isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        keys = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in keys}
    if isinstance(rows, np.ndarray):
        names = rows.dtype.names
    else:
        names = rows.column_names if hasattr(rows, "column_names") else getattr(rows, "columns", None)
    return None if names is None else {name: rows[name] for name in names}


def _matrix(rows: Any) -> NDArray[Any]:
    try:
        matrix = np.asarray(rows)
    except ValueError:
        raise InputError("The rows of the input differ in length.") from None
    # NumPy turns the numbers of a mixed list into text.
    return np.asarray(rows, object) if matrix.dtype.kind in "SU" else matrix


def _is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string())


def _arrow(values: Any, mark: str = ".") -> pa.ChunkedArray:
    """Numbers among text become text, with this decimal mark."""
    try:
        column = (
            values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
        )
    except (pa.ArrowException, OverflowError):
        texts = [
            None
            if each is None
            else number_text(each).replace(".", mark)
            if isinstance(each, float)
            else str(each)
            for each in values
        ]
        column = pa.array(texts, pa.string())
    if pa.types.is_nested(column.type):
        raise InputError("A column of the input holds lists or records. Give it one value in each row.")
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
