"""An executable: a graph of known shapes as one call, over buffers that are allocated once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from tidemill.graph.compiler.emitter import Emitter, Tiles
from tidemill.graph.compiler.lowering import lowered
from tidemill.graph.compiler.rows import row_axes
from tidemill.graph.compiler.tiling import TileGraph, by_tiles, is_narrow, tile_rows
from tidemill.graph.leaves import input
from tidemill.graph.op import SUMMED, RowAxis
from tidemill.graph.ops.arrangement import RESHAPE
from tidemill.graph.ops.broadcasting import BROADCAST
from tidemill.graph.ops.noise import keyed
from tidemill.graph.shapes import ShapeError
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered, substitute
from tidemill_kernels import Array, Backend, Call

Key = TypeVar("Key")
Value = TypeVar("Value")


class Executable:
    """Computes `outputs`. It can be bound to many sets of arrays, which then share its buffers.

    The leaves in `batch` have equally many rows along their first axis, by which the work may be cut into tiles.
    If `is_noisy`, the one number in the array `noise` decides the dropout masks.
    """

    def __init__(self, outputs: Sequence[Symbol], backend: Backend, batch: Sequence[Symbol] = ()) -> None:
        self.outputs, self.backend, self._seed = outputs, backend, input("noise", (1,), np.uint64)
        self.noise = backend.upload(np.zeros(1, np.uint64))
        # A result that is only reshaped is written straight to its destination.
        outputs = [
            node.inputs[0] if node.op is RESHAPE else node for node in lowered(keyed(outputs, self._seed))
        ]
        self._outputs = outputs = _each_computed(outputs)
        self.is_noisy = self._seed in set(ordered(outputs))

        rows = batch[0].lengths[0] if batch else 0
        axes = row_axes(outputs, batch, rows) if rows > 1 else {}
        inside, size = by_tiles(axes), tile_rows(outputs, axes, rows, backend)
        narrow = inside and is_narrow(axes, rows, backend.lanes)
        by_columns = {node for node in inside if narrow and node.ndim == 2 and axes[node] == 0}
        self._tiled: _Tiled | None = None
        if inside and size < rows:
            with suppress(ShapeError):
                self._tiled = _Tiled(outputs, inside, axes, rows, size, by_columns, backend)
                outputs = self._tiled.remaining
        self._last = Emitter(outputs, backend, by_columns=by_columns)

    def bind(
        self, leaves: Mapping[Symbol, Array], destinations: Sequence[Array], notices: Sequence[Call] = ()
    ) -> Call:
        """The call that computes the outputs from `leaves` into `destinations`, one contiguous array for each.

        A destination may be the very array of a leaf, if it is at every binding. All are computed from old values.
        `notices` has a call for each output, which is made if the output is done with before the end, and then at once.
        """
        leaves = {**leaves, self._seed: self.noise}
        homes = {
            node: array if array.shape == node.shape else array.reshape(node.lengths)
            for node, array in zip(self._outputs, destinations, strict=True)
        }
        told = dict(zip(self._outputs, notices, strict=False))
        calls = [] if self._tiled is None else list(self._tiled.bind(leaves, homes, told))
        last = dict(zip(self._last.outputs, notices, strict=False))
        return self.backend.capture(calls + self._last.bind(leaves, list(homes.values()), notices=last)[0])


class _Tiled:
    """The part of a graph that comes before the tiles, and the tiles. `remaining` stands for the outputs after."""

    def __init__(
        self,
        outputs: Sequence[Symbol],
        inside: Sequence[Symbol],
        axes: Mapping[Symbol, RowAxis],
        rows: int,
        size: int,
        by_columns: set[Symbol],
        backend: Backend,
    ) -> None:
        members = set(inside)
        results = [node for node in ordered(outputs, members.__contains__) if node in members]
        self._results = {node: input(node.name, node.lengths, node.dtype) for node in results}
        self.remaining = substitute(outputs, self._results)
        self._axes, self._rows, self._backend, self._tiles = axes, rows, backend, Tiles()
        self._spans = [range(start, min(start + size, rows)) for start in range(0, rows, size)]
        self._buffers: dict[Symbol, Array] = {}

        self._emitters: dict[int, tuple[TileGraph, Emitter]] = {}
        for count in dict.fromkeys(map(len, self._spans)):
            graph = TileGraph(results, axes, rows, count)
            steady = {leaf for leaf, cut in graph.leaves.items() if cut.axis is None}
            columns = {node for node in ordered(graph.outputs) if by_columns and node.shape[:-1] == (count,)}
            self._emitters[count] = graph, Emitter(graph.outputs, backend, steady=steady, by_columns=columns)
        self._first = Emitter(list(dict.fromkeys(cut.node for cut in graph.leaves.values())), backend)

    def bind(
        self, leaves: dict[Symbol, Array], homes: Mapping[Symbol, Array], notices: Mapping[Symbol, Call]
    ) -> Iterator[Call]:
        """The calls. The arrays that they leave their results in join `leaves`."""
        calls, known = self._first.bind(leaves)
        yield from calls
        arrays, taken = dict(zip(self._first.outputs, known, strict=True)), set(map(id, leaves.values()))
        for node, leaf in self._results.items():
            if node in homes and id(homes[node]) not in taken:
                leaves[leaf] = homes[node]
            else:
                if node not in self._buffers:
                    self._buffers[node] = self._backend.empty(node.lengths, node.dtype)
                leaves[leaf] = self._buffers[node]

        read_later = {source for node in ordered(self.remaining) for source in node.inputs}
        final = [
            node
            for node, leaf in self._results.items()
            if node in notices and leaves[leaf] is homes[node] and leaf not in read_later
        ]
        self._tiles.prepared.clear()
        for span in self._spans:
            graph, emitter = self._emitters[len(span)]
            given = {leaf: self._cut(arrays[cut.node], cut.axis, span) for leaf, cut in graph.leaves.items()}
            wanted = [self._cut(leaves[leaf], self._axes[node], span) for node, leaf in self._results.items()]
            adding = {
                graph.nodes[node] for node in self._results if span.start and self._axes[node] == SUMMED
            }
            told = {graph.nodes[node]: notices[node] for node in final if span is self._spans[-1]}
            yield from emitter.bind(given, wanted, adding=adding, tiles=self._tiles, notices=told)[0]

    def _cut(self, array: Array, axis: RowAxis | None, span: range) -> Array:
        if not isinstance(axis, int):
            return array
        each = array.shape[axis] // self._rows
        return array[(slice(None),) * axis + (slice(span.start * each, span.stop * each),)]


def _each_computed(outputs: Sequence[Symbol]) -> list[Symbol]:
    """With a copy in place of each output that is a leaf, a view, or the same as an earlier one."""
    computed: dict[Symbol, None] = {}
    for node in outputs:
        is_own = node.inputs and node.op.role != "view" and node not in computed
        computed[node if is_own else Symbol(BROADCAST, node, shape=node.lengths)] = None
    return list(computed)


def keep(cache: dict[Key, Value], key: Key, value: Value, limit: int) -> Value:
    """Put `value` in a cache of executables, dropping the oldest so that ever new shapes can't fill the memory."""
    if len(cache) >= limit:
        del cache[next(iter(cache))]
    cache[key] = value
    return value
