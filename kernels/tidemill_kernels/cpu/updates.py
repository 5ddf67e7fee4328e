"""The optimisers' steps, each as one pass over the flat vectors."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numba.extending import overload

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.native.compiler import Doubles, Floats, Function, inline
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, loop, program
from tidemill_kernels.cpu.native.registers import bank, load, store
from tidemill_kernels.cpu.native.vectors import fma, sqrt
from tidemill_kernels.reference.rules import Constants, recurrence, with_functions
from tidemill_kernels.reference.updates import CLIP_EPSILON, NUMBERS, Numbers
from tidemill_kernels.specs import Array, Rule, Vectors

# So many that the loop over them is vectorised, and not unrolled.
_NORM_SUMS = 128


@inline
def _norm(values: Floats, size: int) -> float:
    # In float64: the gradients that most need clipping are those whose squares overflow float32.
    sums = bank(_NORM_SUMS, values[0] * 1.0)
    for lane in range(_NORM_SUMS):
        sums[lane] = 0.0
    whole = size - size % _NORM_SUMS
    for i in range(0, whole, _NORM_SUMS):
        for lane in range(_NORM_SUMS):
            sums[lane] += (values[i + lane] * 1.0) ** 2
    result = 0.0
    for i in range(whole, size):
        result += (values[i] * 1.0) ** 2
    for lane in range(_NORM_SUMS):
        result += sums[lane]
    return math.sqrt(result)


@loop
def _clip(numbers: Doubles, gradient: Floats, size: int, most: Doubles, out: Floats) -> None:
    """Round the numbers. The first, which scales the gradient, is lowered to give it a norm of at most `most`."""
    for i in range(NUMBERS):
        out[i] = numbers[i]
    if size:
        shrink = most[0] / (_norm(gradient, size) * out[0] + CLIP_EPSILON)
        out[0] = numbers[0] * (1.0 if shrink > 1 else shrink)


def _formula(kind: str, w: Any, g: Any, first: Any, second: Any, c: Constants) -> Any:
    """In compiled code, the formula of that name. A closure over the formula itself could not be cached."""


@overload(_formula, prefer_literal=True)  # type: ignore[untyped-decorator]
def _chosen_formula(kind: Any, w: Any, g: Any, first: Any, second: Any, c: Any) -> Function:
    formula = inline(with_functions(kind.literal_value, fma=fma, sqrt=sqrt))

    def call(kind: Any, w: Any, g: Any, first: Any, second: Any, c: Any) -> Any:
        return formula(w, g, first, second, c)

    return call


@cache
def _stepper(kind: str, lags: bool) -> Callable[..., Program]:
    slots = len(recurrence(kind).slots)

    def step(
        weights: Floats,
        first_slot: Floats,
        last_slot: Floats,
        lag: Floats,
        gradient: Floats,
        size: int,
        decayed: int,
        l2: Floats,
        n: Floats,
    ) -> None:
        scale, kept, lag_gain, c = n[0], n[1], n[2], Constants(n[3], n[4], n[5], n[6], n[7], n[8], n[9])
        for start, stop, decay, keep in ((0, decayed, l2[0] * 1.0, kept * 1.0), (decayed, size, 0.0, 1.0)):
            for i in range(start, stop, LANES):
                count = stop - i
                old = load(weights + i, count)
                g = fma(decay, old, load(gradient + i, count) * scale)
                first, second = load(first_slot + i, count), load(last_slot + i, count)
                w, first, second = _formula(kind, old * keep, g, first, second, c)
                if lags:
                    store(lag + i, count, fma(lag_gain, w - old, load(lag + i, count)))
                if slots > 0:
                    store(first_slot + i, count, first)
                if slots > 1:
                    store(last_slot + i, count, second)
                store(weights + i, count, w)

    return loop(step)


@program
def update(
    backend: Backend, rule: Rule, numbers: Numbers, whole: Array, parts: Sequence[Vectors]
) -> Iterator[Program]:
    rounded, l2 = np.empty(NUMBERS, np.float32), np.array([rule.l2], np.float32)
    clipped = 0 if rule.clip_norm is None else len(whole)
    yield _clip(numbers, whole, clipped, np.array([rule.clip_norm or 0], np.float64), rounded)
    for weights, slots, gradient, decayed, lag in parts:
        # The loop leaves these stand-ins alone.
        first, last = (slots[0], slots[-1]) if slots else (weights, weights)
        lagging = weights if lag is None else lag
        if not 0 <= decayed <= len(weights) == len(first) == len(last) == len(lagging) <= len(gradient):
            raise ValueError(f"the gradient, the slots or `decayed` do not fit {len(weights)} weights")
        step = _stepper(rule.kind, lag is not None)
        yield step(weights, first, last, lagging, gradient, len(weights), decayed, l2, rounded)
