"""The optimisers' steps, each as one pass over the flat vectors."""

import math
from functools import cache
from typing import Annotated, Any, TypeAlias

from numba import types
from numba.extending import overload

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.native.compiler import FlatArray, Float, Function, for_python, inline
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.registers import address, bank, load, store
from tidemill_kernels.cpu.native.vectors import fma, sqrt
from tidemill_kernels.reference.rules import Constants, constants, recurrence, with_functions
from tidemill_kernels.reference.updates import CLIP_EPSILON
from tidemill_kernels.specs import Rule, Vectors

# So many that the loop over them is vectorised, and not unrolled.
_NORM_SUMS = 128
_Numbers: TypeAlias = Annotated[Any, types.UniTuple(types.float32, len(Constants._fields))]


def _norm(gradient: FlatArray, size: int, scale: Float) -> float:
    # In float64: the gradients that most need clipping are those whose squares overflow float32.
    sums = bank(_NORM_SUMS, scale * 1.0)
    for lane in range(_NORM_SUMS):
        sums[lane] = 0.0
    whole = size - size % _NORM_SUMS
    values = address(gradient)
    for i in range(0, whole, _NORM_SUMS):
        for lane in range(_NORM_SUMS):
            sums[lane] += (values[i + lane] * 1.0) ** 2
    result = 0.0
    for i in range(whole, size):
        result += (values[i] * 1.0) ** 2
    for lane in range(_NORM_SUMS):
        result += sums[lane]
    return math.sqrt(result) * float(scale)


def _formula(kind: str, w: Any, g: Any, first: Any, second: Any, c: Constants) -> Any:
    """In compiled code, the formula of that name. A closure over the formula itself could not be cached."""


@overload(_formula, prefer_literal=True)  # type: ignore[untyped-decorator]
def _chosen_formula(kind: Any, w: Any, g: Any, first: Any, second: Any, c: Any) -> Function:
    formula = inline(with_functions(kind.literal_value, fma=fma, sqrt=sqrt))

    def call(kind: Any, w: Any, g: Any, first: Any, second: Any, c: Any) -> Any:
        return formula(w, g, first, second, c)

    return call


@cache
def _stepper(kind: str, lags: bool) -> Function:
    slots = len(recurrence(kind).slots)

    def step(
        weights: FlatArray,
        first_slot: FlatArray,
        last_slot: FlatArray,
        lag: FlatArray,
        gradient: FlatArray,
        decayed: int,
        scale: Float,
        l2: Float,
        kept: Float,
        lag_gain: Float,
        numbers: _Numbers,
    ) -> None:
        w_at, g_at, m_at, s_at = address(weights), address(gradient), address(first_slot), address(last_slot)
        lag_at, c = address(lag), Constants(*numbers)
        for start, stop, decay, keep in (
            (0, decayed, l2 * 1.0, kept * 1.0),
            (decayed, len(weights), 0.0, 1.0),
        ):
            for i in range(start, stop, LANES):
                count = stop - i
                old = load(w_at + i, count)
                g = fma(decay, old, load(g_at + i, count) * scale)
                first, second = load(m_at + i, count), load(s_at + i, count)
                w, first, second = _formula(kind, old * keep, g, first, second, c)
                if lags:
                    store(lag_at + i, count, fma(lag_gain, w - old, load(lag_at + i, count)))
                if slots > 0:
                    store(m_at + i, count, first)
                if slots > 1:
                    store(s_at + i, count, second)
                store(w_at + i, count, w)

    return for_python(step)


def update(
    backend: Backend, rule: Rule, vectors: Vectors, rows: int, rate: float, step: int, lag_gain: float = 0.0
) -> None:
    weights, slots, gradient, decayed, whole, lag = vectors
    # The loop leaves these stand-ins alone.
    first, last = (slots[0], slots[-1]) if slots else (weights, weights)
    lagging = weights if lag is None else lag
    if not 0 <= decayed <= len(weights) == len(first) == len(last) == len(lagging) <= len(gradient):
        raise ValueError(f"the gradient, the slots or `decayed` do not fit {len(weights)} weights")
    scale = 1 / rows
    if rule.clip_norm is not None:
        shrink = rule.clip_norm / (for_python(_norm)(whole, len(whole), scale) + CLIP_EPSILON)
        scale *= 1 if shrink > 1 else shrink
    factors = scale, float(rule.l2), 1.0 - rate * rule.weight_decay, lag_gain
    numbers = tuple(constants(rule, rate, step))
    _stepper(rule.kind, lag is not None)(weights, first, last, lagging, gradient, decayed, *factors, numbers)
