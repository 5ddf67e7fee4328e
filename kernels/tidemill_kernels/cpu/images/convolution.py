"""Convolutions as matrix products that read the patches where they lie in the image, a few images at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.copies import transpose
from tidemill_kernels.cpu.images.canvas import Canvas, image_tiles
from tidemill_kernels.cpu.images.pooling import largest, reward
from tidemill_kernels.cpu.images.sparse import Lists
from tidemill_kernels.cpu.loops import compiled, copy, fill
from tidemill_kernels.cpu.matrices import matrix
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, program
from tidemill_kernels.cpu.products.planning import multiply
from tidemill_kernels.cpu.products.tails import fits
from tidemill_kernels.loops import Loop, rectifying, storing
from tidemill_kernels.specs import Array, Call, Pair, Stencil, Winners
from tidemill_kernels.workspace import Workspace

SPARSE_RUN = 2 * LANES
"""With shorter rows in a patch, sorting out the winners costs more than multiplying the zeros."""


def _rows(batch: Array) -> Array:
    """A contiguous array with one row for each position."""
    return batch.reshape(-1, batch.shape[-1])


def _patches(canvas: Canvas, tile: slice, pool: Pair = (1, 1)) -> Array:
    """(n, pools down, pools across, pool height, pool width, filter height, one contiguous row of a patch)."""
    cells = canvas.cells(tile)
    count, down, across, height, width, channels = cells.shape
    image, row, column, line = cells.strides[:4]
    return as_strided(
        cells,
        (count, down // pool[0], across // pool[1], *pool, height, width * channels),
        (image, row * pool[0], column * pool[1], row, column, line, cells.itemsize),
    )


def _sharing(backend: Backend, weight: Array, *views: Array) -> Backend:
    """The back end for products with views of a weight, so that each is copied once for all images."""
    space = backend.workspace or Workspace()
    return backend.using(
        replace(space, steady=views, prepared=space.prepared if backend.is_steady(weight) else set())
    )


def _tiles(x: Array, pooled: Array, pool: Pair) -> list[slice]:
    return image_tiles(x, floats=math.prod(pooled.shape[1:]) * math.prod(pool))


def conv(backend: Backend, x: Array, weight: Array, window: Stencil, tail: Loop) -> Call:
    if fits(tail) and not any(np.may_share_memory(tail.outputs[0], array) for array in tail.inputs):
        return _conv(backend, x, weight, window, tail)
    z = backend.scratch("product", tail.shape)
    return backend.sequence([_conv(backend, x, weight, window, storing(z)), backend.loop(tail.after(z))])


@program
def _conv(backend: Backend, x: Array, weight: Array, window: Stencil, tail: Loop) -> Iterator[Program]:
    batch, filters = image_tiles(x, tail.outputs[0]), _rows(weight)
    canvas, backend = Canvas(backend, "images", x, window, batch[0].stop), _sharing(backend, weight, filters)
    for tile in batch:
        yield from canvas.fetch(tile)
        yield multiply(backend, matrix(canvas.cells(tile), column_axes=3), filters, tail.cut(0, tile))


@program
def conv_relu_pool(
    backend: Backend,
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Stencil,
    out: Array,
    winners: Winners,
) -> Iterator[Program]:
    batch, filters = _tiles(x, out, winners.pool), _rows(weight)
    canvas, backend = Canvas(backend, "images", x, window, batch[0].stop), _sharing(backend, weight, filters)
    room = backend.scratch("unpooled", (batch[0].stop, *out.shape[1:3], *winners.pool, out.shape[3]))
    for tile in batch:
        z = room[: tile.stop - tile.start]
        yield from canvas.fetch(tile)
        yield multiply(backend, matrix(_patches(canvas, tile, winners.pool), 2), filters, storing(_rows(z)))
        yield largest(z, out[tile], winners.cells[tile])
        if bias is not None:
            yield compiled(rectifying(out[tile], bias, out[tile]))


def _is_sparse(weight: Array, winners: Winners | None) -> bool:
    return winners is not None and weight.shape[1] * weight.shape[2] >= SPARSE_RUN


def _unpooled(backend: Backend, d_out: Array, winners: Winners | None, tile: slice) -> tuple[Program, Array]:
    """A row of gradients for each of a tile's `_patches`, and the program that writes them."""
    if winners is None:
        return Program(), _rows(d_out[tile])
    d_z = backend.scratch("unpooled", (*d_out[tile].shape[:3], *winners.pool, d_out.shape[3]))
    return reward(d_z, d_out[tile], winners.cells[tile], added=False), _rows(d_z)


@program
def conv_input_gradient(
    backend: Backend, d_out: Array, weight: Array, window: Stencil, winners: Winners | None, d_x: Array
) -> Iterator[Program]:
    pool = winners.pool if winners else (1, 1)
    batch, lines = _tiles(d_x, d_out, pool), [_rows(line).T for line in weight]
    canvas = Canvas(backend, "images", d_x, window, batch[0].stop)
    if is_sparse := _is_sparse(weight, winners):
        lists = Lists(backend, d_out[batch[0]].size * math.prod(pool))
        filters = backend.scratch("filters", (weight.shape[3], len(weight), len(lines[0].T)))
        if backend.is_due("filters", weight):
            yield transpose(_rows(weight), filters.reshape(len(filters), -1))
    backend = _sharing(backend, weight, *lines)
    for tile in batch:
        d_patches = _patches(canvas, tile, pool)
        yield canvas.clear(tile)
        if winners and is_sparse:
            yield lists.add_to_patches(d_out[tile], winners.cells[tile], filters, d_patches)
        else:
            unpool, d_z = _unpooled(backend, d_out, winners, tile)
            yield unpool
            for n, line in enumerate(lines):
                yield multiply(backend, d_z, line, storing(d_patches[..., n, :], adding=True), label=n)
        yield from canvas.deliver(tile)


@program
def conv_weight_gradient(
    backend: Backend,
    x: Array,
    d_out: Array,
    window: Stencil,
    winners: Winners | None,
    d_weight: Array,
    adding: bool,
) -> Iterator[Program]:
    pool = winners.pool if winners else (1, 1)
    batch = _tiles(x, d_out, pool)
    canvas = Canvas(backend, "images", x, window, batch[0].stop)
    if winners and _is_sparse(d_weight, winners):
        lists = Lists(backend, d_out[batch[0]].size * math.prod(pool))
        height, width, channels, count = d_weight.shape
        d_filters = backend.scratch("filters", (count, height, width * channels))
        by_filter = d_filters.reshape(count, -1)
        yield copy(_rows(d_weight).T, by_filter) if adding else fill(0, d_filters)
        for tile in batch:
            yield from canvas.fetch(tile)
            yield lists.add_to_filters(
                d_out[tile], winners.cells[tile], _patches(canvas, tile, pool), d_filters
            )
        yield transpose(by_filter, _rows(d_weight))
        return
    for tile in batch:
        unpool, d_z = _unpooled(backend, d_out, winners, tile)
        yield from (*canvas.fetch(tile), unpool)
        columns = matrix(_patches(canvas, tile, pool), column_axes=2).transposed()
        yield multiply(backend, columns, d_z, storing(_rows(d_weight), adding=adding or tile.start > 0))
