"""Cutting a batch into tiles of rows, each of which goes through the whole graph while it is in the cache.

Whatever follows the rows is computed by tiles, and sums over the rows grow from one tile to the next. What
doesn't depend on the rows comes before the tiles, and what needs a finished sum comes after them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidemill.graph.compiler.fusion import is_number, steps
from tidemill.graph.leaves import input
from tidemill.graph.op import SUMMED, RowAxis
from tidemill.graph.shapes import Shape, ShapeError
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered
from tidemill_kernels import Backend

MOST_TILES = 64
"""Each tile has to be bound, in Python."""
REUSE, ENOUGH_ROWS = 4, 256
"""Each tile fetches the weights, so it has that many times their floats, or else that many rows."""
NARROW_ROWS, NARROW_WIDTH = 256, 64


class Cut(NamedTuple):
    """Where a tile's leaf comes from: the tile's stretch of a node along an axis, or without one, all of it."""

    node: Symbol
    axis: int | None


def by_tiles(axes: Mapping[Symbol, RowAxis]) -> list[Symbol]:
    """The nodes that tiles compute. None if the rows are needed again after a sum, as in batch norm."""
    inside = {
        node for node, axis in axes.items() if node.inputs and (isinstance(axis, int) or axis == SUMMED)
    }
    for node in axes:
        if (
            node not in inside
            and node.op.role == "scalar"
            and any(isinstance(axes.get(s), int) for s in node.inputs)
        ):
            return []
    return [node for node in axes if node in inside]


def is_narrow(axes: Mapping[Symbol, RowAxis], rows: int, lanes: int) -> bool:
    """Whether a row in each lane wastes clearly fewer lanes than a column in each would."""
    shapes = {node.lengths for node, axis in axes.items() if axis == 0 and node.op.role != "view"}
    widths = [math.prod(shape[1:]) for shape in shapes if math.prod(shape[1:]) > 1]
    if rows < 4 * lanes or not widths or max(map(len, shapes)) > 2 or max(widths) > NARROW_WIDTH:
        return False
    return 8 * sum(-(-width // lanes) * lanes for width in widths) >= 9 * sum(widths)


def tile_rows(outputs: Sequence[Symbol], axes: Mapping[Symbol, RowAxis], rows: int, backend: Backend) -> int:
    """Few enough rows for the cache, but enough to repay fetching the weights."""
    if backend.tile_floats is None or not axes:
        return rows
    results = (node for step in steps(outputs) for node in step.results if node.op.role != "view")
    floats = sum(math.prod(node.lengths) for node in results if isinstance(axes.get(node), int))
    weights = sum(
        math.prod(source.lengths)
        for node in axes
        if node.op.role == "product"
        for source in node.inputs
        if source not in axes
    )
    per_row = max(1, floats) / rows
    wanted = max(backend.tile_floats / per_row, min(ENOUGH_ROWS, REUSE * weights / per_row))
    count = min(
        round(rows / (NARROW_ROWS if is_narrow(axes, rows, backend.lanes) else wanted)), rows, MOST_TILES
    )
    if count < 2:
        return rows
    size = -(-rows // count)
    return size if size < 8 * backend.lanes else -(-size // backend.lanes) * backend.lanes


class TileGraph:
    """The nodes `outputs`, for a tile of `size` out of `rows` rows. Raises ShapeError if they can't be cut."""

    def __init__(
        self, outputs: Sequence[Symbol], axes: Mapping[Symbol, RowAxis], rows: int, size: int
    ) -> None:
        self._rows, self._size = rows, size
        self._cuts: dict[tuple[int, int | None], Symbol] = {}
        self.leaves: dict[Symbol, Cut] = {}
        self.nodes: dict[Symbol, Symbol] = {}
        """For each node that depends on the rows, its counterpart in the tile."""
        for node in ordered(outputs, lambda node: node not in axes):
            if node in axes:
                axis = axes[node] if isinstance(axes[node], int) else None
                assert not isinstance(axis, str)
                self.nodes[node] = self._on_tile(node, axis) if node.inputs else self._cut(node, axis)
        self.outputs = [self.nodes[node] for node in outputs]

    def _shape(self, node: Symbol, axis: int | None) -> Shape:
        if axis is None:
            return node.shape
        return (*node.shape[:axis], node.lengths[axis] // self._rows * self._size, *node.shape[axis + 1 :])

    def _on_tile(self, node: Symbol, axis: int | None) -> Symbol:
        def operand(source: Symbol) -> Symbol:
            if source in self.nodes:
                return self.nodes[source]
            if axis is None or not (node.op.role == "scalar" or node.op.name == "concatenate"):
                return self._cut(source, None)
            own = axis - node.ndim + source.ndim
            return self._cut(source, own if own >= 0 and source.shape[own] != 1 else None)

        shape = self._shape(node, axis)
        settings = node.settings | {"shape": shape} if "shape" in node.settings else node.settings
        new = Symbol(node.op, *map(operand, node.inputs), **settings)
        if new.shape != shape:
            raise ShapeError(f"{node!r} does not follow the rows")
        return new

    def _cut(self, node: Symbol, axis: int | None) -> Symbol:
        """A node that is known before the tiles. If it is as long as the rows, as a mask is, tiles compute it."""
        if (key := (id(node), axis)) not in self._cuts:
            if is_number(node):
                self._cuts[key] = node
            elif axis is not None and node.op.role == "scalar":
                self._cuts[key] = self._on_tile(node, axis)
            else:
                self._cuts[key] = leaf = input(node.name, self._shape(node, axis), node.dtype)
                self.leaves[leaf] = Cut(node, axis)
        return self._cuts[key]
