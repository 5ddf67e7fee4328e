"""Loops: one axis goes into the lanes of the vectors, and the others become plain loops around it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache, reduce

import numpy as np

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.codegen.builder import Code, Variable
from tidemill_kernels.cpu.codegen.elementary import FUNCTIONS
from tidemill_kernels.cpu.codegen.formulas import (
    Lanes,
    Row,
    RowVectors,
    can_compile,
    dtypes_of,
    evaluate,
    lanes_of,
)
from tidemill_kernels.cpu.codegen.jit import generated
from tidemill_kernels.cpu.codegen.values import Value, where
from tidemill_kernels.cpu.copies import transpose
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, join
from tidemill_kernels.loops import Formula, Loop, Nest, copying, filling, neutral
from tidemill_kernels.reference import loops as reference
from tidemill_kernels.specs import Array, Call

RUN = 4096
"""A sum along a row is taken in runs of this length, which keeps the rounding of a long one small."""
LONG_FORMULA = 6
"""From this many terms on, two vectors at a time hide each other's latency."""


def loop(backend: Backend, work: Loop) -> Call:
    return compiled(work) if can_compile(work.formula) else reference.loop(backend, work)


def compiled(work: Loop) -> Program:
    if _is_transposition(work):
        source, out = work.arrays
        return transpose(source.T, out) if out.strides[1] == out.itemsize else transpose(source, out.T)
    nest, before, outputs = Nest.of(work), [], list(work.formula.outputs)
    for n, (output, out) in enumerate(zip(work.formula.outputs, work.outputs, strict=True)):
        if not output.adding and any(strides[len(work.inputs) + n] == 0 for strides in nest.strides):
            before.append(fill(neutral(output.combine, out.dtype), out))
            outputs[n] = output._replace(adding=True)
    if 0 in work.shape:
        return join(before)
    function, words = _arranged(Formula(work.formula.terms, tuple(outputs)) if before else work.formula, nest)
    return join([*before, function(*work.arrays, *words)])


def copy(source: Array, out: Array, *, adding: bool = False) -> Program:
    return compiled(copying(source, out, adding=adding))


def fill(value: float, out: Array) -> Program:
    return compiled(filling(value, out)) if out.size else Program()


def _is_transposition(work: Loop) -> bool:
    if len(work.shape) != 2 or min(work.shape) < LANES or not work.is_copy or work.formula.outputs[0].adding:
        return False
    source, out = work.arrays
    is_crosswise = source.shape == out.shape and (4, 4) in zip(source.strides, out.strides[::-1], strict=True)
    return bool(out.dtype == np.float32 and is_crosswise)


@lru_cache(maxsize=4096)
def _arranged(formula: Formula, nest: Nest) -> tuple[Callable[..., Program], list[int]]:
    """The function for these strides, and its arguments after the arrays."""
    arrays = len(dtypes_of(formula))
    if nest.lengths:
        fullest = max(range(arrays), key=lambda n: (sum(s[n] != 0 for s in nest.strides), n))
        axes = sorted(range(len(nest.lengths)), key=lambda axis: -abs(nest.strides[axis][fullest]))
        nest = nest.taking(axes).merged()
        inner = min(reversed(range(len(nest.lengths))), key=lambda axis: _cost(nest, axis))
        nest = nest.taking([*(axis for axis in range(len(nest.lengths)) if axis != inner), inner])
    # With two axes at least, most loops of one formula share their code.
    missing = max(0, 2 - len(nest.lengths))
    lengths, strides = (1,) * missing + nest.lengths, ((1,) * arrays,) * missing + nest.strides
    function = _nest(formula, tuple(map(lanes_of, strides[-1])), len(lengths))
    return function, [*lengths, *(stride for axis in strides for stride in axis)]


def _cost(nest: Nest, axis: int) -> float:
    """Roughly, the instructions for each element, with this axis in the lanes."""
    length, strides = nest.lengths[axis], nest.strides[axis]
    per_vector = sum({"same": 1, "adjacent": 1, "apart": 2 * LANES}[lanes_of(stride)] for stride in strides)
    return (-(-length // LANES) * per_vector + 4 * len(strides)) / length


@generated
def _nest(code: Code, formula: Formula, lanes: tuple[Lanes, ...], depth: int) -> None:
    """Takes the arrays, the lengths of `depth` axes, and for each axis the arrays' strides."""
    starts = [code.pointer(dtype) for dtype in dtypes_of(formula)]
    *lengths, width = (code.word() for _ in range(depth))
    *outer, inner = ([code.word() for _ in starts] for _ in range(depth))
    with ExitStack() as nested:
        for length, strides in zip(lengths, outer, strict=True):
            index = nested.enter_context(code.range(0, length))
            starts = [start + index * stride for start, stride in zip(starts, strides, strict=True)]
        first, stop = width.like(0), width
        if "same" in lanes[-len(formula.outputs) :]:
            first = nested.enter_context(code.range(0, width, RUN))
            stop = FUNCTIONS["minimum"](first + RUN, width)
        _row(code, formula, list(map(Row, starts, lanes, inner)), first, stop)


def _row(code: Code, formula: Formula, rows: Sequence[Row], first: Value, stop: Value) -> None:
    outputs = list(zip(formula.outputs, rows[-len(formula.outputs) :], strict=True))
    totals = {
        row: Variable(code.full(neutral(output.combine, row.start.dtype), row.start.dtype))
        for output, row in outputs
        if row.lanes == "same"
    }

    def body(vectors: RowVectors) -> None:
        for (output, row), value in zip(outputs, evaluate(code, formula, rows, vectors), strict=True):
            if row not in totals:
                row.write(vectors, value, output)
                continue
            combine, so_far = FUNCTIONS[output.combine], totals[row].get()
            total = combine(so_far, reduce(combine, (value.split() * vectors.parts)[: vectors.parts]))
            totals[row].set(total if vectors.mask is None else where(vectors.mask, total, so_far))

    for parts in (2, 1) if len(formula.terms) >= LONG_FORMULA else (4, 1) if totals else (1,):
        end = first + ((stop - first) & -(parts * LANES))
        with code.range(first, end, parts * LANES) as column:
            body(RowVectors(column, parts))
        first = end
    with code.when(first < stop):
        body(RowVectors(first, 1, code.first_lanes(stop - first)))

    for output, row in outputs:
        if row in totals:
            combine = FUNCTIONS[output.combine]
            row.start[0] = combine(row.start[0], totals[row].get().fold(combine))
