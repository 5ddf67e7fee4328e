"""LLVM's scalars and vectors, with Python's operators.

Each operation rounds as IEEE 754 says and none is reordered or contracted. So a term has the same bits in
every loop that computes it, whatever the alignment or the optimiser, and NaN stays NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.vectors import INT, call_llvm, splat


def element_type(dtype: np.dtype[Any], *, stored: bool = False) -> Any:
    if dtype.kind == "f":
        return {4: ir.FloatType(), 8: ir.DoubleType()}[dtype.itemsize]
    return ir.IntType(1 if dtype.kind == "b" and not stored else 8 * dtype.itemsize)


def shaped_like(element: Any, register: Any) -> Any:
    return ir.VectorType(element, LANES) if isinstance(register.type, ir.VectorType) else element


def suffix(kind: Any) -> str:
    """A type as the names of LLVM's own functions spell it."""
    return (
        f"v{LANES}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    )


def _arithmetic(of_floats: str, of_integers: str, *, reflected: bool = False) -> Any:
    def method(self: Value, other: Any) -> Value:
        emit = getattr(self.builder, of_floats if self.dtype.kind == "f" else of_integers)
        return self.like(other).map(emit, self) if reflected else self.map(emit, other)

    return method


def _comparison(symbol: str) -> Any:
    def method(self: Value, other: Any) -> Value:
        of_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": of_floats, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return self.map(lambda a, b: getattr(self.builder, name)(symbol, a, b), other, dtype=bool)

    return method


class Value:
    """A scalar, or vectors of LANES numbers side by side. One vector beside several stands for each."""

    def __init__(self, builder: Any, dtype: DTypeLike, *parts: Any) -> None:
        self.builder, self.dtype, self.parts = builder, np.dtype(dtype), parts

    def like(self, other: Any, dtype: DTypeLike | None = None) -> Value:
        """A number as a constant of this value's width, and by default of its dtype."""
        if isinstance(other, Value):
            return other
        kind = self.dtype if dtype is None else np.dtype(dtype)
        number = float(other) if kind.kind == "f" else int(other)
        return Value(self.builder, kind, shaped_like(element_type(kind), self.parts[0])(number))

    def map(self, emit: Callable[..., Any], *others: Any, dtype: DTypeLike | None = None) -> Value:
        operands = [value.parts for value in (self, *map(self.like, others))]
        count = max(map(len, operands))
        parts = [emit(*(each[n % len(each)] for each in operands)) for n in range(count)]
        return Value(self.builder, self.dtype if dtype is None else dtype, *parts)

    def call(self, name: str, *others: Any) -> Value:
        """One of LLVM's functions of this value's type."""
        kind = self.parts[0].type
        return self.map(lambda *a: call_llvm(self.builder, f"{name}.{suffix(kind)}", kind, *a), *others)

    def view(self, dtype: DTypeLike) -> Value:
        """The same bits as another dtype."""
        kind = shaped_like(element_type(np.dtype(dtype)), self.parts[0])
        return self.map(lambda part: self.builder.bitcast(part, kind), dtype=dtype)

    def spread(self) -> Value:
        """A scalar in every lane."""
        return self.map(lambda part: splat(self.builder, part))

    def lane_numbers(self) -> Value:
        return Value(
            self.builder, self.dtype, ir.VectorType(element_type(self.dtype), LANES)(list(range(LANES)))
        )

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """One vector's lanes, combined to a scalar in a fixed order."""
        value, builder = self, self.builder
        for level in reversed(range(LANES.bit_length() - 1)):
            partners = ir.VectorType(INT, LANES)([lane ^ (1 << level) for lane in range(LANES)])
            (part,) = value.parts
            value = combine(value, Value(builder, self.dtype, builder.shuffle_vector(part, part, partners)))
        return value.map(lambda part: builder.extract_element(part, INT(0)))

    def split(self, most: int = 1) -> list[Value]:
        """The vectors, `most` at a time."""
        starts = range(0, len(self.parts), most)
        return [Value(self.builder, self.dtype, *self.parts[start : start + most]) for start in starts]

    def __neg__(self) -> Value:
        return self.map(self.builder.fneg if self.dtype.kind == "f" else self.builder.neg)

    def __rshift__(self, other: Any) -> Value:
        return self.map(self.builder.ashr if self.dtype.kind == "i" else self.builder.lshr, other)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __lshift__ = _arithmetic("fdiv", ""), _arithmetic("", "shl")
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")


def where(condition: Value, chosen: Any, other: Any) -> Value:
    typed = chosen if isinstance(chosen, Value) else other
    return condition.map(condition.builder.select, typed.like(chosen), typed.like(other), dtype=typed.dtype)
