"""Activations, softmax among them."""

import math
from collections.abc import Sequence

from tidemill.graph.compiler.executable import Executable
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.ops.broadcasting import as_float
from tidemill.graph.ops.elementwise import Slopes, Ufunc, abs, exp, sign, square, where
from tidemill.graph.shapes import axis_of
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Activation, Array


class Nonlinearity(Ufunc):
    """An activation that the back end has a kernel for, and that a layer's kernel can absorb."""

    def __init__(self, kernel: Activation, slopes: Slopes) -> None:
        super().__init__(kernel, 1, slopes, float)
        self.kernel = kernel

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        code.add(code.backend.activate(code.contiguous(arrays[0]), self.kernel, out := code.buffer(node)))
        return out


relu = Nonlinearity("relu", lambda d, y, x: [d * sign(y)])
tanh = Nonlinearity("tanh", lambda d, y, x: [d * (1 - square(y))])
sigmoid = Nonlinearity("sigmoid", lambda d, y, x: [d * y * (1 - y)])
softplus = Nonlinearity("softplus", lambda d, y, x: [d * sigmoid(x)])


def leaky_relu(x: Operand, negative_slope: float = 0.01) -> Symbol:
    x = as_float(x)
    return where(x > 0, x, negative_slope * x)


def elu(x: Operand, alpha: float = 1.0) -> Symbol:
    x = as_float(x)
    # The branch that isn't chosen must not overflow, or its gradient would be 0 * inf.
    return where(x > 0, x, alpha * (exp(where(x > 0, 0, x)) - 1))


def silu(x: Operand) -> Symbol:
    result: Symbol = as_float(x) * sigmoid(x)
    return result


def gelu(x: Operand) -> Symbol:
    """`x` times the normal distribution function, which is Abramowitz and Stegun's 7.1.26: within 1e-7."""
    x = as_float(x)
    t = 1 / (1 + 0.3275911 / math.sqrt(2) * abs(x))
    series = 1.061405429 * t
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    tail = 0.5 * series * exp(-0.5 * square(x))
    result: Symbol = x * where(x > 0, 1 - tail, tail)
    return result


class Softmax(Op):
    """Softmax or its logarithm, after subtracting the largest so that nothing overflows."""

    def __call__(self, x: Operand, axis: int = -1, *, dim: int | None = None) -> Symbol:
        x = as_float(x)
        return Symbol(self, x, axis=axis_of(x.shape, axis if dim is None else dim))

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        xp, (x,), out, axis = code.xp, arrays, code.buffer(node), node.settings["axis"]
        reduced = code.scratch([1 if n == axis else length for n, length in enumerate(x.shape)], node.dtype)
        code.call(xp.max, x, axis=axis, keepdims=True, out=reduced)
        code.call(xp.subtract, x, reduced, out=out)
        powers = code.call(xp.exp, out, out=out if self is softmax else code.scratch(x.shape, node.dtype))
        code.call(xp.sum, powers, axis=axis, keepdims=True, out=reduced)
        if self is softmax:
            return code.call(xp.divide, out, reduced, out=out)
        return code.call(xp.subtract, out, code.call(xp.log, reduced, out=reduced), out=out)

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        axis = node.settings["axis"]
        if self is softmax:
            return [node * (upstream - (upstream * node).sum(axis, keepdims=True))]
        return [upstream - exp(node) * upstream.sum(axis, keepdims=True)]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return MIXED if axes[0] is None or axes[0] == node.settings["axis"] else axes[0]


softmax, log_softmax = Softmax("softmax"), Softmax("log_softmax")
