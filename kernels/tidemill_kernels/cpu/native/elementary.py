"""Exponentials, logarithms and tanh of vectors, over the ranges that activations and softmax need."""

import math
from typing import Any

from tidemill_kernels.cpu.native.compiler import inline
from tidemill_kernels.cpu.native.vectors import exponent, fma, two_to_the, where

LN2 = math.log(2)
# ln 2 in two pieces, the first so short that its product with a small whole number is exact.
LN2_HEAD = 0.693359375
LN2_TAIL = LN2 - LN2_HEAD
# A float32 of this size has no fraction, so adding it rounds to a whole number.
ROUNDER = 1.5 * 2**23


@inline
def _split_exp(x: Any) -> Any:
    """`exp(x)` as `scale * (1 + rest)`, where the scale is a power of two, or 0 below float32's range."""
    x = where(x < -88.0, -88.0, x)
    n = fma(x, 1 / LN2, ROUNDER) - ROUNDER
    r = fma(n, -LN2_TAIL, fma(n, -LN2_HEAD, x))
    series = fma(fma(fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6), r, 1 / 2)
    return two_to_the(n), fma(series, r * r, r)


@inline
def exp(x: Any) -> Any:
    """For x <= 0."""
    scale, rest = _split_exp(x)
    return fma(scale, rest, scale)


@inline
def expm1(x: Any) -> Any:
    """`exp(x) - 1` for x <= 0, exact also near 0."""
    scale, rest = _split_exp(x)
    return fma(scale, rest, scale - 1.0)


@inline
def tanh(x: Any) -> Any:
    """A ratio of polynomials, fitted to a relative error of 2e-8 up to 9, where tanh rounds to 1."""
    x = where(x > 9.0, 9.0, where(x < -9.0, -9.0, x))
    q = x * x
    above = fma(fma(fma(fma(q, 1.3419826e-08, 2.0661266e-05), q, 3.4989961e-03), q, 0.1338398), q, 1.0)
    below = fma(fma(fma(fma(q, 7.804731e-07, 3.2910387e-04), q, 2.5890207e-02), q, 0.467173), q, 1.0)
    ratio = x * above / below
    return where(ratio > 1.0, 1.0, where(ratio < -1.0, -1.0, ratio))


@inline
def log1p(x: Any) -> Any:
    """`log(1 + x)` for 0 <= x <= 1, by the series of `2 * atanh(x / (2 + x))`."""
    s = x / (x + 2.0)
    q = s * s
    series = fma(fma(fma(fma(fma(q, 2 / 13, 2 / 11), q, 2 / 9), q, 2 / 7), q, 2 / 5), q, 2 / 3)
    return s * fma(series, q, 2.0)


@inline
def log(x: Any) -> Any:
    """For finite x >= 1."""
    n = exponent(x)
    return fma(n, LN2, log1p(fma(x, two_to_the(-n), -1.0)))
