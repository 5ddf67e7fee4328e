"""The cells under a window that slides over NHWC images, and the way back from them."""

from collections.abc import Iterator
from typing import Any

from tidemill_kernels.specs import Array, Stencil


def unfold(xp: Any, x: Array, window: Stencil, fill: float = 0.0) -> Array:
    """(n, height, width, channels) -> (n, down, across, cells, channels), with `fill` as the padding."""
    padded, inside = _canvas(xp, x, window, fill)
    inside[...] = x
    return xp.stack(list(_cells(padded, window, *window.positions(*x.shape[1:3]))), axis=3)


def fold(xp: Any, d_cells: Array, window: Stencil, d_x: Array) -> None:
    """The gradient of `unfold`: add each cell to the pixel that it came from."""
    padded, inside = _canvas(xp, d_x, window, 0.0)
    for index, cell in enumerate(_cells(padded, window, *d_cells.shape[1:3])):
        cell += d_cells[:, :, :, index]
    d_x[...] = inside


def _canvas(xp: Any, x: Array, window: Stencil, fill: float) -> tuple[Array, Array]:
    count, height, width, channels = x.shape
    top, left = window.padding
    padded = xp.full((count, height + 2 * top, width + 2 * left, channels), fill, x.dtype)
    return padded, padded[:, top : top + height, left : left + width]


def _cells(padded: Array, window: Stencil, down: int, across: int) -> Iterator[Array]:
    for row in range(window.size[0]):
        for column in range(window.size[1]):
            yield padded[:, row :: window.stride[0], column :: window.stride[1]][:, :down, :across]
