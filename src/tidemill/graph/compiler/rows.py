"""Whether a graph treats each row of a batch on its own, which is what makes sharding exact."""

import math
from collections.abc import Sequence

from tidemill.graph.op import MIXED, PROBE_ROWS
from tidemill.graph.printing import spell
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered

BLOCK_FLOATS = 1 << 20


def mixing(batch: Symbol, output: Symbol) -> str | None:
    """None if output row i provably depends on input row i alone, or else the reason that it may not.

    `batch` has PROBE_ROWS rows.
    """
    axes: dict[Symbol, int] = {batch: 0}
    for node in ordered([output]):
        if any(source in axes for source in node.inputs):
            axis = node.op.row_axis(node, [axes.get(source) for source in node.inputs])
            if axis == MIXED:
                return f"{spell(node, ['...'] * len(node.inputs))} mixes the rows of a batch"
            axes[node] = axis
    return (
        None if axes.get(output) == 0 else "the first axis of its output doesn't follow the rows of a batch"
    )


def rows_per_block(outputs: Sequence[Symbol]) -> int:
    """How many rows keep the widest array within BLOCK_FLOATS, in a graph on PROBE_ROWS rows."""
    widest = max(math.prod(node.lengths) // PROBE_ROWS for node in ordered(outputs))
    return max(1, BLOCK_FLOATS // max(1, widest))
