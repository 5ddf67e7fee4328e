"""The optimisers' step as one launch for each part, and one more when the gradient is clipped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.cuda.launches import THREADS, blocks_for
from tidemill_kernels.cuda.rules import number_of
from tidemill_kernels.reference.updates import CLIP_EPSILON, NUMBERS, Numbers
from tidemill_kernels.specs import Array, Call, Rule, Vectors

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

# The `Numbers` of `updates.cu`.
_NUMBERS = np.dtype([("numbers", np.float32, (NUMBERS,))])


def update(
    backend: FusedBackend, rule: Rule, numbers: Numbers, whole: Array, parts: Sequence[Vectors]
) -> Call:
    """The numbers travel with each launch, so its call can't be part of a graph. A tape's can."""

    def call() -> None:
        for launch in launches(backend, rule, whole, parts, given=tuple(numbers.tolist())):
            launch()

    return call


def launches(
    backend: FusedBackend,
    rule: Rule,
    whole: Array,
    parts: Sequence[Vectors],
    given: tuple[float, ...] = (0.0,) * NUMBERS,
    taped: Array | None = None,
) -> Iterator[Call]:
    """An update by the numbers that are `given`, or by whichever the array `taped` holds when it runs."""
    either = np.array([(given,)], _NUMBERS), taped
    clipping: tuple[object, ...] = (None, 0, 0, 0)
    if rule.clip_norm is not None:
        count = min(blocks_for(whole.size, THREADS), THREADS)
        squares = backend.empty((count,), np.float64)
        yield backend.launches.blocks("sum_squares", count, *either, whole, whole.size, squares)
        clipping = (squares, count, rule.clip_norm, CLIP_EPSILON)
    for weights, slots, gradient, decayed, lag in parts:
        decay = rule.l2, decayed if rule.l2 or rule.weight_decay else 0
        arrays = *(*slots, None, None)[:2], lag, weights
        yield backend.launches.over(
            "update", *either, number_of(rule.kind), gradient, *clipping, *decay, *arrays
        )
