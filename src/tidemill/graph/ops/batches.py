"""The two ends of a training step: gathering the batch from its arena, and the loss with its gradients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidemill.graph.compiler.executable import Executable
from tidemill.graph.op import Op
from tidemill.graph.ops.kernels import gradient_buffers
from tidemill.graph.shapes import Shape
from tidemill.graph.symbol import Symbol
from tidemill_kernels import Activation, Array, Criterion, Layer


class Gather(Op):
    """Inputs: an arena and row numbers. A `row_shape` of three lengths gives NHWC images."""

    def shape(self, node: Symbol) -> Shape:
        return (*node.inputs[1].shape, *node.settings["row_shape"])

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        gather = code.backend.gather_images if node.ndim == 4 else code.backend.gather
        code.add(gather(arrays[0], arrays[1], out := code.buffer(node)))
        return out


class Total(Op):
    """The summed loss. Inputs: outputs and targets. The outputs' gradient is its part."""

    def shape(self, node: Symbol) -> Shape:
        return (1,)

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        outputs, total, d_outputs = code.contiguous(arrays[0]), code.buffer(node), code.part(node, 0)
        if d_outputs is None:
            d_outputs = code.scratch(outputs.shape, outputs.dtype)
        code.add(
            code.backend.loss(_criterion(code, node, outputs.shape[1]), outputs, arrays[1], total, d_outputs)
        )
        return total


class Stage(NamedTuple):
    """One layer of a chain, without its arrays."""

    biased: bool
    activation: Activation
    dropout: float


class Chain(Total):
    """The summed loss of dense layers, with a part for the batch and for each weight and bias.

    Inputs: the batch (or, if `gathers`, its arena); each link's weight and bias; the noise of each link
    with dropout; the targets' arena; the row numbers.
    """

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        links: Sequence[Stage] = node.settings["links"]
        count = 1 + sum(1 + link.biased for link in links)
        x, *parameters = (code.contiguous(array) for array in arrays[:count])
        d_x, *gradients = gradient_buffers(code, node, node.inputs[:count])
        pairs, noises = zip(parameters, gradients, strict=True), iter(node.inputs[count:])
        layers = []
        for link in links:
            weight, d_weight = next(pairs)
            bias, d_bias = next(pairs) if link.biased else (None, None)
            stream = code.streams[next(noises)] if link.dropout else 0
            layers.append(Layer(weight, bias, link.activation, d_weight, d_bias, link.dropout, stream))
        (targets, rows), total = arrays[-2:], code.buffer(node)
        x_rows = rows if node.settings["gathers"] else None
        criterion = _criterion(code, node, layers[-1].weight.shape[1])
        code.add(
            code.backend.dense_chain(x, x_rows, layers, criterion, targets, rows, code.noise, total, d_x)
        )
        return total


GATHER, TOTAL, CHAIN = Gather("gather"), Total("total"), Chain("chain")


def _criterion(code: Executable, node: Symbol, outputs: int) -> Criterion:
    if node.settings["kind"] == "squared_error":
        return Criterion("squared_error", scale=1 / outputs)
    weights = node.settings["class_weights"]
    return Criterion(
        "cross_entropy", None if weights is None else code.constant(np.array(weights, np.float32))
    )
