"""A network: a traced graph, and where each of its parameters lies in one flat vector."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, get_args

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
from tidemill.graph.ops.statistics import INCREMENT, SHARD_STATISTIC
from tidemill.graph.ops.tables import LOOKUP
from tidemill.graph.records import NodeRecord, frozen, record, replay, thawed
from tidemill.graph.shapes import ShapeError
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered, rewrite, simplified, substitute
from tidemill_kernels import Array

Floats = NDArray[np.float32]
Role = Literal["counter", "buffer", "decayed", "parameter", "decayed table", "table"]
"""In the order of the flat vector. A counter is a buffer of whole numbers, and a table is a sparse parameter."""


class Placement(NamedTuple):
    """Where a parameter or a buffer lies in the flat vector. A tied one has several keys."""

    keys: tuple[str, ...]
    shape: tuple[int, ...]
    offset: int
    moves: tuple[Move, ...]
    input_axes: tuple[int, ...] = ()
    role: Role = "parameter"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_buffer(self) -> bool:
        return self.role in ("counter", "buffer")

    def within(self, flat: Array) -> Array:
        """The parameter's part of a flat vector, as a view in the stored layout."""
        shape = [self.moves[-1].shape[axis] for axis in self.moves[-1].axes] if self.moves else self.shape
        return flat[self.offset : self.offset + self.size].reshape(shape)

    def copied(self, flat: NDArray[Any]) -> NDArray[Any]:
        """A copy of that part, in PyTorch's layout and type."""
        array = restored(self.within(flat), self.moves, self.shape)
        return np.array(array.round(), np.int64) if self.role == "counter" else np.array(array, order="C")


class Traced(NamedTuple):
    """A parameter or a buffer as tracing finds it."""

    keys: tuple[str, ...]
    leaf: Symbol
    role: Role
    input_axes: tuple[int, ...]


@dataclass(frozen=True)
class Network:
    """Plain data that compares and hashes by value. The weights are kept elsewhere.

    The flat vector holds the buffers, the `decayed` floats that weight decay applies to, the other parameters
    and the tables. Each is stored as the kernels read it, and `placements` records how, so a
    snapshot outlives a change of kernels.
    """

    input_shape: tuple[int, ...]
    outputs: int
    placements: tuple[Placement, ...]
    decayed: int
    records: tuple[NodeRecord, ...]
    training_output: int
    prediction_output: int
    codes: int = 0
    """How many of a row's values, the last, are integer codes."""

    @classmethod
    def of(
        cls, batch: Symbol, parameters: Sequence[Traced], training: Symbol, prediction: Symbol, codes: int = 0
    ) -> Self:
        """From a graph with two outputs of shape (rows, outputs): one to train, and one to predict with.

        That to train may be (rows, members, outputs).
        """
        leaves = [parameter.leaf for parameter in parameters]
        records, (first, second) = record([batch, *leaves], [training, prediction])
        input_shape = input(shape=batch.shape[1:]).lengths
        (probe,) = substitute([training], {batch: input(shape=(PROBE_ROWS, *input_shape))})
        moves = moves_of(channels_last(probe), leaves)

        offsets: dict[Symbol, int] = {}
        size = 0
        for parameter in sorted(parameters, key=lambda parameter: get_args(Role).index(parameter.role)):
            offsets[parameter.leaf] = size
            size += math.prod(parameter.leaf.lengths)
        placements = tuple(
            Placement(keys, leaf.lengths, offsets[leaf], path, input_axes, role)
            for (keys, leaf, role, input_axes), path in zip(parameters, moves, strict=True)
        )
        decayed = sum(place.size for place in placements if place.role == "decayed")
        return cls(input_shape, probe.lengths[-1], placements, decayed, records, first, second, codes)

    @cached_property
    def size(self) -> int:
        """The number of floats in the flat vector."""
        return sum(place.size for place in self.placements)

    @cached_property
    def buffers(self) -> int:
        """How many floats, the first, belong to buffers."""
        return sum(place.size for place in self.placements if place.is_buffer)

    @cached_property
    def first_table(self) -> int:
        """Where the sparse tables begin, which is at the end if there are none."""
        return min((place.offset for place in self.placements if "table" in place.role), default=self.size)

    @cached_property
    def takes_statistics(self) -> bool:
        """Whether training depends on how the rows fall into shards, as with batch norm."""
        return any(each.op == SHARD_STATISTIC.name for each in self.records)

    def lookups(self, rows: int) -> dict[Placement, int]:
        """For each sparse table, how many of its rows training looks up for a batch of that many rows."""
        output, leaves = self.graph(input(shape=(rows, *self.input_shape)), training=True)
        nodes = [node for node in ordered([output]) if node.op is LOOKUP]
        return {
            place: max(1, sum(math.prod(node.inputs[1].lengths) for node in nodes if node.inputs[0] is leaf))
            for place, leaf in zip(self.placements, leaves, strict=True)
            if "table" in place.role
        }

    @cached_property
    def mixes_rows(self) -> str | None:
        """Why a batch can't be split into shards, or None if it can."""
        batch, output = self.probe(training=True)
        apart = {node: input(shape=node.shape) for node in ordered([output]) if node.op is SHARD_STATISTIC}
        return mixing(batch, *substitute([output], apart)) or mixing(*self.probe(training=False))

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
        return rewrite([nodes[self.prediction_output]], _for_prediction)[0], leaves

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

    def pack(self, state_dict: Mapping[str, ArrayLike] | Callable[[str], ArrayLike]) -> Floats:
        """The flat vector of these weights, or of an optimiser slot with the same keys. A function gives each."""
        flat = np.empty(self.size, np.float32)
        for place in self.placements:
            value = np.asarray(
                state_dict(place.keys[0]) if callable(state_dict) else state_dict[place.keys[0]]
            )
            if value.shape != place.shape:
                raise ShapeError(f"{place.keys[0]} must have shape {place.shape}, not {value.shape}")
            place.within(flat)[...] = stored(value, place.moves)
        return flat

    def unpack(self, flat: NDArray[Any]) -> dict[str, Floats]:
        """Copies of the parameters and buffers, by their `state_dict` keys."""
        return {key: place.copied(flat) for place in self.placements for key in place.keys}

    def to_json(self) -> dict[str, Any]:
        """The format on disk. Its keys, and the order within each list, must never change."""
        return {
            "input_shape": list(self.input_shape),
            "outputs": self.outputs,
            "entries": [
                thawed((p.keys, p.shape, p.offset, p.moves, p.input_axes, p.role)) for p in self.placements
            ],
            "decayed": self.decayed,
            "records": [thawed((each.op, each.inputs, each.settings)) for each in self.records],
            "training_output": self.training_output,
            "prediction_output": self.prediction_output,
            "codes": self.codes,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Release 0.1.0 stored no codes, input axes or roles. It had only parameters, and `decayed` is enough."""
        placements = tuple(
            Placement(keys, shape, offset, tuple(Move(*move) for move in moves), *declared)
            for keys, shape, offset, moves, *declared in frozen(data["entries"])
        )
        records = tuple(NodeRecord(op, inputs, settings) for op, inputs, settings in frozen(data["records"]))
        ends = data["training_output"], data["prediction_output"]
        shape, codes = tuple(data["input_shape"]), data.get("codes", 0)
        return cls(shape, data["outputs"], placements, data["decayed"], records, *ends, codes)


def _for_prediction(node: Symbol, original: Symbol) -> Symbol:
    return node.inputs[0] if node.op in (DROPOUT, INCREMENT, SHARD_STATISTIC) else node
