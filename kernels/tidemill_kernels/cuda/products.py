"""Matrix products, by calling cuBLAS directly: CuPy's own refuse to run while a graph is being captured."""

import threading
from typing import Any

import numpy as np

from tidemill_kernels.cuda.device import explained
from tidemill_kernels.cuda.launches import address
from tidemill_kernels.specs import Array, Call

WORKSPACE_BYTES = 32 << 20

# cuBLAS reads its two factors from host memory, during the call.
_FACTORS = np.array([0, 1], np.float32)
ZERO, ONE = _FACTORS[0:].ctypes.data, _FACTORS[1:].ctypes.data


class Products:
    """A cuBLAS handle. With a workspace of ours it allocates nothing in a graph, and repeats its bits."""

    def __init__(self, cupy: Any, cublas: Any, tf32: bool) -> None:
        self._cupy, self._cublas = cupy, cublas
        self._workspace = cupy.empty((WORKSPACE_BYTES,), np.uint8)
        self._handle = cublas.create()
        self._using = threading.Lock()
        cublas.set_math_mode(
            self._handle, cublas.Math.TF32_TENSOR_OP_MATH if tf32 else cublas.Math.DEFAULT_MATH
        )
        self.description = f"cuBLAS {cublas.get_version(self._handle)}{' with TF32' if tf32 else ''}"

    def bind(self, a: Array, b: Array, out: Array, *, adding: bool = False) -> Call:
        """`out = a @ b`, or `out += a @ b`. Either input may be the `.T` of a contiguous matrix."""
        (rows, depth), columns = a.shape, b.shape[1]
        if (len(b), out.shape) != (depth, (rows, columns)):
            raise ValueError(f"{a.shape} @ {b.shape} does not give {out.shape}.")
        cublas, handle = self._cublas, self._handle

        def call() -> None:
            # cuBLAS counts by columns, so it sees every matrix transposed: ask it for out.T = b.T @ a.T.
            (b_turn, *b_place), (a_turn, *a_place) = self._operand(b), self._operand(a)
            product = (b_turn, a_turn, columns, rows, depth, ONE, *b_place, *a_place)
            with self._using, explained(self._cupy, cublas.cuBLASError):
                # Setting the stream makes cuBLAS forget the workspace.
                cublas.set_stream(handle, self._cupy.cuda.get_current_stream().ptr)
                cublas.set_workspace(handle, self._workspace.data.ptr, WORKSPACE_BYTES)
                cublas.sgemm(handle, *product, ONE if adding else ZERO, address(out), columns)

        return call

    def _operand(self, matrix: Array) -> tuple[int, int, int]:
        """Whether cuBLAS must transpose a matrix, where it starts, and the length of its stored rows."""
        if matrix.flags.c_contiguous:
            return self._cublas.Operation.N, address(matrix), matrix.shape[1]
        return self._cublas.Operation.T, address(matrix.T), matrix.shape[0]
