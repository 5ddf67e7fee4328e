"""The matrix product that every dense layer and convolution, forward and backward, comes down to.

A block of the result, some rows high and a panel wide, stays in registers while the loop runs down the
panel of `b`. The bias, the ReLU or its gradient is applied before the block is first written.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from tidemill_kernels.cpu import activations, skipping
from tidemill_kernels.cpu.copies import copy, transpose
from tidemill_kernels.cpu.matrices import Matrix, has_slack, matrix, row_stride, scratch, strips, tiles
from tidemill_kernels.cpu.native.compiler import Floats, Offsets
from tidemill_kernels.cpu.native.host import LANES, REGISTERS
from tidemill_kernels.cpu.native.programs import Program, join, loop, program
from tidemill_kernels.cpu.native.registers import bank, full, in_order, load, load_wide, store
from tidemill_kernels.cpu.native.vectors import fma, where
from tidemill_kernels.specs import Array

Finish: TypeAlias = Literal["store", "relu", "gate", "add"]

# The heights of a block, by the registers across it. The first is the fastest that leaves registers for the
# operands and the rows' addresses; the others fit some numbers of rows with less waste.
HEIGHTS = (
    {1: (8, 9), 2: (8, 5, 9), 3: (8, 5, 7), 4: (6, 5)}
    if REGISTERS == 32
    else {1: (8, 9), 2: (6, 5), 3: (4, 3)}
)
MAX_PARTS = max(HEIGHTS)
MAX_DEPTH = 1024
"""Longer sums are taken in runs, so that a panel and its rows of `a` stay in the cache."""
FEW_ROWS, SHORT_RUN = 128, 64
"""Few rows use each number of `b` too seldom to hide fetching it. Short runs read `b` in the order of memory."""
GRADIENT_RUN = 128
"""A weight's gradient runs down the rows of both operands, and each takes whole lines of the first cache."""

_NO_BIAS = np.zeros(MAX_PARTS * LANES, np.float32)


def _best_height(rows: int, parts: int) -> int:
    """Each variant has to be compiled, so another than the first must save at least a thirtieth."""
    first = HEIGHTS[parts][0]
    return min(
        HEIGHTS[parts], key=lambda height: -(-rows // height) * height * (30 if height == first else 31)
    )


@cache
def _block_loop(height: int, parts: int, finish: Finish, bias_by_row: bool) -> Callable[..., Program]:
    gated, rectified, added = finish == "gate", finish == "relu", finish == "add"

    @loop
    def product(
        a: Floats,
        a_rows: Offsets,
        a_columns: Offsets,
        b: Floats,
        b_stride: int,
        bias: Floats,
        gate: Floats,
        out: Floats,
        out_rows: Offsets,
        rows: int,
        depth: int,
        width: int,
    ) -> None:
        start = full(0, parts) if bias_by_row else load_wide(bias, width, parts)
        sums, lines = bank(height, start), bank(height, a)
        for top in range(0, rows, height):
            for i in range(height):
                lines[i] = a + a_rows[top + i]
                sums[i] = full(bias[min(top + i, rows - 1)], parts) if bias_by_row else start
            for k in range(depth):
                across, column = load_wide(b + k * b_stride, parts * LANES, parts), a_columns[k]
                for i in range(height):
                    sums[i] = fma(lines[i][column], across, sums[i])
                    if parts > 1:
                        in_order()
            for i in range(height):
                # Past the end the tables repeat the last row, which may be written again but not added again.
                if not added or top + i < rows:
                    result, at = sums[i], out_rows[top + i]
                    if rectified:
                        result = where(result < 0, 0, result)
                    if gated:
                        passed = load_wide(gate + at, width, parts)
                        result = where(passed > 0, result, result * passed)
                    if added:
                        result = result + load_wide(out + at, width, parts)
                    store(out + at, width, result)

    return product


@dataclass(frozen=True)
class Panels:
    """The right-hand side of a product in strips of columns, and the program that brings them up to date."""

    strips: tuple[Array, ...]
    refresh: Program
    skips: bool
    """Whether they are cut for the product that skips zeros."""


def _cut(b: Array, skips: bool) -> tuple[Array, ...]:
    return tuple(b[:, span] for span in strips(b.shape[1], skipping.MAX_PARTS if skips else MAX_PARTS))


def packed(b: Array, *, skips: bool = False) -> Panels:
    """Panels that are aligned, contiguous copies of `b`, which is a matrix or the `.T` of one."""
    sources = _cut(b, skips)
    panels = tuple(scratch(*source.shape) for source in sources)
    copies = (
        copy(source, strip) if b.strides[1] == b.itemsize else transpose(source.T, strip)
        for source, strip in zip(sources, panels, strict=True)
    )
    return Panels(panels, join(copies), skips)


def in_place(b: Array, *, skips: bool = False) -> Panels:
    """Panels that read `b` where it lies, if whole registers can be read there. The bits are the same."""
    if b.strides[1] != b.itemsize or (b.shape[1] % LANES and not has_slack(b)):
        return packed(b, skips=skips)
    return Panels(_cut(b, skips), Program(), skips)


@program
def multiply(
    a: Array | Matrix,
    b: Panels,
    out: Array,
    finish: Finish = "store",
    bias: Array | None = None,
    gate: Array | None = None,
) -> Iterator[Program]:
    """Write `z = a @ b + bias` to `out`, whose last axis is contiguous and whose others count the rows.

    "store" writes z and "relu" `max(z, 0)`; "add" adds z to what is there; "gate" writes z where the result
    of a ReLU, `gate`, which is laid out like `out`, is positive, and 0 elsewhere. Both need a matrix for `out`.
    A bias is a row or a column. Panels that skip zeros take a row, and an `a` with contiguous rows.
    """
    a = matrix(a)
    depth, width = len(b.strips[0]), sum(strip.shape[1] for strip in b.strips)
    if a.shape != (math.prod(out.shape[:-1]), depth) or out.shape[-1] != width:
        raise ValueError(f"{a.shape} @ {(depth, width)} does not give {out.shape}")
    if b.skips:
        start = out if finish == "add" else np.zeros(width, np.float32) if bias is None else bias
        yield from skipping.products(a.origin, b.strips, start, out, finish == "relu", gate)
        return
    is_fetching = a.shape[0] <= FEW_ROWS and len(b.strips) > 1 and depth > 4 * SHORT_RUN
    if depth <= MAX_DEPTH and not is_fetching:
        yield from _strip_products(a, b.strips, out, finish, bias, gate)
        return

    for run in tiles(depth, SHORT_RUN if is_fetching else MAX_DEPTH // 2):
        panels = [strip[run] for strip in b.strips]
        how: Finish = "store" if run.start == 0 and finish != "add" else "add"
        yield from _strip_products(a.cut(run), panels, out, how, bias if run.start == 0 else None, None)
    if finish == "relu":
        yield activations.apply("relu", out, out)
    elif finish == "gate":
        yield activations.undo("relu", gate, out, out)


def _strip_products(
    a: Matrix, panels: Sequence[Array], out: Array, finish: Finish, bias: Array | None, gate: Array | None
) -> Iterator[Program]:
    out_rows, bias_by_row = matrix(out).rows, bias is not None and bias.ndim == 2
    for span, strip in zip(strips(out.shape[-1], MAX_PARTS), panels, strict=True):
        parts = (span.stop - span.start) // LANES
        yield _block_loop(_best_height(len(out_rows), parts), parts, finish, bias_by_row)(
            *(a.origin, a.rows, a.columns),
            *(strip, row_stride(strip)),
            _NO_BIAS if bias is None else bias if bias_by_row else bias[span],
            (out if gate is None else gate)[..., span],
            *(out[..., span], out_rows),
            *(*a.shape, strip.shape[1]),
        )


@loop
def _column_sums(x: Floats, stride: int, rows: int, width: int, out: Floats, added: int) -> None:
    sums = bank(4, full(0, 1))
    whole = rows - rows % 4
    for j in range(0, width, LANES):
        for i in range(4):
            sums[i] = full(0, 1)
        for top in range(0, whole, 4):
            for i in range(4):
                sums[i] = sums[i] + load(x + ((top + i) * stride + j), width - j)
        result = (sums[0] + sums[1]) + (sums[2] + sums[3])
        for i in range(whole, rows):
            result = result + load(x + (i * stride + j), width - j)
        store(out + j, width - j, result + load(out + j, width - j) if added else result)


def column_sums(x: Array, out: Array, *, first: bool) -> Program:
    """Sum a tile's rows. The first tile overwrites `out`; the others add to it."""
    return _column_sums(x, row_stride(x), *x.shape, out, not first)


@program
def parameter_gradients(
    x: Array | Matrix,
    d_z: Array,
    d_weight: Array,
    d_bias: Array | None,
    *,
    first: bool,
    room: Array | None = None,
) -> Iterator[Program]:
    """One tile's share of the gradients of `z = x @ weight + bias`. The first overwrites; the others add.

    Given `room` for the transpose of `x`, the product skips its zeros.
    """
    columns = matrix(x).transposed()
    if room is not None:
        yield transpose(columns.origin, room)
    for run in tiles(len(d_z), GRADIENT_RUN if room is None else len(d_z)):
        panels = in_place(d_z[run], skips=room is not None)
        a = columns.cut(run) if room is None else room
        yield panels.refresh
        yield multiply(a, panels, d_weight, "store" if first and run.start == 0 else "add")
    if d_bias is not None:
        yield column_sums(d_z, d_bias, first=first)
