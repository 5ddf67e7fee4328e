"""Arithmetic, comparisons and choices, element by element. Names and broadcasting are NumPy's."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tidemill.graph.compiler.executable import Executable
from tidemill.graph.ops.broadcasting import Broadcasting, cast, promote, sum_like
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array

Slopes = Callable[..., Sequence[Symbol]]
"""`(upstream, result, *inputs)` -> the gradient for each input, before broadcasting is undone."""


class Ufunc(Broadcasting):
    """The function of this name in `xp`. The instance is the public function."""

    def __init__(self, name: str, arity: int, slopes: Slopes, least: DTypeLike = int) -> None:
        super().__init__(name)
        self.arity, self.slopes, self.least = arity, slopes, least

    def __call__(self, *operands: Operand) -> Symbol:
        if len(operands) != self.arity:
            raise TypeError(f"{self.name} takes {self.arity} operand(s), not {len(operands)}")
        return Symbol(self, *promote(*operands, least=self.least))

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        return code.call(getattr(code.xp, self.name), *arrays, out=code.buffer(node))

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        slopes = self.slopes(upstream, node, *node.inputs)
        return slopes if self.arity == 1 else list(map(sum_like, slopes, node.inputs))


class Predicate(Ufunc):
    def __init__(self, name: str, arity: int = 2) -> None:
        super().__init__(name, arity, lambda *_: [], bool)

    def dtype(self, node: Symbol) -> np.dtype[Any]:
        return np.dtype(bool)


class Where(Broadcasting):
    def dtype(self, node: Symbol) -> np.dtype[Any]:
        return node.inputs[1].dtype

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        xp, out = code.xp, code.buffer(node)

        def call() -> None:
            out[...] = xp.where(*arrays)

        code.add(call)
        return out

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        condition, chosen, other = node.inputs
        return [
            None,
            sum_like(where(condition, upstream, 0), chosen),
            sum_like(where(condition, 0, upstream), other),
        ]


WHERE = Where("where")


def where(condition: Operand, chosen: Operand, other: Operand) -> Symbol:
    return Symbol(WHERE, cast(condition, bool), *promote(chosen, other))


def _to_the_winner(d: Symbol, y: Symbol, a: Symbol, b: Symbol) -> list[Symbol]:
    """A tie splits the gradient evenly, as in PyTorch."""
    d = where(equal(a, b), 0.5 * d, d)
    return [where(equal(y, a), d, 0), where(equal(y, b), d, 0)]


def _power_slopes(d: Symbol, y: Symbol, a: Symbol, b: Symbol) -> list[Symbol]:
    # The two guards give the limits at 0, where the plain formulas give 0 * inf.
    return [d * b * a ** where(equal(b, 0), 0, b - 1), d * y * log(where(equal(a, 0), 1, a))]


add = Ufunc("add", 2, lambda d, y, a, b: [d, d])
subtract = Ufunc("subtract", 2, lambda d, y, a, b: [d, -d])
multiply = Ufunc("multiply", 2, lambda d, y, a, b: [d * b, d * a])
divide = Ufunc("divide", 2, lambda d, y, a, b: [d / b, -d * y / b], float)
maximum = Ufunc("maximum", 2, _to_the_winner)
minimum = Ufunc("minimum", 2, _to_the_winner)
POWER = Ufunc("power", 2, _power_slopes)

negative = Ufunc("negative", 1, lambda d, y, x: [-d])
abs = Ufunc("abs", 1, lambda d, y, x: [d * sign(x)])
sign: Ufunc = Ufunc("sign", 1, lambda d, y, x: [])
square = Ufunc("square", 1, lambda d, y, x: [d * 2 * x])
sqrt = Ufunc("sqrt", 1, lambda d, y, x: [d / (2 * y)], float)
exp = Ufunc("exp", 1, lambda d, y, x: [d * y], float)
log = Ufunc("log", 1, lambda d, y, x: [d / x], float)
log1p = Ufunc("log1p", 1, lambda d, y, x: [d / (1 + x)], float)
sin = Ufunc("sin", 1, lambda d, y, x: [d * cos(x)], float)
cos: Ufunc = Ufunc("cos", 1, lambda d, y, x: [-d * sin(x)], float)

less, less_equal = Predicate("less"), Predicate("less_equal")
greater, greater_equal = Predicate("greater"), Predicate("greater_equal")
equal, not_equal = Predicate("equal"), Predicate("not_equal")
logical_and, logical_or = Predicate("logical_and"), Predicate("logical_or")
logical_not = Predicate("logical_not", 1)


def power(x: Operand, exponent: Operand) -> Symbol:
    if isinstance(exponent, int) and exponent == 2:
        return square(x)
    return POWER(x, exponent)


def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Symbol:
    """`x`, held between the bounds. On a bound, the gradient still goes to `x`."""
    (x,) = promote(x)
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)
