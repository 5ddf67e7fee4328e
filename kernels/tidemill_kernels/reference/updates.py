"""Work on whole flat vectors: adding shards' gradients, and the optimisers' steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tidemill_kernels.reference.rules import Constants, constants, with_functions
from tidemill_kernels.specs import Array, Call, Rule, Vectors

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend

CLIP_EPSILON = 1e-6
NUMBERS = 3 + len(Constants._fields)
Numbers = NDArray[np.float64]


def add(backend: Backend, a: Array, b: Array, out: Array) -> None:
    """`out = a + b`, at once. `out` may be either of them."""
    backend.xp.add(a, b, out=out)


def step_numbers(rule: Rule, rows: int, rate: float, step: int, lag_gain: float = 0.0) -> tuple[float, ...]:
    """What sets a step apart. Its gradient is a sum over `rows` rows, and `step` counts from 0."""
    return 1 / rows, 1 - rate * rule.weight_decay, lag_gain, *constants(rule, rate, step)


def update(backend: Backend, rule: Rule, numbers: Numbers, whole: Array, parts: Sequence[Vectors]) -> Call:
    """One step in place. `numbers` is on the host, and holds the `step_numbers`. `whole` has all parts' gradients.

    `g = gradient / rows` is scaled down until the whole has a norm of `clip_norm`. For the weights that decay,
    `l2 * w` is then added to it, and `w` shrinks by the share `rate * weight_decay`: PyTorch's order. `rules.py` has
    the rest. The lag gains `lag_gain` times the weights' change.
    """
    xp, formula = backend.xp, with_functions(rule.kind, sqrt=backend.xp.sqrt)

    def call() -> None:
        per_row, kept, lag_gain, *others = numbers.tolist()
        if rule.clip_norm is not None:
            norm = xp.sqrt(xp.square((whole * per_row).astype(np.float64)).sum())
            shrink = xp.minimum(1, rule.clip_norm / (norm + CLIP_EPSILON)).astype(whole.dtype)
        for weights, slots, gradient, decayed, lag in parts:
            g, w = gradient[: len(weights)] * per_row, weights.copy()
            if rule.clip_norm is not None:
                g *= shrink
            if rule.l2:
                g[:decayed] += rule.l2 * weights[:decayed]
            w[:decayed] *= kept

            first, second = (*slots, None, None)[:2]
            results = formula(w, g, first, second, Constants(*others))
            if lag is not None:
                lag += lag_gain * (results[0] - weights)
            for array, result in zip((weights, *slots), results, strict=False):
                array[...] = result

    return call
