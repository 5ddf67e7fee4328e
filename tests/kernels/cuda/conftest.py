import pytest

from tests.kernels.cuda.backends import LOADERS


@pytest.fixture(params=LOADERS)
def gpu(request):
    """The fused back end, on the host double and on a real GPU if there is one."""
    return LOADERS[request.param]("fused")
