"""Losses of a tile of rows, each with its gradient.

The loops work on transposed tiles, in which each lane is a row, so that few outputs waste no lanes.
"""

from collections.abc import Iterator

import numpy as np

from tidemill_kernels.backend import Backend, aligned
from tidemill_kernels.cpu.copies import clear, take, take_transposed, transpose
from tidemill_kernels.cpu.matrices import row_stride, scratch
from tidemill_kernels.cpu.native.compiler import Floats, Ints
from tidemill_kernels.cpu.native.elementary import exp, log
from tidemill_kernels.cpu.native.host import LANES
from tidemill_kernels.cpu.native.programs import Program, join, loop, program
from tidemill_kernels.cpu.native.registers import full, lane_sum, load, store
from tidemill_kernels.cpu.native.vectors import fma, where
from tidemill_kernels.specs import Array, Call, Criterion


@loop
def _cross_entropy(
    logits: Floats,
    d_logits: Floats,
    stride: int,
    classes: int,
    rows: int,
    labels: Ints,
    class_weights: Floats,
    scale: Floats,
    total: Floats,
) -> None:
    result = 0.0
    for top in range(0, rows, LANES):
        block, d_block, label = logits + top, d_logits + top, load(labels + top, rows - top)
        largest = load(block, LANES)
        for k in range(1, classes):
            logit = load(block + k * stride, LANES)
            largest = where(logit > largest, logit, largest)

        powers, chosen, weight = full(0, 1), full(np.nan, 1), full(0, 1)
        for k in range(classes):
            shifted = load(block + k * stride, LANES) - largest
            chosen = where(label == k, shifted, chosen)
            weight = where(label == k, class_weights[k] * scale[0], weight)
            power = exp(shifted)
            powers = powers + power
            store(d_block + k * stride, LANES, power)
        result += lane_sum(weight * (log(powers) - chosen), rows - top)

        share = weight / powers
        for k in range(classes):
            slope = load(d_block + k * stride, LANES) * share
            store(d_block + k * stride, LANES, where(label == k, slope - weight, slope))
    total[0] += result


@loop
def _squared_error(
    outputs: Floats, d_outputs: Floats, stride: int, width: int, rows: int, scale: Floats, total: Floats
) -> None:
    """The targets arrive in `d_outputs`."""
    result = 0.0
    for top in range(0, rows, LANES):
        squares = full(0, 1)
        for k in range(width):
            at = k * stride + top
            error = load(outputs + at, LANES) - load(d_outputs + at, LANES)
            squares = fma(error, error, squares)
            store(d_outputs + at, LANES, error * (2 * scale[0]))
        result += lane_sum(squares, rows - top)
    total[0] += scale[0] * result


class TileLoss:
    """Adds the loss of `targets[rows]` to `total`, for one tile after another of at most `most` rows."""

    def __init__(self, criterion: Criterion, targets: Array, total: Array, width: int, most: int) -> None:
        self._kind, self._targets, self._total = criterion.kind, targets, total
        self._scale = np.array([criterion.scale], np.float32)
        weights = criterion.class_weights
        self._class_weights = np.ones(width, np.float32) if weights is None else weights.reshape(width)
        self._gathered = aligned((most,), np.int32) if self._kind == "cross_entropy" else scratch(most, width)
        self._outputs, self._d_outputs = scratch(width, most), scratch(width, most)

    @program
    def score_transposed(self, outputs: Array, rows: Array, d_outputs: Array) -> Iterator[Program]:
        """`outputs` and `d_outputs` are scratch matrices (width, rows), laid out alike."""
        tile = (outputs, d_outputs, row_stride(outputs), *outputs.shape)
        if self._kind == "cross_entropy":
            yield take(self._targets, rows, self._gathered[: len(rows)])
            yield _cross_entropy(*tile, self._gathered, self._class_weights, self._scale, self._total)
        else:
            yield take_transposed(self._targets, rows, d_outputs, self._gathered)
            yield _squared_error(*tile, self._scale, self._total)

    @program
    def score(self, outputs: Array, rows: Array, d_outputs: Array) -> Iterator[Program]:
        lines, d_lines = self._outputs[:, : len(rows)], self._d_outputs[:, : len(rows)]
        yield transpose(outputs, lines)
        yield self.score_transposed(lines, rows, d_lines)
        yield transpose(d_lines, d_outputs)


def loss(
    backend: Backend, criterion: Criterion, outputs: Array, targets: Array, total: Array, d_outputs: Array
) -> Call:
    count, width = outputs.shape
    tile_loss = TileLoss(criterion, targets, total, width, count)
    return join([clear(total), tile_loss.score(outputs, np.arange(count, dtype=np.int32), d_outputs)])
