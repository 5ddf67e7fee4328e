"""Dense layers on their own, a tile of rows at a time."""

from collections.abc import Iterator

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu import activations
from tidemill_kernels.cpu.copies import clear
from tidemill_kernels.cpu.matrices import Matrix, scratch, tiles
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, program
from tidemill_kernels.cpu.products import FEW_ROWS, Panels, in_place, multiply, packed, parameter_gradients
from tidemill_kernels.specs import Activation, Array, Call

TILE_ROWS = 256
"""Enough rows to repay fetching a layer's weights, and few enough for a layer's rows to stay in the cache."""


def weight_panels(weight: Array, rows: int) -> Panels:
    """The better way to read a weight: an aligned copy repays its cost only if many rows use it."""
    return packed(weight) if rows > FEW_ROWS else in_place(weight)


@program
def affine(
    x: Array | Matrix, weight: Panels, bias: Array | None, activation: Activation, out: Array
) -> Iterator[Program]:
    """`out = activation(x @ weight + bias)` for one tile."""
    yield multiply(x, weight, out, "relu" if activation == "relu" else "store", bias)
    if activation not in ("identity", "relu"):
        yield activations.apply(activation, out, out)


def matmul(backend: Backend, a: Array, b: Array, out: Array) -> Call:
    return dense(backend, a, b, None, "identity", out) if b.size else clear(out)


@program
def dense(
    backend: Backend, x: Array, weight: Array, bias: Array | None, activation: Activation, out: Array
) -> Iterator[Program]:
    panels = weight_panels(weight, len(x))
    yield panels.refresh
    for tile in tiles(len(x), TILE_ROWS, LANES):
        yield affine(x[tile], panels, bias, activation, out[tile])


@program
def dense_backward(
    backend: Backend,
    x: Array,
    weight: Array,
    activation: Activation,
    out: Array,
    d_out: Array,
    d_x: Array | None,
    d_weight: Array,
    d_bias: Array | None,
) -> Iterator[Program]:
    batch = list(tiles(len(x), TILE_ROWS, LANES))
    room = scratch(batch[0].stop, out.shape[1])
    if d_x is not None:
        backwards = packed(weight.T)
        yield backwards.refresh
    for tile in batch:
        d_z = room[: tile.stop - tile.start]
        yield activations.undo(activation, out[tile], d_out[tile], d_z)
        yield parameter_gradients(x[tile], d_z, d_weight, d_bias, first=tile.start == 0)
        if d_x is not None:
            yield multiply(d_z, backwards, d_x[tile])
