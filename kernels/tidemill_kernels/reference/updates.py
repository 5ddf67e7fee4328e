"""Work on whole flat vectors: adding shards' gradients, and the optimisers' steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.reference.rules import constants, with_functions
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
    `decayed` elements: PyTorch's order. `rules.py` has the rest. `step` counts from 0.
    """
    xp = backend.xp
    g = gradient[: len(weights)] * (1 / rows)
    if rule.clip_norm is not None:
        norm = xp.sqrt(xp.square(g.astype(np.float64)).sum())
        g *= xp.minimum(1, rule.clip_norm / (norm + CLIP_EPSILON)).astype(g.dtype)
    if rule.l2:
        g[:decayed] += rule.l2 * weights[:decayed]

    formula = with_functions(rule.kind, sqrt=xp.sqrt)
    first, second = (*slots, None, None)[:2]
    results = formula(weights, g, first, second, constants(rule, rate, step))
    for array, result in zip((weights, *slots), results, strict=False):
        array[...] = result
