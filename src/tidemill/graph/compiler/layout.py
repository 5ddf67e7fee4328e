"""Passes that remove copies: images stay NHWC between kernels, and parameters are stored as they are read."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tidemill.graph.ops.arrangement import RESHAPE, TRANSPOSE, inverse, reshape, transpose
from tidemill.graph.ops.broadcasting import BROADCAST, Broadcasting
from tidemill.graph.ops.images import TO_NCHW, TO_NHWC
from tidemill.graph.ops.products import MATMUL
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered, rewrite, simplified


class Move(NamedTuple):
    """One step from a parameter's own layout towards the stored one: reshape it, then transpose it."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]


def stored(value: Any, moves: Sequence[Move]) -> Any:
    """An array or a symbol in the stored layout."""
    for shape, axes in moves:
        value = value.reshape(shape).transpose(axes)
    return value


def restored(value: Any, moves: Sequence[Move], shape: tuple[int, ...]) -> Any:
    """The inverse of `stored`."""
    for before, axes in reversed(moves):
        value = value.reshape([before[axis] for axis in axes]).transpose(inverse(axes))
    return value.reshape(shape)


def moves_of(output: Symbol, parameters: Sequence[Symbol]) -> list[tuple[Move, ...]]:
    """For each parameter, the rearrangements that all of its readers begin with."""
    readers: dict[Symbol, list[Symbol]] = defaultdict(list)
    for node in ordered([output]):
        for source in node.inputs:
            readers[source].append(node)

    def common(nodes: list[Symbol]) -> tuple[Move, ...]:
        following = [reader for node in nodes for reader in readers[node]]
        moves = {_as_move(reader) for reader in following}
        move = moves.pop() if len(moves) == 1 else None
        return () if move is None else (move, *common(following))

    return [common([parameter]) for parameter in parameters]


def _as_move(node: Symbol) -> Move | None:
    if node.op is TRANSPOSE:
        return Move(node.inputs[0].lengths, node.settings["axes"])
    return Move(node.lengths, tuple(range(node.ndim))) if node.op is RESHAPE else None


def channels_last(output: Symbol) -> Symbol:
    """Put off each return to NCHW for as long as possible, so that it meets its inverse or a weight."""
    return simplified(rewrite([output], lambda node, _: _delay(node.op.simplify(node))))[0]


def _images(node: Symbol) -> Symbol | None:
    """The NHWC images of which `node` is the NCHW form."""
    return node.inputs[0] if node.op is TRANSPOSE and node.settings["axes"] == TO_NCHW else None


def _flattened(node: Symbol) -> Symbol | None:
    """The NHWC images of which `node` is the flattened NCHW form."""
    images = _images(node.inputs[0]) if node.op is RESHAPE and node.ndim == 2 else None
    return images if images is not None and images.shape[0] == node.shape[0] else None


def _delay(node: Symbol) -> Symbol:
    if node.op is MATMUL and node.ndim == 2 and (images := _flattened(node.inputs[0])) is not None:
        rows, height, width, channels = images.lengths
        weight = transpose(reshape(node.inputs[1], (channels, height, width, -1)), (1, 2, 0, 3))
        return node.on(reshape(images, (rows, -1)), reshape(weight, node.inputs[1].lengths))
    if not isinstance(node.op, Broadcasting) or node.op is BROADCAST:
        return node

    first, *others = node.inputs
    if (images := _flattened(first)) is not None and all(other.ndim == 0 for other in others):
        return reshape(transpose(node.on(images, *others), TO_NCHW), node.lengths)
    largest = [source for source in node.inputs if math.prod(source.lengths) == math.prod(node.lengths)]
    if node.ndim == 4 and largest and all(_images(source) is not None for source in largest):
        return transpose(node.on(*map(_in_nhwc, node.inputs)), TO_NCHW)
    return node


def _in_nhwc(operand: Symbol) -> Symbol:
    if operand.ndim == 0:
        return operand
    if (images := _images(operand)) is not None:
        return images
    return transpose(reshape(operand, (1,) * (4 - operand.ndim) + operand.lengths), TO_NHWC)
