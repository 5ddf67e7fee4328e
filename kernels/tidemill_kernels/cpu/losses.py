"""Losses of a tile of rows, each with its gradient."""

from collections.abc import Iterator

import numpy as np

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu.compiler import Floats, Ints
from tidemill_kernels.cpu.copies import clear, transpose
from tidemill_kernels.cpu.elementary import exp, log
from tidemill_kernels.cpu.host import LANES
from tidemill_kernels.cpu.matrices import row_stride, scratch
from tidemill_kernels.cpu.programs import Program, join, loop, program
from tidemill_kernels.cpu.registers import full, lane_sum, load, store
from tidemill_kernels.cpu.vectors import fma, where
from tidemill_kernels.specs import Array, Call, Criterion


@loop
def _cross_entropy(
    logits: Floats,
    stride: int,
    classes: int,
    rows: int,
    labels: Ints,
    class_weights: Floats,
    scale: Floats,
    total: Floats,
) -> None:
    """Replace logits (classes, rows) by their gradient. A lane is a row, so few classes waste no lanes."""
    result = 0.0
    for top in range(0, rows, LANES):
        block, label = logits + top, load(labels + top, rows - top)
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
            store(block + k * stride, LANES, power)
        result += lane_sum(weight * (log(powers) - chosen), rows - top)

        share = weight / powers
        for k in range(classes):
            slope = load(block + k * stride, LANES) * share
            store(block + k * stride, LANES, where(label == k, slope - weight, slope))
    total[0] += result


@loop
def _squared_error(
    outputs: Floats,
    d_outputs: Floats,
    stride: int,
    rows: int,
    width: int,
    targets: Floats,
    scale: Floats,
    total: Floats,
) -> None:
    result = 0.0
    for i in range(rows):
        squares = full(0, 1)
        for j in range(0, width, LANES):
            error = load(outputs + (i * stride + j), width - j) - load(targets + (i * width + j), width - j)
            squares = fma(error, error, squares)
            store(d_outputs + (i * stride + j), width - j, error * (2 * scale[0]))
        result += lane_sum(squares, LANES)
    total[0] += scale[0] * result


class Scorer:
    """Adds the loss of one tile after another to `total`. A tile has at most `rows` rows."""

    def __init__(self, criterion: Criterion, rows: int, width: int, total: Array) -> None:
        self._kind = criterion.kind
        self._scale = np.array([criterion.scale], np.float32)
        weights = criterion.class_weights
        self._class_weights = np.ones(width, np.float32) if weights is None else weights.reshape(width)
        self._by_class = scratch(width, rows)
        self._total = total

    @program
    def score(self, outputs: Array, targets: Array, d_outputs: Array) -> Iterator[Program]:
        """`outputs` and `d_outputs` are laid out alike; `targets` is contiguous."""
        if self._kind == "squared_error":
            shape = (row_stride(outputs), *outputs.shape)
            yield _squared_error(
                outputs, d_outputs, *shape, targets.reshape(outputs.shape), self._scale, self._total
            )
            return
        logits, labels = self._by_class[:, : len(outputs)], targets.reshape(len(outputs))
        yield transpose(outputs, logits)
        shape = (row_stride(logits), *logits.shape)
        yield _cross_entropy(logits, *shape, labels, self._class_weights, self._scale, self._total)
        yield transpose(logits, d_outputs)


def loss(
    backend: Backend, criterion: Criterion, outputs: Array, targets: Array, total: Array, d_outputs: Array
) -> Call:
    scorer = Scorer(criterion, len(outputs), outputs.shape[1], total)
    return join([clear(total), scorer.score(outputs, targets, d_outputs)])
