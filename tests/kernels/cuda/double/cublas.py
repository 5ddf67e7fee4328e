"""What Tidemill calls of `nvmath.bindings.cublas`: bare addresses, and matrices stored by columns."""

import ctypes
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tests.kernels.cuda.double import memory, streams


class cuBLASError(Exception):
    pass


class Operation(IntEnum):
    N = 0
    T = 1


class Math(IntEnum):
    DEFAULT_MATH = 0
    TF32_TENSOR_OP_MATH = 3


@dataclass
class _Handle:
    stream: int = 0
    workspace: int | None = None
    mode: int = Math.DEFAULT_MATH


_handles = []


def create():
    streams.get_current_stream().refuse_in_capture("creating a cuBLAS handle")
    _handles.append(_Handle())
    return len(_handles) - 1


def get_version(handle):
    return 0


def set_math_mode(handle, mode):
    _handles[handle].mode = Math(mode)


def set_stream(handle, stream_id):
    _handles[handle].stream, _handles[handle].workspace = stream_id, None


def set_workspace(handle, workspace, workspace_size_in_bytes):
    assert workspace % 256 == 0 and workspace_size_in_bytes <= len(memory.by_address[workspace].bytes)
    _handles[handle].workspace = workspace


def sgemm(handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    """`c = alpha * op(a) @ op(b) + beta * c`, where `c` is (m, n) and is not read if `beta` is 0."""
    state = _handles[handle]
    stream, memories = streams.by_pointer[state.stream], [memory.by_address[each] for each in (a, b, c)]
    assert stream is streams.get_current_stream(), (
        "the product would be left out of the graph, or out of order"
    )
    if state.workspace is None:
        stream.refuse_in_capture("cuBLAS allocating a workspace")
    else:
        memories.append(memory.by_address[state.workspace])
    left = _matrix(a, m, k, lda) if transa == Operation.N else _matrix(a, k, m, lda).T
    right = _matrix(b, k, n, ldb) if transb == Operation.N else _matrix(b, n, k, ldb).T
    result = _matrix(c, m, n, ldc)
    assert not np.may_share_memory(result, left) and not np.may_share_memory(result, right)
    scale, kept = (ctypes.c_float.from_address(factor).value for factor in (alpha, beta))
    rounded = _tf32 if state.mode == Math.TF32_TENSOR_OP_MATH else np.asarray

    def work(replayed):
        result[...] = scale * (rounded(left) @ rounded(right)) + (kept * result if kept else 0)

    stream.submit(work, memories)


def _matrix(address, rows, columns, leading):
    """NumPy refuses a matrix that reaches outside its allocation."""
    assert leading >= max(1, rows), "CUBLAS_STATUS_INVALID_VALUE"
    block = memory.by_address[address].bytes
    return np.ndarray((rows, columns), np.float32, block, address - block.ctypes.data, (4, 4 * leading))


def _tf32(matrix):
    """Ten bits of mantissa."""
    return ((matrix.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
