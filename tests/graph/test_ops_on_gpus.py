"""Every op can be recorded in a CUDA graph, and gives the CPU's gradient when that is replayed."""

import numpy as np
import pytest

import tidemill_kernels
from tests.graph.cases import CASES, Around
from tests.graph.running import SQUARED, flat_rows
from tests.kernels.cuda.backends import LOADERS
from tidemill import nn
from tidemill.graph.objective import Gradient


def third_gradient(case, backend):
    """The first call runs plainly and the second records, so only the third is a pure replay."""
    module, x = Around(case), flat_rows(case.arrays()[0])
    network = nn.trace(module, case.shapes[0][1:])
    with backend.session():
        gradient = Gradient(network, SQUARED, backend, backend.upload(network.pack(module.state_dict())))
        samples = backend.upload(x), backend.upload(np.ones((len(x), network.outputs), np.float32))
        out = backend.empty((network.size + 1,))
        for step in range(3):
            gradient(*samples, backend.upload(np.arange(step, step + 3, dtype=np.int32)), step, out)
        return backend.download(out)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("gpu", LOADERS)
def test_a_replayed_plan_gives_the_cpus_gradient(gpu, name):
    expected = third_gradient(CASES[name], tidemill_kernels.load("cpu", "reference"))
    found = third_gradient(CASES[name], LOADERS[gpu]("fused"))
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
