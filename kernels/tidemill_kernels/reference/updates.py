"""Work on whole flat vectors: adding shards' gradients, and the optimisers' steps."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.reference.rules import constants, with_functions
from tidemill_kernels.specs import Array, Rule, Vectors

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend

CLIP_EPSILON = 1e-6


def add(backend: Backend, a: Array, b: Array, out: Array) -> None:
    """`out = a + b`, at once. `out` may be either of them."""
    backend.xp.add(a, b, out=out)


def update(
    backend: Backend, rule: Rule, vectors: Vectors, rows: int, rate: float, step: int, lag_gain: float = 0.0
) -> None:
    """Take one step in place, at once. The gradient is a sum over `rows` rows, and `step` counts from 0.

    `g = gradient / rows` is scaled down to a norm of `clip_norm`. For the weights that decay, `l2 * w` is then
    added to it, and `w` shrinks by the share `rate * weight_decay`: PyTorch's order. `rules.py` has the rest.
    The lag gains `lag_gain` times the weights' change.
    """
    weights, slots, gradient, decayed, whole, lag = vectors
    xp, g, w = backend.xp, gradient[: len(weights)] * (1 / rows), weights.copy()
    if rule.clip_norm is not None:
        norm = xp.sqrt(xp.square((whole * (1 / rows)).astype(np.float64)).sum())
        g *= xp.minimum(1, rule.clip_norm / (norm + CLIP_EPSILON)).astype(g.dtype)
    if rule.l2:
        g[:decayed] += rule.l2 * weights[:decayed]
    w[:decayed] *= 1 - rate * rule.weight_decay

    first, second = (*slots, None, None)[:2]
    results = with_functions(rule.kind, sqrt=xp.sqrt)(w, g, first, second, constants(rule, rate, step))
    if lag is not None:
        lag += lag_gain * (results[0] - weights)
    for array, result in zip((weights, *slots), results, strict=False):
        array[...] = result
