"""Reshaping and transposing. Both are views: nothing moves until a kernel needs contiguous memory."""

import math
import operator
from collections.abc import Sequence

from tidemill.graph.compiler.emitter import Emitter
from tidemill.graph.leaves import as_symbol, input
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.ops.broadcasting import BROADCAST
from tidemill.graph.shapes import Shape, ShapeError, axis_of, product
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array


class Reshape(Op):
    """In the setting `shape`, None keeps the input's length on that axis, and -1 takes what is left."""

    role = "view"

    def shape(self, node: Symbol) -> Shape:
        old, new = node.inputs[0].shape, node.settings["shape"]
        kept = [axis for axis, length in enumerate(new) if length is None]
        have = product(tuple(length for axis, length in enumerate(old) if axis not in kept))
        stated = math.prod(length for length in new if length not in (None, -1))
        fits = have is None or (stated and have % stated == 0 if -1 in new else have == stated)
        if not fits or new.count(-1) > 1 or any(length is not None and length < -1 for length in new):
            raise ShapeError(f"reshape: shape {old} can't become {new}")
        rest = None if have is None else have // (stated or 1)
        return tuple(old[axis] if n is None else rest if n == -1 else n for axis, n in enumerate(new))

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        return code.reshaped(arrays[0], node.lengths)

    def lower(self, node: Symbol) -> Symbol:
        source = node.inputs[0]
        if source.op is BROADCAST and source.inputs[0].ndim == 0:
            return Symbol(BROADCAST, source.inputs[0], shape=node.lengths)
        return node

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [Symbol(RESHAPE_LIKE, upstream, node.inputs[0])]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        # Rows stay whole on an axis that begins where theirs began, if that is a multiple of their number.
        (axis,), old, new = axes, node.inputs[0].lengths, node.lengths
        assert axis is not None
        for candidate, length in enumerate(new):
            if math.prod(new[:candidate]) == math.prod(old[:axis]) and length != 1:
                return candidate
        return MIXED

    def simplify(self, node: Symbol) -> Symbol:
        source = node.inputs[0]
        source = source.inputs[0] if source.op is RESHAPE else source
        return source if source.shape == node.shape else Symbol(RESHAPE, source, shape=node.lengths)


class ReshapeLike(Reshape):
    def shape(self, node: Symbol) -> Shape:
        return node.inputs[1].shape

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return MIXED


class Transpose(Op):
    role = "view"

    def shape(self, node: Symbol) -> Shape:
        return tuple(node.inputs[0].shape[axis] for axis in node.settings["axes"])

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        return arrays[0].transpose(node.settings["axes"])

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [transpose(upstream, inverse(node.settings["axes"]))]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return int(node.settings["axes"].index(axes[0]))

    def simplify(self, node: Symbol) -> Symbol:
        source, axes = node.inputs[0], node.settings["axes"]
        if source.op is TRANSPOSE:
            source, axes = source.inputs[0], tuple(source.settings["axes"][axis] for axis in axes)
        return source if axes == tuple(range(node.ndim)) else Symbol(TRANSPOSE, source, axes=axes)


RESHAPE, RESHAPE_LIKE, TRANSPOSE = Reshape("reshape"), ReshapeLike("reshape_like"), Transpose("transpose")


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """The order of axes that undoes `axes`."""
    return tuple(axes.index(axis) for axis in range(len(axes)))


def reshape(x: Operand, shape: int | Sequence[int | None]) -> Symbol:
    """-1 takes what is left. None is the length that `x` leaves open, so `(x.shape[0], -1)` works."""
    x = as_symbol(x)
    lengths = shape if isinstance(shape, Sequence) else [shape]
    new = tuple(None if length is None else operator.index(length) for length in lengths)
    if all(x.shape[axis : axis + 1] == (None,) for axis, length in enumerate(new) if length is None):
        return Symbol(RESHAPE, x, shape=new)
    if x.shape.count(None) != 1 or new.count(None) != 1:
        raise ShapeError(f"reshape: can't tell which length of shape {x.shape} is the None in {new}")
    # The open length moves to another axis: settle the others, and let it be what is left.
    row = input(shape=[length for length in x.shape if length is not None])
    settled = iter(reshape(row, [length for length in new if length is not None]).shape)
    return Symbol(RESHAPE, x, shape=tuple(-1 if length is None else next(settled) for length in new))


def flatten(x: Operand, start_dim: int = 0, end_dim: int = -1) -> Symbol:
    """Merge the axes from `start_dim` to `end_dim`; `flatten(x, 1)` makes each row flat."""
    x = as_symbol(x)
    start, end = (axis_of(x.shape or (1,), axis) for axis in (start_dim, end_dim))
    if start > end or None in x.shape[end + 1 :]:
        raise ShapeError(f"flatten: can't merge axes {start_dim} to {end_dim} of shape {x.shape}")
    return Symbol(RESHAPE, x, shape=(*(None,) * start, -1, *x.shape[end + 1 :]))


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Symbol:
    """The axes in that order; by default reversed."""
    x = as_symbol(x)
    order = tuple(reversed(range(x.ndim)) if axes is None else (axis_of(x.shape, axis) for axis in axes))
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"transpose: {axes} isn't an order of the axes of shape {x.shape}")
    return Symbol(TRANSPOSE, x, axes=order)


def swapaxes(x: Operand, first: int, second: int) -> Symbol:
    x = as_symbol(x)
    order = list(range(x.ndim))
    first, second = axis_of(x.shape, first), axis_of(x.shape, second)
    order[first], order[second] = second, first
    return transpose(x, order)
