"""Loops that only move numbers: copying, clearing, transposing and gathering rows."""

import math

import numpy as np

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.matrices import matrix, row_stride
from tidemill_kernels.cpu.native.compiler import Floats, Ints, Offsets
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, join, loop
from tidemill_kernels.cpu.native.registers import bank, full, load, prefetch, store, transpose_bank
from tidemill_kernels.specs import Array, Call

ROWS_AHEAD = 16


@loop
def _copy(
    source: Floats, source_rows: Offsets, out: Floats, out_rows: Offsets, rows: int, width: int
) -> None:
    for i in range(rows):
        here, there = source + source_rows[i], out + out_rows[i]
        for j in range(0, width, LANES):
            store(there + j, width - j, load(here + j, width - j))


def copy(source: Array, out: Array, column_axes: int = 1) -> Program:
    """`out[...] = source`, for views whose last `column_axes` axes are contiguous."""
    here, there = matrix(source, column_axes), matrix(out, column_axes)
    return _copy(source, here.rows, out, there.rows, *there.shape)


@loop
def _clear(out: Floats, stride: int, rows: int, width: int) -> None:
    for i in range(rows):
        for j in range(width):
            out[i * stride + j] = 0


def clear(out: Array) -> Program:
    """Fill a contiguous array, or a matrix with contiguous rows, with zeros."""
    rows = out.reshape(1, -1) if out.flags.c_contiguous else out
    return _clear(rows, row_stride(rows), *rows.shape)


@loop
def _transpose(
    source: Floats, source_stride: int, out: Floats, out_stride: int, rows: int, width: int
) -> None:
    square = bank(LANES, full(0, 1))
    for left in range(0, width, LANES):
        for top in range(0, rows, LANES):
            here, there = source + (top * source_stride + left), out + (left * out_stride + top)
            if top + LANES <= rows and left + LANES <= width:
                for i in range(LANES):
                    square[i] = load(here + i * source_stride, LANES)
                transpose_bank(square)
                for i in range(LANES):
                    store(there + i * out_stride, LANES, square[i])
            else:
                for i in range(min(LANES, rows - top)):
                    square[i] = load(here + i * source_stride, width - left)
                transpose_bank(square)
                for i in range(min(LANES, width - left)):
                    store(there + i * out_stride, rows - top, square[i])


def transpose(source: Array, out: Array) -> Program:
    """`out[...] = source.T`, for matrices with contiguous rows."""
    return _transpose(source, row_stride(source), out, row_stride(out), *source.shape)


@loop
def _gather(
    source: Floats, available: int, width: int, rows: Ints, count: int, out: Floats, out_stride: int
) -> None:
    for i in range(count):
        # The rows lie anywhere in an arena far larger than the cache, so the processor cannot guess them.
        prefetch(source + rows[min(i + ROWS_AHEAD, count - 1)] * width)
        here, ahead = source + rows[i] * width, source + rows[min(i + 2, count - 1)] * width
        for j in range(0, width, LANES):
            prefetch(ahead + j)
            values = load(here + j, width - j) if 0 <= rows[i] < available else full(np.nan, 1)
            store(out + (i * out_stride + j), width - j, values)


@loop
def _gather_transposed(
    source: Floats, available: int, width: int, rows: Ints, count: int, out: Floats, out_stride: int
) -> None:
    for j in range(width):
        line = out + j * out_stride
        for i in range(count):
            line[i] = source[rows[i] * width + j] if 0 <= rows[i] < available else np.float32(np.nan)


def take(source: Array, rows: Array, out: Array) -> Program:
    """`out[i] = source[rows[i]]`. A row that does not exist comes out as NaN, or as an impossible label."""
    width = math.prod(source.shape[1:])
    if out.shape[0] != len(rows) or out.size != len(rows) * width:
        raise ValueError(f"{len(rows)} rows of {source.shape} do not fill {out.shape}")
    if source.dtype == out.dtype == np.int32:
        source, out = source.view(np.float32), out.view(np.float32)
    gather_loop = _gather_transposed if width == 1 and out.flags.c_contiguous else _gather
    return gather_loop(source, len(source), width, rows, len(rows), out, row_stride(out))


def take_transposed(source: Array, rows: Array, out: Array, room: Array) -> Program:
    """`out[:, i] = source[rows[i]]`. Long rows go by way of `room`, which has at least as many."""
    if len(out) <= LANES // 2 and source.shape[1:] == (len(out),):
        return _gather_transposed(source, *source.shape, rows, len(rows), out, row_stride(out))
    return join([take(source, rows, room[: len(rows)]), transpose(room[: len(rows)], out)])


def gather(backend: Backend, source: Array, rows: Array, out: Array) -> Call:
    return take(source, rows, out)


@loop
def _interleave(planes: Floats, out: Floats, channels: int, pixels: int) -> None:
    for channel in range(channels):
        for pixel in range(pixels):
            out[pixel * channels + channel] = planes[channel * pixels + pixel]


def gather_images(backend: Backend, source: Array, rows: Array, out: Array) -> Call:
    count, height, width, channels = out.shape
    if channels == 1:
        return take(source, rows, out)
    planes = backend.empty((count, channels, height * width))
    images = (_interleave(planes[i], out[i], channels, height * width) for i in range(count))
    return backend.sequence([take(source, rows, planes), *images])
