"""A network: a traced graph, and where each of its parameters lies in one flat vector."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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


class Placement(NamedTuple):
    """Where a parameter lies in the flat vector. A tied one has several keys."""

    keys: tuple[str, ...]
    shape: tuple[int, ...]
    offset: int
    moves: tuple[Move, ...]
    input_axes: tuple[int, ...]

    def within(self, flat: Array) -> Array:
        """The parameter's part of a flat vector, as a view in the stored layout."""
        shape = [self.moves[-1].shape[axis] for axis in self.moves[-1].axes] if self.moves else self.shape
        return flat[self.offset : self.offset + math.prod(self.shape)].reshape(shape)


class Traced(NamedTuple):
    """A parameter as tracing finds it."""

    keys: tuple[str, ...]
    leaf: Symbol
    decays: bool
    input_axes: tuple[int, ...]


@dataclass(frozen=True)
class Network:
    """Plain data that compares and hashes by value. The weights are kept elsewhere.

    The flat vector holds first the `decayed` floats that L2 applies to. Each parameter is stored as the
    kernels read it, and `placements` records how, so a snapshot outlives a change of kernels.
    """

    input_shape: tuple[int, ...]
    outputs: int
    placements: tuple[Placement, ...]
    decayed: int
    records: tuple[Record, ...]
    training_output: int
    prediction_output: int
    codes: int = 0
    """How many of a row's values, the last, are integer codes."""

    @classmethod
    def of(
        cls, batch: Symbol, parameters: Sequence[Traced], training: Symbol, prediction: Symbol, codes: int = 0
    ) -> Self:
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
        placements = tuple(
            Placement(keys, leaf.lengths, offsets[leaf], path, input_axes)
            for (keys, leaf, _, input_axes), path in zip(parameters, moves, strict=True)
        )
        decayed = sum(math.prod(parameter.leaf.lengths) for parameter in parameters if parameter.decays)
        return cls(input_shape, probe.lengths[1], placements, decayed, records, first, second, codes)

    @cached_property
    def size(self) -> int:
        """The number of floats in the flat vector."""
        return sum(math.prod(place.shape) for place in self.placements)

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
        """The output on `batch`, as traced, and the leaf that it reads for each place."""
        leaves = [input(place.keys[0], place.shape) for place in self.placements]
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
        for place, old in zip(self.placements, logical, strict=True):
            leaves.append(input(old.name, stored(old, place.moves).shape))
            replacements[old] = restored(leaves[-1], place.moves, place.shape)
        return simplified(substitute([channels_last(output)], replacements))[0], leaves

    def pack(self, state_dict: Mapping[str, ArrayLike]) -> Floats:
        """The flat vector of these weights, or of an optimiser slot with the same keys."""
        flat = np.empty(self.size, np.float32)
        for place in self.placements:
            value = np.asarray(state_dict[place.keys[0]])
            if value.shape != place.shape:
                raise ShapeError(f"{place.keys[0]} must have shape {place.shape}, not {value.shape}")
            place.within(flat)[...] = stored(value, place.moves)
        return flat

    def unpack(self, flat: NDArray[Any]) -> dict[str, Floats]:
        """Copies of the parameters, with PyTorch's keys and layout."""
        return {
            key: restored(place.within(flat), place.moves, place.shape).copy()
            for place in self.placements
            for key in place.keys
        }

    def to_json(self) -> dict[str, Any]:
        """The format on disk. Its keys, and the order within each list, must never change."""
        return {
            "input_shape": list(self.input_shape),
            "outputs": self.outputs,
            "entries": [thawed((p.keys, p.shape, p.offset, p.moves, p.input_axes)) for p in self.placements],
            "decayed": self.decayed,
            "records": [thawed((each.op, each.inputs, each.settings)) for each in self.records],
            "training_output": self.training_output,
            "prediction_output": self.prediction_output,
            "codes": self.codes,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Release 0.1.0 stored no codes and no input axes. Only a new net's axes are ever read."""
        placements = tuple(
            Placement(keys, shape, offset, tuple(Move(*move) for move in moves), axes[0] if axes else ())
            for keys, shape, offset, moves, *axes in frozen(data["entries"])
        )
        records = tuple(Record(op, inputs, settings) for op, inputs, settings in frozen(data["records"]))
        ends = data["training_output"], data["prediction_output"]
        shape, codes = tuple(data["input_shape"]), data.get("codes", 0)
        return cls(shape, data["outputs"], placements, data["decayed"], records, *ends, codes)


def _without_dropout(node: Symbol, original: Symbol) -> Symbol:
    return node.inputs[0] if node.op is DROPOUT else node
