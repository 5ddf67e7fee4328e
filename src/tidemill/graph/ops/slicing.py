"""Taking arrays apart by index, and putting them together."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tidemill.graph.compiler.emitter import Emitter
from tidemill.graph.leaves import as_symbol
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.ops.arrangement import RESHAPE, reshape
from tidemill.graph.ops.broadcasting import Like, only, promote, zeros_like
from tidemill.graph.shapes import Shape, ShapeError, agree, axis_of, product
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array

Key = tuple[int | tuple[int | None, int | None, int | None] | None, ...]
"""An index as plain data: a position or (start, stop, step) for each axis, and None for a new axis."""

WHOLE = (None, None, None)


def view(array: Array, key: Key) -> Array:
    # Without the ellipsis, a single element would be a copy.
    return array[(*(slice(*entry) if isinstance(entry, tuple) else entry for entry in key), ...)]


class Subscript(Op):
    role = "view"

    def shape(self, node: Symbol) -> Shape:
        old = node.inputs[0].shape
        lengths = iter(old)
        new: list[int | None] = []
        for entry in node.settings["key"]:
            length = 1 if entry is None else next(lengths)
            if not isinstance(entry, int):
                new.append(None if length is None else len(range(length)[slice(*entry or WHOLE)]))
            elif length is not None and not -length <= entry < length:
                raise ShapeError(f"index {entry} is outside an axis of length {length} in shape {old}")
        return tuple(new)

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        return view(arrays[0], node.settings["key"])

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [Symbol(SCATTER, upstream, node.inputs[0], **node.settings)]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        key = node.settings["key"]
        position = [position for position, entry in enumerate(key) if entry is not None][axes[0] or 0]
        if key[position] != WHOLE:
            return MIXED
        return sum(not isinstance(entry, int) for entry in key[:position])

    def simplify(self, node: Symbol) -> Symbol:
        source = node.inputs[0]
        forwards = all(not isinstance(entry, tuple) or entry == WHOLE for entry in node.settings["key"])
        if forwards and product(node.shape) == product(source.shape):
            return RESHAPE.simplify(reshape(source, node.lengths))
        return node


class Scatter(Like):
    """Zeros, with the first input at `key`."""

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        out = code.fill(0, code.buffer(node, loose=True))
        code.copy(arrays[0], view(out, node.settings["key"]))
        return out

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        key = node.settings["key"]
        position = [position for position, entry in enumerate(key) if not isinstance(entry, int)][
            axes[0] or 0
        ]
        return sum(entry is not None for entry in key[:position]) if key[position] == WHOLE else MIXED

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [Symbol(INDEX, upstream, **node.settings)]


class Concatenate(Op):
    def shape(self, node: Symbol) -> Shape:
        axis, shapes = node.settings["axis"], [source.shape for source in node.inputs]
        others: Shape = (None,) * len(shapes[0])
        for shape in shapes:
            if not agree(others, shape):
                listed = " and ".join(map(str, dict.fromkeys(shapes)))
                raise ShapeError(f"concatenate: shapes {listed} may differ only on axis {axis}")
            others = tuple(None if n == axis else others[n] or shape[n] for n in range(len(shape)))
        lengths = [length for shape in shapes if (length := shape[axis]) is not None]
        return (*others[:axis], sum(lengths) if len(lengths) == len(shapes) else None, *others[axis + 1 :])

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        out = code.buffer(node, loose=True)
        for array, key in zip(arrays, spans(node.inputs, node.settings["axis"]), strict=True):
            code.copy(array, view(out, key))
        return out

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        axis = node.settings["axis"]
        if all(source.shape[axis] is not None for source in node.inputs):
            return [Symbol(INDEX, upstream, key=key) for key in spans(node.inputs, axis)]
        return [Symbol(PIECE, upstream, *node.inputs, axis=axis, which=n) for n in range(len(node.inputs))]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return MIXED if node.settings["axis"] in axes else only({axis for axis in axes if axis is not None})


class Piece(Op):
    """The span of the first input that one of the others takes in their concatenation."""

    def shape(self, node: Symbol) -> Shape:
        return node.inputs[1 + operator.index(node.settings["which"])].shape

    def lower(self, node: Symbol) -> Symbol:
        key = spans(node.inputs[1:], node.settings["axis"])[node.settings["which"]]
        return Symbol(INDEX, node.inputs[0], key=key)

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        pieces = [zeros_like(source) for source in node.inputs[1:]]
        pieces[node.settings["which"]] = upstream
        return [concatenate(pieces, node.settings["axis"])]


INDEX, SCATTER = Subscript("index"), Scatter("scatter")
CONCATENATE, PIECE = Concatenate("concatenate"), Piece("piece")


def spans(pieces: Sequence[Symbol], axis: int) -> list[Key]:
    keys: list[Key] = []
    start = 0
    for piece in pieces:
        stop = start + (piece.shape[axis] or 0)
        keys.append(tuple((start, stop, None) if n == axis else WHOLE for n in range(piece.ndim)))
        start = stop
    return keys


def index(x: Operand, key: Any) -> Symbol:
    """`x[key]`, with positions, slices, None, `...`, or a list of positions on one axis among slices."""
    x = as_symbol(x)
    entries = list(key) if isinstance(key, tuple) else [key]
    if any(isinstance(entry, Symbol) for entry in entries):
        raise TypeError("a symbol can't be an index: use pick(x, labels), or where(condition, a, b)")
    named = sum(entry is not None and entry is not ... for entry in entries)
    gaps = [position for position, entry in enumerate(entries) if entry is ...]
    if named > x.ndim or len(gaps) > 1:
        raise ShapeError(f"index {key} has too many entries for shape {x.shape}")
    gap = gaps[0] if gaps else len(entries)
    entries[gap : gap + 1] = [slice(None)] * (x.ndim - named)
    if any(np.ndim(entry) for entry in entries):
        return _listed(x, entries)
    return Symbol(INDEX, x, key=tuple(map(_plain, entries)))


def _plain(entry: Any) -> Any:
    if not isinstance(entry, slice):
        return None if entry is None else operator.index(entry)
    start, stop, step = (_plain(bound) for bound in (entry.start, entry.stop, entry.step))
    return WHOLE if not start and stop is None and step in (None, 1) else (start, stop, step)


def _listed(x: Symbol, entries: list[Any]) -> Symbol:
    axis, *others = [position for position, entry in enumerate(entries) if not isinstance(entry, slice)]
    positions = np.asarray(entries[axis])
    if others or positions.ndim != 1 or positions.dtype.kind not in "iu":
        raise TypeError("a list in an index must hold positions, and every other entry must be a slice")
    return stack([index(x, (*entries[:axis], n, *entries[axis + 1 :])) for n in positions], axis)


def expand_dims(x: Operand, axis: int) -> Symbol:
    x = as_symbol(x)
    return index(x, (*[slice(None)] * axis_of((*x.shape, 1), axis), None))


def squeeze(x: Operand, axis: int | None = None) -> Symbol:
    """Without `axis`, or without every axis that is known to have length 1."""
    x = as_symbol(x)
    axes = range(x.ndim) if axis is None else [axis_of(x.shape, axis)]
    if axis is not None and x.shape[axis] != 1:
        raise ShapeError(f"squeeze: axis {axis} of shape {x.shape} isn't known to have length 1")
    return index(x, tuple(0 if n in axes and x.shape[n] == 1 else slice(None) for n in range(x.ndim)))


def chunk(x: Operand, chunks: int, dim: int = 0) -> list[Symbol]:
    """That many equal pieces along an axis."""
    x = as_symbol(x)
    axis = axis_of(x.shape, dim)
    length = x.shape[axis]
    if not length or chunks < 1 or length % chunks:
        raise ShapeError(f"chunk: axis {dim} of shape {x.shape} isn't known to divide into {chunks}")
    step = length // chunks
    return [index(x, (*[slice(None)] * axis, slice(start, start + step))) for start in range(0, length, step)]


def concatenate(pieces: Sequence[Operand], axis: int = 0, *, dim: int | None = None) -> Symbol:
    if not pieces:
        raise ShapeError("concatenate: there is nothing to join")
    symbols = promote(*pieces)
    return Symbol(CONCATENATE, *symbols, axis=axis_of(symbols[0].shape, axis if dim is None else dim))


def stack(pieces: Sequence[Operand], axis: int = 0, *, dim: int | None = None) -> Symbol:
    axis = axis if dim is None else dim
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis)
