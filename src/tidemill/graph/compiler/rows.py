"""Whether a graph treats each row of a batch on its own, which is what makes sharding exact."""

import math
from collections.abc import Sequence
from typing import cast

from tidemill.graph.op import MIXED, PROBE_ROWS, SUMMED, RowAxis
from tidemill.graph.printing import spell
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered

BLOCK_FLOATS = 1 << 20


def row_axes(outputs: Sequence[Symbol], batch: Sequence[Symbol], rows: int) -> dict[Symbol, RowAxis]:
    """In order, each node that depends on the leaves in `batch`, with the axis along which it holds their rows."""
    axes: dict[Symbol, RowAxis] = dict.fromkeys(batch, 0)
    for node in ordered(outputs):
        found = [axes.get(source) for source in node.inputs]
        if MIXED in found or SUMMED in found:
            axes[node] = MIXED
        elif any(axis is not None for axis in found):
            axis = node.op.row_axis(node, cast(list[int | None], found))
            axes[node] = MIXED if isinstance(axis, int) and node.lengths[axis] % rows else axis
    return axes


def mixing(batch: Symbol, output: Symbol) -> str | None:
    """None if output row i provably depends on input row i alone, or else the reason that it may not.

    `batch` has PROBE_ROWS rows.
    """
    axes = row_axes([output], [batch], PROBE_ROWS)
    for node, axis in axes.items():
        if not isinstance(axis, int):
            return f"{spell(node, ['...'] * len(node.inputs))} mixes the rows of a batch"
    return (
        None if axes.get(output) == 0 else "the first axis of its output doesn't follow the rows of a batch"
    )


def rows_per_block(outputs: Sequence[Symbol]) -> int:
    """How many rows keep the widest array within BLOCK_FLOATS, in a graph on PROBE_ROWS rows."""
    widest = max(math.prod(node.lengths) // PROBE_ROWS for node in ordered(outputs))
    return max(1, BLOCK_FLOATS // max(1, widest))
