"""Arrow columns of any type, turned into a block: for text, Parquet and rows in memory alike."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tidemill.readers.arrow_columns import arrow_column, as_strings, as_text, cell_text, is_bytes, plain
from tidemill.readers.blocks import BadRow, Block, Coded, Kind, Notation, Request, faults, quoted
from tidemill.readers.dates import seconds, shown_order
from tidemill.readers.hashes import (
    WHOLE_IN_FLOAT64,
    Hashes,
    Remainders,
    moment_hashes,
    number_hashes,
    text_hashes,
)
from tidemill.readers.spelling import Spelling

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Text that `Spelling.text` may change: padded, not ASCII, or a whole number in another spelling.
_RESPELLED = r"^\s|\s$|[^ -~]|^\+|^-0|^-?\d+[.,]0+$|^-?[\d.]+[eE][+-]\d+$"


def to_block(
    column: Callable[[int], pa.ChunkedArray], rows: int, request: Request, spelling: Spelling
) -> Block:
    """Of plain columns. A value that can't be read as its kind becomes infinity, for `faults` to find."""

    def spelled(position: int) -> Spelling:
        return spelling.of_column(request.notations.get(position))

    def copy(position: int) -> pa.ChunkedArray:
        values = column(position)
        values = values.cast(pa.string()) if pa.types.is_dictionary(values.type) else values
        is_padded = values.type == pa.string() and not spelling.typed
        return pc.utf8_trim_whitespace(values) if is_padded else values

    def matrix(wanted: Sequence[int]) -> NDArray[np.float64]:
        values = np.empty((len(wanted), rows))
        for into, position in zip(values, wanted, strict=True):
            convert = _dates if position in request.dates else _numbers
            convert(column(position), spelled(position), into)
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
        [_coded(column(position), spelled(position)) for position in request.texts],
        [copy(position) for position in request.copied],
        remainders=remainders,
        hashes=[_hashes(column(at), kind, at in request.key, spelled(at)) for at, kind in request.hashed],
    )


def is_rounded(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    """For each column, whether it has values so large that float64 skips whole numbers among them."""
    low, high = (bound.reduce(numbers, axis=0, initial=0) for bound in (np.fmin, np.fmax))
    return np.asarray(np.maximum(-low, high) >= WHOLE_IN_FLOAT64)


def checked_block(
    cells: Mapping[int, Any],
    names: Sequence[str],
    rows: int,
    request: Request,
    spelling: Spelling,
    rows_before: int = 0,
) -> Block:
    """A block with its bad rows, counted from 1. `cells` has the requested columns, in any form of `arrow_column`."""
    amounts, mark = {*request.numbers, *request.targets} - request.dates, spelling.decimal or "."
    columns = {at: arrow_column(values, mark if at in amounts else ".") for at, values in cells.items()}
    block = to_block(columns.__getitem__, rows, request, spelling)
    bad = {
        row: BadRow(
            rows_before + row + 1, f"{quoted(*as_text(columns[at][row : row + 1]))} {problem}", names[at]
        )
        for row, (at, problem) in faults(block, request).items()
    }
    return replace(block, bad=bad)


def kind_of(column: pa.ChunkedArray, spelling: Spelling) -> Kind:
    """Whoever encodes codes as a dictionary means categories, even if they are numbers."""
    is_coded, column = pa.types.is_dictionary(column.type), plain(column)
    if pa.types.is_nested(column.type) or is_bytes(column.type):
        return "ignored"
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return "date"
    is_number = _is_numeric(column.type) and not pa.types.is_boolean(column.type)
    kind = "number" if is_number or pa.types.is_duration(column.type) else spelling.kind(as_text(column))
    return "category" if kind == "number" and is_coded else kind


def _is_numeric(kind: pa.DataType) -> bool:
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(kind) for check in checks)


def _numbers(column: pa.ChunkedArray, spelling: Spelling, into: NDArray[np.float64]) -> None:
    if pa.types.is_duration(column.type):
        column = pc.divide(
            column.cast(pa.int64()).cast(pa.float64(), safe=False), _TICKS_PER_SECOND[column.type.unit]
        )
    if _is_numeric(column.type):
        if column.type not in (pa.float64(), pa.uint8()):
            column = column.cast(pa.float64(), safe=False)
        if len(into):
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks], out=into)
    elif column.type == pa.string() and pc.all(pc.ascii_is_decimal(column)).as_py():
        into[:] = column.cast(pa.float64()).to_numpy()
    else:
        text = pc.utf8_trim_whitespace(as_strings(column))
        into[:] = _usual_numbers(text, spelling)
        others = np.flatnonzero(np.isnan(into))
        into[others] = _each_distinct(text.take(others), spelling.amount)
    for mark_number in spelling.missing_numbers:
        into[into == mark_number] = np.nan
    if (limit := spelling.notation.bare_limit) < math.inf:
        large = np.flatnonzero(np.abs(into) > limit)
        has_sign = pc.match_substring_regex(as_strings(column.take(large)), "[%\uff05\ufe6a]")
        into[large[~has_sign.to_numpy()]] = np.inf


def _usual_numbers(text: pa.ChunkedArray, spelling: Spelling) -> NDArray[np.float64]:
    """What `Spelling.amount` gives for the commonest spellings, at Arrow's speed. NaN for any other."""
    mark, unit, whole = spelling.decimal or ".", spelling.notation.unit, r"\d+"
    group = "," if mark == "." else "."
    if unit == "%":
        text = pc.replace_substring_regex(text, " ?%$", "e-2")
    elif unit:
        escaped = re.escape(unit)
        text = pc.replace_substring_regex(
            text, rf"^(-?)(?:{escaped}([\d.,]+)|([\d.,]+) {escaped})$", r"\1\2\3"
        )
    if not spelling.alone:
        whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    text = pc.if_else(
        pc.match_substring_regex(text, rf"^-?{whole}([{mark}]\d+)?([eE][+-]?\d+)?$"), text, None
    )
    numbers = pc.replace_substring(pc.replace_substring(text, group, ""), mark, ".").cast(pa.float64())
    return np.asarray(numbers.to_numpy())


def _remainders(column: pa.ChunkedArray, rounded: NDArray[np.float64]) -> Remainders | None:
    """What float64 left off the whole numbers of up to 64 bits. That is under 2**15, so their low bits tell it."""
    if pa.types.is_floating(column.type) or pa.types.is_temporal(column.type):
        return None
    rows = np.flatnonzero((np.abs(rounded) >= WHOLE_IN_FLOAT64) & (np.abs(rounded) <= 2.0**64))
    # 10**16 is a multiple of 2**16, so the last 16 digits have the number's low 16 bits.
    found = pc.extract_regex(as_strings(column.take(rows)), r"^\s*[+-]?\d*(?P<last>\d{16})(?:[.,]0*)?\s*$")
    is_whole = found.is_valid().to_numpy(zero_copy_only=False)
    rows, last = rows[is_whole], pc.struct_field(found.drop_null(), "last").cast(pa.int64()).to_numpy()
    remainders = np.zeros(len(rounded), np.int16)
    remainders[rows] = np.where(rounded[rows] < 0, -last, last) - np.fmod(rounded[rows], 2**16).astype(
        np.int64
    )
    return remainders if remainders.any() else None


def _hashes(column: pa.ChunkedArray, kind: Kind, is_key: bool, spelling: Spelling) -> Hashes:
    """Nobody has checked these values, so one that isn't of its column's kind counts as text."""
    amounts = Notation(spelling.notation.unit, spelling.notation.fractions, largest_share=math.inf)
    # Only a key must tell NA from nothing. Elsewhere they hash alike, so that a row is found again in any format.
    spelling = replace(spelling, typed=spelling.typed and is_key, notation=amounts)
    if kind == "category" or pa.types.is_nested(column.type):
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
    if pa.types.is_integer(column.type) or column.type == pa.string():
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
        text = pc.utf8_trim_whitespace(as_strings(column))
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
        order = spelling.date_order or (shown_order([text]) if spelling.alone else None)
        return math.nan if spelling.is_missing(text) else seconds(text, order)

    # Arrow reads an hour without minutes, and a value must not depend on whether Arrow could read its neighbours.
    column = pc.replace_substring_regex(column, r"^(\d{4}-\d\d-\d\d[T ]\d\d)($|[Z+-])", r"\1:00\2")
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
    if column.type == pa.float32():
        column = column.cast(pa.string()).cast(pa.float64())  # so that the category 0.1 stays 0.1
    elif (
        pa.types.is_temporal(column.type)
        or pa.types.is_nested(column.type)
        or pa.types.is_decimal(column.type)
    ):
        column = as_strings(column)
    codes, values = _dictionary(column)
    return Coded(codes, [spelling.text(cell_text(value) or "") for value in values])


def _dictionary(column: pa.ChunkedArray) -> tuple[NDArray[np.int32], list[Any]]:
    """Codes and values, of which the last is None."""
    if pa.types.is_null(column.type) or not len(column):
        return np.zeros(len(column), np.int32), [None]
    encoded = (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).combine_chunks()
    codes = encoded.indices.cast(pa.int32()).fill_null(len(encoded.dictionary))
    return codes.to_numpy(), [*encoded.dictionary.to_pylist(), None]
