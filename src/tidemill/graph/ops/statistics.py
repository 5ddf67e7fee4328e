"""What batch norm needs of a graph: statistics that a shard may take alone, and variables that a pass moves."""

from collections.abc import Sequence

from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered


class PassThrough(Op):
    """Its value is its first input's."""

    def lower(self, node: Symbol) -> Symbol:
        return node.inputs[0]

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [upstream]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return MIXED if axes[0] is None else axes[0]


class ShardStatistic(PassThrough):
    """Marks a value that mixes the rows of a batch, but is meant to be taken within each shard."""

    def simplify(self, node: Symbol) -> Symbol:
        return node.inputs[0]


SHARD_STATISTIC = ShardStatistic("shard_statistic")
INCREMENT = PassThrough("increment")
"""Inputs: any value, a variable, and what a pass that computes the value adds to the variable afterwards."""


def increments(outputs: Sequence[Symbol]) -> dict[Symbol, Symbol]:
    """What computing these outputs adds to each variable."""
    found: dict[Symbol, Symbol] = {}
    for node in ordered(outputs):
        if node.op is INCREMENT:
            _, variable, change = node.inputs
            found[variable] = found[variable] + change if variable in found else change
    return found


def without_increments(node: Symbol, original: Symbol) -> Symbol:
    """A rule for `rewrite`."""
    return node.inputs[0] if node.op is INCREMENT else node
