"""The optimisers' steps, each as one pass over the flat vectors."""

import math
from collections.abc import Sequence
from functools import cache

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.native.compiler import FlatArray, Float, Function, for_python
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.registers import address, bank, load, store
from tidemill_kernels.cpu.native.vectors import fma, sqrt
from tidemill_kernels.reference.updates import CLIP_EPSILON, adam_corrections
from tidemill_kernels.specs import Array, Rule


def _norm(gradient: FlatArray, size: int, scale: Float) -> float:
    # In float64: the gradients that most need clipping are those whose squares overflow float32.
    sums = bank(8, scale * 1.0)
    for lane in range(8):
        sums[lane] = 0.0
    whole = size - size % 8
    values = address(gradient)
    for i in range(0, whole, 8):
        for lane in range(8):
            sums[lane] += (values[i + lane] * 1.0) ** 2
    result = 0.0
    for i in range(whole, size):
        result += (values[i] * 1.0) ** 2
    for lane in range(8):
        result += sums[lane]
    return math.sqrt(result) * float(scale)


@cache
def _stepper(kind: str) -> Function:
    plain, adam, nesterov = kind == "sgd", kind == "adam", kind == "nesterov"

    def step(
        weights: FlatArray,
        first_slot: FlatArray,
        last_slot: FlatArray,
        gradient: FlatArray,
        decayed: int,
        scale: Float,
        l2: Float,
        rate: Float,
        momentum: Float,
        mean_gain: Float,
        square_gain: Float,
        for_square: Float,
        epsilon: Float,
    ) -> None:
        w_at, g_at, m_at, s_at = address(weights), address(gradient), address(first_slot), address(last_slot)
        for start, stop, decay in ((0, decayed, l2 * 1.0), (decayed, len(weights), 0.0)):
            for i in range(start, stop, LANES):
                count = stop - i
                w = load(w_at + i, count)
                g = fma(decay, w, load(g_at + i, count) * scale)
                if plain:
                    w = fma(-rate, g, w)
                elif adam:
                    mean = fma(momentum, load(m_at + i, count), mean_gain * g)
                    square = load(s_at + i, count)
                    square = fma(square_gain, g * g - square, square)
                    store(m_at + i, count, mean)
                    store(s_at + i, count, square)
                    w = fma(-rate, mean / (sqrt(for_square * square) + epsilon), w)
                else:
                    push = -rate * g
                    velocity = fma(momentum, load(m_at + i, count), push)
                    store(m_at + i, count, velocity)
                    w = w + (fma(momentum, velocity, push) if nesterov else velocity)
                store(w_at + i, count, w)

    return for_python(step)


def update(
    backend: Backend,
    rule: Rule,
    weights: Array,
    slots: Sequence[Array],
    gradient: Array,
    decayed: int,
    rows: int,
    rate: float,
    step: int,
) -> None:
    # A rule with fewer than two slots leaves these stand-ins alone.
    first, last = (slots[0], slots[-1]) if slots else (weights, weights)
    if not 0 <= decayed <= len(weights) == len(first) == len(last) <= len(gradient):
        raise ValueError(f"the gradient, the slots or `decayed` do not fit {len(weights)} weights")
    scale, for_square = 1 / rows, 1.0
    if rule.clip_norm is not None:
        shrink = rule.clip_norm / (for_python(_norm)(gradient, len(weights), scale) + CLIP_EPSILON)
        scale *= 1 if shrink > 1 else shrink
    if rule.kind == "adam":
        for_mean, for_square = adam_corrections(rule, step)
        rate *= for_mean
    _stepper(rule.kind)(
        *(weights, first, last, gradient, decayed, scale, float(rule.l2), float(rate), float(rule.momentum)),
        *(1.0 - rule.momentum, 1.0 - rule.square_decay, for_square, rule.epsilon),
    )
