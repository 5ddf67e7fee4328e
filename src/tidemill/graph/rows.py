"""Whether a graph treats each row of a batch on its own, which is what makes sharding exact."""

from tidemill.graph.op import MIXED
from tidemill.graph.printing import spell
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered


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
