"""Reductions over axes. `dim` and `keepdim` are PyTorch's spellings of `axis` and `keepdims`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tidemill.graph.leaves import constant
from tidemill.graph.op import MIXED, SUMMED, Op, RowAxis
from tidemill.graph.ops.arrangement import flatten
from tidemill.graph.ops.broadcasting import as_float, broadcast_like, cast, promote
from tidemill.graph.ops.elementwise import divide, equal, sqrt, square, where
from tidemill.graph.ops.slicing import index
from tidemill.graph.shapes import Axes, Shape, ShapeError, axes_of
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels.loops import Combine

Share = Callable[[Symbol, Symbol, tuple[int, ...]], Symbol]
"""`(input, result with its axes kept, axes)` -> how much of the result's gradient each element gets."""


class Reduction(Op):
    """NumPy's function of this name. The instance is the public function."""

    role = "reduction"

    def __init__(
        self, name: str, combine: Combine, share: Share | None = None, least: DTypeLike = int
    ) -> None:
        super().__init__(name)
        self.combine, self.share, self.least = combine, share, least

    def __call__(
        self,
        x: Operand,
        axis: Axes = None,
        keepdims: bool = False,
        *,
        dim: Axes = None,
        keepdim: bool = False,
    ) -> Symbol:
        (x,) = promote(x, least=self.least)
        return self.over(x, axes_of(x.shape, axis if dim is None else dim), keepdims or keepdim)

    def over(self, x: Symbol, axes: tuple[int, ...], keepdims: bool) -> Symbol:
        return Symbol(self, x, axes=axes, keepdims=keepdims) if axes else x

    def shape(self, node: Symbol) -> Shape:
        old, axes = node.inputs[0].shape, node.settings["axes"]
        return tuple(
            1 if n in axes else old[n] for n in range(len(old)) if node.settings["keepdims"] or n not in axes
        )

    def lower(self, node: Symbol) -> Symbol:
        (x,), axes = node.inputs, node.settings["axes"]
        longer = tuple(axis for axis in axes if x.shape[axis] != 1)
        if self.combine != "add" and 0 in (x.shape[axis] for axis in axes):
            raise ShapeError(f"{self.name}: shape {x.shape} has no elements along axes {axes}")
        if self is mean:
            return divide(sum.over(x, longer, True), _count(x, axes)).reshape(node.lengths)
        return (
            node
            if node.settings["keepdims"] and longer == axes
            else self.over(x, longer, True).reshape(node.lengths)
        )

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        (x,), axes, result = node.inputs, node.settings["axes"], node
        if not node.settings["keepdims"]:
            key = tuple(None if axis in axes else slice(None) for axis in range(x.ndim))
            upstream, result = index(upstream, key), index(result, key)
        return [broadcast_like(upstream * self.share(x, result, axes) if self.share else upstream, x)]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        rows, reduced = axes[0], node.settings["axes"]
        if rows is None or rows in reduced:
            return SUMMED if self is sum else MIXED
        return rows if node.settings["keepdims"] else rows - len([axis for axis in reduced if axis < rows])


class ArgExtreme(Reduction):
    """Where the extreme is along one axis, or in the flattened array; of equals, the first."""

    def over(self, x: Symbol, axes: tuple[int, ...], keepdims: bool) -> Symbol:
        if len(axes) == 1:
            return super().over(x, axes, keepdims)
        if len(axes) < x.ndim:
            raise ShapeError(f"{self.name}: give one axis of shape {x.shape} or none, not {axes}")
        return index(super().over(flatten(x), (0,), False), (None,) * x.ndim if keepdims else ())

    def dtype(self, node: Symbol) -> np.dtype[Any]:
        return np.dtype(np.int64)

    def lower(self, node: Symbol) -> Symbol:
        (x,), (axis,) = node.inputs, node.settings["axes"]
        positions = np.arange(x.lengths[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
        # If there is a NaN, the extreme is NaN too.
        is_extreme = equal(x, (max if self is argmax else min).over(x, (axis,), True)) | ~equal(x, x)
        return min.over(where(is_extreme, positions, len(positions)), (axis,), node.settings["keepdims"])


class Count(Op):
    """The number of elements along `axes`, in the input's dtype."""

    def shape(self, node: Symbol) -> Shape:
        return ()

    def lower(self, node: Symbol) -> Symbol:
        return constant(math.prod(node.inputs[0].lengths[axis] for axis in node.settings["axes"]), node.dtype)

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return []


COUNT = Count("count")


def _count(x: Symbol, axes: tuple[int, ...]) -> Symbol | int:
    lengths = [length for axis in axes if (length := x.shape[axis]) is not None]
    return math.prod(lengths) if len(lengths) == len(axes) else Symbol(COUNT, x, axes=axes)


def _among_ties(x: Symbol, result: Symbol, axes: tuple[int, ...]) -> Symbol:
    winners = cast(equal(x, result), x.dtype)
    share: Symbol = winners / sum(winners, axes, keepdims=True)
    return share


sum = Reduction("sum", "add")
mean = Reduction("mean", "add", lambda x, result, axes: 1 / cast(_count(x, axes), x.dtype), float)
max, min = Reduction("max", "maximum", _among_ties), Reduction("min", "minimum", _among_ties)
argmax, argmin = ArgExtreme("argmax", "maximum"), ArgExtreme("argmin", "minimum")


def var(
    x: Operand,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    ddof: int = 0,
    dim: Axes = None,
    keepdim: bool = False,
) -> Symbol:
    """The squared deviations divided by their number less `ddof`, which is 0 as in NumPy; PyTorch's is 1."""
    x = as_float(x)
    axes = axes_of(x.shape, axis if dim is None else dim)
    total = sum(square(x - mean(x, axes, keepdims=True)), axes, keepdims or keepdim)
    freedom = _count(x, axes) - ddof
    variance: Symbol = total / freedom
    return variance


def std(x: Operand, axis: Axes = None, keepdims: bool = False, **keywords: Any) -> Symbol:
    """The square root of `var`, with the same arguments."""
    return sqrt(var(x, axis, keepdims, **keywords))
