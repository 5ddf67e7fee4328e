"""A product that skips the zeros of its left operand, which after a ReLU are about half of it.

Each number that is not zero scales one row of a strip. That takes a load for every multiplication, where the
full product needs one for six, so it pays only while the rows come from the first-level cache: the sum is
taken in short runs, each over a piece of the strip that fits there.
"""

import numpy as np

from tidemill_kernels.cpu.codegen.builder import Code, Variable
from tidemill_kernels.cpu.codegen.elementary import fma
from tidemill_kernels.cpu.codegen.formulas import RowVectors
from tidemill_kernels.cpu.codegen.jit import generated
from tidemill_kernels.cpu.matrices import LINE, Matrix
from tidemill_kernels.cpu.native.compiler import Floats, Offsets
from tidemill_kernels.cpu.native.host import FIRST_CACHE_BYTES, IS_X86, LANES
from tidemill_kernels.cpu.native.programs import Program, loop
from tidemill_kernels.cpu.native.registers import load, nonzero_lanes
from tidemill_kernels.cpu.products.panels import Strips
from tidemill_kernels.cpu.products.tails import Ending, Tail, TailCode
from tidemill_kernels.specs import Array

RUN = 64
"""The length of a run, for which one integer has a bit each."""

MAX_PARTS = min(12, FIRST_CACHE_BYTES * 7 // 8 // (RUN * LANES * 4))


def pays(rows: int, depth: int, width: int) -> bool:
    """Whether there are enough rows to repay fetching each piece, and enough sums to hide their latency."""
    return IS_X86 and LANES >= 8 and min(rows, depth) >= 48 and width >= 6 * LANES


@loop
def list_nonzeros(a: Floats, a_rows: Offsets, rows: int, depth: int, masks: Offsets) -> None:
    """`masks` is (runs, rows)."""
    for i in range(rows):
        for k in range(0, depth, RUN):
            bits = 0
            for j in range(0, RUN, LANES):
                bits |= nonzero_lanes(load(a + (a_rows[i] + k + j), depth - k - j)) << j
            masks[k // RUN * rows + i] = bits


def product(a: Matrix, masks: Array, strip: Array, group: Strips, tail: Tail) -> Program:
    """Apply the tail to `a @ strip`, for one run of `a`, whose rows are contiguous, and one packed strip."""
    function = _rows(group.parts, group.is_ragged, tail.ending)
    return function(
        a.origin, a.rows, int(a.columns[0]), masks, len(masks), strip, group.column, group.width, *tail.words
    )


@generated
def _rows(code: Code, parts: int, is_ragged: bool, ending: Ending) -> None:
    a, a_rows, first = code.pointer(np.float32), code.pointer(np.int64), code.word()
    masks, rows, b = code.pointer(np.uint64), code.word(), code.pointer(np.float32)
    vectors, width = RowVectors(code.word(), parts), code.word()
    tail = TailCode(code, ending)
    if is_ragged:
        vectors = vectors._replace(mask=code.first_lanes(width - (parts - 1) * LANES))

    with code.range(0, rows) as i:
        for offset in range(0, RUN, LINE):
            (a + first + a_rows[i + 3] + offset).prefetch()
        tail.prefetch(i + 1, vectors)
        line = a + first + a_rows[i]
        bits, total = Variable(masks[i]), Variable(code.full(0, np.float32, parts))
        with code.as_long_as(lambda: bits.get() != 0):
            left = bits.get()
            k = left.call("cttz", left.like(True, bool))
            bits.set(left & (left - 1))
            total.set(fma(line[k].spread(), (b + k * (parts * LANES)).load(parts), total.get()))
        tail.apply(i, vectors, total.get())
