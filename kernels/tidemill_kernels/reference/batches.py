"""Gathering a batch out of an arena of samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.specs import Array, Augmentation, Call

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend


def gather(backend: Backend, source: Array, rows: Array, out: Array) -> Call:
    """`out[i] = source[rows[i]]`, for float32 or int32 rows of any shape. `rows` is int32."""

    def call() -> None:
        out[...] = source[rows].reshape(out.shape)

    return call


def gather_images(
    backend: Backend, source: Array, rows: Array, draws: Array, augmentation: Augmentation, out: Array
) -> Call:
    """Like `gather`, of flat float32 images that are each varied by one of the int32 `draws`, none negative."""
    xp, shift, (channels, height, width) = backend.xp, augmentation.shift, augmentation.shape
    span = 2 * shift + 1
    planes, lines, columns = (backend.upload(np.arange(each)) for each in augmentation.shape)

    def call() -> None:
        draw = draws[:, None]
        mirrored = xp.where(draw // span**2 % (1 + augmentation.mirror) == 1, width - 1 - columns, columns)
        y = xp.minimum(xp.maximum(lines + draw // span % span - shift, 0), height - 1)
        x = xp.minimum(xp.maximum(mirrored + draw % span - shift, 0), width - 1)
        places = (planes[:, None, None] * height + y[:, None, :, None]) * width + x[:, None, None, :]
        out[...] = source[rows[:, None], places.reshape(len(rows), channels * height * width)]

    return call
