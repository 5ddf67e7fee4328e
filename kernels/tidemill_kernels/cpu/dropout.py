"""The reference's dropout masks, hashed on the fly for a tile of rows."""

import numpy as np

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.matrices import row_stride
from tidemill_kernels.cpu.native.compiler import Floats, Words
from tidemill_kernels.cpu.native.programs import Program, loop
from tidemill_kernels.reference.dropout import FIRST_MIX, GOLDEN, SECOND_MIX, first_counter, threshold
from tidemill_kernels.specs import Array, Call


@loop
def _drop(
    x: Floats,
    out: Floats,
    stride: int,
    rows: int,
    width: int,
    noise: Words,
    first: int,
    least: int,
    scale: Floats,
) -> None:
    seed, factor = noise[0], scale[0]
    for i in range(rows):
        for j in range(width):
            bits = np.uint64(first + i * width + j) * GOLDEN + seed
            bits = (bits ^ (bits >> np.uint64(30))) * FIRST_MIX
            bits = (bits ^ (bits >> np.uint64(27))) * SECOND_MIX
            kept = bits >> np.uint64(32) >= np.uint64(least)
            out[i * stride + j] = x[i * stride + j] * (factor if kept else np.float32(0))


def drop(x: Array, rate: float, noise: Array, stream: int, first_row: int, out: Array) -> Program:
    """Dropout of the rows of a batch that begin at `first_row`. `x` and `out` are laid out alike."""
    first = first_counter(stream) + first_row * x.shape[1]
    scale = np.array([1 / (1 - rate)], np.float32)
    return _drop(x, out, row_stride(x), *x.shape, noise, first, threshold(rate), scale)


def dropout(backend: Backend, x: Array, rate: float, noise: Array, stream: int, out: Array) -> Call:
    return drop(x.reshape(1, out.size), rate, noise, stream, 0, out.reshape(1, out.size))
