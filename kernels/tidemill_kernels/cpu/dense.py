"""Dense layers, and chains of them that take a tile of rows from the arena to the gradients in one go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tidemill_kernels.backend import Backend
from tidemill_kernels.cpu import activations
from tidemill_kernels.cpu.copies import clear, take
from tidemill_kernels.cpu.dropout import drop
from tidemill_kernels.cpu.losses import Scorer
from tidemill_kernels.cpu.matrices import Matrix, scratch, tiles
from tidemill_kernels.cpu.products import (
    WHOLE_BLOCKS,
    Panels,
    in_place,
    multiply,
    packed,
    parameter_gradients,
)
from tidemill_kernels.cpu.programs import Program, program
from tidemill_kernels.specs import Activation, Array, Call, Criterion, Layer

TILE_ROWS = 264
"""Enough rows to repay fetching a layer's weights, and few enough for a layer's rows to stay in the cache."""

PACKING_ROWS = 96
"""From this many rows on, an aligned copy of a weight saves more than it costs."""


def weight_panels(weight: Array, rows: int) -> Panels:
    """The better way to read a weight that `rows` rows are multiplied by."""
    return packed(weight) if rows >= PACKING_ROWS else in_place(weight)


@program
def affine(
    x: Array | Matrix, weight: Panels, bias: Array | None, activation: Activation, out: Array
) -> Iterator[Program]:
    """`out = activation(x @ weight + bias)` for one tile."""
    yield multiply(x, weight, out, "relu" if activation == "relu" else "store", bias)
    if activation not in ("identity", "relu"):
        yield activations.apply(activation, out, out)


def matmul(backend: Backend, a: Array, b: Array, out: Array) -> Call:
    return dense(backend, a, b, None, "identity", out) if b.size else clear(out)


@program
def dense(
    backend: Backend, x: Array, weight: Array, bias: Array | None, activation: Activation, out: Array
) -> Iterator[Program]:
    panels = weight_panels(weight, len(x))
    yield panels.refresh
    for tile in tiles(len(x), TILE_ROWS, WHOLE_BLOCKS):
        yield affine(x[tile], panels, bias, activation, out[tile])


@program
def dense_backward(
    backend: Backend,
    x: Array,
    weight: Array,
    activation: Activation,
    out: Array,
    d_out: Array,
    d_x: Array | None,
    d_weight: Array,
    d_bias: Array | None,
) -> Iterator[Program]:
    batch = list(tiles(len(x), TILE_ROWS, WHOLE_BLOCKS))
    room = scratch(batch[0].stop, out.shape[1])
    if d_x is not None:
        backwards = packed(weight.T)
        yield backwards.refresh
    for tile in batch:
        d_z = room[: tile.stop - tile.start]
        yield activations.undo(activation, out[tile], d_out[tile], d_z)
        yield parameter_gradients(x[tile], d_z, d_weight, d_bias, first=tile.start == 0)
        if d_x is not None:
            yield multiply(d_z, backwards, d_x[tile])


@dataclass(frozen=True)
class _Link:
    """A layer of a chain with its panels, and the scratch rows that every tile reuses."""

    layer: Layer
    forwards: Panels
    backwards: Panels | None
    out: Array
    kept: Array
    d_out: Array
    noise: Array

    @classmethod
    def of(cls, layer: Layer, rows: int, tile_rows: int, noise: Array, *, passes_back: bool) -> "_Link":
        out, d_out = (scratch(tile_rows, layer.weight.shape[1]) for _ in range(2))
        kept = scratch(*out.shape) if layer.dropout else out
        backwards = packed(layer.weight.T) if passes_back else None
        return cls(layer, weight_panels(layer.weight, rows), backwards, out, kept, d_out, noise)

    @property
    def is_plain_relu(self) -> bool:
        return self.layer.activation == "relu" and not self.layer.dropout

    def forward(self, x: Array, tile: slice) -> Iterator[Program]:
        layer, out = self.layer, self.out[: len(x)]
        if tile.start == 0:
            yield self.forwards.refresh
        yield affine(x, self.forwards, layer.bias, layer.activation, out)
        if layer.dropout:
            yield drop(out, layer.dropout, self.noise, layer.stream, tile.start, self.kept)

    def backward(self, x: Array, tile: slice, *, gated: bool) -> Iterator[Program]:
        """Turn `d_out` into the gradient before the activation, unless `gated` says it is that already."""
        layer, d_out = self.layer, self.d_out[: len(x)]
        if layer.dropout:
            yield drop(d_out, layer.dropout, self.noise, layer.stream, tile.start, d_out)
        if layer.activation != "identity" and not gated:
            yield activations.undo(layer.activation, self.out[: len(x)], d_out, d_out)
        yield parameter_gradients(x, d_out, layer.d_weight, layer.d_bias, first=tile.start == 0)

    def pass_back(self, d_x: Array, tile: slice, gate: Array | None) -> Iterator[Program]:
        assert self.backwards is not None
        if tile.start == 0:
            yield self.backwards.refresh
        yield multiply(
            self.d_out[: len(d_x)], self.backwards, d_x, "store" if gate is None else "gate", gate=gate
        )


@program
def dense_chain(
    backend: Backend,
    x: Array,
    x_rows: Array | None,
    layers: Sequence[Layer],
    criterion: Criterion,
    targets: Array,
    rows: Array,
    noise: Array,
    total: Array,
    d_x: Array | None = None,
) -> Iterator[Program]:
    batch = list(tiles(len(rows), TILE_ROWS, WHOLE_BLOCKS))
    most = batch[0].stop
    links = [
        _Link.of(layer, len(rows), most, noise, passes_back=index > 0 or d_x is not None)
        for index, layer in enumerate(layers)
    ]
    last = links[-1]
    gathered = scratch(most, x.shape[1])
    tile_targets = backend.empty((most, *targets.shape[1:]), targets.dtype)
    scorer = Scorer(criterion, most, last.out.shape[1], total)

    yield clear(total)
    for tile in batch:
        count = tile.stop - tile.start
        inputs = [x[tile] if x_rows is None else gathered[:count], *(link.kept[:count] for link in links)]
        if x_rows is not None:
            yield take(x, x_rows[tile], inputs[0])
        yield take(targets, rows[tile], tile_targets[:count])
        for link, link_x in zip(links, inputs, strict=False):
            yield from link.forward(link_x, tile)
        yield scorer.score(inputs[-1], tile_targets[:count], last.d_out[:count])

        for index, link in reversed(list(enumerate(links))):
            yield from link.backward(inputs[index], tile, gated=link.is_plain_relu and link is not last)
            if index > 0:
                below = links[index - 1]
                gate = inputs[index] if below.is_plain_relu else None
                yield from link.pass_back(below.d_out[:count], tile, gate)
            elif d_x is not None:
                yield from link.pass_back(d_x[tile], tile, None)
