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
from tidemill.readers.hashes import (
    WHOLE_IN_FLOAT64,
    Hashes,
    Remainders,
    moment_hashes,
    number_hashes,
    text_hashes,
)
from tidemill.readers.spelling import Spelling, number_text

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Text that `Spelling.text` may change: padded, not ASCII, or a whole number in another spelling.
_RESPELLED = r"^\s|\s$|[^ -~]|^\+|^-0|^-?\d+[.,]0+$|^-?[\d.]+[eE][+-]\d+$"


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

    numbers = matrix(request.numbers)
    remainders = {
        place: left
        for place in np.flatnonzero(is_rounded(numbers)).tolist()
        if (left := _remainders(column(request.numbers[place]), numbers[:, place])) is not None
    }
    return Block(
        numbers,
        matrix(request.targets),
        [_coded(column(position), spelling) for position in request.texts],
        [[text.strip() for text in as_text(column(position))] for position in request.copied],
        remainders=remainders,
        hashes=[_hashes(column(at), kind, at in request.key, spelling) for at, kind in request.hashed],
    )


def is_rounded(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    """For each column, whether it has values so large that float64 skips whole numbers among them."""
    low, high = (bound.reduce(numbers, axis=0, initial=0) for bound in (np.fmin, np.fmax))
    return np.asarray(np.maximum(-low, high) >= WHOLE_IN_FLOAT64)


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
    elif column.type == pa.string() and pc.all(pc.ascii_is_decimal(column)).as_py():
        into[:] = column.cast(pa.float64()).to_numpy()
    else:
        text, mark = pc.utf8_trim_whitespace(column.cast(pa.string())), spelling.decimal or "."
        plain = pc.match_substring_regex(text, rf"^-?\d+([{mark}]\d+)?([eE][+-]?\d+)?$")
        into[:] = pc.replace_substring(pc.if_else(plain, text, None), mark, ".").cast(pa.float64()).to_numpy()
        others = np.flatnonzero(np.isnan(into))
        into[others] = _each_distinct(text.take(others), spelling.number)
    for mark_number in spelling.missing_numbers:
        into[into == mark_number] = np.nan


def _remainders(column: pa.ChunkedArray, rounded: NDArray[np.float64]) -> Remainders | None:
    """What float64 left off the whole numbers of up to 64 bits. That is under 2**15, so their low bits tell it."""
    if pa.types.is_floating(column.type) or pa.types.is_temporal(column.type):
        return None
    rows = np.flatnonzero((np.abs(rounded) >= WHOLE_IN_FLOAT64) & (np.abs(rounded) <= 2.0**64))
    # 10**16 is a multiple of 2**16, so the last 16 digits have the number's low 16 bits.
    found = pc.extract_regex(
        column.take(rows).cast(pa.string()), r"^\s*[+-]?\d*(?P<last>\d{16})(?:[.,]0*)?\s*$"
    )
    is_whole = found.is_valid().to_numpy(zero_copy_only=False)
    rows, last = rows[is_whole], pc.struct_field(found.drop_null(), "last").cast(pa.int64()).to_numpy()
    remainders = np.zeros(len(rounded), np.int16)
    remainders[rows] = np.where(rounded[rows] < 0, -last, last) - np.fmod(rounded[rows], 2**16).astype(
        np.int64
    )
    return remainders if remainders.any() else None


def _hashes(column: pa.ChunkedArray, kind: Kind, is_key: bool, spelling: Spelling) -> Hashes:
    """Nobody has checked these values, so one that isn't of its column's kind counts as text."""
    if kind == "category":
        return _text_hashes(column, spelling)
    values = np.empty(len(column))
    (_dates if kind == "date" else _numbers)(column, spelling, values)
    if is_key:
        hashes = moment_hashes(values)
    else:
        hashes = number_hashes(values, _remainders(column, values) if is_rounded(values) else None)
    others = np.flatnonzero(np.abs(values) > 2.0**64)
    hashes[others] = _text_hashes(column.take(others), spelling)
    return hashes


def _text_hashes(column: pa.ChunkedArray, spelling: Spelling) -> Hashes:
    """As of the values of `_coded`. Identifiers are all distinct, so Python sees only those that it might change."""
    hashes, odd = np.zeros(len(column), np.uint64), np.arange(len(column))
    if pa.types.is_integer(column.type) or column.type in (pa.string(), pa.large_string()):
        text = column.cast(pa.string()).fill_null("").combine_chunks()
        hashes = text_hashes(text)
        is_odd = pc.or_(pc.match_substring_regex(text, _RESPELLED), pc.is_in(text, pa.array(spelling.marks)))
        odd = np.flatnonzero(is_odd.to_numpy(zero_copy_only=False))
    codes, values = _coded(column.take(odd), spelling)
    hashes[odd] = text_hashes(values).take(codes)
    return hashes


def _dates(column: pa.ChunkedArray, spelling: Spelling, into: NDArray[np.float64]) -> None:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    elif not pa.types.is_timestamp(column.type):
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        column = _iso_times(pc.if_else(pc.is_in(text, pa.array(spelling.marks)), None, text))
    if pa.types.is_timestamp(column.type):
        # Whole seconds apart, since float64 would round a count of nanoseconds.
        ticks, per_second = column.cast(pa.int64()), _TICKS_PER_SECOND[column.type.unit]
        whole = pc.divide(ticks, per_second)
        into[:] = (
            whole.to_numpy() + pc.subtract(ticks, pc.multiply(whole, per_second)).to_numpy() / per_second
        )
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
