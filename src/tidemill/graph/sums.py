"""The flat vector that each shard writes in a step, and that the summation tree adds up.

It has the weights' layout, with the loss at the end. For a buffer it holds the step that the shard asks for,
negated and times the shard's rows, so that plain descent at a rate of 1 takes the mean over the shards.

A sparse table's gradient is instead a list of the rows that were looked up, with a mark for each. Every shard
has its own places in that list and leaves the others zero, so adding the shards' vectors joins their lists.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tidemill.graph.leaves import constant
from tidemill.graph.network import Network, Placement
from tidemill.graph.ops.broadcasting import cast, zeros_like
from tidemill.graph.ops.elementwise import add
from tidemill.graph.ops.slicing import concatenate
from tidemill.graph.ops.statistics import increments, without_increments
from tidemill.graph.ops.tables import ADD_ROWS
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import rewrite
from tidemill_kernels import Array

_LINE = 16


class RowList(NamedTuple):
    """Some rows of a table, (places, width), and their marks: a row's number plus 1, or 0 for an empty place."""

    table: Placement
    values: Array
    marks: Array


class Sums:
    """For `shards` shards of at most `rows` rows. Without `rows`, every table has a dense gradient."""

    def __init__(self, network: Network, rows: int | None = None, shards: int = 1) -> None:
        self.network, self._shards = network, shards
        lookups = network.lookups(rows) if rows else {}
        self.tables = dict(sorted(lookups.items(), key=lambda pair: pair[0].offset))
        """Each listed table, with its places for one shard."""
        self.dense = min((table.offset for table in self.tables), default=network.size)
        """How many floats have the weights' layout. The lists follow them."""
        floats = {table: shards * places * table.shape[1] for table, places in self.tables.items()}
        self.values = sum(floats.values())
        """How many floats the lists' rows take. Their marks follow them."""
        self.decayed_values = sum(size for table, size in floats.items() if table.role == "decayed table")
        self.listed = -(-(self.values + shards * sum(self.tables.values())) // _LINE) * _LINE
        self.size = self.dense + self.listed + 1

    def lists(self, listed: Array) -> Iterator[RowList]:
        """Views of a vector of `self.listed` floats."""
        values, marks = listed, listed[self.values :]
        for table, places in self.tables.items():
            count, width = self._shards * places, table.shape[1]
            yield RowList(table, values[: count * width].reshape(count, width), marks[:count])
            values, marks = values[count * width :], marks[count:]

    def results(
        self, leaves: Sequence[Symbol], gradients: Sequence[Symbol], loss: Symbol, rows: int
    ) -> list[Symbol]:
        """What a shard of that many rows computes, given each placement's leaf and gradient."""
        changes, results = increments([loss]), []
        for place, leaf, gradient in zip(self.network.placements, leaves, gradients, strict=True):
            if place in self.tables:
                results += _listed(gradient)
            elif place.is_buffer:
                results.append(changes[leaf] * -rows if leaf in changes else zeros_like(leaf))
            else:
                results.append(gradient)
        return rewrite([*results, loss], without_increments)

    def destinations(self, results: Sequence[Symbol], out: Array, shard: int) -> list[Array]:
        """Where in `out` a shard's results belong."""
        lists = {each.table: each for each in self.lists(out[self.dense :])}
        found: list[Array] = []
        for place in self.network.placements:
            if place in lists:
                start = shard * self.tables[place]
                own = slice(start, start + results[len(found)].lengths[0])
                found += [lists[place].values[own], lists[place].marks[own]]
            else:
                found.append(place.within(out))
        return [*found, out[self.size - 1 : self.size]]


def _listed(gradient: Symbol) -> list[Symbol]:
    """The rows and marks of a gradient that is a sum of those of lookups. A frozen table's has none."""
    terms, values, marks = [gradient], [], []
    while terms:
        if (term := terms.pop()).op is add:
            terms += term.inputs
        elif term.op is ADD_ROWS:
            upstream, codes, table = term.inputs
            values.append(upstream.reshape(math.prod(codes.lengths), table.lengths[1]))
            marks.append(cast(codes, np.float32).reshape(-1) + 1)
    if not values:
        return [constant(np.zeros(shape, np.float32)) for shape in ((1, gradient.lengths[1]), (1,))]
    return [parts[0] if len(parts) == 1 else concatenate(parts) for parts in (values, marks)]
