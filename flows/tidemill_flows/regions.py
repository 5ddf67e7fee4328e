"""The three-region data of the demo: points in a square that holds two discs, with one-hot labels."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_DISCS = (((0.62, 0.58), 0.45), ((-0.66, -0.6), 0.43))


def regions_of(points: NDArray[np.float64]) -> NDArray[np.int64]:
    """1 or 2 inside a disc, and 0 outside both."""
    inside = [np.hypot(*(points - centre).T) <= radius for centre, radius in _DISCS]
    return np.select(inside, [1, 2], 0)


def write_regions(path: Path, rows: int, seed: int) -> None:
    points = np.random.default_rng(seed).uniform(-1, 1, (rows, 2)).round(6)
    np.savetxt(path, np.hstack([points, np.eye(3)[regions_of(points)]]), "%10f,%10f,%1d,%1d,%1d")
