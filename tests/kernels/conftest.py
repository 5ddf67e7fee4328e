"""The back ends that the parity suite runs on."""

import pytest

import tidemill_kernels

BACKENDS = {
    "reference": lambda: tidemill_kernels.load("cpu", "reference"),
    "cpu": lambda: tidemill_kernels.load("cpu", "fused"),
}


@pytest.fixture(params=BACKENDS)
def backend(request):
    chosen = BACKENDS[request.param]()
    with chosen.session():
        yield chosen
