"""Max and average pooling, a register of channels at a time."""

import math
from collections.abc import Iterator

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.images.canvas import Canvas, image_tiles
from tidemill_kernels.cpu.matrices import matrix
from tidemill_kernels.cpu.native.compiler import Floats, Offsets
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, join, loop, program
from tidemill_kernels.cpu.native.registers import full, load, store
from tidemill_kernels.cpu.native.vectors import where
from tidemill_kernels.specs import Array, Call, Stencil


def _geometry(cells: Array) -> tuple[Array | int, ...]:
    """The arguments with which every loop here starts."""
    grid = matrix(cells[..., 0], column_axes=2)
    return cells, grid.rows, grid.columns, *grid.shape, cells.shape[-1]


@loop
def _largest(
    x: Floats,
    corners: Offsets,
    steps: Offsets,
    windows: int,
    cells: int,
    channels: int,
    out: Floats,
    winners: Floats,
) -> None:
    for i in range(windows):
        for j in range(0, channels, LANES):
            corner, count = x + (corners[i] + j), channels - j
            best, winner, cell = load(corner, count), full(0, 1), full(0, 1)
            for k in range(1, cells):
                value, cell = load(corner + steps[k], count), cell + 1
                winner = where(value > best, cell, winner)
                # A NaN loses every comparison, even with itself, and so has to be let in on purpose.
                best = where(value == value, where(value > best, value, best), value)
            store(out + (i * channels + j), count, best)
            store(winners + (i * channels + j), count, winner)


def largest(cells: Array, out: Array, winners: Array) -> Program:
    """Each window's largest cell and its number, from a view that `images.cells` gave."""
    return _largest(*_geometry(cells), out, winners)


@loop
def _reward(
    d_x: Floats,
    corners: Offsets,
    steps: Offsets,
    windows: int,
    cells: int,
    channels: int,
    d_out: Floats,
    winners: Floats,
    added: int,
) -> None:
    for i in range(windows):
        for j in range(0, channels, LANES):
            corner, count = d_x + (corners[i] + j), channels - j
            slope, winner = load(d_out + (i * channels + j), count), load(winners + (i * channels + j), count)
            for k in range(cells):
                share, winner = where(winner == 0, slope, 0), winner - 1
                store(corner + steps[k], count, share + load(corner + steps[k], count) if added else share)


def reward(d_cells: Array, d_out: Array, winners: Array, *, added: bool) -> Program:
    """Give each window's gradient to its winner and 0 to its other cells, by adding or by overwriting."""
    return _reward(*_geometry(d_cells), d_out, winners, added)


@loop
def _mean(
    x: Floats, corners: Offsets, steps: Offsets, windows: int, cells: int, channels: int, out: Floats
) -> None:
    for i in range(windows):
        for j in range(0, channels, LANES):
            total = full(0, 1)
            for k in range(cells):
                total = total + load(x + (corners[i] + steps[k] + j), channels - j)
            store(out + (i * channels + j), channels - j, total * (1 / cells))


@loop
def _spread(
    d_x: Floats, corners: Offsets, steps: Offsets, windows: int, cells: int, channels: int, d_out: Floats
) -> None:
    for i in range(windows):
        for j in range(0, channels, LANES):
            share = load(d_out + (i * channels + j), channels - j) * (1 / cells)
            for k in range(cells):
                cell = d_x + (corners[i] + steps[k] + j)
                store(cell, channels - j, load(cell, channels - j) + share)


@program
def max_pool(backend: Backend, x: Array, window: Stencil, out: Array) -> Iterator[Program]:
    batch = image_tiles(x)
    canvas = Canvas(backend, "images", x, window, batch[0].stop, -math.inf)
    winners = backend.scratch("winners", out[batch[0]].shape)
    for tile in batch:
        yield from canvas.fetch(tile)
        yield largest(canvas.cells(tile), out[tile], winners)


def max_pool_backward(backend: Backend, x: Array, window: Stencil, d_out: Array, d_x: Array) -> Call:
    batch = image_tiles(x)
    canvas, d_canvas = (
        Canvas(backend, "images", x, window, batch[0].stop, -math.inf),
        Canvas(backend, "gradients", d_x, window, batch[0].stop),
    )
    out, winners = (backend.scratch(label, d_out[batch[0]].shape) for label in ("largest", "winners"))
    steps: list[Program] = []
    for tile in batch:
        steps += [*canvas.fetch(tile), largest(canvas.cells(tile), out, winners), d_canvas.clear(tile)]
        steps += [reward(d_canvas.cells(tile), d_out[tile], winners, added=True), *d_canvas.deliver(tile)]
    return join(steps)


@program
def average_pool(backend: Backend, x: Array, window: Stencil, out: Array) -> Iterator[Program]:
    batch = image_tiles(x)
    canvas = Canvas(backend, "images", x, window, batch[0].stop)
    for tile in batch:
        yield from canvas.fetch(tile)
        yield _mean(*_geometry(canvas.cells(tile)), out[tile])


@program
def average_pool_backward(backend: Backend, window: Stencil, d_out: Array, d_x: Array) -> Iterator[Program]:
    batch = image_tiles(d_x)
    d_canvas = Canvas(backend, "gradients", d_x, window, batch[0].stop)
    for tile in batch:
        yield d_canvas.clear(tile)
        yield _spread(*_geometry(d_canvas.cells(tile)), d_out[tile])
        yield from d_canvas.deliver(tile)
