"""A product that skips the zeros of its left operand, which after a ReLU are about half of it.

Each number that is not zero scales one row of the panel. That takes a load for every multiplication, where the
full product needs one for six, so it pays only while the rows come from the first-level cache: the sum is
taken in short runs, each over a piece of the panel that fits there.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tidemill_kernels.backend import CACHE_LINE
from tidemill_kernels.cpu.matrices import row_stride, strips
from tidemill_kernels.cpu.native.compiler import Floats, Offsets, inline
from tidemill_kernels.cpu.native.host import FIRST_CACHE_BYTES, IS_X86, LANES
from tidemill_kernels.cpu.native.programs import Program, loop
from tidemill_kernels.cpu.native.registers import load, load_wide, nonzero_lanes, prefetch, store
from tidemill_kernels.cpu.native.vectors import fma, where
from tidemill_kernels.specs import Array

RUN = 64
"""The length of a run, for which one integer has a bit each."""

MAX_PARTS = min(12, FIRST_CACHE_BYTES * 7 // 8 // (RUN * LANES * 4))
LINE = CACHE_LINE // 4


def pays(rows: int, depth: int, width: int) -> bool:
    """Whether there are enough rows to repay fetching each piece, and enough sums to hide their latency."""
    return IS_X86 and LANES >= 8 and min(rows, depth) >= 48 and width >= 6 * LANES


@inline
def _nonzeros(line: Floats, depth: int) -> int:
    bits = 0
    for j in range(0, RUN, LANES):
        bits |= nonzero_lanes(load(line + j, depth - j)) << j
    return bits


@loop
def _list_nonzeros(a: Floats, stride: int, rows: int, depth: int, masks: Offsets) -> None:
    for i in range(rows):
        for k in range(0, depth, RUN):
            masks[k // RUN * rows + i] = _nonzeros(a + (i * stride + k), depth - k)


@cache
def _run_loop(parts: int) -> Callable[..., Program]:
    @loop
    def skipping_product(
        a: Floats,
        a_stride: int,
        b: Floats,
        b_stride: int,
        start: Floats,
        start_stride: int,
        gate: Floats,
        out: Floats,
        out_stride: int,
        rows: int,
        masks: Offsets,
        width: int,
        rectified: int,
        gated: int,
    ) -> None:
        for i in range(rows):
            line, bits = a + i * a_stride, masks[i]
            for j in range(0, RUN, LINE):
                prefetch(line + (3 * a_stride + j))
            for j in range(0, parts * LANES, LINE):
                prefetch(out + ((i + 1) * out_stride + j))
                if gated:
                    prefetch(gate + (i * out_stride + j))

            total = load_wide(start + i * start_stride, width, parts)
            while bits:
                k = trailing_zeros(bits)
                bits &= bits - 1
                total = fma(line[k], load_wide(b + k * b_stride, parts * LANES, parts), total)
            if rectified:
                total = where(total < 0, 0, total)
            if gated:
                passed = load_wide(gate + i * out_stride, width, parts)
                total = where(passed > 0, total, total * passed)
            store(out + i * out_stride, width, total)

    return skipping_product


def products(
    a: Array, panels: Sequence[Array], start: Array, out: Array, rectified: bool, gate: Array | None
) -> Iterator[Program]:
    """`out = start + a @ panels`, and then a ReLU or a gate. `start` is `out` itself, or a single row."""
    rows, depth = a.shape
    masks = np.empty((-(-depth // RUN), rows), np.int64)
    yield _list_nonzeros(a, row_stride(a), rows, depth, masks)
    for span, panel in zip(strips(out.shape[1], MAX_PARTS), panels, strict=True):
        for k in range(0, depth, RUN):
            so_far, is_last = out if k else start, k + RUN >= depth
            yield _run_loop((span.stop - span.start) // LANES)(
                *(a[:, k:], row_stride(a)),
                *(panel[k:], row_stride(panel)),
                *(so_far[..., span], row_stride(out) if so_far is out else 0),
                (out if gate is None else gate)[:, span],
                *(out[:, span], row_stride(out)),
                *(rows, masks[k // RUN], panel.shape[1]),
                *(is_last and rectified, is_last and gate is not None),
            )
