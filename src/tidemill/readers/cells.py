"""Arrow columns of any type, turned into a block: for text, Parquet and rows in memory alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tidemill.readers.blocks import BadRow, Block, Coded, Kind, Request, faults, quoted
from tidemill.readers.dates import seconds
from tidemill.readers.spelling import Spelling, number_text

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def to_block(
    column: Callable[[int], pa.ChunkedArray], rows: int, request: Request, spelling: Spelling
) -> Block:
    """A value that can't be read as its kind becomes infinity, for `faults` to find."""

    def matrix(wanted: Sequence[int]) -> NDArray[np.float64]:
        values = np.empty((len(wanted), rows))
        for into, position in zip(values, wanted, strict=True):
            convert = _dates if position in request.dates else _numbers
            convert(column(position), spelling, into)
        return values.T

    return Block(
        matrix(request.numbers),
        matrix(request.targets),
        [_coded(column(position), spelling) for position in request.texts],
        [[text.strip() for text in as_text(column(position))] for position in request.copied],
    )


def checked_block(
    column: Callable[[int], pa.ChunkedArray],
    names: Sequence[str],
    rows: int,
    request: Request,
    spelling: Spelling,
    rows_before: int = 0,
) -> Block:
    """A block with its bad rows, for a format that counts rows and not lines."""
    block = to_block(column, rows, request, spelling)
    bad = {
        row: BadRow(
            rows_before + row + 1, f"{quoted(column(position)[row].as_py())} {problem}", names[position]
        )
        for row, (position, problem) in faults(block, request).items()
    }
    return replace(block, bad=bad)


def kind_of(column: pa.ChunkedArray, spelling: Spelling) -> Kind:
    if pa.types.is_nested(column.type) or pa.types.is_fixed_size_binary(column.type):
        return "ignored"
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return "date"
    if _is_numeric(column.type) and not pa.types.is_boolean(column.type):
        return "number"
    if pa.types.is_duration(column.type):
        return "number"
    kind = spelling.kind(as_text(column))
    return "category" if kind == "number" and pa.types.is_dictionary(column.type) else kind


def as_text(column: pa.ChunkedArray) -> list[str]:
    if pa.types.is_temporal(column.type) or pa.types.is_floating(column.type):
        column = column.cast(pa.string())
    return ["" if value is None else str(value) for value in column.to_pylist()]


def _is_numeric(kind: pa.DataType) -> bool:
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(kind) for check in checks)


def _numbers(column: pa.ChunkedArray, spelling: Spelling, into: NDArray[np.float64]) -> None:
    if pa.types.is_duration(column.type):
        column = pc.divide(column.cast(pa.int64()), float(_TICKS_PER_SECOND[column.type.unit]))
    if _is_numeric(column.type):
        if column.type not in (pa.float64(), pa.uint8()):
            column = column.cast(pa.float64(), safe=False)
        if len(into):
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks], out=into)
    else:
        text, mark = pc.utf8_trim_whitespace(column.cast(pa.string())), spelling.decimal or "."
        plain = pc.match_substring_regex(text, rf"^-?\d+([{mark}]\d+)?([eE][+-]?\d+)?$")
        into[:] = pc.replace_substring(pc.if_else(plain, text, None), mark, ".").cast(pa.float64()).to_numpy()
        others = np.flatnonzero(np.isnan(into))
        into[others] = _each_distinct(text.take(others), spelling.number)
    for mark_number in spelling.missing_numbers:
        into[into == mark_number] = np.nan


def _dates(column: pa.ChunkedArray, spelling: Spelling, into: NDArray[np.float64]) -> None:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    elif not pa.types.is_timestamp(column.type):
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        column = _iso_times(pc.if_else(pc.is_in(text, pa.array(spelling.marks)), None, text))
    if pa.types.is_timestamp(column.type):
        into[:] = column.cast(pa.int64()).to_numpy() / _TICKS_PER_SECOND[column.type.unit]
        return

    def day(text: str) -> float:
        return math.nan if spelling.is_missing(text) else seconds(text, spelling.date_order)

    # Moments seldom repeat, but days and times of day do.
    halves = pc.extract_regex(column.fill_null(""), r"(?s)^(?P<day>.*?)(?P<time>(?:T|,? +)\d\d?:.*|)$")
    into[:] = _each_distinct(pc.struct_field(halves, "day"), day)
    into += _each_distinct(pc.struct_field(halves, "time"), lambda text: seconds(f"1970-01-01{text}", None))


def _iso_times(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Timestamps if Arrow can read every value, which is far quicker. Otherwise the text."""
    for zone in (None, "UTC"):
        try:
            text[:8].cast(pa.timestamp("us", zone))  # a cast that fails takes long to say so
            return text.cast(pa.timestamp("us", zone))
        except pa.ArrowInvalid:
            continue
    return text


def _each_distinct(text: pa.ChunkedArray, parse: Callable[[str], float]) -> NDArray[np.float64]:
    codes, values = _dictionary(text)
    return np.array([parse(value or "") for value in values], np.float64)[codes]


def _coded(column: pa.ChunkedArray, spelling: Spelling) -> Coded:
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.string())
    codes, values = _dictionary(column)
    texts = ["" if v is None else number_text(v) if isinstance(v, float) else str(v) for v in values]
    return Coded(codes, [spelling.text(text) for text in texts])


def _dictionary(column: pa.ChunkedArray) -> tuple[NDArray[np.int32], list[Any]]:
    """Codes and values, of which the last is None."""
    if pa.types.is_null(column.type) or not len(column):
        return np.zeros(len(column), np.int32), [None]
    encoded = (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).combine_chunks()
    codes = encoded.indices.cast(pa.int32()).fill_null(len(encoded.dictionary))
    return codes.to_numpy(), [*encoded.dictionary.to_pylist(), None]
