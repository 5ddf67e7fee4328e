"""Bringing operands to one dtype and one shape, and gradients back again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tidemill.graph.compiler.fusion import is_number
from tidemill.graph.leaves import CONSTANT, as_symbol, constant
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.shapes import Shape, broadcast
from tidemill.graph.symbol import Operand, Symbol


class Broadcasting(Op):
    """An op whose every element depends on one element of each input."""

    def shape(self, node: Symbol) -> Shape:
        return broadcast(self.name, *(source.shape for source in node.inputs))

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return only({a + node.ndim - s.ndim for s, a in zip(node.inputs, axes, strict=True) if a is not None})


def only(axes: set[int]) -> RowAxis:
    """Rows on two axes of one array pair every row with every other."""
    return axes.pop() if len(axes) == 1 else MIXED


class Scalar(Broadcasting):
    """An op that loops compute."""

    role = "scalar"

    def lower(self, node: Symbol) -> Symbol:
        """Broadcasting is put off, so that nothing is computed more often than it changes."""
        if all(source.op is not BROADCAST for source in node.inputs):
            return node
        smaller = node.on(*(source.inputs[0] if source.op is BROADCAST else source for source in node.inputs))
        return Symbol(BROADCAST, smaller, shape=node.lengths)


class Like(Op):
    """Its last input gives only its shape. Lowering puts the setting `shape` in its place."""

    def shape(self, node: Symbol) -> Shape:
        return tuple(node.settings.get("shape", node.inputs[-1].shape))

    def lower(self, node: Symbol) -> Symbol:
        if "shape" in node.settings:
            return node
        return Symbol(self, *node.inputs[:-1], **node.settings, shape=node.lengths)


class Cast(Scalar):
    def dtype(self, node: Symbol) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(node.settings["dtype"])
        return dtype

    def lower(self, node: Symbol) -> Symbol:
        return cast(node.inputs[0], node.dtype) if is_number(node.inputs[0]) else super().lower(node)

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [cast(upstream, node.inputs[0].dtype)]


class BroadcastLike(Scalar):
    def shape(self, node: Symbol) -> Shape:
        return tuple(node.settings["shape"]) if "shape" in node.settings else super().shape(node)

    def lower(self, node: Symbol) -> Symbol:
        x = node.inputs[0].inputs[0] if node.inputs[0].op is self else node.inputs[0]
        if x.shape == node.shape:
            return x
        return (
            node if "shape" in node.settings and x is node.inputs[0] else Symbol(self, x, shape=node.lengths)
        )

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [sum_like(upstream, node.inputs[0])]


class SumLike(Op):
    """Sums its first input over the axes along which its second would be broadcast."""

    def shape(self, node: Symbol) -> Shape:
        return node.inputs[1].shape

    def lower(self, node: Symbol) -> Symbol:
        x = node.inputs[0]
        kept = (1,) * (x.ndim - node.ndim) + node.lengths
        total: Symbol = x.sum([axis for axis, length in enumerate(kept) if length != x.shape[axis]], True)
        return total.reshape(node.lengths)

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [broadcast_like(upstream, node.inputs[0])]


class StopGradient(Broadcasting):
    def lower(self, node: Symbol) -> Symbol:
        return node.inputs[0]

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return []


CAST, STOP_GRADIENT = Cast("cast"), StopGradient("stop_gradient")
BROADCAST, SUM_LIKE = BroadcastLike("broadcast_like"), SumLike("sum_like")


def cast(x: Operand, dtype: DTypeLike) -> Symbol:
    x = as_symbol(x)
    if x.dtype == np.dtype(dtype):
        return x
    if x.op is CONSTANT:
        return constant(x.settings["value"], dtype)
    return Symbol(CAST, x, dtype=np.dtype(dtype).name)


def promote(*operands: Operand, least: DTypeLike = bool) -> list[Symbol]:
    """The operands in one dtype, whose kind is at least that of `least`.

    As in PyTorch, neither a plain number nor an array of integers makes a float32 symbol wider.
    """
    symbols = [as_symbol(operand) for operand in operands]
    firm = [s.dtype for s, operand in zip(symbols, operands, strict=True) if not np.isscalar(operand)]
    rank = {"b": 0, "u": 1, "i": 1, "f": 2}
    needed = max(rank[dtype.kind] for dtype in [np.dtype(least), *(s.dtype for s in symbols)])
    fitting = [dtype for dtype in firm or [s.dtype for s in symbols] if rank[dtype.kind] == needed]
    dtype = np.result_type(*fitting) if fitting else (np.bool_, np.int64, np.float32)[needed]
    return [cast(symbol, dtype) for symbol in symbols]


def as_float(x: Operand) -> Symbol:
    return promote(x, least=float)[0]


def broadcast_like(x: Operand, like: Operand) -> Symbol:
    return Symbol(BROADCAST, as_symbol(x), as_symbol(like))


def sum_like(x: Symbol, like: Symbol) -> Symbol:
    return x if x.shape == like.shape and None not in x.shape else Symbol(SUM_LIKE, x, like)


def zeros_like(x: Operand) -> Symbol:
    return broadcast_like(constant(0, as_symbol(x).dtype), x)


def ones_like(x: Operand) -> Symbol:
    return broadcast_like(constant(1, as_symbol(x).dtype), x)


def stop_gradient(x: Operand) -> Symbol:
    """The same value, which `grad` treats as a constant."""
    return Symbol(STOP_GRADIENT, as_symbol(x))
