"""A network: a traced graph, and where each of its parameters lies in one flat vector."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidemill.graph.compiler.layout import Move, channels_last, moves_of, restored, stored
from tidemill.graph.compiler.rows import mixing
from tidemill.graph.leaves import input
from tidemill.graph.op import PROBE_ROWS
from tidemill.graph.ops.broadcasting import Broadcasting
from tidemill.graph.ops.images import CONV, Pooling
from tidemill.graph.ops.noise import DROPOUT
from tidemill.graph.ops.products import MATMUL
from tidemill.graph.records import Record, frozen, record, replay, thawed
from tidemill.graph.shapes import ShapeError
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered, rewrite, simplified, substitute
from tidemill_kernels import Array

Floats = NDArray[np.float32]


class Entry(NamedTuple):
    """One parameter. A tied one has several keys."""

    keys: tuple[str, ...]
    shape: tuple[int, ...]
    offset: int
    moves: tuple[Move, ...]

    def within(self, flat: Array) -> Array:
        """The parameter's part of a flat vector, as a view in the stored layout."""
        shape = [self.moves[-1].shape[axis] for axis in self.moves[-1].axes] if self.moves else self.shape
        return flat[self.offset : self.offset + math.prod(self.shape)].reshape(shape)


class Traced(NamedTuple):
    """A parameter as tracing finds it."""

    keys: tuple[str, ...]
    leaf: Symbol
    decays: bool


@dataclass(frozen=True)
class Network:
    """Plain data that compares and hashes by value. The weights are kept elsewhere.

    The flat vector holds first the `decayed` floats that L2 applies to. Each parameter is stored as the
    kernels read it, and `entries` records how, so a snapshot outlives a change of kernels.
    """

    input_shape: tuple[int, ...]
    outputs: int
    entries: tuple[Entry, ...]
    decayed: int
    records: tuple[Record, ...]
    training_output: int
    prediction_output: int

    @classmethod
    def of(cls, batch: Symbol, parameters: Sequence[Traced], training: Symbol, prediction: Symbol) -> Self:
        """From a graph with two outputs of shape (rows, outputs): one to train, and one to predict with."""
        leaves = [parameter.leaf for parameter in parameters]
        records, (first, second) = record([batch, *leaves], [training, prediction])
        input_shape = input(shape=batch.shape[1:]).lengths
        (probe,) = substitute([training], {batch: input(shape=(PROBE_ROWS, *input_shape))})
        moves = moves_of(channels_last(probe), leaves)

        offsets: dict[Symbol, int] = {}
        size = 0
        for parameter in sorted(parameters, key=lambda parameter: not parameter.decays):
            offsets[parameter.leaf] = size
            size += math.prod(parameter.leaf.lengths)
        entries = tuple(
            Entry(keys, leaf.lengths, offsets[leaf], path)
            for (keys, leaf, _), path in zip(parameters, moves, strict=True)
        )
        decayed = sum(math.prod(parameter.leaf.lengths) for parameter in parameters if parameter.decays)
        return cls(input_shape, probe.lengths[1], entries, decayed, records, first, second)

    @cached_property
    def size(self) -> int:
        """The number of floats in the flat vector."""
        return sum(math.prod(entry.shape) for entry in self.entries)

    @cached_property
    def mixes_rows(self) -> str | None:
        """Why a batch can't be split into shards, or None if it can."""
        return mixing(*self.probe(training=True)) or mixing(*self.probe(training=False))

    @cached_property
    def flops_per_row(self) -> int:
        """Roughly, the arithmetic of the forward and backward passes."""
        total = 0
        for node in ordered([self.probe(training=True)[1]]):
            if node.op is MATMUL:
                each = 2 * node.inputs[0].lengths[-1]
            elif node.op is CONV:
                each = 2 * math.prod(node.inputs[1].lengths[:3])
            else:
                each = isinstance(node.op, Broadcasting | Pooling)
            total += each * (math.prod(node.lengths) // PROBE_ROWS)
        return max(1, 3 * total)

    def graph(self, batch: Symbol, *, training: bool) -> tuple[Symbol, list[Symbol]]:
        """The output on `batch`, as traced, and the leaf that it reads for each entry."""
        leaves = [input(entry.keys[0], entry.shape) for entry in self.entries]
        nodes = replay([batch, *leaves], self.records)
        if training:
            return nodes[self.training_output], leaves
        # Even where `forward` asks for it in both modes, as `functional.dropout` does by default.
        return rewrite([nodes[self.prediction_output]], _without_dropout)[0], leaves

    def probe(self, *, training: bool) -> tuple[Symbol, Symbol]:
        """A batch of PROBE_ROWS rows and the output on it, for questions about shapes."""
        batch = input(shape=(PROBE_ROWS, *self.input_shape))
        return batch, self.graph(batch, training=training)[0]

    def laid_out(self, flat_batch: Symbol, *, training: bool) -> tuple[Symbol, list[Symbol]]:
        """Like `graph`, on a known number of flat rows, with NHWC images and leaves in the stored layout."""
        output, logical = self.graph(
            flat_batch.reshape(flat_batch.shape[0], *self.input_shape), training=training
        )
        leaves, replacements = [], {}
        for entry, old in zip(self.entries, logical, strict=True):
            leaves.append(input(old.name, stored(old, entry.moves).shape))
            replacements[old] = restored(leaves[-1], entry.moves, entry.shape)
        return simplified(substitute([channels_last(output)], replacements))[0], leaves

    def pack(self, state_dict: Mapping[str, ArrayLike]) -> Floats:
        """The flat vector of these weights, or of an optimiser slot with the same keys."""
        flat = np.empty(self.size, np.float32)
        for entry in self.entries:
            value = np.asarray(state_dict[entry.keys[0]])
            if value.shape != entry.shape:
                raise ShapeError(f"{entry.keys[0]} must have shape {entry.shape}, not {value.shape}")
            entry.within(flat)[...] = stored(value, entry.moves)
        return flat

    def unpack(self, flat: NDArray[Any]) -> dict[str, Floats]:
        """Copies of the parameters, with PyTorch's keys and layout."""
        return {
            key: restored(entry.within(flat), entry.moves, entry.shape).copy()
            for entry in self.entries
            for key in entry.keys
        }

    def to_json(self) -> dict[str, Any]:
        return {field.name: thawed(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        values = {name: frozen(value) for name, value in data.items()}
        values["records"] = tuple(Record(*node) for node in values["records"])
        values["entries"] = tuple(
            Entry(keys, shape, offset, tuple(Move(*move) for move in moves))
            for keys, shape, offset, moves in values["entries"]
        )
        return cls(**values)


def _without_dropout(node: Symbol, original: Symbol) -> Symbol:
    return node.inputs[0] if node.op is DROPOUT else node
