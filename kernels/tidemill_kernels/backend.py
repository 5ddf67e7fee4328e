"""The set of kernels, with the reference as its defaults. A fused back end overrides what it does better.

A kernel is a factory: it takes its buffers once, inputs before outputs, and returns a `Call` without
arguments that overwrites the outputs from whatever the inputs hold by then. `add` and `update` act at once.
Buffers are C-contiguous and do not overlap. Fused kernels take float32; the reference also takes float64.
"""

import math
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import ThreadpoolController

from tidemill_kernels.reference import (
    activations,
    batches,
    convolution,
    losses,
    pooling,
    tables,
    updates,
)
from tidemill_kernels.reference import dense as dense_layers
from tidemill_kernels.reference import dropout as masks
from tidemill_kernels.specs import Array, Call

CACHE_LINE = 64


def aligned(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised host array that starts on a cache line, with a line to spare after its end."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + 2 * CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size].view(dtype).reshape(shape)


class Backend:
    """The reference kernels on NumPy."""

    xp: Any = np
    device = "cpu"

    gather = batches.gather
    gather_images = batches.gather_images
    activate = activations.activate
    activate_backward = activations.activate_backward
    dropout = masks.dropout
    loss = losses.loss
    matmul = dense_layers.matmul
    dense = dense_layers.dense
    dense_backward = dense_layers.dense_backward
    dense_chain = dense_layers.dense_chain
    conv = convolution.conv
    conv_backward = convolution.conv_backward
    conv_relu_pool = convolution.conv_relu_pool
    conv_relu_pool_backward = convolution.conv_relu_pool_backward
    max_pool = pooling.max_pool
    max_pool_backward = pooling.max_pool_backward
    average_pool = pooling.average_pool
    average_pool_backward = pooling.average_pool_backward
    add = updates.add
    update = updates.update
    lookup = tables.lookup
    add_rows = tables.add_rows
    merge_rows = tables.merge_rows
    take_rows = tables.take_rows
    put_rows = tables.put_rows

    @property
    def description(self) -> str:
        """The kind of processor and the libraries' versions. Equal descriptions mean equal bits."""
        blas = sorted(
            f"{library['internal_api']} {library['version']} {library.get('architecture', '')}".strip()
            for library in self._blas.info()
            if "scipy.libs" not in library["filepath"]
        )
        simd = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
        return ", ".join([platform.machine(), " ".join(["NumPy", np.__version__, *simd]), *blas])

    @cached_property
    def _blas(self) -> Any:
        # Finding the loaded libraries takes milliseconds, too long to repeat for every leg.
        return ThreadpoolController().select(user_api="blas")

    def empty(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """An uninitialised device array. It starts on a cache line, which affects speed only."""
        return aligned(shape, dtype)

    def upload(self, array: NDArray[Any]) -> Array:
        """A copy of a host array on the device."""
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def fill(self, target: Array, array: NDArray[Any]) -> None:
        """Copy a host array into part of a device array. Any thread may call this, beside a session."""
        target[...] = array

    def download(self, array: Array) -> NDArray[Any]:
        """A copy of a device array on the host."""
        return np.array(array)

    def sequence(self, calls: Sequence[Call]) -> Call:
        """One call that makes `calls` in order."""
        steps = tuple(calls)

        def call() -> None:
            for step in steps:
                step()

        return steps[0] if len(steps) == 1 else call

    def capture(self, calls: Sequence[Call]) -> Call:
        """Like `sequence`, for a whole plan: a device may record the calls once and replay them."""
        return self.sequence(calls)

    @contextmanager
    def session(self) -> Iterator[None]:
        """Set the calling thread up for a run of steps. Overflow is silent, since the loss reports it."""
        with self._blas.limit(limits=1), np.errstate(all="ignore"):
            yield
