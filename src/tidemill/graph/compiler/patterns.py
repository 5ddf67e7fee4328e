"""The one pattern that has kernels of its own: a convolution and a max pool, with ReLU or without a bias.

It is found before differentiation, since its gain lies in the backward pass, which visits only the winners.
"""

import math
from collections.abc import Callable

import numpy as np

from tidemill.graph.leaves import constant
from tidemill.graph.ops.activations import before_relu
from tidemill.graph.ops.arrangement import reshape
from tidemill.graph.ops.elementwise import add
from tidemill.graph.ops.images import CONV, CONV_RELU_POOL, max_pool2d
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import rewrite, simplified, uses


def with_pooled_convolutions(output: Symbol) -> Symbol:
    """The same function of the same leaves."""
    return _rewritten(_rewritten(output, _pooled), _pooled_bare)


def _rewritten(output: Symbol, pattern: Callable[[Symbol, set[Symbol]], Symbol]) -> Symbol:
    reads = uses([output])
    reused: set[Symbol] = set()

    def rule(node: Symbol, original: Symbol) -> Symbol:
        new = pattern(node, reused)
        if reads[original] > 1:
            # Absorbing this node into one reader would compute it twice.
            reused.add(new)
        return new

    return simplified(rewrite([output], rule))[0]


def _pooled(node: Symbol, reused: set[Symbol]) -> Symbol:
    # ReLU and the maximum commute.
    if (pool := before_relu(node)) is not None and pool.op is max_pool2d:
        between, source = pool, pool.inputs[0]
    elif node.op is max_pool2d and (inner := before_relu(node.inputs[0])) is not None:
        pool, between, source = node, node.inputs[0], inner
    else:
        return node
    if not _is_tiling(pool) or {between, source} & reused:
        return node

    filters, biases = source.lengths[-1], []
    if source.op is add:
        source, bias = sorted(source.inputs, key=lambda operand: operand.op is not CONV)
        if not bias.shape[-1:] == source.shape[-1:] == (math.prod(bias.lengths),):
            return node
        biases = [reshape(bias, -1)]
    if source.op is not CONV or source in reused or len(biases := [*biases, *source.inputs[2:]]) > 1:
        return node
    bias = biases[0] if biases else constant(np.zeros(filters, node.dtype))
    return Symbol(CONV_RELU_POOL, *source.inputs[:2], bias, **source.settings, pool=pool.settings["size"])


def _pooled_bare(node: Symbol, reused: set[Symbol]) -> Symbol:
    if node.op is not max_pool2d or not _is_tiling(node):
        return node
    (source,) = node.inputs
    if source.op is not CONV or len(source.inputs) > 2 or source in reused:
        return node
    return Symbol(CONV_RELU_POOL, *source.inputs, **source.settings, pool=node.settings["size"])


def _is_tiling(pool: Symbol) -> bool:
    return bool(pool.settings["stride"] == pool.settings["size"] and pool.settings["padding"] == (0, 0))
