"""Matrices given by tables of offsets, and the scratch memory for tiles.

With a table for the rows and one for the columns, a slice, a transpose and the patches of an image are all
the same kind of thing, so one loop serves them all and none has to be copied first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from tidemill_kernels.backend import CACHE_LINE, aligned
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.specs import Array

LINE = CACHE_LINE // 4
"""Floats in a cache line."""
SPARE_OFFSETS = 16
"""Each table goes on repeating its last entry this often, so a loop may round its rows up to a whole block."""


@dataclass(frozen=True)
class Matrix:
    """Element (i, j) lies `rows[i] + columns[j]` elements after the first of `origin`."""

    origin: Array
    rows: Array
    columns: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def is_transposed(self) -> bool:
        """Whether neighbours in a column are neighbours in memory."""
        return min(self.shape) > 1 and bool(self.rows[1] == 1)

    def transposed(self) -> "Matrix":
        return Matrix(self.origin, self.columns, self.rows)

    def cut(self, columns: slice) -> "Matrix":
        return Matrix(self.origin, self.rows, self.columns[columns])


def matrix(view: Array | Matrix, column_axes: int = 1) -> Matrix:
    """A view as a matrix: its last `column_axes` axes count the columns, and the others the rows."""
    if isinstance(view, Matrix):
        return view
    axes = tuple(
        (size, stride // view.itemsize) for size, stride in zip(view.shape, view.strides, strict=True)
    )
    return Matrix(view, offsets(axes[:-column_axes]), offsets(axes[-column_axes:]))


# Tiles of one shape share their tables, which therefore stay in the cache.
@lru_cache(maxsize=1024)
def offsets(axes: tuple[tuple[int, int], ...]) -> Array:
    """The table for axes given as (length, stride)."""
    table = np.zeros(1, np.int64)
    for size, stride in axes:
        table = np.add.outer(table, np.arange(size) * stride).ravel()
    return np.append(table, table[-1:].repeat(SPARE_OFFSETS))[: len(table)]


def cache_lines(view: Array) -> Array:
    """An offset in each cache line of a float32 matrix whose rows or columns are contiguous."""
    (along, step), (across, stride) = sorted(
        zip(view.shape, view.strides, strict=True), key=lambda axis: axis[1]
    )
    return offsets(((across, stride // 4), (-(-along // LINE) + 1, LINE * step // 4)))


def row_stride(view: Array) -> int:
    """Elements from one row of a two-dimensional view to the next."""
    return int(view.strides[0] // view.itemsize)


def whole_vectors(width: int) -> int:
    """`width`, rounded up to fill its last register."""
    return -(-width // LANES) * LANES


def spaced(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Zeros, in which each row that is at least a register long starts on a register's boundary."""
    if len(shape) < 2 or shape[-1] < LANES:
        return aligned(shape, dtype)
    stride = whole_vectors(shape[-1])
    # Rows a large power of two apart would all compete for the same few sets of the cache.
    block = aligned((*shape[:-1], stride + 16 if stride % 128 == 0 else stride), dtype)
    block[...] = 0
    return block[..., : shape[-1]]


def has_slack(view: Array) -> bool:
    """Whether a whole register can be read at the last element without leaving the allocation."""
    owner = view.base
    return isinstance(owner, np.ndarray) and byte_bounds(owner)[1] - byte_bounds(view)[1] >= 4 * (LANES - 1)


def tiles(count: int, most: int, multiple: int = 1) -> Iterator[slice]:
    """Cut `count` things into the fewest runs of about `most` at most, all but the last a `multiple` long."""
    pieces = max(1, -(-count // max(most, 1)))
    size = max(1, -(-count // (pieces * multiple))) * multiple
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def strips(width: int, most: int) -> Iterator[slice]:
    """Cut columns into strips of at most `most` registers, and evenly, since a narrow strip is a slow one."""
    registers = whole_vectors(width) // LANES
    count = -(-registers // most)
    for strip in range(count):
        yield slice(registers * strip // count * LANES, registers * (strip + 1) // count * LANES)
