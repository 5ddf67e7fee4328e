"""Carrying a parent version's weights over to a net that may have gained inputs or classes."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tidemill.graph.network import Floats, Network
from tidemill.graph.objective import Forward
from tidemill_kernels import Backend

_PROBE_ROWS = 8


def same_architecture(network: Network, parent: Network, parent_weights: Floats) -> bool:
    """Whether a net of the parent's inputs and outputs computes what the parent's does from the same weights."""
    arrays = parent.unpack(parent_weights)
    return _shapes(network) == _shapes(parent) and keeps_outputs(
        network, network.pack(arrays), parent, parent_weights
    )


def keeps_outputs(network: Network, weights: Floats, parent: Network, parent_weights: Floats) -> bool:
    """Whether the parent's outputs come out as they did while any new inputs are zero.

    They don't where new inputs land in the middle of a layer's, as behind a skip connection.
    """
    backend, features = Backend(), math.prod(parent.input_shape)
    x = np.random.default_rng(0).standard_normal((_PROBE_ROWS, features), np.float32)
    padded = np.pad(x, [(0, 0), (0, math.prod(network.input_shape) - features)])
    with backend.session():
        ours = Forward(network, backend, weights)(padded)[:, : parent.outputs]
        theirs = Forward(parent, backend, parent_weights)(x)
    return bool(np.allclose(ours, theirs, rtol=1e-3, atol=1e-4, equal_nan=True))


def grow(old: Mapping[str, Floats], fresh: Mapping[str, Floats]) -> dict[str, Floats] | None:
    """Each old array in the corner of its fresh one, or None if one doesn't fit.

    An old unit gives new inputs no weight, so that it computes what it did. A new unit starts fresh.
    """
    if old.keys() != fresh.keys():
        return None
    grown = {}
    for key, array in old.items():
        grown[key] = np.array(fresh[key])
        if array.ndim != grown[key].ndim or np.greater(array.shape, grown[key].shape).any():
            return None
        corner = tuple(map(slice, array.shape))
        grown[key][corner[:1]] = 0
        grown[key][corner] = array
    return grown


def _shapes(network: Network) -> dict[str, tuple[int, ...]]:
    return {key: entry.shape for entry in network.entries for key in entry.keys}
