"""Convolutions as matrix products that read the patches where they lie in the image, a few images at a time."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tidemill_kernels.backend import Backend, aligned
from tidemill_kernels.cpu import activations
from tidemill_kernels.cpu.copies import clear, transpose
from tidemill_kernels.cpu.dense import affine
from tidemill_kernels.cpu.images.canvas import Canvas, image_tiles
from tidemill_kernels.cpu.images.pooling import largest, reward
from tidemill_kernels.cpu.images.sparse import Winners
from tidemill_kernels.cpu.matrices import matrix
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, program
from tidemill_kernels.cpu.products import Panels, column_sums, multiply, packed, parameter_gradients
from tidemill_kernels.specs import Activation, Array, Pair, Stencil

SPARSE_RUN = 2 * LANES
"""With shorter rows in a patch, sorting out the winners costs more than multiplying the zeros."""


def _rows(batch: Array) -> Array:
    """A contiguous array with one row for each position."""
    return batch.reshape(-1, batch.shape[-1])


def _runs(patches: Array) -> Array:
    """Merge the last two axes, across the filter and through the channels, which are contiguous."""
    run = patches.shape[-2] * patches.shape[-1]
    return as_strided(patches, (*patches.shape[:-2], run), (*patches.strides[:-2], patches.itemsize))


def _pooled(patches: Array, pool: Pair) -> Array:
    """(n, down, across, ...) -> (n, pools down, pools across, pool height, pool width, ...)."""
    (count, down, across, *rest), (image, row, column, *strides) = patches.shape, patches.strides
    return as_strided(
        patches,
        (count, down // pool[0], across // pool[1], *pool, *rest),
        (image, row * pool[0], column * pool[1], row, column, *strides),
    )


class _Gradients:
    """The gradients of a convolution, gathered from one tile after another of at most `most` images."""

    def __init__(
        self,
        x: Array,
        weight: Array,
        window: Stencil,
        pool: Pair,
        most: int,
        d_x: Array | None,
        d_weight: Array,
    ) -> None:
        self.weight, self.d_weight, self.pool, self.count = weight, d_weight, pool, len(x)
        self.canvas = Canvas(x, window, most)
        self.d_canvas = None if d_x is None else Canvas(d_x, window, most)
        self.unpooled_shape = (*self.patches(self.canvas, slice(0, most)).shape[:5], weight.shape[3])

    def patches(self, canvas: Canvas, tile: slice) -> Array:
        return _runs(_pooled(canvas.cells(tile), self.pool))


class _EveryCell(_Gradients):
    """By full products."""

    @cached_property
    def _backwards(self) -> list[Panels]:
        return [packed(_rows(row).T) for row in self.weight]

    @cached_property
    def _unpooled(self) -> Array:
        return aligned(self.unpooled_shape, np.float32)

    def add(self, tile: slice, d_z: Array) -> Iterator[Program]:
        yield from self.canvas.fetch(tile)
        patches = matrix(self.patches(self.canvas, tile), column_axes=2)
        yield parameter_gradients(patches, _rows(d_z), _rows(self.d_weight), None, first=tile.start == 0)
        if self.d_canvas is not None:
            yield self.d_canvas.clear(tile)
            d_patches = self.patches(self.d_canvas, tile)
            for row, panels in enumerate(self._backwards):
                if tile.start == 0:
                    yield panels.refresh
                yield multiply(_rows(d_z), panels, d_patches[..., row, :], "add")
            yield from self.d_canvas.deliver(tile)

    def add_pooled(self, tile: slice, d_pooled: Array, winners: Array) -> Iterator[Program]:
        d_z = self._unpooled[: len(winners)]
        yield reward(d_z, d_pooled, winners, added=False)
        yield from self.add(tile, d_z)


class _WinnersOnly(_Gradients):
    """By lists of the pools' winners, for which each filter has to lie in one piece."""

    @cached_property
    def _scratch(self) -> tuple[Winners, Array, Array]:
        height, width, channels, count = self.weight.shape
        filters, d_filters = (aligned((count, height, width * channels), np.float32) for _ in range(2))
        return Winners(math.prod(self.unpooled_shape)), filters, d_filters

    def add_pooled(self, tile: slice, d_pooled: Array, winners: Array) -> Iterator[Program]:
        lists, filters, d_filters = self._scratch
        if tile.start == 0:
            yield clear(d_filters)
        yield from self.canvas.fetch(tile)
        yield lists.add_to_filters(d_pooled, winners, self.patches(self.canvas, tile), d_filters)
        if tile.stop == self.count:
            yield transpose(d_filters.reshape(len(filters), -1), _rows(self.d_weight))
        if self.d_canvas is not None:
            if tile.start == 0:
                yield transpose(_rows(self.weight), filters.reshape(len(filters), -1))
            yield self.d_canvas.clear(tile)
            yield lists.add_to_patches(d_pooled, winners, filters, self.patches(self.d_canvas, tile))
            yield from self.d_canvas.deliver(tile)


@program
def conv(
    backend: Backend,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Stencil,
    activation: Activation,
    out: Array,
) -> Iterator[Program]:
    batch = image_tiles(x, out)
    canvas, panels = Canvas(x, window, batch[0].stop), packed(_rows(weight))
    yield panels.refresh
    for tile in batch:
        yield from canvas.fetch(tile)
        yield affine(matrix(canvas.cells(tile), column_axes=3), panels, bias, activation, _rows(out[tile]))


@program
def conv_backward(
    backend: Backend,
    x: Array,
    weight: Array,
    window: Stencil,
    activation: Activation,
    out: Array,
    d_out: Array,
    d_x: Array | None,
    d_weight: Array,
    d_bias: Array | None,
) -> Iterator[Program]:
    batch = image_tiles(x, out)
    gradients = _EveryCell(x, weight, window, (1, 1), batch[0].stop, d_x, d_weight)
    room = backend.empty(out[batch[0]].shape)
    for tile in batch:
        d_z = room[: tile.stop - tile.start]
        yield _through_activation(activation, out, d_out, tile, d_z, d_bias)
        yield from gradients.add(tile, d_z)


@program
def _through_activation(
    activation: Activation, out: Array, d_out: Array, tile: slice, d_z: Array, d_bias: Array | None
) -> Iterator[Program]:
    yield activations.undo(
        activation, out[tile].reshape(1, -1), d_out[tile].reshape(1, -1), d_z.reshape(1, -1)
    )
    if d_bias is not None:
        yield column_sums(_rows(d_z), d_bias, first=tile.start == 0)


@program
def conv_relu_pool(
    backend: Backend,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Stencil,
    pool: Pair,
    out: Array,
    winners: Array,
) -> Iterator[Program]:
    batch = image_tiles(x, floats=out[0].size * math.prod(pool))
    canvas, panels = Canvas(x, window, batch[0].stop), packed(_rows(weight))
    room = backend.empty((batch[0].stop, *out.shape[1:3], *pool, out.shape[3]))
    yield panels.refresh
    for tile in batch:
        z = room[: tile.stop - tile.start]
        yield from canvas.fetch(tile)
        yield multiply(
            matrix(_pooled(canvas.cells(tile), pool), column_axes=3), panels, _rows(z), "relu", bias
        )
        yield largest(z, out[tile], winners[tile])


@program
def conv_relu_pool_backward(
    backend: Backend,
    x: Array,
    weight: Array,
    window: Stencil,
    pool: Pair,
    out: Array,
    winners: Array,
    d_out: Array,
    d_x: Array | None,
    d_weight: Array,
    d_bias: Array | None,
) -> Iterator[Program]:
    batch = image_tiles(x, floats=out[0].size * math.prod(pool))
    most = batch[0].stop
    room = backend.empty(out[:most].shape)
    way = _EveryCell if weight.shape[1] * weight.shape[2] < SPARSE_RUN else _WinnersOnly
    gradients = way(x, weight, window, pool, most, d_x, d_weight)
    for tile in batch:
        d_pooled = room[: tile.stop - tile.start]
        yield _through_activation("relu", out, d_out, tile, d_pooled, d_bias)
        yield from gradients.add_pooled(tile, d_pooled, winners[tile])
