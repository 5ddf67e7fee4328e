"""What a step does to an image depends on its noise and on the image's position in the batch, and on nothing else."""

import numpy as np
import pytest

import tidemill_kernels
from tests.graph.running import SQUARED
from tests.kernels.conftest import BACKENDS
from tidemill import nn
from tidemill.graph.objective import Gradient
from tidemill_kernels import Augmentation

SHAPE, ROWS = (1, 20, 20), 1800


def seen(backend, noise, rows):
    """How often a lone bright pixel landed on each place, with every other row of the batch counting twice."""
    network = nn.trace(nn.Sequential(nn.Flatten(), nn.Linear(400, 1, bias=False)), SHAPE)
    x = np.zeros((ROWS, *SHAPE), np.float32)
    x[:, 0, 7, 3] = 1
    y = np.empty((ROWS, 1), np.float32)
    y[rows, 0] = -0.5 * (1 + np.arange(ROWS) % 2)
    weights, out = backend.upload(np.zeros(400, np.float32)), backend.empty((401,))
    gradient = Gradient(network, SQUARED, backend, weights, augmentation=Augmentation(SHAPE, 1, True))
    with backend.session():
        gradient(*map(backend.upload, (x.reshape(ROWS, -1), y, rows.astype(np.int32))), noise, out)
    return backend.download(out)[:400].reshape(20, 20)


@pytest.mark.parametrize("name", BACKENDS)
def test_every_back_end_draws_the_same_moves_and_each_about_equally_often(name):
    reference, in_order = tidemill_kernels.load("cpu", "reference"), np.arange(ROWS)
    counts = seen(BACKENDS[name](), 2**63 + 5, in_order[::-1])
    np.testing.assert_array_equal(counts, seen(reference, 2**63 + 5, in_order))
    assert (counts != seen(reference, 2**63 + 6, in_order)).any()
    reached = counts[6:9, [2, 3, 4, 15, 16, 17]]
    assert reached.sum() == counts.sum() == 1.5 * ROWS
    # Four deviations, for a hundred rows that count once or twice.
    np.testing.assert_allclose(reached, 150, atol=4 * np.sqrt(100 * 2.5))
