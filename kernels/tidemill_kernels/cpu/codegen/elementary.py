"""What each op of a formula is on vectors. The common functions of float32 are polynomials."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from tidemill_kernels.cpu.codegen.values import Value, element_type, shaped_like, suffix, where
from tidemill_kernels.cpu.native.host import HAS_FMA, LANES
from tidemill_kernels.cpu.native.vectors import INT, call_llvm

LN2 = math.log(2)
# ln 2 in two pieces, the first so short that its product with a small whole number is exact.
LN2_HEAD = 0.693359375
LN2_TAIL = LN2 - LN2_HEAD
# A float32 of this size has no fraction, so adding it rounds to a whole number, which lies in its low bits.
ROUNDER = 1.5 * 2**23


def fma(a: Value, b: Any, c: Any) -> Value:
    result: Value = a.call("fma", b, c) if HAS_FMA else a * b + c
    return result


def _polynomial(x: Value, *coefficients: float) -> Value:
    """From the highest power down. By Estrin's scheme, whose terms need not wait for each other."""
    terms = [x.like(coefficient) for coefficient in reversed(coefficients)]
    while len(terms) > 1:
        pairs = [fma(x, high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _within(x: Value, least: float, most: float) -> Value:
    x = where(x < least, least, x)
    return where(x > most, most, x)


def _exp(x: Value) -> Any:
    """Results under 2e-38 are 0."""
    x = _within(x, -87.3, 89.0)
    rounded = fma(x, 1 / LN2, ROUNDER + 126)
    n = rounded - (ROUNDER + 126)
    r = fma(n, -LN2_TAIL, fma(n, -LN2_HEAD, x))
    # Twice the series and half the power of two, since 2**128 isn't a float32 but a result near it is.
    series = _polynomial(r, *(2 / math.factorial(k) for k in reversed(range(8))))
    return series * (rounded.view(np.int32) << 23).view(np.float32)


def _log(x: Value) -> Value:
    """With `x = m * 2**n` and m near 1, by the series of `2 * atanh((m - 1) / (m + 1))`."""
    is_tiny = x < 2.0**-126
    bits = where(is_tiny, x * 2.0**23, x).view(np.int32)
    whole = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    m, n = (bits - (whole << 23)).view(np.float32), cast(where(is_tiny, whole - 23, whole), "float32")
    s = (m - 1) / (m + 1)
    result = fma(n, LN2, s * _polynomial(s * s, 2 / 9, 2 / 7, 2 / 5, 2 / 3, 2))
    return where(x > 0, where(x < math.inf, result, x), where(x == 0, -math.inf, x.like(math.nan)))


def _log1p(x: Value) -> Value:
    """The ratio makes up for what rounding `1 + x` has lost."""
    u = x + 1
    return where((u == 1) | (u == math.inf), x, _log(u) * (x / (u - 1)))


def _tanh(x: Value) -> Value:
    """A ratio of polynomials, fitted to a relative error of 2e-8 up to 9, where tanh rounds to 1."""
    x = _within(x, -9, 9)
    above = _polynomial(x * x, 1.3419826e-08, 2.0661266e-05, 3.4989961e-03, 0.1338398, 1)
    below = _polynomial(x * x, 7.804731e-07, 3.2910387e-04, 2.5890207e-02, 0.467173, 1)
    return _within(x * above / below, -1, 1)


def _library(name: str, of_float32: Callable[[Value], Value] | None = None) -> Callable[..., Value]:
    """A function of the C library, called lane by lane, unless there is a better way for float32."""

    def function(x: Value, *others: Value) -> Value:
        if of_float32 and x.dtype == np.float32:
            return of_float32(x)
        builder, kind = x.builder, element_type(x.dtype)
        signature = ir.FunctionType(kind, [kind] * (1 + len(others)))
        scalar = cgutils.get_or_insert_function(
            builder.module, signature, name + "f" * (x.dtype == np.float32)
        )

        def emit(*vectors: Any) -> Any:
            result = vectors[0]
            for lane in map(INT, range(LANES)):
                number = builder.call(scalar, [builder.extract_element(vector, lane) for vector in vectors])
                result = builder.insert_element(result, number, lane)
            return result

        return x.map(emit, *others)

    return function


def cast(x: Value, dtype: str) -> Any:
    old, new, builder = x.dtype, np.dtype(dtype), x.builder
    if new.kind == "b":
        return x != 0
    kind = shaped_like(element_type(new), x.parts[0])
    if old.kind == "f" and new.kind != "f":
        # Saturating, since LLVM may assume that a plain conversion is never out of range.
        name = f"fpto{'s' if new.kind == 'i' else 'u'}i.sat.{suffix(kind)}.{suffix(x.parts[0].type)}"
        return x.map(lambda part: call_llvm(builder, name, kind, part), dtype=new)
    if new.kind == "f":
        resize = builder.fpext if new.itemsize > old.itemsize else builder.fptrunc
        convert = {"f": resize, "i": builder.sitofp}.get(old.kind, builder.uitofp)
    else:
        widen = builder.sext if old.kind == "i" else builder.zext
        convert = builder.trunc if new.itemsize < old.itemsize else widen
    return x.map(lambda part: convert(part, kind), dtype=new)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": lambda x: x.call("fabs") if x.dtype.kind == "f" else where(x < 0, -x, x),
    # A NaN loses every comparison, even with itself, and so has to be let in on purpose.
    "maximum": lambda a, b: where(b != b, b, where(a < b, b, a)),
    "minimum": lambda a, b: where(b != b, b, where(a > b, b, a)),
    "sqrt": lambda x: x.call("sqrt"),
    "exp": _library("exp", _exp),
    "log": _library("log", _log),
    "log1p": _library("log1p", _log1p),
    "tanh": _library("tanh", _tanh),
    "sin": _library("sin"),
    "cos": _library("cos"),
    "power": _library("pow"),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_not": lambda x: x == 0,
    "bitwise_xor": operator.xor,
    "right_shift": operator.rshift,
    "where": where,
    "cast": cast,
}
