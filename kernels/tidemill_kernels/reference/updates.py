"""Work on whole flat vectors: adding shards' gradients, and the optimisers' steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.specs import Array, Rule

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend

CLIP_EPSILON = 1e-6


def add(backend: Backend, a: Array, b: Array, out: Array) -> None:
    """`out = a + b`, at once. `out` may be either of them."""
    backend.xp.add(a, b, out=out)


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
    """Take one step in place, at once. `gradient` is a sum over `rows` rows, and may be longer than `weights`.

    `g = gradient / rows` is scaled down to a norm of `clip_norm`, and then `l2 * w` is added to its first
    `decayed` elements: PyTorch's order. `step` counts from 0.

        sgd       ()      w -= rate * g
        momentum  (v,)    v = momentum * v - rate * g;  w += v
        nesterov  (v,)    v = momentum * v - rate * g;  w += momentum * v - rate * g
        adam      (m, s)  running means of g and g * g;  w -= rate * m' / (sqrt(s') + epsilon),
                          where m' and s' are corrected for having started at 0
    """
    xp = backend.xp
    g = gradient[: len(weights)] * (1 / rows)
    if rule.clip_norm is not None:
        norm = xp.sqrt(xp.square(g.astype(np.float64)).sum())
        g *= xp.minimum(1, rule.clip_norm / (norm + CLIP_EPSILON)).astype(g.dtype)
    if rule.l2:
        g[:decayed] += rule.l2 * weights[:decayed]

    if rule.kind == "sgd":
        weights -= rate * g
    elif rule.kind == "adam":
        mean, square = slots
        mean[...] = rule.momentum * mean + (1 - rule.momentum) * g
        square[...] = rule.square_decay * square + (1 - rule.square_decay) * g * g
        for_mean, for_square = adam_corrections(rule, step)
        weights -= rate * for_mean * mean / (xp.sqrt(for_square * square) + rule.epsilon)
    else:
        (velocity,) = slots
        velocity[...] = rule.momentum * velocity - rate * g
        weights += velocity if rule.kind == "momentum" else rule.momentum * velocity - rate * g


def adam_corrections(rule: Rule, step: int) -> tuple[float, float]:
    """The factors that undo the pull of Adam's two running means towards their start at 0."""
    return 1 / (1 - rule.momentum ** (step + 1)), 1 / (1 - rule.square_decay ** (step + 1))
