"""The optimisers' step as one launch, or two when the gradient is clipped."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.cuda.launches import THREADS, blocks_for
from tidemill_kernels.cuda.rules import number_of
from tidemill_kernels.reference.rules import Constants, constants
from tidemill_kernels.reference.updates import CLIP_EPSILON
from tidemill_kernels.specs import Rule, Vectors

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

_CONSTANTS = np.dtype([(name, np.float32) for name in Constants._fields])


def update(
    backend: FusedBackend,
    rule: Rule,
    vectors: Vectors,
    rows: int,
    rate: float,
    step: int,
    lag_gain: float = 0.0,
) -> None:
    weights, slots, gradient, decayed, whole, lag = vectors
    clipping: tuple[object, ...] = (None, 0, 0, 0)
    if rule.clip_norm is not None:
        count = min(blocks_for(whole.size, THREADS), THREADS)
        parts = backend.empty((count,), np.float64)
        backend.launches.blocks("sum_squares", count, whole, 1 / rows, whole.size, parts)()
        clipping = (parts, count, rule.clip_norm, CLIP_EPSILON)

    decay = (rule.l2, 1 - rate * rule.weight_decay, decayed if rule.l2 or rule.weight_decay else 0)
    numbers = np.array([constants(rule, rate, step)], _CONSTANTS)
    arrays = (*(*slots, None, None)[:2], lag_gain, lag, weights)
    backend.launches.over(
        "update", number_of(rule.kind), gradient, 1 / rows, *clipping, *decay, numbers, *arrays
    )()
