"""Chains of narrow layers, with a row of the batch in each lane.

A layer of 17 or 3 units would leave most of a register empty. So here a tile is stored transposed, one line
of rows for each unit, and every lane does useful work whatever the widths are.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tidemill_kernels.backend import aligned
from tidemill_kernels.cpu import activations
from tidemill_kernels.cpu.copies import clear, take_transposed, transpose
from tidemill_kernels.cpu.dense import affine
from tidemill_kernels.cpu.losses import TileLoss
from tidemill_kernels.cpu.matrices import row_stride, scratch, tiles, whole_vectors
from tidemill_kernels.cpu.native.compiler import Floats
from tidemill_kernels.cpu.native.host import LANES, REGISTERS
from tidemill_kernels.cpu.native.programs import Program, loop, program
from tidemill_kernels.cpu.native.registers import bank, full, lane_sum, load, store
from tidemill_kernels.cpu.native.vectors import fma
from tidemill_kernels.cpu.products import MAX_PARTS, in_place, multiply
from tidemill_kernels.specs import Array, Criterion, Layer

TILE_ROWS = 256
MAX_WEIGHTS = 4096
"""Each weight's gradient is kept as a whole register of partial sums, and these have to stay in the cache."""

SIDE = 4 if REGISTERS == 32 else 3
BLOCK = SIDE * SIDE


def suits(layers: Sequence[Layer], rows: int) -> bool:
    """Whether this way wastes clearly fewer lanes than a unit in each lane would."""
    weights = sum(layer.weight.size for layer in layers)
    padded = sum(len(layer.weight) * whole_vectors(layer.weight.shape[1]) for layer in layers)
    has_dropout = any(layer.dropout for layer in layers)
    return not has_dropout and rows >= 4 * LANES and weights <= MAX_WEIGHTS and 8 * padded >= 9 * weights


@loop
def _add_products(
    x: Floats, d_z: Floats, stride: int, rows: int, inputs: int, units: int, out: Floats
) -> None:
    """Add each line of `x` times each line of `d_z` to a register of `out`. `SIDE` divides both counts."""
    sums, slopes = bank(BLOCK, full(0, 1)), bank(SIDE, full(0, 1))
    for top in range(0, inputs, SIDE):
        for left in range(0, units, SIDE):
            corner = out + (top * units + left) * LANES
            for i in range(SIDE):
                for j in range(SIDE):
                    sums[i * SIDE + j] = load(corner + (i * units + j) * LANES, LANES)
            for row in range(0, rows, LANES):
                for j in range(SIDE):
                    slopes[j] = load(d_z + ((left + j) * stride + row), LANES)
                for i in range(SIDE):
                    line = load(x + ((top + i) * stride + row), LANES)
                    for j in range(SIDE):
                        sums[i * SIDE + j] = fma(line, slopes[j], sums[i * SIDE + j])
            for i in range(SIDE):
                for j in range(SIDE):
                    store(corner + (i * units + j) * LANES, LANES, sums[i * SIDE + j])


@loop
def _add_lanes(sums: Floats, stride: int, inputs: int, units: int, out: Floats) -> None:
    for i in range(inputs):
        for j in range(units):
            out[i * units + j] = lane_sum(load(sums + (i * stride + j * LANES), LANES), LANES)


def _lines(units: int, rows: int) -> Array:
    return scratch(-(-units // SIDE) * SIDE, whole_vectors(rows))


class _Stage:
    """A layer with its input for a tile, and the gradient of its result."""

    def __init__(self, layer: Layer, rows: int) -> None:
        self.layer = layer
        inputs, units = layer.weight.shape
        # Below the inputs lies a line of ones, which makes the bias's gradient that of one more weight.
        self._x, self._d_z = _lines(inputs + 1, rows), _lines(units, rows)
        self._x[inputs] = 1
        self.x, self.d_z = self._x[:inputs], self._d_z[:units]
        self.sums = aligned((len(self._x), len(self._d_z), LANES), np.float32)

    def add_gradients(self, rows: int) -> Iterator[Program]:
        if rows % LANES:
            yield from (clear(lines[:, rows : whole_vectors(rows)]) for lines in (self.x, self.d_z))
        yield _add_products(self._x, self._d_z, row_stride(self._x), rows, *self.sums.shape[:2], self.sums)

    def write_gradients(self) -> Iterator[Program]:
        inputs, units = self.layer.weight.shape
        yield _add_lanes(self.sums, row_stride(self.sums), inputs, units, self.layer.d_weight)
        if self.layer.d_bias is not None:
            yield _add_lanes(self.sums[inputs], 0, 1, units, self.layer.d_bias)


@program
def chain(
    x: Array,
    x_rows: Array | None,
    layers: Sequence[Layer],
    criterion: Criterion,
    targets: Array,
    rows: Array,
    total: Array,
    d_x: Array | None,
) -> Iterator[Program]:
    """`dense_chain` for layers that `suits` accepts. It adds the loss to `total`."""
    batch = list(tiles(len(rows), TILE_ROWS, MAX_PARTS * LANES))
    most, inputs, width = batch[0].stop, x.shape[1], layers[-1].weight.shape[1]
    stages = [_Stage(layer, most) for layer in layers]
    gathered, outputs, d_inputs = scratch(most, inputs), scratch(width, most), scratch(inputs, most)
    tile_loss = TileLoss(criterion, targets, total, width, most)

    yield from (clear(stage.sums) for stage in stages)
    for tile in batch:
        count = tile.stop - tile.start
        values = [lines[:, :count] for lines in (*(stage.x for stage in stages), outputs)]
        slopes = [lines[:, :count] for lines in (d_inputs, *(stage.d_z for stage in stages))]
        if x_rows is None:
            yield transpose(x[tile], values[0])
        else:
            yield take_transposed(x, x_rows[tile], values[0], gathered)
        for index, layer in enumerate(layers):
            bias = None if layer.bias is None else layer.bias[:, None]
            yield affine(layer.weight.T, in_place(values[index]), bias, layer.activation, values[index + 1])
        yield tile_loss.score_transposed(values[-1], rows[tile], slopes[-1])

        for index, stage in reversed(list(enumerate(stages))):
            weight, activation, d_z = stage.layer.weight, stage.layer.activation, slopes[index + 1]
            if activation != "identity" and (activation != "relu" or stage is stages[-1]):
                yield activations.undo(activation, values[index + 1], d_z, d_z)
            yield from stage.add_gradients(count)
            if index > 0 and layers[index - 1].activation == "relu":
                yield multiply(weight, in_place(d_z), slopes[index], "gate", gate=values[index])
            elif index > 0 or d_x is not None:
                yield multiply(weight, in_place(d_z), slopes[index])
        if d_x is not None:
            yield transpose(slopes[0], d_x[tile])
    for stage in stages:
        yield from stage.write_gradients()
