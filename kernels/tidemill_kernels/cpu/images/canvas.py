"""Windows over a tile of NHWC images as views, and the border that padding needs."""

import math
from collections.abc import Iterator

from numpy.lib.stride_tricks import sliding_window_view

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.loops import copy, fill
from tidemill_kernels.cpu.matrices import tiles
from tidemill_kernels.cpu.native.programs import Program
from tidemill_kernels.specs import Array, Stencil

TILE_FLOATS = 16_384


def image_tiles(*batches: Array, floats: int = 0) -> list[slice]:
    """Runs of images that stay in the cache, judged by the largest image of `batches` or by `floats`."""
    largest = max(floats, *(math.prod(batch.shape[1:]) for batch in batches))
    return list(tiles(len(batches[0]), TILE_FLOATS // largest))


def cells(images: Array, window: Stencil) -> Array:
    """The view (n, down, across, window height, window width, channels) of images already padded."""
    windows = sliding_window_view(images, window.size, axis=(1, 2))
    return windows[:, :: window.stride[0], :: window.stride[1]].transpose(0, 1, 2, 4, 5, 3)


class Canvas:
    """Stands in for tiles of `batch` as if they had the window's padding. Without padding it costs nothing."""

    def __init__(
        self, backend: Backend, label: str, batch: Array, window: Stencil, most: int, border: float = 0.0
    ) -> None:
        _, height, width, channels = batch.shape
        top, left = window.padding
        self._batch, self._window, self._padded = batch, window, any(window.padding)
        if self._padded:
            self._room = backend.scratch(label, (most, height + 2 * top, width + 2 * left, channels))
            self._room[...] = border
            self._inside = self._room[:, top : top + height, left : left + width]

    def _images(self, tile: slice) -> Array:
        return self._room[: tile.stop - tile.start] if self._padded else self._batch[tile]

    def cells(self, tile: slice) -> Array:
        return cells(self._images(tile), self._window)

    def fetch(self, tile: slice) -> Iterator[Program]:
        """Come before reading the cells."""
        if self._padded:
            yield copy(self._batch[tile], self._inside[: tile.stop - tile.start])

    def clear(self, tile: slice) -> Program:
        """Come before adding to the cells."""
        return fill(0, self._images(tile))

    def deliver(self, tile: slice) -> Iterator[Program]:
        """Come after adding to the cells."""
        if self._padded:
            yield copy(self._inside[: tile.stop - tile.start], self._batch[tile])
