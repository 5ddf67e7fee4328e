"""Dropout whose mask is a hash of a counter, so that it needs no state and is equal on every back end."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.specs import Array, Call

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend

# SplitMix64's constants.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
FIRST_MIX = np.uint64(0xBF58476D1CE4E5B9)
SECOND_MIX = np.uint64(0x94D049BB133111EB)


def first_counter(stream: int) -> int:
    """The counter of a stream's first element. Streams lie further apart than any batch is long."""
    return (stream << 40) + 1


def threshold(rate: float) -> int:
    """An element is dropped when the top 32 bits of its hash are below this."""
    return int(rate * 2**32)


def dropout(backend: Backend, x: Array, rate: float, noise: Array, stream: int, out: Array) -> Call:
    """Zero a share `0 <= rate < 1` of `x` and scale the rest up. Applied to a gradient, it is its own backward.

    `noise` is a uint64 array of one seed, read at every call; `stream` tells a net's dropout layers apart.
    """
    xp = backend.xp
    counters = (xp.arange(x.size, dtype=np.uint64) + np.uint64(first_counter(stream))) * GOLDEN

    def call() -> None:
        bits = counters + noise
        bits = (bits ^ (bits >> np.uint64(30))) * FIRST_MIX
        bits = (bits ^ (bits >> np.uint64(27))) * SECOND_MIX
        kept = (bits >> np.uint64(32)) >= np.uint64(threshold(rate))
        out[...] = x * (kept.reshape(x.shape) * x.dtype.type(1 / (1 - rate)))

    return call
