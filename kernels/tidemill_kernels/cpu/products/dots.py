"""The product whose lanes run along the sum, for a small result of long rows: a narrow layer's gradient."""

import numpy as np

from tidemill_kernels.cpu.codegen.builder import Code, Variable
from tidemill_kernels.cpu.codegen.elementary import FUNCTIONS, fma
from tidemill_kernels.cpu.codegen.jit import generated
from tidemill_kernels.cpu.codegen.values import Value
from tidemill_kernels.cpu.matrices import matrix
from tidemill_kernels.cpu.native.host import LANES, REGISTERS
from tidemill_kernels.cpu.native.programs import Program
from tidemill_kernels.specs import Array

BLOCKS = ((4, 4), (5, 4), (4, 5), (4, 3)) if REGISTERS == 32 else ((4, 3), (3, 3), (5, 2), (2, 4))


def suits(a: Array, b: Array) -> bool:
    """Whether both operands are contiguous along the sum, and packing `b` would cost more than it saves."""
    is_along = a.ndim == 2 and a.strides[1] == b.strides[0] == a.itemsize
    return bool(is_along and len(b) >= 4 * LANES and max(len(a), b.shape[1]) <= 8 * LANES)


def product(a: Array, b: Array, out: Array, *, adding: bool) -> Program:
    (rows, depth), columns = a.shape, b.shape[1]
    # Besides its sums, a block loads a vector for each of its rows and columns.
    block = min(BLOCKS, key=lambda s: -(-rows // s[0]) * -(-columns // s[1]) * (s[0] * s[1] + 1))
    tables = matrix(a).rows, matrix(b.T).rows
    steps = (stride // out.itemsize for stride in out.strides)
    return _dots(*block, adding)(a, b, *tables, rows, columns, depth, out, *steps)


@generated
def _dots(code: Code, height: int, width: int, adding: bool) -> None:
    a, b = code.pointer(np.float32), code.pointer(np.float32)
    a_rows, b_columns = code.pointer(np.int64), code.pointer(np.int64)
    rows, columns, depth = code.word(), code.word(), code.word()
    out, down, across = code.pointer(np.float32), code.word(), code.word()
    whole = depth & -LANES

    with code.range(0, rows, height) as top, code.range(0, columns, width) as left:
        a_lines = [a + a_rows[top + i] for i in range(height)]
        b_lines = [b + b_columns[left + j] for j in range(width)]
        sums = [[Variable(code.full(0, np.float32)) for _ in b_lines] for _ in a_lines]

        def add(k: Value, mask: Value | None = None) -> None:
            others = [(line + k).load(1, mask) for line in b_lines]
            for line, totals in zip(a_lines, sums, strict=True):
                vector = (line + k).load(1, mask)
                for other, total in zip(others, totals, strict=True):
                    total.set(fma(vector, other, total.get()))
                code.in_order()

        with code.range(0, whole, LANES) as k:
            add(k)
        with code.when(whole < depth):
            add(whole, code.first_lanes(depth - whole))
        for i, j in np.ndindex(height, width):
            with code.when((top + i < rows) & (left + j < columns)):
                at, total = (top + i) * down + (left + j) * across, sums[i][j].get().fold(FUNCTIONS["add"])
                out[at] = out[at] + total if adding else total
