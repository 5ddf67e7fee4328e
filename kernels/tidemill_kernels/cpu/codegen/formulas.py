"""A formula on a few vectors of one row: the body of every loop, and the end of every product."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from tidemill_kernels.cpu.codegen.builder import Code, Pointer
from tidemill_kernels.cpu.codegen.elementary import FUNCTIONS
from tidemill_kernels.cpu.codegen.values import Value
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.loops import Formula, Output, Term, number

Lanes: TypeAlias = Literal["same", "adjacent", "apart"]
"""Where an array's elements lie for the lanes of one vector."""


def lanes_of(stride: int) -> Lanes:
    return "same" if stride == 0 else "adjacent" if stride == 1 else "apart"


def can_compile(formula: Formula) -> bool:
    """All but floats of unusual sizes, and powers of integers."""
    return all(
        term.dtype in ("float32", "float64") or not (term.dtype.startswith("float") or term.op == "power")
        for term in formula.terms
    )


def dtypes_of(formula: Formula) -> list[str]:
    """Of the inputs, and then of the outputs."""
    inputs = {term.value: term.dtype for term in formula.terms if term.op == "input"}
    return [*(inputs[n] for n in sorted(inputs)), *(formula.terms[out.term].dtype for out in formula.outputs)]


class RowVectors(NamedTuple):
    """`parts` vectors of a row, from `column` on. A mask says which lanes of the last one exist."""

    column: Value
    parts: int
    mask: Value | None = None

    def split(self, most: int) -> list["RowVectors"]:
        return [
            RowVectors(
                self.column + n * LANES,
                min(most, self.parts - n),
                self.mask if n + most >= self.parts else None,
            )
            for n in range(0, self.parts, most)
        ]


class Row:
    """One array's row. If its lanes are "apart", they are `stride` apart."""

    def __init__(self, start: Pointer, lanes: Lanes, stride: Value | None = None) -> None:
        self.start, self.lanes, self._stride = start, lanes, stride if lanes == "apart" else None
        self._same = start[0].spread() if lanes == "same" else None

    def at(self, column: Value) -> Pointer:
        return self.start + (column if self._stride is None else column * self._stride)

    def read(self, where: RowVectors) -> Value:
        if self._same is not None:
            return self._same
        return self.at(where.column).load(where.parts, where.mask, self._stride)

    def write(self, where: RowVectors, value: Value, output: Output) -> None:
        if output.adding:
            value = FUNCTIONS[output.combine](self.read(where), value)
        self.at(where.column).store(value, where.parts, where.mask, self._stride)


def evaluate(
    code: Code, formula: Formula, rows: Sequence[Row], where: RowVectors, product: Value | None = None
) -> list[Value]:
    """The outputs' values. `rows` begins with the inputs'."""

    def leaf(term: Term) -> Value:
        if term.op == "product":
            assert product is not None
            return product
        return code.full(number(term), term.dtype) if term.op == "constant" else rows[term.value].read(where)

    return formula.evaluate(FUNCTIONS, leaf)
