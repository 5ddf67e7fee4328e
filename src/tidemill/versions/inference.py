"""A net's outputs for a program that may ask once or a million times.

Loading the fused kernels takes far longer than one prediction on NumPy, which in turn takes many times as long as
a compiled one. So the first calls run on NumPy, and compiling waits until the work shows that it will pay.
"""

import threading
from contextlib import AbstractContextManager

import numpy as np

import tidemill_kernels
from tidemill.graph.compiler.bound import PLAIN_CALLS
from tidemill.graph.network import Floats, Network
from tidemill.graph.objective import STANDARD_ROWS, Forward
from tidemill_kernels import Backend

# In the units of `Network.flops_per_row`. The default net does the first in 3,000 rows, and the second in 70,000.
_STEADY_WORK, _LARGE_CALL = 2e9, 5e10


class Inference:
    """Threads may share it. A given `backend` is kept for good.

    `in_bulk`, it compiles only the full block of rows, and fills up the last one.
    """

    def __init__(
        self, network: Network, weights: Floats, backend: Backend | None = None, in_bulk: bool = False
    ) -> None:
        self._network, self._weights, self._sizes = network, weights, () if in_bulk else STANDARD_ROWS
        self._is_settled, self._work = backend is not None, 0.0
        self._forward = self._on(backend or tidemill_kernels.load("cpu", "reference"))
        self._lock = threading.Lock()

    def __call__(self, x: Floats) -> Floats:
        if not self._is_settled:
            work = len(x) * self._network.flops_per_row
            if self._work >= _STEADY_WORK or work >= _LARGE_CALL:
                self._settle()
            self._work += max(work, _STEADY_WORK / PLAIN_CALLS)
        with self._session():
            return self._forward(x)

    def compile(self) -> None:
        """Do now whatever a later call would have to wait for."""
        self._settle()
        with self._session():
            self._forward.prepare()

    def _session(self) -> AbstractContextManager[object]:
        # A CPU's own would change the threads of the host program's BLAS, and take longer than a row does.
        backend = self._forward.backend
        return np.errstate(all="ignore") if backend.device == "cpu" else backend.session()

    def _settle(self) -> None:
        with self._lock:
            if not self._is_settled:
                self._forward, self._is_settled = self._on(tidemill_kernels.load("cpu", "fused")), True

    def _on(self, backend: Backend) -> Forward:
        return Forward(self._network, backend, backend.upload(self._weights), standard_sizes=self._sizes)
