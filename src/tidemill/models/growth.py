"""Carrying a parent version's weights over to a net that may have gained inputs or classes."""

import math

import numpy as np

from tidemill.graph.compiler.layout import stored
from tidemill.graph.network import Floats, Network
from tidemill.graph.objective import Forward
from tidemill_kernels import Backend

_PROBE_ROWS = 8


def same_architecture(network: Network, parent: Network, weights: Floats) -> bool:
    """Whether a net of the parent's inputs and outputs computes what the parent does from its weights."""
    if network == parent:
        return True
    if _shapes(network) != _shapes(parent):
        return False
    return keeps_outputs(network, network.pack(parent.unpack(weights)), parent, weights)


def keeps_outputs(network: Network, weights: Floats, parent: Network, parent_weights: Floats) -> bool:
    """Whether the parent's outputs come out as they did while any new inputs are zero.

    They don't where new inputs land in the middle of a layer's, as behind a skip connection.
    """
    backend, numbers = Backend(), math.prod(parent.input_shape) - parent.codes
    x = np.random.default_rng(0).standard_normal((_PROBE_ROWS, numbers), np.float32)
    rows = [np.pad(x, [(0, 0), (0, math.prod(each.input_shape) - numbers)]) for each in (network, parent)]
    with backend.session():
        ours = Forward(network, backend, weights)(rows[0])[:, : parent.outputs]
        theirs = Forward(parent, backend, parent_weights)(rows[1])
    return bool(np.allclose(ours, theirs, rtol=1e-3, atol=1e-4, equal_nan=True))


def grow(parent: Network, old: Floats, network: Network, fresh: Floats) -> Floats | None:
    """Each of the parent's arrays in the corner of its fresh one, or None if one doesn't fit.

    An old unit gives new inputs no weight, so that it computes what it did. A new unit starts fresh.
    """
    if network == parent:
        return old
    if _shapes(parent).keys() != _shapes(network).keys():
        return None
    places = {key: place for place in parent.placements for key in place.keys}
    grown = np.empty_like(fresh)
    for place in network.placements:
        array, target = places[place.keys[0]].copied(old), place.copied(fresh)
        if array.ndim != target.ndim or np.greater(array.shape, target.shape).any():
            return None
        corner = tuple(map(slice, array.shape))
        target[tuple(slice(None) if n in place.input_axes else part for n, part in enumerate(corner))] = 0
        target[corner] = array
        place.within(grown)[...] = stored(target, place.moves)
    return grown


def _shapes(network: Network) -> dict[str, tuple[int, ...]]:
    return {key: place.shape for place in network.placements for key in place.keys}
