"""Loops that only move numbers: transposing, and gathering rows."""

import math

import numpy as np

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.matrices import row_stride
from tidemill_kernels.cpu.native.compiler import Floats, Ints, inline
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, join, loop
from tidemill_kernels.cpu.native.registers import bank, full, load, prefetch, store, transpose_bank
from tidemill_kernels.specs import Array, Call

ROWS_AHEAD = 16


@inline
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


@loop
def _transpose_each(
    source: Floats,
    source_step: int,
    source_stride: int,
    out: Floats,
    out_step: int,
    out_stride: int,
    count: int,
    rows: int,
    width: int,
) -> None:
    for n in range(count):
        _transpose(source + n * source_step, source_stride, out + n * out_step, out_stride, rows, width)


def transpose(source: Array, out: Array) -> Program:
    """`out[...] = source.mT`, for matrices with contiguous rows, or stacks of them."""
    source, out = (array[None] if array.ndim == 2 else array for array in (source, out))
    here, there = ((array, row_stride(array), row_stride(array[0])) for array in (source, out))
    return _transpose_each(*here, *there, *source.shape)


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


def gather(backend: Backend, source: Array, rows: Array, out: Array) -> Call:
    """A row that does not exist comes out as NaN, or as an impossible label. `out` may be `spaced`, or the `.T`."""
    width = math.prod(source.shape[1:])
    if out.shape[0] != len(rows) or out.size != len(rows) * width:
        raise ValueError(f"{len(rows)} rows of {source.shape} do not fill {out.shape}")
    if source.dtype == out.dtype == np.int32:
        source, out = source.view(np.float32), out.view(np.float32)
    taken = (source, len(source), width, rows, len(rows))
    if row_stride(out) != 1:
        return _gather(*taken, out, row_stride(out))
    if width <= LANES // 2:
        return _gather_transposed(*taken, out, row_stride(out.T))
    room = backend.scratch("rows", out.shape, spaced=True)
    return join([_gather(*taken, room, row_stride(room)), transpose(room, out.T)])
