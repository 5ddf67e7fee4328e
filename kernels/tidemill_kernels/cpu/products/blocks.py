"""The full product. A block of the result, some rows high and a strip wide, stays in registers throughout."""

import numpy as np

from tidemill_kernels.cpu.codegen.builder import Code, Variable
from tidemill_kernels.cpu.codegen.elementary import fma
from tidemill_kernels.cpu.codegen.formulas import Vectors
from tidemill_kernels.cpu.codegen.jit import generated
from tidemill_kernels.cpu.matrices import Matrix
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


def product(a: Matrix, panel: Array, group: Strips, tail: Tail, *, is_large: bool) -> Program:
    """Apply the tail to `a @ strip` for each strip of `panel`. A large product fetches the tail's arrays early."""
    function = _blocks(
        _best_height(a.shape[0], group.parts), group.parts, group.is_ragged, is_large, tail.ending
    )
    steps = (stride // panel.itemsize for stride in panel.strides[:2])
    return function(a.origin, a.rows, a.columns, *a.shape, panel, *steps, *group, *tail.words)


def _best_height(rows: int, parts: int) -> int:
    """Each variant has to be compiled, so another than the first must save at least a thirtieth."""
    first = HEIGHTS[parts][0]
    return min(
        HEIGHTS[parts], key=lambda height: -(-rows // height) * height * (30 if height == first else 31)
    )


@generated
def _blocks(code: Code, height: int, parts: int, is_ragged: bool, prefetches: bool, ending: Ending) -> None:
    a, a_rows, a_columns = code.pointer(np.float32), code.pointer(np.int64), code.pointer(np.int64)
    rows, depth = code.word(), code.word()
    b, strip_stride, b_stride = code.pointer(np.float32), code.word(), code.word()
    column, count, width = code.word(), code.word(), code.word()
    tail = TailCode(code, ending)

    # Past the end, the tables of offsets repeat the last row.
    with code.range(0, count) as strip, code.range(0, rows, height) as top:
        vectors = Vectors(column + strip * (parts * LANES), parts)
        for i in range(height if prefetches else 0):
            tail.prefetch(top + i, vectors)
        lines = [a + a_rows[top + i] for i in range(height)]
        sums = [Variable(code.full(0, np.float32, parts)) for _ in lines]
        with code.range(0, depth) as k:
            across, offset = (b + strip * strip_stride + k * b_stride).load(parts), a_columns[k]
            for line, total in zip(lines, sums, strict=True):
                total.set(fma(line[offset].spread(), across, total.get()))
                if parts > 1:
                    code.in_order()

        if is_ragged:
            vectors = vectors._replace(mask=code.first_lanes(width - (parts - 1) * LANES))
        for i, total in enumerate(sums):
            with code.when(top + i < rows):
                tail.apply(top + i, vectors, total.get())
