"""Choosing by class label, and the cross-entropy that rests on it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tidemill.graph.compiler.emitter import Emitter
from tidemill.graph.leaves import as_symbol, constant
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.ops.activations import log_softmax, softmax
from tidemill.graph.ops.broadcasting import Broadcasting, as_float, cast
from tidemill.graph.ops.elementwise import equal, log, where
from tidemill.graph.ops.statistics import PassThrough
from tidemill.graph.shapes import Shape, ShapeError, agree, axis_of
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array


class OneHot(Op):
    """True where the position along the second input's last axis is the first input's label."""

    def shape(self, node: Symbol) -> Shape:
        labels, scores = (source.shape for source in node.inputs)
        return (*labels, scores[axis_of(scores, -1)])

    def dtype(self, node: Symbol) -> np.dtype[Any]:
        return np.dtype(bool)

    def lower(self, node: Symbol) -> Symbol:
        classes = node.lengths[-1]
        return equal(Symbol(CHECKED, node.inputs[0], classes=classes)[..., None], np.arange(classes))

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return MIXED if axes[0] is None or axes[1] == node.inputs[1].ndim - 1 else axes[0]


class CheckedLabels(Broadcasting):
    """The labels, which on the CPU raise an error unless each is one of `classes` classes."""

    role = "view"

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        if code.backend.device == "cpu":
            code.add(partial(_check, arrays[0], node.settings["classes"]))
        return arrays[0]


class Paired(PassThrough):
    """The first input, once its shape is known to be the second's without the last `dropped` axes.

    Left to broadcasting, one label would silently stand for every row.
    """

    def shape(self, node: Symbol) -> Shape:
        targets, outputs = (source.shape for source in node.inputs)
        expected = outputs[: len(outputs) - node.settings["dropped"]]
        if not agree(targets, expected):
            raise ShapeError(f"outputs of shape {outputs} need targets of shape {expected}, not {targets}")
        return targets


ONE_HOT, CHECKED, PAIRED = OneHot("one_hot"), CheckedLabels("checked"), Paired("paired")


def _check(labels: Array, classes: int) -> None:
    wrong = labels[(labels < 0) | (labels >= classes) | (labels % 1 != 0)]
    if wrong.size:
        raise ValueError(f"label {wrong.flat[0]} isn't one of the classes 0 to {classes - 1}")


def paired(targets: Operand, outputs: Symbol, dropped: int = 0) -> Symbol:
    return Symbol(PAIRED, as_symbol(targets), outputs, dropped=dropped)


def one_hot(labels: Operand, classes: int) -> Symbol:
    """float32, with a new last axis of that length."""
    return cast(Symbol(ONE_HOT, as_symbol(labels), constant(np.zeros(classes, bool))), np.float32)


def pick(x: Operand, labels: Operand) -> Symbol:
    """`x[i, labels[i]]` for each i: one element along the last axis."""
    x = as_symbol(x)
    picked: Symbol = where(Symbol(ONE_HOT, paired(labels, x, dropped=1), x), x, 0).sum(-1)
    return picked


def negative_log_likelihood(log_probabilities: Symbol, targets: Operand) -> Symbol:
    """Each row's cross-entropy. Targets are labels, or have the same shape and hold probabilities."""
    targets = as_symbol(targets)
    if targets.ndim != log_probabilities.ndim:
        losses: Symbol = -pick(log_probabilities, targets)
    else:
        targets = paired(targets, log_probabilities)
        losses = -(targets * where(equal(targets, 0), 0, log_probabilities)).sum(-1)
    return losses


def categorical_crossentropy(probabilities: Operand, targets: Operand) -> Symbol:
    """Each row's cross-entropy. Straight after `softmax` it works from the logits, and so stays finite."""
    probabilities = as_float(probabilities)
    if probabilities.op is softmax:
        return negative_log_likelihood(
            log_softmax(probabilities.inputs[0], **probabilities.settings), targets
        )
    return negative_log_likelihood(
        log(where(equal(probabilities, 0), np.finfo(probabilities.dtype).tiny, probabilities)), targets
    )
