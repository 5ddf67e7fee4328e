"""The back ends that the parity suite runs on."""

import pytest

import tidemill_kernels
from tests.kernels.cuda.backends import GPU_BACKENDS

BACKENDS = {
    "reference": lambda: tidemill_kernels.load("cpu", "reference"),
    "cpu": lambda: tidemill_kernels.load("cpu", "fused"),
    **GPU_BACKENDS,
}


@pytest.fixture(params=BACKENDS)
def backend(request):
    chosen = BACKENDS[request.param]()
    with chosen.session():
        yield chosen
