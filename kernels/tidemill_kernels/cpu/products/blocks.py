"""The full product. A block of the result, some rows high and a strip wide, stays in registers throughout."""

from typing import NamedTuple

import numpy as np

from tidemill_kernels.cpu.codegen.builder import Code, Variable
from tidemill_kernels.cpu.codegen.elementary import FUNCTIONS, fma
from tidemill_kernels.cpu.codegen.formulas import RowVectors
from tidemill_kernels.cpu.codegen.jit import generated
from tidemill_kernels.cpu.matrices import Matrix, cache_lines
from tidemill_kernels.cpu.native.host import LANES, REGISTERS
from tidemill_kernels.cpu.native.programs import Program
from tidemill_kernels.cpu.products.panels import Strips
from tidemill_kernels.cpu.products.tails import Ending, Tail, TailCode
from tidemill_kernels.specs import Array

# The heights of a block, by the registers across it. The first is the fastest that leaves registers for the
# operands and the rows' addresses; the others fit some numbers of rows with less waste.
HEIGHTS = (
    {1: (8, 9), 2: (8, 5, 9), 3: (8, 5, 7), 4: (6, 5)}
    if REGISTERS == 32
    else {1: (8, 9), 2: (6, 5), 3: (4, 3)}
)
MAX_PARTS = max(HEIGHTS)
SLOW_BLOCK = 48
"""From this depth on, a block takes long enough to fetch its tail's arrays meanwhile."""


class Variant(NamedTuple):
    height: int
    parts: int
    is_ragged: bool
    is_slow: bool
    is_piece: bool


def product(a: Matrix, panel: Array, group: Strips, tail: Tail, upcoming: Array | None = None) -> Program:
    """Apply the tail to `a @ strip` for each strip of `panel`.

    If the panel is one piece of a large operand, `upcoming` is what the next will be copied from.
    """
    (rows, depth), height = a.shape, _best_height(a.shape[0], group.parts)
    flags = group.is_ragged, depth >= SLOW_BLOCK, upcoming is not None
    steps = (stride // panel.itemsize for stride in panel.strides[:2])
    words = [a.origin, a.rows, a.columns, rows, depth, panel, *steps, *group, *tail.words]
    if upcoming is not None:
        lines = cache_lines(upcoming)
        words += [upcoming, lines, len(lines), -(-len(lines) // (-(-rows // height) * group.number))]
    return _blocks(Variant(height, group.parts, *flags), tail.ending)(*words)


def _best_height(rows: int, parts: int) -> int:
    """Each variant has to be compiled, so another than the first must save at least a thirtieth."""
    first = HEIGHTS[parts][0]
    return min(
        HEIGHTS[parts], key=lambda height: -(-rows // height) * height * (30 if height == first else 31)
    )


class _Fetcher:
    """Asks for a few more cache lines of the upcoming piece at each call, so that copying it won't have to wait."""

    def __init__(self, code: Code) -> None:
        self._code, self._start, self._lines = code, code.pointer(np.float32), code.pointer(np.int64)
        self._count, self._each = code.word(), code.word()
        self._done = Variable(self._count.like(0))

    def __call__(self) -> None:
        done = self._done.get()
        self._done.set(stop := FUNCTIONS["minimum"](done + self._each, self._count))
        with self._code.range(done, stop) as n:
            (self._start + self._lines[n]).prefetch(level=2)


@generated
def _blocks(code: Code, variant: Variant, ending: Ending) -> None:
    height, parts = variant.height, variant.parts
    a, a_rows, a_columns = code.pointer(np.float32), code.pointer(np.int64), code.pointer(np.int64)
    rows, depth = code.word(), code.word()
    b, strip_stride, b_stride = code.pointer(np.float32), code.word(), code.word()
    column, count, width = code.word(), code.word(), code.word()
    tail = TailCode(code, ending)

    fetch = _Fetcher(code) if variant.is_piece else None

    # A strip stays in the first cache while all rows use it. But the many rows of a large product would have to
    # come from afar for each strip, so those go across the whole piece.
    loops = code.range(0, count), code.range(0, rows, height)
    with loops[variant.is_piece] as outer, loops[not variant.is_piece] as inner:
        strip, top = (inner, outer) if variant.is_piece else (outer, inner)
        vectors = RowVectors(column + strip * (parts * LANES), parts)
        if fetch:
            fetch()
        # Past the end, the tables of offsets repeat the last row.
        for i in range(height if variant.is_slow else 0):
            tail.prefetch(top + i, vectors)
        lines = [a + a_rows[top + i] for i in range(height)]
        sums = [Variable(code.full(0, np.float32, parts)) for _ in lines]
        with code.range(0, depth) as k:
            across, offset = (b + strip * strip_stride + k * b_stride).load(parts), a_columns[k]
            for line, total in zip(lines, sums, strict=True):
                total.set(fma(line[offset].spread(), across, total.get()))
                if parts > 1:
                    code.in_order()

        if variant.is_ragged:
            vectors = vectors._replace(mask=code.first_lanes(width - (parts - 1) * LANES))
        for i, total in enumerate(sums):
            with code.when(top + i < rows):
                tail.apply(top + i, vectors, total.get())
