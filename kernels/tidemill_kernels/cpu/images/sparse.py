"""Products with the gradient that comes back through a ReLU and a max pool, most of which is zeros.

Only a pool's winner gets a gradient, and only if it was positive. The rest are sorted into lists, and each
list's sum of scaled rows is taken in registers. That skips 3 in 4 multiplications after a 2 x 2 pool, or more.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.matrices import matrix, row_stride, strips
from tidemill_kernels.cpu.native.compiler import Floats, Ints, Offsets
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, loop, program
from tidemill_kernels.cpu.native.registers import full, load, load_wide, nonzero_lanes, store
from tidemill_kernels.cpu.native.vectors import fma, where
from tidemill_kernels.specs import Array

MAX_PARTS = 12


@loop
def _list_by_filter(
    d_z: Floats,
    winners: Floats,
    pools: int,
    cells: int,
    filters: int,
    patches: Offsets,
    patch_steps: Offsets,
    values: Floats,
    sources: Ints,
    lengths: Ints,
) -> None:
    """A list for each filter: its gradients, and where the patches that earned them start."""
    for j in range(filters):
        end = j * pools
        for i in range(pools):
            # Writing first and then deciding whether to keep it avoids a branch that cannot be predicted.
            values[end] = slope = d_z[i * filters + j]
            sources[end] = patches[i] + patch_steps[int(winners[i * filters + j])]
            end += slope != 0
        lengths[j] = end - j * pools


@loop
def _list_by_patch(
    d_z: Floats,
    winners: Floats,
    pools: int,
    cells: int,
    filters: int,
    filter_stride: int,
    values: Floats,
    sources: Ints,
    lengths: Ints,
) -> None:
    """A list for each cell of each pool: the gradients that it won, and where their filters start."""
    for i in range(pools):
        slopes, won = d_z + i * filters, winners + i * filters
        for cell in range(cells):
            end = first = (i * cells + cell) * filters
            for start in range(0, filters, 64):
                bits = 0
                for j in range(start, min(start + 64, filters), LANES):
                    gained = where(load(won + j, filters - j) == cell, load(slopes + j, filters - j), 0)
                    bits |= nonzero_lanes(gained) << (j - start)
                while bits:
                    j = start + trailing_zeros(bits)
                    bits &= bits - 1
                    values[end], sources[end] = slopes[j], j * filter_stride
                    end += 1
            lengths[i * cells + cell] = end - first


@cache
def _summing_loop(parts: int) -> Callable[..., Program]:
    @loop
    def add_sums(
        values: Floats,
        sources: Ints,
        lengths: Ints,
        lists: int,
        room: int,
        b: Floats,
        out: Floats,
        out_rows: Offsets,
        width: int,
    ) -> None:
        for i in range(lists):
            total = full(0, parts)
            for entry in range(i * room, i * room + lengths[i]):
                total = fma(values[entry], load_wide(b + sources[entry], width, parts), total)
            store(out + out_rows[i], width, total + load_wide(out + out_rows[i], width, parts))

    return add_sums


class Lists:
    """The lists for one tile after another, of at most `size` cells before pooling, all filters counted.

    `patches` and `d_patches` are views (n, down, across, pool height, pool width, filter height, run), where
    a run is one contiguous row of a patch. `filters` and `d_filters` are (filters, filter height, run).
    """

    def __init__(self, backend: Backend, size: int) -> None:
        self._lists = [
            backend.scratch(n, (size,), kind) for n, kind in enumerate((np.float32, np.int32, np.int32))
        ]

    @program
    def add_to_filters(
        self, d_z: Array, winners: Array, patches: Array, d_filters: Array
    ) -> Iterator[Program]:
        pools = matrix(patches[..., 0, 0], column_axes=2)
        yield _list_by_filter(
            d_z, winners, *pools.shape, len(d_filters), pools.rows, pools.columns, *self._lists
        )
        yield from self._add_sums(len(pools.rows), patches, d_filters)

    @program
    def add_to_patches(
        self, d_z: Array, winners: Array, filters: Array, d_patches: Array
    ) -> Iterator[Program]:
        pools = matrix(d_patches[..., 0, 0], column_axes=2)
        yield _list_by_patch(d_z, winners, *pools.shape, len(filters), row_stride(filters), *self._lists)
        yield from self._add_sums(len(filters), filters, d_patches)

    def _add_sums(self, room: int, b: Array, out: Array) -> Iterator[Program]:
        rows = matrix(out, column_axes=2).rows
        for row in range(out.shape[-2]):
            for span in strips(out.shape[-1], MAX_PARTS):
                target = out[..., row, span]
                add_sums = _summing_loop((span.stop - span.start) // LANES)
                yield add_sums(
                    *self._lists, len(rows), room, b[..., row, span], target, rows, target.shape[-1]
                )
