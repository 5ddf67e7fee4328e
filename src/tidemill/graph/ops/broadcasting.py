"""Bringing operands to one dtype and one shape, and gradients back again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tidemill.graph.compiler.executable import Executable
from tidemill.graph.leaves import CONSTANT, as_symbol, constant
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.shapes import Shape, broadcast
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array


class Broadcasting(Op):
    """An op whose every element depends on one element of each input."""

    def shape(self, node: Symbol) -> Shape:
        return broadcast(self.name, *(source.shape for source in node.inputs))

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return only({a + node.ndim - s.ndim for s, a in zip(node.inputs, axes, strict=True) if a is not None})


def only(axes: set[int]) -> RowAxis:
    """Rows on two axes of one array pair every row with every other."""
    return axes.pop() if len(axes) == 1 else MIXED


class Cast(Broadcasting):
    def dtype(self, node: Symbol) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(node.settings["dtype"])
        return dtype

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        return code.copy(arrays[0], code.buffer(node))

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [cast(upstream, node.inputs[0].dtype)]


class BroadcastLike(Broadcasting):
    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        return code.xp.broadcast_to(arrays[0], node.lengths)

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [sum_like(upstream, node.inputs[0])]


class SumLike(Op):
    """Sums its first input over the axes along which its second would be broadcast."""

    def shape(self, node: Symbol) -> Shape:
        return node.inputs[1].shape

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        x, out = arrays[0], code.buffer(node)
        kept = (1,) * (x.ndim - node.ndim) + node.lengths
        axes = tuple(axis for axis, length in enumerate(kept) if length != x.shape[axis])
        code.call(code.xp.sum, x, axis=axes, keepdims=True, out=out.reshape(kept))
        return out

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [broadcast_like(upstream, node.inputs[0])]

    def simplify(self, node: Symbol) -> Symbol:
        return sum_like(*node.inputs)


class StopGradient(Broadcasting):
    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        return arrays[0]

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return []


CAST, STOP_GRADIENT = Cast("cast"), StopGradient("stop_gradient")
BROADCAST_LIKE, SUM_LIKE = BroadcastLike("broadcast_like"), SumLike("sum_like")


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
    return Symbol(BROADCAST_LIKE, as_symbol(x), as_symbol(like))


def sum_like(x: Symbol, like: Symbol) -> Symbol:
    return x if x.shape == like.shape and None not in x.shape else Symbol(SUM_LIKE, x, like)


def zeros_like(x: Operand) -> Symbol:
    return broadcast_like(constant(0, as_symbol(x).dtype), x)


def ones_like(x: Operand) -> Symbol:
    return broadcast_like(constant(1, as_symbol(x).dtype), x)


def stop_gradient(x: Operand) -> Symbol:
    """The same value, which `grad` treats as a constant."""
    return Symbol(STOP_GRADIENT, as_symbol(x))
