"""Gathering images, each shifted and perhaps mirrored on its way into the batch."""

import math

import numpy as np

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.native.compiler import Floats, Ints
from tidemill_kernels.cpu.native.programs import loop
from tidemill_kernels.specs import Array, Augmentation, Call


@loop
def _gather_images(
    source: Floats,
    available: int,
    rows: Ints,
    draws: Ints,
    count: int,
    channels: int,
    height: int,
    width: int,
    shift: int,
    mirror: int,
    out: Floats,
) -> None:
    span, lines = 2 * shift + 1, channels * height
    for i in range(count):
        first, step, down = draws[i] % span - shift, 1, draws[i] // span % span - shift
        if mirror and draws[i] // (span * span) % 2:
            first, step = first + width - 1, -1
        exists = 0 <= rows[i] < available
        for line in range(lines):
            y, there = line % height, out + (i * lines + line) * width
            here = source + (rows[i] * lines + line - y + min(max(y + down, 0), height - 1)) * width
            for x in range(width):
                there[x] = here[min(max(first + step * x, 0), width - 1)] if exists else np.float32(np.nan)


def gather_images(
    backend: Backend, source: Array, rows: Array, draws: Array, augmentation: Augmentation, out: Array
) -> Call:
    """A row that does not exist comes out as NaN."""
    shape, values = augmentation.shape, math.prod(augmentation.shape)
    if source.shape[1:] != (values,) or out.shape != (len(rows), values) or draws.shape != rows.shape:
        raise ValueError(f"{len(rows)} rows of {source.shape}, as images of {shape}, do not fill {out.shape}")
    return _gather_images(
        source, len(source), rows, draws, len(rows), *shape, augmentation.shift, augmentation.mirror, out
    )
