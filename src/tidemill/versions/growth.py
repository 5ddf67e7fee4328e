"""Going on from a parent version, whose net may have gained inputs or classes since."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tidemill.graph.network import Network
from tidemill.graph.objective import Forward
from tidemill.versions.snapshot import Floats, Snapshot
from tidemill_kernels import Backend

_PROBE_ROWS = 8


def same_architecture(network: Network, parent: Snapshot) -> bool:
    """Whether a net of the parent's inputs and outputs computes what the parent's does from the same weights."""
    arrays = parent.network.unpack(parent.weights)
    if _shapes(network.unpack(np.zeros(network.size, np.float32))) != _shapes(arrays):
        return False
    return keeps_outputs(network, network.pack(arrays), parent)


def keeps_outputs(network: Network, weights: Floats, parent: Snapshot) -> bool:
    """Whether the parent's outputs come out as they did while any new inputs are zero.

    They don't where new inputs land in the middle of a layer's, as behind a skip connection.
    """
    backend, features = Backend(), parent.schema.features
    x = np.random.default_rng(0).standard_normal((_PROBE_ROWS, features), np.float32)
    padded = np.pad(x, [(0, 0), (0, math.prod(network.input_shape) - features)])
    with backend.session():
        ours = Forward(network, backend, weights)(padded)[:, : parent.network.outputs]
        theirs = Forward(parent.network, backend, parent.weights)(x)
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


def _shapes(arrays: Mapping[str, Floats]) -> dict[str, tuple[int, ...]]:
    return {key: array.shape for key, array in arrays.items()}
