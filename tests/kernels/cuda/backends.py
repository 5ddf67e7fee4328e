"""The GPU back ends to test: always on the host double, and on a real GPU where there is one."""

from functools import partial

import tidemill_kernels
from tests.kernels.cuda import double

LOADERS = {"double": double.load}
if tidemill_kernels.gpu_count():
    LOADERS["real_gpu"] = partial(tidemill_kernels.load, "cuda")

GPU_BACKENDS = {
    f"{name}-{kernels}": partial(load, kernels)
    for name, load in LOADERS.items()
    for kernels in ("fused", "reference")
}
