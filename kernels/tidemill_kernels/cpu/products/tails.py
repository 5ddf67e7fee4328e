"""A product's tail: the arguments that describe it, and the code that applies it to a row of registers."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tidemill_kernels.backend import CACHE_LINE
from tidemill_kernels.cpu.codegen.builder import Code, Pointer
from tidemill_kernels.cpu.codegen.formulas import Lanes, Row, RowVectors, can_compile, dtypes_of, evaluate
from tidemill_kernels.cpu.codegen.values import Value
from tidemill_kernels.cpu.matrices import offsets
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.loops import Formula, Loop, Output, Term
from tidemill_kernels.specs import Array

PARTS_AT_ONCE = 3
"""A formula on more vectors than this would run out of registers."""


class Ending(NamedTuple):
    """What decides the code of a tail."""

    formula: Formula
    lanes: tuple[Lanes, ...]
    by_row: tuple[bool, ...]
    """For each array, whether its rows differ. A bias's don't."""
    resumed: bool = False
    """Whether the first output holds the sum over earlier runs of the depth."""


class Tail(NamedTuple):
    """`words` has each array and the table of its rows' offsets. The outputs come last."""

    ending: Ending
    words: tuple[Array, ...]

    @classmethod
    def of(cls, loop: Loop) -> "Tail":
        lanes, by_row, words = [], [], []
        for array in loop.arrays:
            strides = [
                0 if -axis > array.ndim or array.shape[axis] == 1 else array.strides[axis] // array.itemsize
                for axis in range(-len(loop.shape), 0)
            ]
            lanes.append("same" if strides[-1] == 0 and loop.shape[-1] > 1 else "adjacent")
            by_row.append(any(strides[:-1]) or array.shape == loop.shape)
            words += [array, offsets(tuple(zip(loop.shape[:-1], strides, strict=False)))]
        return cls(Ending(loop.formula, tuple(lanes), tuple(by_row)), tuple(words))  # type: ignore[arg-type]

    def for_run(self, run: slice, depth: int) -> "Tail":
        """The tail for one run of a sum that is taken in several. The earlier ones use the first output."""
        formula, first, last = self.ending.formula, run.start == 0, run.stop >= depth
        if len(formula.terms) == 1 or not last:
            at = len(self.words) - 2 * len(formula.outputs)
            return Tail(_plain(formula.outputs[0].adding or not first), self.words[at : at + 2])
        return Tail(self.ending._replace(resumed=not first), self.words)


@lru_cache
def _plain(adding: bool) -> Ending:
    return Ending(Formula((Term("product", "float32"),), (Output(0, "add", adding),)), ("adjacent",), (True,))


def fits(loop: Loop) -> bool:
    """Whether a product can take this tail in. If not, the tail has to follow as a loop of its own."""
    outputs = loop.formula.outputs
    return (
        can_compile(loop.formula)
        and all(a.ndim == 0 or a.shape[-1] == 1 or a.strides[-1] in (0, a.itemsize) for a in loop.arrays)
        and (loop.is_copy or (len(loop.formula.terms) > 1 and not outputs[0].adding))
        and loop.outputs[0].dtype == np.float32
    )


class TailCode:
    """Takes a tail's words from the function's table."""

    def __init__(self, code: Code, ending: Ending) -> None:
        self._code, self._ending = code, ending
        self._arrays = [(code.pointer(dtype), code.pointer(np.int64)) for dtype in dtypes_of(ending.formula)]

    def _starts(self, row: Value) -> list[Pointer]:
        pairs = zip(self._arrays, self._ending.by_row, strict=True)
        return [start + table[row] if by_row else start for (start, table), by_row in pairs]

    def prefetch(self, row: Value, vectors: RowVectors) -> None:
        for start, lanes, by_row in zip(self._starts(row), *self._ending[1:3], strict=True):
            if by_row and lanes == "adjacent":
                for offset in range(0, vectors.parts * LANES, CACHE_LINE // start.dtype.itemsize):
                    (start + vectors.column + offset).prefetch()

    def apply(self, row: Value, vectors: RowVectors, sums: Value) -> None:
        formula = self._ending.formula
        rows = list(map(Row, self._starts(row), self._ending.lanes))
        outputs = rows[-len(formula.outputs) :]
        for where, product in zip(vectors.split(PARTS_AT_ONCE), sums.split(PARTS_AT_ONCE), strict=True):
            if self._ending.resumed:
                product = product + outputs[0].read(where)
            values = evaluate(self._code, formula, rows, where, product)
            for out, value, output in zip(outputs, values, formula.outputs, strict=True):
                out.write(where, value, output)
