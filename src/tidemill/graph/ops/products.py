"""Matrix products."""

from collections.abc import Sequence

from tidemill.graph.compiler.executable import Executable
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.ops.arrangement import RESHAPE, reshape, swapaxes
from tidemill.graph.ops.broadcasting import only, promote, sum_like
from tidemill.graph.ops.slicing import expand_dims, squeeze
from tidemill.graph.shapes import Shape, ShapeError, agree, broadcast
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array


class Matmul(Op):
    """Both inputs have two axes or more; those before the last two broadcast."""

    def shape(self, node: Symbol) -> Shape:
        a, b = (source.shape for source in node.inputs)
        _check(a, b)
        return (*broadcast(f"matmul of {a} and {b}", a[:-2], b[:-2]), a[-2], b[-1])

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        out = code.buffer(node)
        if node.ndim == 2:
            a, b = (array if array.T.flags.c_contiguous else code.contiguous(array) for array in arrays)
            code.add(code.backend.matmul(a, b, out))
            return out
        a, b = arrays
        if code.backend.device == "cpu":
            return code.call(code.xp.matmul, a, b, out=out)
        # CuPy's matmul can't be recorded in a CUDA graph.
        terms = code.scratch((*node.lengths, a.shape[-1]), node.dtype)
        code.call(code.xp.multiply, a[..., None, :], b.swapaxes(-1, -2)[..., None, :, :], out=terms)
        return code.call(code.xp.sum, terms, axis=-1, out=out)

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        a, b = node.inputs
        return [sum_like(upstream @ swapaxes(b, -1, -2), a), sum_like(swapaxes(a, -1, -2) @ upstream, b)]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        found = set()
        for source, axis, summed in zip(node.inputs, axes, (-1, -2), strict=True):
            if axis is not None:
                if axis == source.ndim + summed:
                    return MIXED
                found.add(axis + node.ndim - source.ndim)
        return only(found)

    def simplify(self, node: Symbol) -> Symbol:
        a, b = node.inputs
        if a.ndim == 2 or b.ndim > 2 or 0 in a.shape:
            return node
        return reshape(RESHAPE.simplify(reshape(a, (-1, a.shape[-1]))) @ b, node.lengths)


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
