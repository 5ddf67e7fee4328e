"""Arithmetic, comparisons and choices, element by element. Names and broadcasting are NumPy's."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tidemill.graph.compiler.fusion import is_number
from tidemill.graph.leaves import constant
from tidemill.graph.ops.broadcasting import BROADCAST, Scalar, cast, promote, sum_like
from tidemill.graph.symbol import Operand, Symbol

Slopes = Callable[..., Sequence[Symbol]]
"""`(upstream, result, *inputs)` -> the gradient for each input, before broadcasting is undone."""


class Ufunc(Scalar):
    """NumPy's function of this name, or else `formula` of other ops. The instance is the public function."""

    def __init__(
        self,
        name: str,
        arity: int,
        slopes: Slopes,
        least: DTypeLike = int,
        formula: Callable[..., Symbol] | None = None,
    ) -> None:
        super().__init__(name)
        self.arity, self.slopes, self.least, self.formula = arity, slopes, least, formula

    def __call__(self, *operands: Operand) -> Symbol:
        if len(operands) != self.arity:
            raise TypeError(f"{self.name} takes {self.arity} operand(s), not {len(operands)}")
        return Symbol(self, *promote(*operands, least=self.least))

    def lower(self, node: Symbol) -> Symbol:
        if self.formula is not None:
            return self.formula(*node.inputs)
        if not all(map(is_number, node.inputs)):
            return super().lower(node)
        with np.errstate(all="ignore"):
            return constant(getattr(np, self.name)(*(source.settings["value"] for source in node.inputs)))

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        slopes = self.slopes(upstream, node, *node.inputs)
        return slopes if self.arity == 1 else list(map(sum_like, slopes, node.inputs))


class Multiply(Ufunc):
    def lower(self, node: Symbol) -> Symbol:
        for x, factor in (node.inputs, node.inputs[::-1]):
            if is_number(factor) and factor.settings["value"] == 1:
                return x
        return super().lower(node)


class Divide(Ufunc):
    def lower(self, node: Symbol) -> Symbol:
        """Dividing many numbers by one root, as every normalisation does, is a product with its inverse."""
        x, divisor = node.inputs
        return (
            multiply(x, divide(1, divisor))
            if divisor.op is sqrt and divisor.shape != node.shape
            else super().lower(node)
        )


class Power(Ufunc):
    def lower(self, node: Symbol) -> Symbol:
        """The usual exponents need only products and a root."""
        x, exponent = node.inputs
        halves = 2 * float(exponent.settings["value"]) if is_number(exponent) and x.dtype.kind == "f" else 0
        if halves not in (-4, -3, -2, -1, 1, 2, 3, 4, 6, 8):
            return super().lower(node)
        whole, half = divmod(int(np.abs(halves)), 2)
        result: Symbol = reduce(multiply, [x] * whole + [sqrt(x)] * half)
        return result if halves > 0 else divide(1, result)


class Predicate(Ufunc):
    def __init__(self, name: str, arity: int = 2) -> None:
        super().__init__(name, arity, lambda *_: [], bool)

    def dtype(self, node: Symbol) -> np.dtype[Any]:
        return np.dtype(bool)


class Where(Scalar):
    def dtype(self, node: Symbol) -> np.dtype[Any]:
        return node.inputs[1].dtype

    def lower(self, node: Symbol) -> Symbol:
        condition, chosen, other = node.inputs
        if not is_number(condition):
            return super().lower(node)
        return Symbol(BROADCAST, chosen if condition.settings["value"] else other, shape=node.lengths)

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
multiply = Multiply("multiply", 2, lambda d, y, a, b: [d * b, d * a])
divide = Divide("divide", 2, lambda d, y, a, b: [d / b, -(d / b * y)], float)
maximum = Ufunc("maximum", 2, _to_the_winner)
minimum = Ufunc("minimum", 2, _to_the_winner)
POWER = Power("power", 2, _power_slopes)

negative = Ufunc("negative", 1, lambda d, y, x: [-d])
abs = Ufunc("abs", 1, lambda d, y, x: [d * sign(x)])
sign: Ufunc = Ufunc("sign", 1, lambda d, y, x: [], formula=lambda x: where(x > 0, 1, where(x < 0, -1, x)))
square = Ufunc("square", 1, lambda d, y, x: [d * 2 * x], formula=lambda x: x * x)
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
