"""The optimisers' step as one launch, or two when the gradient is clipped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.cuda.launches import THREADS, blocks_for
from tidemill_kernels.cuda.rules import number_of
from tidemill_kernels.reference.rules import Constants, constants
from tidemill_kernels.reference.updates import CLIP_EPSILON
from tidemill_kernels.specs import Array, Rule

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

_CONSTANTS = np.dtype([(name, np.float32) for name in Constants._fields])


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

    decay, (first, second) = (rule.l2, decayed if rule.l2 else 0), (*slots, None, None)[:2]
    numbers = np.array([constants(rule, rate, step)], _CONSTANTS)
    backend.launches.over(
        "update", number_of(rule.kind), gradient, 1 / rows, *clipping, *decay, numbers, first, second, weights
    )()
