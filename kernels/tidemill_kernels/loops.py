"""Loops: scalar formulas over arrays, as plain data from which every back end makes its own code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from tidemill_kernels.specs import Array

Combine: TypeAlias = Literal["add", "maximum", "minimum"]
Value = TypeVar("Value")


class Term(NamedTuple):
    """One scalar operation on earlier terms.

    `op` is NumPy's name of a function, "where" or "cast". Or else the term has no arguments: it is the
    "input" at position `value`, the "constant" with the bytes `value`, or the "product" whose tail this is.
    """

    op: str
    dtype: str
    arguments: tuple[int, ...] = ()
    value: Any = None


class Output(NamedTuple):
    """A term to write. It is combined along the axes where its array has length 1 and the loop hasn't."""

    term: int
    combine: Combine = "add"
    adding: bool = False
    """Whether what the array already holds is combined with it too."""


@dataclass(frozen=True)
class Formula:
    """What a loop does for one element. It says nothing of shapes, so one compilation serves them all."""

    terms: tuple[Term, ...]
    outputs: tuple[Output, ...]

    @cached_property
    def _hash(self) -> int:
        return hash((self.terms, self.outputs))

    def __hash__(self) -> int:
        return self._hash

    def evaluate(
        self, functions: Mapping[str, Callable[..., Value]], leaf: Callable[[Term], Value]
    ) -> list[Value]:
        """The outputs' values. A back end gives what each op, and each term without arguments, is to it."""
        last_use = {n: at for at, term in enumerate(self.terms) for n in term.arguments}
        last_use |= {output.term: len(self.terms) for output in self.outputs}
        values: dict[int, Value] = {}
        for at, term in enumerate(self.terms):
            arguments: list[Any] = [values[n] for n in term.arguments]
            extra = [term.dtype] if term.op == "cast" else []
            values[at] = functions[term.op](*arguments, *extra) if arguments else leaf(term)
            for n in {n for n in term.arguments if last_use[n] == at}:
                del values[n]
        return [values[output.term] for output in self.outputs]


def number(term: Term) -> Any:
    """A constant's value, as a NumPy scalar."""
    return np.frombuffer(term.value, term.dtype)[0]


def neutral(combine: Combine, dtype: Any) -> Any:
    """The number that combining leaves without effect."""
    dtype = np.dtype(dtype)
    if combine == "add":
        return dtype.type(0)
    least, most = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(least if combine == "maximum" else most)


@dataclass(frozen=True)
class Loop:
    """A formula for every element of `shape`. The arrays broadcast to that shape, and may be any views."""

    formula: Formula
    shape: tuple[int, ...]
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def is_copy(self) -> bool:
        """Whether it only writes, or adds, its one input or its product to an array of its shape."""
        (first, *others), outputs = self.formula.terms, [array.shape for array in self.outputs]
        return first.op != "constant" and not others and outputs == [self.shape]

    def viewed(self, shape: Sequence[int], view: Callable[[Array], Array]) -> Self:
        """The loop over `view` of each array, which is first given as many axes as the loop."""

        def of(array: Array) -> Array:
            return view(array[(None,) * (len(self.shape) - array.ndim) + (...,)])

        inputs, outputs = tuple(map(of, self.inputs)), tuple(map(of, self.outputs))
        return replace(self, shape=tuple(shape), inputs=inputs, outputs=outputs)

    def cut(self, axis: int, span: slice) -> Self:
        """The part of a loop that lies within `span` along an axis."""
        shape, key = list(self.shape), (slice(None),) * (axis % len(self.shape)) + (span,)
        shape[axis] = len(range(shape[axis])[span])
        if shape[axis] == self.shape[axis]:
            return self
        return self.viewed(shape, lambda array: array if array.shape[axis] == 1 else array[key])

    def transposed(self, axes: Sequence[int]) -> Self:
        return self.viewed([self.shape[axis] for axis in axes], lambda array: array.transpose(*axes))

    def after(self, product: Array) -> Self:
        """A product's tail as a loop of its own, which reads the product from an array."""
        return replace(self, formula=_reading(self.formula, len(self.inputs)), inputs=(*self.inputs, product))


@cache
def _reading(formula: Formula, position: int) -> Formula:
    terms = (Term("input", t.dtype, (), position) if t.op == "product" else t for t in formula.terms)
    return Formula(tuple(terms), formula.outputs)


def storing(out: Array, *, adding: bool = False) -> Loop:
    """The tail that only writes a product to `out`, or adds it."""
    return Loop(
        Formula((Term("product", _name(out.dtype)),), (Output(0, "add", adding),)), out.shape, (), (out,)
    )


def copying(source: Array, out: Array, *, adding: bool = False) -> Loop:
    return storing(out, adding=adding).after(source)


def filling(value: Any, out: Array) -> Loop:
    term = Term("constant", _name(out.dtype), (), out.dtype.type(value).tobytes())
    return Loop(Formula((term,), (Output(0),)), out.shape, (), (out,))


def rectifying(x: Array, bias: Array, out: Array) -> Loop:
    """`out = max(x + bias, 0)` in float32. `out` may be `x`."""
    terms = (
        *(Term("input", "float32", (), n) for n in range(2)),
        Term("add", "float32", (0, 1)),
        Term("constant", "float32", (), bytes(4)),
        Term("maximum", "float32", (2, 3)),
    )
    return Loop(Formula(terms, (Output(4),)), out.shape, (x, bias), (out,))


def multiplying(a: Array, b: Array, out: Array, *, adding: bool = False) -> Loop:
    """`a @ b` as a loop over (..., rows, depth, columns), for products that nothing faster takes."""
    dtype = _name(out.dtype)
    terms = (Term("input", dtype, (), 0), Term("input", dtype, (), 1), Term("multiply", dtype, (0, 1)))
    shape, formula = (
        (*out.shape[:-1], a.shape[-1], out.shape[-1]),
        Formula(terms, (Output(2, "add", adding),)),
    )
    return Loop(formula, shape, (a[..., None], b[..., None, :, :]), (out[..., None, :],))


@cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name


class Nest(NamedTuple):
    """A loop's axes, with each array's stride along them in elements, which is 0 where it is broadcast."""

    lengths: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    """By axis, and then by array."""

    @classmethod
    def of(cls, loop: Loop) -> Self:
        """Without the axes of length 1."""
        kept = [axis for axis in range(-len(loop.shape), 0) if loop.shape[axis] != 1]
        strides = [tuple([_stride(array, axis) for array in loop.arrays]) for axis in kept]
        return cls(tuple([loop.shape[axis] for axis in kept]), tuple(strides))

    def taking(self, axes: Sequence[int]) -> "Nest":
        return Nest(tuple(self.lengths[axis] for axis in axes), tuple(self.strides[axis] for axis in axes))

    def merged(self) -> "Nest":
        """With one axis in place of neighbours that every array steps through evenly."""
        lengths: list[int] = []
        strides: list[tuple[int, ...]] = []
        for length, steps in zip(*self, strict=True):
            if strides and strides[-1] == tuple(length * step for step in steps):
                lengths[-1], strides[-1] = lengths[-1] * length, steps
            else:
                lengths, strides = [*lengths, length], [*strides, steps]
        return Nest(tuple(lengths), tuple(strides))


def _stride(array: Array, axis: int) -> int:
    return 0 if -axis > array.ndim or array.shape[axis] == 1 else int(array.strides[axis] // array.itemsize)
