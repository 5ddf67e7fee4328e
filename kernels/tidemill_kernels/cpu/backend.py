"""The fused CPU back end. The reference's docstrings say what each kernel does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numba

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu import (
    activations,
    chains,
    copies,
    losses,
    tables,
    updates,
)
from tidemill_kernels.cpu import dense as dense_layers
from tidemill_kernels.cpu import dropout as masks
from tidemill_kernels.cpu.images import convolution, pooling
from tidemill_kernels.cpu.native import denormals, host
from tidemill_kernels.cpu.native.programs import Program, join
from tidemill_kernels.specs import Call


class FusedBackend(Backend):
    """Its calls are programs, so a whole plan joins into one."""

    gather = copies.gather
    gather_images = copies.gather_images
    activate = activations.activate
    activate_backward = activations.activate_backward
    dropout = masks.dropout
    loss = losses.loss
    matmul = dense_layers.matmul
    dense = dense_layers.dense
    dense_backward = dense_layers.dense_backward
    dense_chain = chains.dense_chain
    conv = convolution.conv
    conv_backward = convolution.conv_backward
    conv_relu_pool = convolution.conv_relu_pool
    conv_relu_pool_backward = convolution.conv_relu_pool_backward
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
