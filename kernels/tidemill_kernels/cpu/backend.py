"""The fused CPU back end. The reference's docstrings say what each kernel does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu import copies, loops, matrices, tables, updates
from tidemill_kernels.cpu.images import augmentation, convolution, pooling
from tidemill_kernels.cpu.native import denormals, host
from tidemill_kernels.cpu.native.programs import Program, join
from tidemill_kernels.cpu.products import planning
from tidemill_kernels.specs import Array, Call


class FusedBackend(Backend):
    """Its calls are programs, so a whole step joins into one."""

    lanes = host.LANES
    tile_floats = 1 << 17

    loop = loops.loop
    product = planning.product
    gather = copies.gather
    gather_images = augmentation.gather_images
    conv = convolution.conv
    conv_relu_pool = convolution.conv_relu_pool
    conv_input_gradient = convolution.conv_input_gradient
    conv_weight_gradient = convolution.conv_weight_gradient
    max_pool = pooling.max_pool
    max_pool_backward = pooling.max_pool_backward
    average_pool = pooling.average_pool
    average_pool_backward = pooling.average_pool_backward
    update = updates.update
    lookup = tables.lookup
    add_rows = tables.add_rows
    merge_rows = tables.merge_rows
    take_rows = tables.take_rows
    put_rows = tables.put_rows

    @property
    def description(self) -> str:
        unit = f"{host.LANES} lanes, {host.REGISTERS} registers{', FMA' if host.HAS_FMA else ''}"
        return f"{super().description}, Numba {numba.__version__} ({unit})"

    def spaced(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        return matrices.spaced(shape, dtype)

    def sequence(self, calls: Sequence[Call]) -> Call:
        merged: list[Call] = []
        for is_program, run in groupby(calls, lambda call: isinstance(call, Program)):
            neighbours: list[Any] = list(run)
            merged += [join(neighbours)] if is_program else neighbours
        return super().sequence(merged)

    @contextmanager
    def session(self) -> Iterator[None]:
        with super().session(), denormals.flushed():
            yield
