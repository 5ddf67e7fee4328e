"""Fusion: patterns of ops become single kernels. A pattern looks at structure, never at particular sizes."""

import math
from collections.abc import Sequence
from typing import Any

from tidemill.graph.leaves import CONSTANT
from tidemill.graph.ops.activations import Nonlinearity, relu
from tidemill.graph.ops.arrangement import RESHAPE, TRANSPOSE, reshape
from tidemill.graph.ops.batches import CHAIN, GATHER, TOTAL, Stage
from tidemill.graph.ops.elementwise import add, maximum
from tidemill.graph.ops.fused import ACTIVATE, CONV_RELU_POOL, DENSE
from tidemill.graph.ops.images import CONV, TO_NHWC, max_pool2d
from tidemill.graph.ops.kernels import parts
from tidemill.graph.ops.noise import DROPOUT
from tidemill.graph.ops.products import MATMUL
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import rewrite, simplified, uses

MOST_POOL_CELLS = 256
"""The fused kernel keeps each tile's winner in one byte."""


def fuse(output: Symbol) -> Symbol:
    """The same function of the same leaves, through the back end's fused kernels."""
    reads = uses([output])
    reused: set[Symbol] = set()

    def rule(node: Symbol, original: Symbol) -> Symbol:
        fused = _fused(_spelt_as_relu(node), reused)
        if reads[original] > 1:
            # Absorbing this node into one reader would compute it twice.
            reused.add(fused)
        return fused

    return simplified(rewrite([output], rule))[0]


def _spelt_as_relu(node: Symbol) -> Symbol:
    if node.op is maximum and node.dtype.kind == "f":
        for x, floor in (node.inputs, node.inputs[::-1]):
            if floor.op is CONSTANT and floor.ndim == 0 and floor.settings["value"] == 0:
                return relu(x)
    return node


def _fused(node: Symbol, reused: set[Symbol]) -> Symbol:
    def open_layer(layer: Symbol) -> bool:
        return (
            layer.op in (DENSE, CONV) and layer not in reused and layer.settings["activation"] == "identity"
        )

    if node.op is MATMUL and node.ndim == 2:
        return Symbol(DENSE, *node.inputs, activation="identity")

    if node.op is add:
        for layer, bias in (node.inputs, node.inputs[::-1]):
            per_output = bias.shape[-1:] == layer.shape[-1:] == (math.prod(bias.lengths),)
            if open_layer(layer) and len(layer.inputs) == 2 and per_output and layer.shape == node.shape:
                return Symbol(layer.op, *layer.inputs, reshape(bias, -1), **layer.settings)

    if isinstance(node.op, Nonlinearity):
        (source,) = node.inputs
        if open_layer(source):
            return _with(source, activation=node.op.kernel)
        if (
            node.op is relu
            and source.op is max_pool2d
            and source not in reused
            and open_layer(source.inputs[0])
        ):
            # ReLU and the maximum commute.
            return _fused(source.on(_with(source.inputs[0], activation="relu")), reused)
        return Symbol(ACTIVATE, source, activation=node.op.kernel)

    if node.op is max_pool2d:
        (conv,), size = node.inputs, node.settings["size"]
        tiles = node.settings["stride"] == size and node.settings["padding"] == (0, 0)
        rectified = conv.op is CONV and conv not in reused and conv.settings["activation"] == "relu"
        if rectified and tiles and math.prod(size) <= MOST_POOL_CELLS:
            return Symbol(CONV_RELU_POOL, *conv.inputs, **conv.settings, pool=size)

    if node.op is TRANSPOSE and node.settings["axes"] == TO_NHWC and node.inputs[0].op is RESHAPE:
        batch = node.inputs[0].inputs[0]
        if batch.op is GATHER and batch.ndim == 2 and batch.shape[0] == node.shape[0]:
            return _with(batch, row_shape=node.shape[1:])
    return node


def _with(node: Symbol, **settings: Any) -> Symbol:
    return Symbol(node.op, *node.inputs, **node.settings | settings)


def fuse_loss(
    output: Symbol, targets: Symbol, rows: Symbol, **criterion: Any
) -> tuple[Symbol, Sequence[tuple[Symbol, Symbol]]]:
    """The summed loss of a fused graph on `targets[rows]`, and (node, gradient) for the nodes it reads.

    Softmax and cross-entropy are one kernel. Dense layers at the graph's end, with their dropout, join that
    kernel, which can then run them all over a few rows at a time.
    """
    links: list[Stage] = []
    parameters: list[Symbol] = []
    noises: list[Symbol] = []
    x = output
    while True:
        dropped = x.op is DROPOUT and bool(links)
        layer = x.inputs[0] if dropped else x
        if layer.op is not DENSE:
            break
        rate = x.settings["rate"] if dropped else 0.0
        links.insert(0, Stage(len(layer.inputs) == 3, layer.settings["activation"], rate))
        parameters[:0] = layer.inputs[1:]
        noises[:0] = x.inputs[1:] if dropped else []
        x = layer.inputs[0]

    if not links:
        total = Symbol(TOTAL, x, Symbol(GATHER, targets, rows, row_shape=targets.shape[1:]), **criterion)
        return total, list(zip([x], parts(total, [x]), strict=True))
    gathers = x.op is GATHER
    wrt = [x.inputs[0] if gathers else x, *parameters]
    total = Symbol(CHAIN, *wrt, *noises, targets, rows, links=links, gathers=gathers, **criterion)
    return total, list(zip(wrt, parts(total, wrt), strict=True))
