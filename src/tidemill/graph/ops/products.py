"""Matrix products."""

from collections.abc import Sequence

from tidemill.graph.compiler.emitter import Emitter
from tidemill.graph.op import MIXED, SUMMED, Op, RowAxis
from tidemill.graph.ops import reductions
from tidemill.graph.ops.activations import is_sparse
from tidemill.graph.ops.arrangement import TRANSPOSE, reshape, swapaxes
from tidemill.graph.ops.broadcasting import only, promote, sum_like
from tidemill.graph.ops.elementwise import multiply
from tidemill.graph.ops.slicing import expand_dims, squeeze
from tidemill.graph.shapes import Shape, ShapeError, agree, broadcast
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array
from tidemill_kernels.loops import Loop


class Matmul(Op):
    """Both inputs have two axes or more; those before the last two broadcast."""

    role = "product"

    def shape(self, node: Symbol) -> Shape:
        a, b = (source.shape for source in node.inputs)
        _check(a, b)
        return (*broadcast(f"matmul of {a} and {b}", a[:-2], b[:-2]), a[-2], b[-1])

    def lower(self, node: Symbol) -> Symbol:
        """A product with one term in each sum, or with one row or column, is better done as a loop."""
        a, b = node.inputs
        if a.shape[-1] == 1:
            return multiply(a, b)
        if b.shape[-1] == 1:
            return reductions.sum(a * swapaxes(b, -1, -2), -1, keepdims=True)
        if a.shape[-2] == 1:
            return reductions.sum(swapaxes(a, -1, -2) * b, -2, keepdims=True)
        return node

    def emit_with_tail(self, code: Emitter, node: Symbol, arrays: Sequence[Array], tail: Loop) -> None:
        code.add(code.backend.product(arrays[0], arrays[1], tail, sparse=is_sparse(node.inputs[0])))

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        a, b = node.inputs
        d_a = sum_like(upstream @ swapaxes(b, -1, -2), a)
        if b.ndim == 2 < a.ndim and None not in b.shape and 0 not in b.shape:
            # One product over all the rows of a stack, in place of a sum of products.
            a, upstream = reshape(a, (-1, b.shape[0])), reshape(upstream, (-1, b.shape[1]))
        if b.op is TRANSPOSE and a.ndim == b.ndim == 2:
            # In the layout of the weight itself, as the two transpositions cancel.
            return [d_a, (upstream.T @ a).T]
        return [d_a, sum_like(swapaxes(a, -1, -2) @ upstream, b)]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        if tuple(axes) == (node.inputs[0].ndim - 1, node.inputs[1].ndim - 2):
            return SUMMED
        found = set()
        for source, axis, summed in zip(node.inputs, axes, (-1, -2), strict=True):
            if axis is not None:
                if axis == source.ndim + summed:
                    return MIXED
                found.add(axis + node.ndim - source.ndim)
        return only(found)


MATMUL = Matmul("matmul")


def _check(a: Shape, b: Shape) -> None:
    if not a or not b:
        raise ShapeError(f"matmul: shapes {a} and {b} don't fit: use * to multiply by a scalar")
    inner = b[-2] if len(b) > 1 else b[0]
    if not agree(a[-1:], (inner,)):
        raise ShapeError(f"matmul: shapes {a} and {b} don't fit, since {a[-1]} isn't {inner}")


def matmul(a: Operand, b: Operand) -> Symbol:
    """`a @ b`, by NumPy's rules for vectors and for stacks of matrices."""
    a, b = promote(a, b, least=float)
    _check(a.shape, b.shape)
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, 1)), -1)
    if a.ndim == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    return Symbol(MATMUL, a, b)


def dot(a: Operand, b: Operand) -> Symbol:
    """NumPy's `dot`, where `b` has at most two axes."""
    a, b = promote(a, b)
    if b.ndim > 2:
        raise ShapeError(f"dot: shapes {a.shape} and {b.shape} are ambiguous: use matmul for stacks")
    product: Symbol = a @ b if a.ndim and b.ndim else a * b
    return product


def bmm(a: Operand, b: Operand) -> Symbol:
    """The product of each pair in two equally long stacks of matrices."""
    a, b = promote(a, b)
    if a.ndim != 3 or b.ndim != 3 or not agree(a.shape[:1], b.shape[:1]):
        raise ShapeError(
            f"bmm needs shapes (n, rows, depth) and (n, depth, columns), not {a.shape} and {b.shape}"
        )
    return matmul(a, b)
