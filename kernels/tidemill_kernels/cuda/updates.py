"""The optimisers' step as one launch, or two when the gradient is clipped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.cuda.launches import THREADS, blocks_for
from tidemill_kernels.reference.updates import CLIP_EPSILON, adam_corrections
from tidemill_kernels.specs import Array, Rule

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

RULES = {"sgd": 0, "momentum": 1, "nesterov": 2, "adam": 3}


def update(
    backend: FusedBackend,
    rule: Rule,
    weights: Array,
    slots: Sequence[Array],
    gradient: Array,
    decayed: int,
    rows: int,
    rate: float,
    step: int,
) -> None:
    clipping: tuple[object, ...] = (None, 0, 0, 0)
    if rule.clip_norm is not None:
        count = min(blocks_for(weights.size, THREADS), THREADS)
        parts = backend.empty((count,), np.float64)
        backend.launches.blocks("sum_squares", count, gradient, 1 / rows, weights.size, parts)()
        clipping = (parts, count, rule.clip_norm, CLIP_EPSILON)

    for_mean, for_square = adam_corrections(rule, step) if rule.kind == "adam" else (1, 1)
    decay = (rule.l2, decayed if rule.l2 else 0)
    mean = (rate * for_mean, rule.momentum, 1 - rule.momentum)
    square = (rule.square_decay, 1 - rule.square_decay, for_square, rule.epsilon)
    first, second = (*slots, None, None)[:2]
    backend.launches.over(
        "update",
        RULES[rule.kind],
        gradient,
        1 / rows,
        *clipping,
        *decay,
        *mean,
        *square,
        first,
        second,
        weights,
    )()
