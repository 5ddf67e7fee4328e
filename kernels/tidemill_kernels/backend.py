"""The set of kernels, with the reference as its defaults. A fused back end overrides what it does better.

A kernel is a factory: it takes its buffers once, inputs before outputs, and returns a `Call` without
arguments that overwrites the outputs from whatever the inputs hold by then. `add` acts at once.
Loops and products take any views of any dtype. Other kernels take C-contiguous arrays, and if they are fused,
float32 alone. No output may overlap another buffer.
"""

from __future__ import annotations

import copy
import math
import platform
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import ThreadpoolController

from tidemill_kernels.reference import batches, convolution, loops, pooling, tables, updates
from tidemill_kernels.specs import Array, Call, Precision, Rule
from tidemill_kernels.workspace import Workspace

if TYPE_CHECKING:
    from tidemill_kernels.cuda.tape import Tape

CACHE_LINE = 64


def aligned(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised host array that starts on a cache line, with a line to spare after its end."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(size + 2 * CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size].view(dtype).reshape(shape)


class _SharedLimit:
    """BLAS's number of threads is the process's. So the first session lowers it, and the last to end puts it back."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0

    @contextmanager
    def held(self, libraries: Any) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit = libraries.limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()


_one_blas_thread = _SharedLimit()


class Backend:
    """The reference kernels on NumPy."""

    xp: Any = np
    device = "cpu"
    precision: Precision = "float32"

    lanes = 1
    """The floats that one instruction works on, where it pays to lay arrays out for that."""
    tile_floats: int | None = None
    """How many floats a tile of rows should take in all, to stay in the cache. None asks for no tiles."""
    workspace: Workspace | None = None

    loop = loops.loop
    product = loops.product
    matmul = loops.matmul
    gather = batches.gather
    gather_images = batches.gather_images
    conv = convolution.conv
    conv_relu_pool = convolution.conv_relu_pool
    conv_input_gradient = convolution.conv_input_gradient
    conv_weight_gradient = convolution.conv_weight_gradient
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

    def spaced(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """Like `empty`, for loops and products alone: there may be gaps between rows, if that is faster."""
        return self.empty(shape, dtype)

    def using(self, workspace: Workspace) -> Self:
        """This back end, for binding one kernel whose scratch memory lies in `workspace`."""
        view = copy.copy(self)
        view.workspace = workspace
        return view

    def scratch(
        self, label: Hashable, shape: Sequence[int], dtype: DTypeLike = np.float32, *, spaced: bool = False
    ) -> Array:
        """Memory for the kernel being bound. The same label and shape give the same array again."""
        arrays, key = {} if self.workspace is None else self.workspace.arrays, (label, *shape)
        if key not in arrays:
            arrays[key] = (self.spaced if spaced else self.empty)(shape, dtype)
        return arrays[key]

    def is_steady(self, operand: Array) -> bool:
        """Whether every tile brings this same operand."""
        return self.workspace is not None and any(operand is array for array in self.workspace.steady)

    def is_due(self, label: Hashable, operand: Array) -> bool:
        """Whether the kernel has to make its copy of `operand` now, as no earlier tile has made it."""
        if self.workspace is None or not self.is_steady(operand):
            return True
        is_new = label not in self.workspace.prepared
        self.workspace.prepared.add(label)
        return is_new

    def upload(self, array: NDArray[Any]) -> Array:
        """A copy of a host array on the device."""
        result = self.empty(array.shape, array.dtype)
        result[...] = array
        return result

    def mark(self) -> Any:
        """Stands for the end of the work that has been launched so far."""

    def fill(self, target: Array, array: NDArray[Any], after: Any = None) -> None:
        """Copy a host array into part of a device array. Any thread may call this, beside a session.

        It waits for the work launched so far, or only for that before the `mark` that it comes `after`.
        """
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
        """Like `sequence`, for a whole step: a device may record the calls once and replay them."""
        return self.sequence(calls)

    def tape(self, shards: int, rules: Sequence[Rule]) -> Tape | None:
        """On a device that gains by it, the means to run many steps with one launch."""
        return None

    @contextmanager
    def session(self) -> Iterator[None]:
        """Set the calling thread up for a run of steps. Overflow is silent, since the loss reports it."""
        with _one_blas_thread.held(self._blas), np.errstate(all="ignore"):
            yield
